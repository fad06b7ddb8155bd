"""Which kinds of value a snapshot can hold, and where the state of each lies."""

import copyreg
import dataclasses
import random
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from logging import Logger
from types import ModuleType
from typing import Any

import numpy as np

from agefl_sim.settings import Settings

SEQUENCES = (list, tuple, set, frozenset, deque)
MAPPINGS = (dict, OrderedDict, Counter, defaultdict)
FLOWER_RECORDS = ("ArrayRecord", "MetricRecord", "ConfigRecord", "RecordDict")
_TORCH_STATE_DICT = "torch.nn.modules.module:Module.state_dict"


class UnsavableError(Exception):
    """Some state has no plain form. The message says where it is."""


def state_access(value: Any) -> Any:
    """The getter and the setter of an object that can state its own state; else None."""
    if isinstance(value, np.random.Generator):
        bits = value.bit_generator
        return lambda: bits.state, lambda state: setattr(bits, "state", state)
    if isinstance(value, random.Random):
        return value.getstate, value.setstate
    for getter, setter in (("state_dict", "load_state_dict"), ("get_state", "set_state")):
        method = getattr(type(value), getter, None)
        # A torch module's own state_dict leaves out its ordinary attributes.
        if method and hasattr(value, setter) and name_of(method) != _TORCH_STATE_DICT:
            return getattr(value, getter), getattr(value, setter)
    return None


def owner_of(value: Any) -> Any:
    """The object of a bound method; else None."""
    owner = getattr(value, "__self__", None) if isinstance(value, Callable) else None  # type: ignore[arg-type]
    return None if isinstance(owner, ModuleType | type) else owner


def is_constant(value: Any) -> bool:
    """Whether building the run again gives the same value, so that only its name is saved."""
    kind = type(value)
    frozen = dataclasses.is_dataclass(kind) and getattr(kind, "__dataclass_params__").frozen  # noqa: B009
    return (
        isinstance(value, Settings | ModuleType | Logger | np.dtype)
        or name_of(kind) in ("torch:dtype", "torch:device")
        or (frozen and kind.__module__.startswith("agefl"))
        or (callable(value) and not is_plain_object(value))
    )


def is_plain_object(value: Any) -> bool:
    """Whether all of an object's state is in its attributes."""
    try:
        make, arguments, state, *rest = value.__reduce_ex__(2)
    except (TypeError, ValueError, NotImplementedError, RuntimeError):
        return False
    is_bare = make is vars(copyreg)["__newobj__"] and len(arguments) == 1 and not any(rest)
    return is_bare and hasattr(value, "__dict__") and isinstance(state, dict | None)


def name_of(value: Any) -> str:
    """Tells a class or a function from others. Lambdas share a name, so their line is added."""
    if not hasattr(value, "__qualname__"):
        return getattr(value, "__name__", None) or name_of(type(value))
    line = f":{value.__code__.co_firstlineno}" if value.__name__ == "<lambda>" else ""
    return f"{getattr(value, '__module__', '')}:{value.__qualname__}{line}"


def inside(where: str, key: Any) -> str:
    return f"{where}.{key}" if isinstance(key, str) else f"{where}[{key!r}]"
