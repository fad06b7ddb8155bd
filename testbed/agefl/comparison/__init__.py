"""Comparisons: the runs that a sweep over settings and seeds needs, and doing them in parallel."""
