"""Selectors and schedulers for federated rounds."""
