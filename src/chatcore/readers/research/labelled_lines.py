"""Conversations whose lines are labelled as a target's or not, as in ChatCoder2 and PANC."""

from collections import Counter
from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

from chatcore.corpus.corpus import Labels, Origin
from chatcore.readers.messages import MessageBuffer, ReadResult
from chatcore.readers.sources import Source


class LabelledLine(NamedTuple):
    number: int
    author: str
    text: str
    time: str
    segment: int = 0
    is_target: bool = False


def build_labelled_result(
    source: Source,
    format: str,
    origin: Origin,
    conversations: Mapping[str, list[LabelledLine]],
    positive_ids: set[str],
    skipped: Counter[str],
) -> ReadResult:
    # Labels belong to authors, so a positive conversation with no known target would count as a negative.
    excluded_ids = {name for name in positive_ids if not any(line.is_target for line in conversations[name])}
    for name in excluded_ids:
        skipped["message of a predator's chat in which no author is the predator"] += len(conversations[name])
    targets = {
        name: {line.author for line in lines if line.is_target} for name, lines in conversations.items()
    }
    all_targets = frozenset().union(*targets.values())
    messages = MessageBuffer()
    messages.skipped = +skipped
    for name, lines in conversations.items():
        if not lines or name in excluded_ids:
            continue
        numbers, authors, texts, times, segments, _ = zip(*lines, strict=True)
        if any(first >= second for first, second in pairwise(numbers)):
            numbers = tuple(range(1, len(lines) + 1))
        # An author with a target's name in another conversation is a different user.
        author_ids = [
            f"{author} ({name})" if author in all_targets and author not in targets[name] else author
            for author in authors
        ]
        messages.add_conversation(source, name, author_ids, texts, times, numbers, segments)
    result = messages.finish(source, format, origin)
    result.labels, result.excluded_positives = lambda: Labels(all_targets), sorted(excluded_ids)
    return result
