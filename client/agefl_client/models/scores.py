"""Finding the class scores in whatever a model returns."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from agefl_sim.errors import InputError


def scores_in(output: Any, classes: int) -> Tensor:
    """The output itself, its `logits`, or the scores among the items of a tuple or a dict.

    Among several items the first with one column for each class counts, so that features which
    come first are not taken for scores.
    """
    if isinstance(output, Tensor):
        return output
    is_dict = isinstance(output, Mapping)
    logits = output.get("logits") if is_dict else getattr(output, "logits", None)
    if isinstance(logits, Tensor):
        return logits
    items = output.values() if is_dict else output if isinstance(output, tuple | list) else ()
    tensors = [item for item in items if isinstance(item, Tensor) and item.ndim]
    tables = [item for item in tensors if item.ndim == 2] or tensors
    if len(tables) > 1:
        tables = [table for table in tables if table.shape[-1] == classes]
    if not tables:
        raise InputError(
            f"it returns a {type(output).__name__} in which no item is clearly the scores of "
            f"{classes} classes; return them alone, or under the name `logits`"
        )
    return tables[0]
