"""The client's half of SCAFFOLD, on the hooks that any trainer has. See the server's `scaffold.py`.

The server sends its control variate c, and the device keeps its own, cᵢ. Each step adds c − cᵢ to
the gradient. After K steps at the rate η from x to y, the device sets and uploads

    cᵢ ← cᵢ − c + (x − y) ÷ (K·η).
"""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from agefl_client.protocol import CONTROL


def corrections(config: Mapping[str, Any]) -> dict[str, Tensor]:
    """c − cᵢ for each parameter, or nothing if the strategy sent no control variate."""
    servers = config.get("arrays", {}).get(CONTROL, {})
    own = config["state"].get(CONTROL, {}) if servers else {}
    return {name: values - own.get(name, 0) for name, values in servers.items()}


def kept(config: Mapping[str, Any], own: dict[str, Tensor]) -> dict[str, Any]:
    """Put a new control variate into the device's state, and return it as a trainer would."""
    if not own:
        return {}
    config["state"][CONTROL] = own
    return {CONTROL: own}
