"""The learning task: data, a model and a way to train it, as one process holds them."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from agefl_client import datasets
from agefl_client.drift import rotate
from agefl_client.models import CNN, measure
from agefl_client.partitions import partition
from agefl_client.randomness import seeded
from agefl_client.runner import Runner, build_model, state_from
from agefl_client.settings import Learning
from agefl_client.training import Metrics, Trainer, sgd
from agefl_sim.arrays import Floats, Ints
from agefl_sim.errors import InputError, blame
from agefl_sim.rounds.fleet import Workload
from agefl_sim.seeds import derive
from agefl_sim.wire import Assignment, State

_TEST_BATCH = 250


@dataclass(frozen=True)
class Parts:
    """The user's own functions; each that is left out is the built-in one."""

    dataset: Callable[[], Any] | tuple[Any, Any] | None = None
    model: Callable[..., nn.Module] | None = None
    trainer: Trainer | None = None
    drift: Callable[[Tensor, Tensor], Tensor] | None = None


class Score(NamedTuple):
    """A model's result on the test set."""

    accuracy: float
    loss: float
    ignores_input: bool


class Task:
    """Loads and checks everything once. Its methods may then be called from many threads."""

    def __init__(
        self, settings: Learning, parts: Parts, devices: int, seed: int, own_data: str | None = None
    ) -> None:
        self.settings, self.parts, self.devices, self.seed = settings, parts, devices, seed
        if settings.device != "cpu":
            _require_gpu(settings.device)
        self.own = datasets.load_own(own_data, settings.dataset) if own_data else None
        self.drift = parts.drift
        if settings.drift_deg_per_s:
            self.drift = partial(rotate, deg_per_s=settings.drift_deg_per_s)

    @cached_property
    def data(self) -> datasets.Data:
        """The scenario's data set, which a node that holds its own data never loads."""
        name = self.settings.dataset
        if self.parts.dataset is None:
            return datasets.load_named(name, self.settings.data_dir)
        with seeded(derive(self.seed, "dataset")), blame(f"learning.dataset {name}", InputError):
            pair = self.parts.dataset() if callable(self.parts.dataset) else self.parts.dataset
            return datasets.from_torch(pair, name)

    @cached_property
    def partitions(self) -> list[Ints]:
        """Each device's sample numbers."""
        if self.own is not None:
            return [np.arange(len(self.own))] * self.devices
        return partition(self.data.train.labels.numpy(), self.devices, self.settings, self.seed)

    def prepare(self, classes: int) -> None:
        """Build the model, and refuse data that does not fit it."""
        split = self.own or self.data.train
        self.classes = classes
        self.sample, _ = self._collect(split, np.arange(2) % len(split), np.zeros(2))
        shape, make = tuple(self.sample.shape[1:]), self.parts.model
        culprit = f"learning.model {self.settings.model}, on samples of shape {shape}"
        with seeded(derive(self.seed, "model")), blame(culprit, InputError):
            model = build_model(make, shape, classes) if make else CNN(shape, classes)
            needed = int(split.labels.max()) + 1
            self.runner = Runner(model, self.sample, needed, self.settings.device)
            self.initial_state = state_from(model)

    def workload(self) -> Workload:
        """What one epoch of this model costs a device."""
        return measure(self.runner.model, self.sample)

    def train(
        self,
        job: Assignment,
        places: Ints,
        stamps_s: Floats,
        state: State,
        config: Mapping[str, Any],
    ) -> tuple[State, Metrics]:
        """Train from `state` on a buffer. `config` is what the strategy sent."""
        settings, seed = self.settings, derive(self.seed, "job", job.device, job.round)
        samples = self.partitions[job.device][places]
        inputs, labels = self._collect(self.own or self.data.train, samples, stamps_s, seed)
        inputs, labels = inputs.to(self.runner.device), labels.to(self.runner.device)
        config = {
            **{
                key: getattr(settings, key)
                for key in ("epochs", "batch_size", "momentum", "weight_decay")
            },
            "learning_rate": settings.learning_rate
            * settings.learning_rate_decay ** (job.round - 1),
            **config,
            "device": job.device,
            "round": job.round,
            "seed": seed,
        }
        if self.parts.trainer is None:
            model = self.runner.loaded(state).train()
            with blame(f"learning.model {settings.model}"):
                metrics = sgd(model, inputs, labels, config, self.runner.forward(model, seed))
        else:
            model = self.runner.fresh(state).train()
            with seeded(seed), blame(f"learning.trainer {settings.trainer}"):
                returned = self.parts.trainer(model, inputs, labels, config) or {}
                metrics = {name: float(value) for name, value in returned.items()}
        return state_from(model), metrics

    def evaluate(self, state: State, now_s: float, pool: Executor) -> Score:
        """Test a model on the data as it is at `now_s`."""
        test = self.data.test

        @torch.no_grad()
        def scores_from(start: int) -> Tensor:
            samples = slice(start, start + _TEST_BATCH)
            times_s = np.full(len(test.labels[samples]), now_s)
            inputs, _ = self._collect(test, samples, times_s, start)
            forward = self.runner.forward(self.runner.loaded(state).eval(), start)
            with blame(f"learning.model {self.settings.model}"):
                return forward(inputs.to(self.runner.device)).cpu()

        scores = torch.cat(list(pool.map(scores_from, range(0, len(test), _TEST_BATCH))))
        return Score(
            accuracy=int((scores.argmax(dim=1) == test.labels).sum()) / len(test),
            loss=functional.cross_entropy(scores.double(), test.labels).item(),
            ignores_input=bool(torch.allclose(scores, scores[:1], rtol=1e-5, atol=1e-7)),
        )

    def _collect(
        self, split: datasets.Split, samples: Any, times_s: Floats, seed: int = 0
    ) -> tuple[Tensor, Tensor]:
        """Samples as they were when they were collected."""
        inputs, labels = split.batch(samples)
        if self.drift is None:
            return inputs, labels
        culprit = (
            f"learning.drift {self.settings.drift}"
            if self.parts.drift
            else "learning.drift_deg_per_s"
        )
        with seeded(seed) if self.parts.drift else nullcontext(), blame(culprit, InputError):
            drifted = self.drift(inputs.clone(), torch.from_numpy(times_s))
            return drifted.to(inputs.dtype).reshape(inputs.shape), labels


def _require_gpu(device: str) -> None:
    if (torch.device(device).index or 0) >= torch.cuda.device_count():
        raise InputError(f"learning.device: torch finds no {device} device on this machine")
