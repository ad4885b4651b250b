"""Posting messages: validation, duplicates, and warnings that equal those of `predict`."""

import json
import random
from itertools import batched

import pytest
from sqlalchemy import select

import groomwatch
from chatcore.streaming.deduplication import MAX_RECENT_MESSAGES
from groomwatch.database.schema import models

pytestmark = pytest.mark.slow

PRIVATE_TEXT = "marmalade"


def build_message(id, text="lunch at noon?", conversation="c1", author="ada", **fields):
    return {"id": id, "conversation": conversation, "author": author, "text": text, **fields}


def collect_warning_positions(*responses):
    """Return the message at which each conversation was warned. None may be warned twice."""
    positions = [
        (each["conversation"], each["message"]) for response in responses for each in response["warnings"]
    ]
    assert len(dict(positions)) == len(positions)
    return dict(positions)


def add_learned_model(service, directory, alert_rate):
    groomwatch.load(directory).save(service.store.models_directory / "learned")
    row = {"name": "learned", "created": 0, "created_by": "ann", "alert_rate": alert_rate}
    with service.store.begin_transaction() as connection:
        connection.execute(models.insert(), row)


def test_warnings_with_restarts_and_redelivery_equal_predict(
    start_service, get_trained_model, records, predict_latencies
):
    rng, responses, sent_count = random.Random(0), [], 0
    while sent_count < len(records):
        if len(responses) % 5 == 0:
            client = start_service(get_trained_model())
        repeated_count, new_count = rng.randrange(min(sent_count, 200) + 1), rng.choice([1, 30, 900])
        responses.append(client.post_messages(records[sent_count - repeated_count : sent_count + new_count]))
        assert responses[-1]["duplicates"] == repeated_count
        sent_count += responses[-1]["accepted"]
    expected = predict_latencies(get_trained_model(), records)
    assert expected
    assert collect_warning_positions(*responses) == expected
    assert client.post_messages(records) == {
        "accepted": 0,
        "duplicates": len(records),
        "rejected": [],
        "warnings": [],
    }
    assert collect_warning_positions({"warnings": client.request_json("GET", "/v1/warnings")}) == expected


@pytest.mark.parametrize("first_preset", [None, "paper"])
def test_warnings_after_model_change_continue_from_stored_messages_without_repeats(
    start_service, get_trained_model, records, predict_latencies, first_preset
):
    midpoint = len(records) // 2
    first_client = start_service(first_preset and get_trained_model(first_preset))
    first_warnings = collect_warning_positions(first_client.post_messages(records[:midpoint]))
    second_warnings = collect_warning_positions(
        start_service(get_trained_model()).post_messages(records[midpoint:])
    )
    resumed_ids = {record["conversation"] for record in records[midpoint:]} - first_warnings.keys()
    latencies = predict_latencies(get_trained_model(), records)
    assert second_warnings
    assert second_warnings == {id: latency for id, latency in latencies.items() if id in resumed_ids}
    assert bool(first_warnings) == bool(first_preset)


def test_promote_model_without_alert_rate_raises(start_service, get_trained_model):
    service = start_service().service
    add_learned_model(service, get_trained_model(), alert_rate=None)
    with pytest.raises(groomwatch.InputError, match="measured"):
        service.promote_model("learned", "ann")


def test_promoted_model_stays_live_until_startup_model_changes(start_service, get_trained_model):
    service = start_service(get_trained_model("paper")).service
    add_learned_model(service, get_trained_model(), alert_rate=0.01)
    service.promote_model("learned", "ann")
    assert service.model.info.preset == "tuned"
    assert start_service(get_trained_model("paper")).service.model.info.preset == "tuned"
    assert start_service().service.model.info.preset == "tuned"
    service = start_service(get_trained_model("paper")).service
    assert service.model.info.preset == "paper"
    with service.store.connect() as connection:
        assert connection.scalar(select(models.c.promoted_at)) is None


@pytest.fixture
def mixed_batch_result(start_service):
    """A client, and its response to a batch whose records 1 to 8 are invalid."""
    client = start_service()
    batch = [
        build_message("1"),
        {"conversation": "c1", "author": "ada", "text": PRIVATE_TEXT},
        PRIVATE_TEXT,
        build_message("2", author=None),
        build_message("3", text=[PRIVATE_TEXT]),
        build_message("4", conversation="é" * 1000 + "x"),
        build_message("5", conversation="語" * 900),
        build_message("6", line=PRIVATE_TEXT),
        build_message("7" * 1001),
        build_message(8, text=None),
        build_message("9", text="half an emoji \ud83d and a nul \0", time="\ud83d", author="b\0b"),
        build_message("10", line=40),
        build_message("1"),
    ]
    return client, client.post("/v1/messages", content=json.dumps(batch))


def test_post_messages_invalid_records_are_rejected_without_their_text(mixed_batch_result):
    _, response = mixed_batch_result
    rejected = response.json()["rejected"]
    assert PRIVATE_TEXT not in response.text
    assert [each["index"] for each in rejected] == list(range(1, 9))
    assert rejected[0]["reason"] == "the id is missing"


def test_post_messages_valid_records_beside_invalid_ones_are_stored(mixed_batch_result):
    client, response = mixed_batch_result
    corpus = client.service.queue.load_evidence().corpus
    assert (response.json()["accepted"], response.json()["duplicates"]) == (4, 1)
    assert corpus.text == ["lunch at noon?", "", "half an emoji \ufffd and a nul \0", "lunch at noon?"]
    assert (corpus.line.tolist(), corpus.authors) == ([1, 2, 3, 40], ["ada", "b\0b"])


@pytest.mark.parametrize("body", [b"", b"{}", b'[{"text": "marmalade"', b"\xff", b"[" * 5000])
def test_post_messages_body_that_is_not_a_list_returns_400(start_service, body):
    response = start_service().post("/v1/messages", content=body)
    assert response.status_code == 400
    assert PRIVATE_TEXT not in response.text


def test_post_messages_duplicate_beyond_recent_digests_is_ignored(start_service):
    client, batch = start_service(), [build_message(number) for number in range(MAX_RECENT_MESSAGES + 50)]
    assert client.post_messages(batch[:100])["accepted"] == 100
    assert client.post_messages([*batch[100:], *batch])["accepted"] == len(batch) - 100
    assert client.post_messages([*batch, build_message("new")])["accepted"] == 1
    assert client.post_messages([build_message("0", conversation="c2")])["accepted"] == 1


def test_import_corpus_repeated_and_then_extended_stores_each_message_once(start_service):
    service = start_service().service
    rows = [{"conversation": "c1", "author": "ada", "text": text} for text in ("ok", "ok", "bye")]
    assert service.import_corpus(groomwatch.read(rows)).accepted == 3
    assert service.import_corpus(groomwatch.read(rows)).accepted == 0
    assert service.import_corpus(groomwatch.read([rows[0] | {"text": "hello again"}])).accepted == 1
    assert service.queue.load_evidence().corpus.text == ["ok", "ok", "bye", "hello again"]


def test_post_messages_with_demo_model_is_refused(start_service, get_trained_model):
    response = start_service(get_trained_model()).post("/v1/messages", json=[build_message("1")])
    assert "--allow-demo" in response.text


def test_post_messages_with_demo_model_and_allow_demo_is_accepted(start_service, get_trained_model):
    client = start_service(get_trained_model(), allow_demo=True)
    assert client.post_messages([build_message("1", text="")])["accepted"] == 1
    assert client.get_queue()["c1"]["messages"] == 0


def test_warnings_of_encoder_model_during_background_ranking_equal_predict(
    start_service, train_data, records, predict_latencies, tiny_encoder, tmp_path
):
    corpus, labels = train_data
    options = {"family": "federated", "mode": "central", "encoder": tiny_encoder}
    groomwatch.train(corpus, authors=labels, **options).save(tmp_path / "model")
    with start_service(tmp_path / "model", encoder=tiny_encoder) as client:
        positions = collect_warning_positions(*map(client.post_messages, batched(records, 500, strict=False)))
        queue = client.get_queue()
    assert positions
    assert positions == predict_latencies(tmp_path / "model", records, encoder=tiny_encoder)
    assert {id: queue[id]["warning_message"] for id in positions} == positions
