"""agefl: a testbed for age-aware federated learning over wireless networks.

Each command of the CLI is a function here: `run`, `train`, `compare`, `reproduce`, `report` and
`init`. The other names serve plug-ins. All load on first use, so that the CLI starts at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import agefl_sim  # noqa: F401  (registers the Gymnasium environments)

if TYPE_CHECKING:
    from agefl.engines.remote.apps import flower_apps as flower_apps
    from agefl.results.outputs import Results as Results
    from agefl.studies.comparison import compare as compare
    from agefl.studies.project import init as init
    from agefl.studies.redrawing import report as report
    from agefl.studies.reproduction import reproduce as reproduce
    from agefl.studies.running import run as run
    from agefl.studies.training import train as train
    from agefl_server.cache import AgeAwareCache as AgeAwareCache
    from agefl_sim.errors import InputError as InputError
    from agefl_sim.errors import RunError as RunError
    from agefl_sim.rounds.decisions import Decision as Decision
    from agefl_sim.rounds.env import PolicyScheduler as PolicyScheduler
    from agefl_sim.rounds.observation import Observation as Observation
    from agefl_sim.slots.env import SlotPolicyScheduler as SlotPolicyScheduler
    from agefl_sim.slots.simulator import SlotObservation as SlotObservation

_HOMES = {
    "run": "agefl.studies.running",
    "train": "agefl.studies.training",
    "compare": "agefl.studies.comparison",
    "reproduce": "agefl.studies.reproduction",
    "report": "agefl.studies.redrawing",
    "init": "agefl.studies.project",
    "Results": "agefl.results.outputs",
    "flower_apps": "agefl.engines.remote.apps",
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
