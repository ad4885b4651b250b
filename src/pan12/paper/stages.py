"""Turn post and user probabilities into decisions on authors (sections 3.1 to 3.3 of the paper)."""

import numpy as np
from numba import njit

from chatcore.arrays import Bools, Floats, Ints
from chatcore.corpus.corpus import Corpus
from chatcore.text.lexicon import Lexicon
from chatcore.text.tokenization import Tokens

TOP_POST_COUNT = 10
POST_THRESHOLD = 0.85
USER_THRESHOLD = 0.5
USER_WEIGHT = 0.73
COMBINED_THRESHOLD = 0.5
CONSTRAINT_THRESHOLD = 0.75


def mark_lexicon_hits(tokens: Tokens, lexicon: Lexicon | None) -> Bools:
    """Mark the posts that admit their author to the user classifier. With no `lexicon`, all do."""
    return np.ones(len(tokens), bool) if lexicon is None else lexicon.match_stages(tokens).sum(axis=1) > 0


@njit(cache=True)
def compute_top_means(values: Floats, offsets: Ints) -> Floats:
    """Return the mean of up to ten highest values of each `values[offsets[g]:offsets[g + 1]]`."""
    means, top_values = np.zeros(len(offsets) - 1), np.empty(TOP_POST_COUNT + 1)  # In descending order.
    for group in range(len(means)):
        kept_count = 0
        for i in range(offsets[group], offsets[group + 1]):
            index = kept_count
            while index > 0 and top_values[index - 1] < values[i]:
                top_values[index] = top_values[index - 1]
                index -= 1
            top_values[index] = values[i]
            kept_count = min(kept_count + 1, TOP_POST_COUNT)
        for index in range(kept_count):
            means[group] += top_values[index] / kept_count
    return means


def combine_scores(post_scores: Floats, user_scores: Floats) -> Floats:
    """Return the paper's weighted mean of the two classifiers' scores."""
    return USER_WEIGHT * user_scores + (1 - USER_WEIGHT) * post_scores


def apply_conversation_constraint(corpus: Corpus, flagged: Bools, user_scores: Floats) -> Bools:
    """Among a conversation's flagged authors, keep only the top one, if they reach the threshold.

    The threshold is `CONSTRAINT_THRESHOLD`, on `user_scores`. An author who is the only one flagged in a
    conversation is not constrained by it.
    """
    flagged_posts = np.flatnonzero(flagged[corpus.author])
    pairs = np.unique(corpus.conversation[flagged_posts] * len(flagged) + corpus.author[flagged_posts])
    conversation, author = np.divmod(pairs, len(flagged))
    required_scores = np.full(len(corpus.conversations), CONSTRAINT_THRESHOLD)
    np.maximum.at(required_scores, conversation, user_scores[author])
    remains_flagged = flagged.copy()
    remains_flagged[
        author[
            (np.bincount(conversation)[conversation] > 1)
            & (user_scores[author] < required_scores[conversation])
        ]
    ] = False
    return remains_flagged
