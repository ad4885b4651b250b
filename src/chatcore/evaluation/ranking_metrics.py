"""Score a ranked review queue by recall and precision at k."""

from collections.abc import Iterable

import numpy as np

from chatcore.arrays import Bools, Ints
from chatcore.evaluation.bootstrap import Draws
from chatcore.evaluation.metrics import divide_safely


def score_ranking(ranking: Ints, positive: Bools, negative: Bools, cutoffs: Iterable[int]) -> Draws:
    """Return point estimates of `recall_at_<k>` and `precision_at_<k>` for each k in `cutoffs`.

    Args:
        ranking: Conversation indices, highest priority first. It may omit conversations.
        positive: The mask of positive conversations.
        negative: The mask of negative conversations. An unlabelled one takes up a rank, but is not counted.
        cutoffs: The values of k.
    """
    draws = {}
    for cutoff in cutoffs:
        top = ranking[:cutoff]
        true_positives = np.array([positive[top].sum()], float)
        labelled_count = true_positives + negative[top].sum()
        draws[f"recall_at_{cutoff}"] = divide_safely(true_positives, positive.sum(), np.nan)
        draws[f"precision_at_{cutoff}"] = divide_safely(true_positives, labelled_count, np.nan)
    return draws
