"""Verdicts' history, conflicts and undo, and one verdict on an account."""

import pytest

pytestmark = pytest.mark.slow

sqlite_only = pytest.mark.parametrize("database", [None])
CONVERSATION_IDS = ["c1", "c2", "c3", "c4", "c5"]


def make_message(conversation, author="ada", id=1, **fields):
    return {"id": id, "conversation": conversation, "author": author, "text": "Lunch?", **fields}


@pytest.fixture
def client(start_service):
    client = start_service()
    client.post_messages([make_message(id) for id in CONVERSATION_IDS])
    return client


def post_desk_verdict(client, verdict, **fields):
    return client.post("/v1/desk/verdicts", json={"conversation": "c1", "verdict": verdict, **fields})


def get_history(client):
    history = client.request_json("GET", "/v1/conversations/c1")["verdicts"]
    return [(row["verdict"], row["author"], row["note"]) for row in history]


def build_account_verdict(client, verdict, author="ada"):
    as_of = client.request_json("GET", f"/v1/authors/{author}")["as_of"]
    return {"author": author, "verdict": verdict, "as_of": as_of}


@sqlite_only
def test_desk_verdict_replaces_only_a_seen_verdict_and_keeps_both(client):
    verdict_id = client.post_verdict("c1", "confirmed", author="ada", note="Escalated.")
    assert post_desk_verdict(client, "cleared").status_code == 409
    assert post_desk_verdict(client, "cleared", replaces=verdict_id).status_code == 200
    assert get_history(client) == [("cleared", None, ""), ("confirmed", "ada", "Escalated.")]


@sqlite_only
@pytest.mark.parametrize(
    ("fields", "expected"), [({}, ("ada", "Escalated.")), ({"author": None, "note": ""}, (None, ""))]
)
def test_desk_verdict_confirming_again_carries_over_omitted_fields(client, fields, expected):
    verdict_id = client.post_verdict("c1", "confirmed", author="ada", note="Escalated.")
    client.post_messages([make_message("c1", id=2)])
    post_desk_verdict(client, "confirmed", replaces=verdict_id, **fields).raise_for_status()
    assert get_history(client) == [("confirmed", *expected), ("confirmed", "ada", "Escalated.")]


@sqlite_only
def test_undo_repeated_reports_no_change_and_keeps_older_verdict(client):
    older_id, newer_id = (client.post_verdict("c1", verdict) for verdict in ("confirmed", "cleared"))
    replies = [client.request_json("DELETE", f"/v1/verdicts/{newer_id}") for _ in range(2)]
    assert [(reply["changed"], reply["verdict"]["id"], reply["current"]["id"]) for reply in replies] == [
        (True, newer_id, older_id),
        (False, newer_id, older_id),
    ]


def test_verdict_list_pages_and_filters_current_verdicts(client):
    client.post_verdict("c5", "confirmed")
    ids = [client.post_verdict(id, "confirmed" if id == "c1" else "cleared") for id in CONVERSATION_IDS]

    def list_ids(query):
        return [row["id"] for row in client.request_json("GET", f"/v1/desk/verdicts?{query}")]

    assert list_ids("limit=3") + list_ids(f"before={ids[2]}") == ids[::-1]
    assert list_ids("verdict=confirmed") == ids[:1]


def test_account_verdict_skips_conversations_that_need_their_own_review(client):
    client.post_messages([make_message("received", "bob", recipient="ada")])
    client.post_verdict("c2", "cleared")
    client.post("/v1/desk/claim", json={"conversation": "c3"}, headers=client.get_role_headers("reviewer"))
    body = build_account_verdict(client, "confirmed")
    client.post_messages([make_message("c4", id=2)])
    reply = client.request_json("POST", "/v1/desk/account-verdicts", body)
    assert set(reply["skipped"]) == {"received", "c2", "c3", "c4"}
    current = client.service.verdicts.get_current_verdicts()
    assert {id: verdict.author for id, verdict in current.items()} == {"c1": "ada", "c2": None, "c5": "ada"}
    client.request_json("POST", "/v1/desk/verdicts/undo", {"ids": reply["ids"]})
    assert list(client.service.verdicts.get_current_verdicts()) == ["c2"]


@sqlite_only
def test_account_verdict_skips_conversation_with_evidence_on_another_participant(start_service):
    client = start_service(signals=True)
    texts = ["add me on whatsapp", "can you send me a photo?", "where do you live?"]
    client.post_messages([make_message("room", "bob", id, text=text) for id, text in enumerate(texts)])
    client.post_messages([make_message("room", id=9)])
    reply = client.request_json("POST", "/v1/desk/account-verdicts", build_account_verdict(client, "cleared"))
    assert (reply["ids"], list(reply["skipped"])) == ([], ["room"])


@sqlite_only
def test_account_verdict_after_unseen_verdict_is_refused(client):
    body = build_account_verdict(client, "cleared")
    client.post_verdict("c3", "confirmed")
    assert client.post("/v1/desk/account-verdicts", json=body).status_code == 409
    assert list(client.service.verdicts.get_current_verdicts()) == ["c3"]


@sqlite_only
def test_account_verdict_confirming_a_minor_is_refused(client):
    client.post_messages([make_message("form", "kit", age=15)])
    body = build_account_verdict(client, "confirmed", "kit")
    assert client.post("/v1/desk/account-verdicts", json=body).status_code == 400
