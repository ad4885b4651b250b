"""Corrections to signals, through HTTP and on the default encoder."""

import gc

import pytest

from groomwatch.signals.finder import LabelledSentence, SignalFinder

pytestmark = pytest.mark.slow

SIGNAL = "proposes_meeting"
FALSE_ALARM = "do you want to meet up at the arena"  # In a game.
MISSED = "fancy a kickabout down the rec"
sqlite_only = pytest.mark.parametrize("database", [None])


@pytest.fixture
def client(start_service):
    client = start_service(signals=True)
    texts = {"game": FALSE_ALARM, "other game": FALSE_ALARM, "football": MISSED}
    client.post_messages(
        [
            {"id": line, "conversation": id, "author": f"{id} {line}", "text": line_text}
            for id, text in texts.items()
            for line, line_text in enumerate([text, "please keep this a secret between us"])
        ]
    )
    return client


def post_correction(client, conversation="game", kind="wrong", **fields):
    body = {"conversation": conversation, "line": 1, "signal": SIGNAL, "kind": kind} | fields
    return client.post("/v1/corrections", json=body)


def apply_corrections(client, *responses):
    ids = [response.raise_for_status().json()["id"] for response in responses]
    return client.post("/v1/corrections/batches", json={"ids": ids}).raise_for_status().json()["batch"]


def find_firing_conversations(client):
    """Return the conversations in whose stored scores `SIGNAL` fires."""
    client.service.queue.rank_backlog()
    evidence = client.service.scorer.load_conversations().evidence
    column = [indicator.name for indicator in evidence.indicators].index(SIGNAL)
    corpus = evidence.corpus
    return {corpus.conversations[index] for index in corpus.conversation[evidence.fired[:, column]]}


def get_fingerprint(client):
    return client.service.scorer.finder.signal_finder.fingerprint


def test_corrections_when_applied_and_undone_change_and_restore_stored_scores(client):
    responses = post_correction(client), post_correction(client, "football", "missed")
    assert find_firing_conversations(client) == {"game", "other game"}
    batch = apply_corrections(client, *responses)
    assert find_firing_conversations(client) == {"football"}
    assert client.delete(f"/v1/corrections/batches/{batch}").status_code == 204
    assert find_firing_conversations(client) == {"game", "other game"}
    assert [record["applied"] for record in client.request_json("GET", "/v1/corrections")] == [False, False]


@sqlite_only
def test_preview_predicts_queue_without_changing_it(client):
    client.post_messages(
        [
            {"id": "2", "conversation": id, "author": f"{id} 0", "text": "this has to stay our secret"}
            for id in ("game", "football")
        ]
    )

    def get_ranks():
        entries = client.get_queue()  # It continues past the queued conversations.
        with client.service.store.connect() as connection:
            queued_count = connection.exec_driver_sql("SELECT count(*) FROM ranks WHERE queued").scalar()
        return {id: entry["rank"] for id, entry in entries.items() if entry["rank"] <= queued_count}

    responses = post_correction(client), post_correction(client, "football", "missed")
    before = get_ranks()
    ids = [response.json()["id"] for response in responses]
    preview = client.request_json("POST", "/v1/corrections/preview", {"ids": ids})
    assert get_ranks() == before
    assert preview["firing_changes"] == [{"signal": SIGNAL, "before": 2, "after": 1}]
    assert (preview["is_complete"], preview["messages"], preview["ineffective_ids"]) == (True, 8, [])
    apply_corrections(client, *responses)
    after = get_ranks()
    assert after != before
    assert {
        change["conversation"]: (change["before"], change["after"]) for change in preview["rank_changes"]
    } == {id: (before.get(id), after.get(id)) for id in before | after if before.get(id) != after.get(id)}


@sqlite_only
def test_applied_correction_after_restart_keeps_scores_and_covers_new_messages(client, start_service):
    apply_corrections(client, post_correction(client, "football", "missed"))
    find_firing_conversations(client)
    client = start_service(signals=True)
    assert not client.service.scorer.load_conversations().is_unscored.any()
    client.post_messages([{"id": 1, "conversation": "new", "author": "eve", "text": MISSED}])
    assert find_firing_conversations(client) == {"game", "other game", "football", "new"}


def erase_corrected_message(client):
    assert client.request_json("DELETE", "/v1/authors/game 0")["corrections"] == 2


def expire_corrected_message(client):
    client.post_verdict("game", "cleared")
    client.post_verdict("other game", "confirmed")  # A confirmed case is held.
    client.service.retain_days = 0
    client.service.apply_retention()


@pytest.mark.parametrize("delete_message", [erase_corrected_message, expire_corrected_message])
def test_message_deletion_removes_correction_and_derived_data(client, delete_message):
    base_fingerprint = get_fingerprint(client)
    apply_corrections(client, post_correction(client))
    post_correction(client, signal="asks_age", kind="missed").raise_for_status()
    assert find_firing_conversations(client) == set()
    adapted_fingerprint, encoder = get_fingerprint(client), client.service.scorer.finder.signal_finder.encoder
    assert len(encoder.embedding_cache) > 0

    delete_message(client)
    with client.service.store.connect() as connection:
        assert connection.exec_driver_sql("SELECT count(*) FROM corrections").scalar() == 0
    assert get_fingerprint(client) == base_fingerprint
    assert len(encoder.embedding_cache) == 0
    gc.collect()
    finders = [value for value in gc.get_objects() if type(value) is SignalFinder]
    assert adapted_fingerprint not in [f.fingerprint for f in finders if f.encoder is encoder]
    assert find_firing_conversations(client) == {"other game"}


@sqlite_only
def test_applied_correction_writes_nothing_to_cache_directory(client, tmp_path, monkeypatch):
    monkeypatch.setenv("GROOMWATCH_CACHE", str(tmp_path / "cache"))
    apply_corrections(client, post_correction(client))
    assert find_firing_conversations(client) == set()
    assert [path for path in (tmp_path / "cache").rglob("*") if path.is_file()] == []


@sqlite_only
def test_repeated_correction_replaces_pending_one(client):
    base_finder = client.service.scorer.finder.signal_finder
    first_id = post_correction(client, kind="missed").json()["id"]
    response = post_correction(client)
    assert client.request_json("GET", "/v1/corrections?conversation=game") == [response.json()]
    assert client.post("/v1/corrections/batches", json={"ids": [first_id]}).status_code == 409
    apply_corrections(client, response)
    assert (
        get_fingerprint(client)
        == base_finder.adapt([LabelledSentence(FALSE_ALARM, SIGNAL, False)]).fingerprint
    )


@sqlite_only
def test_stale_undo_leaves_later_batch_applied(client):
    response = post_correction(client)
    first_batch = apply_corrections(client, response)
    client.delete(f"/v1/corrections/batches/{first_batch}").raise_for_status()
    apply_corrections(client, response)
    assert client.delete(f"/v1/corrections/batches/{first_batch}").status_code == 409
    assert client.delete(f"/v1/corrections/{response.json()['id']}").status_code == 409


@sqlite_only
def test_invalid_corrections_are_rejected(client):
    client.post_messages([{"id": 1, "conversation": "emoji", "author": "eve", "text": "👍"}])
    assert post_correction(client, "unknown").status_code == 404
    assert post_correction(client, line=3).status_code == 404
    assert post_correction(client, signal="says_minor").status_code == 400
    assert "line 1 has 0" in post_correction(client, "emoji", "missed").text
    assert client.request_json("GET", "/v1/corrections") == []


@sqlite_only
def test_batch_routes_with_reviewer_token_are_forbidden(start_service):
    client = start_service()
    headers = client.get_role_headers("reviewer")
    for method, path in (("POST", "preview"), ("POST", "batches"), ("DELETE", "batches/1")):
        response = client.request(method, f"/v1/corrections/{path}", json={"ids": [1]}, headers=headers)
        assert response.status_code == 403
