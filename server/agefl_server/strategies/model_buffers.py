"""How a model's buffers, such as BatchNorm's statistics, are merged.

A rebase or a server optimiser could make a variance negative, so buffers take neither. They depend
on the clients' data, though, so they must not slip past a strategy that guards against clients:

    the strategy                   the buffers
    differential privacy           are refused: its clipping and noise do not cover them
    Krum and its kin               go through it with the trained arrays; counters take the median
    FedAsync, MIFA and their kin   move part of the way to the updates', as the trained arrays do
    any other that is built in     take the weighted mean
    the user's own                 take the weights that it gave the trained arrays, or the median
                                   if its result is not a weighted mean of the updates

A buffer that no update has changed stays exactly as it is.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from flwr.app import Array, ArrayRecord
from flwr.serverapp.strategy import Strategy

from agefl_client.protocol import State, state_of, view
from agefl_server.records import Reply
from agefl_server.strategies import traits
from agefl_server.strategies.stepping import SteppingStrategy
from agefl_sim.arrays import Floats
from agefl_sim.errors import InputError

_PROBED_VALUES = 512
"""From each trained array, for finding the weights that a strategy gave the updates."""
_FIT_TOLERANCE = 1e-3
"""The share of the updates' spread that such weights may leave unexplained."""


def likely_buffers(model: ArrayRecord) -> list[str]:
    """The arrays that are not trained, going by their values and torch's names for them."""
    return [
        name
        for name, values in state_of(model).items()
        if values.dtype.kind in "biu"
        or name.endswith(("running_mean", "running_var"))
        or not np.isfinite(values).all()
    ]


def refuse_if_private(strategy: Strategy, changing: Sequence[str]) -> None:
    """Refuse a model with buffers that change, if the strategy promises differential privacy."""
    if changing and traits.is_private(strategy):
        raise InputError(
            f"learning.model: training changes its {changing[0]}, which is no trained parameter "
            "and so would be released with no clipping and no noise; under differential privacy "
            "use layers that keep no statistics, such as GroupNorm in place of BatchNorm"
        )


class BufferMerge:
    """The buffers of one round's used updates."""

    def __init__(
        self, strategy: Strategy, replies: Sequence[Reply], buffers: Collection[str]
    ) -> None:
        self.values: dict[str, list[Array]] = {}
        updates = [reply.arrays for reply in replies]
        for name in buffers:
            starts = [reply.started_on[name] for reply in replies]
            ends = [each.get(name, start) for each, start in zip(updates, starts, strict=True)]
            if any(end.data != start.data for end, start in zip(ends, starts, strict=True)):
                self.values[name] = ends
        refuse_if_private(strategy, list(self.values))
        layers = list(traits.layers(strategy))
        self.algorithm = layers[-1]
        self.is_robust = any(isinstance(layer, traits.ROBUST) for layer in layers)
        is_users = not all(traits.is_built_in(layer.aggregate_train) for layer in layers)
        self.is_probed = is_users and not self.is_robust and bool(self.values)
        self.probes: list[Floats] = []
        self.shown = [
            name
            for name, arrays in self.values.items()
            if self.is_robust
            and all(view(a).dtype.kind == "f" and np.isfinite(view(a)).all() for a in arrays)
        ]

    def shown_to_strategy(self, update: int) -> dict[str, Array]:
        """The buffers of one update that go through the strategy."""
        return {name: self.values[name][update] for name in self.shown}

    def note_trained(self, arrays: Mapping[str, Array]) -> None:
        """Take a sample of the next update's arrays, before the strategy can change them."""
        if self.is_probed:
            self.probes.append(_probe(state_of(arrays)))

    def merged(self, weights: Sequence[float], strategys_result: State, model: State) -> State:
        """The changed buffers that did not go through the strategy. `model` has the old ones."""
        shares = None if self.is_robust else np.array(weights) / sum(weights)
        kept_share = 0.0
        if isinstance(self.algorithm, SteppingStrategy) and self.algorithm.buffer_shares:
            shares = np.array(self.algorithm.buffer_shares)
            kept_share = 1 - shares.sum()
        elif self.is_probed:
            shares = _shares_behind(_probe(strategys_result), np.array(self.probes), shares)
        merged = {}
        for name in self.values.keys() - self.shown:
            values = np.array([view(array) for array in self.values[name]], dtype=float)
            if shares is None:
                merged[name] = np.median(values, axis=0)
            else:  # 0 × inf would be NaN.
                merged[name] = np.average(values[shares > 0], axis=0, weights=shares[shares > 0])
            if kept_share > 0:
                merged[name] = kept_share * model[name] + (1 - kept_share) * merged[name]
        return merged


def _probe(state: State) -> Floats:
    """Evenly spaced values from every array."""
    flat = [state[name].ravel() for name in sorted(state)]
    return np.concatenate([each[:: each.size // _PROBED_VALUES + 1] for each in flat]).real


def _shares_behind(result: Floats, updates: Floats, expected: Floats | None) -> Floats | None:
    """Shares that make `result` a weighted mean of the rows of `updates`, if there are any."""
    from scipy.optimize import nnls  # slow to load

    offsets = (updates - result).astype(float).T
    spread = np.linalg.norm(offsets, axis=0).max()
    if expected is not None and np.linalg.norm(offsets @ expected) <= _FIT_TOLERANCE * spread:
        return expected
    # Solves offsets @ shares = 0, with one more row to say that the shares sum to 1.
    equations = np.vstack([offsets / spread, np.ones(len(updates))])
    shares, residual = nnls(equations, np.append(np.zeros(len(offsets)), 1.0))
    return np.where(shares > _FIT_TOLERANCE, shares, 0) if residual <= _FIT_TOLERANCE else None
