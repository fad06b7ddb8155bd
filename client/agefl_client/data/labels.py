"""A data set's labels or targets, checked against the loss that will read them."""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agefl_client.data.npz import Arrays
from agefl_client.training.objectives import IGNORED
from agefl_sim.errors import InputError

MAX_CLASSES = 1_000_000


def as_text(values: NDArray[Any]) -> NDArray[Any]:
    """Bytes or any other values as text, with no spaces around it."""
    is_bytes = values.dtype.kind == "S"
    return np.char.strip(
        np.char.decode(values, "utf-8", "replace") if is_bytes else values.astype(str)
    )


def numbered(labels: Arrays, loss: str) -> tuple[Arrays, NDArray[Any] | None]:
    """Text labels as the numbers that they spell, or else as their places among the class names.

    Returns:
        The labels under the same keys, and the class names if they were text.
    """
    if not any(values.dtype.kind in "SU" for values in labels.values()):
        return labels, None
    texts = {name: as_text(values) for name, values in labels.items()}
    with suppress(ValueError):
        texts = {name: values.astype(float) for name, values in texts.items()}
        spelt = np.unique(texts["y_train"])
        # Postal codes, say, are names: most numbers below them would be no class at all.
        are_classes = spelt.size and spelt[0] >= 0 and spelt[-1] < 2 * len(spelt)
        if are_classes or loss == "mse" or "y_test" not in texts:
            are_whole = all((values.astype(float) % 1 == 0).all() for values in texts.values())
            return {
                name: each.astype(int if are_whole else float) for name, each in texts.items()
            }, None
    if loss == "mse":
        raise InputError("y_train holds text, but the loss mse needs numbers")
    if "y_test" not in texts:
        raise InputError(
            "y_train holds text; a node's own labels must be class numbers, so that they mean the "
            "same on every node"
        )
    classes = np.unique(texts["y_train"])
    if unknown := np.setdiff1d(texts["y_test"], classes).tolist():
        raise InputError(f"y_test has the label {unknown[0]!r:.60}, which y_train lacks")
    return {name: np.searchsorted(classes, values) for name, values in texts.items()}, classes


def checked_labels(labels: NDArray[Any], name: str, loss: str) -> NDArray[Any]:
    """Classes as int64, and other targets as float32."""
    if labels.dtype.kind not in "buif" or not np.isfinite(labels).all():
        raise InputError(f"{name} must hold real numbers, with no NaN or infinite value")
    are_whole = bool((labels == np.floor(labels.astype(float))).all())
    if loss == "cross-entropy":
        labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
        is_a_class = ((labels >= 0) & (labels < MAX_CLASSES)) | (
            (labels == IGNORED) & (labels.ndim > 1)
        )
        if not are_whole or not is_a_class.all():
            raise InputError(
                f"the labels in {name} must be whole numbers from 0 to {MAX_CLASSES - 1}; for "
                'regression, set learning.loss = "mse"'
            )
    elif loss == "binary":
        if labels.min() < 0 or labels.max() > 1:
            raise InputError(f"the labels in {name} must be 0 or 1, since learning.loss is binary")
    else:
        are_whole = labels.dtype.kind != "f" and loss != "mse"
    return labels.astype(np.int64 if are_whole else np.float32)
