"""Data sets, held in memory as tensors."""

import contextlib
import gzip
import io
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import torch
from filelock import FileLock
from numpy.typing import NDArray
from torch import Tensor

from agefl_sim.errors import InputError

SAMPLE = Path(__file__).parent / "data" / "mnist-sample.npz"
MAX_CLASSES = 100_000
NPZ_ARRAYS = ("x_train", "y_train", "x_test", "y_test")

_TORCHVISION = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST", "cifar10": "CIFAR10"}
_MEAN_AND_STD = {
    "mnist-sample": (0.1307, 0.3081),
    "mnist": (0.1307, 0.3081),
    "fashion-mnist": (0.2860, 0.3530),
    "cifar10": (0.4734, 0.2516),
}


@dataclass(frozen=True)
class Split:
    """Samples and their labels. Images stay as bytes until they are used."""

    inputs: Tensor
    labels: Tensor
    mean_and_std: tuple[float, float]

    def __len__(self) -> int:
        return len(self.labels)

    def batch(self, index: Any) -> tuple[Tensor, Tensor]:
        """Some samples, ready for a model."""
        inputs, (mean, std) = self.inputs[index], self.mean_and_std
        if inputs.dtype == torch.uint8:
            inputs = inputs.float().div_(255).sub_(mean).div_(std)
        return inputs, self.labels[index]


@dataclass(frozen=True)
class Data:
    """A training set, which the devices share out, and the server's test set."""

    train: Split
    test: Split

    @property
    def classes(self) -> int:
        return int(self.train.labels.max()) + 1


def load_named(name: str, data_dir: str | None) -> Data:
    """A built-in data set, or an .npz file."""
    if name in _TORCHVISION:
        root = Path(data_dir or platformdirs.user_cache_dir("agefl"))
        arrays = _from_torchvision(name, root)
    else:
        arrays = _read_npz(SAMPLE if name == "mnist-sample" else Path(name), NPZ_ARRAYS)
    return _checked(arrays, name)


def load_own(path: str, stands_in_for: str) -> Split:
    """The training samples that one node holds, scaled as the scenario's data set is."""
    inputs, labels = _read_npz(Path(path), NPZ_ARRAYS[:2])
    return _split(inputs, labels, "train", path, stands_in_for)


def from_torch(pair: Any, name: str) -> Data:
    """A pair of torch data sets of (input, label), each read once."""
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError("it must return two torch data sets: (train, test)")
    arrays = []
    for dataset in pair:
        batches = list(torch.utils.data.DataLoader(dataset, batch_size=1024))
        if not batches or len(batches[0]) != 2:
            raise InputError("each data set must hold (input, label) pairs")
        arrays += [torch.cat(column).numpy() for column in zip(*batches, strict=True)]
    return _checked(arrays, name, images=False)


def _from_torchvision(name: str, root: Path) -> list[NDArray[Any]]:
    import torchvision  # It takes over a second, so only these data sets pay for it.

    kind = getattr(torchvision.datasets, _TORCHVISION[name])
    try:
        # Runs that start together must not download into one folder at once.
        lock = Path(tempfile.gettempdir(), f"agefl-data-{zlib.crc32(bytes(Path.home()))}.lock")
        with FileLock(lock), contextlib.redirect_stdout(io.StringIO()):
            _unzip_in(root / kind.__name__ / "raw")
            splits = [kind(root, train=train, download=True) for train in (True, False)]
    except (OSError, RuntimeError, ValueError):
        if name == "cifar10":
            files, folder = kind.filename, root
        else:
            files = ", ".join(file for file, _ in kind.resources)
            folder = root / kind.__name__ / "raw"
        raise InputError(
            f"learning.dataset: {name} is not in {root}, and could not be downloaded. Put {files} "
            f"in {folder}, or set learning.data_dir to a torchvision root that has it"
        ) from None
    return [np.asarray(array) for split in splits for array in (split.data, split.targets)]


def _unzip_in(folder: Path) -> None:
    """torchvision unzips only its own downloads; Debian's copies have other checksums."""
    for archive in folder.glob("*.gz"):
        if not archive.with_suffix("").exists():
            with contextlib.suppress(EOFError, gzip.BadGzipFile, zlib.error):  # then it downloads
                archive.with_suffix("").write_bytes(gzip.decompress(archive.read_bytes()))


def _read_npz(path: Path, names: tuple[str, ...]) -> list[NDArray[Any]]:
    try:
        with np.load(path, allow_pickle=False) as file:
            if missing := [name for name in names if name not in file]:
                raise InputError(f"learning.dataset: {path} has no {', '.join(missing)}")
            return [np.asarray(file[name]) for name in names]
    except InputError:
        raise
    except Exception as error:  # A damaged archive or header can raise almost anything.
        raise InputError(f"learning.dataset: {path} is not a readable .npz file: {error}") from None


def _checked(arrays: list[NDArray[Any]], name: str, images: bool = True) -> Data:
    train = _split(arrays[0], arrays[1], "train", name, name, images)
    test = _split(arrays[2], arrays[3], "test", name, name, images)
    data = Data(train, test)
    if train.inputs.shape[1:] != test.inputs.shape[1:]:
        shapes = f"{tuple(test.inputs.shape[1:])}, but x_train {tuple(train.inputs.shape[1:])}"
        raise InputError(f"learning.dataset: {name}: x_test has samples of shape {shapes}")
    if int(test.labels.max()) >= data.classes:
        labels = f"{int(test.labels.max())}, but y_train only 0 to {data.classes - 1}"
        raise InputError(f"learning.dataset: {name}: y_test has the label {labels}")
    return data


def _split(
    inputs: NDArray[Any],
    labels: NDArray[Any],
    part: str,
    name: str,
    scaling: str,
    images: bool = True,
) -> Split:
    def refuse(problem: str) -> InputError:
        return InputError(f"learning.dataset: {name}: {problem}")

    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if inputs.dtype.kind not in "buif" or labels.dtype.kind not in "buif":
        raise refuse(f"x_{part} and y_{part} must hold real numbers")
    if inputs.ndim < 2 or labels.shape != inputs.shape[:1] or inputs.size == 0:
        shapes = f"{inputs.shape} and y_{part} {labels.shape}"
        raise refuse(f"x_{part} has shape {shapes}; each sample needs one class number")
    if not ((labels >= 0) & (labels < MAX_CLASSES) & (labels == np.floor(labels))).all():
        raise refuse(f"the labels in y_{part} must be whole numbers from 0 to {MAX_CLASSES - 1}")
    if inputs.dtype != np.uint8:
        with np.errstate(over="ignore"):
            inputs = inputs.astype(
                np.int64 if inputs.dtype.kind in "ui" else np.float32, copy=False
            )
        if not np.isfinite(inputs).all():
            raise refuse(f"x_{part} holds NaN or infinite values")
    if images and inputs.ndim == 3:
        inputs = inputs[:, None]
    elif images and inputs.ndim == 4 and inputs.shape[3] in (1, 3) and inputs.shape[1] > 4:
        inputs = inputs.transpose(0, 3, 1, 2)
    return Split(
        torch.from_numpy(np.ascontiguousarray(inputs)),
        torch.from_numpy(labels.astype(np.int64)),
        _MEAN_AND_STD.get(scaling, (0.5, 0.5)),
    )
