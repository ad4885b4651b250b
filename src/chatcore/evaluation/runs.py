"""A run holds a detector's predictions on a corpus. The evaluator reads runs, never models."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import msgspec
import numpy as np

from chatcore.arrays import Floats
from chatcore.corpus.corpus import Corpus, LineKey
from chatcore.corpus.warning_units import MIN_UNIT_MESSAGES
from chatcore.detection.model_files import ModelInfo, PrivacyInfo, Thresholds
from chatcore.errors import InputError

RUN_FILE = "run.json"
RUN_VERSION = 1
ASSUMED_THRESHOLDS = Thresholds(basis="assumed, since the run states none")


class RunInfo(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """The content of `run.json`. An external system may omit any field."""

    format_version: int = RUN_VERSION
    thresholds: Thresholds = ASSUMED_THRESHOLDS
    model: ModelInfo | None = None
    corpus: str | None = None  # The corpus fingerprint.
    privacy: PrivacyInfo | None = None
    timings: dict[str, float] = {}  # Seconds for "train", "authors" and "early".


@dataclass
class RunData:
    """A detector's predictions. A field is None if the run does not cover its task."""

    name: str
    info: RunInfo = field(default_factory=RunInfo)
    authors: frozenset[str] | None = None
    lines: frozenset[LineKey] | None = None
    windows: dict[str, Floats] | None = None  # One score per non-empty message; NaN if skipped.
    segment_windows: dict[str, Floats] | None = None  # With the window reset at each segment.
    author_scores: dict[str, float] | None = None
    steps: dict[str, frozenset[str]] = field(default_factory=dict)  # Flagged authors by pipeline step.
    ranking: list[str] | None = None  # A review queue's conversation ids, highest priority first.
    folds: Sequence[RunData] = ()  # The inputs of `pool_folds`, if it built this run.

    @property
    def parts(self) -> Sequence[RunData]:
        """The single-model runs that this run consists of. Each has one set of thresholds."""
        return self.folds or [self]

    def check_corpus(self, corpus: Corpus) -> None:
        if self.info.corpus not in (None, corpus.fingerprint):
            raise InputError("it was predicted on another corpus")


def is_threshold_assumed(thresholds: Thresholds) -> bool:
    """Return whether the window threshold is the assumed default, which is valid only for probabilities."""
    return (thresholds.window, thresholds.basis) == (ASSUMED_THRESHOLDS.window, ASSUMED_THRESHOLDS.basis)


def find_weakest_guarantee(runs: Sequence[RunData]) -> PrivacyInfo | None:
    """Return the guarantee with the largest ε, where a missing ε counts as infinite."""
    guarantees = (run.info.privacy for run in runs if run.info.privacy)
    return max(guarantees, key=lambda privacy: privacy.epsilon or math.inf, default=None)


def split_by_conversation(scores: Floats, corpus: Corpus) -> dict[str, Floats]:
    """Split one score per non-empty message into arrays keyed by conversation id."""
    return dict(
        zip(corpus.conversations, np.split(scores, corpus.nonempty_messages.offsets[1:-1]), strict=True)
    )


def concatenate_window_scores(windows: Mapping[str, Floats], corpus: Corpus) -> Floats:
    """Invert `split_by_conversation`. A conversation of fewer than `MIN_UNIT_MESSAGES` may be absent."""
    conversation_ids, sizes = corpus.conversations, np.diff(corpus.nonempty_messages.offsets).tolist()
    if (
        list(windows) == conversation_ids and list(map(len, windows.values())) == sizes
    ):  # The order of `predict`.
        return np.concatenate([np.empty(0), *windows.values()])
    reject_unknown_ids(windows.keys() - conversation_ids, "conversations")
    arrays: list[Floats] = [np.empty(0)]
    for conversation_id, size in zip(conversation_ids, sizes, strict=True):
        scores = windows.get(conversation_id)
        if scores is None and size < MIN_UNIT_MESSAGES:
            scores = np.full(size, np.nan)
        if scores is None or len(scores) != size:
            raise InputError(
                f"it has {0 if scores is None else len(scores)} window scores for conversation "
                f"{conversation_id!r}, which has {size} non-empty messages in this corpus"
            )
        arrays.append(scores)
    return np.concatenate(arrays)


def reject_unknown_ids(unknown_ids: Collection[object], id_kind: str) -> None:
    """Raise InputError if `unknown_ids` is not empty."""
    if unknown_ids:
        raise InputError(
            f"it has {id_kind} that are not in the corpus ({len(unknown_ids):,}, "
            f"such as {min(map(repr, unknown_ids))}), so it belongs to another corpus"
        )


@contextmanager
def add_scoring_context(subject: str) -> Iterator[None]:
    """Prefix `subject` to an InputError whose message is a clause about it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject} cannot be scored: {error}.") from None
