"""Reports: a folder's results as a web page, PDF figures and LaTeX tables."""

from importlib import import_module
from pathlib import Path

from agefl.analysis.completeness import require_whole_tables
from agefl.progress import working_on
from agefl.reports.options import FigureOptions
from agefl.results import Results

_MODULES = {"run": "run", "train": "training", "compare": "comparison", "reproduce": "papers"}


def draw(folder: Path, options: FigureOptions | None = None, progress: bool = False) -> Results:
    """Write a finished folder's `report.html`, `figures/` and `tables/`."""
    results = Results(folder)
    require_whole_tables(results)
    module = _MODULES[results.summary["command"]]
    with working_on("Drawing the report", progress) as say:
        say("starting")
        from agefl.reports.page import page_of  # matplotlib is slow to load

        with page_of(results, options or FigureOptions(), say) as page:
            import_module(f"{__name__}.{module}").fill(page, results)
    return Results(folder)
