"""Real chat corpora, and the labels in `benchmarks/signal_labels/`, which hold positions and no text."""

import csv
import gzip
import json
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

LABEL_DIRECTORY = Path(__file__).parents[1] / "signal_labels"
TRAINING_CORPORA = ("chitchat-train", "avalon", "negotiation", "rooms", "photochat", "personachat")
UNCLEAR = "?"


class Message(NamedTuple):
    author: str
    text: str


class Label(NamedTuple):
    """The signals of `text.split()[start_word:end_word]` in a message. Lines count from 1."""

    conversation: str
    line: int
    start_word: int
    end_word: int
    round: int
    signals: tuple[str, ...] | None  # None if the sentence is unclear.


def read_labels(corpus_name: str) -> list[Label]:
    with (LABEL_DIRECTORY / f"{corpus_name}.tsv").open(encoding="utf-8", newline="") as file:
        _, *rows = csv.reader(file, delimiter="\t")
    return [
        Label(conversation, *map(int, numbers), None if signals == UNCLEAR else tuple(signals.split()))
        for conversation, *numbers, signals in rows
    ]


def read_conversations(corpus_name: str, directory: Path | None) -> dict[str, list[Message]]:
    """Read `<corpus_name>.jsonl.gz` in `directory`, or with None, the package `chitchat-dataset`."""
    if directory is None:
        from chitchat_dataset import Dataset

        dataset = Dataset()
        return {
            conversation: [
                Message(message["sender"], message["text"])
                for turn in dataset[conversation]["messages"]
                for message in turn
                if message["text"].strip()
            ]
            for conversation in (LABEL_DIRECTORY / f"{corpus_name}-conversations.txt").read_text().split()
        }
    conversations = defaultdict(list)
    with gzip.open(directory / f"{corpus_name}.jsonl.gz", "rt", encoding="utf-8") as file:
        for record in map(json.loads, file):
            conversations[record["conversation"]].append(Message(record["author"], record["text"]))
    return dict(conversations)
