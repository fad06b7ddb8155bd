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
from flwr.serverapp.strategy import FedAvg

from agefl_client.array_records import as_record
from agefl_client.protocol import CONTROL, State, arrays_of, metrics_of, state_of
from agefl_sim.errors import RunError


class SCAFFOLD(FedAvg):
    """Removes the drift of each device towards its own data. Local momentum is set to 0.

    Args:
        devices: K.
        rate: The server's step size.
        **options: Those of `FedAvg`.
    """

    def __init__(self, devices: int, rate: float = 1.0, **options: Any) -> None:
        super().__init__(**options)
        self.devices, self.rate = devices, rate
        self.current = ArrayRecord()
        self.control: State = {}
        self.devices_controls: dict[int, ArrayRecord] = {}

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self.current, config["momentum"] = arrays, 0.0
        model = state_of(arrays)
        self.control = self.control or {name: np.zeros(x.shape) for name, x in model.items()}
        control = as_record({name: c.astype(model[name].dtype) for name, c in self.control.items()})
        messages = list(super().configure_train(server_round, arrays, config, grid))
        for message in messages:
            message.content[CONTROL] = control
        return messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        contents: list[Any] = [reply.content for reply in replies]
        weights = np.array([metrics_of(content)["staleness_weight"] for content in contents])
        model = state_of(self.current)
        moved = dict(model)
        for content, step in zip(contents, self.rate * weights / weights.sum(), strict=True):
            self._take_control_variate(content)
            for name, values in state_of(arrays_of(content)).items():
                moved[name] = moved[name] + step * (values - model[name])
        return as_record(moved), self.train_metrics_aggr_fn(contents, self.weighted_by_key)

    def _take_control_variate(self, content: Any) -> None:
        if CONTROL not in content:
            raise RunError(f'your trainer must return its control variate as "{CONTROL}"')
        device, new = metrics_of(content)["device"], content.pop(CONTROL)
        old = state_of(self.devices_controls.get(device, {}))
        for name, values in state_of(new).items():
            change = values.astype(float) - old.get(name, 0)
            self.control[name] = self.control[name] + change / self.devices
        self.devices_controls[device] = new
