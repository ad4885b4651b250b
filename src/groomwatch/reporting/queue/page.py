"""The queue as one HTML page, which runs no script and loads nothing."""

from collections import defaultdict

import numpy as np

from groomwatch.ranking.queue import AccountEntry, ConversationEntry, ReviewQueue, format_count
from groomwatch.templates import render_page

MAX_TIMELINE_POINTS = 400


def render_html(queue: ReviewQueue) -> str:
    """Render `queue` as a self-contained page."""
    return render_page(
        "reporting/queue/queue.html",
        queue=queue,
        ranks=_index_ranks_by_user(queue),
        build_timeline_path=_build_timeline_path,
        format_count=format_count,
    )


def _index_ranks_by_user(queue: ReviewQueue) -> dict[str, list[int]]:
    """Return the ranks of the entries in which each user appears."""
    ranks = defaultdict(list)
    for entry in queue:
        conversation_entries = entry.best if isinstance(entry, AccountEntry) else [entry]
        user_ids = {
            participant.id
            for conversation in conversation_entries
            for participant in conversation.participants
        }
        for user_id in user_ids.union(entry.contacts if isinstance(entry, AccountEntry) else ()):
            ranks[user_id].append(entry.rank)
    return ranks


def _build_timeline_path(entry: ConversationEntry) -> str:
    """Return an SVG step path in a 1,000 by 100 box. A long conversation is downsampled by its maxima."""
    if entry.timeline is None or not entry.timeline.values:
        return ""
    starts = np.unique(np.linspace(0, entry.messages, MAX_TIMELINE_POINTS, endpoint=False).astype(int))
    heights = np.rint(100 - 100 * np.maximum.reduceat(entry.timeline.values, starts)).astype(int)
    edges = np.rint(1000 * np.append(starts[1:], entry.messages) / entry.messages).astype(int)
    return "".join(f"V{y}H{x}" for x, y in zip(edges.tolist(), heights.tolist(), strict=True))
