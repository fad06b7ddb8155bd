"""A table for people to read, as the page, LaTeX and the terminal all show it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from agefl.analysis.metrics import ANY_NUMBER, Limits
from agefl.reports import formatting
from agefl.reports.headings import heading, shown_value

MAX_ROWS = 1000
"""No more rows are made into text. The CSV file holds them all."""


@dataclass(frozen=True)
class Column:
    """A column whose cells are text.

    Attributes:
        name: Its name in the CSV files.
        heading: A readable name, with its unit.
        cells: From the top down.
        is_numeric: Whether the cells are numbers.
        power: The power of ten in which they are shown.
        bold: The rows that are set in bold.
    """

    name: str
    heading: str
    cells: Sequence[str]
    is_numeric: bool = False
    power: int = 0
    bold: Collection[int] = ()

    @classmethod
    def of(cls, name: str, values: "pd.Series[Any]", is_setting: bool = False) -> Self:
        """Values that have no intervals. Those of a setting are shown exactly."""
        if values.dtype.kind not in "iuf":
            cells = ["" if pd.isna(value) else shown_value(value) for value in values.tolist()]
            return cls(name, heading(name), cells)
        numbers = values.to_numpy(float, na_value=np.nan)
        power = formatting.power_for(numbers)
        as_cells = formatting.exact_cells if is_setting else formatting.plain_cells
        return cls(name, heading(name, power), as_cells(numbers / 10.0**power), True, power)

    @classmethod
    def of_means(
        cls, name: str, intervals: pd.DataFrame, seeds_run: ArrayLike, limits: Limits = ANY_NUMBER
    ) -> Self:
        """Rows with `mean`, `low`, `high` and `seeds`, as "3.07 ± 0.01 (2 of 3 seeds)"."""
        values = np.clip(intervals[["mean", "low", "high"]].to_numpy(float), *limits)
        values = formatting.without_rounding_errors(values)
        power = formatting.power_for(values[:, 0])
        means, lows, highs = values.T / 10.0**power
        cells = formatting.mean_cells(means, lows, highs, any(cut_off(intervals, limits)))
        marks = map(formatting.fewer_seeds, *np.broadcast_arrays(intervals["seeds"], seeds_run))
        cells = [f"{cell}{mark}".strip() for cell, mark in zip(cells, marks, strict=True)]
        return cls(name, heading(name, power), cells, True, power)

    def headed(self, text: str) -> Self:
        """The column under another heading."""
        return replace(self, heading=text)


@dataclass(frozen=True)
class Table:
    """A table's values, and its first rows as they are shown.

    Attributes:
        values: At full precision, for the CSV file.
        columns: What is shown.
        total_rows: The rows that `columns` would have with no limit.
        group_starts: The rows that have a rule above them.
        footer: What a reader must know where the table stands without its caption.
    """

    values: pd.DataFrame
    columns: Sequence[Column]
    total_rows: int
    group_starts: Collection[int] = ()
    footer: str = ""

    @classmethod
    def of(cls, values: pd.DataFrame, **meanings: str) -> Self:
        """A table with no intervals. `meanings` renames columns before they get their headings."""
        shown = values.head(MAX_ROWS).rename(columns=meanings)
        return cls(values, [Column.of(str(name), shown[name]) for name in shown], len(values))

    @property
    def rows(self) -> list[tuple[str, ...]]:
        """The cells, row by row."""
        return list(zip(*(column.cells for column in self.columns), strict=True))


def cut_off(intervals: pd.DataFrame, limits: Limits) -> "pd.Series[bool]":
    """Which intervals reach a limit, and so are no longer a mean plus or minus a margin."""
    low, high = intervals["low"], intervals["high"]
    return (low < high) & ((low <= limits[0]) | (high >= limits[1]))
