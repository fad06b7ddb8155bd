"""A scheduler: give each device a share of the band that makes all uploads take equally long."""

import numpy as np

import agefl


class EqualUploads:
    def __init__(self, cpu_share=0.9):
        self.cpu_share = cpu_share

    def decide(self, seen):
        need = seen.active * seen.bits / np.log2(1 + seen.snr + 1e-9)
        return agefl.Decision(
            collect_interval=6,
            cpu_hz=self.cpu_share * seen.available_hz,
            bandwidth_hz=seen.fleet.bandwidth_hz * need / need.sum(),
        )


if __name__ == "__main__":
    results = agefl.run(scheduler=EqualUploads(), timing_only=True, overrides={"rounds": 1000})
    print("cost", results.summary["cost"])
