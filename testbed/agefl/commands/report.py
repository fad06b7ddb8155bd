"""`agefl report`."""

import os

from agefl.reports import draw
from agefl.results import Results
from agefl.scenario.values import user_path
from agefl_sim.errors import InputError


def report(folder: str | os.PathLike[str]) -> Results:
    """Draw a folder's `report.html`, `figures/` and `tables/` again from its tables.

    Args:
        folder: That of a finished run, training, comparison or reproduction.

    Returns:
        The folder and its tables.

    Raises:
        InputError: If the folder is unfinished, damaged or from a later release.
    """
    try:
        return draw(user_path(folder))
    except (LookupError, AttributeError, TypeError, ValueError) as error:
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"{folder}: its summary or tables are damaged ({cause})") from None
