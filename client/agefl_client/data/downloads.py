"""The data sets that torchvision downloads."""

import contextlib
import gzip
import io
import tempfile
import zlib
from pathlib import Path

import numpy as np
import platformdirs
from filelock import FileLock

from agefl_client.data.npz import Arrays
from agefl_client.settings import TORCHVISION_CLASSES
from agefl_sim.errors import InputError


def from_torchvision(name: str, data_dir: str | None) -> Arrays:
    """`x_train`, `y_train`, `x_test` and `y_test`, downloaded if the folder lacks them."""
    import torchvision  # It takes over a second, so only these data sets pay for it.

    root = Path(data_dir or platformdirs.user_cache_dir("agefl"))
    kind = getattr(torchvision.datasets, TORCHVISION_CLASSES[name])
    raw = root / kind.__name__ / "raw"
    try:
        # Runs that start together must not download into one folder at once.
        lock = Path(tempfile.gettempdir(), f"agefl-data-{zlib.crc32(bytes(Path.home()))}.lock")
        with FileLock(lock), contextlib.redirect_stdout(io.StringIO()):
            _unzip_in(raw)
            splits = {
                part: kind(root, part == "train", download=True) for part in ("train", "test")
            }
    except (OSError, RuntimeError, ValueError):
        if name == "cifar10":
            files, folder = kind.filename, root
        else:
            files, folder = ", ".join(file for file, _ in kind.resources), raw
        raise InputError(
            f"it is not in {root}, and could not be downloaded. Put {files} in {folder}, or set "
            "learning.data_dir to a torchvision root that has it"
        ) from None
    return {
        f"{axis}_{part}": np.asarray(array)
        for part, split in splits.items()
        for axis, array in (("x", split.data), ("y", split.targets))
    }


def _unzip_in(folder: Path) -> None:
    """torchvision unzips only its own downloads; Debian's copies have other checksums."""
    for archive in folder.glob("*.gz"):
        if not archive.with_suffix("").exists():
            with contextlib.suppress(EOFError, gzip.BadGzipFile, zlib.error):  # then it downloads
                archive.with_suffix("").write_bytes(gzip.decompress(archive.read_bytes()))
