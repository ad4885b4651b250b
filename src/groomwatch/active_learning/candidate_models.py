"""Models that are trained from the verdicts. Each is a candidate until an admin promotes it."""

import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, Literal

import msgspec
import numpy as np

from chatcore.arrays import Bools
from chatcore.corpus.corpus import Corpus
from chatcore.detection.detector import compute_window_scores
from chatcore.detection.model_files import read_model_info
from chatcore.detection.warning_rule import compute_warning_latencies
from chatcore.errors import InputError
from chatcore.evaluation.metrics import compute_rate_upper_bound
from chatcore.readers.verdicts import Verdict
from groomwatch.active_learning.cross_validation import split_into_folds
from groomwatch.active_learning.reranker import shuffle_unreviewed_ids
from groomwatch.active_learning.training_status import ProgressCallback
from groomwatch.api.model import Model
from groomwatch.api.training import train
from groomwatch.database.repositories import (
    audit_log,
    messages,
    models,
)
from groomwatch.database.repositories.verdicts import format_verdict
from groomwatch.service.service import Service
from pan12.training import MIN_EXAMPLES_PER_CLASS

CandidateFamily = Literal["pan12", "few-shot"]

MAX_UNREVIEWED_COUNT = 15_000  # A third of them estimates a rate of 1% to within a quarter of itself.
MIN_UNREVIEWED_COUNT = 300  # With fewer than 100 held out, a rate of 3% could be measured as 0.
# The confirmed and the cleared conversations that each family's trainer needs.
_MIN_VERDICT_COUNTS = {"pan12": (MIN_EXAMPLES_PER_CLASS, MIN_EXAMPLES_PER_CLASS), "few-shot": (3, 0)}
_HOLDOUT_FRACTION = 1 / 3  # Of the unreviewed conversations. They measure the alert rate.


def train_candidate(
    service: Service, family: CandidateFamily, admin: str, report_progress: ProgressCallback
) -> str:
    """Train a model, measure its alert rate and recall, save it in the store, and return its name."""
    verdicts = service.verdicts.get_current_verdicts()
    sample_ids = shuffle_unreviewed_ids(service, verdicts)[:MAX_UNREVIEWED_COUNT]
    corpus = service.queue.load_evidence([*verdicts, *sample_ids]).corpus
    if all(id.startswith("demo-") for id in corpus.conversations):
        corpus = replace(corpus, origin="demo")
    verdicts = {id: verdicts[id] for id in corpus.conversations if id in verdicts}  # Some may have expired.
    _validate_example_counts(family, verdicts, len(sample_ids))
    is_holdout = _mark_conversations(corpus, set(sample_ids[: round(_HOLDOUT_FRACTION * len(sample_ids))]))
    training_corpus, options = corpus.select(~is_holdout), _get_training_options(service, family)

    def train_without(excluded_ids: Collection[str]) -> Model:
        return train(
            training_corpus.select(~_mark_conversations(training_corpus, excluded_ids)),
            verdicts=_serialize_verdicts({id: v for id, v in verdicts.items() if id not in excluded_ids}),
            family=family,
            **options,
        )

    folds = split_into_folds(verdicts, *_MIN_VERDICT_COUNTS[family])
    report_progress(0, len(folds) + 1)
    model, warnings_by_id = train_without(()), dict[str, bool]()
    is_warned = _predict_warnings(model, corpus.select(is_holdout))
    for completed_steps, fold in enumerate(folds, 1):
        report_progress(completed_steps, len(folds) + 1)
        try:
            fold_model = train_without(fold)
        except InputError:  # The remaining verdicts are too few for the trainer, so the fold is not counted.
            continue
        fold_corpus = corpus.select(_mark_conversations(corpus, fold))
        fold_warnings = _predict_warnings(fold_model, fold_corpus).tolist()
        warnings_by_id.update(zip(fold_corpus.conversations, fold_warnings, strict=True))

    confirmed_count = sum(verdict.confirmed for verdict in verdicts.values())
    details = {
        "family": family,
        "warned": int(is_warned.sum()),
        "alert_rate_bound": float(compute_rate_upper_bound(is_warned.sum(), len(is_warned))),
        "confirmed": confirmed_count,
        "cleared": len(verdicts) - confirmed_count,
        "attribution": msgspec.to_builtins(model.info.attribution),
        "held_out": _count_warnings(verdicts, warnings_by_id),
    }
    measurements = {"details": details, "alert_rate": float(is_warned.mean()), "measured_on": len(is_warned)}
    return _save_candidate(service, model, training_corpus.authors, measurements, admin)


def is_demo_only(service: Service, name: str) -> bool:
    """Return whether promoting the model would make the service reject all input but the demo's."""
    if service.model.allow_demo:
        return False
    try:
        return read_model_info(service.store.models_directory / name).trained_on == "demo"
    except InputError, OSError:  # It must still be listed, so that it can be deleted. It cannot be promoted.
        return False


def delete_candidate(service: Service, name: str, admin: str) -> None:
    with service.store.begin_transaction() as connection:
        if not models.delete_unpromoted_model(connection, name):
            raise InputError("There is no such model, or it is live and must be withdrawn first.")
        audit_log.record_action(connection, admin, "delete_model", detail=name)
        if (directory := service.store.models_directory / name).exists():
            shutil.rmtree(directory)


def _mark_conversations(corpus: Corpus, ids: Collection[str]) -> Bools:
    return np.array([id in ids for id in corpus.conversations], bool)


def _count_warnings(verdicts: Mapping[str, Verdict], warnings_by_id: Mapping[str, bool]) -> dict[str, int]:
    counts = dict.fromkeys(("confirmed", "confirmed_warned", "cleared", "cleared_warned"), 0)
    for id, is_warned in warnings_by_id.items():
        label = format_verdict(verdicts[id].confirmed)
        counts[label] += 1
        counts[f"{label}_warned"] += is_warned
    return counts


def _validate_example_counts(
    family: CandidateFamily, verdicts: Mapping[str, Verdict], unreviewed_count: int
) -> None:
    confirmed = sum(verdict.confirmed for verdict in verdicts.values())
    cleared = len(verdicts) - confirmed
    if family == "pan12" and min(confirmed, cleared) < MIN_EXAMPLES_PER_CLASS:
        raise InputError(
            f"This model needs {MIN_EXAMPLES_PER_CLASS} confirmed and {MIN_EXAMPLES_PER_CLASS} cleared "
            f"conversations, and there are {confirmed:,} and {cleared:,}."
        )
    if unreviewed_count < MIN_UNREVIEWED_COUNT:
        raise InputError(
            f"Measuring an alert rate needs {MIN_UNREVIEWED_COUNT} unreviewed conversations, "
            f"and there are {unreviewed_count:,}."
        )


def _get_training_options(service: Service, family: CandidateFamily) -> dict[str, Any]:
    if family == "pan12":
        return {"preset": "tuned"}
    finder = service.scorer.finder.signal_finder
    # Erasure would not reach a cache of embeddings, whatever the environment asks for.
    return {"encoder": finder.encoder.reference if finder else None, "cache": False}


def _serialize_verdicts(verdicts: Mapping[str, Verdict]) -> list[dict[str, str]]:
    return [
        {"conversation": id, "verdict": format_verdict(verdict.confirmed), "author": verdict.author or ""}
        for id, verdict in verdicts.items()
    ]


def _predict_warnings(model: Model, corpus: Corpus) -> Bools:
    detector, thresholds = model.trained_detector, model.info.thresholds
    scores = compute_window_scores(detector, corpus, skip=detector.has_costly_windows)
    return (
        compute_warning_latencies(
            scores, corpus.nonempty_messages.offsets, thresholds.window, thresholds.skepticism
        )
        > 0
    )


def _save_candidate(
    service: Service, model: Model, user_ids: Sequence[str], measurements: Mapping[str, Any], admin: str
) -> str:
    directory = service.store.models_directory
    with service.store.begin_transaction() as connection:
        if len(messages.find_stored_authors(connection, user_ids)) < len(user_ids):
            raise InputError("Someone's messages were deleted during the training; train again.")
        # A deleted model's name is not reused, so that the audit log stays unambiguous.
        used_names = audit_log.get_action_details(connection, "train_model")
        names = (f"model-{number}" for number in count(1))
        name = next(name for name in names if name not in used_names and not (directory / name).exists())
        models.insert_model(connection, name, admin, measurements, user_ids)
        audit_log.record_action(connection, admin, "train_model", detail=name)
        model.save(directory / name)  # This syncs the directory, so the row never commits without it.
    return name
