"""ResNet-18 (He et al., 2016), as federated learning on CIFAR uses it.

Its first layer is a 3×3 convolution with no pooling, which suits small images. It has GroupNorm
with two groups in place of BatchNorm, whose statistics differ between devices (Hsieh et al., 2020).
"""

from torch import Tensor, nn

from agefl_sim.errors import InputError

_WIDTHS = (64, 64, 128, 128, 256, 256, 512, 512)
_GROUPS = 2


def _normalised_convolution(inputs: int, outputs: int, side: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, side, stride, padding=side // 2, bias=False)
    return nn.Sequential(convolution, nn.GroupNorm(_GROUPS, outputs))


class _Block(nn.Module):
    """Two convolutions and a shortcut. A block that widens also halves the image's sides."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = 1 if inputs == outputs else 2
        self.first = _normalised_convolution(inputs, outputs, 3, stride)
        self.second = _normalised_convolution(outputs, outputs, 3)
        self.shortcut = (
            nn.Identity() if stride == 1 else _normalised_convolution(inputs, outputs, 1, stride)
        )

    def forward(self, features: Tensor) -> Tensor:
        return (self.second(self.first(features).relu()) + self.shortcut(features)).relu()


class ResNet18(nn.Module):
    """11,173,962 parameters on CIFAR-10."""

    def __init__(self, shape: tuple[int, ...] = (3, 32, 32), classes: int = 10) -> None:
        super().__init__()
        if len(shape) != 3:
            raise InputError(f"it needs images, not samples of shape {shape}")
        self.stem = _normalised_convolution(shape[0], _WIDTHS[0], 3)
        self.blocks = nn.Sequential(*map(_Block, (_WIDTHS[0], *_WIDTHS), _WIDTHS))
        self.output = nn.Linear(_WIDTHS[-1], classes)

    def forward(self, images: Tensor) -> Tensor:
        return self.output(self.blocks(self.stem(images).relu()).mean(dim=(2, 3)))
