"""Why one conversation is or is not queued: its priority, the threshold, and the near misses."""

from dataclasses import dataclass

from groomwatch.ranking.queue_order import Ranking
from groomwatch.signals.finder import SIGNAL_THRESHOLD

NEAR_MISS_THRESHOLD = 0.2  # The lowest score that is reported for a signal that did not fire.


@dataclass(frozen=True)
class NearMiss:
    """An author's highest-scoring message for a signal that fires on none of their messages."""

    signal: str
    author: str
    line: int
    score: float


@dataclass(frozen=True)
class Standing:
    """A conversation's position relative to the queue.

    Attributes:
        priority: Its priority from the signals.
        threshold: The priority from which its signals would queue it. It depends on their stages and on the
            participants' ages, and is None if no indicator counts, or with word lists alone.
        queued: Whether it is queued, by the signals or by the model.
        near_misses: By descending score.
    """

    priority: float
    threshold: float | None
    queued: bool
    near_misses: tuple[NearMiss, ...]


def get_standing(ranking: Ranking, conversation_index: int) -> Standing:
    """Return the standing of the conversation at `conversation_index` in the ranked corpus."""
    priority = float(ranking.assessment.priority[conversation_index])
    has_threshold = priority > 0 and bool(ranking.evidence.signal_names)
    return Standing(
        priority=priority,
        threshold=float(ranking.assessment.threshold[conversation_index]) if has_threshold else None,
        queued=bool(ranking.queued[conversation_index]),
        near_misses=_find_near_misses(ranking, conversation_index),
    )


def _find_near_misses(ranking: Ranking, conversation_index: int) -> tuple[NearMiss, ...]:
    evidence, corpus = ranking.evidence, ranking.evidence.corpus
    rows = evidence.get_highest_scoring_rows(conversation_index, NEAR_MISS_THRESHOLD)
    return tuple(
        NearMiss(evidence.indicators[column].name, corpus.authors[author], int(corpus.line[row]), score)
        for (author, column), row in rows.items()
        if (score := float(evidence.scores[row, column])) < SIGNAL_THRESHOLD
    )
