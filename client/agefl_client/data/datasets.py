"""Data sets, checked and held in memory as tensors."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from agefl_client.data.downloads import from_torchvision
from agefl_client.data.input_formats import are_in_pixel_range
from agefl_client.data.npz import Arrays, read_npz
from agefl_client.settings import TORCHVISION_CLASSES
from agefl_sim.errors import InputError

SAMPLE = Path(__file__).parent / "mnist-sample.npz"
MAX_CLASSES = 100_000
_READ_AT_ONCE = 1024


@dataclass(frozen=True)
class Split:
    """Samples as they were stored (bytes, whole numbers or float32), and their labels."""

    inputs: Tensor
    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)


class Data(NamedTuple):
    """A training set, which the devices share out, and the server's test set."""

    train: Split
    test: Split

    @property
    def classes(self) -> int:
        return int(self.train.labels.max()) + 1


def load_named(name: str, data_dir: str | None) -> Data:
    """A built-in data set, or an .npz file."""
    if name in TORCHVISION_CLASSES:
        return _checked(from_torchvision(name, data_dir))
    return _checked(read_npz(SAMPLE if name == "mnist-sample" else Path(name), ("train", "test")))


def load_own(path: str) -> Split:
    """The training samples that one node holds."""
    return _split(read_npz(Path(path), ("train",)), "train")


def from_torch(pair: Any) -> Data:
    """A pair of torch data sets of (input, label), each read once."""
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError("it must return two torch data sets: (train, test)")
    arrays = {}
    for part, dataset in zip(("train", "test"), pair, strict=True):
        batches = list(torch.utils.data.DataLoader(dataset, batch_size=_READ_AT_ONCE))
        if not batches or not isinstance(batches[0], list | tuple) or len(batches[0]) != 2:
            raise InputError("each data set must hold (input, label) pairs")
        for axis, column in zip("xy", zip(*batches, strict=True), strict=True):
            values = torch.cat(column)
            arrays[f"{axis}_{part}"] = (
                values.float() if values.is_floating_point() else values
            ).numpy()
    return _checked(arrays)


def _checked(arrays: Arrays) -> Data:
    train, test = _in_one_type(_split(arrays, "train"), _split(arrays, "test"))
    data = Data(train, test)
    if train.inputs.shape[1:] != test.inputs.shape[1:]:
        shapes = f"{tuple(test.inputs.shape[1:])}, but x_train {tuple(train.inputs.shape[1:])}"
        raise InputError(f"x_test has samples of shape {shapes}")
    if int(test.labels.max()) >= data.classes:
        labels = f"{int(test.labels.max())}, but y_train only 0 to {data.classes - 1}"
        raise InputError(f"y_test has the label {labels}")
    return data


def _in_one_type(train: Split, test: Split) -> tuple[Split, Split]:
    """The training set's type and range say how samples are scaled, so the test set must match."""
    both = (train.inputs, test.inputs)
    dark, bright = sorted(both, key=lambda inputs: inputs.max().item())
    if dark.max() <= 1 < bright.max() and are_in_pixel_range(bright):
        is_alike = False
    elif train.inputs.dtype == test.inputs.dtype:
        return train, test
    else:
        is_alike = all(
            each.equal(each.to(other.dtype).to(each.dtype)) for each, other in (both, both[::-1])
        )
    if not is_alike:
        first, second = (
            f"{each.numpy().dtype} from {each.min():.4g} to {each.max():.4g}" for each in both
        )
        raise InputError(
            f"x_train holds {first}, but x_test {second}; store both with one type and scale"
        )
    common = torch.uint8 if torch.uint8 in (dark.dtype, bright.dtype) else train.inputs.dtype
    return Split(train.inputs.to(common), train.labels), Split(test.inputs.to(common), test.labels)


def _split(arrays: Arrays, part: str) -> Split:
    inputs, labels = arrays[f"x_{part}"], arrays[f"y_{part}"]
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if inputs.dtype.kind not in "buif" or labels.dtype.kind not in "buif":
        raise InputError(f"x_{part} and y_{part} must hold real numbers")
    if inputs.ndim < 2 or labels.shape != inputs.shape[:1] or inputs.size == 0:
        shapes = f"{inputs.shape} and y_{part} {labels.shape}"
        raise InputError(f"x_{part} has shape {shapes}; each sample needs one class number")
    if not ((labels >= 0) & (labels < MAX_CLASSES) & (labels == np.floor(labels))).all():
        raise InputError(
            f"the labels in y_{part} must be whole numbers from 0 to {MAX_CLASSES - 1}"
        )
    inputs = _in_a_torch_type(inputs)
    if inputs.dtype.kind == "f" and not np.isfinite(inputs).all():
        raise InputError(f"x_{part} holds NaN or infinite values")
    return Split(torch.from_numpy(inputs), torch.from_numpy(labels.astype(np.int64)))


def _in_a_torch_type(inputs: NDArray[Any]) -> NDArray[Any]:
    whole = np.uint8 if inputs.dtype == np.uint8 else np.int64
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(inputs, whole if inputs.dtype.kind in "ui" else np.float32)
