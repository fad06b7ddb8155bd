"""`agefl report`."""

import os

from agefl.reports import draw
from agefl.reports.options import FigureOptions
from agefl.results import Results
from agefl.scenario.values import user_path
from agefl_sim.errors import InputError


def report(
    folder: str | os.PathLike[str], *, band: str | None = None, width: str = "column"
) -> Results:
    """Draw a folder's `report.html`, `figures/` and `tables/` again from its tables.

    Args:
        folder: That of a finished run, training, comparison or reproduction.
        band: The spread over seeds in figures: "ci" for 95% intervals, "sd" for one standard
            deviation, or "none". By default, curves get "sd" and points get "ci".
        width: "column" for figures that are 3.5 inches wide, or "page" for 7.16 inches.

    Returns:
        The folder and its tables.

    Raises:
        InputError: If an argument is wrong, or the folder is unfinished, damaged or from a later
            release.
    """
    try:
        return draw(user_path(folder), FigureOptions(band, width))
    except (LookupError, AttributeError, TypeError, ValueError) as error:
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"{folder}: its summary or tables are damaged ({cause})") from None
