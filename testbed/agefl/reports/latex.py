"""Tables as LaTeX, for the booktabs package."""

from collections.abc import Iterable

import pandas as pd

# pandas' own `to_latex` escapes only the first two groups.
# A `[` or `*` would be read as a part of `\\`.
_ESCAPES = str.maketrans(
    {mark: "\\" + mark for mark in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
    | {"±": r"$\pm$", "−": "$-$", "\n": " ", "\r": " "}
)


def to_latex(text: pd.DataFrame, numeric: list[bool], notice: str = "") -> str:
    """A `tabular` of cells that are already text, with any `notice` in a last row."""

    def row(cells: Iterable[str]) -> str:
        return " & ".join(cell.translate(_ESCAPES) for cell in cells) + r" \\"

    alignment = "".join("r" if is_number else "l" for is_number in numeric)
    head = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", row(text.columns), r"\midrule"]
    body = list(map(row, text.to_numpy()))
    if notice:
        body.append(rf"\multicolumn{{{len(numeric)}}}{{l}}{{{notice.translate(_ESCAPES)}}} \\")
    return "\n".join([*head, *body, r"\bottomrule", r"\end{tabular}", ""])
