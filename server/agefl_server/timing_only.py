"""The backend and the cache of a timing-only run, which has no clients and no model."""

from collections.abc import Sequence
from typing import Any

from agefl_server.records import Aggregate, Job, Opening, Reply, RoundRecord, Settlement


class NoBackend:
    """Gives no replies, so the simulator charges every device for the usual work."""

    def submit(self, jobs: Sequence[Job]) -> None:
        """There are never any jobs to send."""

    def collect(self, awaited: Sequence[Job], timeout_s: float) -> list[Reply]:
        return []

    def settle(self, settlements: Sequence[Settlement]) -> None:
        """No device has a state."""


class NoCache:
    """Writes no messages, and aggregates nothing."""

    def instruct(self, opening: Opening, model: Any) -> dict[int, Any]:
        return {}

    def aggregate(self, record: RoundRecord, model: Any) -> Aggregate:
        return Aggregate(model=None)
