"""Which of an app's metrics are its accuracy and its loss."""

import math
import re
import warnings
from collections.abc import Mapping

from agefl.runfolder.run_tables import ModelTest
from agefl.scenario.app_project import App
from agefl_sim.errors import InputError, Note

_PATTERNS = {
    "accuracy": re.compile(r"(?<![a-z])acc(?![a-z])|accuracy", re.IGNORECASE),
    "loss": re.compile("loss", re.IGNORECASE),
}
_PLACE_IN_A_LIST = re.compile(r"_\d+$")


class Scores:
    """Reads each round's metrics under the same names, and on the same scale."""

    def __init__(self, settings: App) -> None:
        given = {"accuracy": settings.accuracy, "loss": settings.loss}
        self.names = {kind: name for kind, name in given.items() if name}
        self.is_in_percent = settings.percent
        self.latest: dict[str, float] = {}
        """The last value of each metric. An app need not test in every round."""
        self.untrained: dict[str, float] = {}

    def begin(self, metrics: Mapping[str, float]) -> None:
        """Take in the app's test of its untrained model, which is empty if it makes none."""
        self.untrained = dict(metrics)
        self._choose_names(metrics)

    def _choose_names(self, metrics: Mapping[str, float]) -> None:
        """Take the names that are still open from these metrics, if they have any that fit."""
        for kind in _PATTERNS:
            if kind not in self.names and (name := likeliest_name(kind, metrics)):
                self.names[kind] = name

    def of_a_round(self, *sources: Mapping[str, float]) -> ModelTest:
        """A round's test. Of several sources of metrics, the first to have a name is preferred."""
        for source in sources:
            self._choose_names(source)
        metrics = {name: value for each in sources for name, value in each.items()}
        self.latest |= metrics
        self._check_the_scale(self._value("accuracy", metrics))
        return self._as_test(metrics, shown_once=[k for k, v in self.names.items() if k == v])

    def initial(self) -> ModelTest:
        """The test of the untrained model, under the names and on the scale of the later ones."""
        return self._as_test(self.untrained, shown_once=list(self.names.values()))

    def final(self) -> ModelTest:
        """The last value of everything, for the summary."""
        for kind, name in self.names.items():
            if name not in self.latest:
                known = ", ".join(self.latest) or "none"
                note = f"app.{kind}: no test gave a metric {name}; the app's are {known}"
                warnings.warn(note, Note, stacklevel=1)
        return self._as_test(self.latest, shown_once=list(self.names.values()))

    def _as_test(self, metrics: Mapping[str, float], shown_once: list[str]) -> ModelTest:
        return ModelTest(
            accuracy=self._value("accuracy", metrics) / (100 if self.is_in_percent else 1),
            loss=self._value("loss", metrics),
            metrics={name: each for name, each in metrics.items() if name not in shown_once},
        )

    def _value(self, kind: str, metrics: Mapping[str, float]) -> float:
        return metrics.get(self.names.get(kind, ""), math.nan)

    def _check_the_scale(self, accuracy: float) -> None:
        """The first value decides, since the rows of earlier rounds are already written."""
        if self.is_in_percent is None and not math.isnan(accuracy):
            self.is_in_percent = accuracy > 1
        if accuracy > (100 if self.is_in_percent else 1):
            raise InputError(
                f"the app's {self.names['accuracy']} has reached {accuracy:g}. If it is a "
                "percentage, set app.percent = true; if it is no accuracy, set app.accuracy"
            )


def likeliest_name(kind: str, metrics: Mapping[str, float]) -> str | None:
    """The shortest name that speaks of a `kind`. Those of training, and of lists, come last."""
    return min(
        filter(_PATTERNS[kind].search, metrics),
        key=lambda name: (bool(_PLACE_IN_A_LIST.search(name)), "train" in name.lower(), len(name)),
        default=None,
    )
