"""Where the versions of devices' states are kept. The server imports this, so it loads no torch.

A client trains before its job's fate is known. So it never changes a stored state, but stores a
new version. The server names the version that each job starts from, and the others that it may
still ask for. See `backends/device_states.py` in the server.
"""

import shutil
import zlib
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from flwr.app import ConfigRecord, Context

from agefl_client.protocol import DEVICE_STATE, PERSONAL, STATE_DIR
from agefl_sim.errors import RunError

LOST_STATE = "the device's state has been lost"
"""Starts the failure of a job whose version could not be found."""
EVERY_VERSION = "*"
"""Among the versions to keep, it stands for all."""


class StateStore(Protocol):
    """Holds states as the contents of safetensors files."""

    def load(self, device: int, version: str) -> bytes | None:
        """A version, if it is there."""

    def save(self, device: int, version: str, content: bytes, keep: Collection[str]) -> None:
        """Add a version, and remove all others of that device but `keep`."""


@dataclass(frozen=True)
class StateFolder:
    """A folder with a subfolder for each device that holds state."""

    path: Path

    def file_of(self, device: int, version: str) -> Path:
        if not version.replace("-", "").isalnum():  # Another machine has named it.
            raise RunError(f"{version!r:.60} is no version of a device's state")
        return self.path / str(device) / f"{version}.safetensors"

    def load(self, device: int, version: str) -> bytes | None:
        file = self.file_of(device, version)
        return file.read_bytes() if file.is_file() else None

    def save(self, device: int, version: str, content: bytes, keep: Collection[str]) -> None:
        (file := self.file_of(device, version)).parent.mkdir(parents=True, exist_ok=True)
        for other in file.parent.glob("*.safetensors"):
            if not _is_kept(other.stem, keep):
                other.unlink()
        file.write_bytes(content)

    def remove_versions(self) -> None:
        """Remove every device's subfolder, and this folder too if nothing else is in it."""
        for versions in self.path.glob("[0-9]*/"):
            shutil.rmtree(versions)
        with suppress(OSError):
            self.path.rmdir()


@dataclass(frozen=True)
class _InContext:
    """The `Context.state` that a stock SuperNode holds in memory for one run."""

    context: Context

    def load(self, device: int, version: str) -> bytes | None:
        return self._versions_of(device).get(version)

    def save(self, device: int, version: str, content: bytes, keep: Collection[str]) -> None:
        versions = self._versions_of(device).items()
        kept = {name: each for name, each in versions if _is_kept(name, keep)}
        self.context.state[f"{DEVICE_STATE}.{device}"] = ConfigRecord(kept | {version: content})

    def _versions_of(self, device: int) -> Any:
        return self.context.state.get(f"{DEVICE_STATE}.{device}", {})


class JobsState:
    """One job's access to its device's state, as its train message describes that."""

    def __init__(self, content: Any, context: Context, device: int, round: int) -> None:
        self.asked = content.get(DEVICE_STATE) or {"version": "", "keep": [EVERY_VERSION]}
        self.context, self.device, self.round = context, device, round

    def load(self) -> bytes:
        """The state that the job starts from; empty if the device has none.

        Raises:
            RunError: If that version is missing or damaged.
        """
        if not (version := self.asked["version"]):
            return b""
        content = self.asked.get("content")
        content = self._store().load(self.device, version) if content is None else content
        if not content or not version.endswith(_checksum(content)):
            raise RunError(f"{LOST_STATE}, as it was after round {version.partition('-')[0]}")
        return content

    def save(self, content: bytes, is_personal: bool = False) -> dict[str, ConfigRecord]:
        """Keep the state that the job leaves. Returns the record that its reply needs, if any."""
        if not content:
            return {DEVICE_STATE: ConfigRecord({"version": ""})} if self.asked["version"] else {}
        version = "-".join([str(self.round), *[PERSONAL] * is_personal, _checksum(content)])
        if "content" in self.asked:  # The server holds this device's state.
            return {DEVICE_STATE: ConfigRecord({"version": version, "content": content})}
        self._store().save(self.device, version, content, self.asked["keep"])
        return {DEVICE_STATE: ConfigRecord({"version": version})}

    def _store(self) -> StateStore:
        folder = self.context.node_config.get(STATE_DIR)
        return StateFolder(Path(str(folder))) if folder else _InContext(self.context)


def _is_kept(version: str, keep: Collection[str]) -> bool:
    return version in keep or EVERY_VERSION in keep


def _checksum(content: bytes) -> str:
    return f"{zlib.crc32(content):08x}"
