"""Doing many runs and trainings, in parallel processes or on a Ray cluster."""

import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor
from pathlib import Path
from typing import NamedTuple

from agefl.execution.dispatch import execute
from agefl.process.threads import cores
from agefl.progress import silent
from agefl.runfolder.checkpoint import CHECKPOINT_FILE, UnresumableError
from agefl.runfolder.folder import claim, write_all
from agefl.scenario.bundle import SCENARIO_FILE, Files, files_in, pack, unpack
from agefl.scenario.experiment import Experiment, load
from agefl.training.fitting import fit
from agefl_sim.errors import AgeflError, RunError, describe


class Job(NamedTuple):
    """A run or a training, and the folder that it is to fill."""

    is_training: bool
    experiment: Experiment
    folder: Path


Done = tuple[Path, AgeflError | None]
"""A job's folder, and why it could not be filled."""


def do_jobs(
    jobs: Sequence[Job], processes: int, ray_address: str | None, way_on: str
) -> Iterator[Done]:
    """Yield each job as it ends. One that fails does not stop the others."""
    if not jobs:
        return
    if ray_address:
        yield from _on_ray(jobs, ray_address)
        return
    from joblib import Parallel, delayed

    processes = min(processes, len(jobs))
    workers = max(cores() // processes, 1)
    parallel = Parallel(processes, return_as="generator_unordered", batch_size=1)
    try:
        yield from parallel(delayed(_do)(job, workers) for job in jobs)
    except BrokenExecutor:
        raise RunError(
            f"a worker died, perhaps for lack of memory; {way_on} and fewer --jobs"
        ) from None


def _do(job: Job, workers: int) -> Done:
    try:
        with claim(job.folder, "", pack(job.experiment), again=True):
            if job.is_training:
                fit(job.experiment, job.folder, silent, with_baselines=False)
            else:
                _play(job, workers)
    except AgeflError as error:
        return job.folder, error
    except Exception as error:
        return job.folder, RunError(describe(error))
    return job.folder, None


def _play(job: Job, workers: int) -> None:
    try:
        execute(job.experiment, job.folder, silent, workers)
    except UnresumableError:
        (job.folder / CHECKPOINT_FILE).unlink()
        execute(job.experiment, job.folder, silent, workers)


def _on_ray(jobs: Sequence[Job], address: str) -> Iterator[Done]:
    from agefl.engines.ray_cluster import ray_cluster

    with ray_cluster(address) as ray:
        task = ray.remote(num_cpus=1)(_do_elsewhere)
        folders = {task.remote(job.is_training, pack(job.experiment)): job.folder for job in jobs}
        while folders:
            (finished,), _ = ray.wait(list(folders))
            folder = folders.pop(finished)
            try:
                files, error = ray.get(finished)
            except ray.exceptions.RayError as failure:
                files, error = {}, RunError(f"Ray could not do this run: {failure}")
            write_all(folder, files)
            yield folder, error


def _do_elsewhere(is_training: bool, inputs: Files) -> tuple[Files, AgeflError | None]:
    """A job on a machine that shares no disk with the caller."""
    with tempfile.TemporaryDirectory() as scratch:
        unpack(inputs, Path(scratch, "in"))
        experiment = load(Path(scratch, "in", SCENARIO_FILE))
        folder, error = _do(Job(is_training, experiment, Path(scratch, "out")), workers=1)
        return ({} if error else files_in(folder)), error
