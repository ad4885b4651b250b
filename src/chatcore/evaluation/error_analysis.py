"""List a run's false positives and misses, and count the decisions on which two systems differ."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from chatcore.arrays import Bools
from chatcore.evaluation.comparisons import find_control
from chatcore.evaluation.reports import Disagreement, ErrorKind, PredictionError, SystemResult


@dataclass(frozen=True)
class Decisions:
    """One run's decisions on one task's items. An unlabelled item is neither positive nor negative."""

    flagged: Bools
    positive: Bools
    negative: Bools
    errors: Sequence[PredictionError]


def find_errors(flagged: Bools, positive: Bools, negative: Bools) -> Iterator[tuple[ErrorKind, int]]:
    """Yield the kind and index of each false positive, then of each miss."""
    yield from (("false_positive", index) for index in np.flatnonzero(flagged & negative).tolist())
    yield from (("miss", index) for index in np.flatnonzero(~flagged & positive).tolist())


def find_failing_step(author: str, is_flagged: bool, steps: Mapping[str, frozenset[str]]) -> str:
    """Return the pipeline step from which the decision on `author` stays wrong.

    Args:
        author: The id of a misclassified author.
        is_flagged: The final, wrong decision.
        steps: The flagged authors of each step, in pipeline order.

    Returns:
        The step's name, or "threshold" if the run has no steps or its last step decided otherwise.
    """
    failing_step = "threshold"
    for name, authors in reversed(list(steps.items())):
        if (author in authors) != is_flagged:
            break
        failing_step = name
    return failing_step


def count_disagreements(
    systems: Sequence[tuple[SystemResult, Mapping[str, Decisions]]],
) -> Iterator[Disagreement]:
    """Compare each system's decisions with the first system's, and a private system's with its control's."""
    for task in ("authors", "early"):
        entries = [(row, decisions[task]) for row, decisions in systems if task in decisions]
        rows = [row for row, _ in entries]
        for row, decisions in entries:
            control = find_control(row, rows)
            for baseline, baseline_decisions in entries:
                if baseline is row or not (baseline is rows[0] or baseline is control):
                    continue
                only_system = decisions.flagged & ~baseline_decisions.flagged
                only_baseline = ~decisions.flagged & baseline_decisions.flagged
                neither = ~decisions.flagged & ~baseline_decisions.flagged
                both = decisions.flagged & baseline_decisions.flagged
                yield Disagreement(
                    task=task,
                    system=row.name,
                    against=baseline.name,
                    tp_only_system=int((only_system & decisions.positive).sum()),
                    tp_only_against=int((only_baseline & decisions.positive).sum()),
                    fn_both=int((neither & decisions.positive).sum()),
                    fp_only_system=int((only_system & decisions.negative).sum()),
                    fp_only_against=int((only_baseline & decisions.negative).sum()),
                    fp_both=int((both & decisions.negative).sum()),
                )
