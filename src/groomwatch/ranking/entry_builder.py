"""Construction of a ranked conversation's queue entry."""

from collections.abc import Sequence

import numpy as np

from chatcore.arrays import Floats, Ints
from chatcore.text.languages import find_unsupported_languages
from groomwatch.ranking.explanations import explain_conversation, get_reasons
from groomwatch.ranking.priority import get_participant_ids, has_age_conflict
from groomwatch.ranking.queue import ConversationEntry, EntryLine, Participant, Timeline
from groomwatch.ranking.queue_order import Ranking

MAX_MODEL_LINES = 3  # The model's top lines, shown in addition to one line per indicator.


class QueueEntryBuilder:
    """Builds the queue entries of some conversations of a ranking.

    Args:
        ranking: The result of `rank_conversations`.
        conversation_indices: The conversations for which entries will be requested.
        show_text: Whether entries include message text and a transcript.
        timelines: Whether entries include a timeline.
    """

    def __init__(
        self, ranking: Ranking, conversation_indices: Sequence[int], *, show_text: bool, timelines: bool
    ) -> None:
        self._ranking, self._show_text, self._timelines = ranking, show_text, timelines
        self._evidence, self._corpus = ranking.evidence, ranking.evidence.corpus
        self._window_scores: Floats = np.zeros(0)
        is_described = np.isin(np.arange(len(ranking.queued)), conversation_indices)
        if timelines and ranking.predictions:
            self._window_scores = ranking.predictions.compute_timelines(is_described)
        languages = find_unsupported_languages(self._corpus.select(is_described), self._evidence.languages)
        self._unsupported_languages = dict(zip(np.flatnonzero(is_described).tolist(), languages, strict=True))

    def build_entry(self, conversation_index: int, rank: int) -> ConversationEntry:
        """Build the entry of a conversation, with `rank` as its position in the queue."""
        ranking, corpus, predictions = self._ranking, self._corpus, self._ranking.predictions
        rows, author = (
            self._evidence.get_nonempty_rows(conversation_index),
            ranking.named_author[conversation_index],
        )
        latency = int(predictions.latencies[conversation_index]) if predictions else 0
        warning_row = predictions.warning_rows[conversation_index] if predictions else -1
        return ConversationEntry(
            rank=rank,
            conversation=corpus.conversations[conversation_index],
            author=corpus.authors[author] if author >= 0 else None,
            flagged=bool(ranking.flagged[conversation_index]),
            reasons=get_reasons(ranking, conversation_index),
            why=explain_conversation(ranking, conversation_index),
            priority=float(f"{ranking.assessment.priority[conversation_index]:.4g}"),
            score=float(predictions.scores[conversation_index]) if predictions else None,
            warning_message=latency or None,
            warning_line=int(corpus.line[warning_row]) if warning_row >= 0 else None,
            messages=len(rows),
            stages=self._get_stages(rows),
            signals=self._evidence.get_fired_signal_names(rows),
            participants=self._build_participants(conversation_index, rows),
            first_time=_get_optional_value(corpus.time, corpus.offsets[conversation_index]),
            last_time=_get_optional_value(corpus.time, corpus.offsets[conversation_index + 1] - 1),
            reopened=bool(ranking.reopened[conversation_index]),
            unsupported_language=self._unsupported_languages[conversation_index],
            lines=tuple(map(self._build_line, self._select_evidence_rows(conversation_index, rows, author))),
            timeline=self._build_timeline(conversation_index, rows) if self._timelines else None,
            transcript=tuple(map(self._build_line, rows.tolist())) if self._show_text else (),
        )

    def _get_stages(self, rows: Ints | list[int]) -> tuple[str, ...]:
        fired_stages = {indicator.stage for indicator in self._evidence.get_fired_indicators(rows)}
        return tuple(stage for stage in self._ranking.weights if stage in fired_stages)

    def _build_participants(self, conversation_index: int, rows: Ints) -> tuple[Participant, ...]:
        corpus, minors = self._corpus, self._ranking.assessment.minors
        rows_by_user: dict[str, list[int]] = {
            user_id: [] for user_id in get_participant_ids(corpus, conversation_index)
        }
        for row, author in zip(rows.tolist(), corpus.author[rows].tolist(), strict=True):
            rows_by_user[corpus.authors[author]].append(row)
        return tuple(
            Participant(
                user_id,
                minors.get(user_id),
                len(author_rows),
                self._evidence.get_fired_signal_names(author_rows),
                has_age_conflict(self._evidence, user_id),
            )
            for user_id, author_rows in rows_by_user.items()
        )

    def _select_evidence_rows(self, conversation_index: int, rows: Ints, author: int) -> list[int]:
        """Return each author's highest-scoring row for each indicator, and the model's top rows."""
        message_authors, predictions = self._corpus.author, self._ranking.predictions
        highest_scoring_rows = self._evidence.get_highest_scoring_rows(conversation_index)
        model_rows = []
        if predictions:
            author_rows = rows[message_authors[rows] == author] if author >= 0 else rows
            order = np.argsort(-predictions.verdicts.line_scores[author_rows], kind="stable")
            model_rows = author_rows[order[:MAX_MODEL_LINES]].tolist()
        return sorted({*highest_scoring_rows.values(), *model_rows})

    def _build_line(self, row: int) -> EntryLine:
        corpus, predictions = self._corpus, self._ranking.predictions
        has_fired = self._evidence.any_fired[row]
        return EntryLine(
            line=int(corpus.line[row]),
            author=corpus.authors[corpus.author[row]],
            score=float(predictions.verdicts.line_scores[row]) if predictions else None,
            stages=self._get_stages([row]) if has_fired else (),
            signals=self._evidence.get_fired_signal_names([row]) if has_fired else (),
            id=_get_optional_value(corpus.message_id, row),
            time=_get_optional_value(corpus.time, row),
            text=corpus.text[row] if self._show_text else None,
        )

    def _build_timeline(self, conversation_index: int, rows: Ints) -> Timeline:
        marks: dict[int, tuple[str, ...]] = {}
        fired_stages: set[str] = set()
        for index in np.flatnonzero(self._evidence.any_fired[rows]).tolist():
            if new_stages := tuple(
                stage for stage in self._get_stages([rows[index]]) if stage not in fired_stages
            ):
                marks[index + 1] = new_stages
                fired_stages.update(new_stages)
        start, end = self._corpus.nonempty_messages.offsets[conversation_index : conversation_index + 2]
        return Timeline(self._window_scores[start:end].tolist(), marks)


def _get_optional_value(column: Sequence[str] | None, row: int) -> str | None:
    return None if column is None else column[row] or None
