"""Flower's arrays and their records, made without the cost of their constructors.

`Array(values)` formats a .npy header and copies the values three times, `ArrayRecord(arrays)`
builds every array again, and any record checks each entry slowly. Together they took longer than
averaging a small model does.
"""

import io
from collections.abc import Mapping
from functools import cache
from typing import Any, TypeVar

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, MetricRecord, RecordDict
from numpy.typing import NDArray

from agefl_client.protocol import State

NUMPY_FORMAT = "numpy.ndarray"
Record = TypeVar("Record", ArrayRecord, ConfigRecord, MetricRecord, RecordDict)


def as_record(state: State) -> ArrayRecord:
    """A copy of a state dict as a Flower record, equal to the one that Flower would make."""
    return record_of({name: as_array(values) for name, values in state.items()})


def record_of(arrays: Mapping[str, Array]) -> ArrayRecord:
    """A record that holds these very arrays."""
    return unchecked(ArrayRecord, arrays)


def unchecked(kind: type[Record], entries: Mapping[str, Any]) -> Record:
    """A Flower record of entries whose types are known to be right."""
    record = kind()
    vars(record)["_data"].update(entries.items())
    return record


def copy_as(kind: type[Array], array: Array) -> Array:
    """An array of another class, which shares the bytes of this one."""
    return _new(kind, array.dtype, tuple(array.shape), array.stype, array.data)


def as_array(values: NDArray[Any]) -> Array:
    """A copy of some values as a Flower array."""
    values = np.asarray(values)  # Arithmetic on an array with no axes gives a scalar.
    data = _npy_header(values.dtype, values.shape) + values.ravel().data
    return _new(Array, type_name(values.dtype), values.shape, NUMPY_FORMAT, data)


@cache
def type_name(dtype: np.dtype[Any]) -> str:
    """How an array states its type. numpy takes microseconds to spell it."""
    return str(dtype)


def _new(kind: type[Array], dtype: str, shape: tuple[int, ...], stype: str, data: bytes) -> Array:
    array = object.__new__(kind)
    vars(array).update(dtype=dtype, shape=shape, stype=stype, data=data)  # Array is a dataclass.
    return array


@cache
def _npy_header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    """What comes before the values in a .npy file."""
    fields = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), fields)
    return file.getvalue()
