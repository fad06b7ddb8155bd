"""Errors that are meant for the user: each is shown as its message, with no traceback."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

_NOT_THE_USERS = re.compile(
    r"(agefl(_sim|_scheduler|_client|_server)?|flwr|torch|numpy|contextlib|concurrent"
    r"|importlib|_frozen_importlib\w*)(\.|$)"
)


class AgeflError(Exception):
    """Base of every error that agefl raises on purpose."""

    exit_status = 1


class InputError(AgeflError):
    """A setting, file or argument is wrong."""

    exit_status = 2


class RunError(AgeflError):
    """The input was accepted, but the run failed."""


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
