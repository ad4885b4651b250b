"""A model directory: `model.json`, `weights.safetensors` and a model card. No file is executable.

The field names of the structs here are the keys of `model.json`, and are public as `Model.info`.
"""

import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from chatcore.corpus.corpus import Origin
from chatcore.detection.corpus_sketch import CorpusSketch
from chatcore.detection.model_migrations import JsonObject, upgrade_model_info
from chatcore.detection.warning_rule import DEFAULT_SKEPTICISM, WARNING_HISTORY_SIZE
from chatcore.errors import InputError
from chatcore.options import format_flag
from chatcore.storage.checksums import compute_checksums, verify_checksums

MODEL_FORMAT_VERSION = 3
MODEL_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
CARD_FILE = "README.md"
NO_LABELLED_AUTHOR = "no labelled author was available to test attribution on"  # An `AttributionInfo.basis`.
_MAX_THRESHOLD = 1 + 1e-6  # Calibration sets a threshold just above 1 if too many negatives score 1.


class Thresholds(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Decision thresholds, and the parameters of the length penalty."""

    author: float = 0.5
    window: float = 0.5
    skepticism: Annotated[int, msgspec.Meta(ge=1, le=WARNING_HISTORY_SIZE)] = DEFAULT_SKEPTICISM
    basis: str = "fixed"  # A user-facing description of how `window` was selected.
    # Beyond `usual_length` messages, `windows.apply_length_penalty` lowers the scores. Zero for both
    # `length_penalty` and `length_offset` disables it.
    usual_length: Annotated[int, msgspec.Meta(ge=0)] = 0
    length_penalty: Annotated[float, msgspec.Meta(ge=0)] = 0.0
    length_offset: float = 0.0

    def check_range(self, path: Path) -> None:
        """Raise `InputError` unless both thresholds are in [0, 1]. External runs are exempt."""
        for name, value in (("author", self.author), ("window", self.window)):
            if not 0 <= value <= _MAX_THRESHOLD:
                raise InputError(f"{path} is damaged: its {name} threshold is {value:g}, not from 0 to 1.")


class EncoderId(msgspec.Struct, frozen=True):
    name: str
    revision: str


class PrivacyInfo(msgspec.Struct, frozen=True):
    """The privacy guarantee of a training run.

    `epsilon` is the total over the run for the worst-case privacy unit, or None if there is no guarantee.
    `noise_multiplier`, `sample_rate` and `steps` describe the composed subsampled Gaussian mechanism, and
    suffice to recompute it.
    """

    mechanism: Literal["none", "metric", "dpsgd", "dpfedavg"] = "none"
    unit: str | None = None
    epsilon: float | None = None
    delta: float | None = None
    noise_multiplier: float | None = None
    sample_rate: float | None = None
    steps: int | None = None
    eta: float | None = None  # The parameter of metric privacy, which is not an ε.
    nominal_epsilon: float | None = None  # The ε by the paper's accounting, under `--preset paper`.
    statement: str = "No privacy guarantee: the model may reveal its training data."
    # (noise_multiplier, sample_rate, steps) of each run that `--start` continues.
    earlier: tuple[tuple[float, float, int], ...] = ()


class TrainingInfo(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How a model was trained. Fields that do not apply are None."""

    mode: Literal["central", "federated", "warmup", "few-shot"] = "central"
    seed: int | None = None
    max_fpr: float | None = None
    finetuned: bool = False
    continued: bool = False  # Whether training started from an earlier model.
    # Set by `record_provenance`:
    sketch: CorpusSketch | None = None  # Of the training conversations, excluding private ones.
    public_data: str | None = None  # The fingerprint of the public corpus and its labels.
    # Set by `record_training_run`:
    version: str | None = None  # Of Groomwatch.
    options: dict[str, str | bool | int | float] | None = None  # By their names in `groomwatch.train`.
    corpus: str | None = None  # The training corpus's fingerprint, unless that corpus is private.
    # Training example counts of the pan12 paper preset's two SVMs:
    posts: int | None = None
    users: int | None = None
    # Federated training parameters, named as in the privacy mechanism:
    clients: int | None = None
    rounds: int | None = None
    client_rate: float | None = None
    max_participation: int | None = None
    steps: int | None = None
    learning_rate: float | None = None
    batch_rate: float | None = None
    update_bound: float | None = None
    clip: float | None = None
    clipping: Literal["fixed", "adaptive"] | None = None
    label_epsilon: float | None = None
    aggregation: Literal["secure"] | None = None


class AttributionInfo(msgspec.Struct, frozen=True):
    """The result of testing on labelled authors whether the model can tell a target from a partner."""

    enabled: bool  # If false, the model flags conversations only.
    basis: str  # A user-facing description of the test's result.

    def format_statement(self) -> str:
        if self.enabled:
            return f"The model names an author where the evidence is clear: {self.basis}."
        return f"The model flags conversations and names nobody: {self.basis}."


class ModelInfo(msgspec.Struct, frozen=True, kw_only=True):
    """The content of `model.json`, except for the checksums."""

    format_version: int = MODEL_FORMAT_VERSION
    family: Literal["pan12", "federated"]
    preset: Literal["paper", "tuned"]
    trained_on: Origin = ""
    thresholds: Thresholds = Thresholds()
    attribution: AttributionInfo | None = None  # None if the trainer recorded no test.
    encoder: EncoderId | None = None
    lexicon: str | None = None  # The lexicon's fingerprint.
    privacy: PrivacyInfo = PrivacyInfo()
    training: TrainingInfo = TrainingInfo()

    @property
    def names_authors(self) -> bool:
        """Whether the model may flag an author, or attribute a conversation to one."""
        return self.attribution is None or self.attribution.enabled


class ChecksumManifest(msgspec.Struct):
    """The checksums of the other files, in `model.json` or `run.json`. Older formats have none."""

    checksums: dict[str, str] = {}


def read_json[T](
    path: Path, schema: type[T], version: int = 1, upgrade: Callable[[JsonObject], JsonObject] = dict
) -> T:
    """Decode a versioned JSON file as `schema`. `upgrade` migrates older versions; newer ones are refused."""
    try:
        content = upgrade(msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=dict))
        if content.get("format_version", version) != version:
            raise InputError(f"{path} has a format version that this Groomwatch cannot read; upgrade it.")
        return msgspec.convert(content, schema)
    except (msgspec.MsgspecError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is damaged: {error}.") from None


def write_json(path: Path, content: object) -> None:
    """Write `content` as indented JSON."""
    path.write_bytes(msgspec.json.format(msgspec.json.encode(content)) + b"\n")


def read_model_info(directory: Path) -> ModelInfo:
    """Read and validate the `model.json` in `directory`."""
    if not (directory / MODEL_FILE).is_file():
        raise InputError(f"{directory} is not a model: it has no {MODEL_FILE}.")
    info = read_json(directory / MODEL_FILE, ModelInfo, MODEL_FORMAT_VERSION, upgrade_model_info)
    info.thresholds.check_range(directory / MODEL_FILE)
    return info


def read_weights(directory: Path) -> dict[str, NDArray[Any]]:
    """Verify every checksum in `model.json`, then return the weight arrays."""
    manifest = read_json(directory / MODEL_FILE, ChecksumManifest, MODEL_FORMAT_VERSION, upgrade_model_info)
    verify_checksums(directory / MODEL_FILE, manifest.checksums)
    try:
        weights = load_file(directory / WEIGHTS_FILE)
    except (SafetensorError, FileNotFoundError) as error:
        raise InputError(f"{directory / WEIGHTS_FILE} is missing or damaged: {error}.") from None
    if any(np.isnan(array).any() for array in weights.values()):
        raise InputError(f"{directory / WEIGHTS_FILE} is damaged: a weight is not a number.")
    return weights


def write_model(directory: Path, info: ModelInfo, weights: Mapping[str, NDArray[Any]], method: str) -> None:
    """Write the weights, `model.json` and the model card. Call it last, so that all files get checksums.

    Args:
        directory: An existing directory.
        info: The model's metadata.
        weights: The arrays to store, by key.
        method: The model card's paragraph on how the model works and what data it contains.
    """
    save_file(
        {name: np.ascontiguousarray(array) for name, array in weights.items()}, directory / WEIGHTS_FILE
    )
    editable_paths = (directory / MODEL_FILE, directory / CARD_FILE)
    files = [path for path in directory.rglob("*") if path.is_file() and path not in editable_paths]
    write_json(
        directory / MODEL_FILE, msgspec.to_builtins(info) | {"checksums": compute_checksums(directory, files)}
    )
    (directory / CARD_FILE).write_text(_render_model_card(info, method), encoding="utf-8")


def _render_model_card(info: ModelInfo, method: str) -> str:
    thresholds = info.thresholds
    demo_notice = "**Demo model.** It learned from generated, harmless chat and does not detect grooming."
    flagged_units = "authors and conversations" if info.names_authors else "conversations"
    paragraphs = [f"# Groomwatch model: {info.family}, preset {info.preset}"]
    if info.trained_on == "demo":
        paragraphs.append(demo_notice)
    paragraphs += [
        f"It flags {flagged_units} for a person to review. A flag is not evidence.",
        method,
        *_describe_training_run(info.training),
        "## Thresholds",
        f"Authors are flagged from {thresholds.author:.4g}. "
        * info.names_authors
        + f"A warning needs {thresholds.skepticism} of "
        f"the last {WARNING_HISTORY_SIZE} windows at {thresholds.window:.4g} or more ({thresholds.basis}).",
    ]
    if thresholds.length_penalty:
        paragraphs.append(
            "A long conversation has more windows in which to go wrong. So past message "
            f"{thresholds.usual_length:,}, a window's logit loses {thresholds.length_offset:.3g} + "
            f"{thresholds.length_penalty:.3g} × ln(its position / {thresholds.usual_length:,}), "
            "if that is above 0."
        )
    if info.attribution is not None:
        paragraphs += ["## Attribution", info.attribution.format_statement()]
    paragraphs += ["## Privacy", info.privacy.statement]
    return "\n\n".join(paragraphs) + "\n"


def _describe_training_run(training: TrainingInfo) -> list[str]:
    """Return the card's section on the training run. A model of version 0.2.0 or older has none."""
    if training.version is None:
        return []
    flags = [
        format_flag(name) if value is True else f"{format_flag(name)} {shlex.quote(str(value))}"
        for name, value in (training.options or {}).items()
    ]
    corpus = f"`{training.corpus}`" if training.corpus else "not recorded, because the corpus is private"
    items = [
        f"Groomwatch version: {training.version}",
        f"Options: `{' '.join(flags)}`",
        f"Corpus fingerprint: {corpus}",
    ]
    if training.public_data:
        items.append(f"Fingerprint of the public data and its labels: `{training.public_data}`")
    return ["## Training", "\n".join(f"- {item}" for item in items)]
