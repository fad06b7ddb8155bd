"""Nothing that depends on the clients' data slips past a private or a robust strategy."""

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, MetricRecord, RecordDict
from flwr.serverapp import strategy as flower

import agefl
from agefl_server.backends.threads import LocalGrid
from agefl_server.records import JobId, Opening, Reply, RoundRecord, Settlement
from agefl_server.strategies.traits import PRIVATE
from agefl_sim.ages import Fate
from tests.support import BLOBS, played

SIZE = 20_000
DP = {"name": "DifferentialPrivacyClientSideFixedClipping"}
DP["options"] = {"noise_multiplier": 1e-6, "clipping_norm": 0.01}


def record(**arrays):
    return ArrayRecord({name: Array(np.asarray(values)) for name, values in arrays.items()})


def after_a_round(cache, model, updates, weights, round=1):
    """The model once `cache` has aggregated some updates that all started from `model`."""
    cache.instruct(Opening(round=round, nodes=LocalGrid(None, 6, None)), model)
    replies = [
        Reply(
            JobId(device, device, round),
            model,
            {"num-examples": weight, "norm_bit": 1},
            RecordDict({"a": arrays, "m": MetricRecord()}),
        )
        for device, (arrays, weight) in enumerate(zip(updates, weights, strict=True))
    ]
    settlements = [Settlement(reply.job, Fate.ON_TIME, 1.0) for reply in replies]
    return cache.aggregate(RoundRecord(round, 1.0, replies, settlements), model).model


def private(kind, inner, noise_multiplier, norm=2.0):
    """With a count that is nearly all noise, an adaptive wrapper keeps the noise multiplier."""
    options = {"clipping_norm": norm}
    if "Adaptive" in kind.__name__:
        options = {
            "initial_clipping_norm": norm,
            "clipped_count_stddev": 20.0,
            "clip_norm_lr": 0.05,
        }
    return agefl.AgeAwareCache(kind(inner, noise_multiplier, num_sampled_clients=6, **options))


@pytest.mark.parametrize("kind", PRIVATE)
@pytest.mark.parametrize(("weights", "share"), [([5] * 6, 1 / 6), ([5], 1), ([6, 1, 1], 0.75)])
def test_the_noise_covers_the_largest_share_that_one_update_has(kind, weights, share):
    np.random.seed(0)
    updates = [record(w=np.full(SIZE, 1e-9)) for _ in weights]
    cache = private(kind, flower.FedAvg(), 0.5)
    model = after_a_round(cache, record(w=np.zeros(SIZE)), updates, weights)
    assert model["w"].numpy().std() == pytest.approx(0.5 * 2 * share, rel=0.02)


@pytest.mark.parametrize("kind", PRIVATE)
def test_no_update_moves_the_model_by_more_than_the_clipping_norm(kind):
    cache = private(kind, flower.FedAvg(), 0)
    model = after_a_round(cache, record(w=[1.0, 1.0]), [record(w=[31.0, 41.0])], [1])
    assert model["w"].numpy() == pytest.approx([1 + 1.2, 1 + 1.6])


def test_a_users_wrapper_does_not_hide_the_private_strategy_inside_it():
    class Logging(flower.FedAvg):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def configure_train(self, *arguments):
            return self.inner.configure_train(*arguments)

        def aggregate_train(self, *arguments):
            return self.inner.aggregate_train(*arguments)

    np.random.seed(0)
    cache = agefl.AgeAwareCache(Logging(PRIVATE[0](flower.FedAvg(), 0.5, 2.0, 6)))
    model = after_a_round(cache, record(w=np.zeros(SIZE)), [record(w=np.full(SIZE, 1e-9))], [1])
    assert model["w"].numpy().std() == pytest.approx(1, rel=0.02)


def test_a_server_optimiser_remembers_only_the_noisy_mean():
    np.random.seed(0)
    cache = private(PRIVATE[0], flower.FedAvgM(server_momentum=0.5), 0.5)
    model = record(w=np.zeros(SIZE))
    for round in (1, 2):
        update = record(w=model["w"].numpy() + 1e-9)
        model = after_a_round(cache, model, [update], [1], round)
    # The first round's noise counts 1.5 times, and the second's once.
    assert model["w"].numpy().std() == pytest.approx(np.hypot(1.5, 1), rel=0.02)


def test_a_client_clips_its_own_update():
    norms = []

    class Noting(flower.FedAvg):
        def configure_train(self, server_round, arrays, config, grid):
            self.start, config["clipping_norm"] = arrays.to_numpy_ndarrays(), 0.01
            return super().configure_train(server_round, arrays, config, grid)

        def aggregate_train(self, server_round, replies):
            for content in (reply.content for reply in replies):
                pairs = zip(content["arrays"].to_numpy_ndarrays(), self.start, strict=True)
                norms.append(np.sqrt(sum(np.square(a - b).sum() for a, b in pairs)))
                assert content["metrics"]["norm_bit"] == 1
            return super().aggregate_train(server_round, replies)

    played(BLOBS | {"rounds": 1}, strategy_name=Noting())
    assert norms == pytest.approx([0.01] * 6, rel=1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"learning.model": "tests.plugins:normalised"}, "changes its 1.running_mean.* GroupNorm"),
        ({"strategy.options.strategy": "FedMedian"}, "cannot wrap FedMedian"),
        ({"selection": {"name": "highest-loss", "count": 2}}, "would bypass differential privacy"),
    ],
)
def test_what_the_noise_cannot_cover_is_refused(changes, message):
    with pytest.raises(agefl.InputError, match=message):
        played(BLOBS | {"strategy": DP} | changes)


def with_statistics(weight, variance, batches):
    return record(**{"w": weight, "bn.running_var": [variance], "bn.num_batches_tracked": batches})


def test_on_the_wall_clock_too_changing_buffers_are_refused_under_privacy():
    cache, update = private(PRIVATE[0], flower.FedAvg(), 1), with_statistics([1.0], 2.0, 8)
    with pytest.raises(agefl.InputError, match="GroupNorm"):
        after_a_round(cache, with_statistics([0.0], 1.0, 0), [update], [1])


class DropsTheLast(flower.FedAvg):
    def aggregate_train(self, server_round, replies):
        return super().aggregate_train(server_round, list(replies)[:-1])


class OwnMedian(flower.FedAvg):
    def aggregate_train(self, server_round, replies):
        values = [reply.content["a"]["w"].numpy() for reply in replies]
        return record(w=np.median(values, axis=0)), None


@pytest.mark.parametrize(
    ("strategy", "outlier_is_in_its_weights"),
    [
        (lambda: flower.Krum(num_malicious_nodes=1), False),
        (lambda: flower.MultiKrum(num_malicious_nodes=1, num_nodes_to_select=4), False),
        (lambda: flower.Bulyan(num_malicious_nodes=1), False),
        (flower.FedMedian, False),
        (flower.FedTrimmedAvg, False),
        (DropsTheLast, True),
        (OwnMedian, True),
    ],
)
def test_a_rejected_clients_statistics_are_rejected_too(strategy, outlier_is_in_its_weights):
    weights = np.random.default_rng(0).normal(size=(7, 40))
    honest = [with_statistics(each, 2.0, 8) for each in weights[:6]]
    outlier = with_statistics(weights[6] + 50 * outlier_is_in_its_weights, 1e6, 10**6)
    start = with_statistics(np.zeros(40), 1.0, 0)
    model = after_a_round(agefl.AgeAwareCache(strategy()), start, [*honest, outlier], [1] * 7)
    assert model["bn.running_var"].numpy() == pytest.approx([2])
    assert model["bn.num_batches_tracked"].numpy() == 8


def test_under_plain_averaging_statistics_take_the_weighted_mean():
    updates = [with_statistics([1.0], 2.0, 8), with_statistics([2.0], 6.0, 16)]
    start = with_statistics([0.0], 1.0, 0)
    model = after_a_round(agefl.AgeAwareCache(flower.FedAdam()), start, updates, [3, 1])
    assert (model["bn.running_var"].numpy(), model["bn.num_batches_tracked"].numpy()) == (3, 10)
