"""A plug-in's state is restored exactly, or refused."""

import dataclasses
import enum
import itertools
import json
import random
from collections import Counter, OrderedDict, defaultdict, deque
from fractions import Fraction
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
import torch

from agefl.runfolder.snapshot.kinds import UnsavableError
from agefl.runfolder.snapshot.loading import Loader
from agefl.runfolder.snapshot.saving import Saver


class Mode(enum.Enum):
    EXPLORE = 1
    EXPLOIT = 2


class Pair(NamedTuple):
    left: int


@dataclasses.dataclass
class Holder:
    value: object = None


class Tagged(dict):
    pass


def restored(before, after):
    """What a checkpoint of `after` gives, when it is restored into `before`."""
    saver = Saver()
    saved = json.loads(json.dumps(saver.save(after, "plugin")))
    return Loader(saver.blobs).load(saved, before, "plugin")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (Mode.EXPLORE, Mode.EXPLOIT),
        ([], [Mode.EXPLOIT, Pair(2), Holder(3), b"x", frozenset({1})]),
        (None, deque([1, 2], maxlen=2)),
        (deque(maxlen=5), deque([1], maxlen=2)),
        ({}, {3: deque([1], maxlen=2), (1, 2): defaultdict(list, a=[1])}),
        (None, [OrderedDict(b=1, a=2), Counter(a=2), {4}]),
        ((range(3), Path("a")), (range(1, 9, 2), Path("b"))),
        (None, [np.float32(0.1), np.arange(6).reshape(2, 3).T, float("inf")]),
        (None, torch.tensor([[0.1, 2]], dtype=torch.bfloat16)),
        (None, torch.tensor(1.5, requires_grad=True)),
        (partial(max, 1), partial(max, 2)),
    ],
)
def test_a_value_comes_back_as_it_was(before, after):
    assert repr(restored(Holder(before), Holder(after)).value) == repr(after)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (min, max),
        (
            lambda: 1,
            lambda: 2,
        ),
        (None, random.Random(1)),
        (None, defaultdict(lambda: 1)),
        (Tagged(), Tagged(a=1)),
        (iter([]).__next__, iter([1]).__next__),
        (None, itertools.count()),
        (None, Fraction(1, 3)),
        (None, np.ma.array([1], mask=[True])),
        (None, [whole := np.zeros(4), whole[:2]]),
        (None, SimpleNamespace(a=1)),
    ],
)
def test_what_cannot_come_back_exactly_is_refused_by_name(before, after):
    with pytest.raises(UnsavableError, match=r"plugin\.value"):
        restored(Holder(before), Holder(after))


def test_what_was_shared_stays_shared_and_what_was_split_stays_split():
    shared, first = [0], Holder()
    result = restored([first, first, None, None], [Holder(1), Holder(2), shared, shared])
    assert result == [Holder(1), Holder(2), [0], [0]] and result[2] is result[3]


def test_a_torch_module_comes_back_with_its_optimiser_and_other_attributes():
    def build():
        learner = torch.nn.Linear(2, 1)
        learner.history = []
        learner.steps, learner.warming_up = 0, True
        learner.optimiser = torch.optim.SGD(learner.parameters(), 0.1, momentum=0.9)
        return learner

    def step(learner):
        learner(torch.ones(2)).sum().backward()
        learner.optimiser.step()
        learner.history.append(learner.weight.tolist())
        learner.steps += 1

    first = build()
    step(first)
    del first.warming_up
    second = restored(build(), first)
    step(first), step(second)
    assert (second.history, second.steps) == (first.history, 2) and "warming_up" not in vars(second)
