"""The content of the bundle's tokenizer files: the encoder's word pieces, behind generated normalizers."""

from typing import Any

from chatcore.encoders import Encoder
from chatcore.encoders.file_layout import read_json_config
from chatcore.text.markup import MARKUP_REPLACEMENTS
from groomwatch.export.character_steps import build_character_steps, build_regional_indicator_steps
from groomwatch.export.replacements import CONTACT_MARKER, LINE_MARKER, SPACE_MARKER, Step, build_replacement
from groomwatch.export.rule_steps import build_contact_steps, build_quotation_steps, build_refusal_steps
from groomwatch.export.spelling_steps import build_spelling_steps
from groomwatch.signals.sentences import MARK_BEFORE_RETURN_QUESTION


def build_signal_tokenizer(encoder: Encoder) -> dict[str, Any]:
    """Return `tokenizer.json`. Its output marks spaces, line breaks and contact details, for the graph."""
    fold_white_space = [
        build_replacement(r"  +", " "),
        build_replacement(r" ?\n[ \n]*", "\n"),
        {"type": "Strip", "strip_left": False, "strip_right": True},
    ]
    spec = _build_spec(
        encoder,
        [
            *build_regional_indicator_steps(),
            *build_character_steps(),
            {"type": "Lowercase"},
            *fold_white_space,
            *build_contact_steps(),
            *(build_replacement(pattern, content) for pattern, content in MARKUP_REPLACEMENTS),
            *fold_white_space,
            *build_spelling_steps(),
            *build_quotation_steps(),
            *fold_white_space,
            *build_refusal_steps(),
            build_replacement(MARK_BEFORE_RETURN_QUESTION.pattern, ","),
            *fold_white_space,
            build_replacement(" ", f" {SPACE_MARKER} "),
            build_replacement(rf"(?<=[^{CONTACT_MARKER}])\n", f" {LINE_MARKER} "),
        ],
    )
    vocabulary = spec["model"]["vocab"]
    for index, marker in enumerate((SPACE_MARKER, LINE_MARKER, CONTACT_MARKER)):
        vocabulary[marker] = vocabulary.pop(f"[unused{index}]")
    return spec


def build_model_tokenizer(encoder: Encoder) -> dict[str, Any]:
    """Return `model_tokenizer.json`. A model reads spellings, markup and refusals as they were typed."""
    return _build_spec(encoder, build_character_steps())


def _build_spec(encoder: Encoder, steps: list[Step]) -> dict[str, Any]:
    """Return the encoder's tokenizer behind `steps`. It has no special tokens, so a typed "[SEP]" is text."""
    spec = read_json_config(encoder.source.directory / "tokenizer.json")
    # Rust's `tokenizers` panics after a marker is inserted before a text's first character.
    steps = [{"type": "Prepend", "prepend": "\n"}, *steps]
    # JavaScript's `tokenizers` does not isolate ideographs above U+FFFF. U+3400 is an unknown ideograph too.
    steps.append(build_replacement("[\U00020000-\U0002fa1f]", "\u3400"))
    # `clean_text` would remove the markers, and the character steps have done its work.
    normalizer = {"type": "Sequence", "normalizers": [*steps, spec["normalizer"] | {"clean_text": False}]}
    unused: dict[str, Any] = {"added_tokens": [], "padding": None, "post_processor": None, "truncation": None}
    return spec | unused | {"normalizer": normalizer}
