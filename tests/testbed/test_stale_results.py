"""Results are never reused, or mixed, after something that they came from has changed."""

import logging
import random
import runpy
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
import torch

import agefl
from agefl.commands import compare
from tests.plugins import Wandering
from tests.support import BLOBS, same_results

SCHEDULER = """
import glob, importlib, os
from pathlib import Path
from safetensors.numpy import load_file, save_file
class S:
    def __init__(self):
        self.interval = {}
    def decide(self, seen):
        return self.interval, seen.available_hz, 8e5
"""


@pytest.fixture(autouse=True)
def _without_reports(monkeypatch):
    monkeypatch.setattr(compare, "draw", lambda folder, progress: agefl.Results(folder))


def intervals(module="sch", seeds=1):
    """The collection interval of each run of a comparison that is repeated in one folder."""
    settings = {"scheduler.name": f"{module}:S", "rounds": 2}
    options = {"timing_only": True, "jobs": 1, "progress": False}
    runs = agefl.compare(overrides=settings, seeds=seeds, out="out", **options).results
    return [agefl.Results("out" / Path(f)).decisions["collect_interval"][0] for f in runs["folder"]]


def write(path, text):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(text)


def save_tensor(value):
    from safetensors.numpy import save_file

    save_file({"v": np.array([value])}, "w.safetensors")


@pytest.mark.parametrize(
    ("module", "expression", "change"),
    [
        ("01_sch", None, lambda value: write("01_sch.py", SCHEDULER.format(value))),
        ("far", None, lambda value: write("lib/far.py", SCHEDULER.format(value))),
        ("sch", "int(Path('a' + '.txt').read_text())", lambda value: write("a.txt", str(value))),
        (
            "sch",
            "importlib.import_module('aid').X",
            lambda value: write("lib/aid.py", f"X={value}"),
        ),
        ("sch", "1 + len(glob.glob('set/*'))", lambda value: write(f"set/{value}", "")),
        ("sch", "load_file('w.safetensors')['v'][0]", save_tensor),
        ("sch", "2 + os.path.exists('3.flag')", lambda value: write(f"{value}.flag", "")),
    ],
    ids=["odd name", "on sys.path", "data", "imported late", "listed", "read by Rust", "sought"],
)
def test_a_comparison_runs_again_only_after_a_change(module, expression, change, monkeypatch):
    Path("lib").mkdir()
    monkeypatch.syspath_prepend(Path("lib").resolve())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    write("sch.py", SCHEDULER.format(expression))
    change(2)
    assert intervals(module) == [2]
    finished = {path: path.stat().st_mtime_ns for path in Path("out/runs").rglob("summary.json")}
    assert intervals(module) == [2]
    assert finished == {path: path.stat().st_mtime_ns for path in finished}
    change(3)
    assert intervals(module) == [3]
    assert len(list(Path("out/runs").rglob("summary.json"))) == 2  # The old one is kept.


def test_a_file_that_a_plug_in_writes_is_no_input():
    write(
        "sch.py",
        SCHEDULER.format("save_file({}, 'last.safetensors', {'at': os.urandom(4).hex()}) or 2"),
    )
    assert intervals(seeds=2) == intervals(seeds=2) == [2, 2]
    assert len(list(Path("out/runs").rglob("summary.json"))) == 2


def test_a_plug_in_in_the_calling_script_is_run_again_after_an_edit(monkeypatch):
    for interval in (2, 3):
        write("study.py", SCHEDULER.format(interval))
        script = ModuleType("__main__")
        vars(script).update(runpy.run_path("study.py"))
        monkeypatch.setitem(sys.modules, "__main__", script)
        assert intervals("__main__") == [interval]


def test_every_run_uses_the_code_as_it_was_when_the_command_started():
    edit = "(os.system('sed -i s/or\\\\ 4/or\\\\ 5/ sch.py') or 4)"
    write("sch.py", SCHEDULER.format(edit))
    assert intervals(seeds=2) == [4, 4]
    assert intervals(seeds=2) == [5, 5]


def test_a_data_file_that_changes_during_a_comparison_is_an_error():
    write("a.txt", "2")
    write("sch.py", SCHEDULER.format("len(open('a.txt').read()) + os.system('echo >> a.txt')"))
    with pytest.raises(agefl.RunError, match=r"a\.txt changed during the comparison"):
        intervals(seeds=2)


def test_a_comparison_says_when_rounds_cut_a_timed_run_short():
    timed = {"vary": {"stop_at_s": [1, 500]}, "timing_only": True, "seeds": 1, "jobs": 1}
    with pytest.warns(agefl.Note, match="1 runs ended before stop_at_s"):
        agefl.compare(overrides={"rounds": 3}, progress=False, **timed)


def test_an_objects_scenario_is_refused_until_the_object_is_passed_again():
    quick = {"timing_only": True, "progress": False}
    first = agefl.run(selector=Wandering(), overrides={"rounds": 3}, **quick).folder
    with pytest.raises(agefl.InputError, match=r"Wandering was passed to agefl\.run as an object"):
        agefl.run(first / "scenario.toml", **quick)
    assert same_results(
        first, agefl.run(first / "scenario.toml", selector=Wandering(), **quick).folder
    )


def test_the_api_leaves_the_callers_generators_logging_and_threads_alone():
    def state():
        loggers = [logging.getLogger(name) for name in ("", "flwr")]
        return (
            random.getstate(),
            np.random.get_state()[1].tolist(),
            torch.get_rng_state().tolist(),
            torch.get_num_threads(),
            [(logger.level, list(logger.handlers)) for logger in loggers],
        )

    before = state()
    agefl.compare(overrides=BLOBS | {"rounds": 1}, seeds=1, jobs=1, progress=False)
    with pytest.raises(agefl.InputError):
        agefl.run(overrides=BLOBS, model=lambda: torch.nn.Linear(2, 2))
    with pytest.raises(agefl.InputError):
        agefl.train(overrides={"selection": {"name": "tests.plugins:Wandering", "count": 2}})
    assert state() == before
