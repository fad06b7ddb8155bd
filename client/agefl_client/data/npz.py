"""Reading a user's `.npz` file, in the forms in which people save one."""

from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
from numpy.typing import NDArray

from agefl_sim.errors import InputError

MAX_GIGABYTES = 16
BRIGHTEST = 255
_IMAGE_SIDE = 16
"""Samples with two sides of at least this length are taken to be images."""
_FLAT_IMAGE_VALUES = 64
"""So are other samples of at least this many values, if they reach half of `BRIGHTEST`."""

Arrays = dict[str, NDArray[Any]]


def read_npz(path: Path, parts: tuple[str, ...]) -> Arrays:
    """`x_PART` and `y_PART` for each part, with pixels as bytes and labels as numbers.

    Raises:
        InputError: With the cause, for the caller to put the file's name before.
    """
    arrays = _load(path, [f"{axis}_{part}" for part in parts for axis in "xy"])
    for part in parts:
        arrays[f"x_{part}"] = _with_pixels_as_bytes(arrays[f"x_{part}"], f"x_{part}")
    return arrays | _numbered({f"y_{part}": arrays[f"y_{part}"] for part in parts})


def fits_a_byte(values: NDArray[Any]) -> bool:
    """Whether all values are whole numbers from 0 to 255."""
    in_range = values.min() >= 0 and values.max() <= BRIGHTEST
    return bool(in_range and (values == values.astype(np.uint8)).all())


def _load(path: Path, names: list[str]) -> Arrays:
    try:
        with ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_GIGABYTES * 2**30:
                raise InputError(f"it unpacks to over {MAX_GIGABYTES} GB")
        with np.load(path, allow_pickle=False) as file:
            return {name: np.asarray(file[_key_for(name, file.files)]) for name in names}
    except InputError:
        raise
    except Exception as error:  # A damaged archive or header can raise almost anything.
        if "allow_pickle" in str(error):
            raise InputError(
                "it holds an array of Python objects, which only a pickle can load; save text "
                "labels with .astype(str), and samples as one array of numbers"
            ) from None
        raise InputError(f"it is not a readable .npz file: {error}") from None


def _key_for(name: str, keys: list[str]) -> str:
    matches = [key for key in keys if key.casefold() == name]
    if not matches:
        raise InputError(f"it has no {name}, only {', '.join(keys):.200}")
    if len(matches) > 1 and name not in matches:
        raise InputError(f"it has both {matches[0]} and {matches[1]}; keep one")
    return name if name in matches else matches[0]


def _with_pixels_as_bytes(inputs: NDArray[Any], name: str) -> NDArray[Any]:
    """Floats that hold pixels from 0 to 255 become bytes, which are scaled when they are used."""
    if inputs.dtype.kind != "f" or inputs.ndim < 2 or inputs.size == 0:
        return inputs
    is_image = inputs.ndim > 2 and sorted(inputs.shape[1:])[-2] >= _IMAGE_SIDE
    top = inputs.max()
    is_bright = inputs[0].size >= _FLAT_IMAGE_VALUES and BRIGHTEST / 2 < top <= BRIGHTEST
    if (is_bright or (is_image and top > 1)) and fits_a_byte(inputs):
        return inputs.astype(np.uint8)
    if is_bright and is_image and inputs.min() >= 0:
        raise InputError(
            f"{name} holds fractions from {inputs.min():.4g} to {top:.4g}, which look like pixels "
            "that were never scaled; save them as uint8, or scale them to about −1…1"
        )
    return inputs


def _numbered(labels: Arrays) -> Arrays:
    """Text labels as numbers: those that they spell, or else their places in sorted order."""
    if not any(values.dtype.kind in "SU" for values in labels.values()):
        return {}
    texts = {
        name: np.char.strip(np.char.decode(values, "utf-8", "replace"))
        if values.dtype.kind == "S"
        else np.char.strip(values.astype(str))
        for name, values in labels.items()
    }
    try:
        return {name: values.astype(float) for name, values in texts.items()}
    except ValueError:
        if "y_test" not in texts:
            raise InputError(
                "y_train holds text; a node's own labels must be numbers, so that they mean the "
                "same on every node"
            ) from None
    classes = np.unique(texts["y_train"])
    if unknown := np.setdiff1d(texts["y_test"], classes).tolist():
        raise InputError(f"y_test has the label {unknown[0]!r:.60}, which y_train lacks")
    return {name: np.searchsorted(classes, values) for name, values in texts.items()}
