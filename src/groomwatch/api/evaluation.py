"""Score runs against a corpus's labels."""

import html
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, structs

from chatcore.corpus.corpus import clean_text
from chatcore.errors import InputError, convert_file_errors
from chatcore.evaluation import reports, runs
from chatcore.evaluation.evaluator import Evaluator
from chatcore.evaluation.reports import EvaluationConfig, EvaluationSlice
from chatcore.options import OpenUnitFloat, PositiveInt, validate_option
from chatcore.readers.label_files import read_authors
from chatcore.storage.outputs import write_file_atomically
from groomwatch.api import AnyPath, AuthorLabels, ColumnSpec
from groomwatch.api.runs import Run
from groomwatch.reading import read, resolve_labels
from groomwatch.reporting import FORMATS, render_report
from groomwatch.reporting.serialization import render_errors_csv

Slices = Mapping[str, AnyPath | Iterable[str]]
Resamples = Annotated[int, Meta(ge=0, le=10_000, description="an integer from 0 to 10,000")]

DEFAULT_CONFIG = EvaluationConfig()


class Report(reports.ReportData, kw_only=True):
    """The result of `evaluate`. Its repr is a text table, and a notebook displays it as HTML."""

    def render(self, format: str = "table") -> str:
        """Return the report as text.

        Args:
            format: "table", "markdown", "latex", "csv", "json" or "html".
        """
        if format not in FORMATS:
            raise InputError(f"There is no format {format!r}; choose one of {', '.join(FORMATS)}.")
        return render_report(self, format)

    @convert_file_errors()
    def save(self, file: AnyPath, *, format: str | None = None, force: bool = False) -> None:
        """Write the report to a file that only its owner can read.

        Args:
            file: The file to write.
            format: As for `render`. The default follows the file's extension.
            force: Replace the file if it exists.
        """
        with write_file_atomically(Path(file), force) as draft:
            draft.write_text(self.render(format or infer_report_format(Path(file))), encoding="utf-8")

    @convert_file_errors()
    def save_errors(self, file: AnyPath, *, force: bool = False) -> None:
        """Write each false positive and miss as a CSV row, with its id but no chat text.

        Args:
            file: The file to write. Only its owner can read it.
            force: Replace the file if it exists.
        """
        with write_file_atomically(Path(file), force) as temporary_path:
            temporary_path.write_text(render_errors_csv(self), encoding="utf-8")

    def __repr__(self) -> str:
        return self.render()

    def _repr_html_(self) -> str:
        # The iframe isolates the page's CSS from the notebook's.
        page = html.escape(self.render("html"))
        style = "width: 100%; height: 40em; border: 0"
        return f'<iframe sandbox="allow-downloads" title="Report" style="{style}" srcdoc="{page}"></iframe>'


def infer_report_format(file: Path) -> str:
    """Return the report format for the extension of `file`, or "table" if there is none."""
    return next(
        (name for name, (extension, _) in FORMATS.items() if file.suffix.lower() == f".{extension}"), "table"
    )


@convert_file_errors()
def evaluate(
    runs: Any,
    corpus: Any,
    *,
    authors: AuthorLabels = None,
    lines: AnyPath | Iterable[tuple[str, int]] | None = None,
    verdicts: Any = None,
    slices: Slices | None = None,
    author_slices: Slices | None = None,
    at_fpr: float = DEFAULT_CONFIG.at_fpr,
    at_k: Iterable[int] = DEFAULT_CONFIG.at_k,
    timelines: Iterable[str] = (),
    prevalence: float = DEFAULT_CONFIG.prevalence,
    resample: Literal["clusters", "conversations"] = DEFAULT_CONFIG.resample,
    resamples: int = DEFAULT_CONFIG.resamples,
    stand_in: bool = False,
    columns: ColumnSpec = (),
    encoding: str | None = None,
) -> Report:
    """Score runs on authors, lines and early warning, with intervals and paired differences.

    Args:
        runs: A list, or a mapping from name, with an item for each row of the report. An item is a run or a
            run directory, or a list of them for one system under several seeds. The others are compared
            with the first.
        corpus: The corpus that the runs were predicted on, in any form that `read` accepts.
        authors: The target authors, as ids or a file, unless the corpus carries labels.
        lines: The target lines, as (conversation, line number) pairs or a file.
        verdicts: In place of `authors`, reviewers' verdicts, as for `train`. Only reviewed conversations
            are scored.
        slices: Named sets of conversations, as ids or a file, on which to report the false-positive rate.
        author_slices: The same for sets of authors.
        at_fpr: Also report recall at this false-positive rate.
        at_k: The cutoffs at which a queue, the file from `scan --format jsonl`, is scored.
        timelines: The ids of conversations for which to report each system's window scores and warning.
        prevalence: Also report precision at this fraction of positives.
        resample: What the bootstrap draws: "clusters" of conversations that share authors, or single
            "conversations".
        resamples: The number of bootstrap resamples. 0 omits the intervals.
        stand_in: State at the top of the report that the labels do not mark grooming.
        columns: A table's columns, as for `read`.
        encoding: The files' encoding, as for `read`.
    """
    config = EvaluationConfig(
        resample=validate_option("resample", resample, Literal["clusters", "conversations"]),
        resamples=validate_option("resamples", resamples, Resamples),
        at_fpr=validate_option("at_fpr", at_fpr, OpenUnitFloat),
        at_k=tuple(sorted({validate_option("at_k", cutoff, PositiveInt) for cutoff in _as_list(at_k)})),
        timelines=tuple(dict.fromkeys(clean_text(str(item)) for item in _as_list(timelines))),
        prevalence=validate_option("prevalence", prevalence, OpenUnitFloat),
    )
    loaded_corpus = read(corpus, columns=columns, encoding=encoding)
    evaluator = Evaluator(
        loaded_corpus,
        resolve_labels(loaded_corpus, authors, lines, verdicts),
        config,
        _build_slices(slices or {}, author_slices or {}),
    )
    return Report(**structs.asdict(evaluator.build_report(_load_systems(runs), stand_in)))


def _build_slices(conversations: Slices, authors: Slices) -> list[EvaluationSlice]:
    def read_ids(source: AnyPath | Iterable[str]) -> frozenset[str]:
        if isinstance(source, str | PathLike):
            return read_authors(Path(source))
        return frozenset(clean_text(str(item)) for item in source)

    if duplicate_names := conversations.keys() & authors.keys():
        raise InputError(f"Two slices are called {min(duplicate_names)!r}; rename one.")
    return [
        *(EvaluationSlice(name, "conversations", read_ids(source)) for name, source in conversations.items()),
        *(EvaluationSlice(name, "authors", read_ids(source)) for name, source in authors.items()),
    ]


def _load_systems(systems: Any) -> list[list[runs.RunData]]:
    """Load the runs of each system, and give each system a unique name."""
    items = list(systems.values()) if isinstance(systems, Mapping) else _as_list(systems)
    rows = [[_load_run(run) for run in _as_list(item)] for item in items]
    if not rows or not all(rows):
        raise InputError("Give at least one run to evaluate.")
    names = [str(name) for name in systems] if isinstance(systems, Mapping) else [row[0].name for row in rows]
    name_counts = Counter(names)
    for index, item in enumerate(items):
        if name_counts[names[index]] > 1:
            names[index] = str(item) if isinstance(item, str | PathLike) else f"{names[index]} #{index + 1}"
    return [[replace(run, name=name) for run in row] for row, name in zip(rows, names, strict=True)]


def _as_list(item: Any) -> list[Any]:
    return list(item) if isinstance(item, Iterable) and not isinstance(item, str) else [item]


def _load_run(run: Any) -> runs.RunData:
    if isinstance(run, str | PathLike):
        return Run.load(run)
    if not isinstance(run, runs.RunData):
        raise InputError(
            f"A {type(run).__name__} is not a run; make one with `predict` or `Run.from_scores`."
        )
    return run
