"""Filling many run and training folders, in parallel processes or on a Ray cluster."""

import contextlib
import os
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor
from copy import deepcopy
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import NamedTuple

from agefl.execution.dispatch import execute
from agefl.process.children import exit_with_parent, scratch_folder
from agefl.process.threads import cores
from agefl.progress import silent
from agefl.runfolder.checkpoint import CHECKPOINT_FILE
from agefl.runfolder.folder import claim, write_all
from agefl.runfolder.opened_files import OpenedFiles
from agefl.scenario.bundle import Files, files_in, named_files, pack, unpack
from agefl.scenario.experiment import SCENARIO_FILE, Experiment, load
from agefl.scenario.plugins import user_modules_hidden
from agefl.scenario.schema import FederatedScenario
from agefl.training.fitting import fit
from agefl_client.settings import RUNS_PER_GPU, Learning
from agefl_sim.errors import (
    AgeflError,
    Note,
    RunError,
    UnresumableError,
    describe,
    notes_handled_by,
)


class PlannedRun(NamedTuple):
    """A run or a training, and the folder that it is to fill."""

    experiment: Experiment
    folder: Path
    is_training: bool = False

    @property
    def learning_on_a_gpu(self) -> Learning | None:
        """Its `[learning]`, if it trains a model on a GPU."""
        scenario = self.experiment.scenario
        if self.is_training or not isinstance(scenario, FederatedScenario) or scenario.timing_only:
            return None
        return None if scenario.learning.device == "cpu" else scenario.learning

    def changed_input(self) -> str | None:
        """A file that is no longer what it was when the folder was filled, if there is one."""
        if not self.folder.exists():
            return None
        for name, path in named_files(self.experiment).items():
            copy = self.folder / name
            if copy.exists() and copy.read_bytes() != path.read_bytes():
                return str(path)
        return OpenedFiles(self.experiment, self.folder).changed_file()

    def set_aside(self) -> None:
        """Move an outdated folder out of the way, so that no result is lost."""
        places = (self.folder.with_name(f"{self.folder.name}-outdated-{n}") for n in count(1))
        self.folder.rename(next(place for place in places if not place.exists()))


class Done(NamedTuple):
    """A planned run's folder, why it could not be filled, and its notes for the user."""

    folder: Path
    error: AgeflError | None = None
    notes: Sequence[str] = ()


def fill_folders(
    runs: Sequence[PlannedRun], processes: int, ray_address: str | None, resume_hint: str
) -> Iterator[Done]:
    """Yield each run as it ends. One that fails does not stop the others.

    `resume_hint` tells the user how to carry on, should a process die.
    """
    if not runs:
        return
    if ray_address:
        yield from _on_ray(runs, ray_address)
        return
    from joblib import Parallel, delayed

    processes = min(processes, len(runs))
    if processes > RUNS_PER_GPU and any(run.learning_on_a_gpu for run in runs):
        note = f"{RUNS_PER_GPU} runs go at a time, and not {processes}, since they share a GPU"
        warnings.warn(note, Note, stacklevel=1)
        processes = RUNS_PER_GPU
    workers = max(cores() // processes, 1)
    parallel = Parallel(
        processes,
        return_as="generator_unordered",
        batch_size=1,
        initializer=exit_with_parent,
        initargs=(os.getpid(),),
    )
    try:
        with warnings.catch_warnings():
            # joblib replaces a worker that has grown by 300 MB since its first run. No run is lost.
            warnings.filterwarnings("ignore", "A worker stopped while some jobs")
            yield from parallel(delayed(_fill)(run, workers, Path.cwd()) for run in runs)
    except BrokenExecutor:
        raise RunError(
            f"a worker died, perhaps for lack of memory; {resume_hint} and fewer --jobs"
        ) from None


def _fill(run: PlannedRun, workers: int, current_folder: Path) -> Done:
    # Each run gets objects of its own, even where all runs share one process.
    experiment = replace(run.experiment, objects=deepcopy(run.experiment.objects))
    folder, notes = run.folder, list[str]()
    try:
        # Worker processes outlive a command, and may have started in another folder.
        with (
            contextlib.chdir(current_folder),
            notes_handled_by(notes.append),
            user_modules_hidden(experiment),
            claim(folder, "train" if run.is_training else "run", pack(experiment), reuse=True),
        ):
            if run.is_training:
                _train(experiment, folder)
            else:
                _run_or_start_again(experiment, folder, workers)
    except AgeflError as error:
        return Done(folder, error, notes)
    except Exception as error:
        return Done(folder, RunError(describe(error)), notes)
    return Done(folder, None, notes)


def _train(experiment: Experiment, folder: Path) -> None:
    with OpenedFiles(experiment, folder).watching() as opened:
        fit(experiment, folder, lambda done, note: opened.save(), with_baselines=False)


def _run_or_start_again(experiment: Experiment, folder: Path, workers: int) -> None:
    try:
        execute(experiment, folder, silent, workers)
    except UnresumableError:
        (folder / CHECKPOINT_FILE).unlink()
        execute(experiment, folder, silent, workers)


def _on_ray(runs: Sequence[PlannedRun], address: str) -> Iterator[Done]:
    from agefl.engines.ray_cluster import count_gpus, ray_cluster, refuse_a_named_gpu

    def gpus_for(run: PlannedRun) -> float:
        if not (learning := run.learning_on_a_gpu) or not learning.uses_cuda:
            return 0
        refuse_a_named_gpu(learning.device)
        return 1 / RUNS_PER_GPU

    shares = [gpus_for(run) for run in runs]
    with ray_cluster(address) as ray:
        if any(shares):
            count_gpus(ray)
        task, folders = ray.remote(num_cpus=1)(_fill_elsewhere), {}
        for run, share in zip(runs, shares, strict=True):
            started = task.options(num_gpus=share).remote(run.is_training, pack(run.experiment))
            folders[started] = run.folder
        while folders:
            (finished,), _ = ray.wait(list(folders))
            folder = folders.pop(finished)
            try:
                files, done = ray.get(finished)
            except ray.exceptions.RayError as failure:
                files, done = {}, Done(folder, RunError(f"Ray could not do this run: {failure}"))
            write_all(folder, files)
            yield done._replace(folder=folder)


def _fill_elsewhere(is_training: bool, inputs: Files) -> tuple[Files, Done]:
    """A run on a machine that shares no disk with the caller."""
    with scratch_folder() as scratch:
        unpack(inputs, Path(scratch, "in"))
        run = PlannedRun(
            load(Path(scratch, "in", SCENARIO_FILE)), Path(scratch, "out"), is_training
        )
        done = _fill(run, workers=1, current_folder=Path.cwd())
        return ({} if done.error else files_in(done.folder)), done
