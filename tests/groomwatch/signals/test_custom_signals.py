"""A team's own signals and corrections, on the real default encoder."""

import logging

import numpy as np
import pytest

from chatcore.errors import InputError
from groomwatch.signals import BUILTIN_EXAMPLES
from groomwatch.signals.definitions import load_definitions
from groomwatch.signals.finder import SIGNAL_THRESHOLD, LabelledSentence, SignalFinder

pytestmark = pytest.mark.slow

ASKS_LOAN = '''
stage = "money"
description = "asks to borrow money"
examples = """
could you lend me fifty until payday
can I borrow some cash
any chance of a small loan
spot me twenty and I'll pay you back
would you loan me a hundred for the rent
I need to borrow a bit of money from you
mind lending me enough for the train
can you front me the deposit
"""
lookalikes = """
can I borrow your ladder
the bank refused the loan
"""
'''
GAME_TAVERN = '''
lookalikes = """
meet me at the tavern
let's meet at the tavern in five
come to the tavern with me
want to meet up at the tavern?
"""
'''
GAME_SENTENCES = ["can we meet at the tavern", "meet me by the tavern later"]
REAL_MEETINGS = ["meet me at the library at six", "want to meet up for coffee?", "come to the cinema with me"]


@pytest.fixture(scope="module")
def finder():
    return SignalFinder()


def build_finder(directory, **files):
    directory.mkdir(exist_ok=True)
    for name, content in files.items():
        (directory / f"{name}.toml").write_text(content, encoding="utf-8")
    return SignalFinder(examples=directory)


def score_signal(finder, name, texts):
    return finder.score_texts(texts)[:, [signal.name for signal in finder.signals].index(name)]


@pytest.fixture(scope="module")
def loan_finder(tmp_path_factory):
    return build_finder(tmp_path_factory.mktemp("loan"), asks_loan="\ufeff" + ASKS_LOAN.replace("\n", "\r\n"))


@pytest.fixture(scope="module")
def game_finder(tmp_path_factory):
    return build_finder(tmp_path_factory.mktemp("game"), proposes_meeting=GAME_TAVERN)


def test_finder_new_signal_fires_on_unseen_example_only(loan_finder):
    texts = ["cud u lend me 30 quid till monday", "the library lends tools", "whats ur snapchat"]
    assert (score_signal(loan_finder, "asks_loan", texts) >= SIGNAL_THRESHOLD).tolist() == [
        True,
        False,
        False,
    ]


def test_finder_new_signal_keeps_builtin_scores(finder, loan_finder):
    texts = ["cud u lend me 30 quid till monday", "whats ur snapchat"]
    assert np.array_equal(loan_finder.score_texts(texts)[:, :11], finder.score_texts(texts)[:, :11])


def test_finder_added_lookalikes_silence_similar_sentences(finder, game_finder):
    assert (score_signal(finder, "proposes_meeting", GAME_SENTENCES) >= SIGNAL_THRESHOLD).all()
    assert (score_signal(game_finder, "proposes_meeting", GAME_SENTENCES) < SIGNAL_THRESHOLD).all()


def test_finder_added_lookalikes_keep_real_signals(game_finder):
    assert (score_signal(game_finder, "proposes_meeting", REAL_MEETINGS) >= SIGNAL_THRESHOLD).all()


def test_finder_added_examples_pass_prefilter_and_fire(finder, tmp_path):
    slang = 'examples = """\ngot a zorbl?\nping my zorbl\nzorbl is better for this\n"""'
    texts = ["got a zorbl?", "hop over to zorbl", "got a pencil?"]
    assert (score_signal(finder, "moves_platform", texts[:1]) < SIGNAL_THRESHOLD).all()
    scores = score_signal(build_finder(tmp_path, moves_platform=slang), "moves_platform", texts)
    assert (scores >= SIGNAL_THRESHOLD).tolist() == [True, True, False]


def test_finder_unedited_copy_keeps_builtin_scores(finder, tmp_path):
    content = (BUILTIN_EXAMPLES / "proposes_meeting.toml").read_text(encoding="utf-8")
    copy = build_finder(tmp_path, proposes_meeting=content)
    assert np.array_equal(copy.score_texts(REAL_MEETINGS), finder.score_texts(REAL_MEETINGS))


def test_finder_zero_weight_mutes_signal(tmp_path):
    muted = build_finder(tmp_path, moves_platform="weight = 0")
    assert not score_signal(muted, "moves_platform", ["whats ur snapchat", "https://t.me/robink"]).any()


def test_finder_weight_appears_on_signal(tmp_path):
    signals = build_finder(tmp_path, asks_age="weight = 0.25").signals
    assert {signal.name: signal.weight for signal in signals if signal.weight != 1} == {"asks_age": 0.25}


def test_finder_second_start_compiles_nothing(game_finder, tmp_path, caplog):
    expected = game_finder.score_texts(GAME_SENTENCES)
    with caplog.at_level(logging.INFO):
        scores = build_finder(tmp_path, proposes_meeting=GAME_TAVERN).score_texts(GAME_SENTENCES)
    assert "Compiling" not in caplog.text
    assert np.array_equal(scores, expected)


def test_fingerprint_differs_by_examples_weight_and_encoder(finder, game_finder, tiny_encoder, tmp_path):
    adapted = finder.adapt([LabelledSentence("see you at the tavern", "proposes_meeting", False)])
    others = [game_finder, adapted, build_finder(tmp_path, asks_age="weight = 2"), SignalFinder(tiny_encoder)]
    assert len({each.fingerprint for each in (finder, SignalFinder(), *others)}) == 5


def test_adapt_corrects_copy_and_writes_no_file(finder, tmp_path, monkeypatch):
    monkeypatch.setenv("GROOMWATCH_CACHE", str(tmp_path))
    adapted = finder.adapt([LabelledSentence(GAME_SENTENCES[0], "proposes_meeting", False)])
    assert score_signal(adapted, "proposes_meeting", GAME_SENTENCES[:1]) < SIGNAL_THRESHOLD
    assert score_signal(finder, "proposes_meeting", GAME_SENTENCES[:1]) >= SIGNAL_THRESHOLD
    assert not list(tmp_path.glob("signals/*"))


@pytest.mark.parametrize("text", ["", "12345", "https://example.org"])
def test_adapt_text_without_sentence_changes_nothing(finder, text):
    adapted = finder.adapt([LabelledSentence(text, "proposes_meeting", True)])
    assert np.array_equal(adapted.score_texts(REAL_MEETINGS), finder.score_texts(REAL_MEETINGS))


def test_adapt_unknown_signal_raises(finder):
    with pytest.raises(InputError, match="but is 'says_minor'"):
        finder.adapt([LabelledSentence("hello", "says_minor", True)])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("loan.toml", ASKS_LOAN.replace("lookalikes", "lookalike"), "unknown field `lookalike`"),
        (
            "loan.toml",
            ASKS_LOAN.replace("the bank refused the loan", "can I borrow some cash"),
            "same sentence",
        ),
        ("loan.toml", 'stage = "a"\ndescription = "b"\nexamples = "one"', "at least 5"),
        ("loan.toml", "could you lend me fifty", "TOML"),
        ("says_minor.toml", ASKS_LOAN, "is a rule"),
        ("loan.txt", ASKS_LOAN, "no <signal>.toml"),
        ("propose_meeting.toml", GAME_TAVERN, "no built-in signal"),
        ("asks_age.toml", "weight = -1", "weight"),
        ("asks_age.toml", "weight = nan", "weight"),
    ],
)
def test_load_definitions_invalid_file_raises(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=cause):
        load_definitions(tmp_path)
