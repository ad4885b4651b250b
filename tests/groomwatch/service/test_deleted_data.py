"""Erasure and retention leave no trace of the deleted data in the store's rows or files."""

import random
import time

import pytest
from sqlalchemy import select

from groomwatch.database.repositories.audit_log import record_action
from groomwatch.database.schema import metadata, model_users, models
from groomwatch.database.store import Store
from groomwatch.service import SECONDS_PER_DAY

pytestmark = pytest.mark.slow


def find_stored_words(service, *words):
    """Return the words that are still in the store's files or rows."""
    files = [file.read_bytes() for file in service.store.directory.rglob("*") if file.is_file()]
    with service.store.connect() as connection:
        rows = ascii([connection.execute(select(table)).all() for table in metadata.tables.values()]).encode()
    return [word for word in words if any(word.encode() in data for data in [*files, rows])]


def make_message(id, conversation, author, text, **fields):
    return {"id": id, "conversation": conversation, "author": author, "text": text, **fields}


def test_erasure_after_many_commits_leaves_no_trace_and_lists_models(start_service, get_trained_model):
    # The paper preset's digests are the words themselves.
    client, rng = (
        start_service(get_trained_model("paper"), allow_demo=True, webhook="https://hooks.invalid/"),
        random.Random(0),
    )
    service, retained_count = client.service, 0
    for batch_index in range(20):  # Many commits, so that rows move between pages.
        batch = []
        for number in range(100):
            conversation_id, id = f"c{rng.randrange(60)}", f"{batch_index}-{number}"
            if rng.random() < 0.3:
                batch.append(
                    make_message(
                        f"zq-id-{id}", conversation_id, "zq/person", "quince " * rng.randrange(1, 900), age=16
                    )
                )
            else:
                batch.append(
                    make_message(
                        id, conversation_id, "bob", "fine " * rng.randrange(1, 30), recipient="zq/person"
                    )
                )
                retained_count += 1
        client.post_messages(batch)
        client.get_queue(3)
    client.post_messages([{"id": 1, "author": "bob", "recipient": "zq/person", "text": "hello"}])
    client.post_messages([make_message(1, "alone", "zq/person", "quince")])
    client.post_verdict("c1", "confirmed", author="zq/person", note="wrote quince")
    client.post_verdict("c2", "confirmed", author="bob", note="zq/person wrote quince")
    client.post_verdict("c3", "confirmed")
    client.post_verdict("bob & zq/person", "cleared")
    client.post_verdict("alone", "cleared")
    client.post_messages([make_message(1, "elsewhere", "cy", "hello", recipient="zq/person")])
    client.request_json(
        "DELETE", f"/v1/verdicts/{client.post_verdict('elsewhere', 'cleared', note='knows zq/person')}"
    )
    with service.store.begin_transaction() as connection:
        record_action(
            connection, "ann", "view_transcript", conversation_id="gone with zq/person", user_id="zq/person"
        )
        connection.execute(
            models.insert(), [{"name": name, "created": 0, "created_by": "ann"} for name in "ab"]
        )
        connection.execute(
            model_users.insert(), [{"model": "a", "user_id": "zq/person"}, {"model": "b", "user_id": "bob"}]
        )
    report = {"id": 1, "conversation": "c4", "reporter": "zq/person", "reported": "zq/person"}
    client.request_json("POST", "/v1/reports", [report, report | {"id": 2, "conversation": "cy & zq/person"}])
    words = ["zq/person", "quince", "zq-id-"]
    assert find_stored_words(service, *words) == words

    report = client.request_json("DELETE", "/v1/authors/zq%2Fperson?force=true")
    assert (report["messages"], report["conversations"], report["models"]) == (
        2001 - retained_count,
        61,
        ["a"],
    )
    assert find_stored_words(service, *words) == []
    assert len(service.queue.load_evidence().corpus) == retained_count + 2
    assert [
        (verdict.confirmed, verdict.author) for verdict in service.verdicts.get_current_verdicts().values()
    ] == [
        (True, "bob"),
        (False, None),
    ]
    assert len(client.get_queue()) == 60
    assert "c2" not in client.get_queue()
    assert client.request_json("GET", "/v1/audit")[0]["action"] == "erase"
    assert "zq" not in client.get("/metrics").text
    assert client.delete("/v1/authors/zq%2Fperson").status_code == 404


def test_warnings_after_erasure_equal_those_without_the_users_messages(
    start_service, get_trained_model, records, predict_latencies, test_data
):
    client, split_index = start_service(get_trained_model()), len(records) * 3 // 4
    warned_id = client.post_messages(records[:split_index])["warnings"][-1]["conversation"]
    (user_id,) = test_data[1].authors & {
        record["author"] for record in records if record["conversation"] == warned_id
    }
    client.request_json("DELETE", f"/v1/authors/{user_id}")
    remaining = [record for record in records if record["author"] != user_id]
    client.post_messages(remaining)
    latencies = {
        warning["conversation"]: warning["message"] for warning in client.request_json("GET", "/v1/warnings")
    }
    assert latencies == predict_latencies(get_trained_model(), remaining)
    assert latencies != predict_latencies(get_trained_model(), records)


def test_erasure_interrupted_before_scrub_is_completed_at_restart(start_service, monkeypatch):
    client = start_service()
    client.post_messages([make_message(1, "c1", "zelda", "quince")])
    with monkeypatch.context() as patch:
        patch.setattr(Store, "scrub", lambda self: 1 / 0)
        assert client.delete("/v1/authors/zelda").status_code == 500
    assert client.service.store.get_setting("scrub")
    service = start_service().service
    assert not service.store.get_setting("scrub")
    assert find_stored_words(service, "zelda", "quince") == []


@pytest.fixture
def advance_clock(monkeypatch):
    def advance_days(days):
        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + days * SECONDS_PER_DAY)

    return advance_days


def test_retention_deletes_old_messages_unless_queued_or_confirmed(start_service, advance_clock):
    client = start_service(signals=True, retain_days=10)
    questions = ["what is your address?", "add me on whatsapp", "can you send me a photo?"]
    client.post_messages([make_message(n, "queued", "ada", text) for n, text in enumerate(questions)])
    client.post_messages(
        [
            make_message(1, name, f"{name}-writer", f"{name}-text", age=40)
            for name in ("plain", "yes", "no", "long")
        ]
    )
    client.post_verdict("yes", "confirmed")
    client.post_verdict("no", "cleared", note="only said no-text")
    client.post_verdict("long", "cleared")
    assert client.get_queue()["queued"]["reasons"] == ["stages"]
    advance_clock(9)
    client.post_messages([make_message(2, "long", "bob", "what is your address?")])
    assert client.service.apply_retention() == 0
    advance_clock(2)
    assert client.service.apply_retention() == 3
    words = [f"{name}-{part}" for name in ("plain", "yes", "no", "long") for part in ("text", "writer")]
    assert find_stored_words(client.service, *words, "whatsapp") == ["yes-text", "yes-writer", "whatsapp"]
    assert client.get_queue()["long"]["reopened"]  # The verdict did not cover the remaining message.
    assert client.post_messages([make_message(1, "long", "long-writer", "long-text")])["duplicates"] == 1
    assert set(client.service.verdicts.get_current_verdicts()) == {"yes", "no", "long"}
