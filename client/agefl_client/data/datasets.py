"""Data sets, checked and held in memory as tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from agefl_client.data.downloads import from_torchvision
from agefl_client.data.input_formats import are_in_pixel_range
from agefl_client.data.labels import as_text, checked_labels, numbered
from agefl_client.data.npz import Arrays, read_npz
from agefl_client.data.samples import MASK, as_arrays, read_samples
from agefl_client.randomness import draws_numbers
from agefl_client.settings import TORCHVISION_CLASSES, Learning
from agefl_sim.arrays import Ints
from agefl_sim.errors import InputError

SAMPLE = Path(__file__).parent / "mnist-sample.npz"
_TEST_SPLITS = ("test", "validation", "valid", "val")


@dataclass(frozen=True)
class Split:
    """Samples as they were stored (bytes, whole numbers or float32), with their labels."""

    inputs: Tensor
    labels: Tensor
    owners: NDArray[Any] | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def classes(self) -> Ints | None:
        """Each sample's class, if it has exactly one."""
        is_one_class = self.labels[0].numel() == 1 and not self.labels.is_floating_point()
        return self.labels.numpy().ravel() if is_one_class else None


@dataclass(frozen=True)
class Data:
    """A training set, which the devices share out, and the server's test set."""

    train: Split
    test: Split
    classes: int
    """Or, where the targets are no classes, how many a sample has."""
    class_names: NDArray[Any] | None = None
    """If the labels were text."""
    has_a_mask: bool = False
    """Whether the inputs are tokens with an attention mask. See `samples.as_arrays`."""
    source: Any = None
    """The user's own training set, if it is random or a partitioner may need its columns."""
    is_random: bool = False
    """Whether that set has a random transform, and so is read again for each use of a sample."""

    def drawn_again(self, numbers: Sequence[int], settings: Learning) -> Split:
        """Some training samples, as a random source gives them now."""
        arrays = as_arrays([self.source[number] for number in numbers], settings)
        if arrays["y"].dtype.kind in "SU":
            arrays["y"] = self.train.labels[list(numbers)].numpy()
        split = _split({f"{axis}_train": arrays[axis] for axis in "xy"}, "train", settings.loss)
        return Split(split.inputs.to(self.train.inputs), split.labels.to(self.train.labels))


def load_named(settings: Learning) -> Data:
    """A built-in data set, or an .npz file."""
    if (name := settings.dataset) in TORCHVISION_CLASSES:
        return _checked(from_torchvision(name, settings.data_dir), settings.loss)
    path = SAMPLE if name == "mnist-sample" else Path(name)
    return _checked(read_npz(path, ("train", "test")), settings.loss)


def load_own(path: str, loss: str) -> Split:
    """The training samples that one node holds."""
    arrays = read_npz(Path(path), ("train",))
    return _split(arrays | numbered({"y_train": arrays["y_train"]}, loss)[0], "train", loss)


def from_the_user(sets: Any, settings: Learning) -> Data:
    """A training and a test set, as a pair or under their names, as in a `DatasetDict`."""
    if isinstance(sets, Mapping):
        tests = [
            name for name in _TEST_SPLITS if name in sets and _has_labels(sets[name], settings)
        ]
        if "train" not in sets or not tests:
            splits = ", ".join(map(str, sets))
            raise InputError(
                f"it needs the splits train and test, with labels, but has {splits:.200}"
            )
        sets = (sets["train"], sets[tests[0]])
    if not isinstance(sets, tuple | list) or len(sets) != 2:
        raise InputError("it must return two torch data sets: (train, test)")
    arrays = {
        f"{name}_{part}": values
        for part, dataset in zip(("train", "test"), sets, strict=True)
        for name, values in read_samples(dataset, settings).items()
    }
    train = sets[0]
    is_random = not isinstance(train, torch.utils.data.IterableDataset) and draws_numbers(
        lambda: train[0]
    )
    return replace(
        _checked(arrays, settings.loss),
        has_a_mask=f"{MASK}_train" in arrays,
        source=train if is_random or hasattr(train, "column_names") else None,
        is_random=is_random,
    )


def _has_labels(dataset: Any, settings: Learning) -> bool:
    """A benchmark such as GLUE hides its test labels, and Hugging Face then has −1 for each."""
    return any((as_arrays([sample], settings)["y"] != -1).any() for sample in dataset)


def _checked(arrays: Arrays, loss: str) -> Data:
    labels, names = numbered({name: arrays[name] for name in ("y_train", "y_test")}, loss)
    train, test = _in_one_type(*(_split(arrays | labels, part, loss) for part in ("train", "test")))
    for axis, field in (("x", "inputs"), ("y", "labels")):
        ours, theirs = (tuple(getattr(each, field).shape[1:]) for each in (train, test))
        if ours != theirs:
            raise InputError(f"{axis}_test has samples of shape {theirs}, but {axis}_train {ours}")
    if loss == "binary" or train.labels.is_floating_point():
        return Data(train, test, train.labels[0].numel(), names)
    highest, highest_tested = int(train.labels.max()), int(test.labels.max())
    if highest_tested > highest and train.labels.ndim == 1 and loss == "cross-entropy":
        raise InputError(f"y_test has the label {highest_tested}, but y_train only 0 to {highest}")
    return Data(train, test, max(highest, highest_tested) + 1, names)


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
    return replace(train, inputs=train.inputs.to(common)), replace(
        test, inputs=test.inputs.to(common)
    )


def _split(arrays: Arrays, part: str, loss: str) -> Split:
    inputs, labels, owners = arrays[f"x_{part}"], arrays[f"y_{part}"], arrays.get(f"owner_{part}")
    if inputs.dtype.kind not in "buif":
        raise InputError(f"x_{part} must hold real numbers")
    if inputs.ndim < 2 or labels.shape[:1] != inputs.shape[:1] or not inputs.size * labels.size:
        shapes = f"{inputs.shape} and y_{part} {labels.shape}"
        raise InputError(f"x_{part} has shape {shapes}; each sample needs a row in both")
    inputs = in_a_torch_type(inputs)
    if inputs.dtype.kind == "f" and not np.isfinite(inputs).all():
        raise InputError(f"x_{part} holds NaN or infinite values")
    labels = checked_labels(labels, f"y_{part}", loss)
    return Split(torch.from_numpy(inputs), torch.from_numpy(labels), _as_names(owners))


def _as_names(owners: NDArray[Any] | None) -> NDArray[Any] | None:
    """Owners as numbers where they spell them, so that "10" comes after "9", and else as text."""
    if owners is None or owners.dtype.kind not in "SU":
        return None if owners is None else owners.ravel()
    names = as_text(owners).ravel()
    try:
        return names.astype(np.int64)
    except (ValueError, OverflowError):
        return names


def in_a_torch_type(inputs: NDArray[Any]) -> NDArray[Any]:
    """Bytes as they are, other whole numbers as int64, and the rest as float32."""
    whole = np.uint8 if inputs.dtype == np.uint8 else np.int64
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(inputs, whole if inputs.dtype.kind in "ui" else np.float32)
