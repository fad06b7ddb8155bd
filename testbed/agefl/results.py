"""What the API returns: a finished folder, whose tables are read when they are asked for."""

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from numpy.typing import NDArray

from agefl.runfolder.csv_files import read_csv
from agefl.runfolder.folder import Summary, read_summary
from agefl.scenario.arguments import objects_by_key
from agefl.scenario.experiment import MAX_SCENARIO_MEGABYTES, SCENARIO_FILE
from agefl.scenario.values import Values, parse_toml, read_text

if TYPE_CHECKING:
    from torch import nn

    from agefl.build.trained_model import TrainedModel


class Results:
    """A finished run, training, comparison or reproduction, whose files are read on first use.

    Each CSV file in the folder is an attribute: `rounds.csv` is the DataFrame `results.rounds`.

    `model()` gives a run's final model as a torch module. It scales pixels that are given as whole
    numbers by itself. `predict(inputs)` takes a batch of samples as the data set holds them, and
    gives an array of their classes or values, or with `scores=True` the model's outputs. Both read
    the run's data set again, and run the code of its plug-ins.

    Args:
        folder: The folder's path.
        **plugins: For `model` and `predict`, any objects that were passed to `run`.

    Attributes:
        folder: The folder's path.
        summary: The content of `summary.json`.
        settings: The content of `scenario.toml`.
        tables: The names of the tables. `head(table, rows)` reads only the start of one.

    Raises:
        InputError: On reading a file that is missing, damaged or from a later release.
    """

    def __init__(self, folder: str | os.PathLike[str], **plugins: Any) -> None:
        self.folder, self._objects = Path(folder), objects_by_key(plugins)

    def __repr__(self) -> str:
        return f"Results({str(self.folder)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Results) and self.folder == other.folder

    def __hash__(self) -> int:
        return hash(self.folder)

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

    def model(self) -> "nn.Module":
        """A new copy of the final model, on the CPU and in evaluation mode."""
        return self._trained.module()

    def predict(self, inputs: Any, *, scores: bool = False) -> NDArray[Any]:
        """The final model's predictions for a batch of samples, or its outputs."""
        return self._trained.predict(inputs, scores)

    @cached_property
    def _trained(self) -> "TrainedModel":
        from agefl.build.trained_model import TrainedModel  # torch is slow to load

        return TrainedModel(self.folder, self._objects)

    def __getattr__(self, table: str) -> pd.DataFrame:
        if table.startswith("_") or table == "folder" or table not in self.tables:
            raise AttributeError(f"there is no {table}.csv")
        return vars(self).setdefault(table, read_csv(self.folder / f"{table}.csv"))
