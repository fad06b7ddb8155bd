"""Training a scheduler's policy on a scenario."""
