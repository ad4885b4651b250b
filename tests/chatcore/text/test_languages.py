import pytest

from chatcore.corpus.corpus import Corpus
from chatcore.text.languages import (
    estimate_language_fractions,
    find_unsupported_languages,
    format_language_note,
    sum_unsupported_fractions,
)

ENGLISH = ["how was work today?", "long, the report is due on friday\x00", "the garden needs rain"]
SPANISH = ["¿qué tal el trabajo hoy?", "largo, el informe es para el viernes", "el jardín necesita lluvia"]
RUSSIAN = ["как прошёл день на работе?", "долго, отчёт нужно сдать в пятницу", "саду нужен дождь"]


def build_corpus(*conversations):
    rows = [(str(index), "ada", text) for index, messages in enumerate(conversations) for text in messages]
    return Corpus.from_columns(*zip(*rows, strict=True))


def test_sum_unsupported_fractions_counts_only_other_languages():
    fractions = estimate_language_fractions(build_corpus(ENGLISH, SPANISH, ENGLISH, ENGLISH))
    assert sum_unsupported_fractions(fractions) == pytest.approx(0.25, abs=0.01)
    assert sum_unsupported_fractions(fractions, ["English", "Spanish"]) == 0


def test_format_language_note_lists_unsupported_language():
    fractions = estimate_language_fractions(build_corpus(ENGLISH, SPANISH, ENGLISH, ENGLISH))
    assert "other than English (Spanish 2" in format_language_note(fractions)


def test_estimate_language_fractions_with_homoglyphs_is_english():
    homoglyph_texts = [text.translate(str.maketrans("aeo", "аео")) for text in ENGLISH]
    assert list(estimate_language_fractions(build_corpus(homoglyph_texts))) == ["English"]


@pytest.mark.parametrize("messages", [[""], ["ok", "12", ":)"]])
def test_estimate_language_fractions_with_short_text_is_empty(messages):
    assert estimate_language_fractions(build_corpus(messages)) == {}


def test_find_unsupported_languages_names_each_unknown_language():
    corpus = build_corpus(ENGLISH, SPANISH, RUSSIAN)
    assert find_unsupported_languages(corpus, ["English"]) == [None, "Spanish", "Russian"]


def test_find_unsupported_languages_known_language_is_not_marked():
    assert find_unsupported_languages(build_corpus(SPANISH), ["English", "Spanish"]) == [None]


def test_find_unsupported_languages_english_opening_does_not_hide_the_rest():
    assert find_unsupported_languages(build_corpus(ENGLISH * 7 + SPANISH * 14), ["English"]) == ["Spanish"]


@pytest.mark.parametrize(
    "messages", [[""], ["hola"], ["haha", "lol"] * 30, ["https://example.org/" + "a/b" * 40]]
)
def test_find_unsupported_languages_too_little_text_is_not_marked(messages):
    assert find_unsupported_languages(build_corpus(messages), ["English"]) == [None]


def test_format_language_note_fraction_that_rounds_to_zero_is_empty():
    assert format_language_note({"English": 0.997, "Spanish": 0.003}) == ""
