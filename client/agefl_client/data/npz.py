"""Reading a user's `.npz` file, in the forms in which people save one."""

from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
from numpy.typing import NDArray

from agefl_sim.errors import InputError

MAX_GIGABYTES = 16

Arrays = dict[str, NDArray[Any]]


def read_npz(path: Path, parts: tuple[str, ...]) -> Arrays:
    """`x_PART` and `y_PART` for each part, with labels as numbers.

    Raises:
        InputError: With the cause, for the caller to put the file's name before.
    """
    arrays = _load(path, [f"{axis}_{part}" for part in parts for axis in "xy"])
    return arrays | _numbered({f"y_{part}": arrays[f"y_{part}"] for part in parts})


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


def _numbered(labels: Arrays) -> Arrays:
    """Text labels as numbers: the class numbers that they spell, or their places in order."""
    if not any(values.dtype.kind in "SU" for values in labels.values()):
        return {}
    texts = {
        name: np.char.strip(np.char.decode(values, "utf-8", "replace"))
        if values.dtype.kind == "S"
        else np.char.strip(values.astype(str))
        for name, values in labels.items()
    }
    with suppress(ValueError):
        texts = {name: values.astype(float) for name, values in texts.items()}
        spelt = np.unique(texts["y_train"])
        # Postal codes, say, are names: most numbers below them would be no class at all.
        if spelt.size and spelt[0] >= 0 and (spelt[-1] < 2 * len(spelt) or "y_test" not in texts):
            return texts
    if "y_test" not in texts:
        raise InputError(
            "y_train holds text; a node's own labels must be class numbers, so that they mean the "
            "same on every node"
        )
    classes = np.unique(texts["y_train"])
    if unknown := np.setdiff1d(texts["y_test"], classes).tolist():
        raise InputError(f"y_test has the label {unknown[0]!r:.60}, which y_train lacks")
    return {name: np.searchsorted(classes, values) for name, values in texts.items()}
