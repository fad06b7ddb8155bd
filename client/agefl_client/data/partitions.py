"""How a training set is shared out among devices."""

import numpy as np

from agefl_client.settings import Learning
from agefl_sim.arrays import Ints
from agefl_sim.errors import InputError
from agefl_sim.seeds import stream


def partition(labels: Ints, devices: int, settings: Learning, seed: int) -> list[Ints]:
    """Each device's sample numbers. Every sample has one owner, and no device is empty."""
    if devices > len(labels):
        raise InputError(
            f"network.devices: {devices} devices cannot share {len(labels)} training samples"
        )
    generator = stream(seed, "partition")
    order = generator.permutation(len(labels))
    if settings.partition == "iid":
        return np.array_split(order, devices)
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
    sizes = np.bincount(owners, minlength=devices)
    return np.split(order[np.argsort(owners, kind="stable")], sizes.cumsum()[:-1])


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
