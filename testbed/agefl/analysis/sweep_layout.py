"""How the labels of a comparison are arranged: along which setting, and in which groups."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from typing import Any

import pandas as pd

from agefl.analysis.defaults import NO_VARIANT


class SweepLayout:
    """The settings that tell the labels of a comparison apart.

    Args:
        runs: The rows of `results.csv`.
        varied: The varied keys.

    Attributes:
        keys: `variant`, if the scenario has variants, and the varied keys.
        settings: For each label, its value of each key that applies to it.
        axis: The numeric key with the most values, against which figures are drawn, if any.
    """

    def __init__(self, runs: pd.DataFrame, varied: Sequence[str]) -> None:
        points = runs.drop_duplicates("label")
        is_unnamed = bool(varied) and (points["variant"] == NO_VARIANT).all()
        self.keys = [*varied] if is_unnamed else ["variant", *varied]
        self.settings: dict[str, dict[str, Any]] = {
            point["label"]: {key: point[key] for key in self.keys if pd.notna(point[key])}
            for point in points[["label", *self.keys]].to_dict("records")
        }
        self._values = {key: points[key].dropna().unique().tolist() for key in self.keys}
        numeric = [k for k in varied if points[k].dtype.kind in "if" and len(self._values[k]) > 1]
        self.axis = max(numeric, key=lambda key: len(self._values[key]), default=None)

    def lines(self) -> list[list[str]]:
        """The labels in groups that differ only along the axis."""
        lines = defaultdict(list)
        for label, settings in self.settings.items():
            lines[tuple(item for item in settings.items() if item[0] != self.axis)].append(label)
        return list(lines.values())

    def rivals(self) -> list[tuple[dict[str, Any], list[str]]]:
        """Groups of labels that compete, each after the varied values that its labels share.

        Variants compete at the same varied values. Without variants, the values of other keys
        compete at each point of the axis. A label to which a key does not apply is in the group
        of each of that key's values.
        """
        if len(self._values.get("variant", ())) > 1:
            shared = [key for key in self.keys if key != "variant"]
        else:
            shared = [self.axis] if self.axis and len(self.lines()) > 1 else []
        groups: dict[tuple[Any, ...], list[str]] = {
            values: [] for values in product(*(self._values[key] for key in shared))
        }
        for label, own in self.settings.items():
            for values in product(*([own[k]] if k in own else self._values[k] for k in shared)):
                groups[values].append(label)
        return [(dict(zip(shared, at, strict=True)), labels) for at, labels in groups.items()]
