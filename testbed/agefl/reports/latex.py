"""Tables as LaTeX, for the booktabs package."""

import textwrap
import unicodedata
from collections.abc import Sequence

from agefl.reports.formatting import first_of
from agefl.reports.table import MAX_ROWS, Column, Table

_GREEK = {
    chr(code): rf"$\{unicodedata.name(chr(code)).split()[-1].lower().replace('lamda', 'lambda')}$"
    for code in range(ord("α"), ord("ω") + 1)
} | {"ο": "o", "Δ": r"$\Delta$", "Σ": r"$\Sigma$", "Ω": r"$\Omega$", "µ": r"$\mu$"}
_SYMBOLS = {"±": r"\pm", "−": "-", "×": r"\times", "∞": r"\infty", "≤": r"\leq", "≥": r"\geq"}
_SYMBOLS |= {"°": r"^\circ", "⁻": "^-"} | {each: f"^{n}" for n, each in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")}
# pandas' own `to_latex` escapes only the first two groups.
_ESCAPES = str.maketrans(
    {mark: "\\" + mark for mark in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | dict.fromkeys(map(chr, range(ord(" "))), " ")
    | {symbol: f"${command}$" for symbol, command in _SYMBOLS.items()}
    | _GREEK
)
_HEADING_CHARACTERS = 11
"""A heading is broken into lines only if it is longer than this, and than its column's cells."""
_PARAGRAPH_CHARACTERS = 40
"""A column of text with a longer cell is set as paragraphs, so that the table fits a page."""
_PARAGRAPH_COLUMN = r"p{0.3\linewidth}"


def to_latex(table: Table) -> str:
    """A `tabular`, whose last row says so if it holds only a part of the table."""
    columns = table.columns
    lines = [rf"\begin{{tabular}}{{{''.join(map(_alignment, columns))}}}", r"\toprule"]
    lines += [" & ".join(map(_heading, columns)) + r" \\", r"\midrule"]
    for row in range(len(table.rows)):
        if row in table.group_starts:
            lines.append(r"\midrule")
        lines.append(" & ".join(_cell(column, row) for column in columns) + r" \\")
    if notice := first_of(MAX_ROWS, table.total_rows, "rows").strip():
        lines.append(_across(columns, notice))
    lines.append(r"\bottomrule")
    if table.footer:
        lines.append(_across(columns, table.footer))
    return "\n".join([*lines, r"\end{tabular}", ""])


def _across(columns: Sequence[Column], text: str) -> str:
    return rf"\multicolumn{{{len(columns)}}}{{l}}{{{_escaped(text)}}} \\"


def _escaped(text: str) -> str:
    """A leading `[` or `*` would be read as a part of the `\\\\` that ends the line before."""
    return "{}" * text.lstrip().startswith(("[", "*")) + text.translate(_ESCAPES)


def _alignment(column: Column) -> str:
    if column.is_numeric:
        return "r"
    return _PARAGRAPH_COLUMN if _widest(column) > _PARAGRAPH_CHARACTERS else "l"


def _widest(column: Column) -> int:
    return max(map(len, column.cells), default=0)


def _heading(column: Column) -> str:
    room = max(_HEADING_CHARACTERS, _widest(column))
    lines = textwrap.wrap(column.heading, room, break_long_words=False)
    text = r"\\".join(map(_escaped, lines))
    if len(lines) < 2:
        return text
    side = "r" if column.is_numeric else "l"
    return rf"\begin{{tabular}}[b]{{@{{}}{side}@{{}}}}{text}\end{{tabular}}"


def _cell(column: Column, row: int) -> str:
    text = column.cells[row]
    text = _escaped(text.replace("-", "−") if column.is_numeric else text)
    return rf"\textbf{{{text}}}" if row in column.bold else text
