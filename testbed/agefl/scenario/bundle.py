"""An experiment as a set of files that is complete anywhere, apart from its data set."""

from collections.abc import Mapping
from pathlib import Path

import tomli_w

from agefl.scenario.experiment import Experiment
from agefl.scenario.modules import own_modules
from agefl.scenario.traces import MAX_TRACE_MEGABYTES
from agefl.scenario.values import read_text
from agefl_scheduler.policy import policy_file
from agefl_sim.errors import InputError

SCENARIO_FILE = "scenario.toml"
Files = dict[str, bytes]
"""Contents, by relative path."""


def pack(experiment: Experiment, variants: bool = False) -> Files:
    """`scenario.toml` with every setting, and the policy, traces and modules that it names."""
    values = experiment.scenario.model_dump(
        exclude_none=True, exclude=None if variants else {"variants"}
    )
    files = own_modules(experiment)
    if policy := values["scheduler"].get("policy"):
        values["scheduler"]["policy"] = "inputs/policy.safetensors"
        files["inputs/policy.safetensors"] = policy_file(policy).read_bytes()
    for index, trace in enumerate(values.get("traces", {}).get("files", ())):
        values["traces"]["files"][index] = name = f"inputs/trace-{index}.txt"
        files[name] = read_text(Path(trace), MAX_TRACE_MEGABYTES).encode()
    try:
        return files | {SCENARIO_FILE: tomli_w.dumps(values).encode()}
    except (TypeError, UnicodeEncodeError) as error:
        raise InputError(f"settings must be plain TOML values: {error}") from None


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
