"""A comparison's defaults. This module imports nothing, so that `agefl --help` can show them."""

DEFAULT_SEEDS = 3
DEFAULT_TARGET = 0.9
"""The accuracy to which the rounds, time and energy are counted."""
