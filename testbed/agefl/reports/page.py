"""The page that holds a report, and the files that are saved beside it."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.style
import pandas as pd

from agefl.reports.chart import STYLE, Chart
from agefl.reports.formatting import as_text, first_of
from agefl.reports.headline import headline
from agefl.reports.latex import to_latex
from agefl.results import Results
from agefl.runfolder.csv_files import to_csv
from agefl.runfolder.folder import write

_ROWS_ON_THE_PAGE = 60
_ROWS_IN_LATEX = 1000
_TITLES = {"run": "Run", "train": "Training", "compare": "Comparison", "reproduce": "Reproduction"}


@dataclass
class Page:
    """Figures and tables, in the order in which they are added."""

    folder: Path
    sections: list[dict[str, Any]] = field(default_factory=list)

    def figure(self, name: str, title: str, caption: str, chart: Chart) -> None:
        """Add a figure, and save it as `figures/NAME.pdf`."""
        figure, pdf, svg = chart.finished(), io.BytesIO(), io.BytesIO()
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        figure.savefig(svg, format="svg", metadata={"Date": None})
        write(self.folder / "figures" / f"{name}.pdf", pdf.getvalue())
        image = base64.b64encode(svg.getvalue()).decode()
        self.sections.append({"name": name, "title": title, "caption": caption, "image": image})

    def table(self, name: str, title: str, caption: str, table: pd.DataFrame) -> None:
        """Add a table, and save it whole as `tables/NAME.csv`, and as `tables/NAME.tex`."""
        text = as_text(table.head(_ROWS_IN_LATEX))
        numeric = [pd.api.types.is_numeric_dtype(table[column]) for column in text.columns]
        write(self.folder / "tables" / f"{name}.csv", to_csv(table))
        latex = to_latex(text, numeric, first_of(_ROWS_IN_LATEX, len(table), "rows").strip())
        write(self.folder / "tables" / f"{name}.tex", latex.encode())
        caption += first_of(_ROWS_ON_THE_PAGE, len(table), "rows")
        shown = {
            "columns": list(text.columns),
            "numeric": numeric,
            "rows": text.head(_ROWS_ON_THE_PAGE).to_numpy(),
        }
        self.sections.append({"name": name, "title": title, "caption": caption, **shown})


@contextmanager
def page_of(results: Results) -> Iterator[Page]:
    """A page to fill, which is then written as `report.html`."""
    page, lead = Page(results.folder), headline(results)
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser has its own fonts.
        yield page
    source = (Path(__file__).parent / "page.html").read_text(encoding="utf-8")
    title = f"{_TITLES[results.summary['command']]}: {results.folder.resolve().name}"
    html = jinja2.Template(source, autoescape=True).render(
        title=title, lead=lead, sections=page.sections, versions=results.summary["versions"]
    )
    write(results.folder / "report.html", html.encode(errors="replace"))
