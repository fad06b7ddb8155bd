import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import agefl
from tests.slow.federation import log_of
from tests.support import ROOT, need, played, same_results


def services(folder, **variables):
    need(shutil.which("docker-compose"), "docker-compose")
    version = subprocess.check_output(["docker-compose", "version", "--short"], text=True)
    need(not version.startswith("1."), "docker-compose 2 or later")
    command = ["docker-compose", "--project-directory", folder, "config", "--format", "json"]
    return json.loads(subprocess.check_output(command, env=os.environ | variables))["services"]


@pytest.fixture
def bridge():
    """Gives a host a network namespace of its own, on one bridge, and returns its name."""
    need(os.geteuid() == 0 and shutil.which("ip"), "root and iproute2")
    hub = f"agefl-{os.getpid()}"
    spaces = [hub]

    def ip(*commands):
        for command in commands:
            subprocess.run(["ip", *command.split()], check=True)

    def attach():
        number, space = len(spaces), f"{hub}-{len(spaces)}"
        spaces.append(space)
        ip(
            f"netns add {space}",
            f"-n {hub} link add port{number} type veth peer name eth0 netns {space}",
            f"-n {hub} link set port{number} master switch up",
            f"-n {space} address add 10.77.0.{number}/24 dev eth0",
            f"-n {space} link set eth0 up",
            f"-n {space} link set lo up",
        )
        return space

    ip(f"netns add {hub}", f"-n {hub} link add switch type bridge", f"-n {hub} link set switch up")
    yield attach
    ip(*(f"netns delete {space}" for space in spaces))


def test_the_compose_file_is_valid_private_and_the_one_that_init_writes():
    agefl.init("project")
    ours, theirs = services(ROOT), services("project", SCENARIO="demo")
    assert {name: each["command"] for name, each in ours.items()} == {
        name: each["command"] for name, each in theirs.items()
    }
    assert ours["server"]["command"][:3] == ["agefl", "run", "demo"]
    assert ours["status"]["depends_on"]["server"]["condition"] == "service_completed_successfully"
    assert not [each for each in ours.values() if "ports" in each or each["user"].startswith("0")]


def test_the_services_commands_run_on_a_bridge_with_the_clients_first(bridge, processes):
    Path("short.toml").write_text("rounds = 1")
    listed = services(ROOT, SCENARIO="short.toml")
    Path("hosts").write_text("127.0.0.1 localhost\n10.77.0.1 server\n")
    spaces = {name: bridge() for name in ["server", *(f"client-{device}" for device in range(6))]}
    with_hosts = ["sh", "-c", 'mount --bind hosts /etc/hosts && exec "$@"', "sh"]
    started = {
        name: processes.start(
            name,
            ["ip", "netns", "exec", space, *with_hosts, *listed[name]["command"]],
            {"FLWR_HOME": str(processes.scratch / name)},
        )
        for name, space in reversed(spaces.items())
    }
    assert started["server"].wait(500) == 0, log_of(processes, "server") + log_of(
        processes, "client-0"
    )
    (folder,) = Path("runs").iterdir()
    assert same_results(folder, played({}, "short.toml").folder)
    for client in started.values():  # or `docker compose up` would never end
        assert client.wait(30) == 0
