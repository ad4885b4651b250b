"""A large store is ranked again in the background, behind the conversations with a change of their own."""

import pytest

pytestmark = pytest.mark.slow

OLD_IDS = [f"old-{number}" for number in range(5)]


def build_record(conversation, text="Keep it secret", id="m1"):
    return {"id": id, "conversation": conversation, "author": f"ada of {conversation}", "text": text}


def get_page(client):
    return client.request_json("GET", "/v1/desk/queue")


@pytest.fixture
def client(start_service, monkeypatch, tmp_path):
    """A store that counts as large, restarted with a lexicon that matches only `old-0`."""
    client = start_service()
    client.post_messages(
        [build_record(id, "marmalade" if id == "old-0" else "Keep it secret") for id in OLD_IDS]
    )
    assert get_page(client)["total"] == 4
    (tmp_path / "lexicon").mkdir()
    (tmp_path / "lexicon/isolation.txt").write_text("marmalade\n")
    monkeypatch.setattr("groomwatch.service.review_queue._MAX_AWAITED_MESSAGES", 1)
    monkeypatch.setattr("groomwatch.service.ranking_worker._INVALIDATION_BATCH_SIZE", 2)
    return start_service(lexicon=tmp_path / "lexicon")


def test_queue_during_rescoring_keeps_stored_entries_and_counts_the_rest(client):
    page = get_page(client)
    assert (page["total"], page["rescoring"]) == (4, 5)


def test_queue_during_rescoring_ranks_new_messages_and_reports_at_once(client):
    client.post_messages([build_record("new", "marmalade"), build_record("old-1", "Lunch?", "m2")])
    client.request_json("POST", "/v1/reports", [{"id": "r1", "conversation": "old-2"}])
    page = get_page(client)
    waiting_ids = {id for id, case in page["cases"].items() if case["waiting_seconds"] is not None}
    assert waiting_ids == {"new", "old-2", "old-3", "old-4"}
    assert page["rescoring"] == 3


def test_ingestion_during_rescoring_does_not_wait_for_it(client, monkeypatch):
    monkeypatch.setattr("groomwatch.service.service._MAX_UNSCORED_MESSAGES", 0)
    client.post_messages([build_record("new")])
    assert client.service.ranking_worker.count_backlog(None) == len(OLD_IDS)


def test_background_tasks_finish_rescoring(client, wait_until):
    with client:
        wait_until(lambda: not get_page(client)["rescoring"])
        page = get_page(client)
    assert (page["total"], page["entries"][0]["conversation"]) == (1, "old-0")
