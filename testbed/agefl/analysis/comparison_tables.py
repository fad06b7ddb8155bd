"""The tables of a comparison, gathered from the folders of its runs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from agefl.analysis.completeness import require_whole_tables
from agefl.analysis.intervals import Interval, interval
from agefl.results import Results
from agefl.runfolder.csv_files import to_csv
from agefl.runfolder.folder import Summary, write
from agefl.runfolder.metric_columns import metric_columns
from agefl_sim.arrays import Floats
from agefl_sim.rounds.outcome import RoundMetrics

METRICS = (
    *("accuracy", "loss", "reached_target"),
    *("rounds_to_target", "time_to_target_s", "energy_to_target_j"),
    *("cost", "age_s", "energy_j", "latency_s", "used", "fleet_age_s", "peak_age_s", "fairness"),
    "lifetime_s",
    *("utility", "reward", "aoi", "violations", "drop_ratio", "packets_per_joule"),
)
"""The columns of `results.csv` that get means and differences."""
OWN_PREFIX = "test_"
"""Starts the columns of the user's own test metrics, which get them too."""
CURVES_DRAWN = 3
AGE_PERCENTILES = {f"age_p{percent:02}_s": percent for percent in (5, 25, 50, 75, 95)}


class Member(NamedTuple):
    """One run of a comparison.

    Attributes:
        label: Names its variant and varied values. Runs with one label differ only in seed.
        reference: The label that its paired differences are taken from.
        columns: Its variant and varied values, as tables show them.
        seed: Its seed.
        folder: Its run folder.
        policy: The folder of the training that made its policy, if it has its own.
    """

    label: str
    reference: str
    columns: dict[str, Any]
    seed: int
    folder: Path
    policy: Path | None


def gather(
    folder: Path,
    members: Sequence[Member],
    errors: Mapping[Path, str],
    target_accuracy: float,
    bounds: Mapping[str, float | None],
) -> int:
    """Write a comparison's tables, and return the number of runs that failed.

    Args:
        folder: Where the tables go. It holds the members' folders.
        members: The runs. Each label has the same seeds, in the same order.
        errors: Why a run or a training left no tables, by its folder.
        target_accuracy: The accuracy to which the rounds, time and energy are counted.
        bounds: The upper bound on utility by label; empty unless the scenario is an IIoT cell.
    """
    rows, curves, trainings = [], [], []
    for member in members:
        run = Results(member.folder)
        names: dict[str, Any] = {"label": member.label, "seed": member.seed}
        metrics = (
            {"error": errors[member.folder]}
            if member.folder in errors
            else _metrics(run, target_accuracy)
        )
        row = {**member.columns, "seed": member.seed}
        row |= {name: value for name, value in metrics.items() if name not in row}
        row |= {"bound": bounds[member.label]} if bounds else {}
        row |= {"error": metrics.get("error"), "label": member.label}
        rows.append(row | {"folder": member.folder.relative_to(folder).as_posix()})
        if metrics.get("loss") is not None and not row["error"]:
            curves.append(model_tests(run).assign(**names))
        if member.policy and member.policy not in errors:
            trainings.append(Results(member.policy).training.assign(**names))

    results = pd.DataFrame(rows)
    tables = {"results": results, **_statistics(results, members)}
    tables |= {
        name: pd.concat(parts)
        for name, parts in (("curves", curves), ("training", trainings))
        if parts
    }
    for name in ("curves", "training"):  # An earlier command may have had other variants.
        (folder / f"{name}.csv").unlink(missing_ok=True)
    for name, table in tables.items():
        write(folder / f"{name}.csv", to_csv(table))
    return int(results["error"].notna().sum())


def _metrics(run: Results, target_accuracy: float) -> dict[str, Any]:
    require_whole_tables(run)
    summary = run.summary
    metrics = {
        name: value
        for name, value in (summary | summary.get("fates", {})).items()
        if not isinstance(value, dict | list) and name not in ("format", "command")
    }
    metrics |= own_test_metrics(summary)
    if summary["kind"] == "federated":
        ages_s = np.percentile(run.rounds["age_s"], list(AGE_PERCENTILES.values()))
        metrics |= dict(zip(AGE_PERCENTILES, ages_s, strict=True))
    if summary.get("accuracy") is not None:
        reached = model_tests(run).query(f"accuracy >= {target_accuracy}")
        metrics["reached_target"] = int(not reached.empty)
        metrics["rounds_to_target"] = reached["round"].min()
        metrics["time_to_target_s"] = reached["time_s"].min()
        metrics["energy_to_target_j"] = reached["spent_j"].min()
    return metrics


def model_tests(run: Results) -> pd.DataFrame:
    """The rounds after which the model was tested, with the time and a device's energy so far."""
    rounds = run.rounds
    tests = rounds.assign(
        time_s=rounds["open_s"] + rounds["latency_s"], spent_j=rounds["energy_j"].cumsum()
    )
    own = run.summary.get("test_metrics", {})
    built_in = list(rounds.loc[:, : RoundMetrics._fields[-1]].columns) if own else []
    columns = metric_columns([[dict.fromkeys(own, 0)]], taken=built_in)
    names = dict(zip(own_test_metrics(run.summary), columns, strict=True))
    shown = tests[["round", "time_s", "spent_j", "accuracy", "loss"]]
    shown = shown.assign(**{name: rounds[column] for name, column in names.items()})
    return shown.dropna(subset=["accuracy", "loss", *names], how="all")


def own_test_metrics(summary: Summary) -> dict[str, float | None]:
    """The final values of `learning.metrics`, under the names that comparisons give them."""
    return {OWN_PREFIX + name: value for name, value in summary.get("test_metrics", {}).items()}


def learning_metrics(tests: pd.DataFrame) -> tuple[str, ...]:
    """The first few columns of `model_tests` that have values, for drawing."""
    names = ["accuracy", "loss", *(name for name in tests if str(name).startswith(OWN_PREFIX))]
    return tuple(str(name) for name in names if tests[name].notna().any())[:CURVES_DRAWN]


def usable_metrics(runs: pd.DataFrame) -> pd.DataFrame:
    """The metrics in `results.csv` that some run measured, with NaN for the runs that failed."""
    own = [name for name in runs.columns if name.startswith(OWN_PREFIX)]
    measured = [name for name in (*METRICS, *own) if name in runs and runs[name].notna().any()]
    return runs[measured].astype(float).where(runs["error"].isna())


def _row(metric: str, by_seed: Floats) -> dict[str, Any]:
    """`seeds` counts the values behind the mean, and `seeds_run` the missing ones too."""
    return {"figure": metric, **interval(by_seed)._asdict(), "seeds_run": len(by_seed)}


def _statistics(results: pd.DataFrame, members: Sequence[Member]) -> dict[str, pd.DataFrame]:
    usable = usable_metrics(results)
    # Every label has the same seeds in the same order, so its rows pair with its reference's.
    values = {label: rows.to_numpy() for label, rows in usable.groupby(results["label"])}
    means, differences = [], []
    for member in {member.label: member for member in members}.values():
        own, names = values[member.label], {**member.columns, "label": member.label}
        for column, metric in enumerate(usable.columns):
            means.append(names | _row(metric, own[:, column]))
            if member.reference != member.label:
                paired = own[:, column] - values[member.reference][:, column]
                differences.append(names | {"reference": member.reference} | _row(metric, paired))
    columns = ["variant", "label", "reference", "figure", *Interval._fields, "seeds_run"]
    return {
        "means": pd.DataFrame(means, columns=None if means else columns),
        "differences": pd.DataFrame(differences, columns=None if differences else columns),
    }
