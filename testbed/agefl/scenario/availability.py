"""The table of spells online that `traces.availability` names."""

import re
import warnings
from pathlib import Path

import numpy as np

from agefl.scenario.columns import Column, read_columns
from agefl_sim.arrays import Ints
from agefl_sim.errors import InputError, Note
from agefl_sim.rounds.availability import OnlineTable

_COLUMNS = ("device", "start_s", "end_s")
_HEADER = re.compile(
    r"\b(start|end)_s\b|^[^#\n]*\bstart(?![-_]?\d| of\b)", re.IGNORECASE | re.MULTILINE
)
_LATEST_FIRST_START_S = 1e8
"""About three years. A larger number is a date, not a time from the start."""


def online_table(path: Path, text: str, devices: int) -> OnlineTable:
    """Read a table for a network of `devices`. With no header, it has the three columns in order.

    Raises:
        InputError: A column is absent or a row is wrong. The message names its line.
    """
    layout = (_COLUMNS, None) if _HEADER.search(text) else (range(len(_COLUMNS)), len(_COLUMNS))
    names, starts, ends = read_columns(path, text, *layout, every_row_counts=True)
    start_s, end_s = starts.numbers(), ends.numbers()
    starts.require(start_s >= 0, "is before the run starts, at 0")
    ends.require(end_s >= start_s, "is before its spell's start")
    if start_s.min() > _LATEST_FIRST_START_S:
        problem = "looks like a date; count seconds from the start of the run"
        raise InputError(starts.about(int(start_s.argmin()), problem))
    if not np.any(end_s > start_s):
        raise InputError(f"{path}: has no spell that lasts any time")
    return OnlineTable.of(_numbered(names, devices), start_s, end_s)


def _numbered(names: Column, devices: int) -> Ints:
    """Each row's device from 0, in the order of the numbers, or else of the names."""
    try:
        numbers = np.array(names.cells, dtype=float)
    except ValueError:
        cells = [name.casefold() for name in names.cells]
        ranks = {name: rank for rank, name in enumerate(sorted(set(cells), key=_in_natural_order))}
        return np.array([ranks[name] for name in cells])
    known, places = np.unique(numbers, return_inverse=True)
    if known[-1] < devices and (gaps := np.flatnonzero(known > np.arange(len(known)))).size:
        note = f"{names.path} has no row for device {gaps[0]}, so those after it move "
        note += "up; for a device that is never online, add a row with start_s and end_s 0"
        warnings.warn(note, Note, stacklevel=1)
    return places


def _in_natural_order(name: str) -> tuple[list[str | int], str]:
    """A key by which phone2 comes before phone10."""
    parts = re.split(r"([0-9]{1,18})", name)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name
