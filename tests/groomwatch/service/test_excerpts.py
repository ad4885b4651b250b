"""Long conversations are ranked from excerpts. All chat is harmless, between adults."""

import json
import random
import time
from itertools import batched

import numpy as np
import pytest
from sqlalchemy import event, select

import groomwatch
from groomwatch.database.repositories.messages import update_messages
from groomwatch.database.schema import conversation_summaries, participant_signals, ranks
from groomwatch.reporting.queue.text import render_jsonl
from groomwatch.service.excerpts import MIN_SUMMARIZED_MESSAGES

pytestmark = pytest.mark.slow

SIGNALS = ["add me on whatsapp", "can you send me a photo?", "where do you live?", "dont tell anyone ok"]
NEUTRAL = ["the printer needs a new driver", "rain again", "the invoice is paid", ""]


def build_record(number, author, text, conversation="room", **fields):
    timestamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(1_700_000_000 + number))
    return {
        "id": f"m{number}",
        "conversation": conversation,
        "author": author,
        "text": text,
        "time": timestamp,
        **fields,
    }


def build_room(numbers, conversation="room"):
    """Return messages of five members, of which every tenth shows a signal."""
    return [
        build_record(n, f"user{n // 10 % 5}", NEUTRAL[n % 3] if n % 10 else SIGNALS[2], conversation)
        for n in numbers
    ]


def read_table(client, table):
    with client.service.store.connect() as connection:
        return sorted(connection.execute(select(table)).all(), key=repr)


def read_stored_ranking(client):
    client.service.queue.refresh_ranks()
    return read_table(client, ranks), read_table(client, participant_signals)


def delete_summaries(client):
    with client.service.store.begin_transaction() as connection:
        connection.execute(conversation_summaries.delete())


def rank_whole_conversation(client):
    delete_summaries(client)
    client.service.ranking_worker.rank_conversations(["room"])
    return read_stored_ranking(client)


def count_sqlite_steps(client, records):
    """Return the number of SQLite instructions, in tens, that storing and ranking `records` executes."""
    steps = []

    def install_handler(connection, *_):
        connection.set_progress_handler(lambda: steps.append(1), 10)

    with client.service.store.connect() as connection:
        engine = connection.engine
    event.listen(engine, "checkout", install_handler)
    client.post_messages(records)
    client.service.ranking_worker.rank_conversations([records[0]["conversation"]])
    event.remove(engine, "checkout", install_handler)
    return len(steps)


@pytest.mark.parametrize("database", [None])
@pytest.mark.parametrize("has_model", [False, True])
def test_new_messages_in_long_room_execute_no_more_sql_than_in_short_one(
    start_service, get_trained_model, has_model
):
    client = start_service(get_trained_model() if has_model else None, signals=True, allow_demo=True)
    step_counts = []
    for conversation, length in (("short", 200), ("long", 6_000)):
        client.post_messages(build_room([*range(length - 5), *range(length - 4, length)], conversation))
        client.service.queue.refresh_ranks()
        count_sqlite_steps(client, build_room([length + 1], conversation))  # The excerpt's first ranking.
        # One message is late, and one shows a signal.
        step_counts.append(count_sqlite_steps(client, build_room([length - 5, length + 10], conversation)))
    assert 0 < step_counts[1] < 1.2 * step_counts[0]


def test_stored_rank_from_excerpts_equals_rank_of_whole_room(start_service, monkeypatch):
    monkeypatch.setattr("groomwatch.service.ranking_worker.MAX_RATE_DRIFT", 0)
    rng, client, number = random.Random(0), start_service(signals=True), 0
    for step in range(8):
        records = []
        for _ in range(MIN_SUMMARIZED_MESSAGES if step == 0 else 70):
            number += 1000
            text = rng.choice(SIGNALS if rng.random() < 0.03 else NEUTRAL)
            recipient = rng.choice(["", "", "user0", "user1"])
            records.append(
                build_record(number, f"user{rng.randrange(2, 4 + step)}", text, recipient=recipient)
            )
        delay = 200_500 if step == 5 else 80_500  # Only the first reaches the summarized messages.
        records.append(build_record(number - delay, "user2", rng.choice(SIGNALS)))
        client.post_messages(records)
        actual = read_stored_ranking(client)
        if step % 2:
            assert actual == rank_whole_conversation(client)
        if step == 3:
            client.post_verdict("room", "cleared")


@pytest.mark.parametrize("database", [None])
@pytest.mark.parametrize("has_model", [False, True])
def test_newcomer_with_signals_far_apart_queues_long_room(start_service, get_trained_model, has_model):
    client = start_service(get_trained_model() if has_model else None, signals=True, allow_demo=True)
    client.post_messages(build_room(range(2_000)))
    client.post_verdict("room", "cleared")
    for index, text in enumerate(SIGNALS):
        start = 2_000 + 100 * index
        filler = [build_record(n, "user0", NEUTRAL[0]) for n in range(start + 1, start + 100)]
        client.post_messages([build_record(start, "newcomer", text), *filler])
        client.service.queue.refresh_ranks()
    (rank,) = read_table(client, ranks)
    assert (rank.queued, rank.by_signals, rank.reviewed) == (True, True, False)


@pytest.mark.parametrize("database", [None])
def test_erasure_in_long_room_ranks_remaining_messages(start_service):
    client = start_service(signals=True)
    client.post_messages(build_room(range(MIN_SUMMARIZED_MESSAGES)))
    client.post_messages(
        [build_record(-n, "seller", text, recipient="buyer") for n, text in enumerate(SIGNALS, 1)]
    )
    client.service.queue.refresh_ranks()
    client.service.erase_user("seller", "admin")
    assert read_table(client, conversation_summaries) == []
    assert read_stored_ranking(client) == rank_whole_conversation(client)


def test_retention_deletes_summary_with_its_conversation(start_service):
    client = start_service(retain_days=0)
    client.post_messages([build_record(n, "ada", NEUTRAL[0]) for n in range(MIN_SUMMARIZED_MESSAGES)])
    client.service.queue.refresh_ranks()
    assert len(read_table(client, conversation_summaries)) == 1
    client.service.apply_retention()
    assert read_table(client, conversation_summaries) == []


@pytest.mark.parametrize("database", [None])
def test_queue_entry_from_excerpt_equals_scan(start_service):
    rng, client = random.Random(0), start_service(signals=True)
    records = [build_record(n, f"user{rng.randrange(5)}", rng.choice(NEUTRAL)) for n in range(600)]
    for number, text in zip(rng.sample(range(600), 12), SIGNALS * 3, strict=True):
        records[number] = build_record(number, "seller", text, recipient="user0")
    for batch in batched(records, 150, strict=True):
        client.post_messages(batch)
        client.service.queue.refresh_ranks()
    model = groomwatch.load(None)
    for by in ("conversation", "account"):
        expected = list(map(json.loads, render_jsonl(model.scan(records, by=by)).splitlines()))
        assert client.request_json("GET", f"/v1/queue?by={by}") == expected


@pytest.mark.parametrize("database", [None])
def test_look_up_from_excerpt_equals_look_up_of_whole_room(start_service):
    rng, client = np.random.default_rng(0), start_service(signals=True)
    client.post_messages([build_record(n, f"user{rng.integers(5)}", NEUTRAL[0]) for n in range(600)])
    scores = rng.uniform(0.1, 0.6, (600, len(client.service.scorer.finder.indicators))).astype("<f4")
    scores *= rng.random(scores.shape) < 0.02
    with client.service.store.begin_transaction() as connection:
        update_messages(
            connection,
            [{"target_key": key, "signal_scores": row.tobytes()} for key, row in enumerate(scores, 1)],
        )
    actual = client.request_json("GET", "/v1/conversations/room")
    assert len(read_table(client, conversation_summaries)) == 1
    delete_summaries(client)
    expected = client.request_json("GET", "/v1/conversations/room")
    assert expected["near_misses"]
    assert actual | {"waiting_seconds": 0} == expected | {"waiting_seconds": 0}


@pytest.mark.parametrize("database", [None])
@pytest.mark.parametrize("verdict", [None, "cleared"])
def test_entry_from_excerpt_with_model_equals_entry_of_whole_room(
    start_service, get_trained_model, records, predict_latencies, monkeypatch, verdict
):
    monkeypatch.setattr("groomwatch.service.review_queue._MAX_RESCORED_MESSAGES", 0)
    warned_id = next(iter(predict_latencies(get_trained_model(), records)))
    messages = [(f"user{n % 3}", NEUTRAL[n % 3]) for n in range(MIN_SUMMARIZED_MESSAGES)]
    messages[100:100] = [
        (each["author"], each["text"]) for each in records if each["conversation"] == warned_id
    ]
    client = start_service(get_trained_model(), allow_demo=True)
    client.post_messages([build_record(n, *message) for n, message in enumerate(messages)])
    if verdict:
        client.post_verdict("room", verdict)
    actual = client.request_json("GET", "/v1/conversations/room")["entry"]
    assert len(read_table(client, conversation_summaries)) == 1
    delete_summaries(client)
    expected = client.request_json("GET", "/v1/conversations/room")["entry"]
    assert expected["warning_line"]
    assert actual == expected
