"""Which of the user's files a run read, so that its results are not reused after they change.

Python's audit hooks report every file that Python code opens and every folder that it lists. A
library that opens files from C or Rust, such as h5py, is not reported. So any file whose name
stands in the settings or in a plug-in's source counts as read too, unless it changes during the
run, which shows it to be the run's own output.
"""

import hashlib
import json
import os
import re
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any, Self

from agefl.runfolder.folder import write
from agefl.scenario.bundle import named_files
from agefl.scenario.experiment import Experiment, is_npz
from agefl.scenario.modules import is_installed, quoted_in

RECORD_FILE = "inputs/opened.json"
_FILE_NAME = re.compile(r"[\w./-]*\w\.[A-Za-z]\w{0,11}")
_SYSTEM_FOLDERS = ("/proc/", "/sys/", "/etc/")
_NEVER_INPUT = ("__pycache__", "runs")

Digests = dict[str, str | None]
"""By path, spelt as it was opened. None stands for a file that was looked for and not found."""


class OpenedFiles:
    """The files and folders that one run has read so far."""

    def __init__(self, experiment: Experiment, folder: Path) -> None:
        self.folder = folder.absolute()
        self.modules = {str(module.path): module for module in experiment.modules.values()}
        self.experiment = experiment
        self.digests: Digests = {}
        self._ignored: set[Path] = set()
        self._saved: Digests = {}
        self._named: dict[Path, tuple[int, ...]] = {}  # not seen to be opened, with their versions

    @contextmanager
    def watching(self) -> Iterator[Self]:
        """Note all that is read within this block, by any thread."""
        experiment = self.experiment
        # These are copied into the folder, and checked against their copies.
        self._ignored |= set(named_files(experiment).values())
        dataset = experiment.values.get("learning", {}).get("dataset")
        for name in [*self.modules, dataset] if is_npz(dataset) else self.modules:
            self.note_read(name)
        for name in _strings_in(experiment.values):
            self.note_named(name)
        for module in self.modules.values():
            for name in quoted_in(module):
                self.note_named(name)
                self.note_named(str(module.path.parent / name))
        if experiment.plugin_modules or experiment.objects or "learning" in experiment.values:
            _install_the_hook()
        _watching.append(self)
        try:
            yield self
        finally:
            _watching.remove(self)

    def changed_file(self) -> str | None:
        """A file in the folder's record that is no longer what it was, if there is one."""
        try:
            self._saved = dict(json.loads((self.folder / RECORD_FILE).read_bytes()))
        except FileNotFoundError:
            return None
        except (ValueError, TypeError):
            return str(self.folder / RECORD_FILE)
        return next((name for name, was in self._saved.items() if self._digest(name) != was), None)

    def save(self) -> None:
        """Bring the folder's record up to date."""
        self._ignored |= {path for path, was in dict(self._named).items() if _version(path) != was}
        digests = self._saved | dict(self.digests)
        digests = {name: digests[name] for name in sorted(digests) if self._is_input(name)}
        if digests != self._saved or (not digests and (self.folder / RECORD_FILE).exists()):
            write(self.folder / RECORD_FILE, json.dumps(digests, indent=1).encode())
            self._saved = digests

    def note_read(self, name: str) -> None:
        """Take the digest of a file or a folder, the first time that it is read."""
        if name.endswith(".pyc"):
            with suppress(ValueError):
                name = source_from_cache(name)
        self._named.pop(Path(name).absolute(), None)
        if name not in self.digests and self._is_input(name):
            self.digests[name] = self._digest(name)

    def note_named(self, name: str) -> None:
        """A file that a library may read, or write, or look for, with no audit event."""
        if name not in self.digests and (os.path.isfile(name) or _FILE_NAME.fullmatch(name)):  # noqa: PTH113
            self.note_read(name)
            self._named[Path(name).absolute()] = _version(Path(name))

    def note_written(self, name: str) -> None:
        """A file that the run writes, such as a log or a cache, is no input even if it is read."""
        self._ignored.add(Path(name).absolute())

    def _is_input(self, name: str) -> bool:
        path = Path(name).absolute()
        is_copied = name in self.modules and self.modules[name].travels
        return not (
            is_copied
            or path in self._ignored
            or path.is_relative_to(self.folder)
            or is_installed(path)
            or _is_in_the_cache_of_datasets(path)
            or str(path).startswith(_SYSTEM_FOLDERS)
        )

    def _digest(self, name: str) -> str | None:
        if name in self.modules:
            return hashlib.sha256(self.modules[name].source).hexdigest()
        path = Path(name).absolute()
        with suppress(OSError, ValueError):
            if path.is_dir():
                return hashlib.sha256(repr(sorted(self._listing(path))).encode()).hexdigest()
            if path.is_file():
                return _file_digest(path, *_version(path))
        return None

    def _listing(self, folder: Path) -> Iterator[str]:
        for path in folder.iterdir():
            is_output = path.name in _NEVER_INPUT or self.folder.is_relative_to(path)
            if not is_output and not path.name.startswith("."):
                yield path.name


def _is_in_the_cache_of_datasets(path: Path) -> bool:
    """Hugging Face's library fills its cache, and takes locks there, whenever it loads data."""
    cache = getattr(sys.modules.get("datasets.config"), "HF_DATASETS_CACHE", None)
    return cache is not None and path.is_relative_to(cache)


def _version(path: Path) -> tuple[int, ...]:
    """Changes whenever a file is written; empty if there is none."""
    with suppress(OSError, ValueError):
        status = path.stat()
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return ()


@lru_cache(maxsize=4096)
def _file_digest(path: Path, *version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


_watching: list[OpenedFiles] = []
_in_the_hook = threading.local()


def _strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _strings_in(item)


@cache
def _install_the_hook() -> None:
    """Python cannot remove an audit hook, so this one does nothing while no run is watched."""
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in ("open", "os.listdir", "os.scandir", "sqlite3.connect") or not _watching:
        return
    if isinstance(arguments[0], int) or getattr(_in_the_hook, "busy", False):
        return
    if sys._getframe(1).f_globals.get("__name__") == "tokenize":
        return  # Python reads a source file to quote it in a warning or a traceback.
    _in_the_hook.busy = True  # Hashing a file opens it too.
    try:
        name = os.fsdecode(arguments[0] or ".")
        for files in _watching:
            if event == "sqlite3.connect":
                files.note_named(name)
            elif event == "open" and arguments[2] & (os.O_WRONLY | os.O_CREAT):
                files.note_written(name)
            elif (event == "open" and not Path(name).is_dir()) or _is_asked_for_by_a_plug_in():
                files.note_read(name)
    finally:
        _in_the_hook.busy = False


def _is_asked_for_by_a_plug_in() -> bool:
    """Whether the user's code lists a folder, rather than Python in search of a module."""
    frame = sys._getframe(2)
    while frame.f_back and not frame.f_globals.get("__name__", "").startswith(
        ("importlib", "_frozen_importlib", "agefl")
    ):
        file = frame.f_code.co_filename
        if not file.startswith("<frozen") and not is_installed(Path(file)):
            return True
        frame = frame.f_back
    return False
