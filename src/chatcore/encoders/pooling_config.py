"""A model's tokenization and pooling settings, from its sentence-transformers configuration files."""

import hashlib
from dataclasses import astuple, dataclass
from typing import Any

from chatcore.encoders.files import EncoderFiles
from chatcore.errors import InputError

_USES_FIRST_TOKEN = {"mean": False, "mean_tokens": False, "cls": True, "cls_token": True}
# Settings of the Transformer module that are implemented here or do not affect embeddings.
_SUPPORTED_SETTINGS = {
    "do_lower_case",
    "max_seq_length",
    "modality_config",
    "module_output_name",
    "transformer_task",
    "unpad_inputs",
}


@dataclass(frozen=True)
class PoolingConfig:
    """The defaults are those of all-MiniLM-L6-v2, and apply to a model that declares no settings."""

    max_tokens: int = 256  # For each segment.
    first_token: bool = False  # Pool with [CLS] instead of the mean.
    prompt: str = ""
    lower_case: bool = False
    split_special: bool = False

    @property
    def suffix(self) -> str:
        """The suffix of the recorded revision, so that embeddings of different configs are never mixed.

        It is stored in models and hashes the fields in order, so do not reorder or add fields.
        """
        if self == PoolingConfig():
            return ""
        return "+" + hashlib.sha256(ascii(astuple(self)).encode()).hexdigest()[:8]


def load_window_config(source: EncoderFiles) -> PoolingConfig:
    """Return the config for windows. The paper uses the [CLS] state, whatever the model declares."""
    return PoolingConfig(split_special=not source.is_default and source.has_special_tokens_in_vocabulary)


def load_message_config(source: EncoderFiles) -> PoolingConfig:
    """Return the config that reproduces sentence-transformers' embeddings, or raise `InputError`."""
    if source.is_default or not (modules := source.read_optional_config("modules.json")):
        return load_window_config(source)
    try:
        return _parse_modules(source, modules)
    except InputError:
        raise
    except AttributeError, LookupError, TypeError, ValueError:
        raise InputError(f"The sentence-transformers settings in {source.directory} are damaged.") from None


def _parse_modules(source: EncoderFiles, modules: list[dict[str, Any]]) -> PoolingConfig:
    def build_unsupported_error(feature: str) -> InputError:
        return InputError(
            f"The encoder {source.id.name} has {feature}, which Groomwatch does not support. "
            "Choose one with mean or [CLS] pooling and no further layers."
        )

    module_types = [module["type"].rpartition(".")[2] for module in modules]
    if not all(module["type"].startswith("sentence_transformers.") for module in modules):
        raise build_unsupported_error("custom code")
    if module_types not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        raise build_unsupported_error(f"the modules {', '.join(module_types)}")
    pooling = source.read_optional_config(f"{modules[1]['path']}/config.json")
    modes = pooling.get("pooling_mode") or [
        key.removeprefix("pooling_mode_")
        for key, is_enabled in pooling.items()
        if key.startswith("pooling_mode_") and is_enabled
    ]
    mode = modes if isinstance(modes, str) else " and ".join(modes)
    if mode not in _USES_FIRST_TOKEN:
        raise build_unsupported_error(f"{mode or 'unknown'} pooling")
    transformer_config, model_config = map(
        source.read_optional_config, ("sentence_bert_config.json", "config_sentence_transformers.json")
    )
    prompt = (
        model_config["prompts"][model_config["default_prompt_name"]]
        if model_config.get("default_prompt_name")
        else ""
    )
    if prompt and not pooling.get("include_prompt", True):
        raise build_unsupported_error("a prompt that is excluded from pooling")
    if unsupported := [
        key for key, value in transformer_config.items() if value and key not in _SUPPORTED_SETTINGS
    ]:
        raise build_unsupported_error(f"the setting {unsupported[0]}")
    if model_config.get("truncate_dim"):
        raise build_unsupported_error("the setting truncate_dim")
    max_tokens = transformer_config.get("max_seq_length") or source.read_optional_config(
        "tokenizer_config.json"
    ).get("model_max_length")
    max_positions = source.config.get("max_position_embeddings", 512)
    return PoolingConfig(
        max_tokens=int(min(max_tokens or max_positions, max_positions)),
        first_token=_USES_FIRST_TOKEN[mode],
        prompt=prompt,
        lower_case=bool(transformer_config.get("do_lower_case")),
        split_special=source.has_special_tokens_in_vocabulary,
    )
