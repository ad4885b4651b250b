"""Early warning, scored by F-latency (Vogt, Leser and Akbik 2021)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from chatcore.arrays import Bools, Floats, Ints, compute_offsets, concatenate_ranges
from chatcore.corpus.corpus import Corpus, Labels
from chatcore.corpus.warning_units import MAX_SEGMENT_MESSAGES, MIN_UNIT_MESSAGES, has_min_messages
from chatcore.detection.warning_rule import (
    WARNING_HISTORY_SIZE,
    compute_warning_latencies,
    compute_warning_levels,
)
from chatcore.errors import InputError
from chatcore.evaluation.bootstrap import Bootstrap, Draws
from chatcore.evaluation.error_analysis import Decisions, find_errors
from chatcore.evaluation.metrics import (
    compute_latency_penalty,
    compute_precision_at_prevalence,
    compute_precision_recall_curve,
    compute_rate_upper_bound,
    compute_set_metrics,
    compute_weighted_quantile,
    divide_safely,
)
from chatcore.evaluation.reports import Curves, EvaluationConfig, PredictionError
from chatcore.evaluation.runs import RunData, concatenate_window_scores, is_threshold_assumed

_SKEPTICISMS = np.arange(1, WARNING_HISTORY_SIZE + 1)


@dataclass(frozen=True)
class MessageSpans:
    """Ranges of messages, each of which receives at most one warning."""

    conversation: Ints  # The conversation index of each span.
    messages: Ints  # The non-empty messages of all spans, concatenated.
    offsets: Ints  # Span boundaries in `messages`.

    @classmethod
    def from_offsets(cls, nonempty: Corpus, offsets: Ints, mask: Bools) -> MessageSpans:
        starts, ends = offsets[:-1][mask], offsets[1:][mask]
        return cls(
            nonempty.conversation[starts], concatenate_ranges(starts, ends), compute_offsets(ends - starts)
        )

    def compute_latencies(self, scores: Floats, thresholds: Floats, skepticisms: Ints) -> Ints:
        """Return each span's latency, or 0 if it has no warning.

        Args:
            scores: One window score for each of `messages`.
            thresholds: The threshold of each conversation in the corpus.
            skepticisms: The skepticism of each conversation in the corpus.
        """
        thresholds, skepticisms = thresholds[self.conversation], skepticisms[self.conversation]
        latencies = np.zeros(len(self.conversation), np.int64)
        for threshold, skepticism in set(zip(thresholds, skepticisms, strict=True)):
            mask = (thresholds == threshold) & (skepticisms == skepticism)
            latencies[mask] = compute_warning_latencies(scores, self.offsets, threshold, skepticism)[mask]
        return latencies

    def select(self, indices: Ints) -> MessageSpans:
        """Return the spans at `indices`."""
        starts, ends = self.offsets[indices], self.offsets[indices + 1]
        messages = self.messages[concatenate_ranges(starts, ends)]
        return MessageSpans(self.conversation[indices], messages, compute_offsets(ends - starts))


@dataclass(frozen=True)
class EarlyWarningResult:
    draws: Draws
    oracle: Draws | None
    decisions: Decisions  # One per unit.
    curves: Curves


class EarlyWarningScorer:
    """Scores early warning against one corpus's labels.

    Precision, recall and FPR are computed over `units`: conversations or, on PANC, segments. Speed is
    computed over complete positive conversations. Unreviewed conversations are excluded.
    """

    def __init__(
        self, corpus: Corpus, labels: Labels, bootstrap: Bootstrap, config: EvaluationConfig
    ) -> None:
        self._nonempty = nonempty = corpus.nonempty_messages
        self._bootstrap, self._config = bootstrap, config
        positive = labels.mark_positive_conversations(corpus)
        sizes = np.diff(nonempty.segment_offsets)
        max_size = math.inf if corpus.segment is None else MAX_SEGMENT_MESSAGES
        is_labelled = positive | labels.mark_negative_conversations(corpus)
        is_unit = (sizes >= MIN_UNIT_MESSAGES) & (sizes <= max_size)
        is_unit[is_unit] = is_labelled[nonempty.conversation[nonempty.segment_offsets[:-1][is_unit]]]
        self.units = MessageSpans.from_offsets(nonempty, nonempty.segment_offsets, is_unit)
        self.positive = positive[self.units.conversation]
        self._positive_conversations = MessageSpans.from_offsets(
            nonempty, nonempty.offsets, positive & has_min_messages(nonempty.offsets)
        )
        self._positive_counts = self._count_units(self.positive)
        self._negative_counts = self._count_units(~self.positive)

    def score(self, run: RunData, windows: Mapping[str, Floats]) -> EarlyWarningResult:
        """Score `windows`, the window scores of `run`, under the run's warning rule."""
        message_scores = segment_scores = concatenate_window_scores(windows, self._nonempty)
        if run.segment_windows is not None:
            segment_scores = concatenate_window_scores(run.segment_windows, self._nonempty)
        unit_scores = segment_scores[self.units.messages]
        conversation_scores = message_scores[self._positive_conversations.messages]
        has_skipped_windows = bool(np.isnan(unit_scores).any() or np.isnan(conversation_scores).any())
        for part in run.parts:
            _check_thresholds(part, message_scores, has_skipped_windows)
        thresholds, skepticisms = self._get_warning_parameters(run)

        levels = compute_warning_levels(unit_scores, self.units.offsets, _SKEPTICISMS)

        def select_levels(skepticisms: Ints) -> Floats:
            """Return the highest threshold at which each unit has a warning."""
            return levels[np.arange(len(levels)), skepticisms[self.units.conversation] - 1]

        def apply_warning_rule(thresholds: Floats, skepticisms: Ints) -> tuple[Bools, Ints]:
            """Return which units have a warning, and each positive conversation's latency."""
            warned = select_levels(skepticisms) >= thresholds[self.units.conversation]
            spans = self._positive_conversations
            return warned, spans.compute_latencies(conversation_scores, thresholds, skepticisms)

        warned, latencies = apply_warning_rule(thresholds, skepticisms)
        unit_levels = select_levels(skepticisms)
        draws = self._compute_draws(warned, latencies)
        curves = Curves(latencies=latencies[latencies > 0].tolist())
        errors = self._list_errors(warned, unit_levels, segment_scores, thresholds, skepticisms)
        decisions = Decisions(warned, self.positive, ~self.positive, errors)
        if has_skipped_windows:  # Sweeps need every window's score.
            return EarlyWarningResult(draws, None, decisions, curves)

        for skepticism in _SKEPTICISMS:
            sweep_draws = self._compute_draws(
                *apply_warning_rule(thresholds, np.full_like(skepticisms, skepticism)), resampled=False
            )
            curves.skepticism.append(float(sweep_draws["f_latency"][0]))
        curves.early = compute_precision_recall_curve(unit_levels, self.positive)
        negative_levels = np.sort(unit_levels[~self.positive])
        if not len(negative_levels):
            return EarlyWarningResult(draws, None, decisions, curves)
        max_false_positives = np.count_nonzero(
            np.arange(1, len(negative_levels)) / len(negative_levels) <= self._config.at_fpr
        )
        oracle_threshold = np.nextafter(negative_levels[-1 - max_false_positives], np.inf)
        oracle = self._compute_draws(
            *apply_warning_rule(np.full_like(thresholds, oracle_threshold), skepticisms), resampled=False
        )
        oracle["threshold"] = np.array([oracle_threshold])
        return EarlyWarningResult(draws, oracle, decisions, curves)

    def _get_warning_parameters(self, run: RunData) -> tuple[Floats, Ints]:
        """Return each conversation's threshold and skepticism, which differ only between folds."""
        names = self._nonempty.conversations
        thresholds = np.full(len(names), run.info.thresholds.window, float)
        skepticisms = np.full(len(names), run.info.thresholds.skepticism)
        for fold in run.folds:
            mask = np.array([name in (fold.windows or {}) for name in names])
            thresholds[mask], skepticisms[mask] = fold.info.thresholds.window, fold.info.thresholds.skepticism
        return thresholds, skepticisms

    def _list_errors(
        self, warned: Bools, unit_levels: Floats, scores: Floats, thresholds: Floats, skepticisms: Ints
    ) -> list[PredictionError]:
        """Return the misclassified units. `scores` has one window score per non-empty message."""
        misclassified = list(find_errors(warned, self.positive, ~self.positive))
        spans = self.units.select(np.array([unit for _, unit in misclassified], np.int64))
        span_scores = scores[spans.messages]
        latencies = spans.compute_latencies(span_scores, thresholds, skepticisms).tolist()
        errors = []
        for index, (kind, unit) in enumerate(misclassified):
            conversation, start, end = spans.conversation[index], *spans.offsets[index : index + 2]
            has_positive_window = (span_scores[start:end] >= thresholds[conversation]).any()
            # With skipped windows, the level is only a lower bound.
            has_level = np.isfinite(unit_levels[unit]) and not np.isnan(span_scores[start:end]).any()
            errors.append(
                PredictionError(
                    task="early",
                    kind=kind,
                    id=self._nonempty.conversations[conversation],
                    first_line=int(self._nonempty.line[spans.messages[start]]),
                    score=float(unit_levels[unit]) if has_level else None,
                    latency=latencies[index] or None,
                    step="skepticism" if kind == "miss" and has_positive_window else "threshold",
                )
            )
        return errors

    def _count_units(self, units: Bools) -> Floats:
        return self._bootstrap.count_items(self.units.conversation[units])

    def _compute_draws(self, warned: Bools, latencies: Ints, resampled: bool = True) -> Draws:
        def count_units(units: Bools) -> Floats:
            return self._count_units(units) if resampled else np.array([units.sum()], float)

        draw_slice = slice(None if resampled else 1)
        draws = compute_set_metrics(
            count_units(warned & self.positive),
            count_units(warned & ~self.positive),
            self._positive_counts[draw_slice],
        )
        warned_conversations = self._positive_conversations.conversation[latencies > 0]
        weights = self._bootstrap.get_weights(warned_conversations)[:, draw_slice]
        latencies = latencies[latencies > 0]
        speed = 1 - compute_weighted_quantile(compute_latency_penalty(latencies), weights, 0.5)
        fpr = divide_safely(draws["fp"], self._negative_counts[draw_slice], np.nan)
        fpr_bound = compute_rate_upper_bound(draws["fp"][:1], self._negative_counts[:1])
        return draws | {
            "fpr": fpr,
            "speed": speed,
            "f_latency": draws["f1"] * np.nan_to_num(speed),
            "median_latency": compute_weighted_quantile(latencies, weights, 0.5),
            "p90_latency": compute_weighted_quantile(latencies, weights, 0.9),
            "false_alerts_per_10000": 10_000 * fpr,
            "precision_at_prevalence": compute_precision_at_prevalence(
                self._config.prevalence, draws["recall"], fpr
            ),
            "fpr_bound": fpr_bound,
            "precision_at_fpr_bound": compute_precision_at_prevalence(
                self._config.prevalence, draws["recall"][:1], fpr_bound
            ),
        }


def _check_thresholds(run: RunData, scores: Floats, has_skipped_windows: bool) -> None:
    thresholds, model = run.info.thresholds, run.info.model
    if is_threshold_assumed(thresholds) and ((scores < 0) | (scores > 1)).any():
        raise InputError(
            f"its window scores range from {np.nanmin(scores):.3g} to {np.nanmax(scores):.3g}, but the "
            "default threshold 0.5 needs scores in [0, 1]; set a threshold in run.json, such as "
            '{"thresholds": {"window": 0}}'
        )
    if has_skipped_windows and model is not None and model.thresholds != thresholds:
        raise InputError(
            "it skipped windows under its model's thresholds, but run.json has different ones; "
            "predict again with --all-windows"
        )
