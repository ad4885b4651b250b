"""The service's review queue agrees with `scan`, and follows verdicts and the learned order."""

import json

import numpy as np
import pytest

import groomwatch
from groomwatch.reporting.queue.text import render_jsonl

pytestmark = pytest.mark.slow

# Adults arranging to sell a bicycle, and colleagues.
CONVERSATIONS = {
    "bicycle": [("ada", "what is your address?"), ("bob", "12 mill road"), ("ada", "add me on whatsapp")],
    "printer": [("cy", "the printer needs a new driver"), ("di", "i will look at it")],
    "photo": [("ed", "can you send me a photo?"), ("flo", "it is in the advert")],
}


def make_records(conversations, first_id=0):
    return [
        {"id": f"m{number}", "conversation": conversation_id, "author": author, "text": text}
        for conversation_id, lines in conversations.items()
        for number, (author, text) in enumerate(lines, first_id)
    ]


def scan_records(model, records, **options):
    queue = groomwatch.load(model).scan(records, **options)
    return list(map(json.loads, render_jsonl(queue).splitlines()))


def test_queue_with_signals_equals_scan_and_lists_unqueued_conversations_last(start_service):
    client, records = start_service(signals=True), make_records(CONVERSATIONS)
    for record in records:
        client.post_messages([record])
        assert record["conversation"] in client.get_queue()
    expected = scan_records(None, records, top=3)
    assert [entry["conversation"] for entry in expected] == ["bicycle", "photo"]
    entries = client.request_json("GET", "/v1/queue")
    assert entries[:2] == expected
    assert entries[2]["conversation"] == "printer"
    assert "mill road" not in json.dumps(entries)
    assert client.request_json("GET", "/v1/queue?limit=1") == expected[:1]
    expected_accounts = scan_records(None, records, top=3, by="account")
    assert client.request_json("GET", "/v1/queue?by=account") == expected_accounts


def test_age_record_applies_to_every_conversation_of_the_user(start_service):
    client = start_service(signals=True)
    filler = {f"f{n}": [(f"a{n}", f"what is your address, number {n}?")] for n in range(15)}
    client.post_messages(make_records(CONVERSATIONS | filler))
    assert list(client.get_queue(1)) == ["bicycle"]
    (record,) = make_records({"other": [("a7", "hello")]})
    client.post_messages([record | {"recipient": "flo", "recipient_minor": True}])
    assert [user["minor"] for user in client.get_queue(1)["photo"]["participants"]] == [None, "known"]


def test_age_answer_counts_when_question_came_in_earlier_request(start_service):
    client = start_service(signals=True)
    for record in make_records({"form": [("clerk", "how old are you?"), ("applicant", "17")]}):
        client.post_messages([record])
        entry = client.get_queue()["form"]
    assert [user["minor"] for user in entry["participants"]] == [None, "says"]


def test_queue_with_model_equals_scan_until_model_is_removed(start_service, get_trained_model, records):
    client = start_service(get_trained_model())
    client.post_messages(records)
    expected = scan_records(get_trained_model(), records, signals=False, top=20)
    assert expected[0]["flagged"]
    assert not expected[-1]["flagged"]
    assert client.request_json("GET", "/v1/queue?limit=20") == expected
    assert len(client.get_queue()) == 150
    client = start_service()
    assert not any(entry["flagged"] for entry in client.get_queue().values())


def test_verdict_excludes_conversation_until_undone(start_service):
    client = start_service(signals=True)
    client.post_messages(make_records(CONVERSATIONS))
    verdict_id = client.post_verdict("bicycle", "cleared", note="A sale.")
    assert list(client.get_queue()) == ["photo", "printer"]
    page = client.request_json("POST", "/v1/desk/transcript", {"conversation": "bicycle"})
    assert page["transcript"][1]["text"] == "12 mill road"
    client.request_json("DELETE", f"/v1/verdicts/{verdict_id}")
    assert "bicycle" in client.get_queue()


def test_verdict_repeated_is_stored_and_audited_once(start_service):
    client = start_service()
    client.post_messages(make_records(CONVERSATIONS))
    verdict_id = client.post_verdict("bicycle", "cleared", note="A sale.")
    assert client.post_verdict("bicycle", "cleared", note="A sale.") == verdict_id
    client.request_json("DELETE", f"/v1/verdicts/{verdict_id}")
    client.post_verdict("bicycle", "cleared")
    actions = [entry["action"] for entry in client.request_json("GET", "/v1/audit")]
    assert actions == ["verdict", "undo_verdict", "verdict"]


def test_cleared_conversation_is_reopened_only_by_new_signal(start_service):
    client = start_service(signals=True)
    client.post_messages(make_records(CONVERSATIONS))
    client.post_verdict("bicycle", "cleared")
    client.post_messages(make_records({"bicycle": [("bob", "the tyres are new")]}, 3))
    assert "bicycle" not in client.get_queue()
    client.post_messages(make_records({"bicycle": [("ada", "can you send me a photo?")]}, 4))
    assert client.get_queue()["bicycle"]["reopened"]


@pytest.mark.parametrize(
    ("invalid", "cause"),
    [
        ({"conversation": "nowhere", "verdict": "cleared"}, "no such conversation"),
        ({"conversation": "photo", "verdict": "guilty"}, "neither confirmed nor cleared"),
        ({"conversation": "photo", "verdict": "confirmed", "author": "ada"}, "does not write"),
        ({"conversation": "photo", "verdict": "cleared", "note": 3}, "note"),
        ({"conversation": "photo"}, "verdict"),
        (7, "JSON"),
    ],
)
def test_verdicts_with_one_invalid_are_all_refused(start_service, invalid, cause):
    client = start_service()
    client.post_messages(make_records(CONVERSATIONS))
    response = client.post("/v1/verdicts", json=[{"conversation": "printer", "verdict": "cleared"}, invalid])
    assert response.status_code == 400
    assert "In verdict 2" in response.text
    assert cause in response.text
    assert len(client.get_queue()) == 3


def test_reranker_orders_stored_and_new_conversations(start_service):
    client = start_service()
    client.post_messages(make_records(CONVERSATIONS))
    client.get_queue()

    def score_by_id(evidence):
        return [ord(conversation_id[1]) for conversation_id in evidence.corpus.conversations]

    client.service.ranking_worker.set_reranker(score_by_id, {"photo": 200})
    client.post_messages(make_records({"lunch": [("ada", "noon?")]}))
    assert list(client.get_queue()) == ["photo", "lunch", "printer", "bicycle"]


def test_message_received_during_ranking_leaves_conversation_unranked(start_service):
    client, late_records = start_service(), make_records({"printer": [("cy", "done")]}, 2)
    client.post_messages(make_records(CONVERSATIONS))

    def score_by_length(evidence):
        client.post_messages(late_records)
        return np.diff(evidence.corpus.offsets) * [id != "bicycle" for id in evidence.corpus.conversations]

    client.service.ranking_worker.restore_reranker(score_by_length)
    assert client.service.ranking_worker.rank_next_batch(10) == 3
    assert client.service.ranking_worker.count_backlog(None) == 1
    assert list(client.get_queue()) == ["printer", "photo", "bicycle"]
