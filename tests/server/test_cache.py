from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg

from agefl import AgeAwareCache
from agefl.engines.local import LocalGrid
from agefl_server.damped import DampedAvg
from agefl_server.link import Exchange, Update


def model(value):
    return ArrayRecord([np.array([value], dtype=np.float64)])


def update(device, round, data_time_s, start, end, examples=100):
    content = RecordDict(
        {"arrays": model(end), "metrics": MetricRecord({"num-examples": examples})}
    )
    return Update(device, device + 2, round, data_time_s, model(start), content)


@dataclass
class Arrivals:
    """A link on which some updates have arrived by 50 s."""

    updates: list
    nodes = property(lambda self: LocalGrid(None, 3, None))

    def exchange(self, server_round, messages):
        return Exchange(50.0, self.updates, [])


def round_four(updates, inner=None, **rule):
    """Play round 4 on a model of 10, and return the new model and the fates."""
    played = AgeAwareCache(inner or FedAvg(), max_age_s=20, **rule).play_round(
        Arrivals(updates), 4, model(10)
    )
    return played.arrays.to_numpy_ndarrays()[0].item(), [each.fate for each in played.settlements]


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
    updates = [update(1, 1, 30, 1, 5, examples=300), update(0, 4, 49, 10, 12)]
    assert round_four(updates, **rule) == (pytest.approx(expected), ["on_time", "cached"])


def test_an_update_over_the_threshold_is_never_applied():
    assert round_four([update(1, 1, 29.9, 1, 5)]) == (10, ["too_old"])


def test_only_a_devices_newest_update_is_used():
    assert round_four([update(0, 3, 45, 1, 5), update(0, 4, 49, 10, 12)]) == (
        12,
        ["superseded", "on_time"],
    )


def test_a_round_with_nothing_keeps_the_model():
    assert round_four([]) == (10, [])


def test_a_damped_step_shrinks_with_staleness():
    assert round_four([update(0, 1, 45, 1, 5)], DampedAvg(rate=0.5))[0] == 10 + 0.5 * 0.5 * 4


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
