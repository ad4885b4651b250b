"""The test on labelled authors that enables attribution."""

import math

import numpy as np
import pytest

from chatcore.corpus.corpus import Corpus, Labels
from chatcore.detection.model_files import Thresholds
from chatcore.pooled_model.attribution_check import RoleOutcomes, select_attribution
from chatcore.pooled_model.detector import SpeakerFeatures
from chatcore.pooled_model.pooling import HEAD_COUNT, ROLE, Pooling
from federated.tuned.attribution import withhold_targets


def build_corpus(rows):
    conversations, authors = zip(*(row[:2] for row in rows), strict=True)
    return Corpus.from_columns(conversations, authors, ["hello"] * len(rows))


def select_margin(rows):
    """Return the margin for (conversation, author, role evidence) rows. Ids that start with t are targets."""
    corpus, evidence = build_corpus(rows), np.zeros((len(rows), HEAD_COUNT))
    evidence[:, ROLE] = [row[2] for row in rows]
    features = SpeakerFeatures.from_evidence(corpus, evidence, Pooling(0), Thresholds())
    labels = Labels(frozenset(author for author in corpus.authors if author.startswith("t")))
    return select_attribution(RoleOutcomes.from_features(features, corpus, labels))[0]


def generate_pairs(target_evidence):
    return [
        row
        for index, value in enumerate(target_evidence)
        for row in ((f"c{index}", f"t{index}", value), (f"c{index}", f"p{index}", 0))
    ]


@pytest.mark.parametrize(
    ("correct_count", "wrong_count", "expected"),
    [
        (4, 0, math.inf),  # By chance: 1 / 16.
        (5, 0, math.log(20)),  # 1 / 32
        (6, 1, math.inf),  # 8 / 128
        (7, 1, math.log(20)),  # 9 / 256
        (50, 50, math.inf),
    ],
)
def test_select_attribution_needs_significant_sign_test(correct_count, wrong_count, expected):
    assert select_margin(generate_pairs([9] * correct_count + [-9] * wrong_count)) == expected


@pytest.mark.parametrize(
    "rows",
    [
        generate_pairs([0] * 30),
        [(f"c{index}", f"t{index}", 9) for index in range(30)],
        [(conversation, author[0], value) for conversation, author, value in generate_pairs([9] * 30)],
        [(conversation, f"x{author}", value) for conversation, author, value in generate_pairs([9] * 30)],
    ],
    ids=["ties", "no partners", "one target", "no targets"],
)
def test_select_attribution_uninformative_authors_disables_it(rows):
    assert select_margin(rows) == math.inf


def test_select_attribution_confident_partner_errors_disables_it():
    rows = generate_pairs([9] * 40)
    rows += [
        row for index in range(8) for row in ((f"d{index}", f"tt{index}", 0), (f"d{index}", f"q{index}", 20))
    ]
    assert select_margin(rows) == math.inf


@pytest.mark.parametrize("from_verdicts", [False, True])
def test_withhold_targets_hides_a_fifth_and_keeps_classes(from_verdicts):
    corpus = build_corpus(generate_pairs([0] * 30))
    labels = Labels(frozenset(f"t{index}" for index in range(20)))
    if from_verdicts:
        speakers = frozenset((f"c{index}", f"t{index}") for index in range(20))
        confirmed = frozenset(conversation for conversation, _ in speakers)
        labels = Labels(labels.authors, None, confirmed, frozenset({"c25"}), speakers, labels.authors)
    training_labels, withheld = withhold_targets(corpus, labels, seed=0)
    assert len(withheld.conversations) == 4
    assert not training_labels.mark_target_messages(withheld).any()
    assert training_labels.mark_target_messages(corpus).sum() == 16
    assert training_labels.mark_positive_conversations(corpus).tolist() == [True] * 20 + [False] * 10
