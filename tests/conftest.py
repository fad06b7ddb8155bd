import itertools
import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

from agefl.execution.dispatch import execute
from agefl.runfolder import checkpoint

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
os.environ |= {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
# A shell's background job ignores Ctrl-C, and one under nohup a closed terminal. So would the
# programs to which tests send those signals.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def interrupted(monkeypatch):
    """Plays a run with a checkpoint after every other step, and interrupts it."""
    save, calls = checkpoint.Checkpoints.save_if_due, itertools.count()

    def every_other(self):
        self.due_at = 0
        save(self) if next(calls) % 2 == 0 else self.flush()

    monkeypatch.setattr(checkpoint.Checkpoints, "save_if_due", every_other)

    def interrupt(experiment, after):
        steps = itertools.count(1)

        def report(done, note):
            if next(steps) == after:
                raise KeyboardInterrupt

        Path("out").mkdir(exist_ok=True)
        with pytest.raises(KeyboardInterrupt):
            execute(experiment, Path("out"), report, 1)

    return interrupt


def pytest_collection_modifyitems(items):
    for item in items:
        if (folder := item.path.parent.name) in ("slow", "docker", "long"):
            item.add_marker(folder)
