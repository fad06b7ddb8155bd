"""An IIoT scheduler: serve the packets that would be dropped in this slot, then the most."""

import numpy as np

import agefl


class RescueFirst:
    def choose(self, seen):
        rescued = np.minimum(seen.queue[:, -1], seen.capacity)
        return np.argsort(-(rescued + seen.sendable), kind="stable")[: seen.cell.channels]


if __name__ == "__main__":
    results = agefl.run("iiot", scheduler=RescueFirst(), overrides={"slots": 2000})
    print("utility", results.summary["utility"])
