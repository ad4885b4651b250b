"""`scan` without a model, from a table of messages to the page. All text is harmless talk between adults."""

import csv
import io
import json
import re

import pytest

import groomwatch
from groomwatch.reporting.queue.page import render_html
from groomwatch.reporting.queue.text import render_csv

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("shared_signal_finder")]

FIVE_SIGNAL_TEXTS = [
    "ur so pretty",
    "whats ur snap",
    "r u home alone",
    "dont tell anyone ok",
    "we shоuld meet up",
]
THREE_SIGNAL_TEXTS = ["you have a lovely smile", "how old are you", "add me on telegram"]


def build_messages(sender, recipient, texts, first_index=0):
    return [
        {
            "message_id": f"{sender}-{recipient}-{n}",
            "sender_id": sender,
            "recipient_id": recipient,
            "body": text,
            "created_at": f"2025-03-01 10:{n:02d}:00",
        }
        for n, text in enumerate(texts, first_index)
    ]


@pytest.fixture(scope="module")
def message_rows():
    benign_texts = ["the boiler broke again", "shall we meet at the library", "I flew with Virgin"]
    rows = [row for n in range(30) for row in build_messages(f"a{n}", f"b{n}", benign_texts)]
    rows += build_messages("pushy", "ada", FIVE_SIGNAL_TEXTS) + build_messages(
        "ada", "pushy", ["the report is late"], first_index=9
    )
    rows += [row for n in range(40) for row in build_messages("sender", f"c{n}", THREE_SIGNAL_TEXTS)]
    return rows[::-1]


def scan_without_model(rows, **options):
    return groomwatch.load(None).scan(rows, **options)


@pytest.fixture(scope="module")
def queue(message_rows):
    return scan_without_model(message_rows)


def test_scan_without_model_queues_conversations_and_flags_none(queue):
    assert len(queue) == 41
    assert not any(entry.flagged for entry in queue)


def test_scan_with_five_signals_ranks_conversation_first(queue):
    entry = queue[0]
    assert (entry.author, entry.reasons) == ("pushy", ("stages",))
    assert set(entry.signals) == {
        "flatters",
        "moves_platform",
        "asks_alone",
        "asks_secrecy",
        "proposes_meeting",
    }
    assert entry.why.startswith("Line 5 may propose to meet (")
    assert entry.why.endswith("These lines are from pushy.")


def test_scan_entry_keeps_message_ids_and_times(queue):
    entry = queue[0]
    assert [line.id for line in entry.lines] == [f"pushy-ada-{n}" for n in range(5)]
    assert "10:00:00" in entry.first_time
    assert "10:09:00" in entry.last_time


def test_scan_with_top_above_queued_count_appends_next_best(message_rows):
    assert [
        (entry.reasons, entry.author) for entry in scan_without_model(message_rows, top=42).entries[41:]
    ] == [(("next_best",), None)]


def test_scan_with_minor_recipient_ranks_conversation_first(message_rows):
    first = scan_without_model(message_rows, minors=["c7"])[0]
    assert [(participant.id, participant.minor) for participant in first.participants] == [
        ("sender", None),
        ("c7", "known"),
    ]
    assert "c7 is known to be a minor" in first.why


def test_scan_by_account_groups_conversations_of_one_author(message_rows):
    queue = scan_without_model(message_rows, by="account")
    assert [account.author for account in queue] == ["sender", "pushy"]
    assert len(queue[0].contacts) == len(queue[0].conversations) == 40
    assert len(queue[0].best) == 3
    assert queue[0].signals == {"asks_age": 40, "flatters": 40, "moves_platform": 40}


def test_scan_by_account_with_one_signal_to_many_users_queues_account():
    rows = [row for n in range(25) for row in build_messages("sender", f"c{n}", THREE_SIGNAL_TEXTS[2:])]
    assert len(scan_without_model(rows)) == 0
    assert [account.author for account in scan_without_model(rows, by="account")] == ["sender"]


def test_scan_by_account_with_minor_author_keeps_conversation_unattributed(message_rows):
    queue = scan_without_model(message_rows, by="account", minors=["pushy"])
    assert [(account.author, len(account.conversations)) for account in queue] == [("sender", 40), (None, 1)]


@pytest.fixture(scope="module")
def scan_after_verdict(tmp_path_factory):
    """Return a function that appends messages to a cleared conversation, and scans it."""
    directory = tmp_path_factory.mktemp("verdicts")
    rows = build_messages("pushy", "ada", FIVE_SIGNAL_TEXTS)
    (exported_row,) = csv.DictReader(io.StringIO(render_csv(scan_without_model(rows))))
    with (directory / "verdicts.csv").open("w", newline="") as file:
        csv.writer(file).writerows([[*exported_row, "verdict"], [*exported_row.values(), "cleared"]])

    def scan_with_new_messages(*texts):
        return scan_without_model(
            rows + build_messages("pushy", "ada", texts, first_index=10), verdicts=directory / "verdicts.csv"
        )

    return scan_with_new_messages


def test_scan_with_verdict_excludes_conversation(scan_after_verdict):
    queue = scan_after_verdict()
    assert len(queue) == 0
    assert "Left out 1 conversation" in queue.summary


def test_scan_with_repeated_signal_after_verdict_excludes_conversation(scan_after_verdict):
    assert len(scan_after_verdict("rain again", "let's meet on friday")) == 0


def test_scan_with_new_signal_after_verdict_reopens_conversation(scan_after_verdict):
    assert [entry.reopened for entry in scan_after_verdict("rain again", "where do you live")] == [True]


@pytest.fixture(scope="module")
def page(message_rows):
    return render_html(scan_without_model(message_rows, show_text=True))


def test_render_html_shows_all_participants_and_original_text(page):
    assert all(f"<bdi>c{n}</bdi>" in page for n in range(40))
    assert all(text in page for text in [*FIVE_SIGNAL_TEXTS, "the report is late"])


def test_render_html_shows_caveat_and_source(page):
    assert "may be the child" in page
    assert "The list" in page


def test_render_html_links_resolve_to_entries(page):
    assert set(re.findall(r'href="#([^"]+)"', page)) <= set(re.findall(r'id="([^"]+)"', page))
    assert 'also in <a href="#rank-3">' in page


@pytest.mark.parametrize("by", ["conversation", "account"])
@pytest.mark.parametrize("output_format", ["table", "jsonl", "csv", "html"])
def test_scan_command_prints_text_only_with_show_text(cli, message_rows, tmp_path, by, output_format):
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, message_rows)))
    command = ["scan", tmp_path / "t.jsonl", "--by", by, "--format", output_format]
    assert "lovely smile" not in cli(*command).output
    assert "lovely smile" in cli(*command, "--show-text").stdout


def test_scan_with_unsupported_language_reports_its_fraction():
    queue = scan_without_model(
        build_messages("ana", "luz", ["mañana vamos a pintar la cocina si no llueve demasiado"])
    )
    assert queue.unknown_language > 0.9
    assert "other than English (Spanish" in queue.summary


@pytest.mark.parametrize("options", [{"top": 0}, {"by": "person"}, {"weights": "missing.toml"}])
def test_scan_with_invalid_option_raises_input_error(options):
    with pytest.raises(groomwatch.InputError):
        scan_without_model(build_messages("ada", "bo", ["hello"]), **options)


def test_scan_with_unsupported_language_marks_entry_and_counts_conversations():
    spanish = [
        "mañana vamos a pintar la cocina si no llueve demasiado",
        "después podemos comprar unas sillas nuevas para el comedor",
    ] * 4
    rows = (
        build_messages("ana", "luz", [*spanish, *THREE_SIGNAL_TEXTS[1:]])
        + build_messages("eva", "sol", spanish)
        + build_messages("pushy", "ada", FIVE_SIGNAL_TEXTS)
    )
    queue = scan_without_model(rows, top=2)
    assert [entry.unsupported_language for entry in queue] == [None, "Spanish"]
    assert "do not support the language of 2 conversations" in queue.summary


def test_scan_with_muted_signal_omits_it(tmp_path):
    (path := tmp_path / "weights.toml").write_text("proposes_meeting = 0")
    (entry,) = scan_without_model(build_messages("pushy", "ada", FIVE_SIGNAL_TEXTS), weights=path)
    assert set(entry.signals) == {"flatters", "moves_platform", "asks_alone", "asks_secrecy"}


@pytest.mark.parametrize(("verdict", "expected"), [("cleared", ["ada", "bo"]), ("confirmed", ["bo", "ada"])])
def test_scan_with_verdict_on_account_ranks_it_higher_only_if_confirmed(verdict, expected):
    rows = [row for name in ("ada", "bo") for row in build_messages(name, "cy", FIVE_SIGNAL_TEXTS)]
    queue = scan_without_model(rows, verdicts=[{"conversation": "old", "verdict": verdict, "author": "bo"}])
    assert [entry.author for entry in queue] == expected
