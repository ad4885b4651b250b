"""The account list is selected from a cache of the stored ranks. All chat is harmless, between adults."""

import pytest

from groomwatch.database.repositories import participant_signals

pytestmark = pytest.mark.slow

SIGNALS = ["add me on whatsapp", "can you send me a photo?", "where do you live?", "dont tell anyone ok"]


def post_conversations(client, author, count):
    client.post_messages(
        [
            {
                "id": text,
                "conversation": f"{author}-{n}",
                "author": author,
                "recipient": f"r{n}",
                "text": text,
            }
            for n in range(count)
            for text in SIGNALS
        ]
    )


def get_top_author(client):
    return client.request_json("GET", "/v1/queue?by=account&limit=1")[0]["author"]


@pytest.fixture
def client(start_service):
    """A service that has listed 15 accounts, which are more than one request selects."""
    client = start_service(signals=True)
    for index in range(15):
        post_conversations(client, f"user{index}", 2)
    get_top_author(client)
    return client


def test_account_list_follows_new_messages_and_verdicts(client):
    post_conversations(client, "seller", 3)
    assert get_top_author(client) == "seller"
    for n in range(3):
        client.post_verdict(f"seller-{n}", "cleared")
    assert get_top_author(client) == "user0"


@pytest.mark.parametrize("database", [None])
def test_account_index_forgets_erased_user(client):
    client.service.erase_user("user0", "admin")
    assert "user0" not in repr(vars(client.service.ranking_worker.accounts))
    assert get_top_author(client) == "user1"


@pytest.mark.parametrize("database", [None])
def test_account_list_after_one_reranking_reads_no_other_rank(client, monkeypatch):
    rows, list_account_ranks = [], participant_signals.list_account_ranks

    def record_rows(*args):
        rows.extend(result := list_account_ranks(*args))
        return result

    monkeypatch.setattr(participant_signals, "list_account_ranks", record_rows)
    client.service.ranking_worker.rank_conversations(["user3-0"])
    get_top_author(client)
    assert [row.user_id for row in rows] == ["user3"]
