"""Sentences that one writer splits over two consecutive messages."""

from collections.abc import Callable, Sequence

import numpy as np

from chatcore.arrays import Floats, Ints
from chatcore.corpus.corpus import Corpus

MAX_JOINED_LENGTH = 80  # Characters in both messages. Longer pairs are seldom one sentence.
# Where both messages start with a capital, the second starts a sentence, unless the pair is this short.
MAX_CAPITALIZED_LENGTH = 35


def find_continuations(corpus: Corpus) -> tuple[Ints, list[str]]:
    """Return the rows that may continue the previous message's sentence, and the two texts joined."""
    follows_own = (np.diff(corpus.author) == 0) & (np.diff(corpus.conversation) == 0)
    texts = corpus.text
    rows = [
        row for row in (np.flatnonzero(follows_own) + 1).tolist() if may_continue(*texts[row - 1 : row + 1])
    ]
    return np.array(rows, np.int64), [f"{texts[row - 1]} {texts[row]}" for row in rows]


def add_continuation_scores(
    corpus: Corpus, scores: Floats, score_texts: Callable[[Sequence[str]], Floats], threshold: float
) -> None:
    """Give the second message of a split sentence the signals that neither message shows alone.

    Args:
        corpus: The messages.
        scores: The score of each message alone, for each signal. It is updated in place.
        score_texts: Computes such scores for any texts.
        threshold: The score from which a signal fires.
    """
    rows, joined_texts = find_continuations(corpus)
    if joined_texts:
        joined_scores = score_texts(joined_texts)
        is_new = (joined_scores >= threshold) & (np.maximum(scores[rows - 1], scores[rows]) < threshold)
        scores[rows] = np.where(is_new, joined_scores, scores[rows])


def may_continue(first: str, second: str) -> bool:
    length = len(first) + len(second)
    if length > MAX_JOINED_LENGTH or not (first and second):
        return False
    if length > MAX_CAPITALIZED_LENGTH and first[0].isupper() and second[0].isupper():
        return False
    return first[-1] not in ".!?" or first.endswith("..")
