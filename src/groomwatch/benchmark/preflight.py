"""Check a plan's encoders and starting models, and estimate BERT's running time, before any training."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from chatcore.corpus.corpus import Corpus
from chatcore.detection.model_files import MODEL_FILE
from chatcore.detection.windows import compute_window_starts
from chatcore.errors import InputError
from federated.config import FederatedConfig, FewShotConfig, FinetuneConfig
from groomwatch.benchmark.systems import SystemVariant, prefix_errors
from groomwatch.reporting.cells import format_duration

_MIN_SAMPLE_SECONDS = 1.0
_SAMPLE_BATCH_SIZES = (4, 16, 64, 256, 1024)  # A GPU reaches its throughput only on the larger ones.

log = logging.getLogger(__name__)


def check_model_files(variants: Sequence[SystemVariant]) -> None:
    """Raise InputError if a variant's encoder or starting model is unavailable. Encoders are downloaded."""
    checked_encoders = set()
    for variant in variants:
        if variant.system.command is None:
            continue
        config = variant.build_config(0)
        with prefix_errors(variant.name):
            start = variant.options.get("start")
            if start and not (Path(start) / MODEL_FILE).is_file():
                raise InputError(f"start = {start!r} is not a model directory: it has no {MODEL_FILE}.")
            # A starting model determines the default encoder.
            encoder_name = variant.options.get("encoder") if start else _get_encoder_name(config)
            if encoder_name and encoder_name not in checked_encoders:
                check_encoder(encoder_name)
                checked_encoders.add(encoder_name)


def check_encoder(name: str) -> None:
    """Raise InputError if the encoder `name` is neither on disk nor downloadable."""
    from chatcore.encoders.files import EncoderFiles

    EncoderFiles.find(name)


def _get_encoder_name(config: object) -> str | None:
    if isinstance(config, FederatedConfig | FewShotConfig):
        return config.encoder_name
    return config.encoder if isinstance(config, FinetuneConfig) else None


def log_encoding_estimates(variants: Sequence[SystemVariant], corpus: Corpus) -> None:
    """Log how long each encoder of the federated paper's preset needs for the windows of `corpus`."""
    configs = [variant.build_config(0) for variant in variants if variant.system.command]
    encoder_names = dict.fromkeys(
        config.encoder_name
        for config in configs
        if isinstance(config, FederatedConfig) and config.preset == "paper"
    )
    window_count = len(corpus.nonempty_messages)
    for name in encoder_names if window_count else ():
        log.info(
            "The paper's preset needs about %s on this machine to encode %s test windows with %s, less if "
            "they are cached or skipped. Its systems share that work. Training adds to it.",
            format_duration(window_count * _measure_seconds_per_window(name, corpus)),
            f"{window_count:,}",
            name,
        )


def _measure_seconds_per_window(encoder_name: str, corpus: Corpus) -> float:
    """Time the encoder on growing random samples of windows, and return the last sample's mean."""
    from chatcore.encoders import Encoder

    nonempty, encoder = corpus.nonempty_messages, Encoder(encoder_name, "cls")
    starts = compute_window_starts(nonempty.offsets)
    order = np.random.default_rng(0).permutation(len(nonempty))
    encoder.embed(["warm-up"])  # Excludes the loading of the weights from the timing.
    seconds_per_window = 0.0
    for batch_size in _SAMPLE_BATCH_SIZES:
        batch, order = order[:batch_size], order[batch_size:]
        if not len(batch):
            break
        texts = [" ".join(nonempty.text[starts[end] : end + 1]) for end in batch.tolist()]
        start_time = time.perf_counter()
        encoder.embed(texts)
        elapsed = time.perf_counter() - start_time
        seconds_per_window = elapsed / len(texts)
        if elapsed >= _MIN_SAMPLE_SECONDS:
            break
    return seconds_per_window
