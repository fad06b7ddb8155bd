"""An age-aware model cache for Flower: a strategy, its loop, and the links that keep its time."""
