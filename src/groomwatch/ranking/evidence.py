"""Indicator scores of messages. An indicator is a signal, or the word list of a stage."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from chatcore.arrays import Bools, Floats, Ints
from chatcore.corpus.corpus import Corpus
from chatcore.text.languages import ENGLISH, find_unsupported_languages
from chatcore.text.lexicon import Lexicon, load_scan_lexicon
from chatcore.text.normalization import normalize_homoglyphs
from chatcore.text.tokenization import tokenize_words
from groomwatch.ranking.statistics import EMPTY_STATISTICS, CorpusStatistics
from groomwatch.signals.ages import SAYS_MINOR
from groomwatch.signals.finder import SIGNAL_THRESHOLD, Signal, SignalFinder

WORD_LIST_STAGES = ("sexual_topic", "reframing")  # These stages have word lists, but no signals.

_WORD_LIST_RATE = 0.004  # The fraction of benign messages with a word of either list.


@dataclass(frozen=True)
class Evidence:
    """The score of each message of a corpus for each indicator.

    Attributes:
        corpus: The scored conversations.
        indicators: The signals and word lists, in the order of the columns of `scores`.
        signal_names: The names of the indicators that are not word lists.
        scores: An array of shape (messages, indicators).
        languages: The languages that the indicators support.
        statistics: The values that depend on conversations outside `corpus`.
        arrival_keys: Sort keys for the messages' order of arrival, if it differs from the corpus's order.
    """

    corpus: Corpus
    indicators: Sequence[Signal]
    signal_names: frozenset[str]
    scores: Floats
    languages: tuple[str, ...] = (ENGLISH,)
    statistics: CorpusStatistics = EMPTY_STATISTICS
    arrival_keys: Ints | None = None

    @cached_property
    def fired(self) -> Bools:
        """For each message and indicator, whether the score reaches the threshold."""
        return self.scores >= SIGNAL_THRESHOLD

    @cached_property
    def any_fired(self) -> Bools:
        """For each message, whether any indicator fires."""
        return np.logical_or.reduce(self.fired, axis=1)

    @cached_property
    def is_conduct(self) -> Bools:
        """For each indicator, whether it counts against the author. An age statement does not."""
        return np.array([indicator.name != SAYS_MINOR for indicator in self.indicators], bool)

    @cached_property
    def states_minor(self) -> Bools:
        """For each message, whether its author states that they are under 18."""
        return np.logical_or.reduce(self.fired[:, ~self.is_conduct], axis=1)

    @cached_property
    def stated_minors(self) -> frozenset[str]:
        """The users with such a statement, in this corpus or outside it."""
        authors = self.corpus.author[self.states_minor].tolist()
        return self.statistics.stated_minors.union(self.corpus.authors[author] for author in authors)

    def get_nonempty_rows(self, conversation_index: int) -> Ints:
        """Return the row indices of a conversation's non-empty messages."""
        start, end = self.corpus.offsets[conversation_index : conversation_index + 2]
        return start + np.flatnonzero(self.corpus.is_nonempty[start:end])

    def get_highest_scoring_rows(
        self, conversation_index: int, min_score: float = SIGNAL_THRESHOLD
    ) -> dict[tuple[int, int], int]:
        """Return the top row of each (author, indicator) that reaches `min_score`, highest first."""
        rows = self.get_nonempty_rows(conversation_index)
        indices, columns = np.nonzero(self.scores[rows] >= min_score)
        rows, highest_rows = rows[indices], dict[tuple[int, int], int]()
        for index in np.argsort(-self.scores[rows, columns], kind="stable").tolist():
            highest_rows.setdefault(
                (int(self.corpus.author[rows[index]]), int(columns[index])), int(rows[index])
            )
        return highest_rows

    def get_fired_indicators(self, rows: Ints | list[int]) -> list[Signal]:
        """Return the indicators that fire in any of `rows`."""
        return [self.indicators[index] for index in np.flatnonzero(self.fired[rows].any(axis=0)).tolist()]

    def get_fired_signal_names(self, rows: Ints | list[int]) -> tuple[str, ...]:
        """Return the names of the signals that fire in any of `rows`, without the word lists."""
        return tuple(
            indicator.name
            for indicator in self.get_fired_indicators(rows)
            if indicator.name in self.signal_names
        )


class EvidenceSource(Protocol):
    """Provides the indicator scores for `rank_conversations`, by computing them or from storage."""

    @property
    def signals(self) -> tuple[Signal, ...]:
        """The signals among the indicators. It is empty with word lists alone."""

    def get_evidence(self, corpus: Corpus, conversation_mask: Bools | None = None, /) -> Evidence:
        """Return the evidence for a corpus.

        Args:
            corpus: The conversations to rank.
            conversation_mask: The conversations that need scores, or None for all. The others may score 0.
        """


@dataclass(frozen=True)
class PrecomputedEvidence:
    """An `EvidenceSource` for one corpus whose messages all have scores."""

    signals: tuple[Signal, ...]
    evidence: Evidence

    def get_evidence(self, corpus: Corpus, conversation_mask: Bools | None = None) -> Evidence:
        return self.evidence


@dataclass(frozen=True)
class EvidenceScorer:
    """An `EvidenceSource` that scores text."""

    signal_finder: SignalFinder | None  # None selects word lists alone.
    lexicon: Lexicon

    @classmethod
    def from_lexicon(cls, signal_finder: SignalFinder | None, lexicon: Lexicon | None) -> EvidenceScorer:
        """Use all of a custom `lexicon`, or else the built-in word lists that no signal replaces."""
        if lexicon is None:
            lexicon = load_scan_lexicon()
            if signal_finder is not None:
                lexicon = Lexicon({stage: lexicon.entries[stage] for stage in WORD_LIST_STAGES})
        return cls(signal_finder, Lexicon(lexicon.entries, tokenize_words))

    @property
    def signals(self) -> tuple[Signal, ...]:
        return self.signal_finder.signals if self.signal_finder else ()

    @property
    def languages(self) -> tuple[str, ...]:
        return self.signal_finder.languages if self.signal_finder else (ENGLISH,)

    @cached_property
    def indicators(self) -> tuple[Signal, ...]:
        word_lists = (
            Signal(
                f"{stage} words", stage, f"uses a word on the {stage.replace('_', ' ')} list", _WORD_LIST_RATE
            )
            for stage in self.lexicon.stages
        )
        return (*self.signals, *word_lists)

    def get_evidence(self, corpus: Corpus, conversation_mask: Bools | None = None) -> Evidence:
        """Score the conversations in `conversation_mask`, or all if it is None."""
        subset = corpus if conversation_mask is None else corpus.select(conversation_mask)
        rows = (
            np.ones(len(corpus), bool)
            if conversation_mask is None
            else conversation_mask[corpus.conversation]
        )
        scores = np.zeros((len(corpus), len(self.indicators)), np.float32)
        if self.signal_finder:
            scores[rows, : len(self.signals)] = self.signal_finder.score_messages(subset)
        scores[rows, len(self.signals) :] = SIGNAL_THRESHOLD * self.lexicon.match_stages(
            normalize_homoglyphs(subset.text)
        )
        return self.build_evidence(corpus, scores)

    def count_unsupported(self, corpus: Corpus) -> int:
        """Count the conversations in a language that the signals do not support; 0 without signals."""
        return sum(map(bool, find_unsupported_languages(corpus, self.languages))) if self.signals else 0

    def build_evidence(self, corpus: Corpus, scores: Floats) -> Evidence:
        """Wrap `scores`, of shape (messages, indicators), in an `Evidence`."""
        return Evidence(
            corpus, self.indicators, frozenset(signal.name for signal in self.signals), scores, self.languages
        )
