"""The labels and corpora that the pooled model's trainers accept."""

import random
from dataclasses import replace

import numpy as np
import pytest

import groomwatch
from chatcore.corpus.corpus import Labels
from chatcore.detection.detector import compute_window_scores
from chatcore.errors import InputError
from groomwatch.model_loading import load_detector
from groomwatch.ranking.model_predictions import ModelPredictions

pytestmark = pytest.mark.slow

TRAINERS = ["pan12", "federated", "few-shot"]


def assert_detects_targets(detector, factory, recall=0.8):
    corpus, labels = factory.build_labelled_corpus(factory.generate_conversations("test", 40, 100))
    predictions, is_target = detector.score_authors(corpus), labels.mark_target_authors(corpus)
    assert predictions.flagged[is_target].mean() >= recall
    assert predictions.flagged[~is_target].sum() <= 4
    assert not any(corpus.authors[a].endswith("/partner") for a in predictions.attributed_authors if a >= 0)


def compute_probe_scores(detector, factory):
    corpus = factory.build_corpus(factory.generate_conversations("probe", 5, 5))
    return np.append(compute_window_scores(detector, corpus), detector.score_authors(corpus).scores)


@pytest.fixture(scope="module", params=TRAINERS)
def verdict_detector(request, train, factory):
    """A detector from verdicts with no author. The federated one's public data has none either."""
    public = factory.build_reviewed_corpus(factory.generate_conversations("public", 6, 300))
    data = factory.build_reviewed_corpus(factory.generate_conversations("train", 100, 400))
    return train(request.param, *data, public=public)


def test_trainer_verdicts_without_authors_flags_conversations(verdict_detector, factory):
    corpus = factory.build_corpus(factory.generate_conversations("test", 40, 100))
    is_flagged = ModelPredictions(verdict_detector, corpus).flagged
    assert is_flagged[:40].mean() >= 0.8
    assert is_flagged[40:].sum() <= 4


def test_trainer_verdicts_without_authors_names_nobody(verdict_detector, factory):
    corpus = factory.build_corpus(factory.generate_conversations("test", 40, 0))
    model = groomwatch.Model(verdict_detector, "model")
    run, predictions = model.predict(corpus), verdict_detector.score_authors(corpus)
    assert not run.authors
    assert not run.lines
    assert set(predictions.attributed_authors) == {-1}
    assert {entry.author for entry in model.scan(corpus, signals=False).entries} == {None}


def test_trainer_verdicts_without_authors_scores_both_speakers_alike(verdict_detector, factory):
    corpus = factory.build_corpus(factory.generate_conversations("test", 40, 0))
    scores = dict(zip(corpus.authors, verdict_detector.score_authors(corpus).scores, strict=True))
    assert [scores[f"{name}/target"] for name in corpus.conversations] == [
        scores[f"{name}/partner"] for name in corpus.conversations
    ]


def test_trainer_verdicts_without_authors_card_states_it(verdict_detector, tmp_path):
    verdict_detector.save(tmp_path)
    assert "flags conversations and names nobody: no labelled author" in (tmp_path / "README.md").read_text()
    assert not load_detector(tmp_path).info.names_authors


@pytest.mark.parametrize("trainer", ["pan12", "federated"])
def test_trainer_excludes_unreviewed_conversations(train, factory, trainer):
    """As negatives, the 300 unreviewed positives would outweigh the 100 confirmed ones."""
    corpus, labels = factory.build_reviewed_corpus(
        factory.generate_conversations("train", 400, 400), lambda number: number >= 300
    )
    labels = replace(labels, authors=frozenset(f"{name}/target" for name in labels.confirmed))
    assert_detects_targets(train(trainer, corpus, labels), factory)


def test_paper_preset_verdicts_uses_only_cleared_conversations_and_labelled_authors(train, factory):
    corpus, labels = factory.build_reviewed_corpus(
        factory.generate_conversations("train", 60, 120), lambda number: 20 <= number < 160
    )
    with pytest.raises(InputError, match=r"at least 5 targets.*has 0 and.*--preset tuned needs no authors"):
        train("paper", corpus, labels)
    labelled_authors = frozenset(f"train-{number}/target" for number in range(20, 50))
    number = np.arange(180)
    usable = corpus.select(((number >= 20) & (number < 50)) | ((number >= 60) & (number < 160)))
    np.testing.assert_array_equal(
        compute_probe_scores(train("paper", corpus, replace(labels, authors=labelled_authors)), factory),
        compute_probe_scores(train("paper", usable, Labels(labelled_authors)), factory),
    )


@pytest.mark.parametrize("public", ["unlabelled", "no positive", "hidden cases"])
def test_federated_public_data_without_positives_trains(train, factory, public):
    corpus = factory.build_corpus(
        factory.generate_conversations("public", 4 if public == "hidden cases" else 0, 400)
    )
    labels = Labels(frozenset(), cleared=None if public == "no positive" else frozenset())
    private = factory.build_labelled_corpus(factory.generate_conversations("train", 100, 400))
    detector = train("federated", *private, public=(corpus, labels))
    assert_detects_targets(detector, factory)
    assert ("estimated" in detector.info.thresholds.basis) == (public != "no positive")
    with pytest.raises(InputError, match="no positive"):
        train("federated", *private, public=(corpus, labels), mode="warmup")


@pytest.mark.parametrize("trainer", TRAINERS)
def test_trainer_seed_determines_model(train, factory, trainer):
    data = factory.build_labelled_corpus(factory.generate_conversations("train", 20, 210))
    first, repeated, other = (
        compute_probe_scores(train(trainer, *data, seed=seed), factory) for seed in (1, 1, 2)
    )
    assert (first == repeated).all()
    assert (first != other).any()


def map_messages(transform):
    return lambda conversations: {
        name: [transform(name, *message) for message in messages] for name, messages in conversations.items()
    }


def split_into_groups(conversations):
    rng = random.Random(0)
    return map_messages(
        lambda name, author, text: (author if "target" in author else author + rng.choice("1234"), text)
    )(conversations)


def select_sole_author(name, messages):
    return max((author for author, _ in messages), key=lambda author: author.endswith("/target"))


EDGE_CASES = {
    "five positives": lambda conversations: dict(list(conversations.items())[7:]),
    "five of each": lambda conversations: dict(list(conversations.items())[7:17]),
    "only short chats": lambda conversations: {
        name: messages[:5] for name, messages in conversations.items()
    },
    "short positives": lambda conversations: {
        name: messages[:4] if number < 12 else messages
        for number, (name, messages) in enumerate(conversations.items())
    },
    "monologues": lambda conversations: {
        name: [(select_sole_author(name, messages), text) for _, text in messages]
        for name, messages in conversations.items()
    },
    "some empty messages": map_messages(
        lambda name, author, text: (author, "" if len(text) % 3 == 0 else text)
    ),
    "silent chats": map_messages(lambda name, author, text: (author, "" if name[-1] in "05" else text)),
    "silent targets": map_messages(lambda name, author, text: (author, "" if "target" in author else text)),
    "nothing said": map_messages(lambda name, author, text: (author, "")),
    "no words": map_messages(lambda name, author, text: (author, "🙂")),
    "one text": map_messages(lambda name, author, text: (author, "hello")),
    "groups": split_into_groups,
    "one busy account": map_messages(
        lambda name, author, text: (author if author[-1] in "ta" else "desk", text)
    ),
    "one target": map_messages(
        lambda name, author, text: ("the/target" if "target" in author else author, text)
    ),
    "everyone a target": map_messages(
        lambda name, author, text: (author.replace("/partner", "+/target"), text)
    ),
    "one channel": lambda conversations: {
        "all": [message for messages in conversations.values() for message in messages]
    },
    "segments": lambda conversations: conversations,
}
# All other cases must produce a model.
REJECTED_CASES = {
    "pan12": {"only short chats", "silent targets", "nothing said", "one channel"},
    "federated": {"only short chats", "short positives", "nothing said", "one channel"},
    "few-shot": {"five of each", "only short chats", "short positives", "nothing said", "one channel"},
    "private": set(),
}


@pytest.mark.parametrize("trainer", REJECTED_CASES)
@pytest.mark.parametrize("edge_case", EDGE_CASES)
def test_trainer_edge_case_corpus_trains_or_raises_input_error(train, factory, trainer, edge_case, tmp_path):
    conversations = {
        name: messages[:10] + messages[-2:]
        for name, messages in factory.generate_conversations("odd", 12, 260).items()
    }
    corpus, labels = factory.build_labelled_corpus(EDGE_CASES[edge_case](conversations))
    if edge_case == "segments":
        corpus = replace(corpus, segment=corpus.line // 5)
    options = {
        "federated": {"public": None, "public_share": 0.3, "rounds": 4},
        "private": {"dp": "dpfedavg", "rounds": 2},
    }.get(trainer, {})
    if edge_case in REJECTED_CASES[trainer]:
        with pytest.raises(InputError):
            train(trainer, corpus, labels, **options)
        return
    train(trainer, corpus, labels, **options).save(tmp_path)
    scores = compute_probe_scores(load_detector(tmp_path), factory)
    assert ((scores >= 0) & (scores <= 1)).all()


@pytest.mark.parametrize("dp", ["dpfedavg", "dpsgd", "metric"])
@pytest.mark.parametrize("private", ["none positive", "all positive", "none reviewed", "nothing said"])
def test_private_training_metadata_and_logs_independent_of_private_data(train, factory, dp, private, caplog):
    corpus, labels = factory.build_labelled_corpus(factory.generate_conversations("private", 5, 25))
    other = {
        "none positive": (corpus, Labels(frozenset())),
        "all positive": (corpus, Labels(frozenset(corpus.authors))),
        "none reviewed": (corpus, Labels(frozenset(), cleared=frozenset())),
        "nothing said": (replace(corpus, text=[""] * len(corpus)), labels),
    }[private]
    outputs = []
    for data in ((corpus, labels), other):
        caplog.clear()
        info = train("federated", *data, dp=dp, rounds=2).info
        outputs.append((info.privacy, info.training, caplog.messages))
    assert outputs[0] == outputs[1]
