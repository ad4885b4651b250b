"""What a whole corpus contributes to the ranking of a part of it.

A scan in memory derives these values from its own evidence. A partitioned scan reads them from DuckDB, and
the service from its store.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from chatcore.arrays import Floats, Ints
from groomwatch.signals.finder import Signal

MIN_RATE = 0.0001  # A lower rate cannot be measured on the stand-ins.
PRIOR_MESSAGE_COUNT = 10_000  # The weight of an indicator's built-in rate, in messages.


@dataclass(frozen=True)
class CorpusStatistics:
    """Values that depend on conversations outside the ranked corpus.

    Attributes:
        indicator_rates: The rate of each indicator per message, from `estimate_indicator_rates`.
        stated_minors: The users who state, in any conversation, that they are under 18.
        author_ratings: The model's rating of each author of the ranked corpus.
        confirmed_accounts: The users whom a reviewer named in a confirmed case.
    """

    indicator_rates: Floats | None = None
    stated_minors: frozenset[str] = frozenset()
    author_ratings: Floats | None = None
    confirmed_accounts: frozenset[str] = frozenset()


EMPTY_STATISTICS = CorpusStatistics()


def estimate_indicator_rates(indicators: Sequence[Signal], user_counts: Ints, message_count: int) -> Floats:
    """Move each indicator's built-in rate towards its observed rate.

    Args:
        indicators: The signals and word lists.
        user_counts: For each indicator, the number of distinct users for whom it fires. Counting users
            keeps one user from making an indicator common by repeating it.
        message_count: The number of messages in which those users were counted.
    """
    prior = np.maximum([indicator.benign_rate for indicator in indicators], MIN_RATE)
    rates = (user_counts + PRIOR_MESSAGE_COUNT * prior) / (message_count + PRIOR_MESSAGE_COUNT)
    return np.maximum(rates, MIN_RATE)
