"""Noticing a table that was cut short after its command ended, as by a copy that broke off."""

from functools import partial
from pathlib import Path

from agefl.results import Results
from agefl.runfolder.folder import Summary
from agefl_sim.errors import InputError

_CHUNK_BYTES = 2**20
_UNCOUNTED = ("results", "means", "differences", "curves", "training", "baselines", "claims")
"""Tables whose rows a summary may not count. Any other file in the folder is the user's."""


def require_whole_tables(results: Results) -> None:
    """Raise an `InputError` if a table ends within a row, or has fewer rows than the summary."""
    expected = _expected_rows(results.summary)
    for table in results.tables:
        path = results.folder / f"{table}.csv"
        rows, ends_a_row = _count_rows(path)
        if rows < expected.get(table, 0) or (table in _UNCOUNTED and not ends_a_row):
            of = f" of {expected[table]:,}" if table in expected else ""
            raise InputError(f"{path}: is cut short after {rows:,}{of} rows; restore it or rerun")


def _expected_rows(summary: Summary) -> dict[str, int]:
    match summary["command"], summary["kind"]:
        case "run", "federated":
            rounds, devices = summary["rounds"], summary["devices"]
            updates = sum(summary["fates"].values())
            return {
                "rounds": rounds,
                "devices": devices,
                "decisions": rounds * devices,
                "updates": updates,
            }
        case "run", _:
            return {"slots": summary["slots"], "devices": summary["devices"]}
        case "compare", _:
            return {"results": summary["runs"]}
    return {}


def _count_rows(path: Path) -> tuple[int, bool]:
    """The complete lines below the header, and whether nothing follows the last."""
    lines, chunk = 0, b""
    with path.open("rb") as file:
        for chunk in iter(partial(file.read, _CHUNK_BYTES), b""):
            lines += chunk.count(b"\n")
    return max(lines - 1, 0), chunk.endswith(b"\n")
