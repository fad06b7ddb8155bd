"""The built-in augmentation."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from agefl_sim.errors import InputError

_MOST_SHIFT = 4


def crop_and_flip(images: Tensor, rng: np.random.Generator, black: float) -> Tensor:
    """Pad each image with four black pixels, crop it at random, and mirror half of them."""
    if images.ndim != 4:
        raise InputError(f"it needs images, not samples of shape {tuple(images.shape[1:])}")
    count, channels, height, width = images.shape
    top, left = rng.integers(2 * _MOST_SHIFT + 1, size=(2, count, 1))
    rows, columns = top + np.arange(height), left + np.arange(width)
    columns = np.where(rng.random((count, 1)) < 0.5, columns[:, ::-1], columns)
    padded = functional.pad(images, [_MOST_SHIFT] * 4, value=black)
    pixels = rows[:, :, None] * padded.shape[-1] + columns[:, None, :]
    places = torch.from_numpy(pixels).to(images.device).view(count, 1, -1)
    return padded.flatten(2).gather(2, places.expand(-1, channels, -1)).view(images.shape)
