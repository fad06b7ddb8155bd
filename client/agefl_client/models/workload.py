"""The CPU cycles that a model costs a device, from the FLOPs of its forward pass."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from agefl_client.models.tensors import copy_of

TRAINING_PASSES = 3
"""Training on a sample costs this many forward passes."""
FLOPS_PER_CYCLE = 2


def train_cycles(model: nn.Module, inputs: Tensor) -> float:
    """The cycles for one sample in one epoch, counting matrix products and convolutions.

    Of the pass in training mode and the one in evaluation mode, the larger counts: the first may
    add auxiliary heads, and may also skip layers at random.
    """
    flops = max(forward_flops(copy_of(model).train(mode), inputs) for mode in (True, False))
    return TRAINING_PASSES * flops / len(inputs) / FLOPS_PER_CYCLE


def forward_flops(model: nn.Module, /, *inputs: Any, **named_inputs: Any) -> int:
    """The FLOPs of the matrix products and convolutions in one call of a model."""
    from torch.utils.flop_counter import FlopCounterMode  # slow to import

    counter = FlopCounterMode(display=False, custom_mapping=_further_formulas())
    with _unfused(), counter:
        model(*inputs, **named_inputs)
    return counter.get_total_flops()


@contextmanager
def _unfused() -> Iterator[None]:
    """Run attention and recurrent layers as plain matrix products: fused kernels count as zero."""
    from torch.nn.attention import SDPBackend, sdpa_kernel

    backends = torch.backends
    fast_path, mkldnn = backends.mha.get_fastpath_enabled(), backends.mkldnn.enabled
    backends.mha.set_fastpath_enabled(False)
    backends.mkldnn.enabled = False  # type: ignore[assignment]
    try:
        with sdpa_kernel(SDPBackend.MATH), backends.cudnn.flags(enabled=False):
            yield
    finally:
        backends.mha.set_fastpath_enabled(fast_path)
        backends.mkldnn.enabled = mkldnn


def _further_formulas() -> dict[Any, Any]:
    """The products that torch's counter leaves out. Each formula is given its arguments' shapes."""
    aten = torch.ops.aten

    def with_a_vector(matrix: Any, *rest: Any, **options: Any) -> int:
        return 2 * math.prod(matrix)

    def bilinear(first: Any, weight: Any, *rest: Any, **options: Any) -> int:
        return 2 * first[0] * math.prod(weight)

    def quantized_linear(inputs: Any, *rest: Any, out_shape: Any, **options: Any) -> int:
        return 2 * math.prod(inputs) * out_shape[-1]

    names = ("linear", "linear_relu", "linear_dynamic", "linear_dynamic_fp16")
    return {getattr(torch.ops.quantized, name): quantized_linear for name in names} | {
        aten.mv: with_a_vector,
        aten.dot: with_a_vector,
        aten.addmv: lambda bias, matrix, *rest, **options: with_a_vector(matrix),
        aten._trilinear: bilinear,
    }
