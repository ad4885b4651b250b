"""How strongly each author shows each indicator towards each recipient.

    strength = the indicator's fitted strength × its weight × (highest score)² × a discount for a common one

Only the highest score counts, so neither repetition nor other messages change a strength. The square keeps
the marginal firings that accumulate in a long conversation from adding up to a clear one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from chatcore.arrays import Floats, Ints
from groomwatch.ranking.calibration import DEFAULT_STRENGTH, Calibration
from groomwatch.ranking.evidence import Evidence
from groomwatch.ranking.weights import get_signal_weights
from groomwatch.signals.finder import Signal

_WORD_MATCH_CONFIDENCE = 0.4  # Replaces the squared score for a word list, whose matches have no score.
# An indicator is discounted from this multiple of its built-in rate, but never below the minimum rate, which
# a few real cases in a small input would exceed.
_RATE_TOLERANCE, _MIN_DISCOUNTED_RATE = 2, 0.001


@dataclass(frozen=True)
class Dyads:
    """One row for each (conversation, author, recipient) in which an indicator fires.

    Attributes:
        conversation: The conversation's index.
        author: The author's index.
        recipient: The recipient's user index, or -1 for the messages that have none. Those messages also
            count towards each of the author's other recipients.
        strengths: An array of shape (dyads, indicators).
    """

    conversation: Ints
    author: Ints
    recipient: Ints
    strengths: Floats


def compute_dyads(
    evidence: Evidence, recipient: Ints, weights: Mapping[str, float], rates: Floats, calibration: Calibration
) -> Dyads:
    """Return the dyads of `evidence`, in the order of their first firing.

    Args:
        evidence: The indicator scores.
        recipient: Each message's recipient as a user index, or -1.
        weights: The weights of stages and signals. An indicator in a stage of weight 0 has no strength.
        rates: Each indicator's rate per message on this platform.
        calibration: The fitted strengths.
    """
    corpus, rows = evidence.corpus, np.flatnonzero(evidence.any_fired)
    keys = corpus.conversation[rows] * len(corpus.authors) + corpus.author[rows]
    speaker_keys, speakers = np.unique(keys, return_inverse=True)
    _, first_indices, dyads = np.unique(
        speakers * (recipient.max(initial=0) + 2) + recipient[rows] + 1,
        return_index=True,
        return_inverse=True,
    )
    scores, is_undirected = evidence.scores[rows] * evidence.fired[rows], recipient[rows] < 0
    undirected_scores = np.zeros((len(speaker_keys), len(rates)))
    np.maximum.at(undirected_scores, speakers[is_undirected], scores[is_undirected])
    max_scores = undirected_scores[speakers[first_indices]]
    np.maximum.at(max_scores, dyads, scores)

    is_signal = [indicator.name in evidence.signal_names for indicator in evidence.indicators]
    confidence = np.where(is_signal, max_scores**2, _WORD_MATCH_CONFIDENCE * (max_scores > 0))
    strengths = confidence * _compute_full_strengths(evidence, weights, rates, calibration)
    order = np.argsort(first_indices)
    first_rows = rows[first_indices[order]]
    return Dyads(
        corpus.conversation[first_rows], corpus.author[first_rows], recipient[first_rows], strengths[order]
    )


def get_tolerated_rates(indicators: Sequence[Signal]) -> Floats:
    """Return each indicator's rate per message up to which it is not discounted."""
    return np.maximum([_RATE_TOLERANCE * each.benign_rate for each in indicators], _MIN_DISCOUNTED_RATE)


def _compute_full_strengths(
    evidence: Evidence, weights: Mapping[str, float], rates: Floats, calibration: Calibration
) -> Floats:
    """Return each indicator's strength at a score of 1."""
    indicators = evidence.indicators
    fitted = np.array(
        [calibration.strengths.get(indicator.name, DEFAULT_STRENGTH) for indicator in indicators]
    )
    tolerated_rates = get_tolerated_rates(indicators)
    discounts = (np.log(rates) / np.log(tolerated_rates)).clip(0, 1)  # The ratio of the surprisals.
    is_enabled = evidence.is_conduct & [weights[indicator.stage] > 0 for indicator in indicators]
    return fitted * discounts * get_signal_weights(indicators, weights) * is_enabled
