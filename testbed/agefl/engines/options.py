"""Where a run's clients are to run."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from agefl.engines.addresses import parse_address
from agefl.scenario.experiment import Experiment
from agefl_sim.errors import InputError

ENGINES = ("local", "ray", "superlink")


@dataclass(frozen=True)
class EngineOptions:
    """The arguments of `agefl run` with these names. None stands for one that was not given."""

    engine: str
    connection: str | None = None
    listen: str | None = None
    keys: Path | None = None
    workers: int | None = None

    def check(self, experiment: Experiment) -> None:
        """Refuse options that do not go together, or do not suit the experiment."""
        if self.engine not in ENGINES:
            raise InputError(f"--engine: must be one of {', '.join(ENGINES)}, not {self.engine!r}")
        if (self.connection or self.listen) and self.engine != "superlink":
            option = "--connection" if self.connection else "--listen"
            raise InputError(f"{option}: needs --engine superlink")
        if self.connection and self.listen:
            raise InputError("--listen: starts a SuperLink, so it does not go with --connection")
        if self.keys and not self.listen:
            raise InputError(
                "--keys: protects the SuperLink that --listen starts, so it needs that"
            )
        if self.listen:
            parse_address("--listen", self.listen)
        if self.engine == "local":
            if experiment.app and (self.workers or 1) > 1:
                raise InputError(
                    "--workers: an app's code may not be safe in threads, so its clients take "
                    "turns on the local engine; add --engine ray to run them side by side"
                )
            return
        if experiment.objects:
            key = next(iter(experiment.objects))
            raise InputError(
                f'{key}: an object cannot travel to {self.engine}; name it as "module:Name"'
            )
        if getattr(experiment.scenario, "timing_only", True):
            raise InputError(
                f"--engine {self.engine}: this run trains no clients, so use the local engine"
            )

    def command_to_resume(self, folder: Path) -> str:
        """The command that carries on a run in the same place."""
        options = (
            {"out": folder} | vars(self) | ({"engine": None} if self.engine == "local" else {})
        )
        words = (word for name, value in options.items() if value for word in (f"--{name}", value))
        return shlex.join(["agefl", "run", "--resume", *map(str, words)])
