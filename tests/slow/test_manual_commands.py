import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.manual import PAGES, blocks
from tests.support import ROOT, cli


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "sh") or blocks(page, "python")],
    ids=lambda page: page.name,
)
def test_a_pages_commands_and_code_run(page):
    Path("examples").symlink_to(ROOT / "examples")
    for line in "".join(blocks(page, "sh")).splitlines():
        program, command, *arguments = shlex.split(line, comments=True)
        assert program == "agefl"
        brief = ["--set", "agent.steps=200"] if command == "train" else []
        assert (done := cli(command, *arguments, *brief)).returncode == 0, done.stderr
    for code in blocks(page, "python"):
        assert subprocess.run([sys.executable, "-c", code]).returncode == 0
