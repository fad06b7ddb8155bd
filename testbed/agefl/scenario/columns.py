"""Reading named columns from a text table, however it was saved."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from agefl_sim.errors import InputError
from agefl_sim.settings import suggest

_MISSING = {"", "-", "na", "n/a", "nan", "null", "none"}
_STARTS_LIKE_A_NUMBER = re.compile(r"[-+]?[.,]?\d")
_MIGHT_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+")
_HEADER_WITHIN = 50  # lines


@dataclass(frozen=True)
class Column:
    """The cells of one column, with the lines that they stand on."""

    path: Path
    lines: list[int]
    cells: list[str]

    def refuse(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.path}, line {self.lines[row]}: {self.cells[row]!r:.40} {problem}")

    def numbers(self) -> list[float]:
        """The cells as finite numbers, with a decimal point or a decimal comma."""
        with_comma = [row for row, cell in enumerate(self.cells) if "," in cell]
        unclear = all(_MIGHT_BE_THOUSANDS.fullmatch(self.cells[row]) for row in with_comma)
        if with_comma and (unclear or any("." in cell for cell in self.cells)):
            raise self.refuse(with_comma[0], "may hold a thousands separator; write it as 1234.5")
        numbers = []
        for row, cell in enumerate(self.cells):
            try:
                numbers.append(float(cell.replace(",", ".")))
            except ValueError:
                raise self.refuse(row, "is not a number") from None
            if not abs(numbers[-1]) < 1e18:
                raise self.refuse(row, "is too large")
        return numbers


def read_columns(path: Path, text: str, wanted: Sequence[int | str]) -> list[Column]:
    """Columns by header or by number from 0, without the rows in which one of them is missing."""
    names = [name for name in wanted if isinstance(name, str)]
    rows = _rows(path, text, has_header=bool(names))
    if names:
        start, header = _header(path, rows, names)
    else:  # Whatever stands above the first row with a number in it is a title or a header.
        numeric = (_looks_like_data(cells, wanted) for _, cells in rows)
        start = next((row for row, is_data in enumerate(numeric) if is_data), len(rows))
        header = rows[start][1] if start < len(rows) else []
    places = [header.index(_folded(name)) if isinstance(name, str) else name for name in wanted]

    lines, picked = [], []
    for line, cells in rows[start:]:
        if len(cells) <= max(places) or any(cells[len(header) :]):
            needed = max(len(header), max(places) + 1)
            raise InputError(f"{path}, line {line}: has {len(cells)} columns, not {needed}")
        chosen = [cells[place] for place in places]
        if not any(cell.lower() in _MISSING for cell in chosen):
            lines.append(line)
            picked.append(chosen)
    if not picked:
        raise InputError(f"{path}: has no row with a value in the columns {list(wanted)}")
    return [Column(path, lines, list(cells)) for cells in zip(*picked, strict=True)]


def _rows(path: Path, text: str, has_header: bool) -> list[tuple[int, list[str]]]:
    lines = [
        (number, line)
        for number, line in enumerate(text.split("\n"), start=1)
        if line.strip(' \t,;"\x1a') and not line.startswith("sep=")
    ]
    delimiter = _delimiter([line for _, line in lines[-200:]])
    rows: list[tuple[int, list[str]]] = []
    for number, line in lines:
        if line.lstrip().startswith("#"):
            if rows or not has_header:  # Only a first line may be a header marked as a comment.
                continue
            line = line.lstrip("# ")
            if _STARTS_LIKE_A_NUMBER.match(line):
                continue
        try:
            cells = (
                next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                if delimiter and delimiter in line
                else line.split()
            )
        except csv.Error as error:
            raise InputError(f"{path}, line {number}: {error}") from None
        rows.append((number, [cell.strip().strip('"') for cell in cells]))
    return rows


def _delimiter(lines: list[str]) -> str | None:
    """What most lines are split by, or None for runs of tabs and spaces."""
    for delimiter in ";\t|,":
        counts = Counter(line.count(delimiter) for line in lines if delimiter in line)
        aligned = delimiter == "\t" and len(counts) > 1
        if counts.total() >= len(lines) / 2 and not aligned:
            return delimiter
    return None


def _header(
    path: Path, rows: list[tuple[int, list[str]]], names: list[str]
) -> tuple[int, list[str]]:
    """The row after the header, and the header's folded cells."""
    headers = [[_folded(cell) for cell in cells] for _, cells in rows[:_HEADER_WITHIN]]
    for row, header in enumerate(headers):
        if all(_folded(name) in header for name in names):
            if twice := [name for name in names if header.count(_folded(name)) > 1]:
                raise InputError(f"{path}, line {rows[row][0]}: two columns are named {twice[0]!r}")
            return row + 1, header
    cells = [cell for _, cells in rows[:_HEADER_WITHIN] for cell in cells]
    absent = next((name for name in names if _folded(name) not in map(_folded, cells)), names[0])
    raise InputError(f"{path}: has no column named {absent!r}{suggest(absent, cells)}")


def _folded(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())


def _looks_like_data(cells: list[str], places: Sequence[int | str]) -> bool:
    wanted = (cell for place, cell in enumerate(cells) if place in places)
    return any(map(_STARTS_LIKE_A_NUMBER.match, wanted)) and not cells[0].endswith(":")
