"""PAN 2012's two problems: which authors (ranked by F0.5), and which of their lines (ranked by F3)."""

from collections.abc import Collection, Mapping
from functools import cached_property

import numpy as np

from chatcore.arrays import Bools, Floats, Ints
from chatcore.corpus.corpus import Corpus, Labels, LineKey
from chatcore.evaluation.bootstrap import Bootstrap, Draws
from chatcore.evaluation.error_analysis import Decisions, find_errors, find_failing_step
from chatcore.evaluation.metrics import compute_precision_recall_curve, compute_set_metrics, divide_safely
from chatcore.evaluation.reports import PredictionError
from chatcore.evaluation.runs import RunData, reject_unknown_ids


def build_id_mask(ids: Collection[str], index: Mapping[str, int], id_kind: str) -> Bools:
    """Return a mask of `ids` over `index`. An unknown id raises an InputError that names `id_kind`."""
    reject_unknown_ids([name for name in ids if name not in index], id_kind)
    mask = np.zeros(len(index), bool)
    mask[[index[name] for name in ids]] = True
    return mask


class IdentificationScorer:
    """Scores sets of authors and of lines against one corpus's labels."""

    def __init__(self, corpus: Corpus, labels: Labels, bootstrap: Bootstrap) -> None:
        self._corpus, self._labels, self._count_items = corpus, labels, bootstrap.count_items
        self.authors = {name: index for index, name in enumerate(corpus.authors)}
        self.conversations = {name: index for index, name in enumerate(corpus.conversations)}
        self.target = labels.mark_target_authors(corpus)
        self.negative = ~self.target & ~self._find_unlabelled_authors()
        self._is_partner = self.find_participants(labels.mark_positive_conversations(corpus)) & self.negative
        # An author is resampled with the first conversation that they write in.
        self._first_conversation = corpus.conversation[np.unique(corpus.author, return_index=True)[1]]

    def _find_unlabelled_authors(self) -> Bools:
        """Return the mask of authors in an unreviewed conversation, or in a confirmed one with no target."""
        corpus = self._corpus
        if self._labels.cleared is None:
            return np.zeros(len(self.authors), bool)
        has_target = np.zeros(len(self.conversations), bool)
        has_target[corpus.conversation[self.target[corpus.author]]] = True
        is_resolved = self._labels.mark_negative_conversations(corpus) | (
            self._labels.mark_positive_conversations(corpus) & has_target
        )
        return self.find_participants(~is_resolved)

    def build_decisions(self, run: RunData, flagged: Bools) -> Decisions:
        """Return the author decisions of `run`, whose flagged authors are the mask `flagged`."""
        errors, scores = [], run.author_scores or {}
        for kind, index in find_errors(flagged, self.target, self.negative):
            author = self._corpus.authors[index]
            step = find_failing_step(author, bool(flagged[index]), run.steps)
            errors.append(
                PredictionError(task="authors", kind=kind, id=author, score=scores.get(author), step=step)
            )
        return Decisions(flagged, self.target, self.negative, errors)

    def find_participants(self, conversations: Bools) -> Bools:
        is_participant = np.zeros(len(self.authors), bool)
        is_participant[self._corpus.author[conversations[self._corpus.conversation]]] = True
        return is_participant

    def build_author_mask(self, authors: Collection[str]) -> Bools:
        return build_id_mask(authors, self.authors, "authors")

    def score_authors(self, flagged: Bools) -> Draws:
        def count_authors(authors: Bools) -> Floats:
            return self._count_items(self._first_conversation[authors])

        draws = compute_set_metrics(
            count_authors(flagged & self.target),
            count_authors(flagged & self.negative),
            count_authors(self.target),
            "f05",
        )
        partners = count_authors(self._is_partner)
        flagged_fraction = divide_safely(count_authors(flagged & self._is_partner), partners, np.nan)
        return draws | {"partners_flagged": flagged_fraction, "partners": partners}

    def compute_curve(self, scores: Mapping[str, float]) -> list[tuple[float, float]]:
        if list(scores) == self._corpus.authors:  # The fast path: `predict` keeps this order.
            ordered = np.fromiter(scores.values(), float)
        else:
            ordered = np.fromiter((scores.get(name, -np.inf) for name in self.authors), float)
        is_labelled = self.target | self.negative
        return compute_precision_recall_curve(ordered[is_labelled], self.target[is_labelled])

    def score_lines(self, lines: frozenset[LineKey]) -> Draws:
        reject_unknown_ids(lines - self._get_conversation_lines(lines), "lines")
        true_positives, false_positives = lines & self.true_lines, lines - self.true_lines
        tp, fp, targets = (
            self._count_items(self._get_conversation_indices(keys))
            for keys in (true_positives, false_positives, self.true_lines)
        )
        return compute_set_metrics(tp, fp, targets, "f3")

    def score_all_lines(self) -> Draws:
        """Score the baseline that flags every line of the true targets, which F3 rewards."""
        return self.score_lines(self._corpus.keys(self.target[self._corpus.author]))

    @cached_property
    def true_lines(self) -> frozenset[LineKey]:
        lines = self._labels.lines or frozenset()
        return lines & self._get_conversation_lines(lines)

    def _get_conversation_lines(self, lines: frozenset[LineKey]) -> frozenset[LineKey]:
        """Return the keys of all lines in the conversations that `lines` refers to."""
        known_ids = {conversation_id for conversation_id, _ in lines} & self.conversations.keys()
        conversation_mask = build_id_mask(known_ids, self.conversations, "conversations")
        return self._corpus.keys(conversation_mask[self._corpus.conversation])

    def _get_conversation_indices(self, lines: frozenset[LineKey]) -> Ints:
        return np.array([self.conversations[conversation_id] for conversation_id, _ in lines], np.int64)
