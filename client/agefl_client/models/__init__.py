"""Models: the default CNN, checking a user's model, and what a model costs a device."""
