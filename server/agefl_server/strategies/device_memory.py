"""What a server remembers of every device, for strategies that also count the absent ones."""

from agefl_client.protocol import State
from agefl_server.strategies.stepping import plus


class DeviceMemory:
    """Each device's last arrays, and their mean over all devices. They are zero at first."""

    def __init__(self, devices: int) -> None:
        if not isinstance(devices, int) or devices < 1:
            raise ValueError(f"devices must be a whole number from 1, not {devices!r}")
        self.devices = devices
        self.last: dict[int, State] = {}
        self.mean: State = {}
        """In float64, so that rounding does not add up over a run. Empty until it has any."""

    def replace(self, device: int, new: State) -> None:
        """Remember a device's new arrays in place of its old ones."""
        old = self.last.get(device, {})
        difference = {name: each.astype(float) - old.get(name, 0) for name, each in new.items()}
        self.mean = plus(self.mean, difference, 1 / self.devices)
        self.last[device] = {name: each.copy() for name, each in new.items()}
