"""Waiting for replies on a Flower `Grid`.

A SuperLink grid's own `send_and_receive` looks only every 3 s, and forgets late replies. A dead
node's error comes from the SuperLink, so replies are matched by message id and not by sender.
"""

import time
from collections.abc import Iterable

from flwr.app import Message
from flwr.serverapp import Grid

# The pause between looks grows with the wait, so it delays a reply by only a small share.
_SHORTEST_PAUSE_S, _LONGEST_PAUSE_S, _PAUSE_SHARE = 0.005, 0.25, 0.04


def poll(grid: Grid, message_ids: Iterable[str], timeout_s: float) -> dict[str, Message]:
    """The replies to some messages, by message id, once all are in or time is up."""
    waiting, replies, start = list(message_ids), dict[str, Message](), time.monotonic()
    while waiting:
        replies |= {each.metadata.reply_to_message_id: each for each in grid.pull_messages(waiting)}
        waiting = [id_ for id_ in waiting if id_ not in replies]
        elapsed_s = time.monotonic() - start
        if not waiting or elapsed_s >= timeout_s:
            break
        pause_s = min(_SHORTEST_PAUSE_S + _PAUSE_SHARE * elapsed_s, _LONGEST_PAUSE_S)
        time.sleep(min(pause_s, timeout_s - elapsed_s))
    return replies
