from pathlib import Path

import pytest

import agefl
from agefl.comparison.plan import Comparison
from agefl.scenario.experiment import PRESETS, load
from agefl.scenario.ineffective_keys import refuse_ineffective_keys
from tests.plugins import Wandering
from tests.support import CASES

DP = "DifferentialPrivacyServerSideFixedClipping"


def check(overrides=None, scenario="demo", **objects):
    experiment = load(scenario, overrides, objects)
    refuse_ineffective_keys(experiment, [experiment], overrides)


def own(text):
    Path("s.toml").write_text(text)
    return "s.toml"


@pytest.mark.parametrize(
    ("key", "value", "others", "remedy"),
    [
        ("selection.count", 2, {}, {"selection.name": "oldest"}),
        ("selection.name", "oldest", {}, {"selection.count": 2}),
        ("selection.name", "strategy", {}, {"strategy.options.fraction_train": 0.5}),
        ("learning.alpha", 0.1, {}, {"learning.partition": "dirichlet"}),
        ("learning.shards_per_device", 1, {}, {"learning.partition": "shards"}),
        ("learning.data_dir", "data", {}, {"learning.dataset": "mnist"}),
        ("scheduler.cpu_share", 0.5, {}, {"scheduler.fix": "cpu_hz"}),
        ("scheduler.collect_interval", 2, {}, {"scheduler.name": "fixed"}),
        ("scheduler.fix", "cpu_hz", {"scheduler.name": "fixed"}, {"scheduler.name": "solver"}),
        ("scheduler.policy", "p", {"scheduler.name": "solver"}, {"scheduler.name": "ppo"}),
        ("network.speed_m_s", 3, {}, {"network.cell_radius_m": 200}),
        ("network.rician_k_db", 3, {}, {"network.fading": "rician"}),
        ("network.power_control", True, {"scheduler.name": "fixed"}, {"scheduler.name": "ppo"}),
        ("stop_at_accuracy", 0.9, {"timing_only": True}, {"timing_only": False}),
        (
            "network.buffer_samples",
            9,
            {"network.local_data": "partition"},
            {"network.local_data": "buffer"},
        ),
        ("strategy.hinge_after", 1, {}, {"strategy.staleness": "hinge"}),
        ("strategy.rebase", False, {"network.model_cache": False}, {"network.model_cache": True}),
        ("strategy.staleness", "hinge", {"strategy.name": "Krum"}, {"strategy.name": "FedAvg"}),
        ("strategy.staleness", "hinge", {"strategy.name": "MIFA"}, {"strategy.name": "FedBuff"}),
        ("strategy.rebase", False, {"strategy.name": "FedBuff"}, {"strategy.name": "FedAvg"}),
        ("strategy.name", "FedAdam", {"timing_only": True}, {"timing_only": False}),
        ("strategy.options.fraction_train", 0.5, {}, {"selection.name": "strategy"}),
        (
            "network.rounds_per_request",
            3,
            {"network.request_gap_s": 0},
            {"network.request_gap_s": 1},
        ),
    ],
)
def test_an_ineffective_key_is_refused_with_the_key_that_gives_it_an_effect(
    key, value, others, remedy
):
    with pytest.raises(agefl.InputError, match=f"^{key}: has no effect .*{next(iter(remedy))}"):
        check({key: value} | others)
    check({key: value} | others | remedy)


@pytest.mark.parametrize(
    ("overrides", "scenario"),
    [
        ({"strategy.options.fraction_evaluate": 1.0}, "demo"),
        ({"strategy": {"name": DP, "options": {"strategy": {"options": {"eta_l": 1}}}}}, "demo"),
        ({"network.fading": "none", "traces": {"files": [__file__], "format": "mahimahi"}}, "demo"),
        ({"rounds": 3}, CASES / "by-hand" / "scenario.toml"),
        ({"cell.arrival_rate": 3}, CASES / "iiot" / "scenario.toml"),
    ],
)
def test_other_ineffective_keys_are_refused(overrides, scenario):
    with pytest.raises(agefl.InputError, match="has no effect"):
        check(overrides, scenario)


def test_options_for_an_object_are_refused_and_those_for_a_class_are_not():
    with pytest.raises(agefl.InputError, match=r"selection\.count: has no effect on an object"):
        check({"selection.count": 2}, **{"selection.name": Wandering()})
    check({"selection.count": 2}, **{"selection.name": Wandering})


def test_a_file_is_checked_unless_a_later_layer_or_a_run_wrote_it():
    with pytest.raises(agefl.InputError, match=r"learning\.alpha: has no effect"):
        agefl.run(own("learning.alpha = 0.1"))
    assert not Path("runs").exists()
    check({"learning.partition": "dirichlet"}, "s.toml")
    check({"timing_only": True, "agent.steps": 5, "nodes.wait_s": 1}, "s.toml")
    check({"learning.partition": "iid"}, own("[learning]\npartition = 'dirichlet'\nalpha = 0.1"))
    check({"learning.partition": "iid"}, "stragglers")
    check({"learning.alpha": 0.5, "strategy.options.fraction_evaluate": 0})
    stored = agefl.run(
        own("selection = {name = 'random', count = 2}\ntiming_only = true\nrounds = 1"),
        overrides={"selection.name": "all"},
        progress=False,
    )
    check({}, stored.folder / "scenario.toml")


def test_a_run_refuses_an_ineffective_override_before_it_writes_anything():
    with pytest.raises(agefl.InputError, match=r"selection\.count: has no effect"):
        agefl.run(overrides={"selection.count": 2}, timing_only=True)
    assert not Path("runs").exists()


def compared(scenario="demo", vary=None, overrides=None):
    Comparison(load(scenario, overrides), vary or {}, seeds=1).refuse_ineffective_keys(overrides)


def test_a_comparison_needs_an_effect_in_just_one_of_its_runs():
    alphas = {"learning.alpha": [0.01, 100]}
    with pytest.raises(agefl.InputError, match=r"learning\.alpha: .* learning\.partition"):
        agefl.compare(vary=alphas)
    compared(vary=alphas | {"learning.partition": ["iid", "dirichlet"]})
    compared(
        own("learning.alpha = 0.1\n[variants.A]\n[variants.B]\nlearning.partition = 'dirichlet'")
    )
    with pytest.raises(agefl.InputError, match=r"selection\.count: has no effect"):
        compared(own("[variants.A]\n[variants.B]\nselection.count = 2"))
    with pytest.raises(agefl.InputError, match="rounds: has no effect since every run replaces it"):
        compared(vary={"rounds": [1, 2]}, overrides={"rounds": 3})


def test_a_files_key_that_only_one_variant_feels_may_be_made_ineffective_later():
    file = own("strategy.rebase = false\n[variants.A]\n[variants.B]\nnetwork.model_cache = false")
    compared(file, overrides={"network.model_cache": False})


def test_a_training_refuses_what_only_a_run_reads():
    with pytest.raises(agefl.InputError, match=r"rounds: has no effect .* agent\.steps"):
        agefl.train(overrides={"rounds": 5})


@pytest.mark.parametrize("file", [*PRESETS.values(), *sorted(CASES.glob("*/scenario.toml"))])
def test_a_copy_of_a_preset_or_a_case_has_no_ineffective_key(file):
    compared(own(file.read_text()))


def test_an_asynchronous_strategy_has_stale_updates_even_with_no_model_cache():
    changes = {"strategy.staleness": "hinge", "network.model_cache": False}
    with pytest.raises(agefl.InputError, match="nothing is stale"):
        check(changes)
    check(changes | {"strategy.name": "FedAsync"})
