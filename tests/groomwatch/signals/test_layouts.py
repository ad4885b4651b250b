"""Layouts and rules through the finder, on the real default encoder."""

import numpy as np
import pytest

from chatcore.corpus.corpus import Corpus
from groomwatch.signals.finder import SIGNAL_THRESHOLD, SignalFinder


@pytest.fixture(scope="module")
def finder():
    return SignalFinder()


def list_signals(finder, conversations, authors, texts):
    names = np.array([signal.name for signal in finder.signals])
    scores = finder.score_messages(Corpus.from_columns(conversations, authors, texts))
    return [names[row].tolist() for row in scores >= SIGNAL_THRESHOLD]


def test_score_messages_split_sentence_fires_on_second_message(finder):
    assert list_signals(finder, "cc", "aa", ["+44 7700", "900456"]) == [[], ["moves_platform"]]


@pytest.mark.parametrize(("conversations", "authors"), [("cc", "ab"), ("cd", "aa")])
def test_score_messages_other_author_or_conversation_is_not_joined(finder, conversations, authors):
    assert list_signals(finder, conversations, authors, ["+44 7700", "900456"]) == [[], []]


def test_score_messages_complete_sentence_fires_once(finder):
    assert list_signals(finder, "cc", "aa", ["where do you live", "haha"]) == [["asks_location"], []]


def test_score_messages_contact_details_fire_moves_platform(finder):
    assert list_signals(finder, "c", "a", ["https://t.me/robink"]) == [["moves_platform"]]


def test_score_messages_sentence_between_lines_fires(finder):
    text = "the bus was late again\nhow old are you\nit has rained all day"
    assert list_signals(finder, "c", "a", [text]) == [["asks_age"]]
