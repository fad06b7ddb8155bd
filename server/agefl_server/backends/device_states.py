"""Which version of its state each device starts its next job from.

A job's version counts from its reply on. If the job is then aborted or dropped, the device goes
back to the version before it. Versions that a checkpoint names are kept, so that a run can resume.

A node that plays one device for good stores that device's versions itself. For any other, and for
Ray's actors, the server stores them in the run folder, and they travel with the jobs, uncharged.
"""

import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from flwr.app import ConfigRecord, RecordDict

from agefl_client.protocol import DEVICE_STATE, PERSONAL
from agefl_client.state_stores import EVERY_VERSION, LOST_STATE, StateFolder
from agefl_server.records import Reply, Settlement
from agefl_sim.ages import Fate
from agefl_sim.errors import Note, UnresumableError

_CHECKPOINTS_KEPT = 2
"""A caller on another machine may have only the one before the last."""


class _Versions(NamedTuple):
    """A device's last two. The empty text stands for no state."""

    newest: str = ""
    before: str = ""
    round: int = 0
    """Of the job that made the newest."""


class DeviceStates:
    """Follows the devices that hold state, and no others."""

    def __init__(self, folder: Path) -> None:
        self.folder = StateFolder(folder)
        self.versions: dict[int, _Versions] = {}
        self._checkpoints: deque[dict[int, _Versions]] = deque(maxlen=_CHECKPOINTS_KEPT)

    def records_for(self, device: int, travels: bool) -> dict[str, ConfigRecord]:
        """What a new job's message says of its device's state. See `JobsState` in the client."""
        if not travels and device not in self.versions:
            return {}
        version = self.versions.get(device, _Versions()).newest
        record = ConfigRecord({"version": version, "keep": self._to_keep(device)})
        if travels:
            record["content"] = (version and self.folder.load(device, version)) or b""
        return {DEVICE_STATE: record}

    def take_from(self, reply: Reply) -> None:
        """Note the version that a job has made, and take that record out of its reply."""
        device = reply.job.device
        record: Any = reply.content and reply.content.pop(DEVICE_STATE, None)
        if reply.failure and reply.failure.startswith(LOST_STATE):
            note = f"the node of device {device} has lost its state, so that job failed and the "
            warnings.warn(f"{note}device starts again with none", Note, stacklevel=1)
            self.versions.pop(device, None)
        elif record and not reply.failure:
            self._store(device, record)
            before = self.versions.get(device, _Versions()).newest
            self.versions[device] = _Versions(record["version"], before, reply.job.round)

    def take_from_an_answer(self, device: int, content: RecordDict) -> None:
        """The same for a reply to what is no job. Its change stands or falls with the last job."""
        if record := content.pop(DEVICE_STATE, None):
            self._store(device, record)
            versions = self.versions.get(device, _Versions())
            self.versions[device] = versions._replace(newest=str(record["version"]))

    def settle(self, settlements: Sequence[Settlement]) -> None:
        """Undo the changes of jobs that were stopped."""
        for job, fate, *_ in settlements:
            versions = self.versions.get(job.device)
            if fate in (Fate.ABORTED, Fate.DROPPED) and versions and versions.round == job.round:
                self.versions[job.device] = _Versions(newest=versions.before)

    def newest(self, only_personal: bool = False) -> Iterator[tuple[int, bytes | None]]:
        """Each device that holds state, with that state if it is in the run folder."""
        for device, (version, *_) in sorted(self.versions.items()):
            if version and (PERSONAL in version or not only_personal):
                yield device, self.folder.load(device, version)

    def note_checkpoint(self) -> None:
        """Keep the present versions, which a checkpoint now names."""
        self._checkpoints.append(dict(self.versions))

    def state_dict(self) -> dict[str, Any]:
        rows = [[device, *versions] for device, versions in self.versions.items()]
        return {"rows": rows, "files": sum(file.exists() for file in self._files())}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.versions = {device: _Versions(*rest) for device, *rest in state["rows"]}
        if sum(file.exists() for file in self._files()) < state["files"]:
            raise UnresumableError(
                f"--resume: {self.folder.path} lacks some devices' states; put them back, or start "
                "again in another folder"
            )

    def _files(self) -> Iterator[Path]:
        for device, versions in self.versions.items():
            names = filter(None, (versions.newest, versions.before))
            yield from (self.folder.file_of(device, name) for name in names)

    def _store(self, device: int, record: Any) -> None:
        if "content" in record:
            self.folder.save(device, record["version"], record["content"], self._to_keep(device))

    def _to_keep(self, device: int) -> list[str]:
        if not self._checkpoints:  # One may be about to be restored.
            return [EVERY_VERSION]
        kept = set(self.versions.get(device, _Versions())[:2])
        for checkpoint in self._checkpoints:
            kept.update(checkpoint.get(device, _Versions())[:2])
        return sorted(kept - {""})
