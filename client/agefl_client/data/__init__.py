"""A device's data: the data sets, their partitions, its buffer, and drift."""
