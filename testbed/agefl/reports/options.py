"""The choices of `agefl report`. This module loads nothing heavy, so that a refusal is quick."""

from dataclasses import dataclass

from agefl_sim.errors import InputError

BANDS = {"ci": "95% confidence intervals", "sd": "one standard deviation each way", "none": ""}
WIDTHS_IN = {"column": 3.5, "page": 7.16}
"""One and two columns of an IEEE journal."""


@dataclass(frozen=True)
class FigureOptions:
    """How figures are drawn.

    Attributes:
        band: The spread over seeds that is shown, one of `BANDS`. By default, curves get the
            standard deviation, since the 95% interval of three seeds is 2.5 times as wide, and
            points get the 95% interval, as in the tables.
        width: One of `WIDTHS_IN`.
    """

    band: str | None = None
    width: str = "column"

    def __post_init__(self) -> None:
        if self.band not in (None, *BANDS):
            raise InputError(f"--band: must be ci, sd or none, not {self.band!r:.60}")
        if self.width not in (*WIDTHS_IN,):
            raise InputError(f"--width: must be column or page, not {self.width!r:.60}")

    @property
    def around_curves(self) -> str:
        """The band around a curve."""
        return self.band or "sd"

    @property
    def around_points(self) -> str:
        """The error bar around a point."""
        return self.band or "ci"
