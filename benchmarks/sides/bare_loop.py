"""The bare tuned loop: threads that train and average, with no simulator, messages or tables."""

import threading
from concurrent.futures import ThreadPoolExecutor

import torch
import work
from torch.nn import functional

from agefl.process.allocator import keep_freed_memory

keep_freed_memory()
torch.set_num_threads(1)
own = threading.local()


def train(state, device):
    if not hasattr(own, "model"):
        own.model = work.model()
    own.model.load_state_dict(state)
    optimiser = torch.optim.SGD(
        own.model.parameters(), work.LEARNING_RATE, work.MOMENTUM, fused=True
    )
    images, labels = work.job(device)
    for batch, targets in zip(images.split(work.BATCH), labels.split(work.BATCH), strict=True):
        optimiser.zero_grad()
        functional.cross_entropy(own.model(batch), targets).backward()
        optimiser.step()
    return {name: values.clone() for name, values in own.model.state_dict().items()}


model = work.model()
work.split("train")
with ThreadPoolExecutor(
    work.JOB["cores"], initializer=torch.set_num_threads, initargs=(1,)
) as pool:
    for round_number in range(1, work.ROUNDS + 1):
        states = list(pool.map(train, [model.state_dict()] * work.DEVICES, range(work.DEVICES)))
        model.load_state_dict(
            {name: sum(s[name] for s in states) / len(states) for name in states[0]}
        )
        work.test_if_due(model, round_number)
