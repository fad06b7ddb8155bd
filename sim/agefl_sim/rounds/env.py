"""The Gymnasium environment `agefl/Rounds-v0`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from agefl_sim.arrays import Floats
from agefl_sim.episodes import BatchedEnv, Info, SingleEnv
from agefl_sim.rounds.actions import ACTIONS, decode
from agefl_sim.rounds.conditions import RandomConditions, Trace, with_traces
from agefl_sim.rounds.decisions import Decision, Selector
from agefl_sim.rounds.features import FEATURES, encode
from agefl_sim.rounds.fleet import Fleet
from agefl_sim.rounds.observation import Observation
from agefl_sim.rounds.settings import Cost, FixedValues, Network
from agefl_sim.rounds.simulator import RoundSimulator

EPISODE_ROUNDS = 64


class RoundsVectorEnv(BatchedEnv):
    """`RoundsEnv` for many networks at once, on one batched simulator.

    Each run of `copies` networks meets the same fading and gaps, so that a learner can tell the
    effect of its actions from luck.
    """

    def __init__(
        self,
        num_envs: int = 1,
        *,
        network: Network | Mapping[str, Any] | None = None,
        cost: Cost | Mapping[str, Any] | None = None,
        fixed: FixedValues | Mapping[str, Any] | None = None,
        selector: Selector | None = None,
        traces: Sequence[Trace] = (),
        copies: int = 1,
        epochs: int = 1,
        max_episode_steps: int = EPISODE_ROUNDS,
    ) -> None:
        self.fleet = Fleet.of([(Network.parse(network), Cost.parse(cost))], num_envs, epochs)
        self.fixed = FixedValues.parse(fixed)
        self.selector = selector
        self.traces = traces
        self.copies = copies
        devices = self.fleet.shape[-1]
        super().__init__(
            num_envs, devices * len(FEATURES), devices * len(ACTIONS), max_episode_steps
        )

    def begin(self, seed: int) -> None:
        conditions = with_traces(RandomConditions(self.fleet, seed, self.copies), self.traces)
        self.simulator = RoundSimulator(self.fleet, conditions)

    def observe(self) -> Floats:
        self.seen = self.simulator.observe(self.selector)
        return encode(self.seen, self.fixed).reshape(self.num_envs, -1)

    def advance(self, actions: Floats) -> tuple[Floats, Info]:
        self.simulator.open(self.seen, decode(actions, self.seen, self.fixed))
        metrics = self.simulator.close().metrics
        return -metrics.cost[:, 0], {name: value[:, 0] for name, value in metrics._asdict().items()}


class RoundsEnv(SingleEnv):
    """Schedule federated rounds. Takes the keyword arguments of `RoundsVectorEnv`.

    The observation is one row of `FEATURES` for each device, flattened. It holds the paper's state
    (`missing`, `collected`, `snr`, `last_gap`), the jobs in flight, the cache and the settings.

    The action is four numbers in [−1, 1] for each device, flattened. Every action is valid.

    | number    | sets                                                                        |
    |-----------|-----------------------------------------------------------------------------|
    | `refill`  | the time to refill the buffer, from 1/55 to 55 times the expected idle time |
    | `pace`    | on time: a vote on how far past the soonest close to aim. Late: its speed   |
    | `band`    | its claim on the band that is left once on-time devices have what they need |
    | `give_up` | above 0.5, the device does not try to be on time                            |

    The reward is −cost, and `info` holds the round's metrics. Episodes are truncated at 64 rounds.
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__(RoundsVectorEnv(1, **settings))


@dataclass(frozen=True)
class PolicyScheduler:
    """A scheduler from a function that maps the environment's observation to its action."""

    act: Callable[[Floats], Floats]
    fixed: FixedValues = field(default_factory=FixedValues)

    def decide(self, seen: Observation) -> Decision:
        rows = encode(seen, self.fixed)
        return decode(self.act(rows.reshape(*rows.shape[:-2], -1)), seen, self.fixed)
