"""Erasure by identity, and the scrub that follows it."""

import os
import random
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from sqlalchemy import select

from groomwatch.database import disk_space, scrubbing
from groomwatch.database.schema import audit_log, conversations, messages, metadata, verdicts
from groomwatch.database.store import SQLITE_FILE

pytestmark = pytest.mark.slow
sqlite_only = pytest.mark.parametrize("database", [None])
postgres_only = pytest.mark.parametrize(
    "database", [pytest.param("postgres", marks=pytest.mark.servers)], indirect=True
)


def make_messages(conversation, *authors, text="Lunch at noon?"):
    return [
        {"id": index, "conversation": conversation, "author": author, "text": text}
        for index, author in enumerate(authors)
    ]


def read_rows(client, query):
    with client.service.store.connect() as db:
        return db.execute(query).all()


def read_tables(client):
    return {name: read_rows(client, select(table)) for name, table in metadata.tables.items()}


def read_conversation(client, name):
    """Every row about a conversation, except its rank, which depends on the platform's signal rates."""
    (row,) = read_rows(client, select(*conversations.c["key", "state"]).where(conversations.c.id == name))
    stored = select(*messages.c["id", "line", "author", "recipient", "text"]).where(
        messages.c.conversation_key == row.key
    )
    tables = [table for table in metadata.tables.values() if "conversation" in table.c]
    queries = [stored, *(select(table).where(table.c.conversation == name) for table in tables)]
    return [row, *(sorted(map(ascii, read_rows(client, query))) for query in queries)]


@pytest.mark.parametrize("seed", range(3))
def test_erase_leaves_other_conversations_unchanged(start_service, seed):
    client, rng = start_service(webhook="https://hooks.invalid/"), random.Random(seed)
    user_ids = ["7", "14", "room", "ada", "ada b", "a&b", "line", "bob", "8"]
    participants = {}
    for index in range(20):
        first, second = rng.sample(user_ids, 2)
        name = rng.choice([f"room-{index}", f"{first} & {second}", f"{first}/{index}", first])
        if name not in participants:
            participants[name] = members = rng.sample(user_ids, rng.randint(1, 4))
            client.post_messages(make_messages(name, *members))
            author, note = rng.choice([None, *members]), f"See line 14, and ask {rng.choice(user_ids)}."
            client.post_verdict(name, rng.choice(["confirmed", "cleared"]), author=author, note=note)
    for person in rng.sample(user_ids, 3):
        participants = {name: members for name, members in participants.items() if person not in members}
        expected = {name: read_conversation(client, name) for name in participants}
        client.request_json("DELETE", f"/v1/authors/{person}?force=true")
        assert {name: read_conversation(client, name) for name in participants} == expected


@pytest.mark.parametrize(
    ("name", "authors", "is_renamed"),
    [
        ("room-7", ["7", "8"], False),
        ("dm-7-8", ["7", "8"], True),
        ("7 & 8", ["7", "8"], True),
        ("Chat with ada", ["ada", "bob"], True),
        ("Chat with Sam (3)", ["Sam (2)", "bob"], True),
        ("ada", ["ada", "bob", "cy"], False),
        ("canada", ["ada", "bob"], False),
    ],
)
def test_erase_renames_only_conversations_named_after_the_person(start_service, name, authors, is_renamed):
    client = start_service()
    client.post_messages(make_messages(name, *authors))
    client.request_json("DELETE", f"/v1/authors/{authors[0]}")
    assert (name not in client.get_queue()) == is_renamed


def test_erase_bystander_keeps_group_confirmation(start_service):
    client = start_service()
    client.post_messages(make_messages("room", "ada", "bob", "cy"))
    client.post_verdict("room", "confirmed")
    client.request_json("DELETE", "/v1/authors/cy?force=true")
    assert client.service.verdicts.get_current_verdicts()["room"].confirmed


def test_erase_one_of_two_authors_deletes_unnamed_confirmation(start_service):
    client = start_service()
    client.post_messages(make_messages("direct", "ada", "bob"))
    client.post_verdict("direct", "confirmed")
    client.request_json("DELETE", "/v1/authors/ada?force=true")
    assert client.service.verdicts.get_current_verdicts() == {}


def test_erase_author_of_group_signals_deletes_unnamed_confirmation(start_service):
    client = start_service(signals=True)
    records = make_messages("room", "ada", "bob", "cy")
    records[0]["text"] = "what is your address?"
    client.post_messages(records)
    client.post_verdict("room", "confirmed")
    client.request_json("DELETE", "/v1/authors/ada?force=true")
    assert client.service.verdicts.get_current_verdicts() == {}


@pytest.mark.parametrize(
    ("path", "status"), [("14", 404), ("14?dry_run=true", 404), ("bob", 409), ("bob?dry_run=true", 200)]
)
def test_erase_refusal_or_dry_run_changes_nothing(start_service, path, status):
    client = start_service()
    client.post_messages(make_messages("direct", "ada", "bob"))
    client.post_verdict("direct", "confirmed", author="ada", note="See line 14.")
    expected = read_tables(client)
    assert client.delete(f"/v1/authors/{path}").status_code == status
    assert read_tables(client) == expected


def test_erase_and_dry_run_report_all_that_is_removed(start_service):
    client = start_service(webhook="https://hooks.invalid/")
    client.post_messages([*make_messages("direct", "ada", "bob", "ada"), *make_messages("alone", "ada")])
    client.post_messages(
        [{"id": 1, "author": "cy", "recipient": "ada", "text": "Hello", "recipient_age": 34}]
    )
    client.post_verdict("direct", "confirmed", author="ada", note="See line 3.")
    client.post_verdict("ada & cy", "cleared", note="Colleagues.")
    expected = {
        "messages": 3,
        "conversations": 2,
        "models": [],
        "messages_received": 1,
        "conversations_deleted": 1,
        "conversations_renamed": 1,
        "confirmed_conversations": ["direct"],
        "verdicts": 1,
        "notes": 2,
        "warnings": 0,
        "webhook_events": 1,
        "audit_entries": 1,
        "age_records": 1,
        "reports": 0,
        "corrections": 0,
    }
    assert client.request_json("DELETE", "/v1/authors/ada?dry_run=true") == expected | {
        "dry_run": True,
        "scrubbed": False,
    }
    assert client.request_json("DELETE", "/v1/authors/ada?force=true") == expected | {
        "dry_run": False,
        "scrubbed": True,
    }


def test_erase_after_expiry_renames_pair_id_in_records(start_service):
    client = start_service(retain_days=1e-9)
    client.post_messages([{"id": 1, "author": "ada", "recipient": "bob", "text": "Hello"}])
    client.post_verdict("ada & bob", "cleared")
    assert client.service.apply_retention() == 1
    client.request_json("DELETE", "/v1/authors/ada")
    assert "ada" not in ascii(
        [read_rows(client, select(table.c.conversation)) for table in (verdicts, audit_log)]
    )


@sqlite_only
def test_erase_without_space_for_the_scrub_is_refused_first(start_service, monkeypatch):
    client = start_service()
    client.post_messages(make_messages("direct", "ada", "bob", text="noon " * 10_000))
    expected = read_tables(client)
    monkeypatch.setattr(scrubbing, "get_free_bytes", lambda _: disk_space.MIN_FREE_BYTES + 100_000)
    reply = client.delete("/v1/authors/ada")
    assert reply.status_code == 507
    assert "disk is too full" in reply.json()["detail"]
    assert read_tables(client) == expected


@sqlite_only
def test_service_starts_when_a_due_scrub_has_no_space(start_service, monkeypatch):
    with start_service().service.store.begin_transaction() as db:
        db.exec_driver_sql("INSERT INTO settings VALUES ('scrub', 'due')")
    monkeypatch.setattr(scrubbing, "get_free_bytes", lambda _: 0)
    assert start_service().request_json("GET", "/healthz") == {"status": "ok", "scrub": "due"}


@sqlite_only
def test_scrub_writes_nothing_to_the_temporary_directory(tmp_path, database):
    """SQLite unlinks a temporary file at once, but creating it changes the directory's mtime."""
    program = """
import sys, pathlib
from groomwatch.database.store import Store
from groomwatch.database.repositories.settings import set_setting
store = Store(pathlib.Path(sys.argv[1]))
with store.begin_transaction() as db:
    set_setting(db, "larger than the page cache", "x" * 40_000_000)
before = pathlib.Path(sys.argv[2]).stat().st_mtime_ns
store.scrub()
assert pathlib.Path(sys.argv[2]).stat().st_mtime_ns == before
"""
    (temporary := tmp_path / "tmp").mkdir()
    command = [sys.executable, "-c", program, tmp_path / "store", temporary]
    assert subprocess.run(command, env=os.environ | {"SQLITE_TMPDIR": str(temporary)}).returncode == 0


@sqlite_only
def test_scrub_stays_due_while_another_program_reads(start_service, monkeypatch):
    monkeypatch.setattr("groomwatch.database.engines._PRAGMAS", ("journal_mode = WAL", "busy_timeout = 10"))
    client = start_service()
    client.post_messages(make_messages("direct", "ada", "bob"))
    with closing(sqlite3.connect(client.service.store.directory / SQLITE_FILE, autocommit=False)) as reader:
        reader.execute("SELECT count(*) FROM messages").fetchall()
        assert client.delete("/v1/authors/ada").status_code == 202
    assert client.service.scrub_if_due()


def count_heap_matches(db, word):
    """How often `word` is in the file of the `messages` table."""
    db.execute("CHECKPOINT")
    return (
        db.execute("SELECT pg_read_binary_file(pg_relation_filepath('messages'))").fetchone()[0].count(word)
    )


@postgres_only
@pytest.mark.parametrize("statement", ["SELECT 1", "SELECT count(*) FROM messages"])
def test_scrub_stays_due_until_an_open_transaction_ends(start_service, database, monkeypatch, statement):
    import psycopg

    monkeypatch.setattr(scrubbing, "_POSTGRES_TIMEOUT", 0.3)
    client = start_service()
    client.post_messages([*make_messages("alone", "ada", text="quince"), *make_messages("other", "bob")])
    with psycopg.connect(database, autocommit=True) as db:
        db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        db.execute(statement)
        assert client.delete("/v1/authors/ada").status_code == 202
        assert not client.service.scrub_if_due()
        assert count_heap_matches(db, b"quince") == 1
        db.execute("COMMIT")
        assert client.service.scrub_if_due()
        assert count_heap_matches(db, b"quince") == 0


@postgres_only
def test_store_removes_text_from_pg_stats_for_good(start_service, database):
    import psycopg

    start_service().post_messages(make_messages("zq-room", *["zq-ada"] * 5, text="zq-quince"))
    samples = "SELECT count(*) FROM pg_stats WHERE CAST(pg_stats AS text) LIKE '%zq-%'"
    with psycopg.connect(database, autocommit=True) as db:
        db.execute("ALTER TABLE messages ALTER text SET STATISTICS -1")  # As in a store of the last release.
        db.execute("ANALYZE")
        assert db.execute(samples).fetchone() == (1,)
        start_service()
        db.execute("ANALYZE")
        assert db.execute(samples).fetchone() == (0,)
