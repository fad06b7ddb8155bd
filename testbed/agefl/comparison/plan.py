"""A comparison's plan of runs, and doing those that its folder lacks."""

import hashlib
import json
import re
import warnings
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from agefl.analysis.comparison_tables import Member, gather
from agefl.comparison.batch import Job, do_jobs
from agefl.comparison.sweep import MAX_RUNS, Point, Vary, points_of
from agefl.process.threads import cores
from agefl.progress import if_interrupted, progress_bar
from agefl.runfolder.folder import (
    Summary,
    is_finished,
    write,
)
from agefl.scenario.arguments import MAX_WORKERS, count_of
from agefl.scenario.bundle import SCENARIO_FILE, pack
from agefl.scenario.experiment import Experiment, is_npz
from agefl.scenario.plugins import importable
from agefl.scenario.schema import IIoTScenario
from agefl.training.agents import RoundAgent, agent_for, upper_bound
from agefl_sim.errors import AgeflError, InputError

DEFAULT_SEEDS = 3
DEFAULT_TARGET = 0.9


@dataclass
class Comparison:
    """A checked plan of runs."""

    experiment: Experiment
    vary: Vary
    seeds: int
    target_accuracy: float = DEFAULT_TARGET
    jobs: int | None = None
    ray_address: str | None = None
    errors: dict[Path, AgeflError] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.seeds = count_of("--seeds", self.seeds, MAX_RUNS)
        self.processes = count_of(
            "--jobs", cores() if self.jobs is None else self.jobs, MAX_WORKERS
        )
        if not 0 < self.target_accuracy <= 1:
            raise InputError(f"--target-accuracy: must be from 0 to 1, not {self.target_accuracy}")
        self.points = points_of(self.experiment, self.vary, self.seeds)
        self.inputs = pack(self.experiment, variants=True)

    def fill(self, folder: Path, out: Path, progress: bool) -> Summary:
        """Do the runs that are missing, write the tables, and return the summary's figures.

        `out` is the command's own folder, whose policies all its comparisons share.
        """
        # Worker processes outlive a command, and may have started in another folder.
        folder, policies = folder.resolve(), out.resolve() / "policies"
        write(folder / SCENARIO_FILE, self.inputs[SCENARIO_FILE])
        first_seed = self.experiment.scenario.seed
        members, trainings, runs = [], {}, {}
        for point in [_tuned(point, policies) for point in self.points]:
            variant, trained_on = point.columns["variant"], point.trained_on
            name = _folder_name(variant, point.experiment, trained_on)
            policy_name = _folder_name(variant, trained_on)
            for seed in range(first_seed, first_seed + self.seeds):
                policy, changes = None, dict[str, Any](seed=seed)
                if trained_on:
                    policy = policies / policy_name / f"seed-{seed}"
                    trainings[policy] = Job(True, trained_on.with_changes(changes), policy)
                    changes["scheduler.policy"] = policy
                run = folder / "runs" / name / f"seed-{seed}"
                runs[run] = (Job(False, point.experiment.with_changes(changes), run), policy)
                members.append(
                    Member(point.label, point.reference, point.columns, seed, run, policy)
                )

        self._do("Training", list(trainings.values()), out, progress)
        self.errors |= {
            run: self.errors[policy] for run, (_, policy) in runs.items() if policy in self.errors
        }
        self._do("Comparing", [job for job, _ in runs.values()], out, progress)
        if runs.keys() <= self.errors.keys():
            raise self.errors[members[0].folder]

        reasons = {run: str(error) for run, error in self.errors.items()}
        failed = gather(folder, members, reasons, self.target_accuracy, self._bounds())
        if failed:
            warnings.warn(
                f"{failed} of {len(members)} runs failed; see {folder / 'results.csv'}",
                FailedRuns,
                stacklevel=3,
            )
        return {
            "kind": self.experiment.scenario.kind,
            "varied": list(self.vary),
            "seeds": self.seeds,
            "runs": len(members),
            "failed": failed,
            "target_accuracy": self.target_accuracy,
        }

    def _do(self, title: str, jobs: list[Job], out: Path, progress: bool) -> None:
        missing = [
            job for job in jobs if not is_finished(job.folder) and job.folder not in self.errors
        ]
        way_on = f"repeat the command with --out {out}"
        with (
            progress_bar(title, progress and bool(missing)) as report,
            if_interrupted(way_on, progress),
        ):
            ended = do_jobs(missing, self.processes, self.ray_address, way_on)
            for done, (folder, error) in enumerate(ended, start=len(jobs) - len(missing) + 1):
                if error:
                    self.errors[folder] = error
                report(done / len(jobs), f"{done} of {len(jobs)}")

    def _bounds(self) -> dict[str, float | None]:
        """The upper bound on utility at each point of an IIoT comparison."""
        by_cell: dict[str, float | None] = {}
        bounds = {}
        for point in self.points:
            scenario = point.experiment.scenario
            if isinstance(scenario, IIoTScenario) and not scenario.script:
                if (key := scenario.cell.model_dump_json()) not in by_cell:
                    by_cell[key] = upper_bound(scenario.cell)
                bounds[point.label] = by_cell[key]
        return bounds


class FailedRuns(UserWarning):
    """Some runs of a comparison failed."""


def _tuned(point: Point, policies: Path) -> Point:
    """The point with its fixed variable at the best constant, if it asks for that."""
    if not point.tune:
        return point
    tuned_on = point.trained_on or point.experiment
    path = policies / f"{_folder_name(point.columns['variant'], tuned_on)}.json"
    if not path.exists():
        with importable(tuned_on):
            agent = agent_for(tuned_on)
            if not isinstance(agent, RoundAgent):
                raise InputError("tune: an IIoT scheduler has no variable to fix")
            write(path, json.dumps(agent.best_constant()).encode())
    constant = json.loads(path.read_bytes())
    trained_on = point.trained_on and point.trained_on.with_changes(constant)
    columns = point.columns | {"constant": next(iter(constant.values()))}
    return replace(
        point,
        experiment=point.experiment.with_changes(constant),
        trained_on=trained_on,
        columns=columns,
    )


def _folder_name(variant: str, *experiments: Experiment | None) -> str:
    """A name that changes with anything that could change the results."""
    digest = hashlib.sha256(version("agefl").encode())
    for experiment in filter(None, experiments):
        for name, content in sorted(pack(experiment).items()):
            digest.update(name.encode() + content)
        dataset = experiment.values.get("learning", {}).get("dataset")
        if is_npz(dataset) and Path(dataset).is_file():
            digest.update(str(Path(dataset).stat().st_mtime_ns).encode())
    slug = "-".join(re.findall("[a-z0-9]+", variant.lower()))[:40] or "variant"
    return f"{slug}-{digest.hexdigest()[:10]}"
