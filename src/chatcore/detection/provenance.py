"""Record a model's training data and options, and detect reuse of that data in calibration."""

import hashlib
from dataclasses import replace
from importlib.metadata import version
from itertools import compress
from pathlib import Path

from msgspec import structs

from chatcore.corpus.corpus import Corpus, Labels
from chatcore.detection.corpus_sketch import CorpusSketch
from chatcore.detection.detector import Detector
from chatcore.detection.model_files import ModelInfo
from chatcore.errors import InputError
from chatcore.options import Options

# Training conversations raise almost no false alarms, so an overlap lowers the measured rate by the same
# fraction. The limit is above zero because independent corpora share a few conversations, such as spam.
MAX_OVERLAP_FRACTION = 0.05

# `cache` and `engine` do not affect a model, and `noise_seed` would let a reader subtract its noise.
_UNRECORDED_OPTIONS = ("cache", "engine", "noise_seed")
_PATH_OPTIONS = ("encoder", "lexicon", "start")


def record_provenance[D: Detector](
    detector: D, training_corpus: Corpus | None, public: tuple[Corpus, Labels] | None = None
) -> D:
    """Return `detector` with a sketch of its training data. Call it after selecting the thresholds.

    Args:
        detector: The trained model.
        training_corpus: The training data other than `public`. Under a privacy mechanism it is not recorded,
            since even a hash of it would break the guarantee.
        public: The public corpus and its labels, if any.
    """
    info = detector.info
    corpora = [] if public is None else [public[0]]
    if training_corpus is not None and info.privacy.mechanism == "none":
        corpora.append(training_corpus)
    training = structs.replace(
        info.training,
        sketch=CorpusSketch.from_corpora(corpora) if corpora else None,
        public_data=None if public is None else _compute_labelled_fingerprint(*public),
    )
    return replace(detector, info=structs.replace(info, training=training))


def record_training_run[D: Detector](detector: D, config: Options, corpus: Corpus | None) -> D:
    """Return `detector` with the version, options and corpus fingerprint that its model card states.

    Args:
        detector: The trained model.
        config: The trainer's options. Of a local path, only the last component is recorded.
        corpus: The training corpus, or None if it is on other machines. Under a privacy mechanism, and for
            a model of public data alone, its fingerprint would break the guarantee and is not recorded.
    """
    info, options = detector.info, {}
    for name in config.get_field_names():
        value = getattr(config, name)
        if value is not None and value is not False and name not in _UNRECORDED_OPTIONS:
            is_path = name in _PATH_OPTIONS and Path(value).exists()
            options[name] = Path(value).resolve().name if is_path else value
    is_private = info.privacy.mechanism != "none" or info.training.mode == "warmup"
    training = structs.replace(
        info.training,
        version=version("groomwatch"),
        options=options,
        corpus=None if corpus is None or is_private else corpus.fingerprint,
    )
    return replace(detector, info=structs.replace(info, training=training))


def check_no_training_overlap(info: ModelInfo, corpus: Corpus) -> None:
    """Raise `InputError` if `corpus` overlaps the model's training data or is a near duplicate of it."""
    sketch = info.training.sketch
    if sketch is not None and (overlap := sketch.estimate_overlap(corpus)) > MAX_OVERLAP_FRACTION:
        raise InputError(
            f"About {overlap:.0%} of these conversations are the model's own training data, so the "
            "false-positive rate would not hold on new ones; calibrate on conversations that it has not seen."
        )


def _compute_labelled_fingerprint(corpus: Corpus, labels: Labels) -> str:
    """Hash `corpus` and the labels of its authors. Other labels are excluded, as they may be private."""
    targets = sorted(compress(corpus.authors, labels.mark_target_authors(corpus)))
    return hashlib.sha256(ascii((corpus.fingerprint, targets)).encode()).hexdigest()
