"""Plug-ins for tests, sound and faulty."""

import os
import random
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import torch
from flwr.serverapp.strategy import FedAvg
from torch import nn
from torch.utils.data import TensorDataset

from agefl_client.training.sgd import sgd


def blobs():
    labels = torch.arange(900) % 3
    inputs = torch.randn(900, 8) + 2 * torch.eye(8)[labels]
    return TensorDataset(inputs[:600], labels[:600]), TensorDataset(inputs[600:], labels[600:])


def linear():
    return nn.Linear(8, 3)


def normalised():
    return nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 3))


def with_dropout():
    return nn.Sequential(nn.Linear(8, 16), nn.Dropout(0.3), nn.Linear(16, 3))


def jittered(batch):
    return batch + torch.randn_like(batch)


def jittery(model, inputs, labels, config):
    time.sleep(random.SystemRandom().random() / 200)
    return sgd(model, inputs, labels, config)


def counting(model, inputs, labels, config):
    """Its state decides its update. It reports the round of the last job that the state kept."""
    state = config["state"]
    metrics = sgd(model, inputs, labels, config) | {"last_kept": state.get("round", 0)}
    model.bias.data += 0.1 * state.get("bias", 0)
    state |= {"round": config["round"], "bias": model.bias}
    return metrics | ({"from_round_4": 1} if config["round"] >= 4 else {})


def faulty(model, inputs, labels, config):
    """In round 2, each of devices 0 to 3 goes wrong in its own way."""
    metrics = sgd(model, inputs, labels, config)
    match config["round"], config["device"]:
        case 2, 0:
            raise ValueError("flat battery")
        case 2, 1:
            model.weight.data[0, 0] = np.nan
        case 2, 2:
            return {"num-examples": 0}
        case 2, 3:
            model.bias = nn.Parameter(torch.zeros(7))
    return metrics


def raising(model, inputs, labels, config):
    raise ValueError("flat battery")


def unreliable(model, inputs, labels, config):
    """Round 1's jobs take 2 s each. Device 1 is killed in round 2; device 0 hangs in round 3."""
    match config["round"], config["device"]:
        case 1, _:
            time.sleep(2)
        case 2, 1:
            if os.fork() == 0:  # as a pool of data loaders would
                time.sleep(60)
                os._exit(0)
            os.kill(os.getpid(), signal.SIGKILL)
        case 3, 0:
            time.sleep(1000)
    return sgd(model, inputs, labels, config)


def slow_blobs():
    """Takes longer to load than a job may take, wherever a client loads it."""
    time.sleep(0 if "--engine" in sys.argv else 6)
    return blobs()


def unhurried(model, inputs, labels, config):
    time.sleep(0.03)
    return sgd(model, inputs, labels, config)


def noting_its_process(model, inputs, labels, config):
    if notes := os.environ.get("NOTES"):
        Path(notes, f"process-{os.getpid()}").touch()
    return sgd(model, inputs, labels, config)


def noting_its_ray_node(model, inputs, labels, config):
    import ray

    Path(config["notes"], ray.get_runtime_context().get_node_id()).touch()
    return sgd(model, inputs, labels, config)


class Noting(FedAvg):
    """Sends `notes` to the trainer."""

    def __init__(self, notes):
        super().__init__()
        self.notes = notes

    def configure_train(self, server_round, arrays, config, grid):
        config["notes"] = self.notes
        return super().configure_train(server_round, arrays, config, grid)


class Locked(FedAvg):
    """Holds state that cannot be saved."""

    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()


class Noisy(FedAvg):
    """Draws from torch's generator when it is built, and from numpy's when it aggregates."""

    def __init__(self):
        super().__init__()
        self.scale = torch.rand(1).item()

    def aggregate_train(self, server_round, replies):
        for reply in replies:
            reply.content["metrics"]["num-examples"] *= 1 + self.scale * np.random.random()
        return super().aggregate_train(server_round, replies)


class Crashing(FedAvg):
    def aggregate_train(self, server_round, replies):
        os._exit(3)


class Wandering:
    """A selector with random state of its own."""

    def __init__(self):
        self.generator = np.random.default_rng(1)
        self.history = []

    def select(self, seen):
        self.history.append(int(self.generator.integers(6)))
        return {*self.history[-3:], np.random.randint(6)}
