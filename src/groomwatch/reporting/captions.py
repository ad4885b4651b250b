"""The captions, footnotes and definitions that all human-readable formats share."""

from collections.abc import Iterator

from chatcore.detection.warning_rule import WARNING_HISTORY_SIZE
from chatcore.evaluation.metrics import HALF_PENALTY_LATENCY
from chatcore.evaluation.reports import Comparison, ReportData
from groomwatch.reporting import cells

PUBLISHED_TITLE = "Published figures: other people's results, not measured here unless marked as ours"
TERMS_TITLE = "Terms"
TASK_TITLES = {"authors": "Authors F0.5", "lines": "Lines F3", "early": "F-latency"}
SIGNIFICANCE_LEVEL = 0.05


def join_sentences(*parts: str) -> str:
    return " ".join(filter(None, parts))


def describe_evaluation(report: ReportData) -> str:
    counts, settings = report.corpus, report.settings
    text = f"Scored on {counts['conversations']:,} conversations with {counts['messages']:,} messages."
    if settings.resamples:
        groups = "author clusters" if settings.resample == "clusters" else "conversations"
        text += (
            f" Brackets hold 95% intervals, from {settings.resamples:,} bootstrap resamples of the "
            f"{counts['resampled_groups']:,} {groups}, widened to the exact interval where a count is small."
        )
        if split_count := counts["resampled_singly"]:
            text += (
                f" {split_count:,} conversations in clusters too large to resample count as one cluster each."
            )
    if any(row.seeds > 1 for row in report.runs):
        text += " Where a system has several runs, with other seeds or noise, its figures are their mean."
    if any(row.folds for row in report.runs):
        text += " With folds, each conversation is scored by the model that did not learn from it."
    return text


def build_footnotes(report: ReportData) -> list[str]:
    """Return the definition of each footnote mark that occurs in the report."""
    notes = []
    if any(row.adapted for row in report.runs):
        notes.append(f"{cells.ADAPTED_MARK} Adapted: the method was published for the other task.")
    if any(row.crosses_segments for row in report.runs):
        notes.append(
            f"{cells.CROSSES_SEGMENTS_MARK} The run has no segment scores, so its windows extend into "
            "earlier segments. It is not compared with runs whose windows do not."
        )
    return notes


def define_terms(report: ReportData) -> dict[str, str]:
    """Return the definitions of the metrics that occur in the report."""
    definitions = {}
    if any(row.authors or row.lines for row in report.runs):
        definitions["F0.5, F1, F3"] = (
            "Precision and recall in one figure, from 0 to 1. F0.5 favours precision, and F3 recall."
        )
    if any(row.early for row in report.runs):
        definitions["F-latency"] = (
            "The warnings' F1 times their speed. Speed is 1 if the median true warning comes at the first "
            f"message, and 0.5 if at message {HALF_PENALTY_LATENCY}."
        )
        definitions["FPR"] = "The false-positive rate: the share of negatives that get a warning."
        definitions["Threshold, skepticism"] = (
            f"Each message gets a score. A warning comes when enough of the last {WARNING_HISTORY_SIZE} "
            f"scores reach the threshold, and the skepticism says how many are enough."
        )
    if any(row.privacy and row.privacy.epsilon for row in report.runs):
        definitions["Total ε"] = (
            "The differential-privacy guarantee of one whole training run; lower is stronger. Releasing "
            "several runs' models adds their ε."
        )
    return definitions


def describe_leads(report: ReportData) -> Iterator[str]:
    """Yield, for each task, a statement of whether the best system's lead is significant."""
    for task, title in TASK_TITLES.items():
        if pairs := [pair for pair in report.leads if pair.task == task]:
            yield f"{title}: {_describe_lead(pairs)}"


def _is_tie(pair: Comparison) -> bool:
    """Return whether the difference rounds to zero at the printed precision."""
    return cells.format_signed(pair.difference) == cells.format_signed(0)


def _describe_lead(pairs: list[Comparison]) -> str:
    best, tied = pairs[0].system, [pair.against for pair in pairs if _is_tie(pair)]
    trailing = [pair for pair in pairs if not _is_tie(pair)]
    text = f"{best} is tied with {'; '.join(tied)}." if tied else f"{best} is best."
    if len(tied) > 1 and not trailing:
        return f"all {len(tied) + 1} systems are tied."
    if trailing:
        runner_up = trailing[0]
        difference = join_sentences(
            cells.format_signed(runner_up.difference),
            cells.format_interval(runner_up.interval, cells.format_signed),
        )
        p_value = cells.format_p_value(runner_up.p_holm)
        conclusion = "more than chance" if runner_up.p_holm < SIGNIFICANCE_LEVEL else "could be chance"
        relation = p_value if p_value.startswith("<") else f"= {p_value}"
        text += f" Its lead over {runner_up.against} is {difference}, corrected p {relation}: {conclusion}."
    if insignificant := [pair.against for pair in trailing[1:] if pair.p_holm >= SIGNIFICANCE_LEVEL]:
        text += f" Other leads that could be chance: over {'; '.join(insignificant)}."
    return text
