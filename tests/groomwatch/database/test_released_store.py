"""The stores that b6ee209 wrote, with verdicts, notes, ages and a promoted model, migrate whole."""

import json
import shutil
from datetime import UTC, datetime

import pytest
from sqlalchemy import select

from groomwatch.database.schema import verdicts

pytestmark = pytest.mark.slow


@pytest.fixture
def released(extract_release, tmp_path, database):
    """Restore the store for this database, and return what b6ee209 read from it."""
    root, name = extract_release("b6ee209"), "store-postgres" if database else "store-sqlite"
    shutil.copytree(root / name, tmp_path / "store")
    if database:
        import psycopg

        with psycopg.connect(database) as connection:
            connection.execute((root / f"{name}.sql").read_text())
    return json.loads((root / f"{name}.json").read_text())


def select_fields(rows, expected_rows):
    """Drop the fields that later versions added."""
    return [{field: row[field] for field in expected_rows[0]} for row in rows]


def test_released_store_keeps_messages_and_ages(released, start_service):
    corpus = start_service().service.queue.load_evidence().corpus
    assert len(corpus) == released["message_count"]
    assert corpus.fingerprint == released["fingerprint"]
    assert corpus.is_minor == released["is_minor"]


def test_released_store_keeps_verdicts_and_notes(released, start_service):
    with start_service().service.store.connect() as connection:
        rows = connection.execute(select(verdicts).order_by(verdicts.c.id)).mappings().all()
    expected = sorted(released["verdicts"], key=lambda row: row["id"])
    assert select_fields(rows, expected) == expected


def test_released_store_keeps_token_warnings_models_and_audit_log(released, start_service):
    client = start_service()
    client.headers["Authorization"] = f"Bearer {released['token']}"
    for name in ("warnings", "models", "audit"):
        assert select_fields(client.request_json("GET", f"/v1/{name}"), released[name]) == released[name]


def test_released_store_flags_with_promoted_model(released, start_service):
    queue = start_service().get_queue()
    flagged = [name for name, entry in queue.items() if {"warning", "author"} & set(entry["reasons"])]
    assert sorted(flagged) == released["flagged"]


def test_released_store_ignores_replayed_messages(released, start_service, extract_release):
    records = list(map(json.loads, (extract_release("b6ee209") / "stream.jsonl").read_text().splitlines()))
    result = start_service().post_messages(records)
    assert (result["accepted"], result["duplicates"], result["warnings"]) == (0, len(records), [])


def test_released_store_backfills_daily_counts(released, start_service):
    client = start_service()
    client.service.queue.refresh_ranks()
    last_day = datetime.fromtimestamp(released["verdicts"][0]["at"], UTC).date()
    totals = client.request_json("GET", f"/v1/stats?to={last_day}")["totals"]
    assert totals["messages"] == released["message_count"]
    assert totals["warnings"] == len(released["warnings"])
    assert totals["confirmed"] + totals["cleared"] == sum(
        not row["undone_at"] for row in released["verdicts"]
    )


def test_released_store_sends_no_queued_event_for_its_flagged_entries(released, start_service):
    service = start_service(webhook="https://hooks.invalid/").service
    service.queue.refresh_ranks()
    events = service.outbox.list_due_events(float("inf"), 1_000)
    assert {event.conversation for event in events if event.type == "queued"} & set(
        released["flagged"]
    ) == set()
