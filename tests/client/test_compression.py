import math

import numpy as np
import pytest
from flwr.serverapp.strategy import FedAvg
from hypothesis import given
from hypothesis import strategies as st

import agefl
from agefl_client.compression import Codec
from agefl_client.settings import Compression
from agefl_server.backends.threads import LocalGrid
from tests.support import BLOBS, LATE, SMALL, played

START = {"w": np.ones((2, 2), np.float32), "b": np.ones(1, np.float32)}
CHANGE = {"w": np.array([[0.5, -4], [1, 0.5]], np.float32), "b": np.array([3], np.float32)}
END = {name: START[name] + CHANGE[name] for name in START}
FORMULAS = {  # for the 27 values in the 2 tensors of a linear model
    "top-k": ({"ratio": 0.1}, 3 * (32 + 5)),
    "quantize": ({"bits": 3}, 27 * 3 + 2 * 32),
    "sign": ({}, 27 + 2 * 32),
}


def round_trip(end=END, residual=None, seed=0, **settings):
    codec = Codec(Compression(**settings), None, START)
    sent, bits, residual = codec.compress(end, START, residual or {}, np.random.default_rng(seed))
    received = codec.decompress(sent, START)
    return {name: (received[name] - START[name]).tolist() for name in START}, bits, residual


def test_top_k_keeps_the_largest_values_of_the_whole_model():
    received, bits, residual = round_trip(name="top-k", ratio=0.4)
    assert received == {"w": [[0, -4], [0, 0]], "b": [3]} and bits == 2 * (32 + 3)
    assert residual["w"].tolist() == [[0.5, 0], [1, 0.5]]
    assert round_trip(name="top-k", ratio=0.4, error_feedback=False)[2] == {}


def test_sign_keeps_each_tensors_mean_magnitude():
    assert round_trip(name="sign")[:2] == ({"w": [[1.5, -1.5], [1.5, 1.5]], "b": [3]}, 5 + 64)


def test_quantizing_rounds_to_even_levels_without_bias():
    trips = [round_trip(name="quantize", bits=2, seed=seed) for seed in range(1000)]
    values = np.array([received["w"] for received, *_ in trips])
    assert np.unique(values.round(4)) == pytest.approx([-4, -4 / 3, 4 / 3], abs=1e-4)
    assert values.mean(axis=0) == pytest.approx(CHANGE["w"], abs=0.12)  # 3 standard errors
    assert trips[0][1:] == (5 * 2 + 64, {})


@given(st.sampled_from(list(FORMULAS)), st.integers(0, 999))
def test_with_error_feedback_nothing_is_ever_lost(name, seed):
    rng, residual, changed, arrived = np.random.default_rng(seed), {}, 0, 0
    for _ in range(4):
        end = {key: values + rng.normal(size=values.shape) for key, values in START.items()}
        received, _, residual = round_trip(end, residual, name=name, error_feedback=True)
        changed, arrived = changed + end["w"] - START["w"], arrived + np.array(received["w"])
    assert arrived + residual["w"] == pytest.approx(changed, abs=1e-4)


@pytest.mark.parametrize("name", FORMULAS)
def test_jobs_are_charged_by_the_formula_which_schedulers_and_timing_only_runs_also_see(name):
    class Watching:
        def decide(self, seen):
            assert seen.bits == pytest.approx(bits)
            return agefl.Decision(6, seen.available_hz, 5e6 / 6)

    options, bits = FORMULAS[name]
    changes = BLOBS | {"compression": {"name": name, **options}}
    real, timed = (
        played(changes, scheduler_name=Watching()),
        played(changes | {"timing_only": True}),
    )
    assert real.updates["bits"].tolist() == pytest.approx([bits] * 48)
    assert real.rounds["upload_j"].tolist() == pytest.approx(timed.rounds["upload_j"].tolist())
    assert real.summary["accuracy"] > 0.8 and real.summary["model_bits"] == 27 * 32
    assert not (real.folder / "state").exists()


def test_set_model_bits_are_scaled_and_the_download_and_buffers_are_not_compressed():
    changes = SMALL | {"compression.name": "sign", "learning.model": "tests.plugins:normalised"}
    updates = played(changes | {"network.downlink_bps": 1e8, "scheduler.name": "fixed"}).updates
    values, buffer_bits = 8 * 16 + 16 + 32 + 16 * 3 + 3, 32 * 32 + 64
    share = (values + 6 * 32 + buffer_bits) / (32 * values + buffer_bits)
    assert updates["bits"][0] == pytest.approx(1_495_360 * share)
    assert updates["downloaded_s"][0] == pytest.approx(1_495_360 / 1e8)


def test_the_compressed_form_is_what_travels(monkeypatch):
    sizes, pull = [], LocalGrid.pull_messages

    def measured(grid, message_ids):
        replies = pull(grid, message_ids)
        records = [reply.content["arrays"] for reply in replies if "arrays" in reply.content]
        sizes.extend(sum(len(array.data) for array in record.values()) for record in records)
        return replies

    monkeypatch.setattr(LocalGrid, "pull_messages", measured)
    played({"rounds": 1, "compression.name": "top-k", "network.buffer_samples": 32})
    assert len(sizes) == 6 and max(sizes) < 0.02 * 1_495_360 / 8


@pytest.mark.parametrize(
    "strategy",
    [
        {"name": "FedAdam"},
        {"name": "FedMedian"},
        {"name": "SCAFFOLD"},
        {
            "name": "DifferentialPrivacyClientSideFixedClipping",
            "options": {"noise_multiplier": 0.01, "clipping_norm": 1},
        },
    ],
    ids=lambda strategy: strategy["name"],
)
def test_any_strategy_learns_from_compressed_updates(strategy):
    changes = SMALL | LATE | {"strategy": strategy, "compression.name": "quantize", "rounds": 40}
    assert played(changes | {"network.devices": 3}).summary["accuracy"] > 0.75


class Halves:
    def compress(self, change, rng):
        return {name: values.astype(np.float16) for name, values in change.items()}

    def decompress(self, sent, shapes):
        return sent


def test_a_compressor_of_ones_own_is_charged_the_bytes_that_it_sends():
    plain, halved = played(BLOBS), played(BLOBS, compression_name=Halves())
    assert (halved.updates["bits"] == 27 * 16).all()
    assert halved.summary["loss"] == pytest.approx(plain.summary["loss"], rel=1e-3)
    assert halved.summary["model_sha256"] != plain.summary["model_sha256"]


class OnlySigns(Halves):
    def compress(self, change, rng):
        return {name: np.sign(values) for name, values in change.items()}


@pytest.mark.parametrize("objects", [{}, {"compression_name": OnlySigns()}])
def test_a_job_that_diverges_fails_even_if_its_signs_are_finite(objects):
    def diverging(model, inputs, labels, config):
        model.bias.data[0] = math.inf if config["device"] == 0 else 0

    changes = BLOBS | {"compression.name": "sign", "rounds": 2}
    updates = played(changes, learning_trainer=diverging, strategy_name=FedAvg(), **objects).updates
    assert updates.query("fate == 'failed'")["device"].tolist() == [0, 0]


def test_an_update_that_compression_has_lengthened_is_clipped_again():
    def weights(rounds):
        changes = BLOBS | {"network.devices": 1, "rounds": rounds, "compression.name": "quantize"}
        changes |= {
            "compression.bits": 1,
            "strategy.name": "DifferentialPrivacyClientSideFixedClipping",
        }
        changes["strategy.options"] = {"noise_multiplier": 0, "clipping_norm": 0.01}
        return played(changes).model().weight

    assert 0.005 < (weights(2) - weights(1)).norm() <= 0.01
