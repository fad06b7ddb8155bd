"""From a scenario's settings to the objects that they describe."""
