import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import agefl
from agefl.engines.processes import answers, free_ports
from agefl_client.data.datasets import SAMPLE
from tests.slow.federation import TINY, log_of, superlink, supernode, until
from tests.support import AGEFL, ROOT, cli, need, sets

ON_TIME = TINY | {"network.devices": 2, "network.deadline_s": 100}


def test_too_few_nodes_end_in_a_message():
    (port,) = free_ports(1)
    done = cli(
        "run",
        "--engine",
        "superlink",
        "--listen",
        f"127.0.0.1:{port}",
        *sets(TINY | {"nodes.wait_s": 1}),
    )
    assert done.returncode == 1 and "only 0 of 3 nodes joined within 1 s" in done.stderr
    assert not answers("127.0.0.1", port, 1)


def test_two_nodes_that_claim_one_partition_are_an_error(processes):
    address = superlink(processes)
    for _ in range(2):
        supernode(processes, address, "partition-id=0")
    done = cli(
        "run",
        "--engine",
        "superlink",
        "--connection",
        "lab",
        *sets(ON_TIME),
        env=processes.environment,
    )
    assert done.returncode == 1 and "two nodes claim partition-id=0" in done.stderr


def test_a_killed_node_costs_only_its_own_updates_and_is_used_again(processes):
    address = superlink(processes)
    _, victim = (supernode(processes, address, f"partition-id={device}") for device in range(2))
    arguments = ["--engine", "superlink", "--connection", "lab", "--out", "out"]
    run = processes.start("run", [*AGEFL, "run", *arguments, *sets(ON_TIME | {"rounds": 4})])
    until(lambda: "round 1" in log_of(processes, "run"))
    for process in [
        psutil.Process(victim.pid),
        *psutil.Process(victim.pid).children(recursive=True),
    ]:
        process.kill()
    supernode(processes, address, "partition-id=1")
    assert run.wait(400) == 0, log_of(processes, "run")
    updates = agefl.Results(Path("out")).updates
    failed = updates.query("fate == 'failed'")
    assert set(failed["device"]) == {1} and failed["reason"].notna().all()
    assert updates["fate"].iloc[-1] == "on_time"


def test_the_documented_route_with_tls_works_and_refuses_a_stranger(processes):
    need(shutil.which("openssl") and shutil.which("ssh-keygen"), "openssl and ssh-keygen")
    (port,), manual = free_ports(1), (ROOT / "docs" / "engines.md").read_text()
    manual = manual.replace("8000", str(port)).replace(
        "--host 0.0.0.0", f"--host 0.0.0.0 --port {port}"
    )
    blocks = re.findall(r"<!-- tested with TLS -->\n```sh\n(.*?)```", manual, re.DOTALL)
    certify, link, name, make_key, register, node, run = blocks

    def shell(label, script, device=0):
        return processes.start(
            label, ["bash", "-ec", script], {"SERVER": "localhost", "N": str(device)}
        )

    assert shell("set-up", certify + name).wait() == 0
    shell("link", link)
    until(lambda: answers("127.0.0.1", port, 1))
    with np.load(SAMPLE) as digits:
        for device in range(2):
            np.savez(
                f"own-{device}", x_train=digits["x_train"], y_train=(digits["y_train"] + 1) % 10
            )
            assert shell("key", make_key + register, device).wait() == 0, log_of(processes, "key")
            shell(f"node-{device}", node, device)
    assert shell("stranger", make_key + node, 2).wait(120) != 0
    assert "Failed to activate SuperNode" in log_of(processes, "stranger"), log_of(
        processes, "stranger"
    )[-600:]
    assert shell("run", run).wait(400) == 0, log_of(processes, "run")
    # The nodes' own data has the wrong labels, so the model does worse than chance.
    summary = agefl.Results(Path("runs/lab")).summary
    assert summary["used"] > 1 and summary["accuracy"] < 0.08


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
    assert Path("fates.csv").exists(), log_of(processes, "flwr")
    fates = pd.read_csv("fates.csv")
    assert not fates.duplicated(["round", "device"]).any() and "on_time" in set(fates["fate"])
    slow = fates[fates["device"] == fates["device"].value_counts().idxmin()]
    assert "cached" in set(slow["fate"]) and "on_time" not in set(slow["fate"])
    assert (slow["age_s"].dropna() > 14).all()
    # It got no new work before its reply had come.
    assert (slow["round"].to_numpy()[1:] >= slow["settled_round"].to_numpy()[:-1]).all()
