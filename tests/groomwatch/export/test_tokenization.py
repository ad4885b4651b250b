"""`tokenizer.json` and the graph's sentence splitting, against Python's text processing."""

import random

import pytest
import regex

from chatcore.corpus.corpus import clean_message
from chatcore.encoders.subword_tokenizer import SubwordTokenizer
from chatcore.text.normalization import normalize_homoglyphs
from groomwatch.export import MAX_MESSAGE_LENGTH
from groomwatch.export.manifest import build_continuation_pattern
from groomwatch.export.replacements import CONTACT_MARKER
from groomwatch.export.sentence_graph import find_sentences
from groomwatch.export.tokenizer_specs import build_model_tokenizer, build_signal_tokenizer
from groomwatch.signals import continuations, spelling
from groomwatch.signals.contacts import find_contact_details
from groomwatch.signals.definitions import load_written_examples
from groomwatch.signals.sentences import extract_sentences
from groomwatch.signals.token_sequences import TokenSequences

pytestmark = pytest.mark.slow

DISGUISED_TEXTS = [
    "",
    " \n ",
    "👍 123",
    "wh\u0435r\u0435 d\u043e y\u043eu li\u200bve",
    "see you \u0430\u0455 soon",
    "привет, как дела",
    "你好\U00020000ok",
    "𝐬𝐞𝐞 ｙｏｕ ⓐⓣ ᴛʜᴇ ﬁlm",
    "a café\r\nin the\tsquare\u2028is open",
    "[SEP] [UNK] \ue000 \ue002 \ue003",
]


@pytest.fixture(scope="module")
def spec(encoder):
    return build_signal_tokenizer(encoder)


@pytest.fixture(scope="module")
def tokenizer(spec):
    return SubwordTokenizer(spec, 0, keep_end=False, split_special=False)


@pytest.fixture(scope="module")
def list_mismatches(spec, tokenizer, encoder, compile_graph):
    """Return a function that lists the texts whose sentences differ between the bundle and Python."""

    def build_outputs(ids):
        spans, has_letter = find_sentences(ids, spec["model"]["vocab"])
        return *spans, has_letter

    split_sentences = compile_graph(build_outputs, ids="int64")

    def is_mismatch(text):
        ids, *spans = (
            array.astype(int).tolist() for array in split_sentences(*tokenizer.encode_content([text]))
        )
        actual = {
            tuple(ids[start : start + length])
            for start, length, is_read in zip(*spans, strict=True)
            if is_read
        }
        expected = TokenSequences.from_sentences(extract_sentences(clean_message(text)), encoder.tokenizer)
        return actual != set(map(tuple, expected.to_lists()))

    return lambda texts: list(filter(is_mismatch, texts))


@pytest.mark.parametrize(
    "text",
    [
        *DISGUISED_TEXTS,
        "🇲 🇪 🇪 🇹 me there",
        "off to 🇫🇷 today",
        "**see** <b>you</b> ||at|| _noon_ @robin :wave: https://example.com/a",
        "m33t at 5pm, 4ge 40, sum1 said b4",
        "sooo goood, meeeet meee, heyy, what a mess",
        "m e e t me at n.o.o.n",
        "r u a fan",
        "a/s/l w/ u/me see-you-very-soon",
        "what is the num ber",
        "supercalifragilisticexpialidocious indeed",
        'she said "where do you live" and left',
        'i said "where do you live"',
        'i told him "go home"',
        '"where do you live", my landlord asked',
        'just "where do you live"',
        "no, i don't want to meet up today but how is work",
        "why don't you send me the file",
    ],
)
def test_sentences_of_disguised_text_equal_pythons(list_mismatches, text):
    assert list_mismatches([text]) == []


def test_sentences_of_every_chat_spelling_equal_pythons(list_mismatches):
    assert list_mismatches(f"then {variant} okay" for variant in spelling.SPELLINGS) == []


def test_sentences_of_written_examples_equal_pythons(list_mismatches):
    assert list_mismatches(list(load_written_examples(multilingual=False))[::10]) == []


def test_sentences_of_random_layouts_equal_pythons(list_mismatches):
    rng = random.Random(0)
    words = ["the", "train", "unpunctual", "home", "42", "today", "it's", "(really)"]
    separators = [" ", "\n", ". ", "?\n", "! ", ", "]

    def generate_text():
        weights = [rng.choice([2, 8, 200]), *(rng.random() for _ in separators[1:])]
        return "".join(
            rng.choice(words) + rng.choices(separators, weights)[0] for _ in range(rng.randint(1, 90))
        )

    assert list_mismatches([generate_text() for _ in range(150)]) == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("robin@example.com", True),
        ("robin at gmail dot com", True),
        ("write to support@example.com", False),
        ("my snap is robin_42", True),
        ("thanks @robin", False),
        ("join https://discord.gg/abc", True),
        ("see https://example.com/2125550142", False),
        ("212-555-0142", True),
        ("ok so after all that waiting around all day long it is +44 7700 900123", True),
        ("text me 5550142", True),
        ("it cost 5550142", False),
        ("your order is 212-555-0142", False),
        ("call me on 2024-03-02", False),
        ("1-800-555-0142", False),
        (CONTACT_MARKER, False),
    ],
)
def test_contact_marker_matches_pythons_rule(spec, tokenizer, text, expected):
    is_marked = spec["model"]["vocab"][CONTACT_MARKER] in tokenizer.encode_content([text])[0]
    assert (is_marked, find_contact_details([text])[0]) == (expected, expected)


@pytest.mark.parametrize("unit", ["1 ", "a.", "a@", "text me ", 'said "'])
def test_repetitive_message_at_length_limit_keeps_its_contact_details(spec, tokenizer, unit):
    text = f"{unit * MAX_MESSAGE_LENGTH:.{MAX_MESSAGE_LENGTH - 20}}\nrobin@example.com"
    assert tokenizer.encode_content([text])[0][0] == spec["model"]["vocab"][CONTACT_MARKER]


def test_model_tokenizer_ids_equal_pythons(encoder):
    tokenizer = SubwordTokenizer(build_model_tokenizer(encoder), 0, keep_end=False, split_special=False)
    texts = [*DISGUISED_TEXTS, "R u **there**? https://example.com"]
    expected = encoder.tokenizer.encode_content(normalize_homoglyphs(list(map(clean_message, texts))))
    assert tokenizer.encode_content(texts) == expected


def test_continuation_pattern_equals_pythons_rule():
    pattern = regex.compile(build_continuation_pattern())
    firsts = ["", *(f"{start}{'x' * 15}{end}" for start in "aAÉ" for end in ("", ".", "..", "?", "!"))]
    pairs = [(first, (start * 70)[:length]) for first in firsts for start in "bB" for length in range(70)]
    actual = [bool(pattern.match("\0".join(pair))) for pair in pairs]
    assert actual == [continuations.may_continue(*pair) for pair in pairs]
