"""Users' reports: their order in the queue, retention, erasure and the recall estimate."""

import random
import time

import pytest
from sqlalchemy import select

from groomwatch.database.repositories.reports import count_confirmed_reports
from groomwatch.database.schema import participants, reports
from groomwatch.service import SECONDS_PER_DAY
from groomwatch.service.queue_paging import merge_reported

pytestmark = pytest.mark.slow

LISTED_WORD = "The cake is a secret until Friday."  # Queues a conversation when signals are off.
sqlite_only = pytest.mark.parametrize("database", [None])


def make_message(conversation, text="Lunch at noon?", author="ada", id=1, **fields):
    return {"id": id, "conversation": conversation, "author": author, "text": text, **fields}


def post_reports(client, *conversations, **fields):
    body = [{"id": f"report-{id}", "conversation": id, **fields} for id in conversations]
    return client.request_json("POST", "/v1/reports", body)


def get_case(client, conversation):
    return client.request_json("GET", f"/v1/conversations/{conversation}")


def list_rows(client, *columns):
    with client.service.store.connect() as connection:
        return sorted(map(tuple, connection.execute(select(*columns))))


@pytest.fixture
def client(start_service):
    client = start_service()
    client.post_messages([make_message("cake", LISTED_WORD, "cy"), make_message("lunch", recipient="bob")])
    return client


def test_report_of_unqueued_conversation_goes_first_and_keeps_previous_rank(client):
    assert post_reports(client, "lunch", reporter="bob", reported="ada") == {"accepted": 1, "duplicates": 0}
    assert [(id, entry["reasons"]) for id, entry in client.get_queue().items()] == [
        ("lunch", ["report"]),
        ("cake", ["stages"]),
    ]
    case = get_case(client, "lunch")
    assert (case["status"], case["rank"]) == ("reported", 1)
    (report,) = case["reports"]
    assert (report["reporter"], report["rank_before"], report["was_queued"]) == ("bob", 2, False)


@sqlite_only
def test_report_repeated_after_verdict_changes_nothing(client):
    post_reports(client, "lunch")
    client.post_verdict("lunch", "cleared")
    assert post_reports(client, "lunch", "lunch") == {"accepted": 0, "duplicates": 2}
    assert list(client.get_queue()) == ["cake"]


@sqlite_only
def test_report_of_cleared_conversation_is_queued_until_the_same_verdict_is_repeated(client):
    client.post_verdict("lunch", "cleared")
    post_reports(client, "lunch")
    assert list(client.get_queue()) == ["lunch", "cake"]
    client.post_verdict("lunch", "cleared")
    assert list(client.get_queue()) == ["cake"]


def test_report_is_reopened_only_when_no_later_verdict_stands(client):
    post_reports(client, "lunch")
    first_id, second_id = (client.post_verdict("lunch", verdict) for verdict in ("cleared", "confirmed"))
    client.request_json("DELETE", f"/v1/verdicts/{first_id}")
    assert get_case(client, "lunch")["reports"][0]["verdict_id"] == second_id
    client.request_json("DELETE", f"/v1/verdicts/{second_id}")
    assert list(client.get_queue()) == ["lunch", "cake"]


@sqlite_only
def test_report_before_messages_queues_conversation_when_they_arrive(client):
    post_reports(client, 77)
    assert list(client.get_queue()) == ["cake", "lunch"]
    client.post_messages([make_message(77)])
    assert list(client.get_queue()) == ["77", "cake", "lunch"]


@sqlite_only
@pytest.mark.parametrize(
    ("invalid", "status"),
    [
        ({"id": "a", "conversation": "cake"}, 400),
        ({"id": " ", "conversation": "cake"}, 422),
        ({"id": "b"}, 422),
        ({"id": "b", "conversation": {"id": 1}}, 422),
    ],
)
def test_reports_with_one_invalid_are_all_refused(client, invalid, status):
    assert (
        client.post("/v1/reports", json=[{"id": "a", "conversation": "lunch"}, invalid]).status_code == status
    )
    assert list_rows(client, reports.c.id) == []


@sqlite_only
def test_flood_from_one_reporter_does_not_displace_other_entries(client):
    flood_ids = [f"flood{number}" for number in range(40)]
    client.post_messages([make_message(id) for id in flood_ids])
    post_reports(client, *flood_ids[:3], reporter="eve")
    post_reports(client, *flood_ids[3:], reporter="eve")
    post_reports(client, "lunch", reporter="bob")
    assert list(client.get_queue()) == [*flood_ids[:5], "lunch", "cake", *flood_ids[5:]]
    for id in flood_ids[:5]:
        client.post_verdict(id, "cleared")
    page = client.request_json("GET", "/v1/desk/queue?limit=3")
    assert [entry["conversation"] for entry in page["entries"]] == ["lunch", "cake", "flood5"]


def test_merge_reported_spreads_deferred_reports_and_keeps_better_position():
    assert merge_reported([20], [21, 2, 22], list(range(12)), 10) == [
        20,
        0,
        1,
        2,
        3,
        21,
        4,
        5,
        6,
        7,
        8,
        9,
        22,
        10,
        11,
    ]


def test_merge_reported_of_truncated_orders_is_prefix_of_full_order():
    rng = random.Random(0)
    for _ in range(300):
        ranked, reported = rng.sample(range(40), 30), rng.sample(range(40), 20)
        split, queued_count, limit = rng.randrange(21), rng.randrange(31), rng.randrange(1, 40)
        expedited, deferred = reported[:split], reported[split:]
        page = merge_reported(expedited[:limit], deferred[:limit], ranked[:limit], min(queued_count, limit))
        assert page[:limit] == merge_reported(expedited, deferred, ranked, queued_count)[:limit]


def test_count_confirmed_reports_counts_each_confirmed_conversation_once(client):
    client.post_messages([make_message("cleared", LISTED_WORD), make_message("unreported", LISTED_WORD)])
    post_reports(client, "cake", "lunch", "cleared")
    post_reports(client, "lunch", id="second")
    for id in ("cake", "lunch", "cleared", "unreported"):
        client.post_verdict(id, "confirmed")
    client.post_verdict("cleared", "cleared")
    with client.service.store.connect() as connection:
        assert count_confirmed_reports(connection) == (1, 2)
        assert count_confirmed_reports(connection, since=time.time()) == (0, 0)


def test_retention_holds_reported_conversation_until_it_is_cleared(client, monkeypatch):
    post_reports(client, "lunch", "never-sent", reporter="bob", reported="ada")
    later = time.time() + 1_000 * SECONDS_PER_DAY
    monkeypatch.setattr(time, "time", lambda: later)
    client.service.apply_retention()
    assert list(client.get_queue()) == ["lunch"]
    client.post_verdict("lunch", "cleared")
    client.service.apply_retention()
    assert list_rows(client, *reports.c["conversation", "reporter", "reported"]) == [("lunch", None, None)]
    assert list_rows(client, participants) == []


def test_erasure_of_reporter_removes_id_and_keeps_report_open(client):
    post_reports(client, "cake", reporter="zelda", reported="cy")
    client.request_json("POST", "/v1/reports", [{"id": 2, "conversation": "cy & zelda", "reported": "zelda"}])
    assert client.request_json("DELETE", "/v1/authors/zelda")["reports"] == 2
    assert "zelda" not in str(list_rows(client, reports))
    assert get_case(client, "cake")["status"] == "reported"


@sqlite_only
def test_erasure_of_only_author_deletes_reports_and_participants(client):
    post_reports(client, "lunch", reporter="bob")
    client.request_json("DELETE", "/v1/authors/ada")
    assert list_rows(client, reports) == []
    assert list_rows(client, participants.c.user_id) == [("cy",)]


def test_minor_filter_finds_reported_conversation_after_age_arrives_elsewhere(client):
    post_reports(client, "lunch")
    client.get_queue()
    client.post_messages([make_message("form", author="bob", age=15)])
    page = client.request_json("GET", "/v1/desk/queue?minor=true")
    assert [entry["conversation"] for entry in page["entries"]] == ["lunch"]
