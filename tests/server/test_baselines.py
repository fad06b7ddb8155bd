"""FedAsync, FedBuff, MIFA and FedVARP against hand calculations, on a model of one number."""

import numpy as np
import pytest
import torch
from flwr.app import Array, ArrayRecord, MetricRecord, RecordDict
from safetensors.numpy import load_file

import agefl
from agefl.comparison.sweep import points_of
from agefl.scenario.experiment import load
from agefl_server.backends.threads import LocalGrid
from agefl_server.records import JobId, Opening, Reply, RoundRecord, Settlement
from agefl_server.strategies.asynchronous import FedAsync, FedBuff
from agefl_server.strategies.remembering import MIFA, FedVARP
from agefl_sim.ages import Fate
from tests.support import SMALL, played

HALVING = {"staleness_exponent": 1}
"""The staleness weight is 1 ÷ (1 + τ)."""
ASYNCHRONOUS = {"network.close_after": 1, "network.request_gap_s": 0, "scheduler.name": "fixed"}


def models_after(strategy, rounds, read="weight", **rule):
    """The model after each round, from 0. A round lists its arrivals: (device, round, change).

    A job adds its change to the model of the round that started it. So does a buffer.
    """
    cache, models = agefl.AgeAwareCache(strategy, buffers=["buffer"], **rule), []

    def record(values):
        return ArrayRecord({name: Array(np.array([each])) for name, each in values.items()})

    models.append({"weight": 0.0, "buffer": 0.0})
    for number, arrivals in enumerate(rounds, start=1):
        cache.instruct(Opening(round=number, nodes=LocalGrid(None, 4, None)), record(models[-1]))
        replies, settlements = [], []
        for place, (device, started, change) in enumerate(arrivals):
            job, start = JobId(device, device, started), models[started - 1]
            metrics = {"num-examples": 10 + 90 * device}
            arrays = record({name: each + change for name, each in start.items()})
            content = RecordDict({"arrays": arrays, "metrics": MetricRecord(metrics)})
            replies.append(Reply(job, record(start), metrics, content))
            settlements.append(Settlement(job, Fate.CACHED, 1.0, arrival=place))
        closed = RoundRecord(number, 0.0, replies, settlements[::-1])
        merged = cache.aggregate(closed, record(models[-1])).model
        models.append({name: array.numpy().item() for name, array in merged.items()})
    return pytest.approx([each[read] for each in models[1:]])


@pytest.mark.parametrize("read", ["weight", "buffer"])
def test_fedasync_takes_one_step_for_each_update_in_the_order_of_arrival(read):
    rounds = [[(2, 1, 8), (0, 1, 20)], [], [(3, 2, 2), (1, 1, 26)]]
    # τ = 0: 0 + (8 − 0) ÷ 2 = 4.      τ = 1: 4 + (20 − 4) ÷ 4 = 8.
    # τ = 0: 8 + (8 + 2 − 8) ÷ 2 = 9.  τ = 3: 9 + (26 − 9) ÷ 8 = 11.125.
    assert models_after(FedAsync(rate=0.5), rounds, read, **HALVING) == [8, 8, 11.125]


@pytest.mark.parametrize("rebase", [True, False])
def test_fedbuff_steps_at_exactly_its_buffer_and_keeps_the_rest(rebase):
    rounds = [[(0, 1, 2)], [(3, 1, 4), (1, 1, 8)], [(2, 1, 12), (0, 2, 9), (3, 3, 6), (1, 3, 60)]]
    # The first step is 3 × (2 + 4) ÷ 2 = 9, after which 8 is one step stale.
    # The second is 3 × (8/2 + 12/2) ÷ 2 = 15, and the third 3 × (9/3 + 6/2) ÷ 2 = 9.
    # 60/3 waits, and with a fresh 4 makes 3 × (20 + 4) ÷ 2 = 36.
    strategy, rounds = FedBuff(buffer=2, rate=3), [*rounds, [(0, 4, 4)]]
    assert models_after(strategy, rounds, rebase=rebase, **HALVING) == [0, 9, 33, 69]


PARTIAL = [[(0, 1, 4), (1, 1, 8)], [(0, 2, 12), (2, 1, 16)], [], [(1, 4, -4)]]


def test_mifa_moves_by_the_mean_of_every_devices_last_change():
    # The four devices' last changes sum to 12, then 12 + 8 + 16 = 36, and then 12 − 4 + 16 = 24.
    assert models_after(MIFA(4, rate=2), PARTIAL) == [6, 24, 24, 36]


def test_fedvarp_corrects_the_remembered_mean_by_the_fresh_changes():
    # 0 + (4 + 8) ÷ 2 = 6, then 12 ÷ 4 + (8 + 16) ÷ 2 = 15, and then 36 ÷ 4 + (−4 − 8) = −3.
    assert models_after(FedVARP(4, rate=2), PARTIAL) == [12, 42, 42, 36]


@pytest.mark.parametrize(("kind", "step"), [(MIFA, (4 + 8) / 4), (FedVARP, (4 + 8) / 2)])
def test_a_remembered_step_is_divided_by_the_delay_of_its_changes(kind, step):
    assert models_after(kind(4), [[], [], [], [(0, 1, 4), (1, 2, 8)]]) == [
        0,
        0,
        0,
        step / (1.5 * 2.5),
    ]
    published = kind(4, damp_delay=False)
    assert models_after(published, [[], [], [], [(0, 1, 4), (1, 2, 8)]]) == [0, 0, 0, step]


@pytest.mark.parametrize("strategy", [FedBuff(buffer=4), MIFA(4), FedVARP(4)])
def test_one_update_replaces_only_its_share_of_a_buffer(strategy):
    everyone = [(device, 1, 4 * device) for device in range(4)]
    assert models_after(strategy, [everyone, [(0, 2, 8)]], "buffer") == [6, 8]


def bias_after(changes, train):
    """A run whose jobs only apply `train` to the bias, which starts from 0."""

    def trainer(model, inputs, labels, config):
        model.bias.data[:] = train(model.bias.data, config)

    def zeroed():
        model = torch.nn.Linear(8, 3)
        model.bias.data.zero_()
        return model

    results = played(SMALL | changes, learning_trainer=trainer, learning_model=zeroed)
    return load_file(results.folder / "model.safetensors")["bias"][0], results.updates


@pytest.mark.filterwarnings("ignore::agefl_sim.errors.Note")
@pytest.mark.parametrize("timing", [{}, {"network.request_gap_s": 0.6}])
def test_a_run_gives_fedasync_its_updates_as_the_table_says_they_arrived(timing):
    changes = ASYNCHRONOUS | timing | {"strategy.name": "FedAsync", "rounds": 30}
    bias, updates = bias_after(changes, lambda start, config: start / 2 + config["device"])
    used = updates.query("fate in ('on_time', 'cached')").sort_values("finish_s")
    together = used.groupby("settled_round")["device"]
    assert bool(timing) == (not together.is_monotonic_increasing.all())
    models = [0.0]  # after each step
    for update in used.itertuples():
        behind = (used["settled_round"] < update.round).sum()
        share = 0.6 / (len(models) - behind) ** 0.5
        models.append((1 - share) * models[-1] + share * (models[behind] / 2 + update.device))
    assert bias == pytest.approx(models[-1], rel=1e-5)


@pytest.mark.parametrize("name", ["MIFA", "FedVARP"])
@pytest.mark.parametrize(("devices", "close_after"), [(6, 3), (12, 1)])
def test_a_server_that_remembers_converges_when_rounds_close_early(name, devices, close_after):
    """Each job ends at the optimum, 1. Undamped, the delayed steps swing ever wider around it."""
    network = {"network.devices": devices, "network.deadline_s": 1e6, "network.max_age_s": 1e6}
    changes = ASYNCHRONOUS | network | {"strategy.name": name, "network.close_after": close_after}
    bias, _ = bias_after(changes | {"rounds": 20 * devices // close_after}, lambda start, config: 1)
    assert bias == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("FedAsync", {"rate": 1.5}, "rate must be at most 1"),
        ("FedBuff", {"buffer": 2.5}, "buffer must be a whole number"),
        ("FedBuff", {"buffer": 0}, "buffer must be a whole number"),
        ("MIFA", {"rate": -1}, "rate must be a number above 0"),
        ("MIFA", {"rate": float("nan")}, "rate must be a number above 0"),
        ("MIFA", {"damp_delay": "no"}, "damp_delay must be true or false"),
        ("FedVARP", {"rate": "fast"}, "rate must be a number above 0"),
    ],
)
def test_a_bad_option_is_refused(name, options, message):
    with pytest.raises(agefl.InputError, match=message):
        played(SMALL | ASYNCHRONOUS | {"strategy": {"name": name, "options": options}})


def test_a_buffer_that_never_fills_is_no_success():
    summary = played(SMALL | ASYNCHRONOUS | {"strategy.name": "FedBuff"}).summary
    assert "it may need more updates" in summary["error"]


def test_an_asynchronous_strategy_in_rounds_that_wait_gets_a_note():
    with pytest.warns(agefl.Note, match="network.close_after = 1"):
        played(SMALL | {"strategy.name": "FedAsync", "rounds": 1})


def test_the_cells_baselines_differ_from_the_cell_only_in_their_deadline_and_scheduler():
    ours = {"network": {"deadline_s": 0.5, "power_control": False}, "learning.evaluate_every": 1}
    cell, baselines = load("cell", ours).scenario, load("cell-baselines").scenario
    for table in ("network", "selection", "learning"):
        assert getattr(baselines, table) == getattr(cell, table)


@pytest.mark.parametrize(("preset", "in_flight"), [("baselines", 6), ("cell-baselines", 10)])
def test_the_presets_asynchronous_variants_take_one_update_a_step_and_never_idle(preset, in_flight):
    points = {point.label: point.experiment for point in points_of(load(preset), {}, 1)}
    for name in ("FedAsync", "FedBuff"):
        values = points[name].values | {"timing_only": True, "rounds": 40}
        values["learning"] = {}
        results = played(values)
        assert points[name].scenario.strategy.name == name
        assert results.rounds["used"].eq(1).all() and results.rounds["gap_s"].eq(0).all()
        at_work = results.decisions.query("bandwidth_hz > 0").groupby("round").size()
        assert at_work.eq(in_flight).all()
