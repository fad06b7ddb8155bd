"""Mangled input ends in a result or an `InputError` with a cause.

A `RunError` fails these tests: with no plug-in to blame, it can only stand for a fault of ours.
"""

import io
import math
import random
import re
from pathlib import Path

import numpy as np
import pytest

import agefl
from agefl.scenario.schema import FederatedScenario, IIoTScenario
from agefl.scenario.values import parse_value
from agefl_scheduler.policy import SHIPPED
from tests.support import CASES, SMALL, played

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::agefl_sim.errors.Note")
BRIEF = {"timing_only": True, "rounds": 3}
NUMBERS = ["0", "-1", "1", "2", "0.5", "1e-6", "1e-300", "1e9", "1e15", "1e300", "nan", "inf"]
OTHERS = ["true", "[]", "[1]", "[[1]]", "{}", "{a=1}", "x", "a:b", ":", "''", "1979-05-27", "\0"]
VALUES = NUMBERS + OTHERS
BLAMED = re.compile(r" raised (?!ModuleNotFoundError|ValueError: Empty module name)\w+: ")
"""How a message passes on an exception. Only a module that was named wrongly may raise one."""


def mangled(content, seed, within=None):
    generator, content = random.Random(seed), bytearray(content)
    for _ in range(generator.randint(1, 3)):
        at, junk = generator.randrange(within or len(content)), generator.choice(VALUES).encode()
        new = generator.choice(
            [b"", junk, bytes([generator.randrange(256)]), b"\n", b",", b'"', b"9"]
        )
        content[at : at + (len(new) if within else generator.choice([0, 1, 1, 8]))] = new
    return bytes(content)


def outcomes(attempts):
    """How many of the attempts gave a finite result."""
    results = 0
    for attempt in attempts:
        try:
            summary = played(*attempt).summary
        except agefl.InputError as error:
            assert not BLAMED.search(str(error)), attempt
            continue
        assert not BLAMED.search(f"{summary.get('error')} {summary.get('first_failure')}"), attempt
        assert math.isfinite(summary.get("cost", summary.get("utility"))), attempt
        results += 1
    return results


def files(name, content, count, *attempt, within=None):
    for seed in range(count):
        Path(name).write_bytes(mangled(content, seed, within))
        yield attempt


@pytest.mark.parametrize("case", ["by-hand", "iiot"])
def test_scenario_files(case):
    content = (CASES / case / "scenario.toml").read_bytes()
    changes = {} if case == "iiot" else {"timing_only": True}
    assert 0 < outcomes(files("s.toml", content, 200, changes, "s.toml")) < 200


@pytest.mark.parametrize(
    ("kind", "preset", "brief"),
    [
        (FederatedScenario, "demo", BRIEF),
        (FederatedScenario, "demo", BRIEF | {"scheduler.name": "solver"}),
        (IIoTScenario, "iiot", {"slots": 3}),
    ],
)
def test_every_setting(kind, preset, brief):
    keys = [key for key in kind.dotted_keys() if key not in brief and not key.startswith("agent.")]
    generator = random.Random(len(brief))
    picks = [(key, text) for key in keys for text in generator.sample(VALUES, 8)]
    assert (
        0 < outcomes((brief | {key: parse_value(text)}, preset) for key, text in picks) < len(picks)
    )


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        (b"t,r\n0,5\n1.5,12\n3,0\n4,7\n", {"time_s": "t", "rate_mbps": "r"}),
        (b"0   5  1\n15     2\n30  0  3\n", {"time_ms": 0, "snr_db": 1}),
        (b"t\tn\td\n0\t9e5\t1\n1\t\t2\n2\t8e5\t1\n", {"time_s": "t", "bytes": 1, "interval_s": 2}),
        (b"1\n20\n1500\n2600\n", {"format": "mahimahi"}),
    ],
    ids=["commas", "fixed width", "tabs", "mahimahi"],
)
def test_traces(content, columns):
    assert (
        0 < outcomes(files("t", content, 60, BRIEF | {"traces": {"files": ["t"], **columns}})) < 60
    )


@pytest.mark.slow
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_files(save):
    content, inputs, labels = io.BytesIO(), np.ones((6, 8), np.float32), np.arange(6) % 3
    save(content, x_train=inputs, y_train=labels, x_test=inputs, y_test=labels)
    changes = SMALL | {"learning.dataset": "d.npz", "rounds": 1, "network.buffer_samples": 2}
    content = content.getvalue()
    assert 0 < outcomes(files("d.npz", content, 200, changes, within=len(content))) < 200


@pytest.mark.parametrize(
    ("agent", "preset", "brief"), [("ppo", "demo", BRIEF), ("sddqn", "iiot", {"slots": 3})]
)
def test_policies(agent, preset, brief):
    content = (SHIPPED / f"{agent}.safetensors").read_bytes()
    assert (
        0
        < outcomes(files("p", content, 150, brief | {"scheduler.policy": "p"}, preset, within=1500))
        < 150
    )
