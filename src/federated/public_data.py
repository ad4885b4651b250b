"""The data that the user declared public. It determines everything except the private updates."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from chatcore.arrays import Bools
from chatcore.corpus.corpus import Corpus, Labels
from chatcore.corpus.devices import (
    MAX_USER_CONVERSATIONS,
    DeviceAssignment,
    count_conversations_per_author,
    log_public_fraction,
)
from chatcore.corpus.near_duplicates import find_near_duplicates
from chatcore.corpus.splits import split_by_author
from chatcore.corpus.warning_units import MIN_UNIT_MESSAGES, has_min_messages
from chatcore.detection.thresholds import check_negative_count
from chatcore.errors import InputError
from federated import paper_split
from federated.config import PAPER_PUBLIC_FRACTION, FederatedConfig

_log = logging.getLogger(__name__)
_MORE_PUBLIC_DATA_HINT = "; declare more data public or, with only a few known cases, use `fl few-shot`"
# An account in a larger fraction of the public conversations would link both splits into one group.
_MAX_LINKING_FRACTION = 0.25


def count_conversations_by_class(corpus: Corpus, labels: Labels) -> tuple[int, int]:
    """Count the negative and the positive conversations that are long enough for a warning."""
    is_long_enough = has_min_messages(corpus.nonempty_messages.offsets)
    return int(np.sum(labels.mark_negative_conversations(corpus) & is_long_enough)), int(
        np.sum(labels.mark_positive_conversations(corpus) & is_long_enough)
    )


def _require_conversations(count: int, class_name: str, data_name: str, hint: str) -> None:
    if not count:
        raise InputError(
            f"{data_name} has no {class_name} conversation of {MIN_UNIT_MESSAGES} messages or more{hint}."
        )


def check_both_classes(corpus: Corpus, labels: Labels, data_name: str, hint: str = "") -> None:
    """Raise `InputError`, naming `data_name`, unless both classes have a long enough conversation."""
    for count, class_name in zip(
        count_conversations_by_class(corpus, labels), ("negative", "positive"), strict=True
    ):
        _require_conversations(count, class_name, data_name, hint)


@dataclass(frozen=True)
class PublicData:
    """The warm-up and validation splits. Each has a negative conversation, but may have no positive one."""

    corpus: Corpus  # The union of both splits.
    warmup: Corpus
    validation: Corpus
    labels: Labels
    description: str
    # The data is unreviewed, and `labels` treats all of it as negative. Hidden positives can only raise a
    # threshold.
    is_unlabelled: bool

    @classmethod
    def from_corpus(
        cls,
        corpus: Corpus,
        labels: Labels,
        seed: int,
        description: str = "the public corpus",
        balance: bool = False,
    ) -> PublicData:
        """Split a corpus 10:9 into warm-up and validation, with no author in both.

        Set `balance` for the result of `paper_split.select_public_conversations`, which has per-class
        fractions.
        """
        labels = labels.restrict_to(corpus)
        if (
            unlabelled := labels.cleared == frozenset()
            and not labels.mark_positive_conversations(corpus).any()
        ):
            labels = Labels(frozenset())
        max_conversations = min(MAX_USER_CONVERSATIONS, _MAX_LINKING_FRACTION * len(corpus.conversations))
        is_service_account = (
            count_conversations_per_author(corpus) > max_conversations
        ) & ~labels.mark_target_authors(corpus)
        if balance:
            split_index = split_by_author(
                corpus,
                labels,
                paper_split.NEGATIVE_FRACTIONS,
                seed,
                is_service_account,
                paper_split.POSITIVE_FRACTIONS,
            )
        else:
            split_index = split_by_author(corpus, labels, [10, 9], seed, is_service_account)
        public = cls(
            corpus,
            corpus.select(split_index == 0),
            corpus.select(split_index == 1),
            labels,
            description,
            unlabelled,
        )
        for name, subset in public._get_named_splits().items():
            _require_conversations(
                count_conversations_by_class(subset, labels)[0], "negative", name, _MORE_PUBLIC_DATA_HINT
            )
        return public

    def _get_named_splits(self) -> dict[str, Corpus]:
        return {
            "The warm-up half of the public data": self.warmup,
            "The validation half of the public data": self.validation,
        }

    @property
    def has_positives(self) -> bool:
        """Whether both splits have a positive conversation."""
        return all(
            count_conversations_by_class(subset, self.labels)[1]
            for subset in self._get_named_splits().values()
        )

    @property
    def client_size(self) -> float:
        """The mean number of conversations per device in the public data."""
        return len(self.corpus.conversations) / len(DeviceAssignment.from_corpus(self.corpus))

    def select_reviewed(self) -> PublicData:
        """Drop unreviewed conversations and require both classes in both splits, as the paper preset does."""
        if self.is_unlabelled:
            raise InputError(
                "--preset paper needs labelled public data: name its targets with --public-authors, "
                "or use --preset tuned, which can do without."
            )
        for name, subset in self._get_named_splits().items():
            check_both_classes(
                subset, self.labels, name, f", which --preset paper needs{_MORE_PUBLIC_DATA_HINT}"
            )
        warmup, validation = (
            select_reviewed(subset, self.labels) for subset in self._get_named_splits().values()
        )
        return replace(self, warmup=warmup, validation=validation)

    def check_max_fpr(self, max_fpr: float | None) -> None:
        """Raise `InputError` if there are too few validation negatives to verify `max_fpr`."""
        if max_fpr is not None:
            check_negative_count(count_conversations_by_class(self.validation, self.labels)[0], max_fpr)


def select_reviewed(corpus: Corpus, labels: Labels) -> Corpus:
    """Return the conversations that are labelled positive or known to be negative."""
    is_reviewed = labels.mark_positive_conversations(corpus) | labels.mark_negative_conversations(corpus)
    return corpus if is_reviewed.all() else corpus.select(is_reviewed)


@dataclass(frozen=True)
class PrivateData:
    """The private data. Only its device count may affect a run's parameters, or whether the run starts."""

    corpus: Corpus
    devices: DeviceAssignment


def split_public_private(
    corpus: Corpus, labels: Labels, config: FederatedConfig, public_data: tuple[Corpus, Labels] | None
) -> tuple[PublicData, PrivateData]:
    """Split the data into its public and private parts.

    `public_data` is the corpus of `--public`. If it is None, a random fraction of `corpus` becomes public.
    """
    devices = DeviceAssignment.from_corpus(corpus)
    if public_data is not None:
        if config.public_share is not None or config.public_seed is not None:
            raise InputError("Give either --public, or --public-share and --public-seed, but not both.")
        public = PublicData.from_corpus(
            *public_data, config.seed, "the public corpus, and any copy of its conversations"
        )
        return public, _remove_public_duplicates(corpus, devices, public.corpus)
    _check_public_data_declared(config)
    labels = _isolate_labels(labels, config)
    is_public, description = _sample_public_conversations(corpus, labels, devices, config)
    log_public_fraction(is_public, _protects_private_data(config))
    public = PublicData.from_corpus(
        corpus.select(is_public), labels, config.seed, description, _is_balanced(config)
    )
    return public, PrivateData(corpus.select(~is_public), devices.select(~is_public))


def select_public_conversations(corpus: Corpus, labels: Labels, config: FederatedConfig) -> Bools:
    """Return a mask of the conversations that this run makes public when it has no public corpus."""
    _check_public_data_declared(config)
    return _sample_public_conversations(
        corpus, _isolate_labels(labels, config), DeviceAssignment.from_corpus(corpus), config
    )[0]


def _check_public_data_declared(config: FederatedConfig) -> None:
    """Reject a private run that has no `--public` corpus and declares no part of its data public."""
    if config.public_share is not None or config.paper_split or not config.privacy.is_private:
        return
    message = (
        "A private run needs some data that you declare public: name a corpus with --public, "
        f"or make a random fraction of this one public with --public-share {PAPER_PUBLIC_FRACTION}."
    )
    if config.preset == "paper":
        message += (
            f" --paper-split splits as the paper does, which makes {sum(paper_split.POSITIVE_FRACTIONS):.0%} "
            "of the users with a positive conversation public."
        )
    raise InputError(message)


def _isolate_labels(labels: Labels, config: FederatedConfig) -> Labels:
    """Keep private conversations' labels out of the public labels, in a private run and in its control."""
    return labels.isolate_conversations() if _protects_private_data(config) else labels


def _protects_private_data(config: FederatedConfig) -> bool:
    """Return whether the run has a privacy mechanism, or does not learn from the private data at all."""
    return config.privacy.is_private or config.mode == "warmup"


def _is_balanced(config: FederatedConfig) -> bool:
    return config.preset == "paper" and config.public_share is None


def _sample_public_conversations(
    corpus: Corpus, labels: Labels, devices: DeviceAssignment, config: FederatedConfig
) -> tuple[Bools, str]:
    """Return a mask of the sampled public conversations, and a description of the sample."""
    seed = config.seed if config.public_seed is None else config.public_seed
    if _is_balanced(config):
        return paper_split.select_public_conversations(
            corpus, labels, devices, seed
        ), f"{paper_split.DESCRIPTION} (seed {seed})"
    fraction = config.public_share or PAPER_PUBLIC_FRACTION
    description = f"the conversations of a random {100 * fraction:.3g}% of the users (seed {seed})"
    return devices.select_public_conversations(fraction, seed), description


def _remove_public_duplicates(corpus: Corpus, devices: DeviceAssignment, public: Corpus) -> PrivateData:
    """Remove duplicates of public conversations, but keep their devices.

    Rejecting a single duplicate would let a successful run reveal that the private data has none.
    """
    is_duplicate, is_distinctive = find_near_duplicates(corpus, public)
    if corpus.fingerprint == public.fingerprint or (
        is_duplicate.any() and is_duplicate[is_distinctive].all()
    ):
        raise InputError("--public holds the training corpus's conversations, which leaves nothing private.")
    if not is_duplicate.any():
        return PrivateData(corpus, devices)
    _log.warning(
        "%s of the %s training conversations are also in the public corpus. "
        "They count as public: they are left out of the private data, and no guarantee covers them.",
        f"{is_duplicate.sum():,}",
        f"{len(is_duplicate):,}",
    )
    return PrivateData(
        corpus.select(~is_duplicate), DeviceAssignment(devices.ids, devices.device_index[~is_duplicate])
    )
