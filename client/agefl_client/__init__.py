"""The Flower client: its data buffer, local training, models and data sets."""
