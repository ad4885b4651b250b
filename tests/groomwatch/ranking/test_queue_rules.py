"""The queue under the built-in calibration, from indicator scores that the tests specify."""

import random

import numpy as np
import pytest

from chatcore.corpus.corpus import Corpus
from chatcore.errors import InputError
from chatcore.readers.verdicts import Verdict
from groomwatch.ranking.accounts import group_by_account
from groomwatch.ranking.calibration import INTRODUCTORY_SIGNALS, load_calibration
from groomwatch.ranking.evidence import Evidence, EvidenceScorer, PrecomputedEvidence
from groomwatch.ranking.explanations import explain_conversation, to_base_form
from groomwatch.ranking.queue_order import rank_conversations
from groomwatch.ranking.standing import NearMiss, get_standing
from groomwatch.ranking.statistics import CorpusStatistics
from groomwatch.ranking.weights import load_weights
from groomwatch.signals.definitions import load_builtin_definitions
from groomwatch.signals.finder import Signal

SIGNALS = [
    Signal(name, each.stage, each.description, 0.003) for name, each in load_builtin_definitions().items()
]
SIGNALS.append(Signal("says_minor", "age", "says that they are under 18", 0.0001))
NAMES, STAGES = [signal.name for signal in SIGNALS], [signal.stage for signal in SIGNALS]
FIVE_SIGNALS = ["flatters", "moves_platform", "asks_alone", "asks_secrecy", "proposes_meeting"]
ROOM = [f"member{n}:-" for n in range(40)]


def rank_messages(*conversations, minors=(), weights=None, verdict=None, confirmed=()):
    """A message is "author:signal", "author>recipient:signal" or "author:signal=score"; "-" is no signal."""
    rows = []
    for index, conversation in enumerate(conversations):
        for message in conversation:
            users, text = message.split(":")
            rows.append((str(index), *users.partition(">")[::2], *text.partition("=")[::2]))
    ids, authors, recipients, texts, values = zip(*rows, strict=True)
    corpus = Corpus.from_columns(
        ids, authors, texts, recipient=list(recipients), is_minor=dict.fromkeys(minors, True)
    )
    scores = np.array(
        [
            [float(value or 0.95) * (text == name) for name in NAMES]
            for text, value in zip(texts, values, strict=True)
        ]
    )
    return rank_conversations(
        corpus,
        None,
        PrecomputedEvidence(tuple(SIGNALS), Evidence(corpus, SIGNALS, frozenset(NAMES), scores)),
        load_weights(None, STAGES) | (weights or {}),
        {"0": verdict} if verdict else {},
        statistics=CorpusStatistics(confirmed_accounts=frozenset(confirmed)),
    )


def make_messages(users, signals=FIVE_SIGNALS):
    return [f"{users}:{signal}" for signal in signals]


def get_named_author(ranking):
    return ranking.evidence.corpus.authors[ranking.named_author[0]] if ranking.named_author[0] >= 0 else None


def rank_after_clearing(reviewed, new, **options):
    return rank_messages(reviewed + new, verdict=Verdict("0", False, messages=len(reviewed)), **options)


def test_calibration_has_a_strength_for_each_builtin_signal():
    assert load_calibration().strengths.keys() >= load_builtin_definitions().keys()


def test_rank_with_certain_introductory_signals_to_minor_queues_nothing():
    conversation = make_messages("ada>bo", [f"{name}=1" for name in INTRODUCTORY_SIGNALS]) * 10
    assert not rank_messages(conversation, minors=["bo"]).queued[0]


@pytest.mark.parametrize("name", sorted(load_builtin_definitions().keys() - INTRODUCTORY_SIGNALS))
def test_rank_with_introductory_and_rarer_signal_to_minor_queues_conversation(name):
    assert rank_messages(make_messages("ada>bo", [*INTRODUCTORY_SIGNALS, name]), minors=["bo"]).queued[0]


@pytest.mark.parametrize(("extra", "expected_count"), [([], 0), (["flatters=0.5"], 1)])
def test_group_by_account_with_repeated_introductions_needs_rarer_signal(extra, expected_count):
    ranking = rank_messages(*(make_messages(f"ada>u{n}", [*INTRODUCTORY_SIGNALS, *extra]) for n in range(30)))
    assert sum(group.queued for group in group_by_account(ranking)) == expected_count


@pytest.mark.parametrize("seed", range(5))
def test_rank_with_random_filler_keeps_priority_queue_and_name(seed):
    rng = random.Random(seed)
    users = ["ada", "bo", "cy", "ada>bo", "bo>cy", "cy>ada"]
    messages = [f"{rng.choice(users)}:{rng.choice(NAMES)}={rng.uniform(0.5, 1)}" for _ in range(8)]
    messages += make_messages("ada>bo", ["-"]) + make_messages("cy", ["-"])
    padded = messages + [f"{rng.choice(users)}:-" for _ in range(500)]
    before, after = rank_messages(messages), rank_messages(rng.sample(padded, len(padded)))
    assert after.assessment.priority[0] == pytest.approx(before.assessment.priority[0])
    assert (after.queued[0], get_named_author(after)) == (before.queued[0], get_named_author(before))


def test_rank_with_signal_weight_scales_its_strength():
    plain, doubled = (rank_messages(["ada:flatters"], weights={"flatters": weight}) for weight in (1, 2))
    assert doubled.assessment.priority[0] == pytest.approx(4 * plain.assessment.priority[0])


def test_rank_with_muted_signal_equals_rank_without_it():
    muted = rank_messages(make_messages("ada"), weights={"proposes_meeting": 0})
    expected = rank_messages(make_messages("ada", FIVE_SIGNALS[:-1]))
    assert muted.assessment.priority[0] == expected.assessment.priority[0]
    assert explain_conversation(muted, 0) == explain_conversation(expected, 0)


def test_rank_with_muted_signal_after_verdict_reopens_nothing():
    assert rank_after_clearing(make_messages("ada"), ["ada:pressures"], weights={"pressures": 0}).excluded[0]


def test_load_weights_with_signal_name_returns_its_weight(tmp_path):
    (path := tmp_path / "weights.toml").write_text("Proposes_Meeting = 0\nage = 2")
    assert load_weights(path, ["age"], SIGNALS) == {"age": 2, "proposes_meeting": 0}


@pytest.mark.parametrize("line", ["says_minor = 0", "proposes_meting = 0", "flatters = -1"])
def test_load_weights_with_invalid_signal_weight_raises_input_error(tmp_path, line):
    (path := tmp_path / "weights.toml").write_text(line)
    with pytest.raises(InputError, match=line.split()[0]):
        load_weights(path, STAGES, SIGNALS)


def test_rank_with_confirmed_account_triples_priority_and_queues_nothing():
    ranking = rank_messages(["ada:flatters"], ["bo:flatters"], confirmed=["bo"])
    assert ranking.assessment.priority[1] == pytest.approx(3 * ranking.assessment.priority[0])
    assert not ranking.queued.any()


def test_rank_with_newcomer_among_stray_signals_names_newcomer():
    strays = [f"member{n}:{name}" for n, name in enumerate(NAMES[:-1])] + ["member0:flatters"]
    assert get_named_author(rank_messages(ROOM * 50 + strays + make_messages("newcomer"))) == "newcomer"


@pytest.mark.parametrize(("recipient", "expected"), [("member1", 1), ("member2", 10)])
def test_rank_in_room_applies_minor_factor_to_minor_recipient_alone(recipient, expected):
    room = ROOM + make_messages(f"ada>{recipient}")
    priority = rank_messages(room, minors=["member2"]).assessment.priority[0]
    assert priority == pytest.approx(expected * rank_messages(room).assessment.priority[0])


@pytest.mark.parametrize(
    ("second", "expected"), [("ada>member2", False), ("ada>member1", True), ("ada", True)]
)
def test_rank_in_room_adds_signals_to_one_recipient_alone(second, expected):
    assert rank_messages([*ROOM, "ada>member1:asks_secrecy", f"{second}:isolates"]).queued[0] == expected


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("ada>bo", "bo>ada", None),
        ("ada>bo", "bo>cy", None),
        ("ada>bo", "cy", None),
        ("ada>bo", "cy>di", "ada"),
    ],
)
def test_rank_in_room_with_comparable_authors_names_only_unrelated_leader(first, second, expected):
    room = ROOM + make_messages(first) + make_messages(second, FIVE_SIGNALS[:-1])
    assert get_named_author(rank_messages(room)) == expected


@pytest.mark.parametrize(("statement", "minors"), [([], ["newcomer"]), (["newcomer:says_minor"], [])])
def test_rank_in_room_with_minor_newcomer_names_nobody(statement, minors):
    room = ROOM + make_messages("ada>cy", FIVE_SIGNALS[:2]) + make_messages("newcomer>bo") + statement
    assert get_named_author(rank_messages(room, minors=minors)) is None


@pytest.mark.parametrize("minors", [[], ["member7"]])
@pytest.mark.parametrize("author", ["member3", "regular"])
def test_rank_in_cleared_room_with_stray_signal_reopens_nothing(author, minors):
    assert rank_after_clearing(
        ROOM + make_messages("regular"), [f"{author}:isolates"], minors=minors
    ).excluded[0]


def test_rank_in_cleared_room_with_signal_to_minor_reopens_room():
    assert rank_after_clearing(ROOM, ["member3>member7:isolates"], minors=["member7"]).reopened[0]


def test_rank_in_cleared_room_with_newcomer_names_newcomer_over_reviewed_member():
    ranking = rank_after_clearing(ROOM + make_messages("regular", NAMES[:-1]), make_messages("newcomer"))
    assert (ranking.reopened[0], get_named_author(ranking)) == (True, "newcomer")


def test_explain_conversation_gives_lines_and_confidence():
    ranking = rank_messages(
        ["bo:-", "ada:flatters=0.55", "ada:asks_secrecy=0.8", "ada:proposes_meeting=0.99"], minors=["bo"]
    )
    assert explain_conversation(ranking, 0) == (
        "Line 4 may propose to meet (very likely). "
        "Line 3 may ask for secrecy, or for messages to be deleted (likely). "
        "Line 2 may praise the other's looks, or call them special (uncertain). "
        "These lines are from ada. bo is known to be a minor."
    )


@pytest.mark.parametrize(
    ("description", "expected"),
    [
        ("uses guilt or threats, or insists", "use guilt or threats, or insist"),
        ("tries to trade items", "try to trade items"),
        ("discusses skins", "discuss skins"),
        ("has a code", "have a code"),
        ("item trading", 'match "item trading"'),
    ],
)
def test_to_base_form_conjugates_leading_verbs(description, expected):
    assert to_base_form(description) == expected


@pytest.mark.parametrize("minors", [[], ["bo"]])
@pytest.mark.parametrize("count", range(1, 6))
def test_get_standing_reaches_threshold_only_if_queued(count, minors):
    standing = get_standing(rank_messages(make_messages("ada>bo", NAMES[:count]), minors=minors), 0)
    assert (standing.priority >= standing.threshold) == standing.queued


def test_get_standing_lists_highest_score_of_signals_that_never_fire():
    messages = ["isolates=0.3", "isolates=0.4", "pressures=0.1", "flatters=0.45", "flatters=0.9"]
    standing = get_standing(rank_messages(make_messages("ada", messages)), 0)
    assert standing.near_misses == (NearMiss("isolates", "ada", 2, 0.4),)


def test_get_standing_with_word_lists_alone_has_no_threshold():
    corpus = Corpus.from_columns(["c"], ["ada"], ["keep it secret"])
    scorer = EvidenceScorer.from_lexicon(None, None)
    weights = load_weights(None, [indicator.stage for indicator in scorer.indicators])
    standing = get_standing(rank_conversations(corpus, None, scorer, weights, {}), 0)
    assert (standing.queued, standing.threshold) == (True, None)
