from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import DifferentialPrivacyServerSideFixedClipping, FedAvg

from agefl import AgeAwareCache, InputError
from agefl_server.backends import polling
from agefl_server.backends.threads import LocalGrid
from agefl_server.clocks import wall
from agefl_server.flower_internals.messages import set_message_id
from agefl_server.records import JobId, Opening, Reply, RoundRecord, Settlement
from agefl_server.strategies.damped import DampedAvg
from agefl_sim.ages import Fate


def model(value):
    return ArrayRecord([np.array([value], dtype=np.float64)])


def update(device, round, start, end, examples=100):
    content = RecordDict(
        {"arrays": model(end), "metrics": MetricRecord({"num-examples": examples})}
    )
    return Reply(JobId(device, device, round), model(start), dict(content["metrics"]), content)


def round_four(fates, inner=None, **rule):
    """The model after round 4, which starts from 10 and settles some updates."""
    cache = AgeAwareCache(inner or FedAvg(), **rule)
    cache.instruct(Opening(round=4, nodes=LocalGrid(None, 3, None)), model(10))
    settlements = [Settlement(reply.job, fate, 1.0) for reply, fate in fates]
    record = RoundRecord(4, 50.0, [reply for reply, _ in fates], settlements)
    result = cache.aggregate(record, model(10))
    assert not cache.held
    return result.model.to_numpy_ndarrays()[0].item()


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ({}, (100 * 12 + 150 * 14) / 250),  # rebased to 10 + 4, and weighted by 300 × 4^−0.5
        ({"staleness": "constant"}, (100 * 12 + 300 * 14) / 400),
        ({"staleness": "constant", "rebase": False}, (100 * 12 + 300 * 5) / 400),
        ({"staleness": "hinge", "hinge_after": 1, "hinge_slope": 1}, (100 * 12 + 100 * 14) / 200),
    ],
)
def test_a_late_update_is_rebased_and_weighted(rule, expected):
    late, fresh = update(1, 1, 1, 5, examples=300), update(0, 4, 10, 12)
    assert round_four([(late, Fate.CACHED), (fresh, Fate.ON_TIME)], **rule) == pytest.approx(
        expected
    )


@pytest.mark.parametrize("fate", [Fate.TOO_OLD, Fate.SUPERSEDED, Fate.ABORTED, Fate.FAILED])
def test_an_update_that_is_not_used_is_let_go_and_never_applied(fate):
    assert round_four([(update(1, 1, 1, 5), fate)]) == 10


def test_a_damped_step_shrinks_with_staleness():
    late = (update(0, 1, 1, 5), Fate.CACHED)
    assert round_four([late], DampedAvg(rate=0.5)) == 10 + 0.5 * 0.5 * 4


class SlowNodes(LocalGrid):
    """Nodes that add 1 to the model, and whose n-th reply takes `delays_s[node][n]` to come."""

    def __init__(self, delays_s, monkeypatch):
        super().__init__(None, len(delays_s), None)
        self.delays_s, self.now_s, self.due = delays_s, 0.0, {}
        clock = SimpleNamespace(time=self.now, monotonic=self.now, sleep=self.sleep)
        for module in (wall, polling):
            monkeypatch.setattr(module, "time", clock)

    def now(self):
        return self.now_s

    def sleep(self, seconds):
        self.now_s += seconds

    def push_messages(self, messages):
        for message in messages:
            node = message.metadata.dst_node_id
            set_message_id(message, f"{node} at {self.now_s}")
            start = message.content["arrays"].to_numpy_ndarrays()[0].item()
            reply = Message(update(0, 0, start, start + 1).content, reply_to=message)
            self.due[message.metadata.message_id] = (
                self.now_s + self.delays_s[node - 2].pop(0),
                reply,
            )

    def pull_messages(self, message_ids):
        return [self.due.pop(id_)[1] for id_ in message_ids if self.due[id_][0] <= self.now_s]


@pytest.mark.parametrize(
    ("max_age_s", "pause_s", "fates"),
    [
        (60, 0, ["cached", "on_time"]),  # It is busy in round 2, and its reply comes during it.
        (12, 0, ["too_old", "on_time"]),
        (60, 20, ["superseded", "on_time", "on_time"]),  # It replies between rounds 1 and 2.
    ],
)
def test_on_the_wall_clock_a_late_reply_is_settled_once(max_age_s, pause_s, fates, monkeypatch):
    grid = SlowNodes([[8, 8, 8], [15, 1, 1]], monkeypatch)
    cache = AgeAwareCache(FedAvg(), deadline_s=10, max_age_s=max_age_s)
    result = cache.start(grid, model(0), 3, evaluate_fn=lambda *_: grid.sleep(pause_s))
    assert cache.fates.query("device == 1")["fate"].tolist() == fates
    assert result.arrays.to_numpy_ndarrays()[0].item() == pytest.approx(3)


def test_inside_a_wrapper_the_cache_says_that_its_threshold_would_vanish():
    wrapper = DifferentialPrivacyServerSideFixedClipping(
        AgeAwareCache(FedAvg(), max_age_s=5), 1, 1, 2
    )
    with pytest.raises(InputError, match="Put it outermost"):
        wrapper.start(LocalGrid(None, 2, None), model(0))


def test_with_every_node_on_time_the_cache_equals_plain_fedavg():
    app = ClientApp()

    @app.train()
    def train(message, context):
        device, (values,) = (
            context.node_config["partition-id"],
            message.content["arrays"].to_numpy_ndarrays(),
        )
        metrics = MetricRecord({"num-examples": 10 + device})
        content = RecordDict({"arrays": ArrayRecord([np.sin(values + device)]), "metrics": metrics})
        return Message(content, reply_to=message)

    with ThreadPoolExecutor(2) as pool:
        cached, later = AgeAwareCache(FedAvg()), AgeAwareCache(FedAvg())
        later.start(LocalGrid(app, 4, pool), model(0.3), 5, first_round=4)
        plain, ours = (
            strategy.start(LocalGrid(app, 4, pool), model(0.3), 5).arrays.to_numpy_ndarrays()
            for strategy in (FedAvg(fraction_evaluate=0), cached)
        )
    np.testing.assert_allclose(ours, plain, rtol=1e-12)
    assert cached.fates["fate"].tolist() == ["on_time"] * 20
    assert later.fates["round"].unique().tolist() == [4, 5]
