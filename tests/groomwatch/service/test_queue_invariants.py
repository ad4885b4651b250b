"""What the signals queue stays queued, in `scan` and in the service. All chat is harmless, between adults."""

import json
import random
import shutil

import pytest

import groomwatch
from groomwatch.reporting.queue.text import render_jsonl
from groomwatch.service.review_queue import interleave_orders
from groomwatch.signals import BUILTIN_EXAMPLES, DEFAULT_ENCODER

pytestmark = pytest.mark.slow

SIGNALS = ["add me on whatsapp", "can you send me a photo?", "where do you live?", "dont tell anyone ok"]
NEUTRAL = ["the printer needs a new driver", "rain again", "the invoice is paid"]
STATEMENT = "i'm 12"


def make_records(conversation, author, texts, recipient="", first_id=0, **fields):
    shared_fields = {"conversation": conversation, "author": author, "recipient": recipient, **fields}
    return [{"id": f"m{index}", "text": text, **shared_fields} for index, text in enumerate(texts, first_id)]


def make_random_records(rng):
    records = []
    for index in range(30):
        pair = rng.sample(range(14), 2)
        for first_id, (author, recipient) in ((0, pair), (10, pair[::-1])):
            texts = rng.sample(SIGNALS + NEUTRAL, rng.randint(1, 4))
            age = {"age": 30 + author} if author % 2 else {}
            records += make_records(f"c{index}", f"user{author}", texts, f"user{recipient}", first_id, **age)
    return records


def scan_records(records, model=None, **options):
    queue = groomwatch.load(model, allow_demo=True).scan(records, **options)
    return list(map(json.loads, render_jsonl(queue).splitlines()))


def get_queued_ids(entries):
    return {entry["conversation"] for entry in entries if entry["reasons"] != ["next_best"]}


def get_account_ids(entries):
    return {entry["author"] for entry in entries} - {None}


@pytest.mark.parametrize("database", [None])
@pytest.mark.parametrize("seed", range(3))
def test_queue_with_model_verdict_or_statement_keeps_signal_entries(start_service, get_trained_model, seed):
    rng = random.Random(seed)
    records = make_random_records(rng)
    expected, expected_accounts = (
        get_queued_ids(scan_records(records)),
        get_account_ids(scan_records(records, by="account")),
    )
    verdicts = [{"conversation": rng.choice(sorted(expected)), "verdict": "confirmed"}]
    statements = [
        row
        for user in rng.sample(range(14), 5)
        for row in make_records(f"s{user}", f"user{user}", [STATEMENT])
    ]
    assert 5 < len(expected) < 30
    assert expected <= get_queued_ids(scan_records(records, get_trained_model()))
    assert expected <= get_queued_ids(scan_records(records + statements))
    assert expected_accounts == get_account_ids(scan_records(records + statements, by="account"))

    client = start_service(get_trained_model(), signals=True, allow_demo=True)
    client.post_messages(records)
    assert expected <= get_queued_ids(client.get_queue().values())
    client.post_messages(statements)
    assert expected <= get_queued_ids(client.get_queue().values())
    client.request_json("POST", "/v1/verdicts", verdicts)
    client.request_json("POST", "/v1/learn")
    expected.remove(verdicts[0]["conversation"])
    assert expected <= get_queued_ids(client.get_queue().values())
    assert expected <= get_queued_ids(
        scan_records(records + statements, get_trained_model(), verdicts=verdicts)
    )


@pytest.mark.parametrize("database", [None])
def test_retention_with_model_keeps_conversation_queued_by_signals(start_service, get_trained_model):
    client = start_service(get_trained_model(), signals=True, allow_demo=True, retain_days=0)
    client.post_messages(make_records("sale", "ada", SIGNALS) + make_records("office", "bo", NEUTRAL))
    client.service.apply_retention()
    assert {id: entry["reasons"] for id, entry in client.get_queue().items()} == {"sale": ["stages"]}


def test_interleave_orders_alternates_after_flagged_entries():
    flagged, by_signals = [True, False, False, False, False, False], [False, True, True, False, False, False]
    assert interleave_orders(flagged, by_signals, [0, 1, 2, 3, 4, 5]) == [0, 5, 1, 4, 2, 3]


@pytest.mark.parametrize("by", ["conversation", "account"])
def test_queue_with_learned_order_keeps_signal_entries_in_every_second_position(start_service, by):
    client = start_service(signals=True)
    client.post_messages([row for n in range(3) for row in make_records(f"signals{n}", f"s{n}", SIGNALS)])
    client.post_messages([row for n in range(40) for row in make_records(f"office{n}", f"o{n}", NEUTRAL)])
    client.service.ranking_worker.set_reranker(
        lambda evidence: [id.startswith("office") for id in evidence.corpus.conversations]
    )
    entries = client.request_json("GET", f"/v1/queue?limit=6&by={by}")
    conversation_ids = [
        entry["conversation"] if by == "conversation" else entry["conversations"][0] for entry in entries
    ]
    assert conversation_ids == ["office0", "signals0", "office1", "signals1", "office2", "signals2"]
    assert client.request_json("GET", f"/v1/desk/queue?offset=2&limit=4&by={by}")["entries"] == entries[2:]


def test_accounts_with_one_dominant_account_equal_scan(start_service):
    records = [row for n in range(300) for row in make_records(f"bulk{n}", "bulk", SIGNALS, f"contact{n}")]
    records += [row for n in range(25) for row in make_records(f"one{n}", "repeater", SIGNALS[:1], f"r{n}")]
    records += make_random_records(random.Random(0)) + make_records("quiet", "bulk", NEUTRAL, "colleague")
    client = start_service(signals=True)
    client.post_messages(records)
    for limit in (3, 11, 25):
        assert client.request_json("GET", f"/v1/queue?by=account&limit={limit}") == scan_records(
            records, by="account", top=limit
        )


def test_accounts_with_statement_against_record_keep_writer_and_show_conflict(start_service):
    records = [row for n in range(10) for row in make_records(f"c{n}", "ada", SIGNALS, f"contact{n}", age=34)]
    records += make_records("shoes", "ada", [STATEMENT]) + make_records(
        "work", "bo", SIGNALS[:1], "ada", age=40
    )
    client = start_service(signals=True)
    client.post_messages(records)
    accounts = client.request_json("GET", "/v1/queue?by=account")
    assert accounts == scan_records(records, by="account")
    assert [(account["author"], account["age_conflict"]) for account in accounts] == [
        ("ada", True),
        (None, False),
    ]
    assert "ada says that they are under 18, but is an adult on record." in accounts[1]["why"]


def test_accounts_with_statement_and_no_record_keep_writer_but_name_nobody_in_conversation():
    (account,) = scan_records(make_records("c", "ada", [*SIGNALS, STATEMENT]), by="account")
    assert (account["author"], account["minor"], account["best"][0]["author"]) == ("ada", "says", None)


def test_retention_expires_statement_with_its_message(start_service):
    client = start_service(signals=True, retain_days=0)
    client.post_messages(
        make_records("shoes", "ada", [STATEMENT]) + make_records("work", "bo", SIGNALS[:1], "ada")
    )
    assert get_queued_ids(client.get_queue().values()) == {"work"}
    client.service.apply_retention()
    assert [user["minor"] for user in client.get_queue()["work"]["participants"]] == [None, None]
    client.service.apply_retention()
    assert client.get_queue() == {}


def test_cleared_conversation_with_repeated_conduct_is_reopened(start_service):
    client, records = start_service(signals=True), make_records("sale", "ada", SIGNALS)
    client.post_messages(records)
    client.post_verdict("sale", "cleared")
    repeated_records = make_records("sale", "ada", SIGNALS, first_id=10)
    client.post_messages(repeated_records[:1])
    assert client.get_queue() == {}
    client.post_messages(repeated_records[1:])
    expected = scan_records(
        records + repeated_records, verdicts=[{"conversation": "sale", "verdict": "cleared", "messages": 4}]
    )
    assert [entry["reopened"] for entry in expected] == [True]
    assert list(client.get_queue().values()) == expected


@pytest.mark.parametrize("database", [None])
def test_restart_with_other_weights_ranks_again(start_service, get_trained_model, tmp_path):
    client = start_service(get_trained_model(), signals=True, allow_demo=True)
    texts = [*SIGNALS[:3], "we should meet up"]
    client.post_messages([row for n in range(15) for row in make_records(f"c{n}", f"a{n}", texts)])
    client.post_messages(make_records("secret", "bo", [SIGNALS[3], "r u home alone"]))
    assert list(client.get_queue(1)) == ["c0"]
    (tmp_path / "weights.toml").write_text("isolation = 1000")
    client = start_service(
        get_trained_model(), signals=True, allow_demo=True, weights=tmp_path / "weights.toml"
    )
    assert list(client.get_queue(1)) == ["secret"]


@pytest.mark.parametrize("database", [None])
def test_restart_with_other_examples_changes_scorer_fingerprint(start_service, tmp_path):
    (examples := tmp_path / "examples").mkdir()
    path = shutil.copy(BUILTIN_EXAMPLES / "asks_age.toml", examples / "asks_age.toml")
    previous_fingerprint = start_service(signals=True, examples=examples).service.store.get_setting("scorer")
    path.write_text(
        path.read_text().replace('examples = """\n', 'examples = """\nwhich decade are you in\n', 1)
    )
    assert (
        start_service(signals=True, examples=examples).service.store.get_setting("scorer")
        != previous_fingerprint
    )


@pytest.mark.parametrize("database", [None])
def test_service_with_federated_model_and_other_named_encoder_starts(
    start_service, train_data, tiny_encoder, tmp_path
):
    corpus, labels = train_data
    options = {"family": "federated", "mode": "central", "dp": "none", "encoder": tiny_encoder}
    groomwatch.train(corpus, authors=labels, **options).save(tmp_path / "model")
    client = start_service(tmp_path / "model", signals=True, allow_demo=True, encoder=DEFAULT_ENCODER)
    client.post_messages(make_records("sale", "ada", SIGNALS))
    assert "stages" in client.get_queue()["sale"]["reasons"]


@pytest.mark.parametrize("database", [None])
def test_import_of_one_account_ranks_each_conversation_a_bounded_number_of_times(start_service, monkeypatch):
    monkeypatch.setattr("groomwatch.service.service._MAX_UNSCORED_MESSAGES", 100)
    client, ranked_ids = start_service(signals=True), []

    def record_ranked_ids(evidence):
        ranked_ids.extend(evidence.corpus.conversations)
        return [0] * len(evidence.corpus.conversations)

    client.service.ranking_worker.restore_reranker(record_ranked_ids)
    for batch in range(40):
        client.post_messages(
            [row for n in range(50) for row in make_records(f"c{batch}-{n}", "bulk", SIGNALS)]
        )
    assert len(ranked_ids) < 4 * 2_000


@pytest.mark.parametrize("days", [(1, 2), (2, 1)])
def test_age_record_with_correction_applies_newest(start_service, days):
    client = start_service()
    for day in days:
        client.post_messages(
            make_records(f"c{day}", "ada", NEUTRAL, time=f"2026-03-0{day}T10:00:00Z", age={1: 14, 2: 41}[day])
        )
    assert client.get_queue()["c1"]["participants"][0]["minor"] is None
