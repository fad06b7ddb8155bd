"""The threads on which clients train, and the settings that the process has while they do."""

import gc
import logging
import sys
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager

_YOUNG_OBJECTS = 700
"""Python's own threshold for collecting garbage, which the command line raises while it starts."""


def cores() -> int:
    """The cores that this process may use, within its affinity and its container's quota."""
    import joblib

    return joblib.cpu_count()


@contextmanager
def worker_pool(workers: int) -> Iterator[Executor]:
    """Threads that each use one torch thread, so that no result depends on their number."""
    torch = sys.modules.get("torch")  # An app that does without it need not wait for it to load.
    threads = torch.get_num_threads() if torch else 1
    set_threads = torch.set_num_threads if torch else lambda _: None
    flower_log = logging.getLogger("flwr")
    level = flower_log.level
    set_threads(1)
    flower_log.setLevel(max(level, logging.ERROR))  # Strategies log several lines a round.
    gc.freeze()  # Some strategies collect garbage for each reply, at 0.2 s with torch loaded.
    thresholds = gc.get_threshold()
    gc.set_threshold(_YOUNG_OBJECTS)  # Messages hold whole models in reference cycles.
    pool = ThreadPoolExecutor(workers, initializer=set_threads, initargs=(1,))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        set_threads(threads)
        flower_log.setLevel(level)
        gc.set_threshold(*thresholds)
        gc.unfreeze()
