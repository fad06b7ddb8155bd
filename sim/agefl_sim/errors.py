"""Errors that are meant for the user: each is shown as its message, with no traceback."""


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
