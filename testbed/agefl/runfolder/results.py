"""What the API returns: a finished folder, whose tables are read when they are asked for."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from agefl.runfolder.csv_files import read_csv
from agefl.runfolder.folder import Summary, read_summary
from agefl.scenario.experiment import MAX_SCENARIO_MEGABYTES, SCENARIO_FILE
from agefl.scenario.values import Values, parse_toml, read_text


@dataclass(frozen=True)
class Results:
    """A finished run, training, comparison or reproduction, whose files are read on first use.

    Each CSV file in the folder is an attribute: `rounds.csv` is the DataFrame `results.rounds`.

    Attributes:
        folder: The folder's path.
        summary: The content of `summary.json`.
        settings: The content of `scenario.toml`.
        tables: The names of the tables. `head(table, rows)` reads only the start of one.

    Raises:
        InputError: On reading a file that is missing, damaged or from a later release.
    """

    folder: Path

    def __post_init__(self) -> None:
        vars(self)["folder"] = Path(self.folder)  # Callers may give it as text.

    @cached_property
    def summary(self) -> Summary:
        """The content of `summary.json`."""
        return read_summary(self.folder)

    @cached_property
    def settings(self) -> Values:
        """The content of `scenario.toml`."""
        path = self.folder / SCENARIO_FILE
        return parse_toml(read_text(path, 4 * MAX_SCENARIO_MEGABYTES), path)

    @property
    def tables(self) -> list[str]:
        """The names of the tables."""
        return sorted(path.stem for path in self.folder.glob("*.csv"))

    def head(self, table: str, rows: int) -> pd.DataFrame:
        """The first rows of a table that may be too long to read whole."""
        return read_csv(self.folder / f"{table}.csv", rows)

    def __getattr__(self, table: str) -> pd.DataFrame:
        if table.startswith("_") or table == "folder" or table not in self.tables:
            raise AttributeError(f"there is no {table}.csv")
        return vars(self).setdefault(table, read_csv(self.folder / f"{table}.csv"))
