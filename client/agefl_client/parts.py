"""The plug-ins of a learning task."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from agefl_client.compression import Compressor
from agefl_client.training.objectives import Loss
from agefl_client.training.sgd import Trainer


@dataclass(frozen=True)
class Parts:
    """The user's own functions and objects; each that is left out is the built-in one."""

    dataset: Any = None
    partition: Any = None
    model: Callable[..., nn.Module] | None = None
    loss: Loss | None = None
    metrics: Callable[[Tensor, Tensor], Mapping[str, Any]] | None = None
    augment: Callable[[Tensor], Tensor] | None = None
    trainer: Trainer | None = None
    drift: Callable[[Tensor, Tensor], Tensor] | None = None
    compressor: Compressor | None = None
