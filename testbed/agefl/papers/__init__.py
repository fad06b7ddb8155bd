"""The two papers' claims, as tests on a comparison's tables."""
