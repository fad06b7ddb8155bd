"""A varied option applies only to the variants that take it."""

from pathlib import Path

import pytest

import agefl
from agefl.commands import compare
from agefl.comparison.sweep import points_of
from agefl.scenario.experiment import load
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
