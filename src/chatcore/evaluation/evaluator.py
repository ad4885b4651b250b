"""The evaluator shared by all systems: it scores runs against labels and returns a report."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np
from msgspec.structs import replace

from chatcore.arrays import Bools, Floats, Ints
from chatcore.corpus.corpus import Corpus, Labels
from chatcore.corpus.splits import compute_author_clusters
from chatcore.detection.warning_rule import WARNING_HISTORY_SIZE
from chatcore.detection.windows import WINDOW_SIZE
from chatcore.errors import InputError
from chatcore.evaluation.aggregation import (
    average_draws,
    average_timings,
    compute_standard_deviation,
    get_point_estimates,
)
from chatcore.evaluation.bootstrap import Bootstrap, Draws, split_oversized_clusters
from chatcore.evaluation.caveats import build_notes, build_notice, describe_verdict_coverage
from chatcore.evaluation.comparisons import compare_with_baselines, compare_with_best
from chatcore.evaluation.early_warning import EarlyWarningScorer
from chatcore.evaluation.error_analysis import Decisions, count_disagreements
from chatcore.evaluation.exact_intervals import compute_intervals
from chatcore.evaluation.identification import IdentificationScorer, build_id_mask
from chatcore.evaluation.metrics import HALF_PENALTY_LATENCY, compute_rate_upper_bound, divide_safely
from chatcore.evaluation.ranking_metrics import score_ranking
from chatcore.evaluation.reports import (
    PRIMARY_METRICS,
    Curves,
    EvaluationConfig,
    EvaluationSlice,
    PredictionError,
    ReportData,
    SystemResult,
)
from chatcore.evaluation.runs import RunData, add_scoring_context, find_weakest_guarantee, reject_unknown_ids
from chatcore.evaluation.timelines import build_timeline, check_timeline_ids

ADAPTED_TASKS = {"pan12": ["early"], "federated": ["authors", "lines"]}
DEFAULT_CONFIG = EvaluationConfig()


def evaluate(
    runs: Iterable[RunData | Sequence[RunData]],
    corpus: Corpus,
    labels: Labels,
    config: EvaluationConfig = DEFAULT_CONFIG,
    *,
    slices: Sequence[EvaluationSlice] = (),
    stand_in: bool = False,
) -> ReportData:
    """Return a report with one row per system.

    Args:
        runs: One item per system: a run, or a list of runs that differ only in seed or privacy noise.
        corpus: The corpus that the runs were predicted on.
        labels: The ground truth of `corpus`.
        config: The bootstrap and operating-point settings.
        slices: Subsets for which false-positive rates are reported.
        stand_in: Whether the labels mark something other than grooming.
    """
    evaluator = Evaluator(corpus, labels, config, slices)
    return evaluator.build_report(runs, stand_in)


@dataclass
class _RunDraws:
    """One run's metrics under every resample."""

    tasks: dict[str, Draws] = field(default_factory=dict)
    steps: dict[str, Draws] = field(default_factory=dict)
    slices: dict[str, Draws] = field(default_factory=dict)
    curves: Curves = field(default_factory=Curves)
    decisions: dict[str, Decisions] = field(default_factory=dict)


@dataclass(frozen=True)
class _ScoredSystem:
    row: SystemResult
    draws: dict[str, Draws]  # By task, averaged over the system's runs.
    decisions: dict[str, Decisions]  # By task, of its first run.
    errors: list[PredictionError]  # Of all its runs.


class Evaluator:
    """Holds the ground truth and the resamples that all runs on one corpus share."""

    def __init__(
        self, corpus: Corpus, labels: Labels, config: EvaluationConfig, slices: Sequence[EvaluationSlice]
    ) -> None:
        self._corpus, self._labels, self._config = corpus, labels, config
        check_timeline_ids(config.timelines, corpus)
        groups: Ints = np.arange(len(corpus.conversations))
        self._split_conversation_count = 0
        if config.resample == "clusters":
            groups, self._split_conversation_count = split_oversized_clusters(compute_author_clusters(corpus))
        self._bootstrap = Bootstrap(groups, config.resamples)
        self._pan_scorer = IdentificationScorer(corpus, labels, self._bootstrap)
        self._early_scorer = EarlyWarningScorer(corpus, labels, self._bootstrap, config)
        self._slices = {subset.name: self._select_slice_negatives(subset) for subset in slices}
        self._positive, self._negative = (
            labels.mark_positive_conversations(corpus),
            labels.mark_negative_conversations(corpus),
        )
        ground_truth: tuple[object, ...] = (
            sorted(compress(corpus.authors, self._pan_scorer.target)),
            sorted(self._pan_scorer.true_lines),
        )
        if labels.cleared is not None:
            masks = self._positive, self._negative
            ground_truth += tuple(sorted(compress(corpus.conversations, mask)) for mask in masks)
        self._negative_counts = {
            "authors": int(self._pan_scorer.negative.sum()),
            "lines": len(corpus) - len(self._pan_scorer.true_lines),
            "early": int((~self._early_scorer.positive).sum()),
        }
        self._labels_hash = hashlib.sha256(ascii(ground_truth).encode()).hexdigest()

    def build_report(self, runs: Iterable[RunData | Sequence[RunData]], stand_in: bool = False) -> ReportData:
        """Score `runs` and return the report. The arguments are those of `evaluate`."""
        systems = [self._score_system([system] if isinstance(system, RunData) else system) for system in runs]
        rows = [system.row for system in systems]
        scored = [(system.row, system.draws) for system in systems]
        notes = build_notes(self._corpus.origin, rows, has_targets=bool(self._positive.any()))
        if self._labels.cleared is not None:
            notes.append(describe_verdict_coverage(self._positive, self._negative))
        all_lines = None
        if self._labels.lines is not None:
            all_lines = get_point_estimates(self._pan_scorer.score_all_lines())
        return ReportData(
            notice=build_notice(self._corpus.origin, rows, stand_in),
            signature=self._build_signature(),
            settings=self._config,
            corpus=self._summarize_corpus(),
            segmented=self._corpus.segment is not None,
            notes=notes,
            runs=rows,
            all_lines=all_lines,
            disagreements=list(count_disagreements([(system.row, system.decisions) for system in systems])),
            errors=[error for system in systems for error in system.errors],
            comparisons=compare_with_baselines(scored) if self._config.resamples else [],
            leads=compare_with_best(scored) if self._config.resamples else [],
        )

    def _score_system(self, runs: Sequence[RunData]) -> _ScoredSystem:
        if not runs:
            raise InputError("A system has an empty list of runs.")
        scored = [self._score_run(run) for run in runs]
        tasks, first_run = average_draws([result.tasks for result in scored]), runs[0]
        crosses_segments = (
            self._corpus.segment is not None and "early" in tasks and first_run.segment_windows is None
        )
        model, model_infos = first_run.info.model, [item.info for run in runs for item in run.parts]
        public_data = {item.model.training.public_data if item.model else None for item in model_infos}
        row = SystemResult(
            name=first_run.name,
            signature=self._build_signature(crosses_segments),
            steps={
                name: get_point_estimates(draws)
                for name, draws in average_draws([result.steps for result in scored]).items()
            },
            slices={
                name: get_point_estimates(draws)
                for name, draws in average_draws([result.slices for result in scored]).items()
            },
            seeds=len(runs),
            folds=len(first_run.folds),
            adapted=[task for task in ADAPTED_TASKS[model.family] if task in tasks] if model else [],
            crosses_segments=crosses_segments,
            thresholds=first_run.info.thresholds,
            all_thresholds=[item.thresholds for item in model_infos],
            model=model,
            privacy=find_weakest_guarantee(runs),
            public_data=[] if None in public_data else sorted(filter(None, public_data)),
            timings=average_timings(runs),
            curves=scored[0].curves,
        )
        for task, draws in tasks.items():
            setattr(row, task, get_point_estimates(draws))
            if task in PRIMARY_METRICS:
                row.intervals[task] = compute_intervals(
                    draws, self._negative_counts[task], self._config.prevalence
                )
                primary_values = (result.tasks[task][PRIMARY_METRICS[task]][0] for result in scored)
                row.by_seed[task] = [float(value) for value in primary_values if not np.isnan(value)]
            if len(runs) > 1:
                row.spread[task] = {
                    key: compute_standard_deviation([result.tasks[task][key][0] for result in scored])
                    for key in draws
                }
        errors = [
            replace(error, system=row.name, run=run_number)
            for run_number, result in enumerate(scored, 1)
            for decisions in result.decisions.values()
            for error in decisions.errors
        ]
        return _ScoredSystem(row, tasks, scored[0].decisions, errors)

    def _score_run(self, run: RunData) -> _RunDraws:
        scored = _RunDraws(slices={name: {} for name in self._slices})
        with add_scoring_context(f"Run {run.name}"):
            run.check_corpus(self._corpus)
            if run.windows is not None:
                self._score_early_warning(run, run.windows, scored)
            if run.authors is not None:
                self._score_authors(run, run.authors, scored)
            if run.lines is not None and self._labels.lines is not None:
                scored.tasks["lines"] = self._pan_scorer.score_lines(run.lines)
            if run.ranking is not None:
                scored.tasks["queue"] = self._score_queue(run.ranking)
            if not scored.tasks:
                raise InputError("it has only line predictions, and there are no line labels; pass --lines")
        for task in sorted(scored.tasks.keys() & {"authors", "early"}):
            recall, precision = (
                float(np.nan_to_num(scored.tasks[task][key][0])) for key in ("recall", "precision")
            )
            scored.curves.points[task] = recall, precision
        return scored

    def _score_authors(self, run: RunData, flagged_ids: frozenset[str], scored: _RunDraws) -> None:
        scorer = self._pan_scorer
        flagged = scorer.build_author_mask(flagged_ids)
        scored.tasks["authors"] = scorer.score_authors(flagged)
        scored.decisions["authors"] = scorer.build_decisions(run, flagged)
        for step, authors in run.steps.items():
            scored.steps[step] = scorer.score_authors(scorer.build_author_mask(authors))
        if run.author_scores is not None:
            scored.curves.authors = scorer.compute_curve(run.author_scores)
        for name, (members, _) in self._slices.items():
            scored.slices[name] |= _compute_false_positive_metrics("authors", flagged[members])

    def _score_early_warning(self, run: RunData, windows: Mapping[str, Floats], scored: _RunDraws) -> None:
        result = self._early_scorer.score(run, windows)
        scored.tasks["early"], scored.curves = result.draws, result.curves
        scored.curves.timelines = {name: build_timeline(run, name) for name in self._config.timelines}
        scored.decisions["early"] = result.decisions
        if result.oracle is not None:
            scored.tasks["oracle"] = result.oracle
        for name, (_, units) in self._slices.items():
            scored.slices[name] |= _compute_false_positive_metrics("early", result.decisions.flagged[units])

    def _score_queue(self, conversation_ids: Sequence[str]) -> Draws:
        index = self._pan_scorer.conversations
        reject_unknown_ids(set(conversation_ids) - index.keys(), "conversations")
        ranking = np.array([index[conversation_id] for conversation_id in conversation_ids], np.int64)
        return score_ranking(ranking, self._positive, self._negative, self._config.at_k)

    def _select_slice_negatives(self, subset: EvaluationSlice) -> tuple[Bools, Bools]:
        """Return masks of the slice's non-target authors and of its negative units."""
        with add_scoring_context(f"Slice {subset.name}"):
            if subset.kind == "authors":
                authors = self._pan_scorer.build_author_mask(subset.ids)
                conversations = Labels(subset.ids).mark_positive_conversations(self._corpus)
            else:
                conversations = build_id_mask(subset.ids, self._pan_scorer.conversations, "conversations")
                authors = self._pan_scorer.find_participants(conversations)
        units = conversations[self._early_scorer.units.conversation]
        return authors & self._pan_scorer.negative, units & ~self._early_scorer.positive

    def _build_signature(self, crosses_segments: bool = False) -> str:
        segments = "segments-unreset" if crosses_segments else "segments"
        parts = {
            "corpus": self._corpus.fingerprint[:12],
            "labels": self._labels_hash[:8],
            "unit": "conversations" if self._corpus.segment is None else segments,
            "window": WINDOW_SIZE,
            "memory": WARNING_HISTORY_SIZE,
            "half-penalty": HALF_PENALTY_LATENCY,
            "bootstrap": f"{self._config.resample}*{self._config.resamples}",
            "oracle-fpr": self._config.at_fpr,
            "prevalence": self._config.prevalence,
        }
        return "|".join(f"{key}:{value}" for key, value in parts.items())

    def _summarize_corpus(self) -> dict[str, int]:
        return {
            "conversations": len(self._corpus.conversations),
            "messages": len(self._corpus),
            "authors": len(self._corpus.authors),
            "target_authors": int(self._pan_scorer.target.sum()),
            "target_lines": len(self._pan_scorer.true_lines),
            "positive_units": int(self._early_scorer.positive.sum()),
            "negative_units": self._negative_counts["early"],
            "resampled_groups": self._bootstrap.group_count,
            "resampled_singly": self._split_conversation_count,
        }


def _compute_false_positive_metrics(task: str, is_flagged: Bools) -> Draws:
    false_positives, negatives = np.array([is_flagged.sum()], float), np.array([len(is_flagged)], float)
    rates = {
        "fpr": divide_safely(false_positives, negatives, np.nan),
        "fpr_bound": compute_rate_upper_bound(false_positives, negatives),
    }
    return {
        f"{task}_{key}": value
        for key, value in {**rates, "fp": false_positives, "negatives": negatives}.items()
    }
