"""Carrying out one run in this process, from its first round or slot to its summary."""
