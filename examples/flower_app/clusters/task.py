"""The model, and the data of each device."""

from functools import cache

import torch
from torch import Tensor, nn

FEATURES, CLASSES = 32, 10


def new_model() -> nn.Module:
    return nn.Sequential(nn.Linear(FEATURES, 64), nn.ReLU(), nn.Linear(64, CLASSES))


@cache
def points(seed: int, count: int) -> tuple[Tensor, Tensor]:
    """Noisy points around ten centres, and the centre to which each belongs."""
    centres = torch.randn(CLASSES, FEATURES, generator=torch.Generator().manual_seed(0))
    generator = torch.Generator().manual_seed(1 + seed)
    labels = torch.randint(CLASSES, (count,), generator=generator)
    return centres[labels] + 1.5 * torch.randn(count, FEATURES, generator=generator), labels
