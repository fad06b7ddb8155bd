"""Errors that are meant for the user: each is shown as its message, with no traceback."""

import re
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_NOT_THE_USERS = re.compile(
    r"(agefl(_sim|_scheduler|_client|_server)?|flwr|torch|numpy|contextlib|concurrent"
    r"|importlib|_frozen_importlib\w*)(\.|$)"
)


class AgeflError(Exception):
    """Base of every error that agefl raises on purpose."""

    exit_status = 1


class InputError(AgeflError):
    """A setting, file or argument is wrong. The message names it, and the CLI exits with 2."""

    exit_status = 2


class UnresumableError(InputError):
    """A checkpoint cannot be used."""


class RunError(AgeflError):
    """The input was accepted, but the run failed. The message says why; the CLI exits with 1."""


class ConstraintError(RunError):
    """A selection or decision breaks a constraint of the model."""


def describe(error: BaseException) -> str:
    """An exception on one line, and below it the part of its traceback that is the user's code."""
    if isinstance(error, AgeflError):
        return str(error)
    frames = [
        (frame, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not _NOT_THE_USERS.match(frame.f_globals.get("__name__", ""))
    ]
    headline = f"{type(error).__name__}: {error}"
    return "\n".join([headline, "".join(traceback.StackSummary.extract(frames).format())]).rstrip()


@contextmanager
def blame(culprit: str, kind: type[AgeflError] = RunError) -> Iterator[None]:
    """Turn whatever a plug-in raises into an error that names it."""
    try:
        yield
    except AgeflError as error:
        raise type(error)(f"{culprit}: {error}") from None
    except (Exception, SystemExit) as error:
        raise kind(f"{culprit} raised {describe(error)}") from None


class Note(UserWarning):
    """Something that the user should know, although the command goes on."""


@contextmanager
def notes_handled_by(handle: Callable[[str], None]) -> Iterator[None]:
    """Give the text of each different `Note` to `handle`. Other warnings keep Python's form."""
    show_warning, handled = warnings.showwarning, set[str]()

    def show(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
        if not issubclass(category, Note):
            show_warning(message, category, *where, **more)
        elif str(message) not in handled:
            handled.add(str(message))
            handle(str(message))

    with warnings.catch_warnings(action="always", category=Note):
        warnings.showwarning = show
        yield
