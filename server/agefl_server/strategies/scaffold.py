"""SCAFFOLD (Karimireddy et al., ICML 2020), with option II for the control variates.

The server sends its control variate c beside the model, and each device corrects its gradients by
c − cᵢ (see `control_variates.py` in the client). With the used updates yᵢ and all K devices,

    x ← x + rate · mean(yᵢ − x),        c = Σ cᵢ ÷ K.

The mean is unweighted, as in the paper, apart from each update's staleness weight.

The paper's devices upload the change in cᵢ. Here they upload cᵢ itself, which is as large, and the
server remembers each device's last one. The result is the same, except when an update is lost or
too old: a sum of changes would then stay wrong for good.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid

from agefl_client.array_records import as_record
from agefl_client.protocol import CONTROL, State, metrics_of, state_of
from agefl_server.strategies.device_memory import DeviceMemory
from agefl_server.strategies.stepping import SteppingStrategy, plus
from agefl_sim.errors import RunError


class SCAFFOLD(SteppingStrategy):
    """Removes the drift of each device towards its own data. Local momentum is set to 0.

    Args:
        devices: K.
        rate: The server's step size.
        **options: Those of `FedAvg`.
    """

    def __init__(self, devices: int, rate: float = 1.0, **options: Any) -> None:
        super().__init__(rate, **options)
        self.controls = DeviceMemory(devices)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        config["momentum"] = 0.0
        zeros = {name: np.zeros_like(x) for name, x in state_of(arrays).items()}
        mean = self.controls.mean or zeros
        control = as_record({name: mean[name].astype(x.dtype) for name, x in zeros.items()})
        messages = list(super().configure_train(server_round, arrays, config, grid))
        for message in messages:
            message.content[CONTROL] = control
        return messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        contents: list[Any] = [reply.content for reply in replies]
        weights = np.array([metrics_of(content)["staleness_weight"] for content in contents])
        step: State = {}
        for content, share in zip(contents, weights / weights.sum(), strict=True):
            if CONTROL not in content:
                raise RunError(f'your trainer must return its control variate as "{CONTROL}"')
            self.controls.replace(metrics_of(content)["device"], state_of(content.pop(CONTROL)))
            step = plus(step, self.change_in(content), share)
        return self.moved_by(step), self.mean_metrics(contents)
