"""Time slots in an industrial IoT cell."""
