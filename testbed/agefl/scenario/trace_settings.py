"""The settings of `[traces]`. docs/settings.md gives each one's meaning."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from agefl_sim.settings import KeyedError, Settings

Column = Annotated[int, Field(ge=0)] | str


class Traces(Settings):
    """Measured channels. Each key names a unit, and its value a column."""

    files: Annotated[list[str], Field(min_length=1)]
    format: Literal["table", "mahimahi"] = "table"
    time_s: Column | None = None
    time_ms: Column | None = None
    time_format: str | None = None
    rate_mbps: Column | None = None
    rate_kbps: Column | None = None
    rate_bps: Column | None = None
    snr_db: Column | None = None

    def given(self, *prefixes: str) -> list[str]:
        """The keys that are set, among those that start with `prefixes`."""
        return [key for key, value in self if key.startswith(prefixes) and value is not None]

    @model_validator(mode="after")
    def _names_its_columns(self) -> Self:
        times, values = self.given("time_s", "time_ms"), self.given("rate", "snr")
        if self.format == "mahimahi":
            if times or values:
                raise KeyedError((times + values)[0], "a mahimahi file has no columns to name")
        elif len(times) != 1:
            raise KeyedError("time_s", "give exactly one of time_s and time_ms")
        elif len(values) != 1:
            raise KeyedError("snr_db", "give exactly one of snr_db, rate_mbps, rate_kbps, rate_bps")
        return self
