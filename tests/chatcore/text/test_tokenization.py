import random
import subprocess
import sys
from itertools import product

import pytest
from nltk.tokenize import TweetTokenizer

from chatcore.corpus.corpus import clean_text
from chatcore.text import tokenization as tokenization_module
from chatcore.text.tokenization import tokenize, tokenize_words

tokenize_with_nltk = TweetTokenizer(preserve_case=False).tokenize
MIXED_FRAGMENTS = [
    *"  ..,;:()*-+&#@<>/!?'’_=8013DpoxÉßİ٣😀🏽\u200d",
    *["Hi", "it's", "555", "1234", "&amp;", "&#46;", "&#32;", "&#49;", "&nbsp;", "&apos;", "&#10;", " "],
    *["http://a.org/", "a.com", ":D", "....", "🇫🇷"],
]
SPACE_SPANNING_FRAGMENTS = [
    *"   .)(*-1",
    "555",
    "1234",
    "٣٣٣",
    "&#46;",
    "&#32;",
    "&#53;",
    "&x;",
    "&nbsp;",
    "a",
]

PLAIN_WORD_FRAGMENTS = [*"  ’\"()'-:;,?!./*DpoaI", "https", "Word", "co", "...", "!!"]


@pytest.mark.parametrize("fragments", [MIXED_FRAGMENTS, SPACE_SPANNING_FRAGMENTS, PLAIN_WORD_FRAGMENTS])
def test_tokenize_random_texts_equals_nltk(fragments, monkeypatch):
    monkeypatch.setattr(tokenization_module, "_BATCH_SIZE", 700)
    rng = random.Random(0)
    texts = [clean_text("".join(rng.choices(fragments, k=rng.randrange(14)))) for _ in range(5_000)]
    assert list(tokenize(texts)) == [tokenize_with_nltk(text) for text in texts]


def test_tokenize_short_chunks_with_digits_equals_nltk():
    texts = ["".join(characters) for size in range(1, 6) for characters in product("ado83:)", repeat=size)]
    assert list(tokenize(texts)) == [tokenize_with_nltk(text) for text in texts]


def test_tokenize_keeps_tokens_that_span_spaces():
    assert list(tokenize(["Call (020) 555 1234 . . . OK? :D", "", "555", "1234"])) == [
        ["call", "(020) 555 1234", ". . .", "ok", "?", ":D"],
        [],
        ["555"],
        ["1234"],
    ]


def test_tokenize_without_texts_is_empty():
    assert len(tokenize([])) == 0


@pytest.mark.parametrize("filler", ["7" * 200_000, "7 " * 100_000, "a." * 100_000, "http://" + "!?" * 50_000])
def test_tokenize_pathological_chunk_keeps_surrounding_tokens(filler):
    before, words, after = tokenize(["Before", f"send it {filler}Passport now", "after"])
    assert (before, after) == (["before"], ["after"])
    assert words[:2] == ["send", "it"]
    assert words[-2:] == ["passport", "now"]


@pytest.mark.slow
def test_tokenize_imports_nltk_only_for_chunks_that_need_it():
    script = (
        "import sys; from chatcore.text.tokenization import tokenize_alphanumeric, tokenize;"
        "tokenize(['well, hello!']); tokenize_alphanumeric(['a:)']);"
        "assert not {'nltk', 'sklearn'} & set(sys.modules);"
        "assert tokenize(['a:)'])[0] == ['a', ':)']"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_tokenize_words_keeps_links_handles_and_contractions_whole():
    tokens = tokenize_words(["Don't MEET,@kim at meetup.com: https://example.org/meet 2nite"])
    assert tokens[0] == [
        *("don't", "meet", ",", "@kim", "at", "meetup.com", ":", "https://example.org/meet", "2nite")
    ]
