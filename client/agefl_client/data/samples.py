"""Reading a torch or Hugging Face data set, whose samples are pairs or dicts, into arrays."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from agefl_client.data.npz import Arrays
from agefl_client.settings import Learning
from agefl_sim.errors import InputError

_READ_AT_ONCE = 1024
_USUAL_COLUMNS = {
    "input_column": (
        "pixel_values",
        "input_ids",
        "image",
        "img",
        "inputs",
        "input",
        "features",
        "x",
    ),
    "label_column": ("labels", "label", "targets", "target", "y"),
}
MASK = "attention_mask"
_PLAIN_MODES = {"1": "L", "P": "RGB"}


def read_samples(dataset: Any, settings: Learning) -> Arrays:
    """All samples as `x` and `y`, with their `owner` and `attention_mask` if they have those."""
    loader = torch.utils.data.DataLoader(dataset, _READ_AT_ONCE, collate_fn=list)
    if not (batches := [as_arrays(samples, settings) for samples in loader]):
        raise InputError("each data set must hold samples, but one is empty")
    return {name: _joined(np.concatenate, [each[name] for each in batches]) for name in batches[0]}


def as_arrays(samples: Sequence[Any], settings: Learning, labelled: bool = True) -> Arrays:
    """Some samples, in the form that `read_samples` gives.

    A model's input is one tensor. So a token that the attention mask hides is stored as −1 − its
    number, and `pass_on_the_mask` takes the two apart again.
    """
    first = samples[0]
    columns: dict[str, Any] = {"x": 0, "y": 1}
    if isinstance(first, Mapping):
        columns = {"x": _column(first, "input_column", settings)}
        columns |= {"y": _column(first, "label_column", settings)} if labelled else {}
        columns |= {name: key for name in ("owner", MASK) if (key := _key_of(first, [name]))}
    elif not isinstance(first, list | tuple) or len(first) != 2:
        raise InputError("each data set must hold (input, label) pairs, or dicts")
    arrays = {name: stacked([sample[key] for sample in samples]) for name, key in columns.items()}
    if arrays["x"].dtype.kind in "SU":
        raise InputError("its inputs are text; tokenize them, and pad them to one length")
    if MASK in arrays:
        if arrays["x"].dtype.kind not in "iu":
            raise InputError(f"an {MASK} needs inputs that are tokens; remove that column")
        tokens = arrays["x"].astype(np.int64)
        arrays["x"] = np.where(arrays[MASK], tokens, -1 - tokens)
    return arrays


def stacked(values: Sequence[Any]) -> NDArray[Any]:
    """One value of each sample as one array. PIL images become (channels, height, width)."""
    if isinstance(values[0], Tensor):
        tensor = _joined(torch.stack, list(values)).detach().cpu()
        return (tensor.float() if tensor.is_floating_point() else tensor).numpy()
    if isinstance(values[0], Image.Image):
        modes = {_PLAIN_MODES.get(each.mode, each.mode) for each in values}
        mode = modes.pop() if len(modes) == 1 else "RGB"
        images = (each.convert(mode) for each in values)
        values = [np.atleast_3d(np.asarray(each)).transpose(2, 0, 1) for each in images]
    return _joined(np.asarray, values)


def pass_on_the_mask(model: nn.Module) -> None:
    """Have a model get its true tokens, and the `attention_mask` if it takes that argument."""
    model.register_forward_pre_hook(_tokens_and_mask, with_kwargs=True)


def _tokens_and_mask(model: nn.Module, arguments: Any, options: Any) -> Any:
    stored = arguments[0] if arguments else options["input_ids"]
    tokens = torch.where(is_seen := stored >= 0, stored, -1 - stored)
    if len(arguments) < 2 and MASK in inspect.signature(model.forward).parameters:
        options = {MASK: is_seen.long()} | options
    return (
        ((tokens, *arguments[1:]), options) if arguments else ((), options | {"input_ids": tokens})
    )


def _key_of(sample: Mapping[str, Any], names: Sequence[str]) -> str | None:
    """The first of some names that a sample has, in any letter case."""
    keys = {str(key).casefold(): key for key in sample}
    found = (name if name in sample else keys.get(name.casefold()) for name in names)
    return next(filter(None, found), None)


def _column(sample: Mapping[str, Any], key: str, settings: Learning) -> str:
    named = getattr(settings, key)
    if column := _key_of(sample, [named] if named else _USUAL_COLUMNS[key]):
        return column
    raise InputError(
        f"its samples have the columns {', '.join(map(str, sample)):.200}; set learning.{key} to "
        "one of them"
    )


def _joined(join: Any, parts: Sequence[Any]) -> Any:
    try:
        return join(parts)
    except (ValueError, RuntimeError):
        raise InputError(
            "its samples differ in shape; resize the images, or pad the sequences to one length"
        ) from None
