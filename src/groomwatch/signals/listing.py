"""The messages on which a signal fires, as records, a table and JSONL."""

import json
from typing import Any

import numpy as np

from chatcore.corpus.corpus import Corpus
from chatcore.text.languages import estimate_language_fractions, format_language_note
from groomwatch.signals.finder import SIGNAL_THRESHOLD, SignalFinder
from groomwatch.terminal_tables import format_table

Firing = dict[str, Any]

_MAX_COLUMN_WIDTH = 40  # A longer cell does not widen its column.


def list_firings(corpus: Corpus, finder: SignalFinder, *, show_text: bool = False) -> list[Firing]:
    scores, firings = finder.score_messages(corpus), []
    for row in np.flatnonzero((scores >= SIGNAL_THRESHOLD).any(axis=1)).tolist():
        signal_scores = zip(finder.signals, scores[row].tolist(), strict=True)
        firing = {
            "conversation": corpus.conversations[corpus.conversation[row]],
            "line": int(corpus.line[row]),
            "author": corpus.authors[corpus.author[row]],
            "signals": {
                signal.name: round(score, 2) for signal, score in signal_scores if score >= SIGNAL_THRESHOLD
            },
        }
        if corpus.message_id is not None:
            firing["id"] = corpus.message_id[row] or None
        if show_text:
            firing["text"] = corpus.text[row]
        firings.append(firing)
    return firings


def format_jsonl(firings: list[Firing]) -> str:
    """Return ASCII only, so that no character can act on a terminal."""
    return "".join(json.dumps(firing) + "\n" for firing in firings)


def format_firings_table(firings: list[Firing]) -> str:
    if not firings:
        return ""
    rows = []
    for firing in firings:
        signals = ", ".join(f"{name} {score:.2f}" for name, score in firing["signals"].items())
        rows.append([str(cell or "-") for cell in (firing | {"signals": signals}).values()])
    return (
        "\n".join(
            format_table(
                [name.title() for name in firings[0]], rows, max_column_width=_MAX_COLUMN_WIDTH, rule=False
            )
        )
        + "\n"
    )


def format_summary(corpus: Corpus, finder: SignalFinder, firings: list[Firing]) -> str:
    return (
        f"A signal fires on {len(firings):,} of {len(corpus):,} messages. Harmless chat shows signals too. "
        + format_language_note(estimate_language_fractions(corpus), finder.languages)
    ).rstrip()
