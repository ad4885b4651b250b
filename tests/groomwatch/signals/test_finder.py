"""The signals, on the real default encoder."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

from chatcore.corpus.corpus import Corpus
from groomwatch.signals.ages import says_minor
from groomwatch.signals.finder import SIGNAL_THRESHOLD, SignalFinder
from groomwatch.signals.sentences import split_sentences
from groomwatch.signals.spelling import respelled

pytestmark = pytest.mark.slow

SENTENCES = Path(__file__).parents[3] / "benchmarks/sentences"


@pytest.fixture(scope="module")
def finder():
    return SignalFinder()


def list_fired_signals(finder, *texts):
    names = np.array([signal.name for signal in finder.signals])
    return [names[row].tolist() for row in finder.score_texts(texts) >= SIGNAL_THRESHOLD]


def test_score_texts_development_sentences_meet_recall_and_false_positive_bounds(finder):
    with (SENTENCES / "dev-en.tsv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    found = list_fired_signals(finder, *(row["text"] for row in rows))
    hit = np.array([row["signal"] in names for row, names in zip(rows, found, strict=True)])
    example = np.array([row["kind"] == "example" for row in rows])
    assert hit[example].mean() >= 0.85
    assert hit[~example].mean() <= 0.1


def test_score_texts_topic_words_fire_nothing(finder):
    texts = ["I booked a flight with Virgin", "is the hotel room free on friday", "", "17", ":)"]
    assert list_fired_signals(finder, *texts) == [[]] * 5


@pytest.mark.parametrize(
    "typed",
    [
        "wherе dо yоu livе",
        "ｗｈｅｒｅ ｄｏ ｕ ｌｉｖｅ",
        "wh\u200bere do you li\u00adve",
        "wh3r3 d0 y0u l1v3",
    ],
)
def test_score_texts_disguised_text_keeps_scores(finder, typed):
    assert np.array_equal(finder.score_texts([typed]), finder.score_texts(["where do you live"]))


def test_score_texts_long_message_keeps_signal(finder):
    filler = "The boiler broke again and the plumber cannot come before the end of the month. "
    assert list_fired_signals(finder, filler * 20 + "Please don't tell anyone about this. " + filler) == [
        ["asks_secrecy"]
    ]


def test_respelled_chat_spelling_is_expanded():
    assert respelled("Plsss dont tell ur m8, top s e c r e t") == "please don't tell your mate, top secret"
    assert respelled("room 101 at 3pm") == "room 101 at 3pm"


def test_split_sentences_any_length_keeps_every_word():
    for length in range(1, 130):
        words = [f"w{n}." if n % 53 == 5 else f"w{n}" for n in range(length)]
        assert {word for piece in split_sentences(" ".join(words)) for word in piece.split()} == set(words)


MINOR = [
    *("im 15", "I’m only 13 lol", "i am fourteen years old", "i turn 16 next week", "16 y/o", "im in year 9"),
    *("I'm in 8th grade", "i'm underage", "tengo 15 años", "tenho 14", "j'ai 13 ans", "ich bin erst 15"),
]
NO_MINOR = [
    *("im 18", "i am 45 years old", "im 15 minutes away", "I'm 10/10 sure", "i'm 5'11", "I'm 100% sure"),
    *("my son is 12", "when I was 14", "she said im 15", "I feel like I'm 12", "I teach 8th grade"),
    *("a 12 year old whisky", "i'm 12.5 stone", "tengo 15 años de experiencia", "bin 10 min zu spät", "15"),
]


def test_says_minor_fires_on_own_minor_age_only():
    assert [text for text in MINOR + NO_MINOR if says_minor([text])[0]] == MINOR


@pytest.mark.parametrize(
    ("question", "answer", "minor"),
    [
        ("how old are you?", "14, you?", True),
        ("how old are you?", "41, you?", False),
        ("how old were you when you moved?", "14", False),
        ("how many chairs do we need?", "14", False),
    ],
)
def test_score_messages_bare_number_after_age_question_is_age(finder, question, answer, minor):
    chat = Corpus.from_columns("cc", "ab", [question, answer])
    assert finder.score_messages(chat)[:, -1].tolist() == [0, minor]


def test_signals_command_prints_text_only_on_request(cli, tmp_path):
    (tmp_path / "c.csv").write_text("conversation,author,text\nc,ada,rain again\nc,bo,hоw old r u\n")
    result = cli("signals", tmp_path / "c.csv", "--format", "jsonl")
    (record,) = map(json.loads, result.stdout.splitlines())
    assert record.pop("signals").keys() == {"asks_age"}
    assert record == {"conversation": "c", "line": 2, "author": "bo"}
    assert "old r u" not in cli("signals", tmp_path / "c.csv").output
    assert "hоw old r u" in cli("signals", tmp_path / "c.csv", "--show-text").stdout
