"""Proxy variables that httpx cannot parse must not stop a server or a node."""

import httpx
import pytest

from federated.deployment import flower, party_directories
from federated.deployment.processes import LOOPBACK, find_free_port
from federated.deployment.superlink import start_superlink

pytestmark = pytest.mark.slow


@pytest.fixture(params=["ALL_PROXY", "NO_PROXY"])
def proxy_variable(request, monkeypatch):
    values = {"ALL_PROXY": f"socks5://{LOOPBACK}:{find_free_port()}", "NO_PROXY": "[::1]"}
    for name in values:
        monkeypatch.delenv(name.lower(), raising=False)
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv(request.param, values[request.param])


def test_node_with_proxy_variable_connects_directly(proxy_variable):
    with pytest.raises(httpx.ConnectError):  # Nothing listens on this port.
        flower.SuperNode(f"{LOOPBACK}:{find_free_port()}", b"secret").acquire_task()


@pytest.mark.deploy
def test_server_with_proxy_variable_runs_app(proxy_variable, tmp_path):
    app, node_ids = flower.ServerApp(), []

    @app.main()
    def list_nodes(grid, _context):
        node_ids.append(list(grid.get_node_ids()))

    party_directories.create_certificate(tmp_path, [])
    with start_superlink(tmp_path, LOOPBACK, find_free_port()) as link:
        link.run(app)
    assert node_ids == [[]]
