"""An experiment as a set of files that is complete anywhere, apart from its data set."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from agefl.scenario.experiment import SCENARIO_FILE, Experiment
from agefl.scenario.formats import FORMAT
from agefl.scenario.traces import MAX_TRACE_MEGABYTES
from agefl.scenario.values import read_text
from agefl_scheduler.policy import policy_file
from agefl_sim.errors import InputError

Files = dict[str, bytes]
"""Contents, by relative path."""
INPUTS = "inputs/"
"""The folder of the policy and the traces."""
_POLICY = INPUTS + "policy.safetensors"
_AVAILABILITY = INPUTS + "availability.txt"


def pack(experiment: Experiment, variants: bool = False) -> Files:
    """`scenario.toml` with every setting, and the policy, traces, modules and app that it names."""
    values: dict[str, Any] = {"format": FORMAT} | experiment.scenario.model_dump(
        exclude_none=True, exclude=None if variants else {"variants"}
    )
    files = {name: each.source for name, each in experiment.modules.items() if each.travels}
    if experiment.app:
        files |= experiment.app.files
        values["app"].setdefault("copied_from", values["app"]["path"])
        values["app"]["path"] = "."
    named = named_files(experiment)
    for name, path in named.items():
        if name != _POLICY:
            read_text(path, MAX_TRACE_MEGABYTES)  # refuses what is no trace
        files[name] = path.read_bytes()
    if named.pop(_POLICY, None):
        values["scheduler"]["policy"] = _POLICY
    if named.pop(_AVAILABILITY, None):
        values["traces"]["availability"] = _AVAILABILITY
    if named:
        values["traces"]["files"] = list(named)
    try:
        return files | {SCENARIO_FILE: tomli_w.dumps(values).encode()}
    except (TypeError, UnicodeEncodeError) as error:
        raise InputError(f"settings must be plain TOML values: {error}") from None


def named_files(experiment: Experiment) -> dict[str, Path]:
    """The policy and the traces, by the names of their copies."""
    scenario = experiment.scenario
    files = {}
    if traces := getattr(scenario, "traces", None):
        files = {f"{INPUTS}trace-{n}.txt": Path(file) for n, file in enumerate(traces.files or ())}
        files |= {_AVAILABILITY: Path(traces.availability)} if traces.availability else {}
    policy = scenario.scheduler.policy
    return files | ({_POLICY: policy_file(policy)} if policy else {})


def unpack(files: Mapping[str, bytes], folder: Path) -> None:
    """Write files into a folder."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def files_in(folder: Path) -> Files:
    """The inverse of `unpack`."""
    files = (
        path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts
    )
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
