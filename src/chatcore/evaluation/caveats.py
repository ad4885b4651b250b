"""The notice and notes that qualify a report's figures."""

from collections.abc import Sequence

from chatcore.arrays import Bools
from chatcore.corpus.corpus import Origin
from chatcore.evaluation.comparisons import find_control
from chatcore.evaluation.reports import SystemResult

_NOT_MEASURED = "This report does not measure grooming detection"


def build_notice(origin: Origin, rows: Sequence[SystemResult], stand_in: bool) -> str:
    """Return the statement that the report does not measure grooming detection, or "" if it does."""
    if origin == "demo":
        return f"{_NOT_MEASURED}: the demo corpus is generated, harmless chat between adults."
    if stand_in:
        return f"{_NOT_MEASURED}: the corpus is a stand-in, harmless chat labelled for something else."
    if any(row.model and row.model.trained_on == "demo" for row in rows):
        return f"{_NOT_MEASURED} where it shows a demo model, which learned from generated, harmless chat."
    if not origin:
        return f"{_NOT_MEASURED} unless the corpus's labels mark grooming: it is neither PAN12 nor PANC."
    return ""


def describe_verdict_coverage(positive: Bools, negative: Bools) -> str:
    """Return the note for labels that come from verdicts, given the masks of reviewed conversations."""
    return (
        f"Only reviewed conversations are scored: {positive.sum():,} confirmed and {negative.sum():,} "
        f"cleared, of {len(positive):,}. Unless they are a random sample, recall and FPR do not hold for "
        "the whole corpus."
    )


def build_notes(origin: Origin, rows: Sequence[SystemResult], has_targets: bool) -> list[str]:
    """Return one note for each limitation that applies to at least one of `rows`."""

    def has_overlap(row: SystemResult) -> bool:
        origins = {origin, row.model.trained_on if row.model else ""}
        return "panc" in origins and bool(origins & {"pan12-train", "pan12-test"})

    conditions = {
        "PANC is built from PAN12's conversations, so this corpus overlaps the training data of": has_overlap,
        "Threshold and skepticism cannot be swept, because windows were skipped, for": lambda row: (
            row.early and not row.curves.skepticism
        ),
        "No control trained only on the same public data is included for": lambda row: (
            row.is_private and not find_control(row, rows)
        ),
        "The privacy noise was drawn only once, and another draw would score differently, for": lambda row: (
            row.is_private and row.seeds == 1 and not row.folds
        ),
    }
    affected_names = {
        note: [row.name for row in rows if applies(row)] for note, applies in conditions.items()
    }
    label_notes = [] if has_targets else ["The labels have no targets, so only false positives are valid."]
    return label_notes + [f"{note}: {'; '.join(names)}." for note, names in affected_names.items() if names]
