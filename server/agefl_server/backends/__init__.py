"""Backends turn jobs into replies."""
