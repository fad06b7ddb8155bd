"""The default CNN."""

import torch
from torch import Tensor, nn

from agefl_sim.errors import InputError


class CNN(nn.Module):
    """Two 5×5 convolutions and two linear layers; 46,730 parameters on MNIST."""

    def __init__(self, shape: tuple[int, ...] = (1, 28, 28), classes: int = 10) -> None:
        super().__init__()
        if len(shape) != 3 or min(shape[1:]) < 16:
            raise InputError(f"it needs images of at least 16×16, not samples of shape {shape}")
        height, width = (((side - 4) // 2 - 4) // 2 for side in shape[1:])
        self.conv1 = nn.Conv2d(shape[0], 16, 5)
        self.conv2 = nn.Conv2d(16, 32, 5)
        self.hidden = nn.Linear(32 * height * width, 64)
        self.output = nn.Linear(64, classes)

    def forward(self, images: Tensor) -> Tensor:
        # Pooling before ReLU gives the same values as after it, for a quarter of the work.
        features = torch.max_pool2d(self.conv1(images), 2).relu()
        features = torch.max_pool2d(self.conv2(features), 2).relu()
        return self.output(self.hidden(features.flatten(1)).relu())
