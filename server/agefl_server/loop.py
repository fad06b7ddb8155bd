"""The round loop. Every run goes through it: timing only, on any engine, or on the wall clock."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:  # A timing-only run never waits for Flower to load.
    from collections.abc import Sequence

    from flwr.app import ArrayRecord

    from agefl_server.records import (
        Aggregate,
        Instructions,
        Job,
        JobId,
        Opening,
        Reply,
        RoundRecord,
        Settlement,
    )


def run_rounds(
    model: ArrayRecord | None, *, clock: Clock, backend: Backend, cache: Cache, recorder: Recorder
) -> None:
    """Run rounds from `model` until the recorder has had enough. With no model, only time runs."""
    while not recorder.is_over:
        opening = clock.observe(backend)  # the channel, and who is selected
        instructions = cache.instruct(opening, model)  # the strategy's messages
        jobs = clock.open(opening, instructions)  # who works, at what speed, on which band
        backend.submit(jobs)
        record = clock.close(opening, jobs, backend)  # takes replies, and decides fates
        aggregate = cache.aggregate(record, model)  # holds late updates, and merges the used ones
        if aggregate.discarded:
            record = clock.discard(record, aggregate.discarded)  # those that the strategy left out
        backend.settle(record.settlements)  # undoes what stopped jobs did to their devices' states
        recorder.add(record, aggregate)
        model = aggregate.model
        del record  # Its used updates must not stay in memory while the next ones are trained.


class Clock(Protocol):
    """Owns time, knows which devices are busy, and decides each job's fate. See `clocks/`."""

    def observe(self, backend: Backend) -> Opening:
        """Look at the round that is about to open."""

    def open(self, opening: Opening, instructions: Instructions) -> list[Job]:
        """Open it, with a job for each instructed device that is free."""

    def close(self, opening: Opening, jobs: Sequence[Job], backend: Backend) -> RoundRecord:
        """Take the backend's replies, close the round, and settle what has arrived."""

    def discard(self, record: RoundRecord, jobs: Sequence[JobId]) -> RoundRecord:
        """The round that has just closed, with some of its used updates left out after all."""


class Backend(Protocol):
    """Turns jobs into replies. See `backends/`."""

    def submit(self, jobs: Sequence[Job]) -> None:
        """Send jobs to their clients."""

    def collect(self, awaited: Sequence[Job], timeout_s: float) -> list[Reply]:
        """Wait up to `timeout_s` for some jobs, and return every reply that has newly come."""

    def settle(self, settlements: Sequence[Settlement]) -> None:
        """Learn some jobs' fates."""


class Cache(Protocol):
    """Wraps the user's strategy, and holds updates until they are settled. See `cache.py`."""

    def instruct(self, opening: Opening, model: ArrayRecord | None) -> Instructions:
        """The strategy's message for each node that it wants to train."""

    def aggregate(self, record: RoundRecord, model: ArrayRecord | None) -> Aggregate:
        """The model after the round."""


class Recorder(Protocol):
    """Keeps what happened, and ends the run."""

    @property
    def is_over(self) -> bool:
        """Whether no further round should open."""

    def add(self, record: RoundRecord, aggregate: Aggregate) -> None:
        """Take in a closed round."""
