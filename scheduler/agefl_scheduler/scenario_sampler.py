"""The draws from which random training networks and cells are made."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class ScenarioSampler:
    """Draws plain Python values, ready for a settings class."""

    generator: np.random.Generator

    def between(self, low: float, high: float, size: int | None = None) -> Any:
        """A number, or a list of them, uniform on a logarithmic scale."""
        return np.exp(self.generator.uniform(np.log(low), np.log(high), size)).tolist()

    def usually(self, usual: Any, other: Any, odds: float = 0.5) -> Any:
        """`usual` with probability `odds`, or else `other`."""
        return usual if self.generator.random() < odds else other
