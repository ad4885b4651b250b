"""Match a chat export to a known conversation, and keep its display names apart from other users' ids.

A file name or a display name identifies nothing outside its own export, so shared messages are used.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from itertools import chain, count

from chatcore.readers.derived_ids import FileMessage, derive_ids

MIN_OVERLAP_AGREEMENT = 0.9  # The remainder allows for messages that were deleted between two exports.
_NUMBER_SUFFIX = re.compile(r" \(\d+\)$")


def reserve_unique_name(name: str, used_names: set[str]) -> str:
    """Return `name`, or `name (2)`, `name (3)` and so on if it is used. Add the result to `used_names`."""
    candidates = chain([name], (f"{name} ({number})" for number in count(2)))
    unique_name = next(candidate for candidate in candidates if candidate not in used_names)
    used_names.add(unique_name)
    return unique_name


def remove_number_suffix(name: str) -> str:
    """Return `name` without the suffix that `reserve_unique_name` may have added."""
    return _NUMBER_SUFFIX.sub("", name)


def match_display_names(display_names: Collection[str], known_authors: Iterable[str]) -> dict[str, str]:
    """Map each display name to the author of one known conversation whose id was made from it."""
    authors = sorted(set(known_authors))
    suffixed = {remove_number_suffix(author): author for author in authors if author not in display_names}
    matches = suffixed | {author: author for author in authors}
    return {name: matches[name] for name in display_names if name in matches}


def is_same_conversation(name: str, known: Sequence[FileMessage], exported: Sequence[FileMessage]) -> bool:
    """Return whether two message sequences overlap, and agree wherever they do.

    Args:
        name: The id of the known conversation.
        known: Its messages, in order.
        exported: The export's messages, in order, with authors renamed by `match_display_names`.
    """
    exported_indexes = {
        (id, message.author, message.time): index
        for index, (id, message) in enumerate(zip(derive_ids(name, exported), exported, strict=True))
    }
    shared = [
        (index, exported_indexes[key])
        for index, message in enumerate(known)
        if (key := (message.id, message.author, message.time)) in exported_indexes
    ]
    if not shared:
        return False
    first, last = shared[0], shared[-1]
    trailing_count = min(len(known) - last[0], len(exported) - last[1])
    overlap_count = min(first) + last[0] - first[0] + trailing_count
    # One user may send the same lines to several others within a minute.
    known_authors, exported_authors = (
        {message.author for message in messages} for messages in (known, exported)
    )
    has_same_participants = (
        known_authors <= exported_authors
        or exported_authors <= known_authors
        or len({known[index].author for index, _ in shared}) > 1
    )
    return has_same_participants and len(shared) >= MIN_OVERLAP_AGREEMENT * overlap_count
