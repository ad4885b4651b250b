"""Run a detector over a corpus."""

import time
from itertools import compress
from typing import Literal

from msgspec.structs import replace

from chatcore.arrays import Bools, Floats
from chatcore.corpus.corpus import Corpus
from chatcore.detection.detector import Detector, compute_window_scores
from chatcore.evaluation.runs import RunData, RunInfo, split_by_conversation

Task = Literal["authors", "early", "both"]


def predict(detector: Detector, corpus: Corpus, task: Task = "both", *, all_windows: bool = False) -> RunData:
    """Return the run of `detector` on `corpus`.

    Args:
        detector: The trained model.
        corpus: The conversations to score.
        task: Which predictions to compute.
        all_windows: Also score the windows that cannot change a warning. Threshold sweeps need them.
    """

    def select_author_ids(mask: Bools) -> frozenset[str]:
        return frozenset(compress(corpus.authors, mask))

    def score_windows(by_segment: bool) -> dict[str, Floats]:
        skip = detector.has_costly_windows and not all_windows
        scores = compute_window_scores(
            detector, corpus, skip=skip, by_segment=by_segment, predictions=predictions
        )
        return split_by_conversation(scores, corpus)

    # Runs and reports are shared more widely than models, and do not need the training-data sketch.
    model = replace(detector.info, training=replace(detector.info.training, sketch=None))
    info = RunInfo(thresholds=model.thresholds, model=model, corpus=corpus.fingerprint, privacy=model.privacy)
    run, predictions = RunData(model.family, info), None
    if task != "early":
        start_time = time.perf_counter()
        predictions = detector.score_authors(corpus)
        run.authors, run.lines = (
            select_author_ids(predictions.flagged),
            corpus.keys(predictions.flagged_lines),
        )
        run.author_scores = dict(zip(corpus.authors, predictions.scores.tolist(), strict=True))
        run.steps = {step: select_author_ids(mask) for step, mask in predictions.steps.items()}
        info.timings["authors"] = time.perf_counter() - start_time
    if task != "authors":
        start_time = time.perf_counter()
        run.windows = score_windows(by_segment=False)
        run.segment_windows = None if corpus.segment is None else score_windows(by_segment=True)
        info.timings["early"] = time.perf_counter() - start_time
    return run
