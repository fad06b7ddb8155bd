"""Flower arrays whose values are still a row of the stack in which their job was trained.

Taking every update off a GPU, to average it in numpy, takes longer than training it. So these
arrays fetch their bytes only when something reads them, and the server can have a stack averaged
where it is. They exist only on the local engine, and only within the round that trained them.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Protocol

from flwr.app import Array, ArrayRecord
from numpy.typing import NDArray

from agefl_client.array_records import NUMPY_FORMAT, as_array, type_name
from agefl_client.protocol import State, view


class StackedUpdates(Protocol):
    """The trained parameters of a stack's jobs, with a row for each job."""

    def fetch(self, name: str, row: int) -> NDArray[Any]:
        """One job's values of one parameter."""

    def weighted_sum(self, rows: Sequence[int], shares: Sequence[float]) -> State:
        """For each parameter, the sum over some rows of share × values."""


class StackedArray(Array):
    """One parameter of one job. Its client has checked that its values are finite."""

    stack: StackedUpdates
    name: str
    row: int

    @classmethod
    def of_a_row(cls, stack: StackedUpdates, row: int, like: State) -> dict[str, Array]:
        """An array for each parameter in `like`, which gives their names, types and shapes."""
        arrays: dict[str, Array] = {}
        for name, values in like.items():
            arrays[name] = array = object.__new__(cls)
            vars(array).update(dtype=type_name(values.dtype), shape=values.shape)
            vars(array).update(stype=NUMPY_FORMAT, stack=stack, name=name, row=row)
        return arrays

    @cached_property
    def data(self) -> bytes:  # type: ignore[override]
        return self.fetched().data

    def fetched(self) -> Array:
        """An ordinary array, which does not keep the stack in memory."""
        return as_array(self.stack.fetch(self.name, self.row))


def fetch_from_stacks(record: ArrayRecord) -> None:
    """Make every array of an update an ordinary one, so that it can outlive its round."""
    for name, array in list(record.items()):
        if isinstance(array, StackedArray):
            record[name] = array.fetched()


def weighted_sum(
    updates: Sequence[ArrayRecord], shares: Sequence[float], names: Sequence[str]
) -> State:
    """The sum of share × update, over some parameters. A stack adds up its own rows.

    Other updates are added as Flower's FedAvg adds them, and so give its result to the bit.
    """
    total: State = {}
    by_stack: dict[StackedUpdates, dict[int, float]] = {}

    def add(name: str, part: NDArray[Any]) -> None:
        if name in total:
            total[name] += part
        else:
            total[name] = part

    for update, share in zip(updates, shares, strict=True):
        if isinstance(array := update[names[0]], StackedArray):
            by_stack.setdefault(array.stack, {})[array.row] = share
        else:
            for name in names:
                add(name, view(update[name]) * share)
    for stack, by_row in by_stack.items():
        for name, part in stack.weighted_sum(list(by_row), list(by_row.values())).items():
            add(name, part)
    return total
