"""Checkpoints, from which `agefl run --resume` carries on."""

import json
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from agefl.runfolder.folder import Summary, write, write_summary
from agefl.runfolder.opened_files import OpenedFiles
from agefl.runfolder.snapshot.kinds import UnsavableError
from agefl.runfolder.snapshot.loading import Loader
from agefl.runfolder.snapshot.saving import Saver
from agefl.runfolder.snapshot.variables import Variables
from agefl.scenario.formats import FORMAT, require_readable
from agefl_sim.errors import Note, UnresumableError

CHECKPOINT_FILE = "checkpoint.safetensors"
MIN_INTERVAL_S = 2.0
MAX_SHARE_OF_TIME = 0.01


def require_same_files(opened: OpenedFiles) -> None:
    """Refuse to carry on a run if a file that it read has changed since."""
    if changed := opened.changed_file():
        raise UnresumableError(
            f"--resume: {changed} has changed since the run read it; put it back, or start again "
            "in another folder"
        )


class Checkpoints:
    """Saves some named objects after a run's first step, and then as often as is cheap.

    Args:
        folder: The run's folder.
        opened: The files that the run has read.
        is_delivered: For a folder that is copied to another machine, whether the last checkpoint
            has arrived there. The next waits for that, since nodes keep their states for only two.

    Raises:
        UnresumableError: If the folder has a checkpoint, and a file that its run read has changed.
    """

    def __init__(
        self, folder: Path, opened: OpenedFiles, is_delivered: Callable[[], bool] | None = None
    ) -> None:
        self.folder, self.opened, self.is_delivered = folder, opened, is_delivered
        self.path = folder / CHECKPOINT_FILE
        self.due_at = 0.0
        if self.path.exists():
            require_same_files(opened)

    def restore_and_track(
        self,
        state: dict[str, Any],
        flush: Callable[[], None],
        on_stored: Callable[[], None] = lambda: None,
    ) -> None:
        """Restore some objects from the last checkpoint, if any, and save them from now on.

        `flush` writes the rows that the run's tables still hold in memory. `on_stored` is called
        whenever the folder's checkpoint has come to hold the objects' present state.
        """
        names = (module.name for module in self.opened.modules.values())
        modules = [sys.modules[name] for name in names if name in sys.modules]
        experiment = self.opened.experiment
        with_caches = experiment.app.modules_of_clients if experiment.app else ()
        variables = Variables(modules, experiment.objects.values(), with_caches)
        self.state, self.flush = state | {"variables": variables}, flush
        self.on_stored = on_stored
        if self.path.exists():
            self._restore()
            on_stored()

    def save_if_due(self) -> None:
        if time.monotonic() < self.due_at or (self.is_delivered and not self.is_delivered()):
            return
        self.flush()
        started_at, saver = time.monotonic(), Saver()
        header: dict[str, Any] = {"format": FORMAT}
        try:
            header["state"] = {name: saver.save(value, name) for name, value in self.state.items()}
        except Exception as error:  # The run goes on; only resuming is lost.
            header["unsavable"], saver.blobs = str(error), []
        header["sizes"] = [len(blob) for blob in saver.blobs]
        parts = {"header": json.dumps(header).encode(), "blobs": b"".join(saver.blobs)}
        tensors = {name: np.frombuffer(content, np.uint8) for name, content in parts.items()}
        self.opened.save()
        write(self.path, safetensors.numpy.save(tensors))
        self.on_stored()
        took_s = time.monotonic() - started_at
        self.due_at = time.monotonic() + max(MIN_INTERVAL_S, took_s / MAX_SHARE_OF_TIME)

    def finish(self, summary: Summary) -> None:
        """Write the summary of a run that has ended, which then needs no checkpoint."""
        self.opened.save()
        write_summary(self.folder, "run", summary)
        self.path.unlink(missing_ok=True)

    def _restore(self) -> None:
        try:
            parts = safetensors.numpy.load_file(self.path)
            header = json.loads(parts["header"].tobytes())
            require_readable(header["format"], self.path)
            if header["format"] < FORMAT:  # One run must not be half under each release's rules.
                note = (
                    f"{self.path} is from an earlier release, so the run starts from its beginning"
                )
                warnings.warn(note, Note, stacklevel=1)
                return
            if "unsavable" in header:
                raise UnsavableError(header["unsavable"])
            self._require_the_same_parts(header["state"])
            blobs = np.split(parts["blobs"], np.cumsum(header["sizes"], dtype=int))
            loader = Loader([blob.tobytes() for blob in blobs])
            for name, value in self.state.items():
                loader.load(header["state"][name], value, name)
        except UnsavableError as error:
            raise UnresumableError(
                f"--resume: this run cannot be resumed: {error}. Give the plug-in that holds it "
                "the methods state_dict() and load_state_dict(state)"
            ) from None
        except (safetensors.SafetensorError, LookupError, TypeError, ValueError, RuntimeError):
            raise UnresumableError(
                f"{self.path}: is damaged; delete it to start from round 1"
            ) from None

    def _require_the_same_parts(self, saved: dict[str, Any]) -> None:
        """With the same settings, only the engine can add a part: the clients that stack jobs."""
        if any((saved[name] is None) != (part is None) for name, part in self.state.items()):
            raise UnresumableError(
                "--resume: on CUDA, only the local engine trains jobs together, so this run can "
                "carry on only with the --engine that it started with"
            )
