"""Train a detector of either preset."""

import numpy as np

from chatcore.corpus.corpus import Corpus, Labels
from chatcore.detection.detector import Detector
from chatcore.detection.provenance import record_provenance
from chatcore.errors import InputError
from pan12.config import Pan12Config

MIN_EXAMPLES_PER_CLASS = 5  # Of each class: one for each fold.


def train_pan12_detector(corpus: Corpus, labels: Labels, config: Pan12Config) -> Detector:
    """Train the preset that `config` selects, deterministically for its seed. Line labels are not used."""
    trainer = _train_tuned if config.preset == "tuned" else _train_paper
    return record_provenance(trainer(corpus.nonempty_messages, labels, config), corpus)


def _train_tuned(messages: Corpus, labels: Labels, config: Pan12Config) -> Detector:
    from pan12.tuned import training

    is_nonempty = np.diff(messages.offsets) > 0
    positive = labels.mark_positive_conversations(messages) & is_nonempty
    negative = labels.mark_negative_conversations(messages) & is_nonempty
    _check_class_counts(
        int(positive.sum()), int(negative.sum()), "positive conversations", "negative ones", labels
    )
    return training.train_tuned_detector(messages, labels, config.load_lexicon(), config.seed)


def _train_paper(messages: Corpus, labels: Labels, config: Pan12Config) -> Detector:
    """Train on author labels. Confirmed conversations without a labelled author are excluded."""
    from pan12.paper import training

    if labels.cleared is not None:
        has_target = (
            np.bincount(
                messages.conversation,
                labels.mark_target_authors(messages)[messages.author],
                len(messages.conversations),
            )
            > 0
        )
        messages = messages.select(
            labels.mark_negative_conversations(messages)
            | (labels.mark_positive_conversations(messages) & has_target)
        )
    has_messages = np.bincount(messages.author, minlength=len(messages.authors)) > 0
    is_target = labels.mark_target_authors(messages) & has_messages
    _check_class_counts(
        int(is_target.sum()),
        int(np.sum(has_messages & ~is_target)),
        "targets",
        "other authors who wrote something",
        labels,
    )
    return training.train_paper_detector(
        messages, is_target, config.load_lexicon(), config.seed, config.solver
    )


def _check_class_counts(
    positive_count: int, negative_count: int, positive_name: str, negative_name: str, labels: Labels
) -> None:
    if min(positive_count, negative_count) >= MIN_EXAMPLES_PER_CLASS:
        return
    remedy = ""
    if labels.cleared is not None:
        remedy = (
            " Unreviewed conversations do not count. --preset tuned needs no authors in the verdicts, "
            "and `fl few-shot` needs no cleared conversation."
        )
    raise InputError(
        f"Training needs at least {MIN_EXAMPLES_PER_CLASS} {positive_name} and {MIN_EXAMPLES_PER_CLASS} "
        f"{negative_name}; the corpus has {positive_count:,} and {negative_count:,}.{remedy}"
    )
