import numpy as np
import pytest

import groomwatch
from chatcore.errors import InputError
from groomwatch.demo_corpus import generate_demo_corpus


@pytest.fixture(scope="module")
def training_part():
    return generate_demo_corpus("train", 4000)


@pytest.fixture(scope="module")
def held_out_part():
    return generate_demo_corpus("test", 1000)


def list_positive_rows(corpus, labels):
    starts = dict(zip(corpus.conversations, corpus.offsets.tolist(), strict=False))
    return [starts[conversation] + line - 1 for conversation, line in labels.lines]


def test_generate_demo_corpus_called_twice_returns_same_corpus():
    first, second = (generate_demo_corpus("test", 50) for _ in range(2))
    assert first[0].fingerprint == second[0].fingerprint
    assert first[1] == second[1]


def test_generate_demo_corpus_parts_share_no_author(training_part, held_out_part):
    assert set(training_part[0].authors).isdisjoint(held_out_part[0].authors)


def test_generate_demo_corpus_positive_lines_are_written_by_targets(training_part):
    corpus, labels = training_part
    assert {
        corpus.authors[corpus.author[row]] for row in list_positive_rows(corpus, labels)
    } == labels.authors


def test_generate_demo_corpus_test_part_has_a_third_of_scam_lines_unseen(training_part, held_out_part):
    training_texts, (corpus, labels) = set(training_part[0].text), held_out_part
    is_unseen = [corpus.text[row] not in training_texts for row in list_positive_rows(corpus, labels)]
    assert np.mean(is_unseen) == pytest.approx(1 / 3, abs=0.15)


def test_generate_demo_corpus_replies_to_scammers_occur_in_negative_conversations(training_part):
    corpus, labels = training_part
    replies = {corpus.text[row + 1] for row in list_positive_rows(corpus, labels)}
    assert replies <= set(corpus.select(~labels.mark_positive_conversations(corpus)).text)


def test_generate_demo_corpus_distinct_sentences_are_bounded(training_part):
    assert len(set(training_part[0].text)) < 1000


def test_generate_demo_corpus_with_size_variable_has_that_size(monkeypatch):
    monkeypatch.setenv("GROOMWATCH_DEMO_SIZE", "7")
    assert len(generate_demo_corpus("train")[0].conversations) == 7


@pytest.mark.parametrize("value", ["0", "-3", "many"])
def test_generate_demo_corpus_with_invalid_size_variable_raises_input_error(monkeypatch, value):
    monkeypatch.setenv("GROOMWATCH_DEMO_SIZE", value)
    with pytest.raises(InputError, match="GROOMWATCH_DEMO_SIZE must be a positive integer"):
        generate_demo_corpus("train")


@pytest.mark.slow
@pytest.mark.usefixtures("shared_signal_finder")
def test_scan_without_model_queues_most_scams_and_few_others(held_out_part):
    corpus, labels = held_out_part
    scams = {conversation for conversation, _ in labels.lines}
    queued = {entry.conversation for entry in groomwatch.load(None).scan(corpus)}
    assert len(queued & scams) > len(scams) / 2
    assert len(queued - scams) < len(queued) / 2
