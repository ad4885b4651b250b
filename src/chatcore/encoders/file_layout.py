"""The files that an encoder's directory must contain."""

import json
from pathlib import Path
from typing import Any

from chatcore.errors import InputError

CONFIG_PATTERNS = ["config.json", "*token*.json", "vocab.*", "merges.txt", "*.model"]
# In order of preference. transformers loads the second with `weights_only`, so neither executes code.
WEIGHT_PATTERNS = (["model*.safetensors", "model.safetensors.index.json"], ["pytorch_model*.bin*"])


def glob_files(directory: Path, patterns: list[str]) -> list[Path]:
    return sorted({path for pattern in patterns for path in directory.glob(pattern)})


def read_json_config(path: Path) -> Any:
    """Return the content of the JSON file `path`, or an empty dict if it does not exist."""
    try:
        return json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}.") from None


def has_weights(directory: Path) -> bool:
    for name in ("model.safetensors", "pytorch_model.bin"):
        shards = read_json_config(directory / f"{name}.index.json").get("weight_map", {}).values()
        if all((directory / file).is_file() for file in set(shards) or [name]):
            return True
    return False


def list_missing_parts(directory: Path) -> list[str]:
    """Return the required parts of an encoder that `directory` lacks.

    Without a vocabulary, transformers would silently build a tokenizer that maps every word to [UNK].
    """
    present = {
        "config.json": (directory / "config.json").is_file(),
        "weights": has_weights(directory),
        "tokenizer": glob_files(directory, ["tokenizer.json", "vocab.txt", "*.model"])
        or ((directory / "vocab.json").is_file() and (directory / "merges.txt").is_file()),
    }
    return [part for part, found in present.items() if not found]
