"""The SuperLink's request limits and authentication, and its child processes' environment."""

import json
import os
import socket
import ssl
import subprocess
import sys

import httpx
import pytest

from chatcore.errors import InputError
from federated.deployment import party_directories, superlink
from federated.deployment.processes import LOOPBACK, find_free_port, start_child

pytestmark = pytest.mark.slow


def test_import_leaves_environment_unchanged():
    code = """
import os
import threadpoolctl  # it sets KMP_DUPLICATE_LIB_OK for any program that uses it, as scikit-learn does
before = dict(os.environ)
import federated.deployment.runner, federated.deployment.supernode
assert os.environ == before
"""
    minimal_environment = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    subprocess.run([sys.executable, "-c", code], check=True, env=minimal_environment)


def test_child_process_has_no_proxy_or_telemetry(tmp_path, monkeypatch, child_entry_points):
    monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{find_free_port()}")
    monkeypatch.setenv("FLWR_TELEMETRY_ENABLED", "1")
    with start_child(
        "child_entry_points:print_network_settings", home_directory=tmp_path, log_path=tmp_path / "log"
    ) as process:
        process.wait()
    assert json.loads((tmp_path / "log").read_text()) == {"proxies": {}, "telemetry": "0"}


@pytest.fixture(scope="module")
def link(tmp_path_factory):
    """It listens on an address that its certificate does not name, and the environment names a dead proxy."""
    directory = tmp_path_factory.mktemp("server")
    party_directories.create_certificate(directory, ["chat.example"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("https_proxy", f"http://127.0.0.1:{find_free_port()}")
        patch.setenv("no_proxy", "")
        with superlink.start_superlink(directory, "127.0.0.2", find_free_port()) as link:
            yield link


def create_tls_context(link):
    tls = ssl.create_default_context(cadata=link.certificate.decode())
    tls.check_hostname = False
    return tls


@pytest.mark.deploy
def test_superlink_on_address_outside_certificate_starts(link):
    assert link.get_online_node_ids() == set()


@pytest.mark.deploy
@pytest.mark.parametrize(
    ("header", "status"),
    [(f"Content-Length: {superlink.MAX_REQUEST_BYTES + 1}", b"413"), ("Transfer-Encoding: chunked", b"411")],
)
def test_superlink_rejects_oversized_request_before_body(link, header, status):
    host, port = link.address.split(":")
    with create_tls_context(link).wrap_socket(socket.create_connection((host, int(port)), 60)) as connection:
        connection.sendall(f"POST /v1/fleet/push-object HTTP/1.1\r\nHost: x\r\n{header}\r\n\r\n".encode())
        assert connection.recv(100).split()[1] == status


@pytest.mark.deploy
def test_size_limit_allows_array_chunk_and_authenticated_request(link):
    auth_headers = {"Authorization": f"Bearer {link.secret.decode()}"}
    with httpx.Client(verify=create_tls_context(link), trust_env=False, timeout=60) as client:
        for size, headers in [(5 * 2**20 + 1000, {}), (superlink.MAX_REQUEST_BYTES + 1, auth_headers)]:
            reply = client.post(f"https://{link.address}/nowhere", content=bytes(size), headers=headers)
            assert reply.status_code == 404


@pytest.mark.deploy
def test_superlink_with_unauthenticated_control_api_raises(tmp_path, monkeypatch, child_entry_points):
    monkeypatch.setattr(
        superlink, "start_child", lambda _, *a, **k: start_child("child_entry_points:open_superlink", *a, **k)
    )
    party_directories.create_certificate(tmp_path, [])
    with (
        pytest.raises(InputError, match="did not refuse a Control call"),
        superlink.start_superlink(tmp_path, LOOPBACK, find_free_port()),
    ):
        pass


def test_child_process_on_system_exit_returns_its_code(tmp_path):
    log_path = tmp_path / "log"
    with start_child("zipfile:main", "--unknown", home_directory=tmp_path, log_path=log_path) as process:
        assert process.wait() == 2  # argparse's usage error
