"""What a model is charged, what of it travels, and which models train."""

from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn.utils import parameters_to_vector

import agefl
from agefl_client.models.runner import Runner, build_model
from agefl_client.models.workload import train_cycles
from tests.support import BLOBS, played


class Wrapped(nn.Module):
    def __init__(self, layer, call):
        super().__init__()
        self.layer, self.call = layer, call

    def forward(self, inputs):
        return self.call(self.layer, inputs)


def encoder():
    return nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)


def frozen_in_eval_mode():
    model = encoder().requires_grad_(False).eval()
    model.train = lambda mode=True: model
    return model


# Multiply-adds for one sample of 5 steps of 8 features.
ENCODER = 5 * (4 * 8 * 8 + 2 * 8 * 16) + 2 * 5 * 5 * 8


@pytest.mark.filterwarnings("ignore:torch.*quantiz")
@pytest.mark.parametrize(
    ("make", "multiply_adds"),
    [
        (encoder, ENCODER),
        (frozen_in_eval_mode, ENCODER),
        (lambda: nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True), ENCODER),
        (lambda: nn.LSTM(8, 6, batch_first=True), 5 * 4 * 6 * (8 + 6)),
        (lambda: nn.GRU(8, 6, batch_first=True, bidirectional=True), 2 * 5 * 3 * 6 * (8 + 6)),
        (lambda: torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(8, 3))), 5 * 8 * 3),
        (lambda: Wrapped(nn.Bilinear(8, 8, 3), lambda layer, x: layer(x, x)), 5 * 3 * 8 * 8),
        (lambda: Wrapped(nn.Linear(8, 1), lambda layer, x: x @ layer.weight[0]), 5 * 8),
    ],
)
def test_every_product_of_a_forward_pass_is_counted(make, multiply_adds):
    assert train_cycles(make(), torch.zeros(2, 5, 8)) == 3 * multiply_adds
    assert torch.backends.mha.get_fastpath_enabled() and torch.backends.mkldnn.enabled


class Mixed(nn.Module):
    """Has a frozen layer, a shared one, a mask of −inf, and a result kept from its last pass."""

    def __init__(self):
        super().__init__()
        self.body = nn.Linear(8, 8).requires_grad_(False)
        self.first, self.second, self.head = nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 4)
        self.second.weight = self.first.weight
        self.second.bias = nn.Parameter(self.first.bias.data)
        self.register_buffer("mask", torch.tensor([0.1, 0.2, 0.3, -torch.inf]))

    def forward(self, inputs):
        self.features = inputs + self.second(self.first(self.body(inputs)))
        return self.head(self.features) + self.mask


@pytest.mark.parametrize(
    "strategy",
    [
        {"name": "FedAdam"},
        {
            "name": "DifferentialPrivacyServerSideFixedClipping",
            "options": {"noise_multiplier": 0.01, "clipping_norm": 1.0},
        },
    ],
)
def test_only_what_training_changes_is_uploaded_and_the_rest_stays_exact(strategy):
    torch.manual_seed(0)
    model = Mixed()
    model(torch.zeros(1, 8))
    results = played(BLOBS | {"strategy": strategy}, learning_model=model)
    state = load_file(results.folder / "model.safetensors")
    assert results.summary["error"] is None
    assert results.summary["model_bits"] == 32 * (8 * 8 + 8 + 8 * 4 + 4)
    assert state.keys() == model.state_dict().keys()
    assert state["body.weight"].equal(model.body.weight) and state["mask"].equal(model.mask)
    assert state["first.bias"].equal(state["second.bias"])
    assert not state["first.bias"].equal(model.first.bias)


def test_a_buffer_that_only_the_trainer_changes_is_uploaded_and_charged():
    def model():
        layer = nn.Linear(8, 3)
        layer.register_buffer("jobs", torch.zeros(27))
        return layer

    def trainer(model, inputs, labels, config):
        model.jobs += config["device"] == 0

    network = {"devices": 2, "distance_m": 100, "fading": "none"}
    results = played(
        BLOBS | {"network": network, "rounds": 1}, learning_model=model, learning_trainer=trainer
    )
    with_buffer_s, without_s = results.updates.eval("finish_s - computed_s")
    assert with_buffer_s == pytest.approx(2 * without_s)
    assert set(load_file(results.folder / "model.safetensors")["jobs"].tolist()) == {0.5}


def test_a_buffer_that_starts_as_minus_infinity_may_change_elsewhere():
    def trainer(model, inputs, labels, config):
        model.mask[0] = 7

    results = played(BLOBS | {"rounds": 1}, learning_model=Mixed, learning_trainer=trainer)
    mask = load_file(results.folder / "model.safetensors")["mask"]
    assert mask.tolist() == pytest.approx([7, 0.2, 0.3, -torch.inf])


def test_a_frozen_parameter_that_the_trainer_changes_is_not_lost():
    def trainer(model, inputs, labels, config):
        model.body.bias.fill_(config["round"])

    results = played(BLOBS | {"rounds": 2}, learning_model=Mixed, learning_trainer=trainer)
    assert set(load_file(results.folder / "model.safetensors")["body.bias"].tolist()) == {2}


class Counting(nn.Linear):
    """Counts its passes in a frozen parameter, and in a buffer that is not saved."""

    def __init__(self):
        super().__init__(8, 3)
        self.passes = nn.Parameter(torch.zeros(1), requires_grad=False)
        self.register_buffer("in_this_job", torch.zeros(1), persistent=False)
        self.register_buffer("graph", torch.eye(3).to_sparse())
        self.register_buffer("ones", torch.ones(1).expand(3))

    def forward(self, inputs):
        if self.training:
            self.in_this_job += 1
            self.passes += self.in_this_job
        return super().forward(inputs) * self.ones


def test_what_a_forward_pass_changes_travels_if_it_is_saved_and_is_otherwise_reset():
    results = played(BLOBS | {"rounds": 2}, learning_model=Counting)
    assert results.summary["model_bits"] == 32 * (27 + 1)
    assert load_file(results.folder / "model.safetensors")["passes"].item() == 2 * (1 + 2 + 3 + 4)


def with_output(wrap):
    return lambda: Wrapped(nn.Linear(8, 3), lambda layer, inputs: wrap(layer(inputs), inputs))


def of_two_types():
    body = Wrapped(nn.Linear(8, 8).bfloat16(), lambda layer, inputs: layer(inputs).float())
    return nn.Sequential(body, nn.Linear(8, 3))


def of_tokens():
    def call(layer, inputs):
        return layer((inputs > 1).long() + 2 * torch.arange(8))

    return Wrapped(nn.EmbeddingBag(16, 3, mode="sum", sparse=True), call)


@pytest.mark.parametrize(
    ("make", "bits"),
    [
        (with_output(lambda scores, inputs: (scores, inputs)), 27 * 32),
        (with_output(lambda scores, inputs: (-inputs, scores)), 27 * 32),
        (with_output(lambda scores, inputs: {"features": -inputs, "out": scores}), 27 * 32),
        (with_output(lambda scores, inputs: SimpleNamespace(logits=scores)), 27 * 32),
        (lambda: nn.Linear(8, 3).bfloat16(), 27 * 16),
        (lambda: nn.Linear(8, 3).double(), 27 * 64),
        (lambda: nn.utils.spectral_norm(nn.Linear(8, 3)), (27 + 8 + 3) * 32),
        (of_two_types, 72 * 16 + 27 * 32),
        (of_tokens, 48 * 32),
    ],
)
def test_an_unusual_model_trains_at_its_own_size(make, bits):
    summary = played(
        BLOBS | {"network.train_cycles": 1e4, "rounds": 14}, learning_model=make
    ).summary
    assert summary["accuracy"] > 0.7 and summary["model_bits"] == bits


@pytest.mark.parametrize(
    "wrap",
    [lambda scores, _: SimpleNamespace(z=scores), lambda scores, x: (x, scores.repeat(1, 2))],
)
def test_an_output_with_no_clear_scores_is_refused(wrap):
    with pytest.raises(agefl.InputError, match=r"it returns a \w+ in which no item is clearly"):
        played(BLOBS, learning_model=with_output(wrap))


def test_a_users_trainer_gets_parameters_that_can_be_flattened():
    def make():
        return nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten())

    def trainer(model, inputs, labels, config):
        sizes.append(len(parameters_to_vector(model.parameters())))

    sizes, images = [], [(torch.zeros(3, 3, 3), label) for label in range(4)] * 2
    assert Runner(build_model(make, (3, 3, 3), 4), torch.zeros(2, 3, 3, 3), 4, "cpu").channels_last
    parts = {"learning_model": make, "learning_dataset": (images, images)}
    played(BLOBS | {"rounds": 1}, learning_trainer=trainer, **parts)
    assert sizes == [112] * 6
