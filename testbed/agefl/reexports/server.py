"""What strategies need, which stands apart because it loads Flower."""

from agefl_server.cache import AgeAwareCache
from agefl_server.strategies.discarding import discard

__all__ = ["AgeAwareCache", "discard"]
