"""Scenarios: their settings, their files, and the plug-ins that they name."""
