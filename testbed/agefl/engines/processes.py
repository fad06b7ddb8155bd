"""Flower's programs as child processes, none of which outlives the run."""

import ctypes
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

import psutil

from agefl_sim.errors import InputError, RunError

_QUIET = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "PYTHONUNBUFFERED": "1",
    "PYTHONIOENCODING": "utf-8",
}
_LOG_LINES = 15
_PR_SET_CHILD_SUBREAPER = 36


class Processes:
    """Starts programs, keeps track of all that they start in turn, and ends them on exit."""

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        # Flower starts its other programs by name, so they must be found in this environment.
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
        self.environment = {**os.environ, **_QUIET, "PATH": path}
        self.children: dict[str, subprocess.Popen[str]] = {}
        self.family: set[psutil.Process] = set()

    def start(
        self, name: str, command: list[Any], changes: Mapping[str, str] = {}, piped: bool = False
    ) -> subprocess.Popen[str]:
        """Start a program, whose output goes to a pipe or else to a log."""
        program = shutil.which(command[0], path=self.environment["PATH"]) or command[0]
        with self._log(name).open("w") as log:
            child = self.children[name] = subprocess.Popen(
                [program, *map(str, command[1:])],
                env={**self.environment, **changes},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE if piped else log,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
            )
        self.family.add(psutil.Process(child.pid))
        return child

    def track(self) -> None:
        """Note the descendants now, since one whose parent has ended cannot be found later."""
        self.family = {process for process in self.family if process.is_running()}
        pids = {process.pid for process in self.family}
        for process in psutil.process_iter(["ppid"]):
            if process.info["ppid"] in pids:
                self.family.add(process)
                pids.add(process.pid)

    def require_running(self, name: str) -> None:
        """Fail with a program's last lines if it was started and has ended."""
        if name in self.children and self.children[name].poll() is not None:
            lines = self._log(name).read_text(errors="replace").splitlines()
            raise RunError(f"the {name} stopped:\n{log_tail(lines)}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        # They hold nothing worth saving, so they are frozen, so as to start no more, and killed.
        frozen: set[psutil.Process] = set()
        while unfrozen := self.family - frozen:
            for process in unfrozen:
                with suppress(psutil.Error):
                    process.suspend()
            frozen |= unfrozen
            self.track()
        _adopt_orphans(True)
        for process in frozen:
            with suppress(psutil.Error):
                process.kill()
        for child in self.children.values():
            child.wait()
        psutil.wait_procs(list(frozen), timeout=5)
        _adopt_orphans(False)

    def _log(self, name: str) -> Path:
        return self.scratch / f"{name}.log"


def log_tail(lines: list[str]) -> str:
    """The end of a log."""
    return "\n".join([line.rstrip()[:300] for line in lines if line.strip()][-_LOG_LINES:])


def free_ports(count: int) -> list[int]:
    """Different ports that nothing on this machine listens on."""
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


def parse_address(option: str, text: str) -> tuple[str, int]:
    """The two parts of HOST:PORT."""
    host, _, port = text.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 2**16:
        raise InputError(f"{option}: must be HOST:PORT, not {text!r}")
    return host.strip("[]"), int(port)


def answers(host: str, port: int, timeout_s: float) -> bool:
    """Whether something listens at an address."""
    try:
        socket.create_connection((host, port), timeout_s).close()
    except (OSError, UnicodeError):
        return False
    return True


def _adopt_orphans(on: bool) -> None:
    """Become the parent of killed programs' children, which a container's init may never reap."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, int(on), 0, 0, 0)
