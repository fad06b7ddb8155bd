"""The state that plug-ins keep outside their objects: in global variables and class attributes."""

from collections.abc import Collection, Iterable, Iterator
from types import ModuleType
from typing import Any

from agefl.runfolder.snapshot.kinds import UnsavableError, name_of
from agefl.runfolder.snapshot.saving import Saver

_MOST_VALUES = 100_000
"""A variable that is larger when a run starts is taken to hold data that does not change."""
_LIBRARIES = ("agefl", "flwr", "torch", "builtins", "abc", "typing")


class Variables:
    """The small, plain variables of some modules and their classes, and of some objects' classes.

    Only those that the run changes are restored, so the others may still follow the environment.
    In the modules that `with_caches` names, one that starts as None or empty is left out.
    """

    def __init__(
        self,
        modules: Iterable[ModuleType],
        objects: Iterable[Any],
        with_caches: Collection[str] = (),
    ) -> None:
        classes = [each if isinstance(each, type) else type(each) for each in objects]
        owners: list[Any] = [*modules]
        for module in owners:
            own = [each for each in vars(module).values() if isinstance(each, type)]
            classes += [each for each in own if each.__module__ == module.__name__]
        owners += [
            base
            for each in classes
            for base in each.__mro__
            if not base.__module__.startswith(_LIBRARIES)
        ]
        self.places: dict[str, tuple[Any, str]] = {}
        self.at_the_start: dict[str, Any] = {}
        for owner in owners:
            for name, saved in _plain_variables(owner):
                if owner.__name__ in with_caches and _is_empty(vars(owner)[name]):
                    continue
                key = f"{name_of(owner)}.{name}"
                self.places[key], self.at_the_start[key] = (owner, name), saved

    def state_dict(self) -> dict[str, Any]:
        values = {key: vars(owner).get(name) for key, (owner, name) in self.places.items()}
        changed = [key for key in values if _saved(values[key], key) != self.at_the_start[key]]
        return {"changed": changed, "values": values}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for key in state["changed"]:
            setattr(*self.places[key], state["values"][key])


def _is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, dict | list) and not value)


def _plain_variables(owner: Any) -> Iterator[tuple[str, Any]]:
    for name, value in vars(owner).items():
        is_code = callable(value) or isinstance(value, ModuleType) or hasattr(value, "__get__")
        if name.startswith("__") or is_code:
            continue
        try:
            saved = _saved(value, name, _MOST_VALUES)
        except (UnsavableError, RecursionError):
            continue
        yield name, saved


def _saved(value: Any, where: str, most_values: float = float("inf")) -> Any:
    saver = Saver(most_values)
    return saver.save(value, where), saver.blobs
