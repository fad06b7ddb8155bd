"""From stored samples to a model's inputs: their format, drift and augmentation."""

from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from agefl_client.data.augmentation import crop_and_flip
from agefl_client.data.drift import rotate
from agefl_client.data.input_formats import InputFormat
from agefl_client.parts import Parts
from agefl_client.randomness import seeded
from agefl_client.settings import Learning
from agefl_sim.arrays import Floats
from agefl_sim.errors import InputError, blame
from agefl_sim.seeds import derive, stream


@dataclass(frozen=True)
class Preparation:
    """What `[learning]` does to a batch before the model gets it."""

    input_format: InputFormat
    settings: Learning
    parts: Parts

    def collected(self, stored: Tensor, times_s: Floats, seed: int = 0) -> Tensor:
        """Some stored samples, as they were when they were collected."""
        inputs, own = self.input_format.apply(stored), self.parts.drift
        if not (own or self.settings.drift_deg_per_s):
            return inputs
        drift = own or partial(rotate, deg_per_s=self.settings.drift_deg_per_s)
        culprit = f"learning.drift {self.settings.drift}" if own else "learning.drift_deg_per_s"
        with seeded(seed) if own else nullcontext(), blame(culprit, InputError):
            drifted = drift(inputs.clone(), torch.from_numpy(times_s))
            return drifted.to(inputs.dtype).reshape(inputs.shape)

    def augmented(self, inputs: Tensor, labels: Tensor, seed: int, epoch: int) -> Tensor:
        """A job's inputs for one epoch."""
        settings, own = self.settings, self.parts.augment
        if settings.augment in (None, "none"):
            return inputs
        with blame(f"learning.augment {settings.augment}", InputError):
            if own is None:
                if labels.ndim > 2:
                    raise InputError("it would move each image away from its pixels' labels")
                return crop_and_flip(
                    inputs, stream(seed, "augment", epoch), self.input_format.black
                )
            with seeded(derive(seed, "augment", epoch)):
                augmented = torch.cat([own(batch) for batch in inputs.split(settings.batch_size)])
            if len(augmented) != len(inputs):
                raise InputError("it must return as many samples as it was given")
            return augmented
