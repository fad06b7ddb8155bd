"""An output folder: claiming it, and writing into it safely."""

import json
import math
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cache
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from agefl.scenario.experiment import SCENARIO_FILE, Experiment
from agefl.scenario.formats import FORMAT, migrated, require_readable
from agefl.scenario.values import Values, changed, dotted, parse_toml, user_path
from agefl_sim.errors import InputError, RunError

SUMMARY_FILE = "summary.json"
TRAINING_FILE = "training.csv"
LOG_FILE = "flower.log"
STATE_FOLDER = "state"
_LOCK_FILE = ".lock"
_LABEL_LENGTH = 48
_RESULTS = (".csv", ".safetensors")

Summary = dict[str, Any]
Out = str | os.PathLike[str] | None


@contextmanager
def claim(
    out: Out, command: str, inputs: Mapping[str, bytes], label: str = "", reuse: bool = False
) -> Iterator[Path]:
    """Lock a command's output folder, and write `inputs` into it.

    With no `out` it is a new one under `runs/`, named with `label`. With `reuse`, a folder that the
    same command started from the same settings is taken up as it is.
    """
    try:
        folder = _new_folder(label) if out is None else user_path(out)
        was_there = out is not None and folder.exists()
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / _LOCK_FILE)
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"--out {out}: another run is writing into this folder") from None
    except OSError as error:
        raise InputError(f"--out {out or 'runs'}: cannot write there: {error.strerror}") from None

    is_new = False
    try:
        is_new = _is_unused(folder)
        if not is_new:
            _require_same_start(folder, command, inputs, reuse)
        # The scenario comes first, so that a start that is cut short can be taken up again.
        for name in sorted(inputs, key=lambda name: name != SCENARIO_FILE):
            if command != "run" or not is_finished(folder):
                write(folder / name, inputs[name])
        yield folder
    except InputError:
        results = {
            path.relative_to(folder).as_posix()
            for path in folder.rglob("*")
            if path.suffix in _RESULTS
        }
        if is_new and results <= inputs.keys():  # Input that is refused at once leaves nothing.
            _empty(folder)
        raise
    except OSError as error:
        raise RunError(f"{error.filename or folder}: {error.strerror or error}") from None
    finally:
        lock.release()
        with suppress(OSError):
            (folder / _LOCK_FILE).unlink(missing_ok=True)
            if not was_there:
                folder.rmdir()  # only if it is empty


def newest_unfinished_run(inputs: Mapping[str, bytes], label: str) -> Path | None:
    """The newest folder under `runs/` with this label, if it is an unfinished run of `inputs`."""
    name = re.compile(rf"\d{{8}}-\d{{6}}-{re.escape(label[:_LABEL_LENGTH])}(-\d+)?")
    folders = [path for path in Path("runs").glob("*") if name.fullmatch(path.name)]
    if not folders or is_finished(newest := max(folders)):
        return None
    try:
        _require_same_start(newest, "run", inputs, reuse=True)
    except InputError:
        return None
    return newest


def write(path: Path, content: bytes) -> None:
    """Write a file so that it is either as it was or complete, whatever interrupts."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(content)
        partial.replace(path)
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with suppress(OSError):
            partial.unlink(missing_ok=True)


def write_all(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write files by their relative paths. A summary comes last, since it vouches for the rest."""
    for name in sorted(files, key=lambda name: name == SUMMARY_FILE):
        write(folder / name, files[name])


def write_summary(folder: Path, command: str, metrics: Summary) -> None:
    """Write `summary.json`, which marks a folder's tables as complete."""
    summary = {"format": FORMAT, "command": command, "versions": _versions()} | {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in metrics.items()
    }
    write(folder / SUMMARY_FILE, json.dumps(summary, indent=2).encode() + b"\n")


@cache
def _versions() -> dict[str, str]:
    return {name: version(name) for name in ("agefl", "flwr", "numpy", "torch")}


def is_finished(folder: Path) -> bool:
    """Whether a folder's command has reached its end."""
    return (folder / SUMMARY_FILE).is_file()


def read_summary(folder: Path) -> Summary:
    """A finished folder's `summary.json`."""
    path = folder / SUMMARY_FILE
    if not is_finished(folder):
        raise InputError(f"{folder}: holds no finished run, training or comparison")
    try:
        summary = json.loads(path.read_bytes())
        require_readable(summary["format"], path)
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path}: is damaged, or was not written by agefl") from None
    return summary


def _command_of(folder: Path, scenario: Values) -> str:
    """The command that started a folder. Until it ends, a reproduction looks like a comparison."""
    if is_finished(folder):
        return read_summary(folder)["command"]
    if "variants" in scenario:
        return "compare"
    return "train" if (folder / TRAINING_FILE).exists() else "run"


def _new_folder(label: str) -> Path:
    stem = f"{datetime.now():%Y%m%d-%H%M%S}-{label[:_LABEL_LENGTH]}"
    Path("runs").mkdir(exist_ok=True)
    for attempt in count(1):
        folder = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


def _is_unused(folder: Path) -> bool:
    return all(path.name == _LOCK_FILE or path.match(".*.partial") for path in folder.iterdir())


def _require_same_start(
    folder: Path, command: str, inputs: Mapping[str, bytes], reuse: bool
) -> None:
    path = folder / SCENARIO_FILE
    if not path.is_file():
        raise InputError(f"--out {folder}: is not empty; name a new or empty folder")
    if not reuse:
        is_a_run = not any((folder / name).exists() for name in (TRAINING_FILE, "runs", "policies"))
        hint = ", or add --resume to `agefl run`" if is_a_run and not is_finished(folder) else ""
        raise InputError(f"--out {folder}: already holds a run; name another folder{hint}")
    old, new = (
        migrated(parse_toml(text.decode(errors="replace"), path), path)[0]
        for text in (path.read_bytes(), inputs[SCENARIO_FILE])
    )
    # A training in a comparison may have been stopped before it wrote anything of its own.
    also = {"reproduce": "compare", "train": "run"}.get(command)
    if (started_by := _command_of(folder, old)) not in (command, also):
        raise InputError(
            f"--out {folder}: holds the results of another command, `agefl {started_by}`"
        )
    # A comparison may be repeated with other variants, and does again the runs whose files changed.
    old, new = (_with_defaults(changed(scenario, {"variants": None})) for scenario in (old, new))
    for key in sorted(old.keys() | new.keys()):
        if old.get(key) != new.get(key):
            change = f"{key} was {old.get(key)!r:.60} and is now {new.get(key)!r:.60}"
            raise InputError(f"--out {folder}: was started with other settings: {change}")
    for name in inputs.keys() - {SCENARIO_FILE} if command == "run" else ():
        if (folder / name).exists() and (folder / name).read_bytes() != inputs[name]:
            raise InputError(f"--out {folder}: was started with another {name}")


def _with_defaults(values: Values) -> Values:
    """Every setting by its dotted key. A folder lacks the keys that a later release added."""
    return dotted(Experiment(values, ()).scenario.model_dump(exclude_none=True))


def _empty(folder: Path) -> None:
    for path in folder.iterdir():
        if path.is_dir():
            shutil.rmtree(path)
        elif path.name != _LOCK_FILE:
            path.unlink()
