"""The `Grid` that the user's ServerApp and its strategy are given."""

from collections.abc import Iterable
from itertools import count

from flwr.app import ConfigRecord, Message, MessageType

from agefl.execution.user_app.client import EXCHANGE
from agefl_server.backends.base_grid import BaseGrid, has_actors
from agefl_server.backends.device_states import DeviceStates
from agefl_server.backends.devices import message_for
from agefl_server.backends.polling import poll
from agefl_server.backends.roster import Roster
from agefl_server.flower_internals.messages import no_answer, set_message_id
from agefl_sim.errors import InputError
from agefl_sim.state import Stateful

OWN_LOOP = (
    "agefl takes over at Strategy.start, so it cannot put a loop of the app's own on its clock. "
    "Move that loop's steps into a strategy's configure_train and aggregate_train, and call the "
    "start that the strategy inherits"
)


class AppGrid(BaseGrid, Stateful):
    """Has a node for each device, under its number. Its messages take no virtual time.

    It carries queries and evaluation. Training goes through the round loop, and is refused here.
    """

    STATE = ("round", "exchanges")

    def __init__(self, roster: Roster, states: DeviceStates) -> None:
        super().__init__(roster.grid.run.run_id)
        self.roster, self.states = roster, states
        self.round = self.exchanges = 0
        self.refusal: InputError | None = None
        """Kept, since the app may catch it."""
        self._ids, self._replies = count(), dict[str, Message]()

    def get_node_ids(self) -> list[int]:
        return list(range(len(self.roster.samples)))

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        """Waits for the replies, so that no device's state is changed by two messages at once."""
        messages = list(messages)
        if any(each.metadata.message_type.startswith(MessageType.TRAIN) for each in messages):
            self.refusal = InputError(f"app: it sends train messages by itself. {OWN_LOOP}")
            raise self.refusal
        self.exchanges += 1
        for message in messages:
            set_message_id(message, str(next(self._ids)))
        answers = self._answers_to([m for m in messages if _device_of(m) in self.roster.node_of])
        for message in messages:
            answer = answers.get(message_id := message.metadata.message_id)
            if answer is None:
                self._replies[message_id] = no_answer(message, "no node answered")
            elif answer.has_error():
                self._replies[message_id] = Message(answer.error, reply_to=message)
            else:
                self.states.take_from_an_answer(_device_of(message), answer.content)
                self._replies[message_id] = Message(answer.content, reply_to=message)
        return [message.metadata.message_id for message in messages]

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        return [self._replies.pop(each) for each in message_ids if each in self._replies]

    def _answers_to(self, messages: list[Message]) -> dict[str, Message | None]:
        """By the ids of the app's messages."""
        grid, timeout_s = self.roster.grid, self.roster.settings.reply_timeout_s
        sent = {message.metadata.message_id: self._for_its_node(message) for message in messages}
        grid.push_messages(sent.values())
        timeout_s *= len(sent) if has_actors(grid) else 1  # They may have to take turns.
        answers = poll(grid, [each.metadata.message_id for each in sent.values()], timeout_s)
        return {own_id: answers.get(each.metadata.message_id) for own_id, each in sent.items()}

    def _for_its_node(self, message: Message) -> Message:
        """Its own type goes inside, since engines take a query to be the roster's."""
        device, kind = _device_of(message), message.metadata.message_type
        header = {"device": device, "round": self.round, "kind": kind, "number": self.exchanges}
        records = {**message.content, EXCHANGE: ConfigRecord(header)}  # type: ignore[arg-type]
        return message_for(device, records, MessageType.EVALUATE, self.roster, self.states)


def _device_of(message: Message) -> int:
    return message.metadata.dst_node_id
