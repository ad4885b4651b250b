"""Opening, locking and migrating a store, and its behaviour on a full disk."""

import lzma
import sqlite3
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from chatcore.errors import InputError
from groomwatch.database import disk_space
from groomwatch.database.directory import ensure_store_directory
from groomwatch.database.repositories.participants import find_conversation_keys
from groomwatch.database.schema import metadata
from groomwatch.database.store import SQLITE_FILE, Store
from groomwatch.service.reviewed_corpus import read_reviewed_corpus

pytestmark = pytest.mark.slow

sqlite_only = pytest.mark.parametrize("database", [None])


def test_migrations_on_empty_database_produce_schema(start_service):
    with start_service().service.store.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


@pytest.mark.servers
def test_postgres_look_up_of_many_ids_scans_no_table(tmp_path, create_postgres_database):
    with closing(Store(tmp_path / "store", create_postgres_database())) as store:
        with store.begin_transaction() as connection:
            connection.exec_driver_sql("INSERT INTO participants SELECT n, n FROM generate_series(1, 5000) n")
            connection.exec_driver_sql("ANALYZE participants")
        with store.connect() as connection:
            assert find_conversation_keys(connection, map(str, range(1, 101))) == set(range(1, 101))
            query = "SELECT seq_tup_read FROM pg_stat_xact_user_tables WHERE relname = 'participants'"
            assert connection.exec_driver_sql(query).scalar_one() == 0


def test_store_that_is_already_open_is_rejected(start_service, tmp_path, database):
    start_service()
    with pytest.raises(InputError, match="in use"):
        Store(tmp_path / ("another" if database else "store"), database)


def test_store_with_newer_schema_is_rejected(start_service):
    with start_service().service.store.begin_transaction() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(InputError, match="newer Groomwatch"):
        start_service()


def test_read_reviewed_corpus_while_serving_returns_reviewed_conversations(start_service, tmp_path, database):
    client = start_service()
    client.post_messages(
        [{"id": 1, "conversation": name, "author": name.upper(), "text": "noon?"} for name in "abc"]
    )
    assert len(read_reviewed_corpus(tmp_path / "store", database)[0]) == 0
    client.post_verdict("a", "confirmed", author="A")
    client.post_verdict("c", "cleared")
    corpus, labels = read_reviewed_corpus(tmp_path / "store", database)
    assert (corpus.conversations, labels.authors, labels.cleared) == (["a", "c"], {"A"}, {"c"})


@pytest.fixture
def migrated_client(start_service, tmp_path):
    """A client of a SQLite store that was written with schema 0001."""
    compressed = Path(__file__).with_name("store-0001.sqlite.xz").read_bytes()
    (ensure_store_directory(tmp_path / "store") / SQLITE_FILE).write_bytes(lzma.decompress(compressed))
    return start_service()


@sqlite_only
def test_migrated_store_keeps_messages_and_ages(migrated_client):
    corpus = migrated_client.service.queue.load_evidence().corpus
    assert corpus.text == ["Lunch at noon?", "Make it one.", "The printer is jammed."]
    assert corpus.is_minor == {"ada": False, "bob": False, "cy": False}


@sqlite_only
def test_migrated_store_keeps_queue_outbox_and_audit_log(migrated_client):
    assert list(migrated_client.get_queue()) == ["printer"]
    assert len(migrated_client.service.outbox) == 1
    assert [row["who"] for row in migrated_client.request_json("GET", "/v1/audit")] == ["ann"]


@sqlite_only
def test_migrated_store_distinguishes_duplicate_from_edit(migrated_client):
    original = {"id": "m0", "conversation": "lunch", "author": "ada", "text": "Lunch at noon?"}
    assert migrated_client.post_messages([original])["duplicates"] == 1
    assert migrated_client.post_messages([original | {"text": "Lunch at one?"}])["accepted"] == 1


@sqlite_only
def test_health_check_on_full_disk_returns_507(start_service, monkeypatch):
    client = start_service()
    monkeypatch.setattr(disk_space, "get_free_bytes", lambda _: 4096)
    response = client.get("/healthz")
    assert response.status_code == 507
    assert "disk is full" in response.json()["detail"]


@sqlite_only
def test_post_messages_on_full_database_returns_507_until_space_is_freed(start_service):
    client = start_service()
    records = [{"id": 1, "conversation": "c1", "author": "ada", "text": "noon " * 10_000}]
    with client.service.store.connect() as connection:  # The pool reuses this connection for the request.
        connection.exec_driver_sql("PRAGMA max_page_count = 1")
    response = client.post("/v1/messages", json=records)
    assert response.status_code == 507
    assert "disk is full" in response.text
    with client.service.store.connect() as connection:
        connection.exec_driver_sql("PRAGMA max_page_count = 1000000")
    assert client.request_json("GET", "/healthz") == {"status": "ok"}
    assert client.post_messages(records)["accepted"] == 1


def test_store_on_full_disk_deletes_reserve_file(tmp_path, monkeypatch):
    Store(tmp_path).close()
    assert (tmp_path / "reserve").stat().st_size == 4 * 2**20
    monkeypatch.setattr(disk_space, "get_free_bytes", lambda _: 0)
    Store(tmp_path).close()
    assert not (tmp_path / "reserve").exists()


@pytest.mark.parametrize(("version", "should_wait"), [((3, 51, 2), True), ((3, 51, 3), False)])
def test_checkpoint_with_wal_reset_bug_waits_for_writer(tmp_path, monkeypatch, version, should_wait):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", version)
    with closing(Store(tmp_path)) as store, ThreadPoolExecutor(1) as pool, store.begin_transaction():
        checkpoint = pool.submit(store.checkpoint_wal)
        wait([checkpoint], timeout=0.3 if should_wait else 60)
        assert checkpoint.done() != should_wait


def test_sqlite_connection_enables_full_fsync(tmp_path):
    with closing(Store(tmp_path)) as store, store.connect() as connection:
        assert connection.exec_driver_sql("PRAGMA fullfsync").scalar() == 1
