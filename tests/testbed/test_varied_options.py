"""A varied option applies only to the variants that take it."""

from pathlib import Path

import pytest

import agefl
from agefl.commands import compare
from agefl.comparison.sweep import points_of
from agefl.scenario.experiment import load
from agefl_server.strategies.asynchronous import FedBuff
from tests.support import BLOBS

PLUGINS = """
from flwr.serverapp.strategy import FedAvg

class Reads(FedAvg):
    def __init__(self, **options):
        self.rate = options.pop("rate", 1)
        super().__init__(**options)

class Plain:
    def decide(self, seen): ...
    def compress(self, update): ...

class Tuned(Plain):
    def __init__(self, level=1): ...

built = Tuned()
"""
PRIVATE = '"DifferentialPrivacyServerSideFixedClipping", options = {noise_multiplier = 0.1, '
PRIVATE += "clipping_norm = 1, strategy.name = "


def scenario(table, names):
    """A variant for each name, called by its place."""
    Path("mine.py").write_text(PLUGINS)
    variants = (f"[variants.{n}]\n{table} = {{name = {name}}}\n" for n, name in enumerate(names))
    Path("s.toml").write_text("".join(variants))
    return "s.toml"


@pytest.mark.parametrize(
    ("key", "taker", "others"),
    [
        ("strategy.options.rate", '"DampedAvg"', ['"FedAvg"', '"FedAdam"']),
        ("strategy.options.rate", '"mine:Reads"', ['"FedAvg"']),
        ("strategy.options.proximal_mu", '"FedProx"', ['"DampedAvg"', '"mine:Reads"']),
        (
            "strategy.options.strategy.options.server_momentum",
            PRIVATE + '"FedAvgM"}',
            ['"FedAvg"', PRIVATE + '"FedAvg"}'],
        ),
        ("scheduler.options.level", '"mine:Tuned"', ['"fixed"', '"mine:Plain"', '"mine:built"']),
        ("compression.options.level", '"mine:Tuned"', ['"top-k"', '"mine:Plain"']),
        ("selection.options.penalty", '"oort"', ['"all"', '"random"']),
    ],
)
def test_a_variant_whose_plugin_lacks_the_option_has_one_point(key, taker, others):
    base = load(scenario(key.partition(".")[0], [*others, taker]))
    points = points_of(base, {key: [0.3, 0.5]}, 1)
    assert [point.columns[key] for point in points] == [None] * len(others) + [0.3, 0.5]
    assert {point.reference for point in points} == {"0"}


def test_the_variant_runs_once_for_each_seed_and_pairs_with_every_value(monkeypatch):
    monkeypatch.setattr(compare, "draw", lambda folder, progress: agefl.Results(folder))
    file, key = scenario("strategy", ['"FedAvg"', '"DampedAvg"']), "strategy.options.rate"
    brief = BLOBS | {"rounds": 2, "network.train_cycles": 1000}
    options = {"seeds": 1, "jobs": 1, "progress": False, "overrides": brief}
    results = agefl.compare(file, vary={key: [0.3, 1]}, **options)
    assert results.results["label"].tolist() == ["0", "1, rate = 0.3", "1, rate = 1"]
    slower, same = results.differences.query("figure == 'loss'")["mean"]
    assert slower > 0.01 and same == pytest.approx(0, abs=1e-5)


def test_an_option_that_no_variant_takes_is_refused():
    file = scenario("strategy", ['"FedAvg"', '"DampedAvg"'])
    message = r"--vary strategy\.options\.rat: has no effect.* FedAvg or DampedAvg"
    with pytest.raises(agefl.InputError, match=message):
        agefl.compare(file, vary={"strategy.options.rat": [0.3, 1]})
    assert not Path("runs").exists()


DAMPED = '[strategy]\nname = "DampedAvg"\noptions = { rate = 0.1 }\n'


@pytest.mark.parametrize(
    ("variant", "vary", "expected"),
    [
        ('strategy.name = "MIFA"', {}, {}),
        ('strategy = { name = "FedBuff", options = { buffer = 3 } }', {}, {"buffer": 3}),
        ("", {"strategy.name": ["MIFA"]}, {}),
    ],
)
def test_one_strategys_options_do_not_reach_another(variant, vary, expected):
    Path("s.toml").write_text(f"{DAMPED}[variants.baseline]\n{variant}")
    with pytest.warns(agefl.Note, match="does not get the options .* DampedAvg: rate"):
        (point,) = points_of(load("s.toml"), vary, 1)
    assert point.experiment.scenario.strategy.options == expected


def test_options_stay_with_their_own_class_an_object_or_a_table_that_names_none():
    Path("named.toml").write_text(DAMPED)
    Path("unnamed.toml").write_text("strategy.options.rate = 0.1")
    for experiment in (
        load("named.toml", {"strategy.name": "DampedAvg"}),
        load("named.toml", objects={"strategy.name": FedBuff}),
        load("unnamed.toml", {"strategy.name": "MIFA"}),
    ):
        assert experiment.scenario.strategy.options == {"rate": 0.1}


@pytest.mark.parametrize(
    ("table", "name", "option", "hint"),
    [
        ("strategy", "FedBuff", "buffer_size", "did you mean buffer"),
        ("strategy", "FedAsync", "alpha", "it has rate$"),
        ("selection", "oldest", "in_flight", "$"),
    ],
)
def test_an_unknown_option_is_named_with_the_known_ones(table, name, option, hint):
    changes = {table: {"name": name, "options": {option: 1}}, "network.devices": 20}
    with pytest.raises(agefl.InputError, match=f"{table} {name}: has no option '{option}'.*{hint}"):
        agefl.run(overrides=changes, progress=False)
