"""Reading a user's `.npz` file, in the forms in which people save one."""

from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
from numpy.typing import NDArray

from agefl_sim.errors import InputError

MAX_GIGABYTES = 16
_OWNERS = {"owner": "owner_train", "owner_train": "owner_train", "owner_test": "owner_test"}

Arrays = dict[str, NDArray[Any]]


def read_npz(path: Path, parts: tuple[str, ...]) -> Arrays:
    """`x_PART` and `y_PART` for each part, and `owner_PART` where the file has it.

    Raises:
        InputError: With the cause, for the caller to put the file's name before.
    """
    try:
        with ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_GIGABYTES * 2**30:
                raise InputError(f"it unpacks to over {MAX_GIGABYTES} GB")
        with np.load(path, allow_pickle=False) as file:
            names = [f"{axis}_{part}" for part in parts for axis in "xy"]
            arrays = {name: np.asarray(file[_key_for(name, file.files)]) for name in names}
            for key in file.files:
                if name := _OWNERS.get(key.casefold()):
                    with suppress(ValueError):  # Only a natural partition needs to read them.
                        arrays[name] = np.asarray(file[key])
            return arrays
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
