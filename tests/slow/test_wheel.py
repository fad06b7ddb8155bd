import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_works_offline_beside_the_users_own_modules(source):
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    offline = ["--no-deps", "--no-build-isolation", "--no-index"]
    if source == "git":
        leave = shutil.ignore_patterns(".*", "runs", "tests", "__pycache__")
        package = f"git+{shutil.copytree(ROOT, Path('origin').resolve(), ignore=leave).as_uri()}"
        git = ["git", "-C", "origin", "-c", "user.name=agefl", "-c", "user.email="]
        for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Copy"]):
            subprocess.run([*git, *command], check=True)
    else:
        subprocess.run([*pip, "wheel", *offline, ROOT], check=True)
        (package,) = Path().glob("*.whl")
    subprocess.run([*pip, "install", *offline, "--target", "installed", package], check=True)
    # The dependencies, but not Ray, and not the path file that leads to the checkout.
    for path in Path(site.getsitepackages()[0]).iterdir():
        if not path.name.startswith(("ray", "agefl", "_")) or path.suffix == ".so":
            Path("installed", path.name).exists() or Path("installed", path.name).symlink_to(path)
    shutil.rmtree("tests")
    for name in ("server", "client", "sim", "scheduler"):
        Path(f"{name}.py").write_text("raise SystemExit('the user has a module of this name')")

    def agefl(*arguments):
        command = [sys.executable, "-S", "-m", "agefl", *arguments]
        return subprocess.run(
            command, env={"PYTHONPATH": "installed"}, capture_output=True, text=True
        )

    for arguments in (
        ["run", "--set", "rounds=3"],
        ["run", "iiot", "--set", "slots=99"],
        ["init", "new"],
    ):
        assert (done := agefl(*arguments)).returncode == 0, done.stderr
    assert Path("new/docker-compose.yml").exists()
    done = agefl("run", "--engine", "ray")
    assert done.returncode == 2 and "pip install" in done.stderr
