"""`manifest.json`: what a host needs to run a bundle, and what its maker must know about it."""

from importlib.metadata import version
from typing import Any

import msgspec

from chatcore.detection.model_files import ModelInfo
from chatcore.encoders import Encoder
from groomwatch.export import MAX_MESSAGE_LENGTH
from groomwatch.export.bundle_graph import BundleGraph
from groomwatch.export.graph_builder import OPSET_VERSION
from groomwatch.on_device import warning_text
from groomwatch.on_device.rule import DISMISSAL_FACTOR, MAX_THRESHOLD_FACTOR, load_rule
from groomwatch.signals import continuations
from groomwatch.signals.finder import SIGNAL_THRESHOLD

BUNDLE_FORMAT_VERSION = 1
SIGNALS_PRIVACY = (
    "The signals were trained on public chat and model-written sentences, and on none of your data."
)


def build_manifest(graph: BundleGraph, encoder: Encoder, info: ModelInfo | None) -> dict[str, Any]:
    """Return the manifest without its checksums. Of the model's `info`, it omits what describes the data."""
    rule = load_rule()
    return {
        "format_version": BUNDLE_FORMAT_VERSION,
        "groomwatch_version": version("groomwatch"),
        "opset": OPSET_VERSION,
        "encoder": msgspec.to_builtins(encoder.id),
        "inputs": {name: spec._asdict() for name, spec in graph.inputs.items()},
        "outputs": {name: spec._asdict() for name, spec in graph.outputs.items()},
        "state": {"bytes": 4 * sum(graph.state_parts.values()), "parts": graph.state_parts},
        "max_message_length": MAX_MESSAGE_LENGTH,
        "continuation_pattern": build_continuation_pattern(),
        "signals": [
            {"name": name, "strength": strength, "text": warning_text.SIGNAL_TEXTS[name]}
            for name, strength in rule.strengths.items()
        ],
        "thresholds": {
            "signal": SIGNAL_THRESHOLD,
            "adult": rule.adult_threshold,
            "minor": rule.minor_threshold,
            "dismissal_factor": DISMISSAL_FACTOR,
            "max_threshold_factor": MAX_THRESHOLD_FACTOR,
        },
        "texts": {
            "title": warning_text.TITLE,
            "model": warning_text.MODEL_TEXT,
            "advice": warning_text.ADVICE,
        },
        "model": info
        and {"is_demo": info.trained_on == "demo", "thresholds": msgspec.to_builtins(info.thresholds)},
        "privacy": {"signals": SIGNALS_PRIVACY, "model": info and msgspec.to_builtins(info.privacy)},
    }


def build_continuation_pattern() -> str:
    """Return a pattern that matches two trimmed messages, joined by U+0000, if they may be one sentence."""
    is_too_long = rf"[\s\S]{{{continuations.MAX_JOINED_LENGTH + 2}}}"
    is_capitalized = rf"(?=[\s\S]{{{continuations.MAX_CAPITALIZED_LENGTH + 2}}})\p{{Lu}}[^\x00]*\x00\p{{Lu}}"
    return rf"^(?!{is_too_long}|{is_capitalized})[^\x00]*(?:[^.!?\x00]|\.\.)\x00[^\x00]"
