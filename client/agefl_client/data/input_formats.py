"""The ways in which stored samples can be given to a model.

An array does not say what it holds: (N, 20, 3) may be images or series, and whole numbers may be
pixels or tokens. So the formats are tried in turn, the likeliest first, until the model takes one.
"""

import warnings
from enum import Enum, auto
from typing import NamedTuple

import torch
from torch import Tensor

from agefl_sim.errors import Note

BRIGHTEST = 255
_DARKEST_IMAGES = 32
"""A set of images has some pixel above this. Samples with lower values are counts or masks."""
_IMAGE_SIDE = 16
"""Samples with two sides of at least this length are taken to be images."""
_FLAT_IMAGE_VALUES = 64
"""So are other samples of at least this many values, if they pass half of `BRIGHTEST`."""
_MOST_CHANNELS = 4
_TO_PLUS_MINUS_ONE = (0.5, 0.5)
_MEAN_AND_STD = {
    "mnist-sample": (0.1307, 0.3081),
    "mnist": (0.1307, 0.3081),
    "fashion-mnist": (0.2860, 0.3530),
    "cifar10": (0.4734, 0.2516),
}


class Values(Enum):
    """What the stored numbers are taken to be."""

    PIXELS = auto()
    FLOATS = auto()
    TOKENS = auto()


class InputFormat(NamedTuple):
    """How a batch of stored samples becomes a model's input."""

    values: Values
    as_images: bool
    """Whether (N, H, W) and (N, H, W, C) become (N, C, H, W)."""
    mean_and_std: tuple[float, float]
    """By which pixels are standardised."""

    @property
    def black(self) -> float:
        """The value that a stored zero becomes."""
        mean, std = self.mean_and_std
        return -mean / std if self.values is Values.PIXELS else 0.0

    def apply(self, inputs: Tensor) -> Tensor:
        if self.as_images:
            inputs = inputs[:, None] if inputs.ndim == 3 else inputs.movedim(3, 1).contiguous()
        if self.values is Values.PIXELS:
            mean, std = self.mean_and_std
            return (inputs / BRIGHTEST).sub_(mean).div_(std)
        return inputs.float() if self.values is Values.FLOATS else inputs.long()


def input_formats_of(
    inputs: Tensor, dataset: str, *, is_from_a_file: bool, is_for_a_built_in: bool
) -> list[InputFormat]:
    """The formats of a training set, the likeliest first.

    The samples of a data set function are scaled only if they are bytes, and keep their shape if
    the model takes it.
    """
    are_pixels = is_from_a_file and inputs.dtype != torch.uint8 and are_in_pixel_range(inputs)
    if inputs.dtype == torch.uint8 or (are_pixels and is_for_a_built_in):
        kinds = [Values.PIXELS, Values.TOKENS]
    elif inputs.is_floating_point():
        kinds = [Values.PIXELS if are_pixels and not inputs.frac().any() else Values.FLOATS]
    elif are_pixels:
        kinds = (
            [Values.PIXELS, Values.TOKENS]
            if _are_images(inputs)
            else [Values.TOKENS, Values.PIXELS]
        )
    else:
        kinds = [Values.TOKENS, Values.FLOATS]
    has_channels_last = (
        inputs.ndim == 4 and inputs.shape[3] in (1, 3) and inputs.shape[1] > _MOST_CHANNELS
    )
    formats, scaling = [], _MEAN_AND_STD.get(dataset, _TO_PLUS_MINUS_ONE)
    for values in kinds:
        layouts = [False]
        if is_from_a_file and (has_channels_last or inputs.ndim == 3):
            layouts = (
                [True, False] if has_channels_last or values is Values.PIXELS else [False, True]
            )
        elif inputs.dtype == torch.uint8 and (has_channels_last or inputs.ndim == 3):
            layouts = [False, True]
        formats += [InputFormat(values, as_images, scaling) for as_images in layouts]
    return formats


def note_any_guess(inputs: Tensor, chosen: InputFormat, file: str) -> None:
    """Tell the user how a file's values were taken, if they might have been meant otherwise."""
    if inputs.dtype == torch.uint8:
        return
    if chosen.values is Values.PIXELS:
        note = "they are taken for pixels, and scaled to −1…1. To keep them as they are, return "
        note += "them from a data set function"
    elif (
        chosen.values is Values.FLOATS
        and _are_images(inputs)
        and inputs.min() >= 0
        and inputs.max() > _DARKEST_IMAGES
    ):
        note = "they are not scaled. If they are pixels, save them as uint8 or scale them to −1…1"
    else:
        return
    stated = f"{file} holds values from {inputs.min():.4g} to {inputs.max():.4g}"
    warnings.warn(f"{stated}; {note}", Note, stacklevel=1)


def are_in_pixel_range(inputs: Tensor) -> bool:
    """Whether samples have the shape and the range of images whose pixels go from 0 to 255."""
    if not _are_images(inputs) and inputs[0].numel() < _FLAT_IMAGE_VALUES:
        return False
    least_top = _DARKEST_IMAGES if _are_images(inputs) else BRIGHTEST / 2
    return bool(inputs.min() >= 0 and least_top < inputs.max() <= BRIGHTEST)


def _are_images(inputs: Tensor) -> bool:
    return inputs.ndim > 2 and sorted(inputs.shape[1:])[-2] >= _IMAGE_SIDE
