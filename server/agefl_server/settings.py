"""Settings of the server. docs/settings.md gives each one's meaning."""

from typing import Annotated, Any, Literal

from pydantic import Field

from agefl_sim.errors import InputError
from agefl_sim.settings import ANY_CASE, NonNegative, Settings

Wait = Annotated[float, Field(gt=0, le=1e6)]

DEFAULT_OPTIONS: dict[str, dict[str, Any]] = {
    "FedAvgM": {"server_momentum": 0.5},
    "FedProx": {"proximal_mu": 0.1},
    "FedAdam": {"eta": 0.01},
    "FedAdagrad": {"eta": 0.01},
}
"""For a strategy that is chosen by name, where Flower's defaults are plain FedAvg or diverge."""
UNWEIGHTED = ("FedMedian", "FedTrimmedAvg", "Krum", "Bulyan", "QFedAvg", "MIFA", "FedVARP")
"""The strategies whose model does not depend on the weights of the updates."""
ASYNCHRONOUS = ("FedAsync", "FedBuff")


def wrapped_strategy(name: str, options: dict[str, Any]) -> tuple[str, dict[str, Any]] | None:
    """The name and options of the strategy inside a differential-privacy one; else None."""
    if not name.startswith("DifferentialPrivacy"):
        return None
    wrapped = options.get("strategy", "FedAvg")
    wrapped = wrapped if isinstance(wrapped, dict) else {"name": wrapped}
    if wrapped.keys() - {"name", "options"} or not isinstance(wrapped.get("options", {}), dict):
        raise InputError(
            "strategy.options.strategy: must be a name, or a table of name and options"
        )
    return str(wrapped.get("name", "FedAvg")), wrapped.get("options", {})


class StalenessRule(Settings):
    """How an update from an earlier round is brought up to date, and what it weighs."""

    staleness: Annotated[Literal["polynomial", "constant", "hinge"], ANY_CASE] = "polynomial"
    staleness_exponent: Annotated[float, Field(ge=0, le=10)] = 0.5
    hinge_after: NonNegative = 4.0
    hinge_slope: NonNegative = 10.0
    rebase: bool | None = True
    """None, the default for an app, leaves it to the kind of its strategy."""

    def weight(self, rounds_stale: int) -> float:
        """The factor on an update's sample count."""
        if self.staleness == "polynomial":
            return (1 + rounds_stale) ** -self.staleness_exponent
        if self.staleness == "hinge":
            return 1 / (1 + self.hinge_slope * max(rounds_stale - self.hinge_after, 0))
        return 1.0


class StrategySettings(StalenessRule):
    """The strategy inside the cache."""

    name: str = "FedAvg"
    options: dict[str, Any] = Field(default_factory=dict)

    @property
    def has_control_variates(self) -> bool:
        """Whether a usual upload holds a second array for each trained one, as SCAFFOLD's does."""
        return self.name == "SCAFFOLD"

    @property
    def innermost(self) -> tuple[str, dict[str, Any]]:
        """The name and options of the strategy that picks the nodes."""
        return wrapped_strategy(self.name, self.options) or (self.name, self.options)


class NodeSettings(Settings):
    """How long the server waits for real nodes, in wall-clock seconds."""

    wait_s: Wait = 120.0
    reply_timeout_s: Wait = 600.0


def no_reply_within(timeout_s: float) -> str:
    """The reason that is given for a job that passed its time limit."""
    return f"no reply within {timeout_s:g} s (nodes.reply_timeout_s)"
