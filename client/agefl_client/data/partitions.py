"""How a training set is shared out among devices."""

from copy import deepcopy
from inspect import signature
from typing import Any

import numpy as np

from agefl_client.data.datasets import Data
from agefl_client.randomness import seeded
from agefl_client.settings import Learning
from agefl_sim.arrays import Ints
from agefl_sim.errors import InputError, blame
from agefl_sim.seeds import derive, stream

_NUMBER_COLUMN = "agefl_sample"


def partitions_of(data: Data, devices: int, settings: Learning, own: Any, seed: int) -> list[Ints]:
    """Each device's sample numbers. `own` is the user's function or partitioner, if any."""
    labels = data.train.labels.numpy()
    if own is None and settings.partition != "natural":
        classes = data.train.classes
        return partition(labels if classes is None else classes, devices, settings, seed)
    with blame(f"learning.partition {settings.partition}", InputError):
        if own is None:
            return _by_owner(data, devices)
        with seeded(derive(seed, "partition")):
            if not hasattr(own, "load_partition") and not signature(own).parameters:
                own = own()
            if hasattr(own, "load_partition"):
                parts = _by_partitioner(deepcopy(own), data, settings)
            else:
                parts = list(own(labels.copy(), devices, stream(seed, "partition")))
        if len(parts) != devices:
            raise InputError(f"it gives {len(parts):,} partitions, so set network.devices to that")
        return [_checked(part, device, len(labels)) for device, part in enumerate(parts)]


def partition(labels: Ints, devices: int, settings: Learning, seed: int) -> list[Ints]:
    """A random partition. Every sample has one owner, and no device is empty."""
    if devices > len(labels):
        raise InputError(
            f"network.devices: {devices} devices cannot share {len(labels)} training samples"
        )
    generator = stream(seed, "partition")
    order = generator.permutation(len(labels))
    if settings.partition == "iid":
        return np.array_split(order, devices)
    if labels.ndim > 1 or labels.dtype.kind == "f":
        raise InputError(
            f"learning.partition: {settings.partition} needs one class for each sample; use iid, "
            "natural or a function of your own"
        )
    order = order[np.argsort(labels[order], kind="stable")]
    owners: Ints
    if settings.partition == "shards":
        count = devices * settings.shards_per_device
        if count > len(labels):
            raise InputError(
                f"learning.shards_per_device: {count} shards exceed the {len(labels)} samples"
            )
        owners = (
            generator.permutation(count)[np.arange(len(labels)) * count // len(labels)] % devices
        )
    else:
        owners = _dirichlet_owners(labels, devices, settings.alpha, generator)
    return [order[places] for places in _grouped(owners, devices)]


def _grouped(owners: Ints, devices: int) -> list[Ints]:
    """For each device, the places at which it is the owner."""
    sizes = np.bincount(owners, minlength=devices)
    return np.split(np.argsort(owners, kind="stable"), sizes.cumsum()[:-1])


def _by_owner(data: Data, devices: int) -> list[Ints]:
    """Device d gets the samples of the d-th owner, in sorted order."""
    if data.train.owners is None:
        raise InputError(
            "the data names no owners; add owner_train to the .npz file, as numbers or as text, "
            'or give each sample an "owner"'
        )
    for part, split in (("train", data.train), ("test", data.test)):
        if split.owners is not None and len(split.owners) != len(split):
            raise InputError(
                f"owner_{part} has {len(split.owners):,} values for {len(split):,} samples"
            )
    names, owners = np.unique(data.train.owners, return_inverse=True)
    if len(names) != devices:
        raise InputError(f"the data has {len(names):,} owners, so set network.devices to that")
    return _grouped(owners, devices)


def _by_partitioner(partitioner: Any, data: Data, settings: Learning) -> list[Any]:
    """What a flwr-datasets partitioner makes of the data's columns, or else of its labels."""
    from datasets import Dataset  # which flwr-datasets has brought

    table = data.source
    if not isinstance(table, Dataset):
        labels = data.train.labels.numpy()
        columns = {settings.label_column or "label": labels, "owner": data.train.owners}
        table = Dataset.from_dict({key: each for key, each in columns.items() if each is not None})
    numbers = list(range(len(table)))
    partitioner.dataset = table.with_format(None).add_column(_NUMBER_COLUMN, numbers)
    return [
        list(partitioner.load_partition(device)[_NUMBER_COLUMN])
        for device in range(partitioner.num_partitions)
    ]


def _checked(part: Any, device: int, samples: int) -> Ints:
    numbers = np.asarray(list(part) if isinstance(part, set) else part)
    if not numbers.size:
        raise InputError(f"it gives device {device} no sample")
    is_valid = numbers.ndim == 1 and numbers.dtype.kind in "iu"
    if not is_valid or numbers.min() < 0 or numbers.max() >= samples:
        raise InputError(f"device {device} must get a list of numbers from 0 to {samples - 1}")
    if len(np.unique(numbers)) < len(numbers):
        raise InputError(f"it gives device {device} a sample twice")
    return numbers.astype(np.int64)


def _dirichlet_owners(
    labels: Ints, devices: int, alpha: float, generator: np.random.Generator
) -> Ints:
    """The owner of each sample, in the order of the labels. Each class is split by Dir(α)."""
    counts = [
        generator.multinomial(size, generator.dirichlet(np.full(devices, alpha)))
        for size in np.unique(labels, return_counts=True)[1]
    ]
    owners = np.concatenate([np.repeat(np.arange(devices), count) for count in counts])
    # Drawing again until no device is empty might never end, so each is given a spare sample.
    spare = np.delete(np.arange(len(owners)), np.unique(owners, return_index=True)[1])
    empty = np.setdiff1d(np.arange(devices), owners)
    owners[generator.choice(spare, len(empty), replace=False)] = empty
    return owners
