"""The learning side of a federated run: the global model, from round to round."""

import gc
import hashlib
import logging
import math
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import safetensors.numpy
import torch
from flwr.app import ArrayRecord

from agefl.results.folder import Summary, write
from agefl_client.task import Score, Task
from agefl_server.aggregation import as_record
from agefl_server.cache import AgeAwareCache, RoundResult
from agefl_server.wireless import WirelessLink
from agefl_sim.errors import AgeflError, RunError
from agefl_sim.wire import state_of

FAILED_ROUNDS = 3
FAILED_JOBS = 10
"""A run ends once every job has failed for this many rounds, and this many jobs, in a row."""
DIVERGED_LOSS_RATIO = 100
_YOUNG_OBJECTS = 700


@contextmanager
def worker_pool(workers: int) -> Iterator[Executor]:
    """Threads that each use one torch thread, so that no result depends on their number."""
    threads, flower_log = torch.get_num_threads(), logging.getLogger("flwr")
    level = flower_log.level
    torch.set_num_threads(1)
    flower_log.setLevel(logging.ERROR)  # Strategies log several lines a round.
    gc.freeze()  # Some strategies collect garbage for each reply, at 0.2 s with torch loaded.
    thresholds = gc.get_threshold()
    gc.set_threshold(_YOUNG_OBJECTS)  # Messages hold whole models in reference cycles.
    pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(1,))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
        flower_log.setLevel(level)
        gc.set_threshold(*thresholds)
        gc.unfreeze()


@dataclass
class Standing:
    """Where learning stands; a checkpoint holds this."""

    arrays: ArrayRecord
    best_arrays: ArrayRecord
    untrained: Score
    score: Score
    best_accuracy: float = -1.0
    first_failure: str | None = None
    streak_reason: str = ""
    streak_rounds: int = 0
    streak_jobs: int = 0


class Learner:
    """Plays the cache's rounds over the wireless link, and tests the model centrally."""

    def __init__(
        self, task: Task, cache: AgeAwareCache, link: WirelessLink, pool: Executor
    ) -> None:
        self.task, self.cache, self.link, self.pool = task, cache, link, pool
        arrays, score = as_record(task.initial_state), task.evaluate(task.initial_state, 0.0, pool)
        self.standing = Standing(arrays, arrays, score, score)

    def play(self, server_round: int) -> RoundResult:
        """One round of real training."""
        standing = self.standing
        played = self.cache.play_round(self.link, server_round, standing.arrays)
        standing.arrays = played.arrays
        failures = [each for each in played.settlements if each.reason]
        if len(failures) < self.link.outcome.events.started.sum():
            standing.streak_rounds = standing.streak_jobs = 0
        elif failures:
            standing.streak_rounds += 1
            standing.streak_jobs += len(failures)
        if failures:
            reason = f"round {server_round}, device {failures[0].device}: {failures[0].reason}"
            standing.first_failure = standing.first_failure or reason
            if standing.streak_rounds == 1:
                standing.streak_reason = reason
        return played

    def evaluate(self, server_round: int, now_s: float) -> Score:
        """Test the global model, and keep it if it is the best so far."""
        standing = self.standing
        try:
            standing.score = self.task.evaluate(state_of(standing.arrays), now_s, self.pool)
        except AgeflError as error:
            raise RunError(f"round {server_round}, testing: {error}") from None
        if standing.score.accuracy > standing.best_accuracy:
            standing.best_accuracy, standing.best_arrays = standing.score.accuracy, standing.arrays
        return standing.score

    def hopeless(self) -> str | None:
        """The reason to end a run in which jobs only fail."""
        standing = self.standing
        if standing.streak_rounds < FAILED_ROUNDS or standing.streak_jobs < FAILED_JOBS:
            return None
        return (
            f"every job failed for {standing.streak_rounds} rounds in a row, first in "
            f"{standing.streak_reason}"
        )

    def divergence(self) -> str | None:
        """How the final model shows that training diverged, if it does."""
        before, after = self.standing.untrained, self.standing.score
        if not math.isfinite(after.loss) or after.loss > DIVERGED_LOSS_RATIO * max(before.loss, 1):
            symptom = f"the test loss went from {before.loss:.3g} to {after.loss:.3g}"
        elif after.ignores_input and not before.ignores_input:
            symptom = "the model gives the same answer for every sample"
        else:
            return None
        return f"training diverged: {symptom}; lower learning.learning_rate or the strategy's rate"

    def finish(self, folder: Path) -> Summary:
        """Write the final and the best model, and return the figures of learning."""
        standing = self.standing
        final, best = (
            safetensors.numpy.save({name: a.copy() for name, a in state_of(arrays).items()})
            for arrays in (standing.arrays, standing.best_arrays)
        )
        write(folder / "model.safetensors", final)
        write(folder / "best.safetensors", best)
        return {
            "dataset": self.task.settings.dataset,
            "accuracy": standing.score.accuracy,
            "loss": standing.score.loss,
            "best_accuracy": max(standing.best_accuracy, standing.score.accuracy),
            "model_sha256": hashlib.sha256(final).hexdigest(),
            "first_failure": standing.first_failure,
        }
