"""Splits the reviewed conversations into folds, to measure a model on cases that it did not learn from."""

from collections import defaultdict
from collections.abc import Mapping

from chatcore.readers.verdicts import Verdict

FOLD_COUNT = 3


def split_into_folds(verdicts: Mapping[str, Verdict], min_confirmed: int, min_cleared: int) -> list[set[str]]:
    """Return disjoint sets of conversation ids to hold out. Each has at least one confirmed conversation.

    Conversations that are confirmed for the same author are held out together, since a model could recognize
    the author. A conversation is in no fold if holding it out would leave too few to train on.

    Args:
        verdicts: The verdicts, by conversation id.
        min_confirmed: The number of confirmed conversations that training needs.
        min_cleared: The number of cleared conversations that training needs.
    """
    confirmed_groups, cleared_groups = defaultdict[tuple[str, str], list[str]](list), []
    for id, verdict in sorted(verdicts.items()):
        if verdict.confirmed:
            confirmed_groups[("author", verdict.author) if verdict.author else ("id", id)].append(id)
        else:
            cleared_groups.append([id])
    confirmed_folds = _assign_groups(list(confirmed_groups.values()), min_confirmed)
    cleared_folds = _assign_groups(cleared_groups, min_cleared)
    return [
        confirmed | cleared
        for confirmed, cleared in zip(confirmed_folds, cleared_folds, strict=True)
        if confirmed
    ]


def _assign_groups(groups: list[list[str]], min_remaining_count: int) -> list[set[str]]:
    """Put each group, largest first, into the smallest fold, unless too few ids would remain outside it."""
    max_fold_size = sum(map(len, groups)) - min_remaining_count
    folds = [set[str]() for _ in range(FOLD_COUNT)]
    for group in sorted(groups, key=len, reverse=True):
        if len(fold := min(folds, key=len)) + len(group) <= max_fold_size:
            fold.update(group)
    return folds
