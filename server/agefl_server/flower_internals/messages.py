"""What a `Grid` or a node must do to Flower's messages."""

from flwr.app import Error, Message, RecordDict
from flwr.common.constant import SUPERLINK_NODE_ID, ErrorCode
from flwr.common.serde import recorddict_from_proto, recorddict_to_proto
from flwr.proto.recorddict_pb2 import RecordDict as ProtoRecordDict
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

__all__ = ["SUPERLINK_NODE_ID", "Run"]

_NO_ANSWER = (
    ErrorCode.NODE_UNAVAILABLE,
    ErrorCode.MESSAGE_UNAVAILABLE,
    ErrorCode.REPLY_MESSAGE_UNAVAILABLE,
)


def act_as(run_id: int, node_id: int = SUPERLINK_NODE_ID) -> None:
    """Give this process the identity without which Flower makes no `Message`."""
    TaskIdentity.run_id, TaskIdentity.task_id, TaskIdentity.node_id = run_id, 1, node_id


def set_message_id(message: Message, message_id: str) -> None:
    """Give a message its id, as a `Grid` must when it sends one."""
    message.metadata.__dict__["_message_id"] = message_id


def no_answer(message: Message, reason: str) -> Message:
    """The error that stands in for a reply which will not come."""
    return Message(Error(ErrorCode.NODE_UNAVAILABLE, reason), reply_to=message)


def app_failed(message: Message, reason: str) -> Message:
    """The reply of a node whose ClientApp could not be loaded, raised or crashed."""
    return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, reason), reply_to=message)


def is_no_answer(reply: Message) -> bool:
    """Whether a reply only says that its node could not be reached, so that a retry may help."""
    return reply.has_error() and reply.error.code in _NO_ANSWER


def to_bytes(records: RecordDict) -> bytes:
    """Records in the form in which Flower sends a context's state."""
    return recorddict_to_proto(records).SerializeToString(deterministic=True)


def from_bytes(content: bytes) -> RecordDict:
    """The inverse of `to_bytes`."""
    return recorddict_from_proto(ProtoRecordDict.FromString(content))
