"""CSV files in which users' text stays text, and numbers keep their precision."""

import csv
import io
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from agefl.runfolder.folder import write
from agefl_sim.errors import InputError
from agefl_sim.state import Stateful

# A spreadsheet would run a cell that starts like this, so it gets a leading apostrophe.
_FORMULA = re.compile(r"^(?=\s*[=+\-@]|['\t\r])")
_TEXT_COLUMNS = ("variant", "label", "reference", "fate", "reason", "error")
_TEXT_BESIDE_METRICS = {"rounds": (), "updates": ("fate", "reason")}
"""In these tables, a user's metric may have any other name."""
# Before 3.1, pandas may lose a float's last digit by default. From 3.1, it warns of this option.
_PANDAS = tuple(int(number) for number in pd.__version__.split(".")[:2])
_EXACT_FLOATS: dict[str, Any] = {"float_precision": "round_trip"} if _PANDAS < (3, 1) else {}


def to_csv(table: pd.DataFrame, header: bool = True) -> bytes:
    """A table as the content of a CSV file."""
    cells = table.to_numpy(object, copy=True)  # Python writes floats twice as fast as numpy does.
    for place, dtype in enumerate(table.dtypes):
        if dtype.kind == "O" and not isinstance(dtype, pd.CategoricalDtype):
            cells[:, place] = [_escaped(cell) for cell in cells[:, place]]
    safe = pd.DataFrame(cells, dtype=object, copy=False)
    names = [_escaped(name) for name in table.columns] if header else False
    return safe.to_csv(index=False, header=names, lineterminator="\n").encode()


def read_csv(path: Path, rows: int | None = None) -> pd.DataFrame:
    """A table that `to_csv` wrote, or its first `rows`."""
    try:
        table = pd.read_csv(
            path,
            nrows=rows,
            dtype=dict.fromkeys(_TEXT_BESIDE_METRICS.get(path.stem, _TEXT_COLUMNS), str),
            keep_default_na=False,
            na_values=[""],
            **_EXACT_FLOATS,
        )
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read: {error}") from None
    for name in table.columns:
        if pd.api.types.is_string_dtype(table[name].dtype) and name != "fate":
            table[name] = table[name].map(_unescaped, na_action="ignore")
    return table


def _escaped(cell: Any) -> Any:
    return _FORMULA.sub("'", cell) if isinstance(cell, str) else cell


def _unescaped(cell: Any) -> Any:
    return cell.removeprefix("'") if isinstance(cell, str) else cell


@dataclass
class GrowingTable(Stateful):
    """A CSV file that is written as a run goes, so that memory does not grow with the run."""

    STATE = ("size", "rows", "names")  # and not the path, since a folder may be moved

    path: Path
    size: int = 0
    """The bytes that count. After a resume, any beyond them are written again."""
    rows: int = 0
    names: list[str] = field(default_factory=list)

    def append(self, columns: Mapping[str, Any]) -> None:
        """Add rows. A new column is empty in the earlier rows, and a missing one in these."""
        width, table = len(self.names), pd.DataFrame(columns)
        self.names = list(dict.fromkeys([*self.names, *columns]))
        if list(columns) != self.names:
            table = table.reindex(columns=self.names)
        if self.size:
            self._give_the_file_these_columns(width)
        content = to_csv(table, header=self.size == 0)
        with self.path.open("ab") as file:
            if file.tell() < self.size:
                raise self._too_short()
            file.truncate(self.size)
            file.write(content)
        self.size, self.rows = self.size + len(content), self.rows + len(table)

    def _give_the_file_these_columns(self, width: int) -> None:
        """It has `width` of them, or more if it gained some after the checkpoint."""
        if not self.path.exists():
            raise self._too_short()
        names, text = [_escaped(name) for name in self.names], io.StringIO()
        with self.path.open(newline="", encoding="utf-8") as file:
            reader = csv.reader(file)
            if next(reader, None) == names and width == len(names):
                return
            rows = [row[:width] + [""] * (len(names) - width) for row in islice(reader, self.rows)]
        if len(rows) < self.rows:
            raise self._too_short()
        csv.writer(text, lineterminator="\n").writerows([names, *rows])
        write(self.path, content := text.getvalue().encode())
        self.size = len(content)

    def _too_short(self) -> InputError:
        return InputError(f"{self.path}: is shorter than its checkpoint says; start again")
