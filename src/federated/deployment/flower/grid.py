"""The grid through which the ServerApp sends requests and polls for replies."""

from collections.abc import Iterable

import httpx
from flwr.app import Error, Message
from flwr.common.constant import ErrorCode
from flwr.proto.message_pb2 import ObjectTree
from flwr.proto.recorddict_pb2 import StringList
from flwr.proto.runtime_pb2 import PullAppMessagesRequest
from flwr.supercore.inflatable.inflatable_protobuf_utils import (
    make_confirm_message_received_fn_protobuf,
    make_pull_object_fn_protobuf,
)
from flwr.supercore.inflatable.inflatable_utils import (
    pull_and_inflate_object_from_tree,
)
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.superlink.grid import HttpGrid


class PollingGrid(HttpGrid):
    """A grid on which no node can delay another's reply, and which reports offline nodes.

    Flower's `pull_messages` blocks while a reply is partly uploaded, loses all replies if one is corrupt, and
    returns nothing for a request whose node is offline.
    """

    def __init__(self, client: RuntimeHttpClient, token: str) -> None:
        super().__init__(token=token)
        self._client = client
        self._requests: dict[str, Message] = {}  # Unanswered requests, by message ID.

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        """Return each request's id, or "" if its node is offline.

        Such a request is not queued: the node would spend its budget on it after the round has ended.
        """
        messages, online_nodes = list(messages), set(self.get_node_ids())
        deliverable = [message for message in messages if message.metadata.dst_node_id in online_nodes]
        # Flower returns no ids if the batch is too large, which must not be mistaken for offline nodes.
        sent = dict(zip(map(id, deliverable), super().push_messages(deliverable), strict=True))
        message_ids = [sent.get(id(message), "") for message in messages]
        self._requests.update(zip(message_ids, messages, strict=True))
        return message_ids

    def pull_messages(self, reply_to_message_ids: Iterable[str]) -> list[Message]:  # type: ignore[override]
        """Return at most one reply for each request, and an error reply if its node has gone offline.

        Incomplete replies are left for the next call, and corrupt ones are dropped.
        """
        self._requests = {request_id: self._requests[request_id] for request_id in reply_to_message_ids}
        online_nodes = set(self.get_node_ids())  # read first, so that a node's last reply is not missed
        query = PullAppMessagesRequest(reply_to_message_ids=StringList(vals=self._requests))
        response = self._runtime_client.PullMessages(query)
        replies: dict[str, Message] = {}
        for header, tree in zip(response.messages_list, response.message_object_trees, strict=True):
            try:
                reply = self._fetch_message(tree)
            except httpx.TransportError:
                raise
            except Exception:
                continue
            # The SuperLink has checked the sender against the header's request id, but not the body's.
            if reply.metadata.reply_to_message_id == header.metadata.reply_to_message_id:
                replies.setdefault(header.metadata.reply_to_message_id, reply)
        for request_id, request in self._requests.items():
            if request_id not in replies and request.metadata.dst_node_id not in online_nodes:
                replies[request_id] = Message(Error(ErrorCode.NODE_UNAVAILABLE), reply_to=request)
        return list(replies.values())

    def _fetch_message(self, tree: ObjectTree) -> Message:
        client, run = self._runtime_client, self.run.run_id
        return pull_and_inflate_object_from_tree(
            tree,
            make_pull_object_fn_protobuf(client.PullObject, self.node, run),
            make_confirm_message_received_fn_protobuf(client.ConfirmMessageReceived, self.node, run),
            return_type=Message,
            max_tries_per_object=1,
        )
