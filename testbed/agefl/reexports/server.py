"""The cache, which stands apart because it loads Flower."""

from agefl_server.cache import AgeAwareCache

__all__ = ["AgeAwareCache"]
