"""A real Synapse on loopback, with no federation, key servers or statistics. `.ci/servers` installs it."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest

pytestmark = pytest.mark.servers

SYNAPSE_PYTHON = (
    Path(os.environ.get("SYNAPSE_VENV", Path(__file__).parents[3] / ".venv-synapse")) / "bin/python"
)


def build_synapse_config(directory, port, module_config):
    listener = {
        "port": port,
        "bind_addresses": ["127.0.0.1"],
        "type": "http",
        "resources": [{"names": ["client"]}],
    }
    return {
        "server_name": "localhost",
        "listeners": [listener],
        "report_stats": False,
        "federation_domain_whitelist": [],
        "send_federation": False,
        "trusted_key_servers": [],
        "database": {"name": "sqlite3", "args": {"database": ":memory:"}},
        "media_store_path": str(directory / "media"),
        "signing_key_path": str(directory / "signing.key"),
        "macaroon_secret_key": "for this test only",
        "enable_registration": True,
        "enable_registration_without_verification": True,
        "rc_message": {"per_second": 1000, "burst_count": 1000},
        "bcrypt_rounds": 4,
        "modules": [{"module": "synapse_http_antispam.HTTPAntispam", "config": module_config}],
    }


@contextmanager
def run_synapse(directory, config, log_file):
    """Yield the Synapse process, and kill it afterwards."""
    config_file = directory / "homeserver.yaml"
    config_file.write_text(json.dumps(config))
    command = [SYNAPSE_PYTHON, "-m", "synapse.app.homeserver", "-c", config_file]
    environment = {"PATH": os.environ["PATH"]}  # Without proxy variables.
    with (
        log_file.open("w") as output,
        subprocess.Popen(command, cwd=directory, env=environment, stderr=output) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


class MatrixClient(httpx.Client):
    def __init__(self, port):
        super().__init__(base_url=f"http://127.0.0.1:{port}/_matrix/client", timeout=30, trust_env=False)

    def is_server_ready(self):
        with suppress(httpx.TransportError):
            return self.get("/versions").is_success

    def register_and_create_room(self, username):
        account = {"username": username, "password": "for this test only", "auth": {"type": "m.login.dummy"}}
        access_token = self.post("/v3/register", json=account).raise_for_status().json()["access_token"]
        self.headers["Authorization"] = f"Bearer {access_token}"
        self.room_id = self.post("/v3/createRoom", json={}).raise_for_status().json()["room_id"]

    def send_message(self, text, **fields):
        """Return the event's id. A blocked message raises an exception."""
        content = {"msgtype": "m.text", "body": text, **fields}
        response = self.post(f"/v3/rooms/{self.room_id}/send/m.room.message", json=content)
        return response.raise_for_status().json()["event_id"]


@pytest.fixture
def service(spawn_server):
    """The `groomwatch serve` process, and an admin's client."""
    return spawn_server()


@pytest.fixture
def matrix(service, cli, find_free_port, wait_until, tmp_path):
    """A client of a Synapse that forwards to `service` and logs to synapse.log, with a room of "ada"."""
    _, client = service
    module_config = {
        "base_url": str(client.base_url.join("/v1/matrix")),
        "authorization": cli("token", tmp_path / "store", "synapse", "--role", "backend").stdout.strip(),
        "do_ping": True,
        "enabled_callbacks": ["check_event_for_spam"],
        "async": {"check_event_for_spam": True},
    }
    port, log_file = find_free_port(), tmp_path / "synapse.log"
    config = build_synapse_config(tmp_path, port, module_config)
    with run_synapse(tmp_path, config, log_file) as process, MatrixClient(port) as matrix:
        wait_until(lambda: process.poll() is not None or matrix.is_server_ready())
        assert process.poll() is None, log_file.read_text()
        matrix.register_and_create_room("ada")
        yield matrix


def test_synapse_with_any_service_state_forwards_and_never_blocks(service, matrix, cli, wait_until, tmp_path):
    """One test takes the service from running to suspended, unauthorized and dead: Synapse starts slowly."""
    (server, client), log_file = service, tmp_path / "synapse.log"
    event_id = matrix.send_message("Lunch at noon?")
    edit = {
        "m.new_content": {"msgtype": "m.text", "body": "Lunch at one?"},
        "m.relates_to": {"rel_type": "m.replace", "event_id": event_id},
    }
    # A suspended service never responds, and Synapse's own timeout is longer than this client's.
    server.send_signal(signal.SIGSTOP)
    try:
        matrix.send_message("* Lunch at one?", **edit)
    finally:
        server.send_signal(signal.SIGCONT)
    wait_until(lambda: "groomwatch_messages_accepted_total 2.0" in client.get("/metrics").text)
    (entry,) = client.get("/v1/queue").json()
    assert (entry["conversation"], entry["messages"]) == (matrix.room_id, 2)
    assert entry["first_time"]
    assert [participant["id"] for participant in entry["participants"]] == ["@ada:localhost"]
    wait_until(lambda: "Successfully pinged" in log_file.read_text())

    cli("token", tmp_path / "store", "synapse", "--revoke")
    assert matrix.send_message("The token is revoked.")
    wait_until(lambda: 'status="401"' in client.get("/metrics").text)
    server.kill()
    assert matrix.send_message("The service is down.")
    wait_until(lambda: log_file.read_text().count("Error in async callback") >= 2)
    assert "The token is revoked." not in log_file.read_text()
    assert "The service is down." not in log_file.read_text()
