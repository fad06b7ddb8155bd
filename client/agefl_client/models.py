"""The default CNN, and what any model costs a device."""

import torch
from torch import Tensor, nn

from agefl_sim.errors import InputError
from agefl_sim.rounds.fleet import Workload

TRAINING_PASSES = 3
"""Training on a sample costs this many forward passes."""
FLOPS_PER_CYCLE = 2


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


def measure(model: nn.Module, inputs: Tensor) -> Workload:
    """One epoch's cycles for each sample, and the bits of the model's state dict."""
    from torch.utils.flop_counter import FlopCounterMode  # slow to import

    with FlopCounterMode(display=False) as counter:
        model.eval()(inputs)
    flops = counter.get_total_flops() / len(inputs)
    if any(isinstance(layer, nn.RNNBase) for layer in model.modules()):
        flops = 0  # torch leaves recurrent layers out, and a partial count would mislead
    bits = 8 * sum(tensor.nbytes for tensor in model.state_dict().values())
    return Workload(TRAINING_PASSES * flops / FLOPS_PER_CYCLE, bits)
