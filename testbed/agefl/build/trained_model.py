"""A run's final model, built again from its folder."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from agefl.build.tasks import build_task
from agefl.scenario.experiment import MODEL_FILE, SCENARIO_FILE, load
from agefl.scenario.plugins import importable, user_modules_hidden
from agefl.scenario.schema import FederatedScenario
from agefl_client.data.datasets import in_a_torch_type
from agefl_client.data.input_formats import InputFormat, Values
from agefl_client.data.samples import MASK, as_arrays, stacked
from agefl_client.evaluation import batch_size_for
from agefl_client.models.scores import scores_in
from agefl_client.models.tensors import copy_of
from agefl_sim.errors import InputError, blame
from agefl_sim.seeds import globals_restored

_ONLY_FOR_TRAINING = ("partition", "metrics", "augment", "trainer", "drift")


class TrainedModel:
    """The model on the CPU, and the format in which it takes the data set's samples.

    Args:
        folder: A finished run with real training.
        objects: The plug-ins that were passed to that run from Python.
    """

    @globals_restored()
    def __init__(self, folder: Path, objects: Mapping[str, Any]) -> None:
        if not (path := folder / MODEL_FILE).is_file():
            raise InputError(f"{folder}: holds no model; only a run with real training has one")
        unused = [f"learning.{key}" for key in (*_ONLY_FOR_TRAINING, "device", "drift_deg_per_s")]
        experiment = load(folder / SCENARIO_FILE, objects=objects)
        if experiment.app:
            raise InputError(
                f"{folder}: only the app can build its model. Its final arrays are in {path}, "
                "which safetensors.numpy.load_file reads"
            )
        experiment = experiment.with_changes(dict.fromkeys([*unused, "compression"]))
        assert isinstance(experiment.scenario, FederatedScenario)
        with user_modules_hidden(experiment), importable(experiment):
            self.task = build_task(experiment, experiment.scenario)
        self.model = copy_of(self.task.runner.model).eval()
        with blame(f"{path}: loading it", InputError):
            self.model.load_state_dict(self.model.state_dict() | safetensors.torch.load_file(path))

    def module(self) -> nn.Module:
        """A copy that scales a batch of whole-numbered pixels by itself."""
        model, task = copy_of(self.model), self.task
        if task.preparation.input_format.values is Values.PIXELS:
            scale = partial(_scaled, task.preparation.input_format, task.runner.float_type)
            model.register_forward_pre_hook(scale)
        return model

    @torch.no_grad()
    def predict(self, inputs: Any, scores: bool) -> NDArray[Any]:
        """See `Results.predict`."""
        task, outputs = self.task, []
        with blame("predict", InputError):
            for stored in self._as_stored(inputs).split(batch_size_for(task)):
                batch = task.runner.cast(task.preparation.input_format.apply(stored))
                outputs.append(scores_in(self.model(batch), task.classes))
        joined = torch.cat(outputs)
        joined = joined.float() if joined.dtype == torch.bfloat16 else joined
        if scores:
            return joined.numpy()
        predicted, names = task.objective.predict(joined).numpy(), task.data.class_names
        return names[predicted] if names is not None and task.objective.has_accuracy else predicted

    def _as_stored(self, inputs: Any) -> Tensor:
        like = self.task.data.train.inputs
        if isinstance(inputs, Mapping):  # of columns, as a tokenizer or a slice of a data set gives
            rows = zip(*inputs.values(), strict=True)
            inputs = [dict(zip(inputs, row, strict=True)) for row in rows]
        samples = list(inputs.to_numpy() if hasattr(inputs, "to_numpy") else inputs)
        if not samples:
            raise InputError("there are no samples")
        is_a_dict = isinstance(samples[0], Mapping)
        if self.task.data.has_a_mask and not (is_a_dict and MASK in samples[0]):
            raise InputError(f"give the tokens together with their {MASK}, as the data set does")
        if is_a_dict:
            values = as_arrays(samples, self.task.settings, labelled=False)["x"]
        else:
            values = stacked(samples)
        stored = torch.from_numpy(in_a_torch_type(values))
        if stored.shape[1:] != like.shape[1:]:
            raise InputError(
                f"it takes a batch of samples, each of shape {tuple(like.shape[1:])} as in the "
                f"data set, and not an array of shape {tuple(stored.shape)}"
            )
        if not like.is_floating_point() and not np.array_equal(stored.to(like.dtype), stored):
            raise InputError(
                "the data set holds whole numbers, so give those, and do not scale them"
            )
        return stored.to(like.dtype)


def _scaled(input_format: InputFormat, dtype: torch.dtype, model: nn.Module, inputs: Any) -> Any:
    if len(inputs) == 1 and not inputs[0].is_floating_point():
        return input_format.apply(inputs[0]).to(dtype)
    return None
