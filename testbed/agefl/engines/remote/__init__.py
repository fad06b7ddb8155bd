"""Runs whose clients are in other processes: on Ray, or on SuperNodes."""
