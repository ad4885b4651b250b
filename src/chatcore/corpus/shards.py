"""Distribute a corpus over the nodes of a federation."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from chatcore.corpus.corpus import Corpus, Labels
from chatcore.corpus.devices import DeviceAssignment, log_public_fraction
from chatcore.corpus.writers import write_jsonl
from chatcore.errors import InputError

CONVERSATIONS_FILE = "chats.jsonl"
AUTHORS_FILE = "authors.txt"
PUBLIC_DIRECTORY = "public"


def iter_shards(
    corpus: Corpus, labels: Labels, node_count: int, public_fraction: float | None, seed: int
) -> Iterator[tuple[str, Corpus]]:
    """Yield each shard's directory name and conversations. The public shard is first, and on no node.

    Devices are assigned by hash, so a node of a small corpus may get no conversations.
    """
    devices, is_public = DeviceAssignment.from_corpus(corpus), np.zeros(len(corpus.conversations), bool)
    if public_fraction is not None:
        log_public_fraction(is_public := devices.select_public_conversations(public_fraction, seed))
        yield PUBLIC_DIRECTORY, corpus.select(is_public)
    if (device_count := len(devices.select(~is_public))) < node_count:
        raise InputError(
            f"The corpus has {device_count:,} users' devices, which is too few for {node_count:,} nodes."
        )
    node_indexes = devices.assign_nodes(node_count, seed)
    for node in range(node_count):
        yield f"node-{node:03}", corpus.select(~is_public & (node_indexes == node))


def write_shard(directory: Path, corpus: Corpus, labels: Labels) -> None:
    """Write the conversations with their own labels, as a list of authors where that is equivalent.

    An author who is marked in only some of their conversations needs a label column instead.
    """
    directory.mkdir()
    isolated = labels.isolate_conversations()
    shard_labels = isolated.restrict_to(corpus)
    if (isolated.mark_target_messages(corpus) != shard_labels.mark_target_messages(corpus)).any():
        write_jsonl(directory / CONVERSATIONS_FILE, corpus, isolated)
        return
    write_jsonl(directory / CONVERSATIONS_FILE, corpus)
    targets = sorted(shard_labels.authors)
    (directory / AUTHORS_FILE).write_text("".join(f"{author}\n" for author in targets), encoding="utf-8")
