"""Splitting a user's text table into cells, so that no cell lands in its neighbour's column.

`csv.reader` reads a table that has separators, where two in a row enclose an empty cell. Between
runs of spaces an empty cell leaves no mark, so `pandas.read_fwf` finds it by its position. A row
that could be read in two ways is refused.
"""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from agefl_sim.errors import InputError
from agefl_sim.settings import suggest

MISSING = frozenset({"", "-", "--", "?", "na", "n/a", "#n/a", "nan", "null", "none"})
"""How a missing value may be written, in lower case."""

_SPACES = " "
_SEPARATORS = (";", "\t", "|", ",")  # The comma is last, since it may be a decimal mark.
_TAB_STOPS = (8, 4)
_SAMPLE_LINES = 200
"""The header is looked for in this many lines at the top, and the separator at the bottom."""
_MAX_PADDING = 10
"""Fixed-width lines are about equally long: the longest is at most this many times the mean."""
_BLANK_OR_COMMENT = re.compile(r'\s*#|sep=|[\s,;|"\x1a]*$')
_ANY_SEPARATOR = re.compile(r"[;\t|, ]")
_STARTS_LIKE_A_NUMBER = re.compile(r"[-+−]?[.,]?\d")
_UNIT = re.compile(r"\(.*\)|\[.*\]")

Row = tuple[int, list[str]]
"""A line's number, from 1, and its cells."""


class TextTable:
    """A table's layout: its header, its separator, and where the wanted columns are.

    The arguments are those of `columns.read_columns`.
    """

    def __init__(
        self, path: Path, text: str, wanted: Sequence[int | str], width: int | None
    ) -> None:
        self.path, self.lines = path, text.replace("\N{NO-BREAK SPACE}", " ").split("\n")
        names = [name for name in wanted if isinstance(name, str)]
        top, separator, self.header = self._find_header(names) if names else (0, _SPACES, [])
        self.header_line = self.lines[top - 1] if names else ""
        self.places = [
            self.header.index(_folded(column)) if isinstance(column, str) else column
            for column in wanted
        ]
        if len(set(self.places)) < len(wanted):
            raise InputError(f"{path}: two keys name the same column, in {list(wanted)}")

        # Lines that hold no row are emptied, so that the others keep their numbers.
        self.lines[:top] = [""] * top
        self.lines = ["" if _BLANK_OR_COMMENT.match(line) else line for line in self.lines]
        self.separator = self._choose_separator(preferred=separator)
        first_row = self._skip_titles()
        self.width = width or len(self.header or first_row)
        self.is_width_known = bool(width or names)
        self.filled_cells = sum(map(bool, self.header or first_row))

        # "# columns: time snr" holds the names too, but not in their places.
        is_remark = separator != self.separator or self.header_line.lstrip().startswith("#")
        widths = (len(cells) for _, cells in self._split(self.separator))
        if names and is_remark and self.separator != _SPACES and self.width not in widths:
            raise self._error(top, f"names {self.width} columns, but no row has that many")

    def rows(self) -> Iterator[Row]:
        """The wanted cells of each row; an empty cell is ""."""
        if self.separator == _SPACES:
            rows = self._spaced_rows(_TAB_STOPS[0])
        elif self.separator == "\t" and (tab_stop := self._padding_tab_stop()):
            rows = self._spaced_rows(tab_stop)
        else:
            rows = self._separated_rows()
        for line, cells in rows:
            if len(cells) <= max(self.places):
                raise self._error(line, f"has {len(cells)} columns, not {max(self.places) + 1}")
            yield line, [cells[place] for place in self.places]

    def _find_header(self, names: list[str]) -> tuple[int, str, list[str]]:
        """The header's line, separator and cells. A title above it may hold the names as well."""
        found, seen, folded = None, list[str](), [_folded(name) for name in names]
        numbered = ((line, text) for line, text in enumerate(self.lines, 1) if text.strip())
        for line, text in islice(numbered, _SAMPLE_LINES):
            if found and _STARTS_LIKE_A_NUMBER.match(text.lstrip(' "')):
                break
            for separator in (*_SEPARATORS, _SPACES):
                cells = self._cells(line, text.lstrip("# "), separator)
                if separator == _SPACES:  # "rate (Mbit/s)" is one column.
                    cells = [cell for cell in cells if cell in names or not _UNIT.fullmatch(cell)]
                header = [_folded(cell) for cell in cells]
                seen += cells
                # A later line wins, unless it is mere words and the earlier has separators.
                if set(folded) <= set(header):
                    if not found or separator != _SPACES or found[1] == _SPACES:
                        found = line, separator, header
                    break
        if not found:
            known = set(map(_folded, seen))
            absent = next((name for name in names if _folded(name) not in known), names[0])
            hint = suggest(absent, seen)
            raise InputError(f"{self.path}: has no column named {absent!r}{hint}")
        if twice := [name for name in names if found[2].count(_folded(name)) > 1]:
            raise self._error(found[0], f"two columns are named {twice[0]!r}")
        return found

    def _choose_separator(self, preferred: str) -> str:
        """The first separator that splits half of the last rows or more; failing that, spaces."""
        rows = filter(_ANY_SEPARATOR.search, map(str.strip, reversed(self.lines)))
        sample = list(islice(rows, _SAMPLE_LINES))  # A lone cell says nothing either way.
        for separator in sorted(_SEPARATORS, key=lambda separator: separator != preferred):
            if 2 * sum(separator in line for line in sample) >= len(sample):
                return separator
        return _SPACES

    def _skip_titles(self) -> list[str]:
        """Empty the lines above the first row with a number, such as units. Return that row."""
        for index, text in enumerate(self.lines):
            separator = self.separator if self.separator in text else _SPACES
            cells = self._cells(index + 1, text, separator)
            # A title may hold a number, but with a header the titles are already gone.
            wanted = cells if self.header else [cells[at] for at in self.places if at < len(cells)]
            if any(map(_STARTS_LIKE_A_NUMBER.match, wanted)) and not cells[0].endswith(":"):
                return cells
            self.lines[index] = ""
        return []

    def _separated_rows(self) -> Iterator[Row]:
        """Rows in which every separator ends a cell. Without a header, tabs may add a last cell."""
        has_tabs, needed = self.separator == "\t", max(self.places) + 1
        for line, cells in self._split(self.separator):
            if any(cells[self.width :]):
                if not has_tabs or self.is_width_known or "" in cells[:needed]:
                    raise self._error(line, f"has {len(cells)} columns, not {self.width}")
            elif has_tabs and len(cells) < needed <= self.width:
                # Editors drop the tabs at a line's end, so its last cells are empty.
                if sum(map(bool, cells)) >= self.filled_cells:
                    raise self._ambiguous(line, cells)
                cells += [""] * (needed - len(cells))
            yield line, cells

    def _padding_tab_stop(self) -> int | None:
        """The width of a tab, if tabs stand in for spaces and do not each end a cell."""
        # A row without tabs was typed with spaces, unless other rows' first cells hold spaces too.
        if {len(cells) for _, cells in self._split("\t") if _SPACES in cells[0]} == {1}:
            return _TAB_STOPS[0]
        lines = [line for line in (self.header_line, *self.lines) if line]
        for stop in _TAB_STOPS if any("\t\t" in line for line in lines) else ():
            # Padding reaches one position on the screen with different numbers of tabs.
            starts = {start for line in lines for start in _cell_starts(line, stop)}
            positions = {position for _, position in starts}
            if len(positions) < len(starts) and len(positions) <= max(starts)[0]:
                return stop
        return None

    def _spaced_rows(self, tab_stop: int) -> Iterator[Row]:
        """Rows whose cells are words: by position if they differ and line up, else by order."""
        shapes = {(len(cells), _is_number(cells[-1])) for _, cells in self._split(_SPACES)}
        width = self.width if self.is_width_known else max(shapes, default=[0])[0]
        if self.header:  # Padding gives a header empty cells, which are no columns.
            self.places = [sum(map(bool, self.header[:place])) for place in self.places]
            width = self.filled_cells
        is_regular = len(shapes) == 1 and min(shapes)[0] == width
        if shapes and not is_regular and (aligned := self._fixed_width_rows(width, tab_stop)):
            yield from aligned
            return
        # A row may lack a remark at its end, if all its numbers are in their places.
        full = next((cells for _, cells in self._split(_SPACES) if len(cells) == width), [])
        for line, cells in self._split(_SPACES):
            if len(cells) != width and _number_places(cells) != _number_places(full):
                raise self._ambiguous(line, cells)
            yield line, cells

    def _fixed_width_rows(self, width: int, tab_stop: int) -> list[Row]:
        """The rows, if all their words line up in `width` columns; otherwise none."""
        import pandas as pd

        numbers = [line for line, text in enumerate(self.lines, 1) if text]
        if len({"\t" in self.lines[line - 1] for line in numbers}) > 1:
            return []  # Lines with tabs and lines without them would line up only by chance.
        lines = [self.lines[line - 1].expandtabs(tab_stop) for line in numbers]
        if max(map(len, lines)) * len(lines) > _MAX_PADDING * sum(map(len, lines)):
            return []
        # The header shows where a column is that has no values, but it need not line up.
        header = self.header_line.replace("#", " ", 1).expandtabs(tab_stop)
        for above in ([], [header])[: 1 + bool(self.header)]:
            table = pd.read_fwf(
                io.StringIO("\n".join(above + lines)),
                header=None,
                infer_nrows=len(lines) + 1,
                dtype=str,
                na_filter=False,
            )
            rows = table.to_numpy()[len(above) :].tolist()
            fits = table.shape[1] == width if self.is_width_known else table.shape[1] >= width
            is_aligned = fits and len(rows) == len(lines)
            if is_aligned and not any(_SPACES in cell for cells in rows for cell in cells):
                return list(zip(numbers, rows, strict=True))
        return []

    def _split(self, separator: str) -> Iterator[Row]:
        """All the cells of each row. A quoted cell may span lines."""
        reader, line = _reader(self.lines, separator), 1
        try:
            for cells in reader:
                spanned = self.lines[line - 1 : reader.line_num]
                if len(spanned) > 1 and "".join(spanned).count('"') % 2:
                    raise self._error(line, "has a quotation mark that is never closed")
                if cells:
                    yield line, list(map(str.strip, cells))
                line = reader.line_num + 1
        except csv.Error as error:
            raise self._error(line, str(error)) from None

    def _cells(self, line: int, text: str, separator: str) -> list[str]:
        try:
            return [cell.strip() for cell in next(_reader([text], separator))]
        except csv.Error as error:
            raise self._error(line, str(error)) from None

    def _ambiguous(self, line: int, cells: list[str]) -> InputError:
        problem = f"has {len(cells)} columns, and it is unclear which is which"
        return self._error(line, f"{problem}; write - for a missing value, and quote text")

    def _error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {problem}")


def _reader(lines: Sequence[str], separator: str) -> Any:
    texts = (line.expandtabs().strip() for line in lines) if separator == _SPACES else lines
    return csv.reader(texts, delimiter=separator, skipinitialspace=True)


def _cell_starts(line: str, tab_stop: int) -> Iterator[tuple[int, int]]:
    """For each filled cell, the count of tabs before it and its position on the screen."""
    position = 0
    for tabs, cell in enumerate(line.split("\t")):
        if cell:
            yield tabs, position
        position += (len(cell) // tab_stop + 1) * tab_stop


def _is_number(cell: str) -> bool:
    """Whether a cell is a number, a time or a missing value, and not text such as 5G."""
    return cell.lower() in MISSING or bool(_STARTS_LIKE_A_NUMBER.match(cell) and cell[-1].isdigit())


def _number_places(cells: list[str]) -> list[int]:
    return [place for place, cell in enumerate(cells) if _is_number(cell)]


def _folded(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())
