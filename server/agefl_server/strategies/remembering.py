"""MIFA and FedVARP, whose server remembers each device's last change, to stand in while it is away.

With the remembered changes mᵢ of all K devices, zero at first, and this round's used changes Δᵢ:

    MIFA (Gu et al., NeurIPS 2021)           mᵢ ← Δᵢ, and then x ← x + rate · Σ mᵢ ÷ K
    FedVARP (Jhunjhunwala et al., UAI 2022)  x ← x + rate · (Σ mᵢ ÷ K + mean(Δᵢ − mᵢ)), then mᵢ ← Δᵢ

Neither weights a change by its samples or its staleness.

Both papers' devices answer within the round that asks them. Here a job may take τ rounds, as it
does when each round closes on one update. Its change is then applied in τ further rounds, until the
next one comes, so on average it acts on a model that is 1.5·τ steps past its own. A feedback loop
with a delay of d steps swings ever wider once its gain passes about π ÷ (2·d + 1). So the step is
divided by that delay, for the mean τ of the remembered changes, wherever the delay is above 1.
"""

from collections.abc import Iterable
from statistics import fmean
from typing import Any

from flwr.app import ArrayRecord, Message, MetricRecord

from agefl_client.protocol import State, metrics_of
from agefl_server.strategies.device_memory import DeviceMemory
from agefl_server.strategies.stepping import SteppingStrategy, plus

_DELAY_FOR_EACH_STALE_ROUND = 1.5


class MIFA(SteppingStrategy):
    """Moves the model by the mean of every device's last change.

    Args:
        devices: K.
        rate: The server's step size.
        damp_delay: Whether to divide the step by the delay. False gives the published rule.
        **options: Those of `FedAvg`.
    """

    REBASE = True

    def __init__(
        self, devices: int, rate: float = 1.0, damp_delay: bool = True, **options: Any
    ) -> None:
        super().__init__(rate, **options)
        if not isinstance(damp_delay, bool):
            raise ValueError(f"damp_delay must be true or false, not {damp_delay!r}")
        self.changes, self.damp_delay = DeviceMemory(devices), damp_delay
        self.staleness: dict[int, int] = {}
        """Of each device's remembered change when it came, in rounds."""

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        contents, mean_before = [reply.content for reply in replies], self.changes.mean
        for content in contents:
            metrics = metrics_of(content)
            self.changes.replace(metrics["device"], self.change_in(content))
            self.staleness[metrics["device"]] = metrics["staleness"]
        step = self.step_for(len(contents), mean_before)
        delay = _DELAY_FOR_EACH_STALE_ROUND * fmean(self.staleness.values())
        factor = 1 / max(delay, 1) if self.damp_delay else 1
        self.buffer_shares = [1 / self.changes.devices] * len(contents)
        return self.moved_by(plus({}, step, factor)), self.mean_metrics(contents)

    def step_for(self, used: int, mean_before: State) -> State:
        """The step of a round whose `used` changes have just replaced the older ones."""
        return self.changes.mean


class FedVARP(MIFA):
    """Corrects the remembered mean by the round's new changes. It takes the arguments of `MIFA`."""

    def step_for(self, used: int, mean_before: State) -> State:
        # The mean has moved by Σ (Δᵢ − mᵢ) ÷ K.
        moved = plus(self.changes.mean, mean_before, -1)
        return plus(mean_before, moved, self.changes.devices / used)
