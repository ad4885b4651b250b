"""Construction of Flower messages."""

from flwr.app import Error, Message
from flwr.common.constant import ErrorCode


def build_error_reply(request: Message, reason: str) -> Message:
    return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, reason), reply_to=request)
