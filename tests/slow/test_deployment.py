"""Nodes that the user starts, for a SuperLink of agefl's (`--listen`) or their own."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

import agefl
from agefl.engines.addresses import answers
from agefl_client.data.datasets import SAMPLE
from tests.slow.federation import (
    TINY,
    WITH_STATE,
    free_port,
    name_connection,
    node,
    superlink,
    supernode,
    until,
)
from tests.support import AGEFL, ROOT, cli, need, played, same_results, sets

ON_TIME = TINY | {"network.devices": 2, "network.deadline_s": 100}
DEAD_PROXY = {"http_proxy": "http://127.0.0.1:9", "all_proxy": "socks5://127.0.0.1:9"}


def listening(processes, changes, *options):
    """Start a run that listens, and return it and its address."""
    address = f"127.0.0.1:{(port := free_port())}"
    command = [*AGEFL, "run", "--engine", "superlink", "--listen", address, "--out", "out"]
    run = processes.start("run", [*command, *options, *sets(changes)])
    until(lambda: answers("127.0.0.1", port, 1) or run.poll() is not None)
    return run, address


def documented(marker, port):
    """The manual's blocks of commands under a marker, for another port."""
    manual = (ROOT / "docs" / "engines.md").read_text().replace("8000", str(port))
    return re.findall(rf"<!-- {marker} -->\n```sh\n(.*?)```", manual, re.DOTALL)


def shell(processes, label, script, device=0):
    return processes.start(
        label, ["bash", "-ec", script], {"SERVER": "localhost", "N": str(device)}
    )


def test_too_few_nodes_end_in_a_message():
    port, changes = free_port(), TINY | {"nodes.wait_s": 1}
    done = cli("run", "--engine", "superlink", "--listen", f"127.0.0.1:{port}", *sets(changes))
    assert done.returncode == 1 and "only 0 of 3 nodes joined within 1 s" in done.stderr
    assert not answers("127.0.0.1", port, 1)


def test_two_nodes_that_claim_one_partition_are_an_error_and_both_end(processes):
    run, address = listening(processes, ON_TIME)
    nodes = [node(processes, name, address, "--node-config", "partition-id=0") for name in "ab"]
    assert run.wait(120) == 1 and "two nodes claim partition-id=0" in processes.log_of("run")
    assert [each.wait(20) for each in nodes] == [0, 0]


def test_a_misspelt_key_of_a_nodes_config_ends_the_run_and_is_shown_on_both_sides(processes):
    run, address = listening(processes, ON_TIME)
    node(processes, "node", address, "--node-config", "partition-id=0 datset='own.npz'").wait(120)
    assert run.wait(60) == 1
    assert all("did you mean dataset" in processes.log_of(name) for name in ("run", "node"))


def test_stock_and_warm_nodes_share_a_run_that_takes_no_other_app(processes):
    changes = ON_TIME | WITH_STATE | {"rounds": 2}
    changes["learning.trainer"] = "tests.plugins:noting_its_process"
    run, address = listening(processes, changes)
    agefl.init("other")
    Path("other/flower_app.py").write_text(f"open({str(Path('ran').resolve())!r}, 'w')\napps = 0")
    name_connection(processes, "theirs", address.rpartition(":")[2])
    assert processes.start("flwr", ["flwr", "run", "other", "theirs", "--stream"]).wait(60) != 0
    assert "404" in processes.log_of("flwr") or "Not Found" in processes.log_of("flwr")

    # It names no device, so it gets the one left.
    node(processes, "warm", address, NOTES=str(Path.cwd()), **DEAD_PROXY)
    supernode(processes, address, "partition-id=0")
    assert run.wait(300) == 0, processes.log_of("run")
    assert same_results("out", played(changes).folder) and not Path("ran").exists()
    assert len(list(Path().glob("process-*"))) == 1  # The warm node did both its jobs in one.


def test_the_documented_route_for_several_machines_admits_only_its_own_nodes(processes):
    need(shutil.which("ssh-keygen"), "ssh-keygen")
    address = f"localhost:{(port := free_port())}"
    server, with_token, make_key, stock = documented("tested with a token", port)
    Path("keys").mkdir()
    assert shell(processes, "key", f"{make_key}\ncp node-1.pub keys", device=1).wait() == 0
    run = shell(processes, "run", f"{server.strip()} --out out {' '.join(sets(ON_TIME))}")
    until(lambda: answers("127.0.0.1", port, 1))
    fingerprint, secret = Path("keys/token").read_text().strip().split(".")
    strangers = {
        "uses TLS": {},
        "refused this node": {"AGEFL_TOKEN": f"{fingerprint}.{'0' * 32}"},
        "is not the server": {"AGEFL_TOKEN": f"{'0' * 32}.{secret}"},
    }
    for message, variables in strangers.items():
        assert node(processes, "stranger", address, **variables).wait(60) != 0
        assert message in processes.log_of("stranger")
    unregistered = supernode(
        processes, address, "partition-id=0", "--root-certificates=keys/server.crt"
    )
    until(lambda: "403" in processes.log_of("stock partition-id=0") or unregistered.poll())
    assert "SuperNode ID" not in processes.log_of("stock partition-id=0")

    shutil.copy("keys/server.crt", ".")
    warm = shell(processes, "warm", with_token.replace("...", f"{fingerprint}.{secret}"))
    shell(processes, "stock", stock, device=1)
    assert run.wait(300) == 0 and warm.wait(20) == 0, processes.log_of("run")
    assert same_results("out", played(ON_TIME).folder)


def test_the_documented_route_for_ones_own_superlink_works_with_tls_keys_and_own_data(processes):
    need(shutil.which("openssl") and shutil.which("ssh-keygen"), "openssl and ssh-keygen")
    certify, link, name, register, warm, run = documented("tested with TLS", port := free_port())
    make_key = documented("tested with a token", port)[2]
    assert shell(processes, "set-up", certify + name).wait() == 0
    shell(processes, "link", link)
    until(lambda: answers("127.0.0.1", port, 1))
    with np.load(SAMPLE) as digits:
        wrong = {"x_train": digits["x_train"], "y_train": (digits["y_train"] + 1) % 10}
    for device in range(2):
        np.savez(f"own-{device}", **wrong)
        assert shell(processes, "key", make_key + register, device).wait() == 0
        shell(processes, f"node-{device}", warm, device)
    stranger = shell(processes, "stranger", make_key + warm, 2)
    assert shell(processes, "run", run).wait(400) == 0, processes.log_of("run")
    # The nodes' own data has the wrong labels, so the model does worse than chance.
    summary = agefl.Results(Path("runs/lab")).summary
    assert summary["used"] > 1 and summary["accuracy"] < 0.08
    assert stranger.wait(60) == 1 and "refused this node" in processes.log_of("stranger")


def test_the_real_clock_cache_uses_a_slow_nodes_reply_once(processes):
    address = superlink(processes)
    supernode(processes, address, "partition-id=0")
    supernode(processes, address, "partition-id=1 delay-s=14")
    config = f"rounds=9 deadline-s=12.0 max-age-s=300.0 fates='{Path.cwd()}/fates.csv'"
    command = [
        "flwr",
        "run",
        ROOT / "examples" / "real_time",
        "lab",
        "--stream",
        "--run-config",
        config,
    ]
    processes.start("flwr", command).wait(400)
    assert Path("fates.csv").exists(), processes.log_of("flwr")
    fates = pd.read_csv("fates.csv")
    assert not fates.duplicated(["round", "device"]).any() and "on_time" in set(fates["fate"])
    slow = fates[fates["device"] == fates["device"].value_counts().idxmin()]
    assert "cached" in set(slow["fate"]) and "on_time" not in set(slow["fate"])
    assert (slow["age_s"].dropna() > 14).all()
    # It got no new work before its reply had come.
    assert (slow["round"].to_numpy()[1:] >= slow["settled_round"].to_numpy()[:-1]).all()
