"""Reports in a real browser, the papers' reproductions, and a real data set on disk."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import agefl
from tests.support import cli, need, played, sets

FASHION = Path("/usr/share/datasets/fashion-mnist")


def test_fashion_mnist_loads_through_torchvision():
    need(FASHION.exists(), "Debian's dataset-fashion-mnist")
    shutil.copytree(FASHION, "data/FashionMNIST/raw")
    settings = {"learning": {"dataset": "fashion-mnist", "data_dir": "data"}, "rounds": 10}
    assert played(settings).summary["accuracy"] > 0.65


def assert_opens_alone(folder):
    """In a browser, with no error and no request."""
    need(shutil.which("chromium"), "chromium")
    page = Path(folder, "report.html").resolve()
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --enable-logging=stderr --dump-dom"
    flags += " --no-sandbox" * (os.geteuid() == 0)
    command = ["chromium", *flags.split(), f"--user-data-dir={Path.cwd()}/profile", page.as_uri()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    # The page's own policy forbids any request, and an attempt would be reported on the console.
    assert "default-src 'none'" in done.stdout and "CONSOLE" not in done.stderr
    assert {source[:5] for source in re.findall(r'src="([^"]*)', done.stdout)} == {"data:"}
    assert page.stat().st_size < 5 * 2**20


@pytest.mark.parametrize(
    "command",
    [
        "run --set rounds=3",
        "run --timing-only --set rounds=20000 --set scheduler.name=fixed",
        "run --timing-only --set network.devices=1000 --set network.bandwidth_hz=8e8",
        "run cell --set rounds=3",
        "run iiot",
        "train --set agent.steps=20000",
        "compare --timing-only --vary network.deadline_s=1,2,3",
    ],
)
def test_a_report_opens_offline(command):
    assert cli(*command.split(), "--out", "out").returncode == 0
    assert_opens_alone("out")


@pytest.mark.parametrize(
    ("paper", "figures", "briefer"),
    [
        ("dual-cache", range(4, 11), {"rounds": 2, "agent.steps": 2000}),
        (
            "iiot",
            range(2, 8),
            {"slots": 200, "agent.steps": 20, "cell.devices": 6, "cell.channels": 3},
        ),
    ],
)
def test_a_quick_reproduction_draws_the_papers_figures_and_judges_its_claims(
    paper, figures, briefer
):
    done = cli("reproduce", paper, "--quick", *sets(briefer), "--out", "out")
    assert done.returncode == 0, done.stderr
    assert {path.name for path in Path("out/figures").glob("figure-*[0-9].*")} == {
        f"figure-{number}.{kind}" for number in figures for kind in ("pdf", "csv")
    }
    claims = agefl.Results(Path("out")).claims
    assert "holds" in set(claims["verdict"]) and claims["difference"].notna().mean() > 0.8
    assert_opens_alone("out")
