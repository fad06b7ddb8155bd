"""Settings of selectors, schedulers and their training. docs/settings.md gives their meaning."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from agefl_sim.rounds.settings import FixedValues
from agefl_sim.settings import Devices, KeyedError, Positive, Settings, Share, Whole

DEFAULT_COUNT = 10
"""The devices that a built-in selector picks, unless `selection.count` is set."""

Steps = Annotated[Whole, Field(ge=1, le=10**10)]
Size = Annotated[Whole, Field(ge=1, le=10_000)]
Width = Annotated[Whole, Field(ge=1, le=2048)]
Depth = Annotated[Whole, Field(ge=2, le=8)]
Discount = Annotated[float, Field(ge=0, lt=1)]


class SelectionSettings(Settings):
    """Which devices are asked for an update in each round."""

    name: str = "all"
    count: Devices | None = None
    options: dict[str, Any] = Field(default_factory=dict)


class RoundSchedulerSettings(FixedValues):
    """Which scheduler runs federated rounds."""

    name: str = "ppo"
    policy: str | None = None
    options: dict[str, Any] = Field(default_factory=dict)


class SlotSchedulerSettings(Settings):
    """Which scheduler runs the IIoT cell."""

    name: str = "sddqn"
    policy: str | None = None
    options: dict[str, Any] = Field(default_factory=dict)


class AgentSettings(Settings):
    """What every learner is told. The defaults are the `tuned` preset.

    `general` trains on random networks or cells in place of the scenario's own, as was done for
    the policies that ship.
    """

    PAPER: ClassVar[dict[str, Any]]
    GENERAL: ClassVar[dict[str, Any]]

    preset: Literal["tuned", "paper", "general"] = "tuned"

    @model_validator(mode="before")
    @classmethod
    def _start_from_the_preset(cls, values: Any) -> Any:
        match values:
            case {"preset": "paper"}:
                return cls.PAPER | values
            case {"preset": "general"}:
                return cls.GENERAL | values
        return values


class PPOSettings(AgentSettings):
    """PPO's hyperparameters."""

    # The paper gives no layer width and no number of epochs, so those stay as they are.
    PAPER: ClassVar[dict[str, Any]] = {
        "steps": 3000 * 64,
        "envs": 1,
        "copies": 1,
        "actor_layers": 3,
        "actor_learning_rate": 1e-4,
        "critic_learning_rate": 2e-4,
        "anneal": False,
        "gamma": 0.99,
        "gae_lambda": 1.0,
        "minibatch_size": 64,
    }
    GENERAL: ClassVar[dict[str, Any]] = {
        "steps": 16_600_000,
        "envs": 192,
        "copies": 4,
        "gamma": 0.96,
        "gae_lambda": 0.85,
        "minibatch_size": 1024,
    }

    steps: Steps = 1_000_000
    envs: Size = 128
    copies: Size = 8
    hidden_units: Width = 64
    actor_layers: Depth = 2
    critic_layers: Depth = 2
    actor_learning_rate: Positive = 2e-3
    critic_learning_rate: Positive = 2e-3
    anneal: bool = True
    gamma: Discount = 0.8
    gae_lambda: Share = 0.8
    clip: Positive = 0.2
    epochs: Size = 2
    minibatch_size: Steps = 512

    @model_validator(mode="after")
    def _groups_are_whole(self) -> Self:
        if self.envs % self.copies:
            raise KeyedError("envs", f"must be a multiple of copies ({self.copies})")
        return self


class SDDQNSettings(AgentSettings):
    """SDDQN's hyperparameters. Its three parts are on for `sddqn` and off for `dqn`, unless set."""

    PAPER: ClassVar[dict[str, Any]] = {
        "steps": 150 * 50,
        "envs": 1,
        "reward": "paper",
        "hidden_units": 1024,
        "layers": 3,
        "learning_rate": 5e-5,
        "anneal": False,
        "gamma": 0.99,
        "batch_size": 128,
        "replay_slots": 1000,
    }
    GENERAL: ClassVar[dict[str, Any]] = {
        "steps": 120_000,
        "envs": 2,
        "hidden_units": 96,
        "learning_rate": 1e-3,
        "gamma": 0.8,
        "batch_size": 1024,
        "replay_slots": 100_000,
    }

    steps: Steps = 6000
    envs: Size = 8
    reward: Literal["utility", "paper"] = "utility"
    hidden_units: Width = 64
    layers: Depth = 2
    learning_rate: Positive = 2e-3
    anneal: bool = True
    gamma: Discount = 0.9
    batch_size: Size = 512
    replay_slots: Annotated[Whole, Field(ge=1, le=10**7)] = 8000
    epsilon_floor: Share = 0.05
    soft_update_rate: Share = 0.005
    hard_update_every: Steps = 200
    double_q: bool | None = None
    hybrid_exploration: bool | None = None
    hybrid_updates: bool | None = None
