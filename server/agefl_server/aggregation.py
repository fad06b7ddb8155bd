"""From a round's used updates to the next global model: rebasing, weights and the strategy.

An update that is τ rounds stale is rebased: it becomes the present model plus its change from the
model that it started on. Its weight is its sample count × the staleness weight of τ.
"""

import math
import warnings
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from flwr.app import Array, ArrayRecord
from flwr.serverapp.strategy import Strategy

from agefl_client.array_records import as_record, record_of
from agefl_client.protocol import State, further_keys_of, metrics_of, state_of
from agefl_client.stacked_arrays import weighted_sum
from agefl_server.backends.grid import has_diverged
from agefl_server.records import Aggregate, Reply
from agefl_server.settings import StalenessRule
from agefl_server.strategies import traits
from agefl_server.strategies.discarding import DISCARDED, rejections_reported
from agefl_server.strategies.model_buffers import BufferMerge
from agefl_server.strategies.replies import reply_message
from agefl_sim.errors import Note, RunError


class UsedUpdate(NamedTuple):
    """An update that is to be aggregated, with its age in seconds and its staleness in rounds."""

    reply: Reply
    age_s: float
    staleness: int


def aggregate(
    strategy: Strategy,
    server_round: int,
    model: ArrayRecord,
    updates: Sequence[UsedUpdate],
    *,
    rule: StalenessRule,
    buffers: Collection[str],
    weight_key: str,
    keeps_types: bool = True,
    averages_first: bool = False,
) -> Aggregate:
    """Have `strategy` merge some updates into `model`. If it declines, the model stays as it is.

    Without `keeps_types`, the model takes whatever types the strategy returns, as in Flower's loop.
    With `averages_first`, a strategy that needs only the updates' mean gets that as its one reply.

    Raises:
        RunError: If the strategy returns other arrays than it was given, or the model diverges.
    """
    current = state_of(model)
    trained = [name for name in current if name not in buffers]
    merge = BufferMerge(strategy, [update.reply for update in updates], buffers)
    takes_a_mean = averages_first and traits.takes_a_mean_for_its_updates(strategy)
    messages, weights, to_average, shown_metrics = [], [], [], {}
    # Flower's strategies refuse replies whose metrics differ in their names.
    missing = {
        name: [math.nan] * len(value) if isinstance(value, list) else math.nan
        for update in updates
        for name, value in update.reply.metrics.items()
    }
    for index, update in enumerate(updates):
        reply, staleness = update.reply, update.staleness
        _leave_out_unread_arrays(reply, strategy)
        metrics = {**missing, **reply.metrics, "device": reply.job.device, "age_s": update.age_s}
        metrics |= {"staleness": staleness, "staleness_weight": rule.weight(staleness)}
        if staleness:  # A fresh update's count stays a whole number.
            metrics[weight_key] *= metrics["staleness_weight"]
        weights.append(metrics[weight_key])
        arrays = rebased(reply, current, trained) if staleness and rule.rebase else reply.arrays
        if takes_a_mean:
            to_average.append((arrays, metrics))
            continue
        shown = {name: arrays[name] for name in trained} | merge.shown_to_strategy(index)
        merge.note_trained(shown)
        messages.append(reply_message(reply.job.node_id, reply.content, shown, metrics))
        shown_metrics[reply.job] = metrics_of(messages[-1].content)
    if takes_a_mean:
        shown, metrics = _as_one_update(to_average, trained, weight_key)
        messages.append(reply_message(reply.job.node_id, reply.content, shown, metrics))

    with rejections_reported(strategy, messages):
        merged_arrays, merged_metrics = strategy.aggregate_train(server_round, messages)
    discarded = [job for job, each in shown_metrics.items() if each.get(DISCARDED)]
    unchanged = Aggregate(model=model, metrics=merged_metrics, discarded=discarded)
    if merged_arrays is None:
        return unchanged
    merged = state_of(merged_arrays)
    if {name: values.shape for name, values in merged.items()} != {
        name: current[name].shape for name in shown
    }:
        raise RunError("aggregate_train must return arrays with the model's names and shapes")
    state = merged | merge.merged(weights, merged, current)
    state = _cast_like(current, state) if keeps_types else state
    if any(has_diverged(values, model[name]) for name, values in state.items()):
        raise RunError("training diverged: the aggregated model holds NaN or infinite values")
    return unchanged._replace(model=record_of({**model, **as_record(state)}))


def _leave_out_unread_arrays(reply: Reply, strategy: Strategy) -> None:
    """Flower's strategies refuse a reply that holds any arrays beside the model."""
    assert reply.content is not None
    if (keys := further_keys_of(reply.content)) and not traits.reads_further_arrays(strategy):
        note = f"the clients upload the arrays {', '.join(keys)}, which this strategy does not read"
        warnings.warn(note, Note, stacklevel=1)
        for key in keys:
            del reply.content[key]


def _as_one_update(
    updates: Sequence[tuple[ArrayRecord, dict[str, Any]]], names: Sequence[str], weight_key: str
) -> tuple[dict[str, Array], dict[str, Any]]:
    """The weighted mean of some updates, with all their weight."""
    records, metrics = zip(*updates, strict=True)
    total = sum(each[weight_key] for each in metrics)
    shares = [each[weight_key] / total for each in metrics]
    means = {
        key: np.asarray(sum(map(np.multiply, [each[key] for each in metrics], shares))).tolist()
        for key in metrics[0]
    }
    return dict(as_record(weighted_sum(records, shares, names))), means | {weight_key: total}


def rebased(reply: Reply, current: State, names: Sequence[str]) -> ArrayRecord:
    """Some arrays of the present model, plus a reply's change from the model that it was sent."""
    end, start = state_of(reply.arrays), state_of(reply.started_on)
    return as_record({name: current[name] + (end[name] - start[name]) for name in names})


def _cast_like(model: State, state: State) -> State:
    """`state` in the types of `model`: strategies return float64 as they please."""
    cast = {}
    for name, values in state.items():
        dtype = model[name].dtype
        with np.errstate(over="ignore"):
            cast[name] = np.asarray(np.rint(values) if dtype.kind in "biu" else values, dtype)
    return cast
