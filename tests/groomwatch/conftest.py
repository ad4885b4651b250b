"""Fixtures that run the service, in this process or in another, on SQLite and on PostgreSQL."""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack
from pathlib import Path

import httpx
import numpy as np
import pytest
from fastapi.testclient import TestClient

import groomwatch
from chatcore.detection.warning_rule import compute_warning_latencies
from groomwatch.service.service import Service
from groomwatch.service.tokens import TokenRegistry
from groomwatch.web.app import create_app


@pytest.fixture(scope="session")
def find_free_port():
    def find_port():
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return probe.getsockname()[1]

    return find_port


@pytest.fixture(scope="session")
def wait_until():
    def poll_condition(condition, timeout_seconds=120):
        deadline = time.monotonic() + timeout_seconds
        while not (result := condition()):
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return result

    return poll_condition


@pytest.fixture(scope="session")
def postgres(find_free_port):
    """The URL of a temporary server on loopback. PostgreSQL refuses to run as root."""
    bin_directory = (
        Path(shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))).resolve().parent
    )
    user, port = "postgres" if os.geteuid() == 0 else None, find_free_port()
    with tempfile.TemporaryDirectory() as directory:
        if user:
            shutil.chown(directory, user)

        def run_program(program, *args):
            command = [bin_directory / program, "-D", f"{directory}/data", *args]
            subprocess.run(command, user=user, cwd=directory, check=True, stdout=subprocess.DEVNULL)

        run_program("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync")
        run_program(
            "pg_ctl", "start", "-l", f"{directory}/log", "-o", f"-h 127.0.0.1 -p {port} -k {directory} -F"
        )
        yield f"postgresql://postgres@127.0.0.1:{port}"
        run_program("pg_ctl", "stop", "-m", "immediate")


@pytest.fixture(scope="session")
def create_postgres_database(postgres):
    """Return a function that creates an empty database, and returns its URL."""
    import psycopg

    def create_database():
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(postgres, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{postgres}/{name}"

    return create_database


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.servers)])
def database(request):
    """The value of `--database`: None for SQLite, or the URL of an empty PostgreSQL database."""
    return None if request.param == "sqlite" else request.getfixturevalue("create_postgres_database")()


@pytest.fixture(scope="session")
def get_trained_model(tmp_path_factory, train_data):
    """Return a function that trains a `pan12` preset once, and returns the model's directory."""
    directory = tmp_path_factory.mktemp("models")

    def get_model_directory(preset="tuned"):
        if not (directory / preset).exists():
            corpus, labels = train_data
            groomwatch.train(corpus, authors=labels, family="pan12", preset=preset).save(directory / preset)
        return directory / preset

    return get_model_directory


@pytest.fixture(scope="session")
def records(test_data):
    """The demo's messages, interleaved in order of arrival."""
    corpus = test_data[0]
    messages = [
        {
            "id": f"m{line}",
            "conversation": corpus.conversations[conversation],
            "author": corpus.authors[author],
            "text": text,
        }
        for conversation, author, line, text in zip(
            corpus.conversation, corpus.author, corpus.line, corpus.text, strict=True
        )
    ]
    return sorted(messages, key=lambda record: int(record["id"][1:]))


@pytest.fixture(scope="session")
def predict_latencies():
    """Return a function that maps each warned conversation to the message at which `predict` warns."""

    def predict(model_directory, records, **options):
        corpus, model = groomwatch.read(records), groomwatch.load(model_directory, **options)
        thresholds, run = model.info.thresholds, model.predict(corpus, task="early")
        scores = np.concatenate([run.windows[name] for name in corpus.conversations])
        latencies = compute_warning_latencies(
            scores, corpus.nonempty_messages.offsets, thresholds.window, thresholds.skepticism
        )
        return {
            name: int(latency)
            for name, latency in zip(corpus.conversations, latencies, strict=True)
            if latency
        }

    return predict


class ServiceClient(TestClient):
    """A client with an admin's token. Background tasks run only inside a `with` block."""

    def __init__(self, service):
        self.service = service
        super().__init__(create_app(service), headers=self.get_role_headers("admin"))

    def get_role_headers(self, role):
        name = f"{role}-{len(self.service.tokens.load_callers())}"
        return {"Authorization": f"Bearer {self.service.tokens.issue_token(name, role)}"}

    def request_json(self, method, path, body=None):
        response = self.request(method, path, json=body)
        assert response.status_code == 200, response.text
        return response.json()

    def post_messages(self, records):
        return self.request_json("POST", "/v1/messages", records)

    def post_verdict(self, conversation, verdict, **fields):
        body = [{"conversation": conversation, "verdict": verdict, **fields}]
        return self.request_json("POST", "/v1/verdicts", body)["ids"][0]

    def get_queue(self, limit=1000):
        return {
            entry["conversation"]: entry for entry in self.request_json("GET", f"/v1/queue?limit={limit}")
        }


@pytest.fixture
def start_service(tmp_path, database, shared_signal_finder):
    """Return a function that starts or restarts the service in this process, and returns its client."""
    with ExitStack() as stack:

        def restart_service(model=None, **options):
            stack.close()
            options = {"signals": False, "database": database} | options
            return ServiceClient(stack.enter_context(Service(tmp_path / "store", model, **options)))

        yield restart_service


@pytest.fixture
def spawn_server(tmp_path, wait_until):
    """Return a function that runs `groomwatch serve`, and returns the process and an admin's client."""
    store, log = tmp_path / "store", tmp_path / "log"
    with ExitStack() as stack:

        def spawn_process(*args, **client_options):
            token = TokenRegistry(store).issue_token(uuid.uuid4().hex, "admin")
            main = "from groomwatch.cli import main; main()"
            command = [sys.executable, "-c", main, "serve", store, "--port", "0", "--no-signals", *args]
            with log.open("w") as output:
                server = subprocess.Popen(command, stdout=output, stderr=output)
            stack.callback(server.wait)
            stack.callback(server.kill)
            wait_until(lambda: "Serving on" in log.read_text() or server.poll() is not None)
            url = re.search(r"Serving on (\S+)\.", log.read_text())
            assert url, log.read_text()
            headers = {"Authorization": f"Bearer {token}"}
            client = httpx.Client(
                base_url=url[1], headers=headers, timeout=120, trust_env=False, **client_options
            )
            return server, stack.enter_context(client)

        yield spawn_process
