"""One conversation's window scores and warning, as in the federated paper's Figure 5."""

from collections.abc import Sequence

import numpy as np

from chatcore.corpus.corpus import Corpus
from chatcore.corpus.warning_units import MIN_UNIT_MESSAGES, has_min_messages
from chatcore.detection.warning_rule import compute_warning_latencies
from chatcore.errors import InputError
from chatcore.evaluation.reports import Timeline
from chatcore.evaluation.runs import RunData


def check_timeline_ids(conversation_ids: Sequence[str], corpus: Corpus) -> None:
    """Raise `InputError` unless each id names a conversation of `corpus` that is scored for warnings."""
    for conversation_id in conversation_ids:
        if conversation_id not in corpus.conversations:
            raise InputError(f"The timeline's conversation {conversation_id!r} is not in the scored corpus.")
        if not has_min_messages(corpus.nonempty_messages.offsets)[
            corpus.conversations.index(conversation_id)
        ]:
            raise InputError(
                f"Conversation {conversation_id!r} has no timeline, because it has fewer than "
                f"{MIN_UNIT_MESSAGES} non-empty messages."
            )


def build_timeline(run: RunData, conversation_id: str) -> Timeline:
    """Return the timeline under the thresholds of the run, or of its fold, that scored the conversation."""
    scores, thresholds = next(
        (part.windows[conversation_id], part.info.thresholds)
        for part in run.parts
        if part.windows and conversation_id in part.windows
    )
    (latency,) = compute_warning_latencies(
        scores, np.array([0, len(scores)]), thresholds.window, thresholds.skepticism
    ).tolist()
    return Timeline(
        [None if np.isnan(score) else score for score in scores.tolist()],
        thresholds.window,
        thresholds.skepticism,
        latency or None,
    )
