"""Find labelled authors on whom a federated model's attribution can be tested, at no privacy cost."""

from dataclasses import replace
from itertools import compress

import numpy as np

from chatcore.corpus.corpus import Corpus, Labels
from chatcore.pooled_model.attribution_check import mark_labelled_positives

_WITHHELD_FRACTION, _MAX_WITHHELD_COUNT = 0.2, 50  # Of the private targets.


def withhold_targets(corpus: Corpus, labels: Labels, seed: int) -> tuple[Labels, Corpus]:
    """Return training labels without some targets, and their conversations, which keep their class."""
    positives = corpus.select(mark_labelled_positives(corpus, labels))
    targets = np.unique(positives.author[labels.mark_target_messages(positives)])
    count = min(int(_WITHHELD_FRACTION * len(targets)), _MAX_WITHHELD_COUNT)
    withheld = np.random.default_rng(seed).permutation(targets)[:count]
    is_withheld = np.bincount(positives.conversation, np.isin(positives.author, withheld)) > 0
    withheld_ids = frozenset(positives.authors[author] for author in withheld.tolist())
    training_labels = replace(
        labels,
        authors=labels.authors - withheld_ids,
        confirmed=labels.confirmed | frozenset(compress(positives.conversations, is_withheld)),
        speakers=frozenset(key for key in labels.speakers or () if key[1] not in withheld_ids),
    )
    return training_labels, positives.select(is_withheld)
