"""`serve` and `watch` as real processes, which are killed or terminated under load."""

import json
import shutil
import socket
import ssl
import subprocess
import sys
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from standardwebhooks import Webhook

from chatcore.streaming.deduplication import MAX_RECENT_MESSAGES
from groomwatch.service.reviewed_corpus import read_reviewed_corpus
from groomwatch.web.middleware import MAX_BODY_BYTES

pytestmark = pytest.mark.slow

SENDER_COUNT = 4
BATCH_SIZE = 10
SIGTERM_EXIT_CODE = 143


@pytest.fixture
def webhook_receiver():
    """The URL of a receiver that fails each event's first attempt, and the requests that it accepted."""
    accepted_requests, attempted_ids = [], set()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            size, event_id = int(self.headers["content-length"]), self.headers["webhook-id"]
            body = self.rfile.read(size)
            if event_id in attempted_ids and len(body) == size:  # A killed sender leaves a partial body.
                accepted_requests.append((body, dict(self.headers)))
            self.send_response(204 if event_id in attempted_ids else 503)
            attempted_ids.add(event_id)
            self.end_headers()

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/hook", accepted_requests
        server.shutdown()


class Sender:
    """A backend that posts its records in order, and resumes after the last acknowledged batch."""

    def __init__(self, records):
        self._pending_records, self.acknowledged_records, self.warned_ids = records, [], []

    def send_until_disconnected(self, client):
        while batch := self._pending_records[:BATCH_SIZE]:
            try:
                result = client.post("/v1/messages", json=batch).raise_for_status().json()
            except httpx.TransportError:
                return
            del self._pending_records[:BATCH_SIZE]
            self.acknowledged_records += batch
            self.warned_ids += [warning["conversation"] for warning in result["warnings"]]


def list_acknowledged_records(senders):
    return [record for sender in senders for record in sender.acknowledged_records]


def send_with_kills(start_server, senders, record_count, wait_until):
    """Send every record, killing the server twice on the way. Return the last server and its client."""
    for kill_count in (0.3 * record_count, 0.7 * record_count, None):
        server, client = start_server()
        acknowledged = list_acknowledged_records(senders)
        assert client.post("/v1/messages", json=acknowledged).json()["duplicates"] == len(acknowledged)
        with ThreadPoolExecutor() as pool:
            futures = [pool.submit(sender.send_until_disconnected, client) for sender in senders]
            if kill_count:
                wait_until(lambda count=kill_count: len(list_acknowledged_records(senders)) > count)
                server.kill()
                server.wait()
        for future in futures:
            future.result()
        assert (len(list_acknowledged_records(senders)) < record_count) == bool(kill_count)
    return server, client


def test_serve_killed_under_load_loses_nothing_and_warns_once(
    spawn_server,
    get_trained_model,
    records,
    predict_latencies,
    database,
    webhook_receiver,
    wait_until,
    tmp_path,
):
    url, webhook_requests = webhook_receiver
    options = [
        "--model",
        get_trained_model(),
        "--webhook",
        url,
        *(["--database", database] if database else []),
    ]
    conversation_ids = sorted({record["conversation"] for record in records})
    senders = [
        Sender(
            [record for record in records if record["conversation"] in conversation_ids[index::SENDER_COUNT]]
        )
        for index in range(SENDER_COUNT)
    ]
    server, client = send_with_kills(lambda: spawn_server(*options), senders, len(records), wait_until)

    expected = predict_latencies(get_trained_model(), records)
    assert expected
    warnings = client.get("/v1/warnings").json()
    assert {warning["conversation"]: warning["message"] for warning in warnings} == expected
    warned_ids = [conversation_id for sender in senders for conversation_id in sender.warned_ids]
    assert len(set(warned_ids)) == len(warned_ids)
    assert client.get("/v1/stats").json()["totals"]["messages"] == len(records)

    verdicts = [{"conversation": conversation_ids[0], "verdict": "cleared", "note": "marmalade"}]
    client.post("/v1/verdicts", json=verdicts).raise_for_status()
    unreviewed_count = sum(entry["messages"] for entry in client.get("/v1/queue?limit=1000").json())
    reviewed_count = len(read_reviewed_corpus(tmp_path / "store", database)[0].nonempty_messages)
    assert unreviewed_count + reviewed_count == sum(bool(record["text"]) for record in records)

    wait_until(lambda: "groomwatch_outbox_events 0.0" in client.get("/metrics").text)
    verifier = Webhook((tmp_path / "store/webhook-secret").read_text().strip())
    events = {headers["webhook-id"]: verifier.verify(body, headers) for body, headers in webhook_requests}
    payloads = defaultdict(list)
    for event in events.values():
        payloads[event["type"]].append(event["data"])
    assert sorted((data["conversation"], data["message"]) for data in payloads["warning"]) == sorted(
        expected.items()
    )
    assert [data["verdict"] for data in payloads["verdict"]] == ["cleared"]
    assert len(payloads["queued"]) == client.get("/v1/stats").json()["totals"]["queued"] > 0
    assert "marmalade" not in str(webhook_requests)

    server.terminate()
    assert server.wait(60) == SIGTERM_EXIT_CODE
    log = (tmp_path / "log").read_text()
    assert [text for text in ("Traceback", "failed:", conversation_ids[0]) if text in log] == []


def test_serve_with_tls_returns_413_during_upload(spawn_server, tmp_path):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True)
    ssl_context = ssl.create_default_context(cafile=certificate)
    _, client = spawn_server("--tls-cert", certificate, "--tls-key", key, verify=ssl_context)
    assert client.base_url.scheme == "https"
    assert client.get("/v1/queue").json() == []
    assert client.post("/v1/messages", content=b" " * (MAX_BODY_BYTES + 1)).status_code == 413


@pytest.fixture(scope="module")
def resumed_watch(cli, get_trained_model, records, tmp_path_factory):
    """The state directory and output lines of a `watch` that was killed, and then given all of `records`."""
    lines, state_directory = format_jsonl(records), tmp_path_factory.mktemp("watch") / "state"
    arguments = ["watch", get_trained_model(), "--state", state_directory]
    command = [sys.executable, "-c", "from groomwatch.cli import main; main()", *arguments]
    with subprocess.Popen(command, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(format_jsonl(records[: len(records) // 2]))
        process.stdin.flush()
        output_lines = [process.stdout.readline()]
        process.kill()
        output_lines += process.stdout.readlines()
    return state_directory, output_lines + cli(*arguments, input=lines).stdout.splitlines(keepends=True)


@pytest.fixture
def state_directory(resumed_watch, tmp_path):
    """A copy of the state of `resumed_watch`."""
    return shutil.copytree(resumed_watch[0], tmp_path / "state")


def format_jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def test_watch_resumed_after_kill_warns_as_predict_does(
    resumed_watch, get_trained_model, records, predict_latencies
):
    # A kill directly after a warning is written may repeat that line.
    warnings = map(json.loads, set(resumed_watch[1]))
    expected = predict_latencies(get_trained_model(), records)
    assert sorted((warning["conversation"], warning["message"]) for warning in warnings) == sorted(
        expected.items()
    )


def test_watch_state_with_replayed_input_warns_of_nothing(cli, get_trained_model, records, state_directory):
    result = cli("watch", get_trained_model(), "--state", state_directory, input=format_jsonl(records))
    assert result.stdout == ""
    assert f"Redeliveries ignored: {len(records):,}." in result.stderr


def test_watch_state_holds_no_message_text(records, state_directory):
    content = b"".join(file.read_bytes() for file in state_directory.iterdir())
    assert max((record["text"] for record in records), key=len).encode() not in content


def test_watch_state_expires_idle_conversations(cli, get_trained_model, records, state_directory):
    options = ["--state", state_directory, "--idle-days", 1e-9]
    result = cli("watch", get_trained_model(), *options, input=format_jsonl(records[:1]))
    assert "Conversations forgotten: 150." in result.stderr


def test_serve_stalled_uploads_block_neither_others_nor_sigterm(spawn_server):
    server, client = spawn_server()
    headers = f"Host: x\r\nAuthorization: {client.headers['authorization']}\r\nFile-Name: chats.csv"
    with ExitStack() as stack:
        connections = []
        for path in ("/v1/messages", "/v1/messages", "/v1/imports", "/v1/desk/claim"):
            connection = stack.enter_context(
                socket.create_connection(("127.0.0.1", client.base_url.port), 60)
            )
            connection.sendall(
                f"POST {path} HTTP/1.1\r\n{headers}\r\nContent-Length: {MAX_BODY_BYTES}\r\n\r\n[".encode()
            )
            connections.append(connection)
        assert client.post("/v1/messages", json=[]).status_code == 200
        server.terminate()
        assert [connection.recv(12) for connection in connections] == [b"HTTP/1.1 408"] * 4
        assert server.wait(60) == SIGTERM_EXIT_CODE


def test_watch_state_replay_beyond_memory_limit_changes_nothing(cli, get_trained_model, tmp_path):
    record = {"conversation": "demo-1", "author": "ada", "text": "Lunch?"}
    lines = format_jsonl(record | {"id": number} for number in range(MAX_RECENT_MESSAGES + 1))
    cli("watch", get_trained_model(), "--state", tmp_path / "state", input=lines)
    edit = json.dumps(record | {"id": 0, "text": "Dinner?"})
    summary = cli("watch", get_trained_model(), "--state", tmp_path / "state", input=lines + edit).stderr
    assert f"Redeliveries ignored: {MAX_RECENT_MESSAGES + 1:,}." in summary
