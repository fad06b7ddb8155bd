"""The Gymnasium environment `agefl/Rounds-v0`."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from agefl_sim import EPISODE_ROUNDS
from agefl_sim.arrays import Floats
from agefl_sim.episodes import BatchedEnv, Info, SingleEnv
from agefl_sim.errors import Note
from agefl_sim.rounds.actions import ACTIONS, ACTIONS_WITH_POWER, decode
from agefl_sim.rounds.conditions import Measured, RandomConditions
from agefl_sim.rounds.decisions import Decision, Selector
from agefl_sim.rounds.features import V0_FEATURES, encode
from agefl_sim.rounds.fleet import Fleet
from agefl_sim.rounds.observation import Observation
from agefl_sim.rounds.planning import jobs_at_top_speed
from agefl_sim.rounds.settings import Cost, FixedValues, Network
from agefl_sim.rounds.simulator import RoundSimulator


class RoundsVectorEnv(BatchedEnv):
    """`RoundsEnv` for many networks at once, on one batched simulator.

    Args:
        num_envs: The number of networks.
        network: The keys of `[network]`.
        cost: The keys of `[cost]`.
        fixed: A variable that the action must leave alone, and its value.
        selector: Picks the devices of the whole batch; None selects all.
        traces: Measured channels and spells online. Each episode plays a new stretch of them.
        copies: So many networks in a row share their random draws (common random numbers), so
            that a learner can tell the effect of its actions from chance.
        epochs: The epochs of a job.
        features: The names of the features in each device's row.
        **episodes: `max_episode_steps`, `autoreset_mode` and `render_mode`, as in `BatchedEnv`.
    """

    USUAL_STEPS = EPISODE_ROUNDS

    def __init__(
        self,
        num_envs: int = 1,
        *,
        network: Network | Mapping[str, Any] | None = None,
        cost: Cost | Mapping[str, Any] | None = None,
        fixed: FixedValues | Mapping[str, Any] | None = None,
        selector: Selector | None = None,
        traces: Measured | None = None,
        copies: int = 1,
        epochs: int = 1,
        upload_share: float = 1,
        features: Sequence[str] = V0_FEATURES,
        **episodes: Any,
    ) -> None:
        network = Network.parse(network)
        if network.battery_j is not None:
            note = "network.battery_j is left out of training, since spent batteries lower the cost"
            warnings.warn(note, Note, stacklevel=2)
            network = network.model_copy(update={"battery_j": None})
        self.fleet = Fleet.of([(network, Cost.parse(cost))], num_envs, epochs, upload_share)
        self.fixed = FixedValues.parse(fixed)
        self.selector = selector
        self.traces = traces or Measured()
        self.copies = copies
        self.features = features
        self.actions = ACTIONS_WITH_POWER if network.power_control else ACTIONS
        devices = network.devices
        super().__init__(num_envs, devices * len(features), devices * len(self.actions), **episodes)

    def begin(self, seed: int) -> None:
        starts_s = self.traces.starts_s(seed, self.num_envs // self.copies)
        draws = RandomConditions(self.fleet, seed, self.copies)
        conditions = self.traces.over(draws, starts_s.repeat(self.copies, axis=0))
        self.simulator = RoundSimulator(self.fleet.placed(seed, self.copies), conditions)

    def observe(self) -> Floats:
        self.seen = self.simulator.observe(self.selector)
        self.jobs = jobs_at_top_speed(self.seen, self.fixed)
        return encode(self.seen, self.jobs, self.features).reshape(self.num_envs, -1)

    def advance(self, actions: Floats) -> tuple[Floats, Info]:
        self.simulator.open(self.seen, decode(actions, self.seen, self.jobs, self.fixed))
        metrics = self.simulator.close().metrics
        return -metrics.cost[:, 0], {name: value[:, 0] for name, value in metrics._asdict().items()}


class RoundsEnv(SingleEnv):
    """Schedule federated rounds. Takes the keyword arguments of `RoundsVectorEnv`.

    The observation is one row of `V0_FEATURES` for each device, flattened. It holds the paper's
    state (`missing`, `collected`, `snr`, `last_gap`), the jobs in flight, the cache and settings.

    The action is four numbers in [−1, 1] for each device, flattened, or five under `power_control`.
    Every action is valid. Each episode places the devices of a disc anew.

    | number    | sets                                                                        |
    |-----------|-----------------------------------------------------------------------------|
    | `refill`  | the time to refill the buffer, from 1/55 to 55 times the expected idle time |
    | `pace`    | on time: a vote on how far past the soonest close to aim. Late: its speed   |
    | `band`    | its claim on the band that is left once on-time devices have what they need |
    | `give_up` | above 0.5, the device does not try to be on time                            |
    | `power`   | 1: full power. 0: the power that spends least energy. −1: top CPU speed     |

    The reward is −cost, and `info` holds the round's metrics. Episodes are truncated at 64 rounds,
    or at `max_episode_steps`.
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__(RoundsVectorEnv(1, **settings))


@dataclass(frozen=True)
class PolicyScheduler:
    """A scheduler from a function that maps `agefl/Rounds-v0`'s observation to its action.

    Attributes:
        act: Takes the flat observation and returns the flat action, as a trained model's
            `predict` does. The action is followed as it is, with no guard.
        fixed: The variable that the action leaves at a fixed value, if any.
        features: The names of the features in each device's row; by default the environment's.
    """

    act: Callable[[Floats], Floats]
    fixed: FixedValues = field(default_factory=FixedValues)
    features: Sequence[str] = V0_FEATURES

    def decide(self, seen: Observation) -> Decision:
        """Ask `act` about the round that is opening.

        Args:
            seen: The round's observation.

        Returns:
            A decision that meets every constraint, whatever the action's values.

        Raises:
            ValueError: If the action has not four or five numbers for each device.
        """
        jobs = jobs_at_top_speed(seen, self.fixed)
        rows = encode(seen, jobs, self.features)
        return decode(self.act(rows.reshape(*rows.shape[:-2], -1)), seen, jobs, self.fixed)
