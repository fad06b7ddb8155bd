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
_STARTS_LIKE_A_NUMBER = re.compile(r"[-+−]?[.,]?\d")
_WORD = re.compile(r"\S+")

Row = tuple[int, list[str]]
"""A line's number, from 1, and its cells."""


class TextTable:
    """A table's layout: its header, its separator, and where the wanted columns are.

    The arguments are those of `columns.read_columns`.
    """

    def __init__(
        self, path: Path, text: str, wanted: Sequence[int | str], width: int | None
    ) -> None:
        self.path, self.lines = path, text.split("\n")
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
        self.filled = sum(map(bool, self.header or first_row))
        # "# columns: time snr" holds the names too, but not in their places.
        is_remark = separator != self.separator or self.header_line.lstrip().startswith("#")
        widths = (len(cells) for _, cells in self._split(self.separator))
        if names and is_remark and self.separator != _SPACES and self.width not in widths:
            raise self._error(top, f"names {self.width} columns, but no row has that many")

    def rows(self) -> Iterator[Row]:
        """The wanted cells of each row; an empty cell is ""."""
        is_spaced = self.separator == _SPACES or self._is_padded_with_tabs()
        for line, cells in self._spaced_rows() if is_spaced else self._separated_rows():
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
        sample = list(islice(filter(None, reversed(self.lines)), _SAMPLE_LINES))
        for separator in sorted(_SEPARATORS, key=lambda separator: separator != preferred):
            if 2 * sum(separator in line.strip() for line in sample) >= len(sample):
                return separator
        return _SPACES

    def _skip_titles(self) -> list[str]:
        """Empty the lines above the first row with a number, such as units. Return that row."""
        for index, text in enumerate(self.lines):
            separator = self.separator if self.separator in text else _SPACES
            cells = self._cells(index + 1, text, separator)
            wanted = [cells[place] for place in self.places if place < len(cells)]
            if any(map(_STARTS_LIKE_A_NUMBER.match, wanted)) and not cells[0].endswith(":"):
                return cells
            self.lines[index] = ""
        return []

    def _separated_rows(self) -> Iterator[Row]:
        has_tabs, needed = self.separator == "\t", max(self.places) + 1
        for line, cells in self._split(self.separator):
            if len(cells) == 1 and len(words := cells[0].split()) == self.width:
                cells = words  # a line that was typed with spaces
            if any(cells[self.width :]):
                if not has_tabs or self.is_width_known or "" in cells[:needed]:
                    raise self._error(line, f"has {len(cells)} columns, not {self.width}")
            elif has_tabs and len(cells) < needed <= self.width:
                # Editors drop the tabs at a line's end, so its last cells are empty.
                if sum(map(bool, cells)) >= self.filled:
                    raise self._ambiguous(line, cells)
                cells += [""] * (needed - len(cells))
            yield line, cells

    def _is_padded_with_tabs(self) -> bool:
        """Whether rows differ in their count of tabs only so as to line up on the screen."""
        lines = [line for line in (self.header_line, *self.lines) if line]
        if self.separator != "\t" or len({line.rstrip().count("\t") for line in lines}) == 1:
            return False

        def starts(line: str, stop: int) -> list[int]:
            return [word.start() for word in _WORD.finditer(line.expandtabs(stop))]

        return any("\t\t" in line for line in lines) and any(
            all(starts(line, stop) == starts(lines[0], stop) for line in lines)
            for stop in _TAB_STOPS
        )

    def _spaced_rows(self) -> Iterator[Row]:
        counts = {len(cells) for _, cells in self._split(_SPACES)}
        width = max(counts, default=0)
        if self.is_width_known:
            width = sum(map(bool, self.header)) or self.width
            if self.header:
                self.places = [sum(map(bool, self.header[:place])) for place in self.places]
        if counts <= {width}:
            yield from self._split(_SPACES)
        elif aligned := self._fixed_width_rows(width):
            yield from aligned
        else:  # A row may still lack a remark at its end, if all its numbers are in their places.
            full = next((cells for _, cells in self._split(_SPACES) if len(cells) == width), [])
            for line, cells in self._split(_SPACES):
                if len(cells) != width and _number_places(cells) != _number_places(full):
                    raise self._ambiguous(line, cells)
                yield line, cells

    def _fixed_width_rows(self, width: int) -> list[Row]:
        """The rows, if all their words line up in `width` columns; otherwise none."""
        import pandas as pd

        numbers = [line for line, text in enumerate(self.lines, 1) if text]
        lines = [self.lines[line - 1].expandtabs() for line in numbers]
        if max(map(len, lines)) * len(lines) > _MAX_PADDING * sum(map(len, lines)):
            return []
        # The header shows where a column is that has no values, but it need not line up.
        header = self.header_line.replace("#", " ", 1).expandtabs()
        for above in ([], [header])[: 1 + bool(self.header)]:
            table = pd.read_fwf(
                io.StringIO("\n".join(above + lines)),
                header=None,
                infer_nrows=len(lines) + 1,
                dtype=str,
                na_filter=False,
            )
            rows = table.to_numpy()[len(above) :].tolist()
            is_aligned = table.shape[1] == width and len(rows) == len(lines)
            if is_aligned and not any(_SPACES in cell for cells in rows for cell in cells):
                return list(zip(numbers, rows, strict=True))
        return []

    def _split(self, separator: str) -> Iterator[Row]:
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


def _number_places(cells: list[str]) -> list[int]:
    return [
        place
        for place, cell in enumerate(cells)
        if _STARTS_LIKE_A_NUMBER.match(cell) or cell.lower() in MISSING
    ]


def _folded(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())
