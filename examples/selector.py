"""A selector: prefer devices whose data is both hard and old."""

import numpy as np

import agefl


class HardAndOld:
    needs_training = True  # It reads a metric, so a timing-only run is refused.

    def __init__(self, count=3):
        self.count = count

    def select(self, seen):
        loss = np.nan_to_num(seen.metric("train_loss"), nan=10)  # NaN until a first update
        score = loss * (1 + seen.aoi_s) * ~seen.busy
        return np.argsort(-score, kind="stable")[: self.count]


if __name__ == "__main__":
    results = agefl.run(selector=HardAndOld(), overrides={"rounds": 10})
    print("accuracy", results.summary["accuracy"])
