import numpy as np
import pytest
from flwr.serverapp.strategy import FedAdam, FedAvg
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from safetensors.numpy import load_file

import agefl
from agefl.build.strategies import STRATEGIES, build_strategy
from agefl.scenario.experiment import load
from agefl_server import aggregation
from agefl_server.strategies import traits
from agefl_sim.errors import Note
from tests.support import BLOBS, LATE, SMALL, played

PRIVACY = {"noise_multiplier": 0.01}
OPTIONS = {
    f"DifferentialPrivacy{side}Side{kind}Clipping": PRIVACY | {norm: 5.0}
    for side in ("Client", "Server")
    for kind, norm in (("Fixed", "clipping_norm"), ("Adaptive", "initial_clipping_norm"))
}
OPTIONS["FedAdagrad"] = {"eta": 0.03}  # Its default suits the demo, and is slow on the small task.


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"network.close_after": 2},
        {"network": {"model_cache": False, "max_age_s": 1.5}},
        {"selection": {"name": "random", "count": 3}, "network.max_age_s": 4.0},
    ],
)
def test_each_used_update_reaches_the_inner_strategy_once_with_its_age(changes):
    seen = []

    class Noting(FedAvg):
        def aggregate_train(self, server_round, replies):
            for metrics in (reply.content["metrics"] for reply in replies):
                seen.append(
                    [server_round - metrics["staleness"], metrics["device"], metrics["age_s"]]
                )
            return super().aggregate_train(server_round, replies)

    changes = SMALL | LATE | {"rounds": 40, "network.max_age_s": 3.5} | changes
    updates = played(changes, strategy_name=Noting()).updates
    used = updates.query("fate in ('on_time', 'cached')")
    assert {"on_time", "too_old"} <= set(updates["fate"])
    assert ("cached" in set(used["fate"])) == ("network" not in changes)
    np.testing.assert_allclose(sorted(seen), used[["round", "device", "age_s"]])


@pytest.mark.parametrize("name", ["FedAvg", "FedProx", "FedAvgM", "FedAdam", "FedYogi"])
def test_averaging_first_gives_the_result_of_a_reply_for_each_update(name, monkeypatch):
    changes = SMALL | LATE | {"strategy.name": name, "learning.model": "tests.plugins:normalised"}
    changes |= {"network.buffer_samples": [256, 170, 40, 256, 99, 33]}
    messages, reply_message = [], aggregation.reply_message
    monkeypatch.setattr(
        aggregation, "reply_message", lambda *parts: messages.append(1) or reply_message(*parts)
    )
    averaged = played(changes)
    assert len(messages) == (averaged.rounds["used"] > 0).sum() < averaged.rounds["used"].sum()
    monkeypatch.setattr(traits, "takes_a_mean_for_its_updates", lambda strategy: False)
    each = played(changes)
    assert each.summary["fates"]["cached"] > 0
    assert each.summary["model_sha256"] == averaged.summary["model_sha256"]
    assert_frame_equal(each.rounds, averaged.rounds, check_exact=True)


def test_a_users_class_beneath_a_built_in_rule_gets_every_reply():
    counts = []

    class Counting(FedAvg):
        def aggregate_train(self, server_round, replies):
            counts.append(len(replies))
            return super().aggregate_train(server_round, replies)

    class Mine(FedAdam, Counting):
        pass

    played(BLOBS | {"rounds": 2}, strategy_name=Mine())
    assert counts == [6, 6]


@pytest.fixture(scope="module")
def final_models():
    return {}


def final_model(name, known):
    """The weights after a run with late updates and an empty round, which must have learnt."""
    if name not in known:
        changes = {"strategy": {"name": name, "options": OPTIONS.get(name, {})}, "rounds": 20}
        results = played(SMALL | LATE | changes | {"network.deadline_s": 1.1})
        assert results.summary["error"] is None and results.summary["accuracy"] > 0.6
        assert results.summary["fates"]["cached"] > 0 and (results.rounds["used"] == 0).any()
        known[name] = load_file(results.folder / "model.safetensors")["weight"]
    return known[name]


@pytest.mark.filterwarnings("ignore::agefl_sim.errors.Note")
@pytest.mark.parametrize(
    "name", sorted(STRATEGIES.keys() - {"FedAvg", "FedXgbBagging", "FedXgbCyclic"})
)
def test_a_strategy_that_is_chosen_by_name_learns_and_is_not_fedavg(name, final_models):
    difference = final_model(name, final_models) - final_model("FedAvg", final_models)
    assert abs(difference).max() > 1e-3


@pytest.mark.parametrize("name", ["FedAdam", "FedAdagrad"])
def test_an_adaptive_strategys_default_step_does_not_wreck_the_demos_cnn(name):
    summary = played({"strategy.name": name, "scheduler.name": "fixed", "rounds": 4}).summary
    assert summary["accuracy"] > 0.3  # A step that is too long leaves it at chance, 0.1.


def test_a_strategy_for_trees_is_refused_with_the_reason():
    with pytest.raises(agefl.InputError, match="joins XGBoost trees"):
        played(SMALL | {"strategy.name": "FedXgbBagging"})


@pytest.mark.parametrize("name", ["FedAvg", "FedAdam"])
def test_batch_norm_learns_from_stale_updates(name):
    changes = {"learning.model": "tests.plugins:normalised", "strategy.name": name, "rounds": 20}
    results = played(SMALL | LATE | changes)
    state = load_file(results.folder / "model.safetensors")
    assert results.summary["accuracy"] > 0.75 and results.summary["fates"]["cached"] > 5
    assert (state["1.running_var"] > 0).all() and state["0.weight"].dtype == np.float32
    assert state["1.num_batches_tracked"].dtype == np.int64 and state["1.num_batches_tracked"] > 0


def test_a_strategy_chooses_devices_only_when_it_is_allowed_to():
    half = SMALL | {"strategy.options.fraction_train": 0.5}
    with pytest.raises(
        agefl.RunError, match=r"round 1: strategy FedAvg: it sent nothing to device"
    ):
        played(half)
    decisions = played(half | {"selection.name": "strategy"}).decisions
    assert set(decisions.groupby("round")["selected"].sum()) == {3}


def test_a_faulty_client_costs_only_its_own_update():
    changes = {
        "learning.trainer": "tests.plugins:faulty",
        "network.deadline_s": 100,
        "scheduler.name": "fixed",
    }
    results = played(SMALL | changes)
    failed = results.updates.query("fate == 'failed'")
    assert failed[["round", "device"]].to_numpy().tolist() == [[2, 0], [2, 1], [2, 2], [2, 3]]
    for reason, cause in zip(
        failed["reason"], ("flat battery", "NaN", "num-examples is 0", "shape (7,)"), strict=True
    ):
        assert cause in reason
    assert results.summary["error"] is None and results.summary["accuracy"] > 0.75


def test_rounds_in_which_every_job_fails_end_the_run_with_the_first_reason():
    summary = played(SMALL | {"learning.trainer": "tests.plugins:raising"}).summary
    assert summary["rounds"] == 3
    assert "first in round 1, device 0" in summary["error"] and "flat battery" in summary["error"]


def test_a_strategy_that_declines_every_round_is_not_a_success():
    strategy = {"name": "Bulyan", "options": {"num_malicious_nodes": 1}}  # needs 7 updates
    assert "declined to aggregate" in played(SMALL | {"strategy": strategy}).summary["error"]


def test_bulyan_guards_against_one_node_where_it_can_and_otherwise_says_so():
    def malicious(devices):
        experiment = load("demo", {"strategy.name": "Bulyan", "network.devices": devices})
        return build_strategy(experiment, experiment.scenario).num_malicious_nodes

    assert malicious(7) == 1
    with pytest.warns(Note, match="plain mean"):
        assert malicious(6) == 0


@settings(max_examples=15)
@given(
    st.integers(1, 6),
    st.floats(0.3, 2),
    st.sampled_from([0.0, 1.0, 5.0]),
    st.none() | st.integers(1, 3),
    st.booleans(),
)
def test_the_tables_show_exactly_what_was_aggregated(count, deadline_s, gap_s, close_after, cache):
    aggregated = []

    class Noting(FedAvg):
        def aggregate_train(self, server_round, replies):
            for each in (reply.content["metrics"] for reply in replies):
                aggregated.append([server_round - each["staleness"], each["device"], server_round])
            return super().aggregate_train(server_round, replies)

    network = {"deadline_s": deadline_s, "request_gap_s": gap_s, "close_after": close_after}
    network |= {"model_cache": cache, "max_age_s": 6}
    changes = {"network": network, "selection": {"name": "random", "count": count}}
    changes |= {
        "rounds": 14,
        "learning.trainer": "tests.plugins:faulty",
        "learning.batch_size": 256,
    }
    updates = played(SMALL | LATE | changes, strategy_name=Noting()).updates
    used = updates.query("fate in ('on_time', 'cached')")[["round", "device", "settled_round"]]
    assert sorted(aggregated) == used.to_numpy().tolist()


def test_a_strategy_that_chooses_keeps_its_own_minimum():
    strategy = FedAvg(fraction_train=0.1, min_train_nodes=4)
    decisions = played(SMALL | {"selection.name": "strategy"}, strategy_name=strategy).decisions
    assert set(decisions.groupby("round")["selected"].sum()) == {4}
