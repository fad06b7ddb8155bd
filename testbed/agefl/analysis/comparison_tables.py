"""The tables of a comparison, gathered from the folders of its runs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from agefl.analysis.intervals import interval
from agefl.runfolder.csv_files import to_csv
from agefl.runfolder.folder import write
from agefl.runfolder.results import Results

FIGURES = (
    *("accuracy", "loss", "reached_target"),
    *("rounds_to_target", "time_to_target_s", "energy_to_target_j"),
    *("cost", "age_s", "energy_j", "latency_s", "used", "fleet_age_s", "peak_age_s", "fairness"),
    *("utility", "reward", "aoi", "violations", "drop_ratio", "packets_per_joule"),
)
"""The columns of `results.csv` that get means and differences."""
AGE_PERCENTILES = {f"age_p{percent:02}_s": percent for percent in (5, 25, 50, 75, 95)}


class Member(NamedTuple):
    """One run of a comparison."""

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
    """Write the tables, and return the number of runs that failed."""
    rows, curves, trainings = [], [], []
    for member in members:
        run = Results(member.folder)
        names: dict[str, Any] = {"label": member.label, "seed": member.seed}
        figures = (
            {"error": errors[member.folder]}
            if member.folder in errors
            else _figures(run, target_accuracy)
        )
        row = {**member.columns, "seed": member.seed}
        row |= {name: value for name, value in figures.items() if name not in row}
        row |= {"bound": bounds[member.label]} if bounds else {}
        row |= {"error": figures.get("error"), "label": member.label}
        rows.append(row | {"folder": member.folder.relative_to(folder).as_posix()})
        if figures.get("accuracy") is not None and not row["error"]:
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


def _figures(run: Results, target_accuracy: float) -> dict[str, Any]:
    summary = run.summary
    figures = {
        name: value
        for name, value in (summary | summary.get("fates", {})).items()
        if not isinstance(value, dict | list) and name not in ("format", "command")
    }
    if summary["kind"] == "federated":
        ages_s = np.percentile(run.rounds["age_s"], list(AGE_PERCENTILES.values()))
        figures |= dict(zip(AGE_PERCENTILES, ages_s, strict=True))
    if summary.get("accuracy") is not None:
        reached = model_tests(run).query(f"accuracy >= {target_accuracy}")
        figures["reached_target"] = int(not reached.empty)
        figures["rounds_to_target"] = reached["round"].min()
        figures["time_to_target_s"] = reached["time_s"].min()
        figures["energy_to_target_j"] = reached["spent_j"].min()
    return figures


def model_tests(run: Results) -> pd.DataFrame:
    """The rounds after which the model was tested, with the time and a device's energy so far."""
    rounds = run.rounds
    tests = rounds.assign(
        time_s=rounds["open_s"] + rounds["latency_s"], spent_j=rounds["energy_j"].cumsum()
    )
    return tests.dropna(subset="accuracy")[["round", "time_s", "spent_j", "accuracy", "loss"]]


def _statistics(results: pd.DataFrame, members: Sequence[Member]) -> dict[str, pd.DataFrame]:
    figures = [name for name in FIGURES if name in results and results[name].notna().any()]
    usable = results[figures].astype(float).where(results["error"].isna())
    # Every point has the same seeds in the same order, so its rows pair with its reference's.
    values = {label: rows.to_numpy() for label, rows in usable.groupby(results["label"])}
    means, differences = [], []
    for member in {member.label: member for member in members}.values():
        own, names = values[member.label], {**member.columns, "label": member.label}
        for column, figure in enumerate(figures):
            means.append(names | {"figure": figure} | interval(own[:, column])._asdict())
            if member.reference != member.label:
                paired = interval(own[:, column] - values[member.reference][:, column])
                differences.append(
                    names | {"reference": member.reference, "figure": figure} | paired._asdict()
                )
    columns = ["variant", "label", "reference", "figure", "seeds", "mean", "low", "high"]
    return {
        "means": pd.DataFrame(means, columns=None if means else columns),
        "differences": pd.DataFrame(differences, columns=None if differences else columns),
    }
