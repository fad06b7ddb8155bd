"""A job is charged for what it did, and weighs what it holds."""

import numpy as np
import pytest
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.serverapp.strategy import FedAvg

from tests.support import BLOBS, SMALL, played

# At 1 GHz an epoch takes 1 s, and at an SNR of 1 on 1 MHz each the usual upload takes 0.5 s.
NETWORK = {"devices": 3, "fading": "none", "distance_m": 1, "power_w": 1e-6, "max_cpu_hz": 1e9}
NETWORK |= {"bandwidth_hz": 3e6, "buffer_samples": 10, "train_cycles": 1e8, "model_bits": 5e5}
ONE_ROUND = SMALL | {"network": NETWORK | {"deadline_s": 100}, "rounds": 1}
ONE_ROUND |= {"scheduler.name": "fixed"}


def phases_s(results):
    updates = results.updates
    return np.array(
        [updates.eval("computed_s - collected_s"), updates.eval("finish_s - computed_s")]
    )


class Uneven(FedAvg):
    def configure_train(self, server_round, arrays, config, grid):
        return [
            Message(RecordDict({"arrays": arrays, "c": ConfigRecord({"epochs": n})}), node, "train")
            for node, n in zip(grid.get_node_ids(), (10, 1, 2), strict=True)
        ]


@pytest.mark.parametrize("timing_only", [True, False])
def test_train_cycles_are_for_one_epoch(timing_only):
    results = played(ONE_ROUND | {"learning.epochs": 3, "timing_only": timing_only})
    np.testing.assert_allclose(phases_s(results), [[3] * 3, [0.5] * 3])
    assert results.summary["train_cycles"] == 1e8


@pytest.mark.parametrize("trainer", ["sgd", "tests.plugins:raising"])
def test_the_epochs_that_a_strategy_sends_are_charged_even_if_the_job_fails(trainer):
    results = played(ONE_ROUND | {"learning.trainer": trainer}, strategy_name=Uneven())
    np.testing.assert_allclose(phases_s(results)[0], [10, 1, 2])
    assert results.rounds["compute_j"].item() == pytest.approx(0.1 * 13 / 3)  # κf³ is 0.1 W


def test_a_trainer_can_say_what_it_did_and_the_strategy_sees_the_times():
    seen = []

    class Noting(FedAvg):
        def aggregate_train(self, server_round, replies):
            seen.extend(reply.content["metrics"]["upload_s"] for reply in replies)
            return super().aggregate_train(server_round, replies)

    def trainer(model, inputs, labels, config):
        # The model has 864 bits, for which `model_bits` stands.
        return {"epochs_run": 0.25, "upload_bits": 432} if config["device"] == 1 else {}

    results = played(ONE_ROUND, learning_trainer=trainer, strategy_name=Noting())
    np.testing.assert_allclose(phases_s(results), [[1, 0.25, 1], [0.5, 0.25, 0.5]])
    assert seen == pytest.approx([0.5, 0.25, 0.5])


@pytest.mark.parametrize("claim", [{"epochs_run": -1}, {"upload_bits": np.nan}])
def test_an_impossible_size_fails_the_job(claim):
    updates = played(ONE_ROUND, learning_trainer=lambda *job: claim).updates
    assert updates["reason"].str.contains(f"{next(iter(claim))} must be").all()


def test_an_updates_weight_is_its_count_of_distinct_samples():
    seen = {}

    class Sizes:
        def select(self, observation):
            seen["sizes"] = observation.samples
            return range(6)

    class Noting(FedAvg):
        def aggregate_train(self, server_round, replies):
            seen["weights"] = [reply.content["metrics"]["num-examples"] for reply in replies]
            return super().aggregate_train(server_round, replies)

    skewed = {"learning.partition": "dirichlet", "learning.alpha": 0.3, "rounds": 1}
    played(BLOBS | skewed, selection_name=Sizes(), strategy_name=Noting())
    assert min(seen["sizes"]) < 64 < max(seen["sizes"])
    assert seen["weights"] == np.minimum(seen["sizes"], 64).tolist()


def test_a_stock_strategy_writes_only_to_the_devices_that_start_a_job(monkeypatch):
    addressed, construct = [], FedAvg._construct_messages

    def noting(strategy, record, nodes, kind):
        addressed.append(len(nodes))
        return construct(strategy, record, nodes, kind)

    monkeypatch.setattr(FedAvg, "_construct_messages", noting)
    played(
        BLOBS | {"network.devices": 50, "selection": {"name": "random", "count": 2}, "rounds": 3}
    )
    assert addressed == [2, 2, 2]
