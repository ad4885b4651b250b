"""Backs up a running store, and restores it."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from fastapi.testclient import TestClient
from sqlalchemy import select

from groomwatch.database.repositories import daily_counts, messages, models
from groomwatch.database.schema import metadata
from groomwatch.database.store import Store, connect_without_lock
from groomwatch.service.backup import back_up_store
from groomwatch.service.service import Service
from groomwatch.web.app import create_app

MESSAGE = {"id": 1, "conversation": "demo-1", "author": "ada", "text": "Keep it secret \uffff", "age": 30}

sqlite_only = pytest.mark.parametrize("database", [None])


def read_tables(directory, database=None):
    with connect_without_lock(directory, database) as connection:
        return {
            name: sorted(map(repr, connection.execute(select(table))))
            for name, table in metadata.tables.items()
        }


@pytest.fixture
def client(start_service):
    client = start_service(webhook="https://hooks.invalid/")
    client.post_messages([MESSAGE, MESSAGE | {"conversation": "demo-2"}])
    client.get_queue()
    client.post_verdict("demo-1", "confirmed", note="Escalated")
    return client


@pytest.fixture
def model_directory(client, get_trained_model):
    """The directory of the store's promoted model."""
    directory = shutil.copytree(get_trained_model(), client.service.store.models_directory / "model-1")
    with client.service.store.begin_transaction() as connection:
        models.insert_model(connection, "model-1", "ann", {"alert_rate": 0.01}, ["ada"])
        models.mark_promoted(connection, "model-1", "ann")
    return directory


def test_backup_has_every_row_and_the_webhook_secret(client, cli, database, tmp_path):
    store, backup = tmp_path / "store", tmp_path / "backup"
    cli("backup", store, "-o", backup, *(["--database", database] if database else []))
    assert read_tables(backup) == read_tables(store, database)
    assert (backup / "webhook-secret").read_text() == (store / "webhook-secret").read_text()
    assert [path for path in (backup, *backup.rglob("*")) if path.stat().st_mode & 0o077] == []


def test_restored_backup_serves_with_same_token_model_and_verdicts(
    client, model_directory, database, tmp_path
):
    expected = client.request_json("GET", "/v1/desk/verdicts")
    back_up_store(tmp_path / "store", tmp_path / "backup", database)
    shutil.rmtree(model_directory)
    with Service(tmp_path / "backup", signals=False, allow_demo=True) as service:
        restored = TestClient(create_app(service), headers=client.headers)
        assert restored.get("/v1/desk/verdicts").json() == expected
        assert restored.get("/v1/desk").json()["model"] == "model-1"
        result = restored.post("/v1/messages", json=[MESSAGE, MESSAGE | {"id": 2}]).json()
        assert (result["accepted"], result["duplicates"]) == (1, 1)


def test_backup_during_ingestion_is_consistent(client, database, tmp_path):
    is_done = threading.Event()

    def post_until_done():
        message_id = 1
        while not is_done.is_set():
            client.post_messages([MESSAGE | {"id": (message_id := message_id + 1)}])

    with ThreadPoolExecutor(1) as pool:
        posting = pool.submit(post_until_done)
        try:
            back_up_store(tmp_path / "store", tmp_path / "backup", database)
        finally:
            is_done.set()
        posting.result()
    with closing(Store(tmp_path / "backup")) as store, store.connect() as connection:
        assert messages.count_messages(connection) == daily_counts.sum_counts(connection)["messages"]


@sqlite_only
@pytest.mark.servers
def test_backup_into_postgres_keeps_rows_and_reuses_no_id(client, create_postgres_database, cli, tmp_path):
    url = create_postgres_database()
    client.post_messages([MESSAGE | {"conversation": "demo-3", "author": "cy"}])
    erased_verdict_id = client.post_verdict("demo-3", "cleared")
    client.request_json("DELETE", "/v1/authors/cy")
    cli("backup", tmp_path / "store", "-o", tmp_path / "restored", "--output-database", url)
    assert read_tables(tmp_path / "restored", url) == read_tables(tmp_path / "store")
    back_up_store(tmp_path / "restored", tmp_path / "copy", url)
    for directory, database in ((tmp_path / "restored", url), (tmp_path / "copy", None)):
        with Service(directory, database=database, signals=False) as service:
            verdict = {"conversation": "demo-2", "verdict": "cleared"}
            assert service.verdicts.add_verdicts([verdict], "ann") == [erased_verdict_id + 1]
    result = cli("backup", tmp_path / "store", "-o", tmp_path / "again", "--output-database", url, code=2)
    assert "already holds a store" in result.output


@sqlite_only
@pytest.mark.parametrize(
    ("store", "output", "expected"),
    [
        ("store", ".", "is not empty"),
        ("store", "store/copy", "inside the store"),
        ("typo", "copy", "not a store"),
    ],
)
def test_backup_with_invalid_path_is_rejected(start_service, cli, tmp_path, store, output, expected):
    start_service()
    assert expected in cli("backup", tmp_path / store, "-o", tmp_path / output, code=2).output
    assert [path.name for path in tmp_path.iterdir()] == ["store"]


@sqlite_only
def test_backup_with_incomplete_model_writes_nothing(model_directory, cli, tmp_path):
    max(model_directory.iterdir()).unlink()
    assert "is damaged" in cli("backup", tmp_path / "store", "-o", tmp_path / "backup", code=2).output
    assert [path.name for path in tmp_path.iterdir()] == ["store"]
