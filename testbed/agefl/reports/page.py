"""The page that holds a report, and the files that are saved beside it."""

import base64
import io
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.style

from agefl.reports.chart import Chart
from agefl.reports.formatting import first_of
from agefl.reports.headline import headline
from agefl.reports.latex import to_latex
from agefl.reports.options import WIDTHS_IN, FigureOptions
from agefl.reports.style import matplotlib_settings
from agefl.reports.table import Table
from agefl.results import Results
from agefl.runfolder.csv_files import to_csv
from agefl.runfolder.folder import write

_ROWS_ON_THE_PAGE = 60
_MAX_NAME_LENGTH = 80
_TITLES = {"run": "Run", "train": "Training", "compare": "Comparison", "reproduce": "Reproduction"}
_LINKED_FILE = re.compile(rb'<a href="((?:figures|tables)/[\w.-]+\.(?:pdf|csv|tex))">')


@dataclass
class Page:
    """Figures and tables, in the order in which they are added. `say` is told each one's title."""

    folder: Path
    options: FigureOptions = field(default_factory=FigureOptions)
    say: Callable[[str], None] = lambda title: None
    sections: list[dict[str, Any]] = field(default_factory=list)

    def figure(self, name: str, title: str, caption: str, chart: Chart) -> None:
        """Add a figure, and save it as `figures/NAME.pdf`, with its values in `NAME.csv`."""
        self.say(title)
        name, pdf, svg = self._file_name(name), io.BytesIO(), io.BytesIO()
        figure = chart.finished(WIDTHS_IN[self.options.width])
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        figure.savefig(svg, format="svg", metadata={"Date": None})
        write(self.folder / "figures" / f"{name}.pdf", pdf.getvalue())
        write(self.folder / "figures" / f"{name}.csv", to_csv(chart.drawn()))
        image = base64.b64encode(svg.getvalue()).decode()
        self.sections.append({"name": name, "title": title, "caption": caption, "image": image})

    def table(self, name: str, title: str, caption: str, table: Table) -> None:
        """Add a table, and save it whole as `tables/NAME.csv`, and as `tables/NAME.tex`."""
        write(self.folder / "tables" / f"{name}.csv", to_csv(table.values))
        write(self.folder / "tables" / f"{name}.tex", to_latex(table).encode())
        caption += first_of(_ROWS_ON_THE_PAGE, table.total_rows, "rows")
        shown = {"table": table, "rows": range(min(len(table.rows), _ROWS_ON_THE_PAGE))}
        self.sections.append({"name": name, "title": title, "caption": caption, **shown})

    def _file_name(self, name: str) -> str:
        """A name that no other figure has, and that is safe even if a user's metric is in it."""
        name = re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:_MAX_NAME_LENGTH]
        taken = {section["name"].lower() for section in self.sections if "image" in section}
        names = (f"{name}-{number}" if number > 1 else name for number in count(1))
        return next(each for each in names if each.lower() not in taken)


@contextmanager
def page_of(results: Results, options: FigureOptions, say: Callable[[str], None]) -> Iterator[Page]:
    """A page to fill, which is then written as `report.html`."""
    page, lead = Page(results.folder, options, say), headline(results)
    with matplotlib.style.context(["default", matplotlib_settings()]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser has its own fonts.
        yield page
    source = (Path(__file__).parent / "page.html").read_text(encoding="utf-8")
    html = jinja2.Template(source, autoescape=True).render(
        title=f"{_TITLES[results.summary['command']]}: {results.folder.resolve().name}",
        lead=lead,
        sections=page.sections,
        width=options.width,
        versions=results.summary["versions"],
    )
    _replace_the_report(results.folder, html.encode(errors="replace"))


def _replace_the_report(folder: Path, html: bytes) -> None:
    """Files that only the last report had are removed, or they could pass for this one's."""
    path = folder / "report.html"
    earlier = set(_LINKED_FILE.findall(path.read_bytes())) if path.is_file() else set()
    write(path, html)
    for name in earlier - set(_LINKED_FILE.findall(html)):
        with suppress(OSError):
            (folder / name.decode()).unlink()
