"""Priority and attribution, from indicator scores that the tests specify."""

import numpy as np
import pytest

from chatcore.corpus.corpus import Corpus
from groomwatch.ranking.calibration import Calibration
from groomwatch.ranking.evidence import Evidence
from groomwatch.ranking.priority import assess_conversations, complete_statistics, withhold_minors
from groomwatch.signals.finder import Signal

SIGNAL_NAMES = ["a", "b", "c", "d", "e", "says_minor"]
INDICATORS = [Signal(name, "heavy" if name == "a" else "light", "", 0.0004) for name in SIGNAL_NAMES]
WEIGHTS = {"heavy": 10, "light": 5}
CALIBRATION = Calibration(queue_threshold=1.5, minor_partner_threshold=0.8, strengths={})


def assess_messages(*conversations, is_minor=None, local_rates=False, weights=WEIGHTS):
    """Return the assessment and the named authors. A message is "author:signal", and "-" is no signal."""
    rows = [
        (str(index), *message.split(":"))
        for index, conversation in enumerate(conversations)
        for message in conversation
    ]
    corpus = Corpus.from_columns(*zip(*rows, strict=True), is_minor=is_minor or {})
    scores = np.array([[0.9 * (text == name) for name in SIGNAL_NAMES] for text in corpus.text])
    evidence = complete_statistics(
        Evidence(corpus, INDICATORS, frozenset(SIGNAL_NAMES), scores), local_rates=local_rates
    )
    assessment = assess_conversations(evidence, weights, CALIBRATION)
    return assessment, [
        corpus.authors[author] if author >= 0 else None
        for author in withhold_minors(evidence, assessment.attributed_author)
    ]


def test_assess_with_two_signals_matches_hand_worked_priority():
    assessment, named_authors = assess_messages(["ada:a", "ada:b", "bo:-"])
    strength = 0.9**2
    assert assessment.priority[0] == pytest.approx(15 * strength * 2 * strength)
    assert assessment.queued[0]
    assert named_authors == ["ada"]


def test_assess_queues_only_distinct_signals_from_one_author():
    assessment, _ = assess_messages(["ada:b", "ada:c"], ["bo:a"] * 20, ["cy:b", "di:c"])
    assert assessment.queued.tolist() == [True, False, False]
    assert assessment.priority.argmax() == 0


def test_assess_with_filler_keeps_priority():
    assessment, _ = assess_messages(
        *(["ada:a", *["ada:-", "bo:-"] * length, "ada:b"] for length in (0, 20, 200, 2000))
    )
    assert len(set(assessment.priority.tolist())) == 1
    assert assessment.queued.all()


def test_assess_with_repeated_signals_keeps_priority():
    assessment, _ = assess_messages(["ada:a", "ada:b"], ["ada:a", "ada:b"] * 500)
    assert assessment.priority[0] == assessment.priority[1]


def test_assess_with_locally_common_signal_lowers_priority():
    assessment, _ = assess_messages(
        ["ada:b"], ["bo:c"], *([f"agent{n}:c"] for n in range(50)), local_rates=True
    )
    assert assessment.priority[0] > 1.5 * assessment.priority[1]


def test_assess_with_signal_repeated_by_one_user_keeps_priority():
    assessment, _ = assess_messages(["ada:b"], *[["bo:c"]] * 50, local_rates=True)
    assert assessment.priority[0] == assessment.priority[1]


def test_assess_with_minor_partner_ranks_two_signals_above_five():
    five_signals = [f"ada:{name}" for name in "abcde"]
    assessment, named_authors = assess_messages(
        five_signals,
        ["bo:b", "bo:c", "cy:-"],
        ["di:b", "di:c", "ed:-"],
        ["ed:says_minor"],
        is_minor={"cy": True},
    )
    assert assessment.priority[1] == assessment.priority[2] > assessment.priority[0]
    assert named_authors == ["ada", "bo", "di", None]
    assert not assessment.queued[3]


@pytest.mark.parametrize(
    "conversation",
    [
        ["ada:a", "ada:b", "bo:a", "bo:b"],
        ["ada:a", "ada:b", "ada:says_minor", "bo:-"],
        ["ada:says_minor", "ada:a", "ada:b", "ada:c", "bo:d", "bo:e"],
        ["ada:says_minor", "bo:a"],
    ],
    ids=["equal evidence", "a minor", "a minor and a weaker speaker", "one signal"],
)
def test_assess_with_ambiguous_evidence_queues_and_names_nobody(conversation):
    assessment, named_authors = assess_messages(conversation)
    assert assessment.queued[0]
    assert named_authors == [None]


def test_assess_with_random_conversations_names_no_minor():
    rng = np.random.default_rng(0)
    conversations = [
        [f"p{rng.integers(2) + n}:{rng.choice([*SIGNAL_NAMES, '-'])}" for _ in range(6)] for n in range(300)
    ]
    assessment, named_authors = assess_messages(
        *conversations, is_minor={f"p{n}": True for n in range(0, 300, 7)}
    )
    assert any(named_authors)
    assert not set(named_authors) & assessment.minors.keys()


def test_assess_with_zero_weight_ignores_stage():
    assessment, _ = assess_messages(["ada:b", "ada:c", "ada:d"], weights={"heavy": 10, "light": 0})
    assert not assessment.queued[0]
    assert assessment.priority[0] == 0


def test_assess_with_statement_against_adult_record_keeps_priority_and_name():
    conversation, records = ["ada:a", "ada:b", "bo:-"], {"ada": False, "bo": True}
    before, _ = assess_messages(conversation, is_minor=records)
    after, named_authors = assess_messages(conversation, ["ada:says_minor"], is_minor=records)
    assert (after.priority[0], named_authors[0]) == (before.priority[0], "ada")


def test_assess_with_partner_statement_queues_single_signal_and_names_nobody():
    assessment, named_authors = assess_messages(
        ["bo:a", "ada:-"], ["ada:says_minor"], is_minor={"ada": False, "bo": False}
    )
    assert (assessment.queued[0], named_authors[0]) == (True, None)


@pytest.mark.parametrize("seed", range(10))
def test_assess_with_added_statements_keeps_queue_priority_and_attribution(seed):
    rng = np.random.default_rng(seed)
    signal_names = [*SIGNAL_NAMES[:-1], "-", "-"]
    conversations = [
        [f"p{rng.integers(2) + n % 40}:{rng.choice(signal_names)}" for _ in range(rng.choice([2, 5, 70]))]
        for n in range(120)
    ]
    records = {f"p{n}": bool(rng.integers(2)) for n in range(0, 40, 2)}
    with_statements = [
        [*conversation, conversation[0].split(":")[0] + ":says_minor"] if rng.random() < 0.2 else conversation
        for conversation in conversations
    ]
    (before, names_before), (after, names_after) = (
        assess_messages(*variant, is_minor=records) for variant in (conversations, with_statements)
    )
    assert (after.queued >= before.queued).all()
    assert (after.priority >= before.priority).all()
    assert after.attributed_author.tolist() == before.attributed_author.tolist()
    assert all(new in (old, None) for old, new in zip(names_before, names_after, strict=True))
