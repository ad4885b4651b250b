"""Precision and recall of the signals on labelled real chat, counted per message and signal."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from chatcore.corpus.corpus import Corpus
from groomwatch.signals.finder import SIGNAL_THRESHOLD, SignalFinder

from .corpora import Label, Message

Firing = tuple[str, int, str]  # Conversation, line and signal.


def find_firings(finder: SignalFinder, conversations: dict[str, list[Message]]) -> set[Firing]:
    """Return the firings of the learned signals."""
    rows = [(name, *message) for name, messages in conversations.items() for message in messages]
    positions = [
        (name, line) for name, messages in conversations.items() for line in range(1, len(messages) + 1)
    ]
    scores = finder.score_messages(Corpus.from_columns(*zip(*rows, strict=True)))[:, :-1]
    return {
        (*positions[row], finder.signals[column].name)
        for row, column in np.argwhere(scores >= SIGNAL_THRESHOLD)
    }


def collect_positives(labels: Sequence[Label]) -> set[Firing]:
    return {(label.conversation, label.line, signal) for label in labels for signal in label.signals or ()}


def format_report(firings: set[Firing], labels: Sequence[Label]) -> str:
    """Return a table of outcomes. A firing on an unlabelled message counts as wrong."""
    positives = collect_positives(labels)
    unclear_messages = {label[:2] for label in labels if label.signals is None}
    unclear = {firing for firing in firings - positives if firing[:2] in unclear_messages}
    right, wrong = firings & positives, firings - positives - unclear
    outcomes = {"right": right, "wrong": wrong, "unclear": unclear, "missed": positives - firings}
    counts = {outcome: Counter(firing[2] for firing in each) for outcome, each in outcomes.items()}
    lines = [" " * 16 + "".join(f"{outcome:>9}" for outcome in outcomes)]
    for signal in sorted({firing[2] for firing in firings | positives}):
        lines.append(f"{signal:16}" + "".join(f"{count[signal]:9}" for count in counts.values()))
    labelled_messages = {label[:2] for label in labels}
    lines += [
        f"{'all':16}" + "".join(f"{len(each):9}" for each in outcomes.values()),
        f"Precision {len(right) / max(len(right | wrong), 1):.3f}, "
        f"or {len(right) / max(len(firings), 1):.3f} if unclear firings are wrong.",
        f"Unlabelled firings: {sum(firing[:2] not in labelled_messages for firing in firings)}.",
        f"Recall {len(right) / len(positives):.3f} of {len(positives)} labelled signals.",
    ]
    if earlier := collect_positives([label for label in labels if label.round == 0]):
        lines.append(f"Recall {len(firings & earlier) / len(earlier):.3f} of the {len(earlier)} of round 0.")
    return "\n".join(lines)
