"""A run folder, copied from the server of a `--connection` to the caller as the run goes.

The log drops data, `flwr pull` needs an artifact provider, and neither leads back to the server.
So the caller joins the SuperLink as one more node, and the ServerApp sends it parcels:

1. The first is empty. Its reply holds the caller's tables and checkpoint, for a run that resumes.
2. Each later one holds the progress, the new rows of each table, and each other file that changed.
3. The last also says how the run ended.

A parcel is repeated until it is acknowledged, and taking one twice does no harm. The next is not
packed before that, so a slow link gets fewer checkpoints and does not hold up the run.
"""

import os
import re
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, RecordDict
from flwr.serverapp import Grid

from agefl.runfolder.checkpoint import CHECKPOINT_FILE
from agefl.runfolder.folder import STATE_FOLDER, SUMMARY_FILE, write
from agefl.runfolder.opened_files import RECORD_FILE
from agefl_client.wire import as_array
from agefl_server.backends.polling import poll
from agefl_sim.errors import AgeflError, InputError, RunError, describe

RETRY_FOR_S = 600.0
"""How long the caller and the server may lose touch before each gives up."""

_RESULT_FILE = re.compile(r"\w+\.(csv|json|safetensors)")
_STATE_FILE = re.compile(rf"{STATE_FOLDER}/(\d+/)?[\w-]+\.safetensors")
_PARCEL_EVERY_S = 0.5
_PROBE_EVERY_S = 3.0


class FileVersion(NamedTuple):
    """A file as it was when it was last sent."""

    size: int = 0
    modified_ns: int = 0
    header: bytes = b""
    """A table's first line. It is sent whole when it gains a column."""


def parcel_of(folder: Path, sent: dict[str, FileVersion]) -> RecordDict:
    """What has changed in a folder since `sent`, which is brought up to date."""
    paths = [path for path in folder.iterdir() if _RESULT_FILE.fullmatch(path.name)]
    files, offsets = ArrayRecord(), ConfigRecord()

    def add(path: Path) -> None:
        name = path.relative_to(folder).as_posix()
        with suppress(FileNotFoundError), path.open("rb") as file:
            before, status = sent.get(name, FileVersion()), os.fstat(file.fileno())
            if (status.st_size, status.st_mtime_ns) != before[:2]:
                header = file.readline() if path.suffix == ".csv" else b""
                offsets[name] = file.seek(before.size if header and header == before.header else 0)
                files[name] = as_array(file.read())
                sent[name] = FileVersion(file.tell(), status.st_mtime_ns, header)

    for path in sorted([*paths, folder / RECORD_FILE], key=lambda path: -_write_order(path.name)):
        add(path)
    for name in (states := _states_in(folder)):
        add(folder / name)
    return RecordDict(
        {"files": files, "offsets": offsets, "kept": ConfigRecord({"states": states})}
    )


def unpack_parcel(parcel: Any, folder: Path) -> None:
    """Write a parcel's files into a folder, and remove the states that its sender has removed."""
    for name in sorted(parcel["files"], key=_write_order):
        if not (_RESULT_FILE.fullmatch(name) or _STATE_FILE.fullmatch(name) or name == RECORD_FILE):
            raise RunError(f"the other end sent {name!r:.80}, which is no file of a run folder")
        if offset := parcel["offsets"][name]:
            with (folder / name).open("r+b") as table:
                if table.seek(0, os.SEEK_END) < offset:
                    raise RunError(f"{folder / name}: has lost rows that the server has sent")
                table.seek(offset)
                table.write(parcel["files"][name].data)
        else:
            write(folder / name, parcel["files"][name].data)
    for name in set(_states_in(folder)) - set(parcel["kept"]["states"]):
        (folder / name).unlink()
        with suppress(OSError):
            os.removedirs((folder / name).parent)  # only those that are empty
    if SUMMARY_FILE in parcel["files"]:
        (folder / CHECKPOINT_FILE).unlink(missing_ok=True)


def _states_in(folder: Path) -> list[str]:
    walk = os.walk(folder / STATE_FOLDER)  # It passes over a folder that has just been removed.
    paths = (Path(parent, name).relative_to(folder) for parent, _, names in walk for name in names)
    return [path.as_posix() for path in paths if _STATE_FILE.fullmatch(path.as_posix())]


def error_in(status: Any) -> AgeflError | None:
    """The error with which a run ended, from the `status` of its last parcel."""
    return (
        (InputError if status["bad_input"] else RunError)(status["error"])
        if status["error"]
        else None
    )


class Sender:
    """The server's end. It fills `folder` from the caller's, and then keeps that one up to date."""

    def __init__(self, grid: Grid, caller: int, folder: Path) -> None:
        self.grid, self.caller, self.folder = grid, caller, folder
        self.notes: list[str] = []
        self._progress: dict[str, Any] = {}
        self._sent: dict[str, FileVersion] = {}
        self._is_ending, self._failure = threading.Event(), list[RunError]()
        self._thread = threading.Thread(target=self._keep_up, daemon=True)
        if caller not in grid.get_node_ids():
            raise InputError("this SuperLink does not list its nodes; is it a simulation?")
        unpack_parcel(self._exchange(RecordDict()), folder)

    def report(self, done: float, note: str) -> None:
        """Take the run's progress. Raises a `RunError` once the caller is gone."""
        if self._failure:
            raise self._failure[0]
        is_first, self._progress = not self._progress, {"done": float(done), "note": note}
        if is_first:  # A run that resumes has now cut its tables back, and they will only grow.
            self._thread.start()

    def has_sent_the_checkpoint(self) -> bool:
        """Whether the caller has acknowledged the folder's checkpoint, if there is one."""
        if not (path := self.folder / CHECKPOINT_FILE).exists():
            return True
        status, sent = path.stat(), self._sent.get(CHECKPOINT_FILE, FileVersion())
        return (status.st_size, status.st_mtime_ns) == sent[:2]

    def finish(self, error: AgeflError | None) -> None:
        """Send what is left, and how the run ended."""
        self._is_ending.set()
        if self._progress:
            self._thread.join()
        if self._failure:
            raise self._failure[0]
        self._send(end=True, error=str(error or ""), bad_input=isinstance(error, InputError))

    def _keep_up(self) -> None:
        try:
            while not self._is_ending.wait(_PARCEL_EVERY_S):
                self._send()
        except Exception as error:
            self._failure.append(RunError(f"the results cannot be sent: {describe(error)}"))

    def _send(self, **more: Any) -> None:
        status = ConfigRecord({**self._progress, "notes": [*self.notes], **more})
        sent = dict(self._sent)
        self._exchange(RecordDict({**parcel_of(self.folder, sent), "status": status}))
        self._sent = sent

    def _exchange(self, content: RecordDict) -> RecordDict:
        give_up_at = None
        while not (reply := self._try_once(content)) or reply.has_error():
            give_up_at = give_up_at or time.monotonic() + RETRY_FOR_S
            if time.monotonic() > give_up_at:
                raise RunError(f"the caller has been gone for {RETRY_FOR_S:g} s")
            time.sleep(1)
        return reply.content

    def _try_once(self, content: RecordDict) -> Message | None:
        """The reply, or None if the parcel was lost on its way.

        The caller answers in order, so a parcel is lost once a later probe has been answered.
        """
        sent, probes = self._push(content), list[str]()
        while not (replies := poll(self.grid, [sent], _PROBE_EVERY_S)):
            if poll(self.grid, probes, 0):
                return poll(self.grid, [sent], 0).get(sent)
            probes.append(self._push(RecordDict({"probe": ConfigRecord()})))
        return replies[sent]

    def _push(self, content: RecordDict) -> str:
        message = Message(content, self.caller, MessageType.QUERY)
        self.grid.push_messages([message])
        return message.metadata.message_id


def _write_order(name: str) -> int:
    """A checkpoint or a summary needs the tables' rows, so it is read first and written last."""
    return {CHECKPOINT_FILE: 1, SUMMARY_FILE: 2}.get(name, 0)
