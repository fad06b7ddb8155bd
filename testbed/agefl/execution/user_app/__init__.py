"""Running the user's own Flower app on the virtual clock. `takeover.py` is the place to start."""
