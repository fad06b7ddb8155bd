"""Local training on a device."""
