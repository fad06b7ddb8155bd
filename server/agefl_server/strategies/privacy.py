"""Flower's differential-privacy strategies, with noise that suits what a round really uses.

Flower adds noise of deviation z·C ÷ `num_sampled_clients` to the wrapped strategy's result, for the
noise multiplier z and the clipping norm C. That is right only for a plain mean of exactly that many
updates. Here a round uses any number, with unequal weights w. One of them can then move the mean by
C·max(w) ÷ Σw (the sensitivity), and so

    σ = z · C · max(w) ÷ Σw.

The noise goes on the mean, and a server optimiser gets only the noisy mean. Flower's order would
leave updates without noise in the optimiser's momentum.
"""

import copy
from collections.abc import Iterable
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg

from agefl_client.array_records import as_record
from agefl_client.protocol import arrays_of, clipped, metrics_of, state_of
from agefl_server.strategies import traits
from agefl_server.strategies.replies import reply_message
from agefl_sim.errors import InputError

Aggregated = tuple[ArrayRecord | None, MetricRecord | None]


def with_calibrated_noise(strategy: Any) -> Any:
    """The strategy, with any differential-privacy layer in it replaced by `CalibratedNoise`.

    One with a privacy accountant is left alone: Flower then insists on equal weights and on exactly
    `num_sampled_clients` updates, and so its own noise is right.
    """

    def needs_it(layer: Any) -> bool:
        return isinstance(layer, traits.PRIVATE) and not getattr(layer, "accountant", None)

    for layer in list(traits.layers(strategy)):
        for name, inner in traits.wrapped_by(layer).items():
            if needs_it(inner) and not isinstance(layer, CalibratedNoise):
                setattr(layer, name, CalibratedNoise(inner))
    return CalibratedNoise(strategy) if needs_it(strategy) else strategy


class CalibratedNoise(FedAvg):
    """Lets one of Flower's wrappers clip updates and adapt its norm, and adds the noise itself."""

    def __init__(self, wrapper: Any) -> None:
        self.optimiser: FedAvg = wrapper.strategy
        rule = type(self.optimiser).aggregate_train
        if all(rule is not kind.aggregate_train for kind in traits.FROM_THE_MEAN):
            known = ", ".join(["FedProx", *(kind.__name__ for kind in traits.FROM_THE_MEAN)])
            raise InputError(
                "differential privacy cannot wrap "
                f"{type(self.optimiser).__name__}, since its noise covers only a weighted mean of "
                f"the updates; use one of {known}"
            )
        self.noise_multiplier = wrapper.noise_multiplier
        self.strategy = copy.copy(wrapper)
        self.strategy.noise_multiplier = 0.0
        self.strategy.strategy = self.mean = _ClippedMean(self.optimiser)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        # Flower's adaptive wrappers move their norm before they aggregate, so it is noted now.
        self.mean.model, self.mean.clipping_norm = arrays, self.strategy.clipping_norm
        return self.strategy.configure_train(server_round, arrays, config, grid)

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> Aggregated:
        replies, key = list(replies), self.optimiser.weighted_by_key
        weights = [metrics_of(reply.content)[key] for reply in replies]
        mean, metrics = self.strategy.aggregate_train(server_round, replies)
        if mean is None:
            return None, metrics
        deviation = self.noise_multiplier * self.mean.clipping_norm * max(weights) / sum(weights)
        noisy = {
            name: values + np.random.normal(0, deviation, values.shape)
            for name, values in state_of(mean).items()
        }
        as_one = reply_message(
            0, replies[0].content, as_record(noisy), {**(metrics or {}), key: sum(weights)}
        )
        return self.optimiser.aggregate_train(server_round, [as_one])

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return self.optimiser.configure_evaluate(server_round, arrays, config, grid)

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        return self.optimiser.aggregate_evaluate(server_round, replies)

    def summary(self) -> None:
        self.optimiser.summary()


class _ClippedMean(FedAvg):
    """What Flower's wrapper wraps: the optimiser's messages, and the plain weighted mean."""

    def __init__(self, optimiser: FedAvg) -> None:
        super().__init__(weighted_by_key=optimiser.weighted_by_key)
        self.strategy = optimiser
        self.model, self.clipping_norm = ArrayRecord(), 0.0

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return self.strategy.configure_train(server_round, arrays, config, grid)

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> Aggregated:
        # A client clipped its late update to the norm of an earlier round, which may be larger.
        replies, model = list(replies), state_of(self.model)
        for reply in replies:
            arrays = arrays_of(reply.content)
            arrays.update(as_record(clipped(state_of(arrays), model, self.clipping_norm)))
        return super().aggregate_train(server_round, replies)
