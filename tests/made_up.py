"""Comparisons whose results a test chooses, written as their runs would have left them."""

from pathlib import Path

import pandas as pd

import agefl
from agefl.analysis.comparison_tables import Member, gather
from agefl.runfolder.csv_files import to_csv
from agefl.runfolder.folder import write, write_summary


def made_up_comparison(folder, points, key=None):
    """A finished folder that has no report yet.

    `points` maps a variant, or a variant and its value of `key`, to each seed's summary. The list
    `tests` in a summary holds the accuracy after each round, and a round takes 10 s.
    """
    folder, members = Path(folder), []
    for number, (point, summaries) in enumerate(points.items()):
        variant, value = point if key else (point, None)
        label = variant if value is None else f"{variant}, {value}"
        columns = {"variant": variant} | ({key: value} if key else {})
        for seed, summary in enumerate(summaries):
            _write_run(run := folder / "runs" / f"{number}-{seed}", dict(summary))
            reference = members[0].label if members else label
            members.append(Member(label, reference, columns, seed, run, None))
    summary = {"kind": "federated", "varied": [key] if key else [], "target_accuracy": 0.9}
    summary |= {"seeds": len(summaries), "runs": len(members)}
    write_summary(folder, "compare", summary | {"failed": gather(folder, members, {}, 0.9, {})})
    return agefl.Results(folder)


def _write_run(folder, summary):
    tests = summary.pop("tests", None)
    rounds = pd.DataFrame({"accuracy": tests or [None], "loss": tests and 1})
    rounds = rounds.assign(round=rounds.index + 1, open_s=10 * rounds.index, latency_s=10)
    write(folder / "rounds.csv", to_csv(rounds.assign(energy_j=1, age_s=1)))
    summary |= {"accuracy": tests[-1], "loss": 1} if tests else {}
    facts = {"kind": "federated", "rounds": len(rounds), "devices": 1, "fates": {}}
    write_summary(folder, "run", facts | summary)
