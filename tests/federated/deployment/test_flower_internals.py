"""Each patch of Flower's internals must still take effect. test_polling.py covers the grid and link state."""

import sys
from pkgutil import resolve_name

import pytest
from fastapi.routing import iter_route_contexts
from flwr.proto.control_pb2 import ListNodesRequest
from flwr.supercore import telemetry
from flwr.superlink.cli.flower_superlink import _parse_superlink_lifespan_config
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.testclient import TestClient

from federated.deployment import flower

pytestmark = pytest.mark.slow


@pytest.fixture
def app(monkeypatch, tmp_path):
    monkeypatch.setenv("FLWR_HOME", str(tmp_path))
    monkeypatch.setattr(sys, "argv", ["flower-superlink", "--insecure", "--isolation", "process"])
    return flower.server._create_superlink_app(_parse_superlink_lifespan_config(), b"secret")


@pytest.mark.parametrize(("token", "status"), [("secret", 200), ("other", 401), (None, 401)])
def test_control_api_accepts_only_configured_secret(app, token, status):
    headers = {"content-type": "application/protobuf"} | (
        {"authorization": f"Bearer {token}"} if token else {}
    )
    content = ListNodesRequest().SerializeToString()
    response = TestClient(app).post("/v1/control/list-nodes", content=content, headers=headers)
    assert response.status_code == status


def test_served_link_state_restricts_nodes_to_replies(app):
    store_message = app.state.linkstate_factory.state().store_message_and_object_tree
    assert store_message.__module__ == flower.server.__name__


@pytest.mark.parametrize("prefix", [flower.server._POLL_PATH, *flower.server._UNARY_API_PREFIXES])
def test_patched_path_matches_a_route(app, prefix):
    assert any(route.path.startswith(prefix) for route in iter_route_contexts(app.routes))


def test_flower_middleware_still_uses_base_http_middleware(app):
    """Otherwise `inline_middleware` saves nothing, and can be deleted."""
    layers = [layer.args[0] for layer in app.user_middleware if layer.cls is flower.server.inline_middleware]
    assert any(issubclass(layer.cls, BaseHTTPMiddleware) for layer in layers)


@pytest.mark.parametrize("enabled", [True, False])
def test_telemetry_constant_controls_whether_flower_sends_events(monkeypatch, tmp_path, enabled):
    requests = []

    def record_request(request, **options):
        requests.append(request)
        raise telemetry.urllib.error.URLError("not sent")

    monkeypatch.setenv("FLWR_HOME", str(tmp_path))
    monkeypatch.setattr(telemetry.urllib.request, "urlopen", record_request)
    monkeypatch.setattr(telemetry, "FLWR_TELEMETRY_ENABLED", "1")
    monkeypatch.setattr("flwr.simulation.run_simulation", lambda: None)
    if not enabled:
        flower.run_simulation()
    telemetry.create_event(telemetry.EventType.PING, None)
    assert len(requests) == enabled


def test_supernode_entry_point_resolves():
    assert callable(resolve_name(flower.SUPERNODE_ENTRY_POINT))
