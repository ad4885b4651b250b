"""An encoder's files: a local directory, or a Hugging Face model that is downloaded once."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from chatcore.detection.model_files import EncoderId
from chatcore.encoders import hub
from chatcore.encoders.file_layout import (
    CONFIG_PATTERNS,
    WEIGHT_PATTERNS,
    glob_files,
    list_missing_parts,
    read_json_config,
)
from chatcore.encoders.subword_tokenizer import SubwordTokenizer
from chatcore.errors import InputError
from chatcore.extras import require_extra

# The default encoders. A new Hub commit must not change results, or make nodes differ from their server.
PINNED_REVISIONS = {
    "google-bert/bert-base-uncased": "86b5e0934494bd15c9632b12f734a8a67f723594",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
}
_LOCAL_PREFIX = "folder:"  # Marks the recorded name of a local encoder. Hub names contain no colon.
# The hash of each directory that this process opened, so that it can load the models that it saved.
_opened_directories: dict[Path, str] = {}


@dataclass(frozen=True)
class EncoderFiles:
    """The directory that contains an encoder, and its identifier."""

    directory: Path
    id: EncoderId

    @classmethod
    def find(cls, name: str, revision: str | None = None) -> EncoderFiles:
        """Resolve an encoder's files, and download them if necessary.

        Args:
            name: A directory or a Hub model name, with an optional @REVISION.
            revision: The required revision: a commit on the Hub, or the hash of a directory's files.
        """
        if "@" in name and not Path(name).is_dir():
            name, _, name_revision = name.rpartition("@")
            revision = revision or name_revision
        is_local = Path(name).is_dir()
        directory = (
            Path(name).resolve()
            if is_local
            else hub.resolve_snapshot(name, revision or PINNED_REVISIONS.get(name))
        )
        if missing := list_missing_parts(directory):
            raise InputError(f"{name} is not an encoder: {directory} has no {' and no '.join(missing)}.")
        if not is_local:
            return cls(directory, EncoderId(name, directory.name))
        digest = hashlib.sha1(usedforsecurity=False)
        for path in glob_files(directory, [*CONFIG_PATTERNS, *WEIGHT_PATTERNS[0], *WEIGHT_PATTERNS[1]]):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        _opened_directories[directory] = digest.hexdigest()
        if revision not in (None, digest.hexdigest()):
            raise build_revision_mismatch_error(name)
        return cls(directory, EncoderId(_LOCAL_PREFIX + directory.name, digest.hexdigest()))

    @property
    def is_local(self) -> bool:
        return self.id.name.startswith(_LOCAL_PREFIX)

    @property
    def is_default(self) -> bool:
        return PINNED_REVISIONS.get(self.id.name) == self.id.revision

    def read_optional_config(self, file: str) -> Any:
        """Return the content of the JSON file `file`, or an empty dict if the model has none."""
        if not self.is_local:
            hub.fetch_optional_file(self.id.name, self.directory.name, file)
        return read_json_config(self.directory / file)

    @cached_property
    def config(self) -> dict[str, Any]:
        return read_json_config(self.directory / "config.json")

    @property
    def is_plain_bert(self) -> bool:
        """Whether `BertNetwork` supports this model."""
        return (
            self.config.get("model_type") == "bert"
            and self.config.get("hidden_act") == "gelu"
            and self.config.get("position_embedding_type", "absolute") == "absolute"
            and (self.config.get("dtype") or self.config.get("torch_dtype")) != "bfloat16"
            and (self.directory / "model.safetensors").is_file()
        )

    @cached_property
    def _tokenizer_spec(self) -> dict[str, Any]:
        """The content of `tokenizer.json`, which transformers derives for a model that has none."""
        path = self.directory / "tokenizer.json"
        if path.is_file():
            return read_json_config(path)
        require_extra("torch", f"The encoder {self.id.name}, which has no tokenizer.json,")
        from transformers import AutoTokenizer

        with self._convert_tokenizer_errors():
            tokenizer = AutoTokenizer.from_pretrained(self.directory, local_files_only=True)
            return json.loads(tokenizer.backend_tokenizer.to_str())

    @contextmanager
    def _convert_tokenizer_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # tokenizers 0.x raises nothing more specific
            raise InputError(f"The tokenizer in {self.directory} cannot be read: {error}") from None

    @property
    def has_special_tokens_in_vocabulary(self) -> bool:
        """Whether "</s>" is also an ordinary token of the vocabulary, as in Unigram models."""
        with self._convert_tokenizer_errors():
            # Older files omit the model's type. Only Unigram stores its vocabulary as a list.
            return isinstance(self._tokenizer_spec["model"]["vocab"], list)

    def build_tokenizer(
        self, max_length: int, keep_end: bool = False, split_special: bool = True
    ) -> SubwordTokenizer:
        """Build the model's tokenizer.

        Args:
            max_length: The maximum number of tokens, unless the model has fewer positions.
            keep_end: Truncate the start of a text instead of its end.
            split_special: Split typed special tokens, if `has_special_tokens_in_vocabulary`.
        """
        max_length = min(max_length, self.config.get("max_position_embeddings", max_length))
        with self._convert_tokenizer_errors():
            split_special = split_special and self.has_special_tokens_in_vocabulary
            return SubwordTokenizer(self._tokenizer_spec, max_length, keep_end, split_special)


def build_revision_mismatch_error(name: str) -> InputError:
    return InputError(f"The encoder in {name} has changed: its files do not match the recorded revision.")


def strip_config_suffix(recorded: str) -> str:
    """Return the commit or hash in the revision `recorded`, without its `PoolingConfig.suffix`."""
    return recorded.partition("+")[0]


def locate_encoder(recorded: EncoderId, model_directory: Path, override: str | Path | None) -> str:
    """Return the name with which to open a trained model's encoder.

    Args:
        recorded: The encoder that the model recorded.
        model_directory: The model's directory.
        override: The value of --encoder, if any.
    """
    name = recorded.name
    # Model format 1 stored the absolute path.
    is_absolute_path = PurePosixPath(name).is_absolute() or PureWindowsPath(name).is_absolute()
    if not is_absolute_path and not name.startswith(_LOCAL_PREFIX):
        if override is not None and str(override).partition("@")[0] != name:
            raise InputError(f"{model_directory} uses {name} from the Hugging Face Hub, so omit --encoder.")
        return name
    if override is not None:
        if not (Path(override).is_dir() or Path(str(override).rpartition("@")[0] or override).is_dir()):
            raise InputError(f"The encoder {override} is not a directory.")
        return str(override)
    directory_name = PureWindowsPath(name).name if is_absolute_path else name.removeprefix(_LOCAL_PREFIX)
    candidates = [Path(name)] if is_absolute_path else []
    candidates += [
        candidate
        for candidate, digest in _opened_directories.items()
        if digest == strip_config_suffix(recorded.revision)
    ]
    for candidate in [*candidates, model_directory.resolve().parent / directory_name]:
        if not list_missing_parts(candidate):
            return str(candidate)
    raise InputError(
        f"{model_directory} was trained with the encoder in a directory named {directory_name}. "
        "Pass that directory with --encoder (in Python, encoder=)."
    )
