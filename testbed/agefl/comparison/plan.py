"""A comparison's plan of runs, and doing those that its folder lacks."""

import hashlib
import json
import re
import shlex
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from agefl.analysis.comparison_tables import Member, gather
from agefl.analysis.defaults import DEFAULT_TARGET
from agefl.comparison.batch import PlannedRun, fill_folders
from agefl.comparison.objects import digest_of
from agefl.comparison.sweep import MAX_RUNS, Keeps, Point, Vary, points_of
from agefl.process.threads import cores
from agefl.progress import if_interrupted, progress_bar, working_on
from agefl.results import Results
from agefl.runfolder.folder import Summary, is_finished, write
from agefl.runfolder.opened_files import OpenedFiles
from agefl.scenario.arguments import MAX_WORKERS, count_of
from agefl.scenario.bundle import pack
from agefl.scenario.experiment import SCENARIO_FILE, Experiment
from agefl.scenario.ineffective_keys import refuse_ineffective_keys
from agefl.scenario.modules import version_of_other_code
from agefl.scenario.plugins import importable, user_modules_hidden
from agefl.scenario.schema import IIoTScenario
from agefl.training.agents import RoundAgent, agent_for, upper_bound
from agefl_sim.errors import AgeflError, InputError, Note, RunError


@dataclass
class Comparison:
    """A checked plan of runs."""

    experiment: Experiment
    vary: Vary
    seeds: int
    target_accuracy: float = DEFAULT_TARGET
    jobs: int | None = None
    ray_address: str | None = None
    keeps: Keeps | None = None
    """Picks the points to run; by default, all."""
    policy_seeds: int = MAX_RUNS
    """Only this many seeds train policies of their own. Later seeds use those in turn."""
    errors: dict[Path, AgeflError] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self.seeds = count_of("--seeds", self.seeds, MAX_RUNS)
        self.processes = count_of(
            "--jobs", cores() if self.jobs is None else self.jobs, MAX_WORKERS
        )
        if not 0 < self.target_accuracy <= 1:
            raise InputError(
                f"--target-accuracy: must be above 0 and at most 1, not {self.target_accuracy}"
            )
        if self.experiment.objects and self.ray_address:
            key = next(iter(self.experiment.objects))
            raise InputError(
                f'{key}: an object cannot go to a Ray cluster; name it as "module:Name"'
            )
        self.object_digests = {
            key: digest_of(key, each) for key, each in self.experiment.objects.items()
        }
        self.points = points_of(self.experiment, self.vary, self.seeds, self.keeps)
        self.inputs = pack(self.experiment, variants=True)

    def refuse_ineffective_keys(self, overrides: Mapping[str, Any] | None) -> None:
        """Refuse a value of the user's that has no effect in any of the runs."""
        runs = [point.experiment for point in self.points]
        refuse_ineffective_keys(self.experiment, runs, overrides, self.vary)

    def fill(self, folder: Path, out: Path, progress: bool) -> Summary:
        """Do the runs that are missing, write the tables, and return the summary.

        `out` is the command's own folder, whose policies all its comparisons share.
        """
        folder, policies = folder.resolve(), out.resolve() / "policies"
        write(folder / SCENARIO_FILE, self.inputs[SCENARIO_FILE])
        first_seed = self.experiment.scenario.seed
        members, trainings, runs = [], {}, {}
        with working_on("Tuning", progress and any(point.tune for point in self.points)) as say:
            points = [self._tuned(point, policies, say) for point in self.points]
        for point in points:
            variant, trained_on = point.columns["variant"], point.trained_on
            name = self._folder_name(variant, point.experiment, trained_on)
            policy_name = self._folder_name(variant, trained_on)
            for seed in range(first_seed, first_seed + self.seeds):
                policy, changes = None, dict[str, Any](seed=seed)
                if trained_on:
                    policy_seed = first_seed + (seed - first_seed) % self.policy_seeds
                    policy = policies / policy_name / f"seed-{policy_seed}"
                    trainings[policy] = PlannedRun(
                        trained_on.with_changes({"seed": policy_seed}), policy, is_training=True
                    )
                    changes["scheduler.policy"] = policy
                run = folder / "runs" / name / f"seed-{seed}"
                runs[run] = (PlannedRun(point.experiment.with_changes(changes), run), policy)
                members.append(
                    Member(point.label, point.reference, point.columns, seed, run, policy)
                )

        self._do("Training", list(trainings.values()), out, progress)
        self.errors |= {
            run: self.errors[policy] for run, (_, policy) in runs.items() if policy in self.errors
        }
        self._do("Comparing", [run for run, _ in runs.values()], out, progress)
        if runs.keys() <= self.errors.keys():
            raise self.errors[members[0].folder]

        reasons = {run: str(error) for run, error in self.errors.items()}
        bounds = self._bounds(progress)
        with working_on("Gathering the results", progress) as say:
            failed = gather(folder, members, reasons, self.target_accuracy, bounds, say)
        if failed:
            warnings.warn(
                f"{failed} of {len(members)} runs failed; see {folder / 'results.csv'}",
                FailedRuns,
                stacklevel=3,
            )
        self._note_a_limit_that_cut_in(folder)
        return {
            "kind": self.experiment.scenario.kind,
            "varied": list(self.vary),
            "seeds": self.seeds,
            "runs": len(members),
            "failed": failed,
            "target_accuracy": self.target_accuracy,
        }

    def _do(self, title: str, runs: list[PlannedRun], out: Path, progress: bool) -> None:
        """Fill the folders that are unfinished, or whose inputs have changed since."""
        runs = [run for run in runs if run.folder not in self.errors]
        for run in runs:
            if run.changed_input():
                run.set_aside()
        missing = [run for run in runs if not is_finished(run.folder)]
        notes: dict[str, None] = {}
        resume_hint = f"repeat the command with --out {shlex.quote(str(out))}"
        with (
            progress_bar(title, progress and bool(missing)) as report,
            if_interrupted(f"to carry on, {resume_hint}", progress),
        ):
            ended = fill_folders(missing, self.processes, self.ray_address, resume_hint)
            for count, done in enumerate(ended, start=len(runs) - len(missing) + 1):
                if done.error:
                    self.errors[done.folder] = done.error
                notes |= dict.fromkeys(done.notes)
                report(count / len(runs), f"{count} of {len(runs)}")
        for note in notes:
            warnings.warn(note, Note, stacklevel=1)
        for run in runs if missing and not self.ray_address else ():  # A cluster has its own files.
            if changed := run.changed_input():
                raise RunError(
                    f"{changed} changed during the comparison, so its runs cannot be averaged; "
                    f"{resume_hint}, which does the outdated ones again"
                )

    def _note_a_limit_that_cut_in(self, folder: Path) -> None:
        timed = [p.label for p in self.points if getattr(p.experiment.scenario, "stop_at_s", None)]
        if timed:
            runs = Results(folder).results
            if len(short := runs[runs["label"].isin(timed) & (runs["ended_by"] == "rounds")]):
                note = f"{len(short)} runs ended before stop_at_s; raise their limit, rounds"
                warnings.warn(note, Note, stacklevel=1)

    def _bounds(self, progress: bool) -> dict[str, float | None]:
        """The upper bound on utility at each point of an IIoT comparison."""
        cells, keys = {}, {}
        for point in self.points:
            scenario = point.experiment.scenario
            if isinstance(scenario, IIoTScenario) and not scenario.script:
                keys[point.label] = scenario.cell.model_dump_json()
                cells[keys[point.label]] = scenario.cell
        bounds = {}
        with working_on("Computing the upper bound", progress and bool(cells)) as say:
            for count, (key, cell) in enumerate(cells.items(), start=1):
                say(f"cell {count} of {len(cells)}")
                bounds[key] = upper_bound(cell)
        return {label: bounds[key] for label, key in keys.items()}

    def _tuned(self, point: Point, policies: Path, say: Callable[[str], None]) -> Point:
        """The point with its fixed variable at the best constant, if it asks for that."""
        if not point.tune:
            return point
        tuned_on = point.trained_on or point.experiment
        folder = policies / f"{self._folder_name(point.columns['variant'], tuned_on)}-constant"
        path = folder / "constant.json"
        if not path.exists() or OpenedFiles(tuned_on, folder).changed_file():
            say(point.label)
            with (
                user_modules_hidden(tuned_on),
                importable(tuned_on),
                OpenedFiles(tuned_on, folder).watching() as opened,
            ):
                agent = agent_for(tuned_on)
                if not isinstance(agent, RoundAgent):
                    raise InputError("tune: an IIoT scheduler has no variable to fix")
                best = agent.best_constant()
            opened.save()
            write(path, json.dumps(best).encode())
        constant = json.loads(path.read_bytes())
        trained_on = point.trained_on and point.trained_on.with_changes(constant)
        columns = point.columns | {"constant": next(iter(constant.values()))}
        return replace(
            point,
            experiment=point.experiment.with_changes(constant),
            trained_on=trained_on,
            columns=columns,
        )

    def _folder_name(self, variant: str, *experiments: Experiment | None) -> str:
        """A name that changes with the settings, the policy, the traces and the user's plug-ins."""
        digest = hashlib.sha256(version("agefl").encode())
        for experiment in filter(None, experiments):
            modules = {name: module.source for name, module in experiment.modules.items()}
            for name, content in sorted((pack(experiment) | modules).items()):
                digest.update(name.encode() + content)
            digest.update(
                repr(list(map(version_of_other_code, experiment.plugin_modules))).encode()
            )
            digest.update(b"".join(self.object_digests[key] for key in sorted(experiment.objects)))
        slug = "-".join(re.findall("[a-z0-9]+", variant.lower()))[:40] or "variant"
        return f"{slug}-{digest.hexdigest()[:10]}"


class FailedRuns(UserWarning):
    """Some runs of a comparison failed."""
