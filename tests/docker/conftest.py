"""A base image made from this machine's Python, and compose projects with no way out."""

import hashlib
import os
import shutil
import site
import subprocess
import sys
import sysconfig
from importlib.metadata import distributions
from pathlib import Path

import pytest

from tests.docker.project import Project, docker
from tests.support import need

TOOLS = "sh cat id stat rm install useradd setpriv echo"
SYSTEM_FILES = ["/etc/passwd", "/etc/group", "/etc/login.defs"]
LEFT_OUT = ["*agefl*", "ray", "triton", "mypy*", "*-stubs", "networkx", "sympy/*/tests"]
LEFT_OUT += ["pandas/tests", "scipy/*/tests", "torch/include", "nvidia/*/include"]
LEFT_OUT += ["transformers*", "tokenizers*", "datasets*", "flwr_datasets*", "hf_xet*", "pyarrow*"]
"""From site-packages: the checkout, which the Dockerfile installs, and what a run does not need.

Some storage drivers look at every file in each step of a build.
"""


@pytest.fixture(scope="session")
def compose():
    """The command for Compose 2 or later."""
    has_engine = shutil.which("docker") and docker("info", check=False).returncode == 0
    need(has_engine and sys.platform == "linux", "a Docker engine on this Linux machine")
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]):
            version = subprocess.run([*command, "version", "--short"], capture_output=True)
            if version.returncode == 0 and not version.stdout.startswith(b"1."):
                return command
    return need(False, "Compose 2 or later")


@pytest.fixture(scope="session")
def base_image(compose):
    """This Python with its packages, so that the build needs no index and has the same torch."""
    packages = sorted(f"{each.name}=={each.version}" for each in distributions())
    tag = (
        "agefl-test-base:" + hashlib.sha256(repr([sys.prefix, packages]).encode()).hexdigest()[:12]
    )
    if docker("image", "inspect", tag, check=False).returncode == 0:
        return tag
    (packages,), library = site.getsitepackages(), sysconfig.get_path("stdlib")
    tools = [shutil.which(name) for name in TOOLS.split()]
    python = Path(sys.executable).resolve()
    modules = [*Path(library, "lib-dynload").glob("*.so"), *Path(packages).glob("numpy/_core/*.so")]
    c_library = Path(_libraries([python])[0]).parent
    shared = [*_libraries([python, *tools, *modules]), *c_library.glob("lib[dmpru][tlri.]*.so.?")]
    shared += [*c_library.glob("lib[mz].so.?"), *c_library.glob("libgomp.so.?")]
    version = f"python{sysconfig.get_python_version()}"
    # Everything is moved to where a Python under /usr/local would have it, which any user can read.
    moves = [
        (packages, f"/usr/local/lib/{version}/site-packages"),
        (library, f"/usr/local/lib/{version}"),
        (python, "/usr/local/bin/python3"),
        (".*/libpython", "/usr/lib/libpython"),
        ("/usr/bin/sh$", "/bin/sh"),
    ]
    tar = ["tar", "-cPh", "--hard-dereference", "--mode=a+rX", "--owner=0", "--group=0"]
    tar += [f"--transform=s#^{old}#{new}#" for old, new in moves]
    tar += [f"--exclude={packages}/{name}" for name in LEFT_OUT]
    tar += [f"--exclude={library}/{name}" for name in ("site-packages", "test")]
    tar += [library, packages, python, *tools, *sorted({*map(str, shared)}), *SYSTEM_FILES]
    settings = "ENV PATH=/usr/local/bin:/usr/bin:/usr/sbin:/bin PIP_NO_INDEX=1"
    settings += " PIP_NO_BUILD_ISOLATION=0"  # To pip, this value switches the option on.
    with subprocess.Popen([*tar, "--no-recursion", "/tmp"], stdout=subprocess.PIPE) as archive:
        docker("import", "--change", settings, "-", tag, stdin=archive.stdout)
    assert archive.returncode == 0
    return tag


def _libraries(programs):
    """The system's shared libraries that some programs need, with the C library first."""
    words = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout.split()
    found = {word for word in words if word.startswith("/") and not word.endswith(":")}
    system = (path for path in found if "site-packages" not in path)
    return sorted(system, key=lambda path: "/libc.so" not in path)


@pytest.fixture(scope="session")
def project_name(compose):
    """One for all tests, so that they share their builds. Its images are removed at the end."""
    yield (name := f"agefl-test-{os.getpid()}")
    for service in ("server", "client", "status"):
        docker("rmi", f"{name}-{service}", check=False)


@pytest.fixture
def project(compose, base_image, project_name):
    """Makes a `Project` of a folder, and takes it down afterwards."""
    made = []

    def make(folder, **variables):
        variables |= {"BASE_IMAGE": base_image}
        made.append(Project(compose, project_name, Path(folder), variables))
        return made[-1]

    yield make
    for each in made:
        each.take_down()
