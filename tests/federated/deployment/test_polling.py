"""Fetching replies from Flower's in-memory SuperLink state, with a fake clock."""

from types import SimpleNamespace

import numpy as np
import pytest
from flwr.app import Message, MessageType
from flwr.common.constant import NOOP_ACCOUNT_NAME, NOOP_FLWR_AID, SUPERLINK_NODE_ID
from flwr.server.superlink.linkstate import InMemoryLinkState
from flwr.supercore.constant import NOOP_FEDERATION_ID, TaskType
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects, get_object_tree
from flwr.supercore.object_store.in_memory_object_store import InMemoryObjectStore
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.federation import NoOpFederationManager
from flwr.superlink.servicer.runtime import runtime_handlers

from federated.deployment import flower, server_app, wire

pytestmark = pytest.mark.slow

REQUEST = wire.Request(b"nonce", b"job", 0, 1.0, np.zeros((1, 2), np.float32))
ARRAY_SPEC = wire.ArraySpec(REQUEST.weights.dtype, REQUEST.weights.shape)
CALL_SECONDS = 0.0066  # what a real SuperLink takes for one request


class InMemoryLink:
    """Calls Flower's handlers without HTTP. Node i sends [i, i] after `delay` seconds."""

    def __init__(self, monkeypatch, count, delay, faults=None):
        self.now, self._delay, self._faults = 0.0, delay, faults or {}
        self.state = state = InMemoryLinkState(NoOpFederationManager(), InMemoryObjectStore())
        state.federation_manager.linkstate = state
        ids = [state.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, b"%d" % i, 600) for i in range(count)]
        for node in ids:
            state.activate_node(node, 600)
        self.nodes = dict(enumerate(ids))
        self.run = state.create_run(
            "", "", "", {}, NOOP_FEDERATION_ID, None, NOOP_FLWR_AID, TaskType.SERVER_APP
        )
        (run,) = state.get_run(run_ids=[self.run])
        TaskIdentity.task_id, TaskIdentity.run_id, TaskIdentity.node_id = run.primary_task_id, self.run, 1
        flower.server._restrict_nodes_to_replies(state)
        monkeypatch.setattr(server_app, "time", SimpleNamespace(monotonic=lambda: self.now, sleep=self.sleep))
        calls = {
            "GetNodes": runtime_handlers.get_nodes,
            "PushMessages": runtime_handlers.push_messages,
            "PullMessages": runtime_handlers.pull_messages,
            "PushObject": runtime_handlers.push_object,
            "PullObject": runtime_handlers.pull_object,
            "ConfirmMessageReceived": runtime_handlers.confirm_message_received,
        }
        client = SimpleNamespace(**{name: self._call(handler) for name, handler in calls.items()})
        self.grid = flower.grid.PollingGrid(client, "token")
        self.grid.set_run(run)

    def _call(self, handler):
        def call(request):
            self.now += CALL_SECONDS
            return handler(request, self.state, SimpleNamespace(run_id=self.run))

        return call

    def sleep(self, seconds):
        self.now += seconds
        if self.now >= self._delay:
            self._delay = np.inf
            node_indices = {node: node_index for node_index, node in self.nodes.items()}
            for request in self.get_requests():
                self._reply(request, node_indices[request.metadata.dst_node_id])

    def get_requests(self):
        return [
            request for node in self.nodes.values() for request in self.state.get_messages(dst_node_id=node)
        ]

    def store(self, message):
        """Announce a node's message. Return whether it was accepted, its missing objects and the session."""
        message.metadata.__dict__["_message_id"] = message.object_id
        session = self.state.start_session(self.run)
        return *self.state.store_message_and_object_tree(message, get_object_tree(message), session), session

    def _reply(self, request, node_index):
        reply = Message(wire.pack_update(np.full((1, 2), node_index, np.float32)), reply_to=request)
        fault = self._faults.get(node_index)
        if fault == "offline":
            self.state.deactivate_node(self.nodes[node_index])
            return
        if fault == "corrupt":
            reply.content.deflate = lambda: b"RecordDict  2\0{]"
        _, missing, session = self.store(reply)
        objects = get_all_nested_objects(reply)
        for part in missing[1:] if fault == "half uploaded" else missing:
            self.state.store_object(self.run, session, part, objects[part].deflate())

    def get_replying_nodes(self):
        """Request updates, and return the nodes whose own update arrived."""
        answers = server_app.request_updates(self.grid, REQUEST, ARRAY_SPEC, self.nodes, 60)
        return [node for node, answer in answers.items() if np.array_equal(answer, [[node, node]])]


def test_request_updates_from_1000_slow_nodes_returns_all(monkeypatch):
    link = InMemoryLink(monkeypatch, 1000, delay=55)
    assert link.get_replying_nodes() == list(range(1000))
    assert link.now > 75  # so most were fetched after the deadline


def test_request_updates_reports_unconnected_node_as_offline(monkeypatch):
    link = InMemoryLink(monkeypatch, 1, delay=np.inf)
    link.nodes[1] = link.state.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, b"absent", 600)
    assert server_app.request_updates(link.grid, REQUEST, ARRAY_SPEC, link.nodes, 1) == {
        0: wire.TIMED_OUT,
        1: wire.OFFLINE,
    }


def test_request_updates_with_partial_or_corrupt_reply_keeps_others(monkeypatch):
    link = InMemoryLink(monkeypatch, 5, delay=10, faults={0: "half uploaded", 3: "corrupt"})
    assert link.get_replying_nodes() == [1, 2, 4]
    assert link.now == pytest.approx(60, abs=1)


def test_request_updates_on_disconnect_returns_before_deadline(monkeypatch):
    link = InMemoryLink(monkeypatch, 1, delay=10, faults={0: "offline"})
    assert server_app.request_updates(link.grid, REQUEST, ARRAY_SPEC, link.nodes, 60) == {0: wire.OFFLINE}
    assert link.now < 11


def test_request_updates_for_offline_node_queues_nothing(monkeypatch):
    link = InMemoryLink(monkeypatch, 1, delay=np.inf)
    link.state.deactivate_node(link.nodes[0])
    server_app.request_updates(link.grid, REQUEST, ARRAY_SPEC, link.nodes, 60)
    assert link.get_requests() == []


@pytest.mark.parametrize("restricted", [True, False])
@pytest.mark.parametrize("case", ["request to a node", "reply to a node", "reply for another node"])
def test_store_misaddressed_node_message_is_refused_only_by_our_patch(monkeypatch, case, restricted):
    """If Flower itself refuses these, `_restrict_nodes_to_replies` can be deleted."""
    if not restricted:
        monkeypatch.setattr(flower.server, "_restrict_nodes_to_replies", lambda state: None)
    link = InMemoryLink(monkeypatch, 2, delay=np.inf)
    first, second = link.nodes.values()
    link.grid.push_messages([Message(REQUEST.to_content(), first, MessageType.TRAIN)])
    (request,) = link.get_requests()
    message = Message(REQUEST.to_content(), reply_to=request)
    source, destination, request_id = {
        "request to a node": (second, first, ""),
        "reply to a node": (first, second, request.metadata.message_id),
        "reply for another node": (second, SUPERLINK_NODE_ID, request.metadata.message_id),
    }[case]
    vars(message.metadata).update(
        _src_node_id=source, _dst_node_id=destination, _reply_to_message_id=request_id
    )
    assert link.store(message)[0] is not restricted


def test_flower_grid_with_corrupt_reply_still_raises(monkeypatch):
    """If Flower's own grid stops failing here, review whether `PollingGrid` is still needed."""
    link = InMemoryLink(monkeypatch, 2, delay=0, faults={0: "corrupt"})
    requests = [Message(REQUEST.to_content(), node, MessageType.TRAIN) for node in link.nodes.values()]
    request_ids = link.grid.push_messages(requests)
    link.sleep(1)
    with pytest.raises(ValueError):
        flower.grid.HttpGrid.pull_messages(link.grid, request_ids)
