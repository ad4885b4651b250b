"""Daily counts, the backlog, and `queued` events."""

import csv
import io
from datetime import UTC, datetime

import pytest
from sqlalchemy import select

from groomwatch.database.repositories import daily_counts, settings
from groomwatch.database.schema import daily_counts as daily_counts_table
from groomwatch.database.schema import messages, outbox, queue_entries

pytestmark = pytest.mark.slow

WEBHOOK_URL = "https://hooks.invalid/"  # Nothing is sent, since background tasks do not run.
QUEUED_TEXT = "Keep it secret"  # Without signals, one word-list match queues a conversation.
SECRET_SIGNAL = "isolation words"
HOUR = 3_600

sqlite_only = pytest.mark.parametrize("database", [None])


def post_and_rank(client, texts_by_conversation, first_id=0):
    client.post_messages(
        [
            {"id": number, "conversation": conversation, "author": f"{conversation}-author", "text": text}
            for conversation, texts in texts_by_conversation.items()
            for number, text in enumerate(texts, first_id)
        ]
    )
    client.service.queue.refresh_ranks()


def get_totals(client, *fields):
    totals = client.request_json("GET", "/v1/stats")["totals"]
    return [totals[field] for field in fields] if fields else totals


def list_queued_events(client):
    with client.service.store.connect() as connection:
        query = select(outbox.c.conversation).where(outbox.c.type == "queued").order_by(outbox.c.key)
        return list(connection.scalars(query))


def backdate_entries(client, seconds):
    with client.service.store.begin_transaction() as connection:
        connection.execute(queue_entries.update().values(queued_at=queue_entries.c.queued_at - seconds))


@pytest.fixture
def client(start_service):
    """A store of four messages, in which "alpha" and "beta" are queued and "gamma" is not."""
    client = start_service(webhook=WEBHOOK_URL)
    post_and_rank(client, {"alpha": [QUEUED_TEXT, "Why?"], "beta": [QUEUED_TEXT], "gamma": ["Lunch?"]})
    return client


def test_statistics_count_messages_entries_and_verdicts(client):
    post_and_rank(client, {"gamma": ["Lunch?"]})  # A duplicate.
    client.post_verdict("alpha", "confirmed")
    client.post_verdict("gamma", "cleared")
    assert get_totals(client, "messages", "queued", "confirmed", "cleared", "reviewed") == [4, 2, 1, 1, 1]


def test_statistics_signal_rate_is_share_of_scored_messages(client):
    assert client.request_json("GET", "/v1/stats")["signal_rates"] == {SECRET_SIGNAL: 0.5}


@sqlite_only
def test_statistics_undone_verdict_is_subtracted(client):
    client.delete(f"/v1/verdicts/{client.post_verdict('alpha', 'confirmed')}").raise_for_status()
    assert get_totals(client, "confirmed") == [0]


def test_statistics_backlog_has_age_of_entries(client):
    backdate_entries(client, 5 * HOUR)
    post_and_rank(client, {"delta": [QUEUED_TEXT]})
    backlog = client.request_json("GET", "/v1/stats")["backlog"]
    assert (backlog["entries"], list(backlog["older_than"].values())) == (3, [2, 2, 0, 0, 0])
    assert backlog["oldest_seconds"] == pytest.approx(5 * HOUR, abs=120)


@sqlite_only
def test_statistics_time_to_review_runs_from_entry_to_verdict(client):
    backdate_entries(client, 5 * HOUR)
    post_and_rank(client, {"alpha": ["A later message does not restart the wait."]}, first_id=9)
    client.post_verdict("alpha", "cleared")
    seconds, counts = get_totals(client, "review_seconds", "reviewed_within")
    assert seconds == pytest.approx(5 * HOUR, abs=120)
    assert counts == {"3600": 0, "14400": 0, "86400": 1, "259200": 1, "604800": 1}


@sqlite_only
def test_statistics_unsupported_language_is_counted_once_per_conversation(client):
    finnish = [
        "Huomenna on kokous toimistolla kello yhdeksän, muistathan ottaa kannettavan tietokoneen mukaan"
    ]
    english = ["The meeting is at the office tomorrow morning, so please remember to bring your laptop"]
    for first_id in (0, 12):
        post_and_rank(client, {"finnish": finnish * 12, "english": english * 12}, first_id)
    assert get_totals(client, "language_checks", "unsupported_languages") == [2, {"Finnish": 1}]


@sqlite_only
def test_statistics_scored_messages_count_on_their_day_of_arrival(start_service):
    client = start_service()
    client.post_messages(
        [{"id": key, "conversation": "c1", "author": "ada", "text": "ok"} for key in (1, 2, 3)]
    )
    with client.service.store.begin_transaction() as connection:
        connection.execute(messages.update().where(messages.c.key < 3).values(received_at=25 * HOUR))
    client.service.queue.refresh_ranks()
    days = client.request_json("GET", "/v1/stats?to=1970-01-02")["days"]
    assert [counts["scored_messages"] for counts in days.values()] == [0, 2]
    assert get_totals(client, "scored_messages") == [1]


def test_statistics_recall_counts_confirmed_reports_that_were_already_queued(client):
    reports = [{"id": name, "conversation": name} for name in ("alpha", "beta", "gamma")]
    client.request_json("POST", "/v1/reports", reports)
    for conversation, verdict in (("alpha", "confirmed"), ("beta", "cleared"), ("gamma", "confirmed")):
        client.post_verdict(conversation, verdict)
    assert client.request_json("GET", "/v1/stats")["reports"] == {"confirmed": 2, "already_queued": 1}


def test_statistics_survive_erasure_and_retention(client):
    client.post_verdict("alpha", "cleared")
    expected = get_totals(client)
    client.request_json("DELETE", "/v1/authors/beta-author")
    client.service.retain_days = 1e-9
    assert client.service.apply_retention() == 3
    assert get_totals(client) == expected
    assert client.request_json("GET", "/v1/stats")["backlog"]["entries"] == 0


@sqlite_only
def test_daily_counts_hold_no_ids(client):
    client.post_verdict("alpha", "confirmed", author="alpha-author")
    with client.service.store.connect() as connection:
        rows = connection.execute(select(daily_counts_table)).all()
    assert rows
    assert [word for word in ("alpha", "beta", "gamma", "admin") if word in str(rows)] == []


@sqlite_only
def test_statistics_csv_has_one_row_for_each_utc_day_in_range(start_service):
    client, midnight = start_service(), datetime(2024, 3, 1, tzinfo=UTC).timestamp()
    with client.service.store.begin_transaction() as connection:
        for offset, count in ((-49 * HOUR, 1000), (-1, 1), (0, 2), (24 * HOUR - 1, 4), (24 * HOUR, 1000)):
            daily_counts.add_counts(connection, midnight + offset, {"messages": count})
        daily_counts.add_counts(connection, midnight, {"scored_messages": 6, "signal:asks_age": 3})
    rows = csv.DictReader(io.StringIO(client.get("/v1/stats.csv?from=2024-02-28&to=2024-03-01").text))
    assert [(row["date"], row["messages"], row["signals:asks_age"]) for row in rows] == [
        ("2024-02-28", "0", "0"),
        ("2024-02-29", "1", "0"),
        ("2024-03-01", "6", "3"),
    ]


@sqlite_only
def test_statistics_invalid_range_is_rejected(start_service):
    client = start_service()
    queries = ("from=2024-03-02&to=2024-03-01", "from=0001-01-01", "to=0001-01-01", "from=soon")
    assert [client.get(f"/v1/stats?{query}").status_code for query in queries] == [400, 400, 400, 422]


@sqlite_only
def test_metrics_after_restart_keep_statistics(client, start_service):
    client.post_verdict("alpha", "cleared")
    expected = {
        "groomwatch_backlog_entries 1.0",
        "groomwatch_queue_entries_total 2.0",
        'groomwatch_verdicts{verdict="cleared"} 1.0',
        'groomwatch_review_seconds_bucket{le="3600"} 1.0',
        f'groomwatch_signal_messages_total{{signal="{SECRET_SIGNAL}"}} 2.0',
    }
    assert expected - set(start_service().get("/metrics").text.splitlines()) == set()


@sqlite_only
def test_queued_event_is_not_repeated_while_conversation_waits(client):
    post_and_rank(client, {"alpha": [QUEUED_TEXT + " again"]}, first_id=9)
    assert sorted(list_queued_events(client)) == ["alpha", "beta"]


def test_queued_event_is_sent_again_when_conversation_returns(client):
    client.delete(f"/v1/verdicts/{client.post_verdict('alpha', 'cleared')}").raise_for_status()
    assert list_queued_events(client)[2:] == ["alpha"]


def restart_with_rescoring(client, start_service):
    client.service.store.set_setting(settings.SCORER_FINGERPRINT, "an older version's")
    return start_service(webhook=WEBHOOK_URL)


def test_rescoring_repeats_no_event_and_no_count(client, start_service):
    expected = get_totals(client)
    client = restart_with_rescoring(client, start_service)
    client.service.queue.refresh_ranks()
    assert len(list_queued_events(client)) == 2
    assert get_totals(client) == expected


@sqlite_only
def test_rescoring_defers_events_of_old_conversations_only(client, start_service):
    with client.service.store.begin_transaction() as connection:  # As if the older version had queued none.
        connection.execute(queue_entries.delete())
        connection.execute(outbox.delete())
    client = restart_with_rescoring(client, start_service)
    client.post_messages([{"id": 1, "conversation": "new", "author": "ada", "text": QUEUED_TEXT}])
    client.service.ranking_worker.rank_conversations(["alpha", "new"])
    assert list_queued_events(client) == ["new"]
    client.service.queue.refresh_ranks()
    assert sorted(list_queued_events(client)) == ["alpha", "beta", "new"]
