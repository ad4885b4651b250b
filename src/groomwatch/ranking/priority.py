"""Each conversation's priority and attribution, from its indicator scores.

Each author is assessed separately, and towards each recipient where messages have one. From the `strengths`
of such a dyad,

    priority = (sum of stage weight × strength) × (sum of strengths) × (a factor for a minor partner)

whose second term makes several different indicators count for more than their sum. Messages in which no
indicator fires matter only in that they show who takes part.

An age statement is unverified text. It can queue a conversation, raise its priority and withhold a name. It
never lowers a priority, and attribution uses the platform's age records alone.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from chatcore.arrays import Bools, Floats, Ints
from chatcore.corpus.corpus import Corpus
from groomwatch.ranking.calibration import Calibration, load_calibration
from groomwatch.ranking.evidence import Evidence
from groomwatch.ranking.participants import Participants
from groomwatch.ranking.queue import MinorStatus
from groomwatch.ranking.statistics import estimate_indicator_rates
from groomwatch.ranking.strengths import Dyads, compute_dyads

_MINOR_PARTNER_FACTOR = 10  # Ranks two signals to a minor above five between adults.
_BOTH_MINORS_FACTOR = 2  # Most such pairs are friends, but an adult may claim to be a minor.
_CONFIRMED_FACTOR = 3  # For an account with a confirmed case.
_MIN_LEAD_RATIO = 2  # Attribution needs this many times the priority of any rival.


@dataclass(frozen=True)
class Assessment:
    """The result of `assess_conversations`. All fields but `minors` have a value per conversation.

    Attributes:
        minors: For each minor's user id, whether their age is on record or stated.
        priority: The highest priority of the conversation's dyads.
        queued: Whether a dyad's total strength reaches the threshold.
        corroborated: Whether it is queued by more than a single indicator addressed to a whole group.
        is_group: Whether it has more than two participants.
        threshold: The priority from which the same mix of indicators would be queued, or 0 with none.
        top_author: The author with the highest priority, or -1 if that is 0.
        leading_author: The author who leads by `_MIN_LEAD_RATIO` and is not a minor on record, or -1.
        attributed_author: The leading author if the evidence suffices to name them, or -1.
    """

    minors: Mapping[str, MinorStatus]
    priority: Floats
    queued: Bools
    corroborated: Bools
    is_group: Bools
    threshold: Floats
    top_author: Ints
    leading_author: Ints
    attributed_author: Ints


def get_participant_ids(corpus: Corpus, conversation_index: int) -> list[str]:
    """Return the user ids of a conversation's authors, followed by those who are only recipients."""
    start, end = corpus.offsets[conversation_index : conversation_index + 2]
    user_ids = [corpus.authors[author] for author in dict.fromkeys(corpus.author[start:end].tolist())]
    recipients = corpus.recipient[start:end] if corpus.recipient is not None else ()
    return list(dict.fromkeys([*user_ids, *filter(None, recipients)]))


def assess_conversations(
    evidence: Evidence, weights: Mapping[str, float], calibration: Calibration | None = None
) -> Assessment:
    """Compute each conversation's priority and attribution.

    Args:
        evidence: The indicator scores of the conversations. Missing rates are estimated from them.
        weights: The weight of each stage, and of any signals.
        calibration: The fitted constants, or None for the built-in ones.
    """
    corpus, calibration = evidence.corpus, calibration or load_calibration()
    conversation_count, participants = len(corpus.conversations), Participants.from_corpus(corpus)
    rates = _get_indicator_rates(evidence, local_rates=True)
    dyads = compute_dyads(evidence, participants.recipient, weights, rates, calibration)
    total_strength = dyads.strengths.sum(axis=1)
    base_priority = (dyads.strengths @ [weights[each.stage] for each in evidence.indicators]) * total_strength

    recorded_minors = {user for user, is_minor in corpus.is_minor.items() if is_minor}
    minors: dict[str, MinorStatus] = dict.fromkeys(evidence.stated_minors, "says")
    minors.update((user, "known") for user in recorded_minors)
    is_recorded_minor, to_recorded_minor = _find_minors(dyads, participants, recorded_minors)
    is_any_minor, to_any_minor = _find_minors(dyads, participants, minors)
    names = [corpus.authors[author] for author in dyads.author.tolist()]
    is_recorded_adult = np.array([corpus.is_minor.get(name) is False for name in names], bool)

    recorded_priority = base_priority * _get_age_factors(to_recorded_minor, is_recorded_minor)
    stated_priority = base_priority * _get_age_factors(to_any_minor, is_any_minor & ~is_recorded_adult)
    priority = np.maximum(recorded_priority, stated_priority)
    priority *= [_CONFIRMED_FACTOR if name in evidence.statistics.confirmed_accounts else 1 for name in names]

    def compute_threshold_ratios(to_minor: Bools) -> Floats:
        return total_strength / np.where(
            to_minor, calibration.minor_partner_threshold, calibration.queue_threshold
        )

    def compute_maxima(values: Floats) -> Floats:
        maxima = np.zeros(conversation_count)
        np.maximum.at(maxima, dyads.conversation, values)
        return maxima

    def find_top_dyads(values: Floats) -> Ints:
        indices = np.flatnonzero((values == compute_maxima(values)[dyads.conversation]) & (values > 0))
        return indices[np.unique(dyads.conversation[indices], return_index=True)[1]]

    def get_authors(indices: Ints) -> Ints:
        authors = np.full(conversation_count, -1)
        authors[dyads.conversation[indices]] = dyads.author[indices]
        return authors

    is_group = participants.is_group
    has_multiple_indicators = (dyads.strengths > 0).sum(axis=1) > 1
    is_addressed = (dyads.recipient >= 0) | ~is_group[dyads.conversation]
    ratios = compute_threshold_ratios(to_any_minor & ~is_recorded_minor)
    max_ratios, max_priority = compute_maxima(ratios), compute_maxima(priority)
    leaders = _drop_contested(dyads, find_top_dyads(recorded_priority), base_priority, is_group)
    leaders = leaders[~is_recorded_minor[leaders]]
    can_be_named = (compute_threshold_ratios(to_recorded_minor) >= 1) & (
        has_multiple_indicators | (is_recorded_adult & is_addressed)
    )
    return Assessment(
        minors=minors,
        priority=max_priority,
        queued=max_ratios >= 1,
        corroborated=compute_maxima(ratios * (has_multiple_indicators | is_addressed)) >= 1,
        is_group=is_group,
        threshold=max_priority / np.where(max_ratios > 0, max_ratios**2, 1),
        top_author=get_authors(find_top_dyads(priority)),
        leading_author=get_authors(leaders),
        attributed_author=get_authors(leaders[can_be_named[leaders]]),
    )


def complete_statistics(evidence: Evidence, *, local_rates: bool) -> Evidence:
    """Fix the statistics of `evidence`, so that any subset of its messages is assessed under the same ones.

    Args:
        evidence: The indicator scores of the conversations.
        local_rates: Whether the indicators' rates come from the data, which needs scores for every
            conversation. Otherwise the built-in rates apply.
    """
    rates = _get_indicator_rates(evidence, local_rates)
    statistics = replace(evidence.statistics, indicator_rates=rates, stated_minors=evidence.stated_minors)
    return replace(evidence, statistics=statistics)


def withhold_minors(evidence: Evidence, authors: Ints) -> Ints:
    """Replace by -1 each of `authors` who is a minor by the age record or, with no record, by a statement."""
    corpus = evidence.corpus
    is_minor = [corpus.is_minor.get(name, name in evidence.stated_minors) for name in corpus.authors]
    return np.where(np.array(is_minor, bool)[authors], -1, authors)


def has_age_conflict(evidence: Evidence, user_id: str) -> bool:
    """Return whether the user is an adult on record, but states that they are under 18."""
    return user_id in evidence.stated_minors and evidence.corpus.is_minor.get(user_id) is False


def _get_age_factors(has_minor_partner: Bools, is_minor: Bools) -> Ints:
    return np.select(
        [has_minor_partner & ~is_minor, has_minor_partner], [_MINOR_PARTNER_FACTOR, _BOTH_MINORS_FACTOR], 1
    )


def _get_indicator_rates(evidence: Evidence, local_rates: bool) -> Floats:
    if not local_rates:
        return estimate_indicator_rates(evidence.indicators, np.zeros(len(evidence.indicators), int), 0)
    if evidence.statistics.indicator_rates is not None:
        return evidence.statistics.indicator_rates
    user_counts = np.array([len(np.unique(evidence.corpus.author[column])) for column in evidence.fired.T])
    return estimate_indicator_rates(evidence.indicators, user_counts, len(evidence.corpus))


def _find_minors(dyads: Dyads, participants: Participants, minors: Collection[str]) -> tuple[Bools, Bools]:
    """Return whether each dyad's author is in `minors`, and whether its recipient is.

    In a dyad without a recipient, or between two users, every other participant counts as the recipient.
    """
    is_minor = participants.select_users(minors)
    has_other_minor = participants.count_users(is_minor)[dyads.conversation] > is_minor[dyads.author]
    is_directed = (dyads.recipient >= 0) & participants.is_group[dyads.conversation]
    return is_minor[dyads.author], has_other_minor & (is_minor[dyads.recipient] | ~is_directed)


def _drop_contested(dyads: Dyads, leaders: Ints, base_priority: Floats, is_group: Bools) -> Ints:
    """Return those of the dyads `leaders`, at most one per conversation, that have no rival.

    A rival is another author with a comparable priority, since either of the two may be the child. In a
    group, two authors are no rivals if each addresses someone other than the other.
    """
    leader_by_conversation = np.zeros(len(is_group), int)
    leader_by_conversation[dyads.conversation[leaders]] = leaders
    leader = leader_by_conversation[dyads.conversation]
    are_unrelated = (
        is_group[dyads.conversation]
        & (np.minimum(dyads.recipient, dyads.recipient[leader]) >= 0)
        & (dyads.recipient != dyads.author[leader])
        & (dyads.author != dyads.recipient[leader])
    )
    is_comparable = _MIN_LEAD_RATIO * base_priority > base_priority[leader]
    is_rival = is_comparable & (dyads.author != dyads.author[leader]) & ~are_unrelated
    return leaders[~np.isin(dyads.conversation[leaders], dyads.conversation[is_rival])]
