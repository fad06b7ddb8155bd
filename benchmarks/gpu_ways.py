"""The three ways to train a round's jobs on a GPU, for models of several sizes.

The size above which `cuda_graphs.py` takes over from `vmap` comes from this table.
"""

import math
import time
from itertools import pairwise
from statistics import median

import torch
from overhead import run_noting, work

from agefl_client.training import cuda_graphs

ROUNDS = 6
WAYS = {  # the backend, and the least size for graphs
    "threads": ("threads", math.inf),
    "vmap": ("batched", math.inf),
    "graphs": ("batched", 0),
}
CASES = (("cnn", 6), ("cnn", 100), ("resnet8", 6), ("resnet8", 100), ("resnet18", 20))


def seconds_a_round(model, devices, way):
    backend, cuda_graphs._LEAST_ACTIVATION_BYTES = WAYS[way]
    settings = {"network.devices": devices, "rounds": ROUNDS, "learning.backend": backend}
    objects = {"learning.model": getattr(work, model), "learning.dataset": work.datasets}
    marks = run_noting(
        time.perf_counter, settings | {"learning.device": "cuda"}, {} if model == "cnn" else objects
    )
    return median(later - earlier for earlier, later in pairwise(marks[:-1]))


if __name__ == "__main__":
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    for model, devices in CASES:
        times = (f"{way} {seconds_a_round(model, devices, way):.3f} s" for way in WAYS)
        print(f"{model}, {devices} devices:", ", ".join(times), flush=True)
