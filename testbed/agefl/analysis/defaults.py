"""A comparison's defaults. This module imports nothing, so that `agefl --help` can show them."""

NO_VARIANT = "scenario"
"""Stands for the variant in a scenario that has none."""
DEFAULT_SEEDS = 3
DEFAULT_TARGET = 0.9
"""The accuracy to which the rounds, time and energy are counted."""
PAPER_SEEDS = {"dual-cache": 5, "iiot": 4}
"""The runs of each variant in a full reproduction."""
