"""The parts of the remote engines that need no network."""

import subprocess
import sys
import time
from pathlib import Path

import pytest
from flwr.app import ArrayRecord, ConfigRecord

import agefl
from agefl.engines import keys, relay
from agefl.engines.node import NodeOptions, serve_as_node
from agefl.engines.options import EngineOptions
from agefl.engines.relay import parcel_of, unpack_parcel
from agefl.scenario.bundle import files_in, unpack
from agefl_client.state_stores import StateFolder
from agefl_client.wire import as_array
from tests.support import ROOT


def test_a_parcel_holds_only_what_is_new_and_may_be_taken_twice():
    server, caller, sent = Path("server"), Path("caller"), {}
    unpack({"rounds.csv": b"a\n1\n", "checkpoint.safetensors": b"x", "other.py": b""}, server)
    unpack({"rounds.csv": b"a\n1\nrows from beyond the checkpoint\n"}, caller)
    unpack_parcel(parcel_of(server, sent), caller)
    assert files_in(caller) == {"rounds.csv": b"a\n1\n", "checkpoint.safetensors": b"x"}
    assert not parcel_of(server, sent)["files"]

    unpack({"rounds.csv": b"a\n1\n2\n", "summary.json": b"{}"}, server)
    parcel = parcel_of(server, sent)
    assert parcel["files"]["rounds.csv"].data == b"2\n"
    for _ in range(2):
        unpack_parcel(parcel, caller)
    assert files_in(caller) == {"rounds.csv": b"a\n1\n2\n", "summary.json": b"{}"}
    unpack({"rounds.csv": b"a\n"}, caller)
    with pytest.raises(agefl.RunError, match="has lost rows"):
        unpack_parcel(parcel, caller)


@pytest.mark.parametrize("name", ["../rounds.csv", "/tmp/rounds.csv", "strategy.py"])
def test_a_parcel_writes_nothing_but_results(name):
    parcel = {"files": ArrayRecord({name: as_array(b"x")}), "offsets": ConfigRecord({name: 0})}
    with pytest.raises(agefl.RunError, match="no file of a run folder"):
        unpack_parcel(parcel, Path("caller"))


def test_keys_are_made_once_and_kept_private():
    token = keys.token_of(Path("keys"), "0.0.0.0")
    assert keys.token_of(Path("keys"), "other") == token != keys.token_of(Path("new"), "0.0.0.0")
    assert keys.Token.parse(f" {token}\r\n", "here") == token
    assert {Path("keys", name).stat().st_mode & 0o777 for name in ("token", "server.key")} == {
        0o600
    }
    Path("new/token").write_text(str(token))
    with pytest.raises(agefl.InputError, match=r"token: is for another server\.crt"):
        keys.token_of(Path("new"), "0.0.0.0")
    Path("keys/node.pub").write_text("ssh-rsa AAAA")
    with pytest.raises(agefl.InputError, match=r"node\.pub: is not a key"):
        keys.public_keys_in(Path("keys"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"superlink": "server"}, "--superlink: must be HOST:PORT"),
        ({"token": "abc"}, "must be the whole line"),
        ({"node_config": "partition-id"}, "--node-config: must look like"),
        ({"node_config": "dataset=own.npz"}, "--node-config: must look like"),
        ({"root_certificates": Path("none.crt")}, r"--root-certificates none\.crt"),
        ({"private_key": Path("none")}, "none: cannot be read"),
    ],
)
def test_a_nodes_bad_option_is_named(changes, message, monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    usual = {"superlink": "127.0.0.1:1", "node_config": "", "max_wait_s": 0}
    usual |= dict.fromkeys(("token", "root_certificates", "private_key"))
    with pytest.raises(agefl.InputError, match=message):
        serve_as_node(NodeOptions(**usual | changes))


def test_the_advice_to_resume_names_the_engine_and_survives_a_shell():
    assert EngineOptions("local").command_to_resume(Path("a b")) == "agefl run --resume --out 'a b'"
    advice = EngineOptions("superlink", listen="h:1", keys=Path("k")).command_to_resume(Path("o"))
    assert advice == "agefl run --resume --out o --engine superlink --listen h:1 --keys k"


def test_a_parcel_brings_a_table_that_gained_a_column_and_the_states_that_are_kept():
    (theirs := Path("theirs/state/0")).mkdir(parents=True)
    sent, table = {}, Path("theirs/rounds.csv")
    for rows, version in (("a\n1\n", "1-a"), ("a\n1\n2\n", "2-b"), ("a,b\n1,\n2,\n3,4\n", "3-c")):
        table.write_text(rows)
        StateFolder(theirs.parent).save(0, version, version.encode(), keep=["1-a"])
        relay.unpack_parcel(relay.parcel_of(table.parent, sent), Path("ours"))
        assert files_in(Path("ours")) == files_in(table.parent)
    assert len(files_in(Path("ours"))) == 3


@pytest.mark.slow
def test_auto_resume_takes_up_only_an_unfinished_run_with_the_same_settings():
    def run(rounds):
        changes = {"rounds": rounds, "scheduler.name": "fixed"}
        return agefl.run(overrides=changes, timing_only=True, auto_resume=True).folder

    (first := run(2)).joinpath("summary.json").unlink()
    assert run(2) == first
    second = run(2)
    assert second != first
    (second / "summary.json").unlink()
    assert run(3) not in (first, second)


def test_after_kill_9_the_keeper_runs_the_last_commands_and_removes_the_scratch_folder():
    code = """if True:
        import os, sys
        from agefl.process.children import Processes
        processes = Processes()
        processes.run_at_the_end(sys.executable, "-c", "open('ended', 'w')")
        print(processes.scratch, flush=True)
        os.kill(os.getpid(), 9)"""
    scratch = Path(
        subprocess.run([sys.executable, "-c", code], capture_output=True).stdout.decode().strip()
    )
    give_up_at = time.monotonic() + 30
    while scratch.exists() and time.monotonic() < give_up_at:
        time.sleep(0.05)
    assert scratch.name.startswith("agefl-") and not scratch.exists() and Path("ended").exists()


def test_a_new_projects_container_files_are_the_checkouts():
    agefl.init("project")
    ours, theirs = ((each / "docker-compose.yml").read_text() for each in (ROOT, Path("project")))
    assert theirs == ours.replace("SCENARIO:-demo", "SCENARIO:-scenario.toml")
    ours, theirs = (
        (each / "Dockerfile").read_text().split("\n\n") for each in (ROOT, Path("project"))
    )
    assert sum(first != second for first, second in zip(ours, theirs, strict=True)) == 1
