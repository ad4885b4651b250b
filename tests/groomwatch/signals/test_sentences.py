import random

import pytest

from groomwatch.signals.sentences import MAX_SENTENCE_WORDS, extract_sentences
from groomwatch.signals.spelling import MAX_WORD_LENGTH

QUESTION = "which town do you live in"


def generate_unknown_words(count):
    rng = random.Random(0)
    return " ".join("".join(rng.choices("bcdfgklmnprst", k=7)) for _ in range(count))


@pytest.mark.parametrize(
    "text",
    [
        "Which town do u live in",
        "whichh town do youu liiiive in",
        "which **town** do you li~~ve~~ in",
        "<b>which</b> town do you _live_ in",
        "> which town do you live in",
        "[which town](https://example.org/a) do you live in",
        "@robin which town do you live in www.example.org/a",
        "which🎈town🎈do🎈you🎈live🎈in",
        "which town do you live in 🇫🇷 :smile:",
        "which-town-do-you-live-in",
        "which town do you l.i.v.e in",
        "wh ich town do you li ve in",
        " ".join(QUESTION),
        "".join(chr(0x1F1E6 + ord(c) - ord("a")) + "\u200b" if c != " " else c for c in QUESTION),
        f'"{QUESTION}"',
    ],
)
def test_extract_sentences_layout_gives_plain_sentence(text):
    assert extract_sentences(text) == [QUESTION]


@pytest.mark.parametrize(
    "text",
    [
        f"the bus was late\n{QUESTION}\nit rained all day",
        "the bus was late\nwhich town do\nyou live in",
        QUESTION.replace(" ", "\n"),
        f"The bus was late. {QUESTION}",
    ],
)
def test_extract_sentences_among_other_lines_includes_sentence(text):
    assert QUESTION in extract_sentences(text)


@pytest.mark.parametrize(
    "text", ["the 1st bus leaves at 5pm", "we have to get her a ticket", "plan a or b", "a mess at the y"]
)
def test_extract_sentences_standard_text_is_unchanged(text):
    assert extract_sentences(text) == [text]


@pytest.mark.parametrize("text", ["", "🎈", "17", "https://example.org/which-town-do-you-live-in"])
def test_extract_sentences_without_words_is_empty(text):
    assert extract_sentences(text) == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I don't want to meet up", []),
        ("no, please don't send me your address", []),
        ("no need to keep it a secret", []),
        ("i can't meet today how about lunch on friday", ["how about lunch on friday"]),
        ("don't add me here, use telegram", ["use telegram"]),
        (f'my dentist asked "{QUESTION}"', ["my dentist asked."]),
        (f"'{QUESTION}' she asked", ["she asked"]),
        (f'i asked him "{QUESTION}"', ["i asked him."]),
        (f'he said "nice weather" so {QUESTION}', [f"he said. so {QUESTION}"]),
    ],
)
def test_extract_sentences_refusal_or_report_is_removed(text, expected):
    assert extract_sentences(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "don't tell anyone about the party",
        "let's not tell the others",
        "you don't have to tell your boss",
        "why don't we meet for lunch",
        "if you don't send me the report i will complain",
        f'i said "{QUESTION}"',
        f'i just asked you "{QUESTION}"',
    ],
)
def test_extract_sentences_own_request_is_kept(text):
    assert extract_sentences(text) == [text.replace('"', "")]


def test_extract_sentences_amid_unknown_words_keeps_only_sentence():
    filler = generate_unknown_words(2_000)
    assert extract_sentences(f"{filler} {QUESTION} {filler}") == [QUESTION]


def test_extract_sentences_random_text_respects_length_limits():
    rng = random.Random(0)
    pieces = [
        "you",
        "a",
        "x" * 3,
        "qz" * 40,
        " ",
        " ",
        " ",
        "\n",
        ".",
        '"',
        "'",
        "*",
        "🎈",
        "1",
        "don't ",
        "é",
    ]
    texts = ["".join(rng.choices(pieces, k=rng.randrange(300))) for _ in range(200)]
    sentences = [sentence.split() for text in texts for sentence in extract_sentences(text)]
    assert max(map(len, sentences)) <= MAX_SENTENCE_WORDS
    assert max(len(word) for words in sentences for word in words) <= MAX_WORD_LENGTH + 1  # And a full stop.


@pytest.mark.parametrize("mark", ["", "?", "!!"])
def test_extract_sentences_abbreviation_with_slashes_before_punctuation_is_expanded(mark):
    assert extract_sentences(f"a/s/l{mark}") == [f"age, gender and location{mark}"]


def test_extract_sentences_return_question_stays_with_its_statement():
    text = "Good to hear that. I grew up in Leeds! How about you?"
    assert extract_sentences(text) == ["good to hear that.", "i grew up in leeds, how about you?"]
