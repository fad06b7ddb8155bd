"""agefl: a testbed for age-aware federated learning over wireless networks.

Each command of the CLI is a function here: `run`, `train`, `compare`, `reproduce`, `report` and
`init`. The other names serve plug-ins. All load on first use, so that the CLI starts at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import agefl_sim  # noqa: F401  (registers the Gymnasium environments)

if TYPE_CHECKING:
    from agefl.commands.compare import compare as compare
    from agefl.commands.init import init as init
    from agefl.commands.report import report as report
    from agefl.commands.reproduce import reproduce as reproduce
    from agefl.commands.run import run as run
    from agefl.commands.train import train as train
    from agefl.engines.apps import flower_apps as flower_apps
    from agefl.runfolder.results import Results as Results
    from agefl_server.cache import AgeAwareCache as AgeAwareCache
    from agefl_sim.errors import InputError as InputError
    from agefl_sim.errors import RunError as RunError
    from agefl_sim.rounds.decisions import Decision as Decision
    from agefl_sim.rounds.env import PolicyScheduler as PolicyScheduler
    from agefl_sim.rounds.observation import Observation as Observation
    from agefl_sim.slots.env import SlotPolicyScheduler as SlotPolicyScheduler
    from agefl_sim.slots.simulator import SlotObservation as SlotObservation

_HOMES = {
    "run": "agefl.commands.run",
    "train": "agefl.commands.train",
    "compare": "agefl.commands.compare",
    "reproduce": "agefl.commands.reproduce",
    "report": "agefl.commands.report",
    "init": "agefl.commands.init",
    "Results": "agefl.runfolder.results",
    "flower_apps": "agefl.engines.apps",
    "AgeAwareCache": "agefl_server.cache",
    "Decision": "agefl_sim.rounds.decisions",
    "Observation": "agefl_sim.rounds.observation",
    "PolicyScheduler": "agefl_sim.rounds.env",
    "SlotObservation": "agefl_sim.slots.simulator",
    "SlotPolicyScheduler": "agefl_sim.slots.env",
    "InputError": "agefl_sim.errors",
    "RunError": "agefl_sim.errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'agefl' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
