"""Checkpoints, from which `agefl run --resume` carries on."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from agefl.runfolder.folder import FORMAT, require_readable, write
from agefl.runfolder.snapshot import Loader, Saver, UnsavableError
from agefl_sim.errors import InputError

CHECKPOINT_FILE = "checkpoint.safetensors"
MIN_INTERVAL_S = 2.0
MAX_SHARE_OF_TIME = 0.01


class UnresumableError(InputError):
    """A checkpoint cannot be used."""


class Checkpoints:
    """Saves some named objects after a run's first step, and then as often as is cheap."""

    def __init__(self, folder: Path, state: dict[str, Any], flush: Callable[[], None]) -> None:
        self.path = folder / CHECKPOINT_FILE
        self.state = state
        self.flush = flush
        self.due_at = 0.0

    def save_if_due(self) -> None:
        if time.monotonic() < self.due_at:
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
        write(self.path, safetensors.numpy.save(tensors))
        took_s = time.monotonic() - started_at
        self.due_at = time.monotonic() + max(MIN_INTERVAL_S, took_s / MAX_SHARE_OF_TIME)

    def restore(self) -> None:
        """Pour the last checkpoint, if there is one, into the objects."""
        if not self.path.exists():
            return
        try:
            parts = safetensors.numpy.load_file(self.path)
            header = json.loads(parts["header"].tobytes())
            require_readable(header["format"], self.path)
            if "unsavable" in header:
                raise UnsavableError(header["unsavable"])
            blobs = np.split(parts["blobs"], np.cumsum(header["sizes"], dtype=int))
            loader = Loader([blob.tobytes() for blob in blobs])
            for name, value in self.state.items():
                loader.load(header["state"][name], value, name)
        except UnsavableError as error:
            raise UnresumableError(
                f"--resume: this run cannot be resumed: {error}. Give the plug-in that holds it "
                "the methods state_dict() and load_state_dict(state)"
            ) from None
        except (safetensors.SafetensorError, LookupError, TypeError, ValueError):
            raise UnresumableError(
                f"{self.path}: is damaged; delete it to start from round 1"
            ) from None

    def discard(self) -> None:
        """Remove the checkpoint of a run that has ended."""
        self.path.unlink(missing_ok=True)
