"""What plug-ins need of the simulators, and the errors."""

from agefl_sim.errors import InputError, Note, RunError
from agefl_sim.rounds.decisions import Decision
from agefl_sim.rounds.env import PolicyScheduler
from agefl_sim.rounds.observation import Observation
from agefl_sim.slots.env import SlotPolicyScheduler
from agefl_sim.slots.simulator import SlotObservation

__all__ = [
    "Decision",
    "InputError",
    "Note",
    "Observation",
    "PolicyScheduler",
    "RunError",
    "SlotObservation",
    "SlotPolicyScheduler",
]
