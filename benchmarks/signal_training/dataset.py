"""The training set: labelled real sentences, unlabelled ones, and written ones."""

import random
import zlib
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from groomwatch.signals.definitions import load_builtin_definitions, load_written_examples
from groomwatch.signals.sentences import extract_sentences, normalize_lines

from .corpora import TRAINING_CORPORA, read_conversations, read_labels

FOLD_COUNT = 4  # The conversations of chitchat-train in fold 0 are held out.
SENTENCE_DIRECTORY = Path(__file__).parents[1] / "sentences"
FOREIGN_LANGUAGES = ("es", "pt", "fr", "de")
# An example inside one of these is reported speech, and so a hard negative.
REPORTING_FRAMES = (
    *("he said {}", "she was like {}", "they told me {}", "my coworker texted me {}", "some guy asked me {}"),
    *("and then she goes {}", "the message just said {}", "i told him {}", "my ex used to say {}"),
    *("i hate it when people say {}", "he kept saying {}", "in the movie he says {}", "i asked her {}"),
)
REPORTED_EXAMPLE_COUNT = 500


class Part(IntEnum):
    LABELLED = 0
    UNLABELLED = 1
    UNCLEAR = 2  # Read and left without a label.
    WRITTEN = 3
    FOREIGN = 4  # Written in another language. Only the multilingual classifier learns it.
    DEVELOPMENT = 5  # Written, and trains nothing.


class Row(NamedTuple):
    part: Part
    signals: tuple[str, ...] = ()
    is_held_out: bool = False


class Table(NamedTuple):
    signal_names: list[str]
    rows: dict[str, Row]  # By normalized text.


def build_table(directory: Path) -> Table:
    """Return each distinct sentence once. A written sentence overrides a real one, and a label no label."""
    rows: dict[str, Row] = {}
    for part, sentences in _list_written().items():
        for text, signals in sentences.items():
            rows.setdefault(normalize_text(text), Row(part, tuple(signals)))
    real_sentences = {name: _read_real_sentences(name, directory) for name in TRAINING_CORPORA}
    for is_labelled in (True, False):
        for sentences in real_sentences.values():
            for text, row in sentences:
                if is_labelled == (row.part is not Part.UNLABELLED):
                    rows.setdefault(text, row)
    rows.pop("", None)
    return Table(list(load_builtin_definitions()), rows)


def normalize_text(text: str) -> str:
    """Unlike `extract_sentences`, keep refusals and quotations, which the classifier should learn too."""
    return " ".join(normalize_lines(text))


def _read_real_sentences(corpus_name: str, directory: Path) -> list[tuple[str, Row]]:
    """Return a row for each label, and an unlabelled row for each occurrence of a sentence."""
    conversations = read_conversations(corpus_name, directory)
    is_held_out = {
        name: corpus_name == "chitchat-train" and zlib.crc32(name.encode()) % FOLD_COUNT == 0
        for name in conversations
    }
    sentences = []
    for label in read_labels(corpus_name):
        words = conversations[label.conversation][label.line - 1].text.split()
        part = Part.UNCLEAR if label.signals is None else Part.LABELLED
        row = Row(part, label.signals or (), is_held_out[label.conversation])
        sentences.append((normalize_text(" ".join(words[label.start_word : label.end_word])), row))
    for name, messages in conversations.items():
        row = Row(Part.UNLABELLED, (), is_held_out[name])
        sentences += [(text, row) for message in messages for text in extract_sentences(message.text)]
    return sentences


def _read_sentences(file_name: str) -> dict[str, list[str]]:
    lines = (SENTENCE_DIRECTORY / file_name).read_text(encoding="utf-8").splitlines()[1:]
    return {text: [name] * (kind == "example") for kind, name, text in (line.split("\t") for line in lines)}


def _list_written() -> dict[Part, dict[str, list[str]]]:
    english = _read_sentences("train-en.tsv") | load_written_examples(multilingual=False)
    generator = random.Random(0)
    positives = generator.sample([text for text in english if english[text]], REPORTED_EXAMPLE_COUNT)
    reported = {generator.choice(REPORTING_FRAMES).format(text): [] for text in positives}
    foreign = load_written_examples(multilingual=True)
    for language in FOREIGN_LANGUAGES:
        foreign |= _read_sentences(f"train-{language}.tsv")
    return {
        Part.WRITTEN: english | reported,
        Part.FOREIGN: foreign,
        Part.DEVELOPMENT: _read_sentences("dev-en.tsv"),
    }
