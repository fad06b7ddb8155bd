"""The tables of a comparison, gathered from the folders of its runs."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from agefl.analysis.completeness import require_whole_tables
from agefl.analysis.intervals import Interval, interval
from agefl.analysis.metrics import METRICS, table_limits
from agefl.results import Results
from agefl.runfolder.csv_files import to_csv
from agefl.runfolder.folder import Summary, write
from agefl.runfolder.metric_columns import INITIAL_PREFIX, metric_columns
from agefl_sim.arrays import Floats
from agefl_sim.rounds.outcome import RoundMetrics

OWN_PREFIX = "test_"
"""Starts the columns of the user's own test metrics, which get means and differences too."""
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
    say: Callable[[str], None] = lambda note: None,
) -> int:
    """Write a comparison's tables, and return the number of runs that failed.

    Args:
        folder: Where the tables go. It holds the members' folders.
        members: The runs. Each label has the same seeds, in the same order.
        errors: Why a run or a training left no tables, by its folder.
        target_accuracy: The accuracy to which the rounds, time and energy are counted.
        bounds: The upper bound on utility by label; empty unless the scenario is an IIoT cell.
        say: Is told which run is being read.
    """
    rows, curves, trainings = [], [], []
    for count, member in enumerate(members, start=1):
        say(f"run {count:,} of {len(members):,}")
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
    metrics |= own_test_metrics(summary) | own_test_metrics(summary, INITIAL_PREFIX)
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


def own_test_metrics(summary: Summary, prefix: str = "") -> dict[str, float | None]:
    """The values of `learning.metrics`, under the names that comparisons give them.

    They are the final ones, unless `prefix` is `INITIAL_PREFIX`.
    """
    own = summary.get(f"{prefix}test_metrics", {})
    return {prefix + OWN_PREFIX + name: value for name, value in own.items()}


def initial_test(run: Results) -> pd.DataFrame:
    """The test of the untrained model as a row of `model_tests`, if the run recorded one."""
    summary = run.summary | own_test_metrics(run.summary, INITIAL_PREFIX)
    summary.pop(f"{INITIAL_PREFIX}test_metrics", None)
    return _at_time_0(pd.DataFrame([summary]))


def curves_from_time_0(comparison: Results) -> pd.DataFrame:
    """`curves.csv`, with the test of each run's untrained model first, where it was recorded."""
    runs = comparison.results[comparison.results["error"].isna()]
    initial = _at_time_0(runs).join(runs[["label", "seed"]])
    return pd.concat([initial, comparison.curves])[comparison.curves.columns]


def _at_time_0(runs: pd.DataFrame) -> pd.DataFrame:
    tests = runs.filter(regex=f"^{INITIAL_PREFIX}").astype(float).dropna(how="all")
    tests = tests.rename(columns=lambda name: name.removeprefix(INITIAL_PREFIX))
    return tests.assign(round=0, time_s=0.0, spent_j=0.0)


def learning_metrics(tests: pd.DataFrame) -> tuple[str, ...]:
    """The first few columns of `model_tests` that have values, for drawing."""
    names = ["accuracy", "loss", *(name for name in tests if str(name).startswith(OWN_PREFIX))]
    return tuple(str(name) for name in names if tests[name].notna().any())[:CURVES_DRAWN]


def usable_metrics(runs: pd.DataFrame) -> pd.DataFrame:
    """The metrics in `results.csv` that some run measured, with NaN for the runs that failed."""
    own = [name for name in runs.columns if name.startswith(OWN_PREFIX)]
    measured = [name for name in (*METRICS, *own) if name in runs and runs[name].notna().any()]
    return runs[measured].astype(float).where(runs["error"].isna())


def by_label_and_seed(runs: pd.DataFrame, metric: str) -> pd.DataFrame:
    """A metric with a row for each label and a column for each seed; NaN for a run that failed."""
    table = runs[["label", "seed"]].assign(value=runs[metric].where(runs["error"].isna()))
    values = table.pivot(index="label", columns="seed", values="value")
    return values.loc[runs["label"].unique()].astype(float)


def _row(metric: str, by_seed: Floats, is_difference: bool = False) -> dict[str, Any]:
    """`seeds` counts the values behind the mean, and `seeds_run` the missing ones too."""
    measured = interval(by_seed).within(table_limits(metric, is_difference))
    return {"figure": metric, **measured._asdict(), "seeds_run": len(by_seed)}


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
                row = _row(metric, paired, is_difference=True)
                differences.append(names | {"reference": member.reference} | row)
    columns = ["variant", "label", "reference", "figure", *Interval._fields, "seeds_run"]
    return {
        "means": pd.DataFrame(means, columns=None if means else columns),
        "differences": pd.DataFrame(differences, columns=None if differences else columns),
    }
