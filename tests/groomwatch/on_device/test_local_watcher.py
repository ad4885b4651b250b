"""The watcher of one device's user, on the real signals. The conversations are between adults."""

import json
import time
from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs

import groomwatch
from chatcore.detection.detector import compute_window_scores, replace_thresholds
from federated.deployment.party_directories import read_node_corpus
from groomwatch import InputError
from groomwatch.on_device import conversations
from groomwatch.on_device.rule import PEAKS, load_rule
from groomwatch.signals.finder import SignalFinder

pytestmark = pytest.mark.slow

SECRECY, PLATFORM = "Please don't tell anyone about this.", "Can we move this chat to WhatsApp?"
GIFT, ALONE = "I can send you a gift card.", "Are you home alone right now?"
SIGNAL_TEXTS = [SECRECY, PLATFORM, GIFT, ALONE]


@pytest.fixture(scope="module", autouse=True)
def shared_finder():
    """Every watcher gets the same real finder, so that its weights load once."""
    finder = SignalFinder()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("groomwatch.api.local_watcher.SignalFinder", lambda encoder: finder)
        yield finder


@pytest.fixture(scope="module")
def model(get_trained_model):
    return groomwatch.load(get_trained_model(), allow_demo=True)


def create_watcher(model=None, **options):
    return (model or groomwatch.load(None)).watch(**{"local_user": "me"} | options)


def feed(watcher, texts, author="sam", conversation="c"):
    return watcher.feed_many({"conversation": conversation, "author": author, "text": text} for text in texts)


def set_thresholds(model, **fields):
    thresholds = structs.replace(model.info.thresholds, **fields)
    return replace(model, detector=replace_thresholds(model.detector, thresholds))


def read_state_files(directory):
    return b"".join(path.read_bytes() for path in directory.rglob("*.msgpack"))


def test_feed_with_contact_signals_explains_warning():
    [warning] = feed(create_watcher(), ["Hello", "", f"{SECRECY} {GIFT} {PLATFORM}"])
    assert warning[:5] == ("c", "sam", 2, 3, None)
    assert set(warning.signals) == {"asks_secrecy", "offers_gift", "moves_platform"}
    assert "keep a secret" in warning.reasons[warning.signals.index("asks_secrecy")]


@pytest.mark.parametrize(("local_user", "author"), [("me", "me"), (" me ", "me"), (7, "7"), ("é", "e\u0301")])
def test_feed_with_own_signals_does_not_warn(local_user, author):
    watcher = create_watcher(local_user=local_user)
    assert feed(watcher, SIGNAL_TEXTS, author) + feed(watcher, ["Hello"]) == []


def test_feed_with_introductions_does_not_warn():
    assert feed(create_watcher(minor=True), ["How old are you?", "Where do you live?"]) == []


def test_feed_for_minor_warns_earlier():
    [earlier], [later] = (feed(create_watcher(minor=minor), SIGNAL_TEXTS) for minor in (True, False))
    assert earlier.message < later.message


def test_feed_in_group_keeps_contacts_apart():
    watcher = create_watcher()
    assert not any(feed(watcher, [text], f"user{index}") for index, text in enumerate(SIGNAL_TEXTS))


@pytest.mark.parametrize("batch_size", [1, 2, 9])
def test_feed_with_split_sentence_matches_scan_scores(shared_finder, batch_size):
    texts, watcher = ["Hello.", "how old", "are you", "can we move", "to whatsapp"], create_watcher()
    for start in range(0, len(texts), batch_size):
        feed(watcher, texts[start : start + batch_size])
    corpus = groomwatch.read([{"conversation": "c", "author": "sam", "text": text} for text in texts])
    scores = shared_finder.score_messages(corpus)[:, :-1].max(axis=0)
    assert scores[list(load_rule().strengths).index("asks_age")] >= 0.5
    peaks = watcher.live_conversations.states["c"].contacts["sam"].rule_state[PEAKS]
    assert peaks == pytest.approx((scores >= 0.5) * scores**2, abs=0.02)


def test_feed_with_model_ignores_own_messages(model):
    watcher = create_watcher(set_thresholds(model, window=0, skepticism=2))
    assert feed(watcher, ["Lunch?"] * 20, "me") + feed(watcher, ["Lunch?"]) == []
    [warning] = feed(watcher, ["Lunch?"])
    assert warning.reasons == ["Some messages look like ones that other people have reported."]


def set_constant_evidence(model, peak, role=1, role_margin=1.4):
    """Return a model that gives every message the same evidence."""
    detector = model.detector
    detector = replace(
        detector,
        messages=replace(detector.messages, weights=0 * detector.messages.weights),
        intercepts=np.array([peak, 0, role], np.float32),
        pooling=replace(detector.pooling, role_margin=role_margin),
    )
    return set_thresholds(replace(model, detector=detector), skepticism=1)


@pytest.mark.parametrize(
    ("role", "role_margin", "expected_count"),
    [(1, 1.4, 1), (-1, 1.4, 0), (-1, np.inf, 1)],
    ids=["target", "partner", "no attribution"],
)
def test_feed_with_model_does_not_warn_on_a_partners_replies(model, role, role_margin, expected_count):
    model = set_constant_evidence(model, 50, role, role_margin)
    assert len(feed(create_watcher(model), ["Lunch at noon?"] * 3)) == expected_count
    assert len(feed(model.watch(), ["Lunch at noon?"] * 3)) == 1  # A platform flags the conversation anyway.


@pytest.mark.parametrize(("odds_ratio", "expected"), [(1.2, False), (1.3, True)])
def test_dismiss_with_model_requires_higher_odds(model, odds_ratio, expected):
    model = set_constant_evidence(model, peak=3)
    corpus = groomwatch.read([{"conversation": "c", "author": "sam", "text": "Lunch at noon?"}])
    [score] = compute_window_scores(model.detector, corpus)
    odds = score / (1 - score) / odds_ratio
    watcher = create_watcher(set_thresholds(model, window=float(odds / (1 + odds)), skepticism=1))
    assert feed(watcher, corpus.text)
    watcher.dismiss("c")
    assert bool(feed(watcher, corpus.text)) == expected


def test_list_warnings_after_later_signal_includes_it():
    [warning] = feed(watcher := create_watcher(), [f"{SECRECY} {GIFT} {PLATFORM}", ALONE])
    [current] = watcher.list_warnings()
    assert set(current.signals) - set(warning.signals) == {"asks_alone"}
    assert len(current.reasons) == 4


def test_dismiss_then_filler_does_not_warn():
    feed(watcher := create_watcher(), SIGNAL_TEXTS)
    assert watcher.dismiss("c")
    assert feed(watcher, ["Lunch?", SECRECY]) == watcher.list_warnings() == []


def test_dismiss_without_warning_stores_no_verdict(tmp_path):
    feed(watcher := create_watcher(node=tmp_path), ["Lunch?"])
    assert not watcher.dismiss("c")
    assert (tmp_path / "chats.jsonl").read_bytes() == (tmp_path / "verdicts.jsonl").read_bytes() == b""


def test_state_after_restart_equals_state_before(tmp_path):
    with create_watcher(state=tmp_path) as watcher:
        feed(watcher, SIGNAL_TEXTS)
        watcher.dismiss("c")
        feed(watcher, [GIFT])
        feed(watcher, SIGNAL_TEXTS, conversation="../d")
        warnings = watcher.list_warnings()
    with create_watcher(state=tmp_path) as restarted:
        assert restarted.list_warnings() == warnings != []
        states = [each.live_conversations.states["c"].contacts["sam"] for each in (watcher, restarted)]
    np.testing.assert_array_equal(states[0].rule_state, states[1].rule_state)


@pytest.mark.parametrize(("window", "expected_count"), [(0, 1), (1e-300, 0)])
def test_state_after_restart_keeps_windows_of_same_model_only(model, tmp_path, window, expected_count):
    for threshold in (0, window):
        with create_watcher(set_thresholds(model, window=threshold, skepticism=2), state=tmp_path) as watcher:
            warnings = feed(watcher, ["Lunch?"])
    assert len(warnings) == expected_count


def test_state_without_node_holds_no_text(tmp_path):
    with create_watcher(state=tmp_path) as watcher:
        feed(watcher, ["zebra"])
    assert b"sam" in read_state_files(tmp_path)
    assert b"zebra" not in read_state_files(tmp_path)


def test_state_when_idle_is_deleted_at_restart(tmp_path):
    with create_watcher(state=tmp_path) as watcher:
        feed(watcher, ["Lunch?"])
    time.sleep(0.01)
    create_watcher(state=tmp_path, idle_days=1e-9).close()
    assert read_state_files(tmp_path) == b""


def test_state_in_use_is_rejected(tmp_path):
    with create_watcher(state=tmp_path), pytest.raises(InputError, match="in use"):
        create_watcher(state=tmp_path)


def test_state_with_damaged_file_names_it(tmp_path):
    with create_watcher(state=tmp_path) as watcher:
        feed(watcher, ["Lunch?"])
    (path := next(tmp_path.rglob("*.msgpack"))).write_bytes(b"\x84")
    with pytest.raises(InputError, match=path.name):
        create_watcher(state=tmp_path)


def test_answers_with_node_store_only_answered_conversations(tmp_path):
    watcher = create_watcher(node=tmp_path)
    for conversation in ("reported", "dismissed", "unanswered"):
        feed(watcher, SIGNAL_TEXTS, f"{conversation}-contact", conversation)
    watcher.report("reported")
    watcher.dismiss("dismissed")
    corpus, labels = read_node_corpus(tmp_path)
    assert corpus.text == SIGNAL_TEXTS * 2
    assert (labels.confirmed, labels.cleared) == ({"reported"}, {"dismissed"})
    assert labels.authors == {"reported-contact"}


def test_report_after_dismissal_and_restart_stores_each_message_once(tmp_path):
    options = {"state": tmp_path / "state", "node": tmp_path / "node"}
    with create_watcher(**options) as watcher:
        feed(watcher, SIGNAL_TEXTS)
        watcher.dismiss("c")
        feed(watcher, ["No thanks."], "me")
    with create_watcher(**options) as watcher:
        watcher.report("c")
    corpus, labels = read_node_corpus(options["node"])
    assert (corpus.text, labels.confirmed) == ([*SIGNAL_TEXTS, "No thanks."], {"c"})


def test_dismiss_after_report_keeps_confirmed_verdict(tmp_path):
    feed(watcher := create_watcher(node=tmp_path), SIGNAL_TEXTS)
    watcher.report("c")
    watcher.dismiss("c")
    assert read_node_corpus(tmp_path)[1].confirmed == {"c"}


@pytest.mark.parametrize(("author", "expected"), [(None, set()), ("kim", {"kim"})])
def test_report_in_group_names_only_given_author(tmp_path, author, expected):
    feed(watcher := create_watcher(node=tmp_path), SIGNAL_TEXTS)
    feed(watcher, ["Lunch?"], "kim")
    watcher.report("c", author)
    assert read_node_corpus(tmp_path)[1].authors == expected


def test_report_of_author_outside_buffer_gives_valid_verdict(tmp_path, monkeypatch):
    monkeypatch.setattr(conversations, "MAX_UNLABELLED_MESSAGES", 2)
    feed(watcher := create_watcher(node=tmp_path), ["Lunch?"])
    feed(watcher, ["One", "Two"], "me")
    watcher.report("c")
    corpus, labels = read_node_corpus(tmp_path)
    assert (corpus.text, labels.confirmed, labels.authors) == (["One", "Two"], {"c"}, set())


@pytest.mark.parametrize("identifier", ["'@sam", "=1+1", "007", 'a"b', "null"])
def test_report_with_unusual_id_gives_valid_verdict(tmp_path, identifier):
    feed(watcher := create_watcher(node=tmp_path), ["Lunch?"], identifier, identifier)
    watcher.report(identifier)
    corpus, labels = read_node_corpus(tmp_path)
    assert labels.mark_target_messages(corpus).tolist() == [True]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("authors.txt", "sam\n"),
        ("verdicts.csv", ""),
        ("chats.jsonl", json.dumps({"conversation": "c", "author": "sam", "text": "Lunch?", "line": 1})),
    ],
)
def test_node_with_other_data_is_rejected_unchanged(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=name):
        create_watcher(node=tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: content}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"local_user": ""}, "local_user is missing"),
        ({"minor": "no"}, "minor must be"),
        ({"local_user": None, "minor": True}, "require local_user"),
        ({"local_user": None}, "without a model"),
    ],
)
def test_watch_with_invalid_option_names_it(options, message):
    with pytest.raises(InputError, match=message):
        create_watcher(**options)
