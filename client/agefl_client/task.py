"""The learning task: data, a model and a way to train it, as one process holds them."""

import warnings
import zlib
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from agefl_client import accelerator
from agefl_client.compression import Codec
from agefl_client.data import datasets
from agefl_client.data.buffer import fill_buffer
from agefl_client.data.input_formats import InputFormat, input_formats_of, note_any_guess
from agefl_client.data.partitions import partitions_of
from agefl_client.data.preparation import Preparation
from agefl_client.data.samples import pass_on_the_mask
from agefl_client.models.cnn import CNN
from agefl_client.models.mlp import MLP
from agefl_client.models.resnet import ResNet18
from agefl_client.models.runner import Runner, build_model
from agefl_client.models.tensors import tensors_by_name
from agefl_client.models.workload import train_cycles
from agefl_client.parts import Parts
from agefl_client.protocol import Assignment, State
from agefl_client.randomness import seeded
from agefl_client.settings import Compression, Learning
from agefl_client.training.job import LocalJob, Trained
from agefl_client.training.objectives import objective_for
from agefl_client.training.sgd import sgd
from agefl_sim.arrays import Floats, Ints
from agefl_sim.errors import InputError, Note, RunError, blame
from agefl_sim.seeds import derive

_MODELS = {"cnn": CNN, "mlp": MLP, "resnet18": ResNet18}
_TRAINER_SETTINGS = ("epochs", "batch_size", "momentum", "weight_decay")
_UNCOMPRESSED = Compression()


class Task:
    """Loads and checks everything once. Its methods may then be called from many threads.

    Args:
        settings: The scenario's `[learning]`.
        parts: The user's own functions.
        devices: How many devices share the training set.
        seed: The scenario's seed.
        compression: The scenario's `[compression]`.
        classes: The number of classes, which a node is told by the server.
        own_data: A node's own `.npz` file, in place of its partition.

    Raises:
        InputError: If the data cannot be read, or does not fit the model.
    """

    def __init__(
        self,
        settings: Learning,
        parts: Parts,
        *,
        devices: int,
        seed: int,
        compression: Compression = _UNCOMPRESSED,
        classes: int | None = None,
        own_data: str | None = None,
    ) -> None:
        self.settings, self.parts, self.devices, self.seed = settings, parts, devices, seed
        accelerator.require(settings.device)
        self.own_data = own_data
        with blame(f"the node's data set {own_data}", InputError):
            own = datasets.load_own(own_data, settings.loss) if own_data else None
        self.training_set = own or self.data.train
        self.classes = classes or self.data.classes
        self.runner = self._fit_the_model()
        tensors, self.codec = self.runner.tensors, None
        if compression.name != "none":
            trained = {name: tensors.initial_state[name] for name in tensors.trained}
            self.codec = Codec(compression, parts.compressor, trained)

    @cached_property
    def data(self) -> datasets.Data:
        """The scenario's data set, which a node that holds its own data never loads."""
        name, make = self.settings.dataset, self.parts.dataset
        with seeded(derive(self.seed, "dataset")), blame(f"learning.dataset {name}", InputError):
            if make is None:
                return datasets.load_named(self.settings)
            return datasets.from_the_user(make() if callable(make) else make, self.settings)

    @cached_property
    def partitions(self) -> list[Ints]:
        """Each device's sample numbers."""
        if self.own_data:
            return [np.arange(len(self.training_set))] * self.devices
        if self.settings.partition == "iid" and self.data.train.owners is not None:
            note = "the data names its owners, but is dealt at random; to follow them, set "
            note += 'learning.partition = "natural"'
            warnings.warn(note, Note, stacklevel=1)
        return partitions_of(
            self.data, self.devices, self.settings, self.parts.partition, self.seed
        )

    def fingerprint(self) -> tuple[int, ...]:
        """Checksums of all that a checkpoint leaves out: the data and the frozen parameters."""
        splits = (self.data.train, self.data.test)
        arrays = [each.numpy() for split in splits for each in (split.inputs, split.labels)]
        return (*(zlib.crc32(each.data) for each in arrays), self.runner.tensors.frozen_checksum)

    def train_cycles(self) -> float:
        """What one sample costs a device in one epoch."""
        with seeded(self.seed), blame(f"learning.model {self.settings.model}", InputError):
            return train_cycles(self.runner.model, self.runner.sample)

    def upload_bits(self) -> float:
        """The size of an ordinary update, as it travels."""
        tensors = self.runner.tensors
        if self.codec is None:
            return tensors.usual_bits
        with seeded(self.seed):
            return self.codec.expected_bits() + tensors.bits_of(tensors.changing)

    def prepare(self, assignment: Assignment, start: State, sent: Mapping[str, Any]) -> LocalJob:
        """A job's samples, and its settings with those that the strategy `sent`."""
        settings, own = self.settings, self.partitions[assignment.device]
        seed = derive(self.seed, "job", assignment.device, assignment.round)
        buffer = fill_buffer(assignment, len(own), self.seed)

        decay = settings.learning_rate_decay ** (assignment.round - 1)
        config = {key: getattr(settings, key) for key in _TRAINER_SETTINGS}
        config |= {"learning_rate": settings.learning_rate * decay, **sent}
        config |= {"device": assignment.device, "round": assignment.round, "seed": seed}
        config["torch_device"] = self.runner.device
        epochs = config["epochs"] = assignment.scripted_epochs or config["epochs"]
        if self.parts.trainer is None:
            if not isinstance(epochs, int | float) or epochs < 1 or epochs % 1:
                raise RunError(f"the strategy sent {epochs!r} epochs, not a whole number from 1")
            config["epochs"] = int(epochs)
        distinct = min(len(buffer.places), len(own))
        return LocalJob(start, own[buffer.places], buffer.stamps_s, config, distinct)

    @property
    def redraws(self) -> bool:
        """Whether a job's samples differ from epoch to epoch."""
        return self.settings.augment not in (None, "none") or self._has_random_data

    def draw(self, jobs: Sequence[LocalJob], epoch: int) -> tuple[Tensor, Tensor]:
        """The inputs and labels of some jobs, one after the other, where the model is."""
        if len(jobs) > 1 and (self.redraws or self.parts.drift):  # Each draws from its own seed.
            inputs, labels = zip(*(self.draw([job], epoch) for job in jobs), strict=True)
            return torch.cat(inputs), torch.cat(labels)
        numbers = np.concatenate([job.numbers for job in jobs])
        stamps_s = np.concatenate([job.stamps_s for job in jobs])
        return self._draw(numbers, stamps_s, jobs[0].config["seed"], epoch)

    def train(self, job: LocalJob) -> Trained:
        """Train one job, on the calling thread."""
        settings, runner, seed = self.settings, self.runner, job.config["seed"]
        inputs, labels = self.draw([job], 0)
        if self.parts.trainer is None:
            model = runner.loaded(runner.values_of(job.start)).train()
            redraw = partial(self.draw, [job]) if self.redraws else None
            with blame(f"learning.model {settings.model}"):
                forward, loss = runner.forward(model, seed), self.objective.loss
                metrics = sgd(model, inputs, labels, job.config, forward, loss, redraw)
        else:
            model = runner.fresh(job.start).train()
            with seeded(seed), blame(f"learning.trainer {settings.trainer}"):
                config = dict(job.config)
                returned = self.parts.trainer(model, inputs, labels, config)
                job.config["state"] = config["state"]  # It may have put a new dict there.
                metrics = {
                    name: value if isinstance(value, Mapping) else float(value)
                    for name, value in (returned or {}).items()
                }
        return Trained(runner.tensors.update_from(tensors_by_name(model), job.start), metrics)

    @property
    def _has_random_data(self) -> bool:
        return not self.own_data and self.data.is_random

    def _draw(
        self, numbers: Ints, stamps_s: Floats, seed: int, epoch: int
    ) -> tuple[Tensor, Tensor]:
        """The inputs and labels of some samples for one epoch, where the model is."""
        runner = self.runner
        if self._has_random_data:
            culprit = f"learning.dataset {self.settings.dataset}"
            with seeded(derive(seed, "transform", epoch)), blame(culprit):
                split = self.data.drawn_again(numbers.tolist(), self.settings)
            stored, labels = split.inputs, split.labels
        else:
            split = self._training_set_at_hand
            samples = torch.from_numpy(numbers).to(split.labels.device)
            stored, labels = (
                each.index_select(0, samples) for each in (split.inputs, split.labels)
            )
        inputs = runner.cast(self.preparation.collected(stored, stamps_s, seed)).to(runner.device)
        return self.preparation.augmented(inputs, labels, seed, epoch), labels.to(runner.device)

    def _fit_the_model(self) -> Runner:
        """Build the model for the first format of the samples that it takes."""
        inputs, refusals = self.training_set.inputs, []
        file = self.own_data or (self.settings.dataset if self.parts.dataset is None else None)
        formats = input_formats_of(
            inputs,
            self.settings.dataset,
            is_from_a_file=file is not None,
            is_for_a_built_in=self.parts.model is None,
        )
        for input_format in formats:
            try:
                runner = self._runner_for(input_format)
            except InputError as refusal:
                refusals.append(str(refusal))
                continue
            self.preparation.augmented(runner.sample.clone(), self.training_set.labels, 0, 0)
            if file:
                note_any_guess(inputs, input_format, file)
            return runner
        raise InputError("\nAlso tried: ".join(list(dict.fromkeys(refusals))[:2]))

    def _runner_for(self, input_format: InputFormat) -> Runner:
        self.preparation = Preparation(input_format, self.settings, self.parts)
        stored = self.training_set.inputs
        sample = self.preparation.collected(stored[np.arange(2) % len(stored)], np.zeros(2))
        shape, make = tuple(sample.shape[1:]), self.parts.model
        culprit = f"learning.model {self.settings.model}, on samples of shape {shape}"
        if not sample.is_floating_point():
            culprit += f" that hold whole numbers from {stored.min()} to {stored.max()}"
        with seeded(derive(self.seed, "model")), blame(culprit, InputError):
            model = (
                build_model(make, shape, self.classes)
                if make
                else _MODELS[self.settings.model](shape, self.classes)
            )
            if not self.own_data and self.data.has_a_mask:
                pass_on_the_mask(model)
            has_own_trainer = self.parts.trainer is not None
            runner = Runner(model, sample, self.classes, self.settings.device, has_own_trainer)
            loss = self.parts.loss or self.settings.loss
            self.objective = objective_for(loss, runner.outputs, self.training_set.labels)
            return runner

    @cached_property
    def _training_set_at_hand(self) -> datasets.Split:
        return self._near_the_model(self.training_set)

    @cached_property
    def test_set_at_hand(self) -> datasets.Split:
        """The test set, on the GPU if there is room."""
        return self._near_the_model(self.data.test)

    def _near_the_model(self, split: datasets.Split) -> datasets.Split:
        """A copy on the GPU if there is room. A user's drift is written for tensors on the CPU."""
        device = self.runner.device
        if self.parts.drift or not accelerator.has_room_for_data(device, split.inputs.nbytes):
            return split
        return datasets.Split(split.inputs.to(device), split.labels.to(device))
