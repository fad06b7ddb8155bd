import tempfile
from pathlib import Path

import pytest

from agefl.engines.processes import Processes
from tests.support import with_test_plugins


@pytest.fixture(autouse=True)
def _with_plugins(_in_an_empty_folder):
    with_test_plugins()


@pytest.fixture
def processes():
    """Programs that end with the test. Their folder is short, since Ray puts sockets in it."""
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch, Processes(Path(scratch)) as started:
        started.environment["FLWR_HOME"] = f"{scratch}/flwr"
        yield started
