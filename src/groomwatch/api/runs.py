"""The `Run` class of the Python API: the predictions of a built-in or external detector on a corpus."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from chatcore.arrays import compute_offsets
from chatcore.corpus.corpus import Corpus
from chatcore.detection.warning_rule import DEFAULT_SKEPTICISM, compute_warning_latencies
from chatcore.errors import InputError, convert_file_errors
from chatcore.evaluation import external_runs, runs
from chatcore.evaluation.run_files import read_run, write_run
from chatcore.options import OpenUnitFloat, validate_option
from chatcore.storage.outputs import write_directory_atomically
from groomwatch.api import DEFAULT_MAX_FPR, AnyPath, AuthorLabels
from groomwatch.reading import read, resolve_labels


class Run(runs.RunData):
    """Predictions from `Model.predict`, for `evaluate`. An attribute is None if its task was not run.

    Attributes:
        name: The system's name in reports.
        authors: The ids of the authors who are flagged for review.
        author_scores: Each author's score, by id.
        lines: The flagged lines, as (conversation, line number).
        windows: By conversation, a score for each non-empty message; NaN for a skipped window.
        ranking: For a queue from `scan`, its conversation ids, highest priority first.
        info: The thresholds, the model, the privacy guarantee and the timings.
    """

    @classmethod
    def from_run_data(cls, run: runs.RunData) -> Run:
        """Return a copy of the evaluator's `run` as an instance of this class."""
        return cls(**{field.name: getattr(run, field.name) for field in fields(run)})

    @classmethod
    @convert_file_errors()
    def load(cls, folder: AnyPath) -> Run:
        """Read a run written by `save`, a `predict` command or an external system.

        Args:
            folder: The run directory, or one of its prediction files.
        """
        return cls.from_run_data(read_run(Path(folder)))

    @classmethod
    @convert_file_errors()
    def from_scores(
        cls,
        corpus: Any,
        *,
        windows: Any = None,
        authors: Any = None,
        lines: Collection[tuple[str, int]] | None = None,
        threshold: float | None = None,
        skepticism: int = DEFAULT_SKEPTICISM,
        author_threshold: float | None = None,
        name: str = "own scores",
    ) -> Run:
        """Build a run from an external detector's output. Pass any of `windows`, `authors` and `lines`.

        Args:
            corpus: The scored conversations, in any form that `read` accepts.
            windows: For each non-empty message, the score of the conversation up to it. Either a mapping
                from conversation id to its scores, or, for a corpus from `read`, one sequence in the order
                of its `text`.
            authors: The ids of the flagged authors, or a mapping from each id to a score.
            lines: The flagged lines, as (conversation, line number).
            threshold: The minimum score of a positive window. The default, 0.5, is only for scores from
                0 to 1. `calibrate` selects one.
            skepticism: How many of the last ten windows must be positive for a warning.
            author_threshold: The minimum score of a flagged author, with the same default.
            name: The system's name in reports.
        """
        if not (windows is None or isinstance(windows, Mapping) or isinstance(corpus, Corpus)):
            raise InputError(
                "`read` groups messages by conversation, so a table's rows may not keep their "
                "order. Pass `windows` as {conversation: scores}, or call `read` and score its `text`."
            )
        run = external_runs.build_run_from_scores(
            name,
            read(corpus),
            windows=windows,
            authors=authors,
            lines=lines,
            threshold=threshold,
            skepticism=skepticism,
            author_threshold=author_threshold,
        )
        return cls.from_run_data(run)

    @classmethod
    def from_function(
        cls,
        score: Callable[[Sequence[external_runs.WindowMessage]], float],
        corpus: Any,
        *,
        threshold: float | None = None,
        skepticism: int = DEFAULT_SKEPTICISM,
        name: str | None = None,
    ) -> Run:
        """Build a run by calling an external early-warning detector on the standard windows.

        Args:
            score: Returns a window's score. A window is a list of up to 50 messages, the newest last, each
                with an `author` and a `text`.
            corpus: The conversations to score, in any form that `read` accepts.
            threshold: As for `from_scores`.
            skepticism: As for `from_scores`.
            name: The system's name in reports. The default is the function's name.
        """
        with convert_file_errors():
            loaded_corpus = read(corpus)
        name = name or str(getattr(score, "__name__", "own function"))
        return cls.from_run_data(
            external_runs.build_run_from_function(
                name, loaded_corpus, score, threshold=threshold, skepticism=skepticism
            )
        )

    @convert_file_errors()
    def calibrate(
        self,
        validation: runs.RunData,
        corpus: Any,
        *,
        authors: AuthorLabels = None,
        max_fpr: float = DEFAULT_MAX_FPR,
    ) -> Run:
        """Return a copy of this run with the warning threshold that `Model.calibrate` would select.

        Args:
            validation: The same detector's run on a validation corpus, disjoint from this run's.
            corpus: The validation corpus, in any form that `read` accepts.
            authors: Its target authors, as ids or a file, unless the corpus carries labels.
            max_fpr: The maximum fraction of negative conversations with a warning, with 95% confidence.
        """
        loaded_corpus, max_fpr = read(corpus), validate_option("max_fpr", max_fpr, OpenUnitFloat)
        return self.from_run_data(
            external_runs.calibrate_run(
                self, validation, loaded_corpus, resolve_labels(loaded_corpus, authors), max_fpr
            )
        )

    @convert_file_errors()
    def save(self, folder: AnyPath, *, force: bool = False) -> None:
        """Write a run directory, which `evaluate` and benchmark plans read. It holds no chat text.

        Args:
            folder: The directory to create.
            force: Replace a run that Groomwatch wrote there. A directory with other files is rejected.
        """
        with write_directory_atomically(Path(folder), runs.RUN_FILE, force) as draft:
            write_run(draft, self)

    @cached_property
    def warnings(self) -> dict[str, int]:
        """By conversation id, the one-based index of the non-empty message that raised the warning."""
        if self.windows is None:
            raise InputError(f"Run {self.name} has no windows, so it has no warnings.")
        thresholds, scores = self.info.thresholds, list(self.windows.values())
        offsets = compute_offsets([len(values) for values in scores])
        latencies = compute_warning_latencies(
            np.concatenate(scores), offsets, thresholds.window, thresholds.skepticism
        )
        return {
            conversation_id: latency
            for conversation_id, latency in zip(self.windows, latencies.tolist(), strict=True)
            if latency
        }

    def __repr__(self) -> str:
        return f"<Run {self.name}>"
