"""The two kinds of scenario, joined from each package's settings."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from agefl.scenario.app_project import App, as_an_app_needs
from agefl.scenario.trace_settings import Traces
from agefl_client.settings import Compression, Learning
from agefl_scheduler.rounds.selector_names import SELECTORS
from agefl_scheduler.settings import (
    DEFAULT_COUNT,
    PPOSettings,
    RoundSchedulerSettings,
    SDDQNSettings,
    SelectionSettings,
    SlotSchedulerSettings,
)
from agefl_server.settings import NodeSettings, StrategySettings
from agefl_sim.rounds.settings import Cost, Network, ScriptedRound
from agefl_sim.settings import KeyedError, Positive, Settings, Whole
from agefl_sim.slots.settings import Cell, ScriptedSlot

DEFAULT_ROUNDS = 40
MOST_ROUNDS_TO_AN_ACCURACY = 1000
MAX_STEPS = 10_000_000
MAX_DECISIONS = 200_000_000
"""Rounds × devices: the rows of `decisions.csv`."""
ONLY_FOR_RUNS = ("rounds", "slots", "stop_at_s", "stop_at_accuracy", "timing_only", "strategy")
"""The settings on which the training of a policy does not depend."""

Seed = Annotated[Whole, Field(ge=0, lt=2**63)]
Length = Annotated[Whole, Field(ge=1, le=MAX_STEPS)]


class FederatedScenario(Settings):
    """Federated rounds over a wireless network."""

    kind: Literal["federated"] = "federated"
    seed: Seed = 0
    rounds: Length | None = None
    stop_at_s: Positive | None = None
    stop_at_accuracy: Annotated[float, Field(gt=0, le=1)] | None = None
    timing_only: bool = False
    network: Network = Field(default_factory=Network)
    cost: Cost = Field(default_factory=Cost)
    traces: Traces | None = None
    scheduler: RoundSchedulerSettings = Field(default_factory=RoundSchedulerSettings)
    agent: PPOSettings = Field(default_factory=PPOSettings)
    selection: SelectionSettings = Field(default_factory=SelectionSettings)
    strategy: StrategySettings = Field(default_factory=StrategySettings)
    learning: Learning = Field(default_factory=Learning)
    compression: Compression = Field(default_factory=Compression)
    app: App | None = None
    nodes: NodeSettings = Field(default_factory=NodeSettings)
    variants: dict[str, dict[str, Any]] = Field(default_factory=dict)
    script: Annotated[list[ScriptedRound], Field(min_length=1)] | None = None

    @property
    def length(self) -> int:
        """The most rounds that a run has."""
        if self.script:
            return len(self.script)
        return self.rounds or min(MAX_STEPS, MAX_DECISIONS // self.network.devices)

    @property
    def epochs(self) -> int:
        """How often a usual job passes over its samples."""
        return (self.app or self.learning).epochs

    @property
    def strategy_selects(self) -> bool:
        """Whether the devices to which the strategy writes are the selection."""
        return self.selection.name == "strategy" and not self.script

    @property
    def asked_devices(self) -> int:
        """`selection.count`, with its default. FedCS asks every device, unless it is set."""
        is_counted = self.selection.name in SELECTORS and self.selection.name != "fedcs"
        return self.selection.count or (DEFAULT_COUNT if is_counted else self.network.devices)

    @property
    def selected_devices(self) -> int:
        """How many devices a round selects at most, as far as the settings say."""
        return min(self.asked_devices, self.network.devices)

    @model_validator(mode="before")
    @classmethod
    def _with_defaults(cls, values: Any) -> Any:
        """A run that is to stop at a virtual time has no limit on its rounds, unless it is set."""
        if "app" in values:
            return as_an_app_needs(values)
        rounds = MOST_ROUNDS_TO_AN_ACCURACY if "stop_at_accuracy" in values else DEFAULT_ROUNDS
        return values if "stop_at_s" in values else {"rounds": rounds} | values

    @model_validator(mode="after")
    def _check_across_tables(self) -> Self:
        devices = self.network.devices
        if self.length * devices > MAX_DECISIONS:
            raise KeyedError("rounds", f"times network.devices must be at most {MAX_DECISIONS:,}")
        if (self.selection.count or 0) > devices:
            raise KeyedError("selection.count", f"must be at most the {devices} devices")
        if self.selection.name == "fedcs" and self.network.deadline_s == math.inf:
            raise KeyedError(
                "network.deadline_s", "must be finite, for fedcs to fit devices into it"
            )
        if self.app and self.timing_only:
            problem = "cannot be used with an app, since only its replies say what its jobs cost"
            raise KeyedError("timing_only", problem)
        if self.learning.drift and self.learning.drift_deg_per_s:
            raise KeyedError("learning.drift", "replaces learning.drift_deg_per_s; set only one")
        for index, entry in enumerate(self.script or ()):
            entry.check_lists(devices, f"script[{index}].")
        return self


class IIoTScenario(Settings):
    """Slots in an industrial IoT cell."""

    kind: Literal["iiot"]
    seed: Seed = 0
    slots: Length = 10_000
    cell: Cell = Field(default_factory=Cell)
    scheduler: SlotSchedulerSettings = Field(default_factory=SlotSchedulerSettings)
    agent: SDDQNSettings = Field(default_factory=SDDQNSettings)
    variants: dict[str, dict[str, Any]] = Field(default_factory=dict)
    script: Annotated[list[ScriptedSlot], Field(min_length=1)] | None = None

    @property
    def length(self) -> int:
        """The slots that a run has."""
        return len(self.script) if self.script else self.slots

    @property
    def placed_cell(self) -> Cell:
        """The cell, as this scenario's seed places its devices."""
        return self.cell.placed(self.seed)

    @model_validator(mode="after")
    def _script_fits_the_cell(self) -> Self:
        devices = self.cell.devices
        for index, entry in enumerate(self.script or ()):
            entry.check_lists(devices, f"script[{index}].", skip="chosen")
            if (
                len(set(entry.chosen)) < len(entry.chosen)
                or max(entry.chosen, default=0) >= devices
            ):
                problem = f"must list different devices, from 0 to {devices - 1}"
                raise KeyedError(f"script[{index}].chosen", problem)
            if len(entry.chosen) > self.cell.channels:
                problem = f"has {len(entry.chosen)} devices for {self.cell.channels} channels"
                raise KeyedError(f"script[{index}].chosen", problem)
        return self


Scenario = FederatedScenario | IIoTScenario
