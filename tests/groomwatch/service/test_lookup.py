"""Look-ups by id, and the queue's pages and filters. All chat is harmless, between adults."""

import pytest
from fastapi.testclient import TestClient
from pydantic import TypeAdapter

from groomwatch.service.service import Service
from groomwatch.web.app import create_app
from groomwatch.web.lookup_schemas import AuthorResponse, ConversationResponse

pytestmark = pytest.mark.slow

SIGNALS = ["add me on whatsapp", "can you send me a photo?", "where do you live?"]
SPANISH = ["mañana vamos a pintar la cocina si no llueve demasiado", "necesitamos comprar más pintura blanca"]
CHATS = {
    "sale/1": ("ada", SIGNALS),
    "sale2": ("ada", SIGNALS),
    "reopened": ("cy", ["rain again"]),
    "club": ("di", SIGNALS[:1]),
    "photo": ("ed", SIGNALS[:1]),
    "kitchen": ("flo", SPANISH * 3),
    "shoes": ("gus", ["i'm 12"]),
}


def make_messages(conversation, author, texts, first_id=0, **fields):
    shared = {"conversation": conversation, "author": author, **fields}
    return [{"id": id, "text": text, **shared} for id, text in enumerate(texts, first_id)]


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("store")) as service:
        token = service.tokens.issue_token("ann", "admin")
        client = TestClient(create_app(service), headers={"Authorization": f"Bearer {token}"})
        client.service = service
        records = [row for id, (author, texts) in CHATS.items() for row in make_messages(id, author, texts)]
        records += make_messages("club", "gus", ["ok"], 10, age=41, time="2026-03-01T10:00:00Z")
        records += make_messages("photo", "hal", ["ok"], 10, recipient="ada")
        for path, body in (
            ("messages", records),
            ("verdicts", [{"conversation": "reopened", "verdict": "cleared"}]),
            ("messages", make_messages("reopened", "cy", SIGNALS, 1)),
            ("reports", [{"id": 1, "conversation": "kitchen"}]),
        ):
            client.post(f"/v1/{path}", json=body).raise_for_status()
        yield client


def get_json(client, path):
    return client.get(f"/v1/{path}").raise_for_status().json()


def get_ids(entries):
    return [entry["conversation"] for entry in entries]


def test_queue_pages_concatenate_to_the_released_order(client):
    pages = [get_json(client, f"desk/queue?limit=3&offset={offset}") for offset in (0, 3, 6)]
    assert [entry for page in pages for entry in page["entries"]] == get_json(client, "queue")
    assert [(page["total"], page["has_more"]) for page in pages] == [(5, True), (5, True), (5, False)]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("reported=true", {"kitchen"}),
        ("reopened=true", {"reopened"}),
        ("minor=true", {"club"}),
        ("unsupported_language=true", {"kitchen"}),
        ("signal=moves_platform", {"sale/1", "sale2", "reopened", "club"}),
        ("signal=moves_platform&reopened=true", {"reopened"}),
    ],
)
def test_queue_filter_selects_matching_entries(client, query, expected):
    page = get_json(client, f"desk/queue?{query}")
    assert set(get_ids(page["entries"])) == expected
    assert page["total"] == len(expected)


@pytest.mark.parametrize("query", ["signal=unknown", "by=account&minor=true"])
def test_queue_filter_that_cannot_apply_is_refused(client, query):
    assert client.get(f"/v1/desk/queue?{query}").status_code == 400


def test_queue_page_has_waiting_time_only_for_waiting_entries(client):
    cases = get_json(client, "desk/queue")["cases"]
    assert {id for id, case in cases.items() if case["waiting_seconds"] is None} == {"photo", "shoes"}


def test_conversation_rank_equals_position_in_queue(client):
    ids = get_ids(get_json(client, "queue"))
    assert [get_json(client, f"conversations/{id}")["rank"] for id in ids] == list(range(1, 8))


def test_unqueued_conversation_has_priority_below_threshold(client):
    case = get_json(client, "conversations/photo")
    assert case["status"] == "not_queued"
    assert 0 < case["priority"] < case["threshold"]


def test_reopened_conversation_names_first_line_after_verdict(client):
    assert get_json(client, "conversations/reopened")["first_new_line"] == 2


def test_author_lists_conversations_as_author_or_recipient(client):
    account = get_json(client, "authors/ada")
    assert {row["conversation"]: (row["status"], row["messages"]) for row in account["conversations"]} == {
        "sale/1": ("queued", 3),
        "sale2": ("queued", 3),
        "photo": ("not_queued", 0),
    }
    assert get_ids(get_json(client, "authors/ada?offset=1&limit=1")["conversations"]) == get_ids(
        account["conversations"][1:2]
    )


def test_author_with_statement_against_record_shows_both_sources(client):
    account = get_json(client, "authors/gus")
    assert (account["minor"], account["age_conflict"]) == ("says", True)
    assert [tuple(source.values()) for source in account["age_sources"]] == [
        ("record", False, "2026-03-01T10:00:00+00:00", None, None),
        ("statement", True, None, "shoes", 1),
    ]


@pytest.mark.parametrize(
    ("path", "schema", "audit_entry"),
    [
        ("conversations/sale%2F1", ConversationResponse, ("look_up_conversation", "sale/1", None)),
        ("conversations/kitchen", ConversationResponse, ("look_up_conversation", "kitchen", None)),
        ("authors/cy", AuthorResponse, ("look_up_author", None, "cy")),
    ],
)
def test_lookup_matches_schema_has_no_text_and_is_audited(client, path, schema, audit_entry):
    content, adapter = get_json(client, path), TypeAdapter(schema)
    assert adapter.dump_python(adapter.validate_python(content), mode="json", exclude_unset=True) == content
    assert [text for text in SIGNALS + SPANISH if text in str(content)] == []
    (entry,) = get_json(client, "audit?limit=1")
    assert (entry["action"], entry["conversation"], entry["person"]) == audit_entry


@pytest.mark.parametrize("path", ["conversations/photo", "authors/ada"])
def test_lookup_with_backend_token_is_forbidden(client, path):
    token = client.service.tokens.issue_token(f"backend-{len(path)}", "backend")
    assert client.get(f"/v1/{path}", headers={"Authorization": f"Bearer {token}"}).status_code == 403


@pytest.mark.parametrize(
    ("id", "expected"), [("ada", ["author"]), (" photo", ["conversation"]), ("whatsapp", [])]
)
def test_search_finds_ids_and_not_text(client, id, expected):
    results = client.post("/v1/desk/search", json={"id": id}).json()
    assert [kind for kind, result in results.items() if result] == expected


def test_handle_survives_restart_and_does_not_pass_to_reused_key(start_service):
    client = start_service()
    client.post_messages(make_messages("ada-chat", "ada", ["hello"]))
    handle = get_json(client, "conversations/ada-chat")["handle"]
    client = start_service()
    assert get_json(client, f"desk/cases/{handle}")["conversation"] == "ada-chat"
    client.request_json("DELETE", "/v1/authors/ada")
    client = start_service()
    client.post_messages(make_messages("other", "bob", ["hello"]))
    assert client.get(f"/v1/desk/cases/{handle}").status_code == 404
    assert client.get("/v1/authors/ada").status_code == 404


@pytest.mark.parametrize("database", [None])
def test_confirmed_case_raises_priority_of_other_conversations_until_undone(start_service):
    client = start_service(signals=True)
    for id, author in (("first", "bob"), ("second", "ada"), ("case", "ada")):
        client.post_messages(make_messages(id, author, SIGNALS))
    assert get_ids(get_json(client, "desk/queue")["entries"]) == ["first", "second", "case"]
    verdict_id = client.post_verdict("case", "confirmed", author="ada")
    assert get_ids(get_json(client, "desk/queue")["entries"]) == ["second", "first"]
    client.request_json("DELETE", f"/v1/verdicts/{verdict_id}")
    assert get_ids(get_json(client, "desk/queue")["entries"]) == ["first", "second", "case"]


@pytest.mark.parametrize("database", [None])
def test_near_miss_is_reported_from_stored_scores(start_service, monkeypatch):
    client = start_service(signals=True)
    finder = client.service.scorer.finder.signal_finder
    scores = [[0.3] + [0.1] * (len(finder.signals) - 1)]
    monkeypatch.setattr(type(finder), "score_messages", lambda self, corpus: scores)
    client.post_messages(make_messages("office", "ada", ["rain again"]))
    assert get_json(client, "conversations/office")["near_misses"] == [
        {"signal": finder.signals[0].name, "author": "ada", "line": 1, "score": pytest.approx(0.3)}
    ]
