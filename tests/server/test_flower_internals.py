"""Flower's private names, all of which stand in one module, still do what agefl needs."""

import ast
import re
from pathlib import Path

from flwr.app import Message, RecordDict

from agefl_server import flower_internals
from tests.support import ROOT

PUBLIC = re.compile(r"flwr\.(app|clientapp|serverapp|serverapp\.strategy|common)$")


def test_no_other_module_imports_a_private_part_of_flower():
    importers = {
        path.name
        for path in ROOT.glob("*/agefl*/**/*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("flwr")
        if not PUBLIC.match(node.module)
    }
    assert importers == {Path(flower_internals.__file__).name}


def test_a_message_can_be_made_and_given_an_id():
    flower_internals.act_as_server(run_id=7, node_id=1)
    message = Message(RecordDict(), 2, "train")
    flower_internals.set_message_id(message, "first")
    reply = Message(RecordDict(), reply_to=message)
    assert (reply.metadata.run_id, reply.metadata.reply_to_message_id) == (7, "first")


def test_an_unknown_connection_has_a_problem(monkeypatch):
    monkeypatch.setenv("FLWR_HOME", str(Path.cwd()))
    Path("config.toml").write_text("[superlink.lab]\naddress = '127.0.0.1:1'\ninsecure = true\n")
    assert flower_internals.connection_problem("lab") is None
    assert "lba" in flower_internals.connection_problem("lba")
