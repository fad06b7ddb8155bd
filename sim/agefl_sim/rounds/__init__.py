"""Federated rounds over a shared wireless band."""
