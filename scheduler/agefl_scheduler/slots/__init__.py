"""Schedulers for the IIoT cell."""
