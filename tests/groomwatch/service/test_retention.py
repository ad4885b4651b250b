"""What retention holds of large conversations, and of those that only a word-list match queues."""

import pytest
from sqlalchemy import select

from groomwatch.database.schema import messages, verdicts
from groomwatch.service import retention

pytestmark = pytest.mark.slow

QUESTIONS = ["what is your address?", "add me on whatsapp", "can you send me a photo?"]
MIN_RETAIN_DAYS = 1e-9


@pytest.fixture(autouse=True)
def lower_size_limit(monkeypatch):
    monkeypatch.setattr(retention, "MAX_FULLY_HELD_MESSAGES", 200)


def make_room(overrides, size=500):
    """Return messages with the ids 0 to `size - 1`. `overrides` has other fields for some of them."""
    return [
        {"id": index, "conversation": "room", "author": f"user{index % 5}", "text": "ok"}
        | overrides.get(index, {})
        for index in range(size)
    ]


def make_questions(first_index, author):
    return {first_index + offset: {"author": author, "text": text} for offset, text in enumerate(QUESTIONS)}


def list_retained_ids(client):
    """Apply retention twice, since the second run must hold what the first leaves."""
    client.service.apply_retention()
    client.service.apply_retention()
    with client.service.store.connect() as connection:
        return sorted(map(int, connection.scalars(select(messages.c.id))))


def test_retention_of_large_queued_room_holds_evidence_and_context(start_service):
    client = start_service(signals=True, retain_days=MIN_RETAIN_DAYS)
    client.post_messages(make_room(make_questions(200, "ada") | {450: {"text": QUESTIONS[0]}}))
    assert list_retained_ids(client) == list(range(200 - 60, 202 + 61))
    assert client.get_queue()["room"]["reasons"] == ["stages"]


def test_retention_of_large_room_holds_each_queueing_author(start_service):
    client = start_service(signals=True, retain_days=MIN_RETAIN_DAYS)
    client.post_messages(make_room(make_questions(0, "ada") | make_questions(497, "bob")))
    assert list_retained_ids(client) == [*range(63), *range(437, 500)]


def test_retention_of_large_room_holds_the_age_record_that_queues_it(start_service):
    client = start_service(signals=True, retain_days=MIN_RETAIN_DAYS)
    client.post_messages(
        make_room({0: {"author": "ada", "text": QUESTIONS[1]}, 400: {"author": "cy", "age": 15}})
    )
    assert list_retained_ids(client) == [*range(61), 400]


def test_retention_of_large_confirmed_room_holds_named_author_and_note(start_service):
    client = start_service(retain_days=MIN_RETAIN_DAYS)
    client.post_messages(make_room({300: {"author": "ada"}}))
    client.post_verdict("room", "confirmed", author="ada", note="Escalated.")
    assert list_retained_ids(client) == list(range(240, 361))
    with client.service.store.connect() as connection:
        assert connection.execute(select(*verdicts.c["note", "messages"])).all() == [("Escalated.", 121)]


def test_retention_of_large_confirmed_room_without_located_evidence_holds_all(start_service):
    client = start_service(retain_days=MIN_RETAIN_DAYS)
    client.post_messages(make_room({}))
    client.post_verdict("room", "confirmed")
    assert list_retained_ids(client) == list(range(500))


def test_retention_of_large_room_without_a_case_holds_nothing(start_service):
    client = start_service(retain_days=MIN_RETAIN_DAYS)
    client.post_messages(make_room({}))
    assert list_retained_ids(client) == []


def test_retention_of_large_flagged_conversation_keeps_it_flagged(
    start_service, get_trained_model, records, predict_latencies
):
    conversation_id = next(iter(predict_latencies(get_trained_model(), records)))
    original = [record for record in records if record["conversation"] == conversation_id]
    padded = [*original, *[original[0] | {"author": "cy", "text": "ok"}] * 500]
    client = start_service(get_trained_model(), retain_days=MIN_RETAIN_DAYS)
    client.post_messages([record | {"id": index} for index, record in enumerate(padded)])
    assert len(list_retained_ids(client)) <= len(original) + 20 + 60  # Top lines may be filler.
    assert client.get_queue()[conversation_id]["flagged"]


def test_retention_deletes_conversation_queued_for_one_word_list_match(start_service):
    client = start_service(retain_days=MIN_RETAIN_DAYS)
    client.post_messages(make_room({0: {"text": "The cake is a secret until Friday."}}, size=2))
    assert client.get_queue()["room"]["reasons"] == ["stages"]
    assert list_retained_ids(client) == []
