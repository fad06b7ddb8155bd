"""The ways in which stored samples can be given to a model.

An array does not say what it holds: (N, 20, 3) may be images or series, and whole numbers may be
pixels or tokens. So the formats are tried in turn, the likeliest first, until the model takes one.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from agefl_client.data.npz import BRIGHTEST

_MEAN_AND_STD = {
    "mnist-sample": (0.1307, 0.3081),
    "mnist": (0.1307, 0.3081),
    "fashion-mnist": (0.2860, 0.3530),
    "cifar10": (0.4734, 0.2516),
}
_TO_PLUS_MINUS_ONE = (0.5, 0.5)
_MOST_CHANNELS = 4


class InputFormat(NamedTuple):
    """How a batch of stored samples becomes a model's input."""

    as_images: bool
    """Whether (N, H, W) and (N, H, W, C) become (N, C, H, W)."""
    mean_and_std: tuple[float, float] | None
    """By which pixels are standardised, or None if the values are not pixels."""

    def apply(self, inputs: Tensor) -> Tensor:
        if self.as_images:
            inputs = inputs[:, None] if inputs.ndim == 3 else inputs.movedim(3, 1).contiguous()
        if self.mean_and_std:
            mean, std = self.mean_and_std
            return inputs.float().div_(BRIGHTEST).sub_(mean).div_(std)
        return inputs if inputs.is_floating_point() else inputs.long()


def input_formats_of(inputs: Tensor, dataset: str, is_from_a_file: bool) -> list[InputFormat]:
    """The formats of a training set, the likeliest first. Only a file's shapes may change."""
    pixels = _MEAN_AND_STD.get(dataset, _TO_PLUS_MINUS_ONE)
    scalings: list[tuple[float, float] | None] = [None]
    if inputs.dtype == torch.uint8:
        scalings = [pixels, None]
    elif not inputs.is_floating_point() and inputs.min() >= 0 and inputs.max() <= BRIGHTEST:
        scalings = [None, pixels]
    has_channels_last = (
        inputs.ndim == 4 and inputs.shape[3] in (1, 3) and inputs.shape[1] > _MOST_CHANNELS
    )
    if not is_from_a_file or not (has_channels_last or inputs.ndim == 3):
        return [InputFormat(as_images=False, mean_and_std=scaling) for scaling in scalings]
    formats = []
    for scaling in scalings:
        are_likely_images = has_channels_last or scaling is not None
        formats += [
            InputFormat(are_likely_images, scaling),
            InputFormat(not are_likely_images, scaling),
        ]
    return formats
