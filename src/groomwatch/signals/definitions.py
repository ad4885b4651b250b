"""The files that define signals: `<signal>.toml`, with examples and hard negatives (`lookalikes`)."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Annotated

import msgspec

from chatcore.corpus.corpus import clean_text
from chatcore.errors import InputError
from groomwatch.signals import BUILTIN_EXAMPLES
from groomwatch.signals.ages import SAYS_MINOR

MIN_EXAMPLES = 5  # Of a new signal.
MAX_CUSTOM_SENTENCES = 3_000  # Compile time grows as the cube of the sentence count.
MAX_WEIGHT = 100


class _DefinitionFile(msgspec.Struct, forbid_unknown_fields=True):
    """Each list of sentences is text with one sentence per line."""

    stage: str = ""
    description: str = ""
    weight: Annotated[float, msgspec.Meta(ge=0, le=MAX_WEIGHT)] = 1.0
    examples: str = ""
    lookalikes: str = ""
    foreign_examples: str = ""
    foreign_lookalikes: str = ""


@dataclass(frozen=True)
class Definition:
    """One signal.

    Attributes:
        stage: The grooming stage that it belongs to.
        description: What the writer does, such as "proposes to meet".
        weight: Its factor in ranking. 0 mutes it.
        labels: Whether each sentence is an example (True) or a hard negative (False).
        foreign_labels: The same for sentences that only a multilingual encoder uses.
    """

    stage: str = ""
    description: str = ""
    weight: float = 1.0
    labels: Mapping[str, bool] = field(default_factory=dict)
    foreign_labels: Mapping[str, bool] = field(default_factory=dict)

    def get_labels(self, multilingual: bool) -> dict[str, bool]:
        return {**self.labels, **(self.foreign_labels if multilingual else {})}


@cache
def load_builtin_definitions() -> Mapping[str, Definition]:
    return _read_directory(BUILTIN_EXAMPLES, {})


def load_definitions(directory: Path | None = None) -> dict[str, Definition]:
    """Return the built-in signals and those in `directory`, where a built-in name extends that signal."""
    builtin = load_builtin_definitions()
    custom = {} if directory is None else _read_directory(directory, builtin)
    sentence_count = sum(len(get_added_labels(name, each, True)) for name, each in custom.items())
    if sentence_count > MAX_CUSTOM_SENTENCES:
        raise InputError(
            f"The signals in {directory} add {sentence_count:,} sentences, "
            f"but the limit is {MAX_CUSTOM_SENTENCES:,}."
        )
    return {**builtin, **custom}


def get_added_labels(name: str, definition: Definition, multilingual: bool) -> dict[str, bool]:
    """Return the labels of `definition` that the built-in signal `name` lacks or contradicts."""
    builtin = load_builtin_definitions().get(name, Definition()).get_labels(multilingual)
    return {
        text: label
        for text, label in definition.get_labels(multilingual).items()
        if builtin.get(text) != label
    }


def load_written_examples(multilingual: bool) -> dict[str, list[str]]:
    """Return every built-in sentence, everyday chat included, with the signals that it shows."""
    file_names = ["ordinary.txt", "ordinary_foreign.txt"] if multilingual else ["ordinary.txt"]
    ordinary = "\n".join((BUILTIN_EXAMPLES / name).read_text(encoding="utf-8") for name in file_names)
    examples: dict[str, list[str]] = {text: [] for text in _split_lines(ordinary)}
    for name, definition in load_builtin_definitions().items():
        for text, is_positive in definition.get_labels(multilingual).items():
            examples.setdefault(text, []).extend([name] if is_positive else [])
    return examples


def hash_written_examples(multilingual: bool) -> str:
    return hashlib.sha256(
        msgspec.json.encode(load_written_examples(multilingual), order="sorted")
    ).hexdigest()


def _split_lines(text: str) -> list[str]:
    return list(filter(None, map(clean_text, text.splitlines())))


def _read_directory(directory: Path, builtin: Mapping[str, Definition]) -> dict[str, Definition]:
    paths = sorted(directory.glob("[!.]*.toml"))
    if not paths:
        raise InputError(f"{directory} has no <signal>.toml file.")
    return {path.stem: _read_definition(path, builtin.get(path.stem, Definition())) for path in paths}


def _read_definition(path: Path, base: Definition) -> Definition:
    """Return `base`, extended by the file at `path`."""
    if path.stem == SAYS_MINOR:
        raise InputError(f"{path}: {SAYS_MINOR} is a rule, and takes no examples.")
    try:
        file = msgspec.toml.decode(path.read_text(encoding="utf-8-sig"), type=_DefinitionFile)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not a signal's definition in UTF-8 TOML: {error}.") from None
    positives = _split_lines(f"{file.examples}\n{file.foreign_examples}")
    if set(positives) & set(_split_lines(f"{file.lookalikes}\n{file.foreign_lookalikes}")):
        raise InputError(f"{path} has the same sentence as an example and as a look-alike.")
    definition = Definition(
        file.stage or base.stage,
        file.description or base.description,
        file.weight,
        {**base.labels, **_build_labels(file.examples, file.lookalikes)},
        {**base.foreign_labels, **_build_labels(file.foreign_examples, file.foreign_lookalikes)},
    )
    if not (definition.stage and definition.description):
        raise InputError(f"{path} needs `stage` and `description`, since {path.stem} is no built-in signal.")
    if not all(re.fullmatch(r"[\w-]+", name) for name in (path.stem, definition.stage)):
        raise InputError(f"{path}: the file's name and its stage must each be one word, such as asks_age.")
    if (example_count := sum(definition.labels.values())) < MIN_EXAMPLES:
        raise InputError(f"{path} needs at least {MIN_EXAMPLES} different examples, but has {example_count}.")
    return definition


def _build_labels(positives: str, negatives: str) -> dict[str, bool]:
    return dict.fromkeys(_split_lines(positives), True) | dict.fromkeys(_split_lines(negatives), False)
