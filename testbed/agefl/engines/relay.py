"""Progress and results, sent from the ServerApp to the caller through the run's log.

The log is the one channel that every SuperLink offers: the server may share no disk with the
caller, `flwr pull` needs an artifact provider, and a finished run's state is wiped.
"""

import base64
import io
import json
import re
import sys
import time
import zipfile
from pathlib import Path
from typing import Any

from agefl.progress import OnProgress
from agefl.runfolder.checkpoint import CHECKPOINT_FILE
from agefl.runfolder.folder import write_all
from agefl_sim.errors import AgeflError, InputError, RunError

_MARK = "agefl-relay "
_CHUNK_BYTES = 2**19
_PAUSE_S = 0.05  # Flower drops whatever log it has not uploaded within 3 s of the app's end.
_PROGRESS_EVERY_S = 0.2
_RESULT_FILE = re.compile(r"\w+\.(csv|json|safetensors)")


class Sender:
    """The server's end."""

    def __init__(self) -> None:
        self.reported_at = 0.0
        self.report(0, "waiting for the nodes")

    def report(self, done: float, note: str) -> None:
        if time.monotonic() - self.reported_at > _PROGRESS_EVERY_S:
            self.reported_at = time.monotonic()
            _send(done=done, note=note)

    def finish(self, folder: Path, error: AgeflError | None) -> None:
        """Send the folder's results, and how the run ended."""
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zipped:
            for path in folder.iterdir():
                if path.name != CHECKPOINT_FILE and _RESULT_FILE.fullmatch(path.name):
                    zipped.write(path, path.name)
        archive.seek(0)
        while chunk := archive.read(_CHUNK_BYTES):
            _send(chunk=base64.b64encode(chunk).decode())
            time.sleep(_PAUSE_S)
        _send(end=True, error=error and str(error), bad_input=isinstance(error, InputError))


class Receiver:
    """The caller's end."""

    def __init__(self, folder: Path, report: OnProgress) -> None:
        self.folder, self.report = folder, report
        self.archive = io.BytesIO()
        self.has_started = self.has_ended = False

    def take(self, line: str) -> bool:
        """Act on a line of the log, and return whether it was one of ours."""
        _, mark, text = line.partition(_MARK)
        if not mark:
            return False
        self.has_started = True
        try:
            self._act_on(json.loads(text))
        except (ValueError, zipfile.BadZipFile) as error:
            raise RunError(
                f"the results were damaged on their way from the server: {error}"
            ) from None
        return True

    def _act_on(self, message: Any) -> None:
        match message:
            case {"done": done, "note": note}:
                self.report(done, note)
            case {"chunk": chunk}:
                self.archive.write(base64.b64decode(chunk))
            case {"end": True, "error": error, "bad_input": bad_input}:
                self.has_ended = True
                with zipfile.ZipFile(self.archive) as zipped:
                    names = filter(_RESULT_FILE.fullmatch, zipped.namelist())
                    write_all(self.folder, {name: zipped.read(name) for name in names})
                if error:
                    raise (InputError if bad_input else RunError)(error)


def _send(**message: Any) -> None:
    sys.stdout.write(f"{_MARK}{json.dumps(message)}\n")  # One write, so no thread cuts in.
