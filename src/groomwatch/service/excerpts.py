"""Ranks a long conversation from an excerpt, so that a new message's cost does not grow with its length.

The priority depends only on the participants, and on the highest score for each author, recipient and
indicator, before and after the verdict. An excerpt has one message for each of those, and the most recent
messages. Without a model it therefore ranks exactly as the whole conversation does.

A model's result depends on every message. It is kept until the excerpt shows a new event, such as a warning,
or the conversation has grown by `MAX_GROWTH_FACTOR`, which makes its amortized cost constant.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from chatcore.arrays import Bools, Ints
from chatcore.corpus.corpus import encode_categories
from chatcore.readers.verdicts import Verdict
from chatcore.streaming.conversation_state import ConversationState
from groomwatch.database.repositories import conversations, summaries, verdicts
from groomwatch.database.repositories.conversations import ConversationVersion
from groomwatch.database.repositories.summaries import ModelResult, Summary
from groomwatch.database.store import Connection
from groomwatch.ranking.evidence import Evidence
from groomwatch.ranking.queue import ConversationEntry
from groomwatch.ranking.queue_order import Ranking
from groomwatch.ranking.standing import NEAR_MISS_THRESHOLD
from groomwatch.service.model_results import apply_model_results, build_model_result, find_first_key
from groomwatch.service.signal_scoring import StoredConversations, StoredMessageScorer
from groomwatch.service.transcripts import MAX_SHALLOW_REORDER

MIN_SUMMARIZED_MESSAGES = 300
MAX_GROWTH_FACTOR = 1.25
_TAIL_LENGTH = MAX_SHALLOW_REORDER + 20  # Scoring a late message needs the messages before it.


class Summarizer:
    """Ranks one batch, reading excerpts where it can. The caller then stores `changed_summaries`."""

    def __init__(self, scorer: StoredMessageScorer, versions: Sequence[ConversationVersion]) -> None:
        self._scorer, self._keys = scorer, [version.key for version in versions]
        self._states = {
            version.key: state
            for version in versions
            if (state := conversations.decode_state(version)).message_count >= MIN_SUMMARIZED_MESSAGES
        }
        with scorer.store.connect() as connection:
            self._reviewed_counts = _get_reviewed_counts(connection, self._states)
            self._summaries = {
                key: summary
                for key, summary in summaries.load_summaries(connection, self._states).items()
                if _is_current(summary, self._states[key], self._reviewed_counts.get(key))
            }
        self.changed_summaries: dict[int, Summary] = {}

    def rank_batch(
        self, compute_ranking: Callable[[StoredConversations], Ranking]
    ) -> tuple[StoredConversations, Ranking | None]:
        """Return the loaded conversations and their ranking, which is None if they have no messages."""
        new_events: dict[int, frozenset[str]] = {}
        while (stored := self._scorer.load_conversations(self._keys, self._summaries)).keys:
            ranking = compute_ranking(stored)
            if not (events_by_key := self._find_new_events(stored, ranking)):
                self._update_summaries(stored, ranking, new_events)
                return stored, apply_model_results(stored, ranking)
            new_events |= events_by_key
            self._summaries = {key: each for key, each in self._summaries.items() if key not in new_events}
        return stored, None

    def _find_new_events(self, stored: StoredConversations, ranking: Ranking) -> dict[int, frozenset[str]]:
        """Return the events of each excerpt that has one which its `ModelResult` lacks."""
        return {
            key: events
            for index, key in enumerate(stored.keys)
            if (summary := stored.summaries.get(key))
            and summary.model_result
            and not (events := self._list_events(stored, ranking, index)) <= summary.model_result.events
        }

    def _list_events(self, stored: StoredConversations, ranking: Ranking, index: int) -> frozenset[str]:
        author_key = find_first_key(stored, index, ranking.assessment.attributed_author[index])
        conditions = {
            "warned": self._states[stored.keys[index]].is_warned,
            "flagged": ranking.flagged[index],
            "queued": ranking.queued[index],
            "queued by signals": ranking.queued_by_signals[index],
            "reopened": ranking.reopened[index],
            f"attributed to the author of message {author_key}": author_key >= 0,
        }
        return frozenset(event for event, holds in conditions.items() if holds)

    def _update_summaries(
        self, stored: StoredConversations, ranking: Ranking, excerpt_events: Mapping[int, frozenset[str]]
    ) -> None:
        is_long = np.array([key in self._states for key in stored.keys])
        if not is_long.any():
            return
        evidence = stored.get_evidence(stored.corpus, is_long)  # A model may have needed no scores.
        for index in np.flatnonzero(is_long).tolist():
            key = stored.keys[index]
            previous = stored.summaries.get(key)
            model_result = previous.model_result if previous else None
            if ranking.predictions and model_result is None:
                model_result = build_model_result(
                    stored,
                    ranking,
                    ranking.predictions,
                    index,
                    message_count=self._states[key].message_count,
                    events=self._list_events(stored, ranking, index).union(excerpt_events.get(key, ())),
                )
            self.changed_summaries[key] = self._build_summary(stored, evidence, index, model_result)

    def _build_summary(
        self, stored: StoredConversations, evidence: Evidence, index: int, model_result: ModelResult | None
    ) -> Summary:
        """Summarize the conversation at `index`, which may itself be an excerpt."""
        corpus, key = stored.corpus, stored.keys[index]
        start, end = corpus.offsets[index : index + 2].tolist()
        tail_line = int(corpus.line[max(end - _TAIL_LENGTH, start)])
        reviewed_count, last_reviewed_key = self._reviewed_counts.get(key), -1
        if previous := stored.summaries.get(key):
            reviewed_count, last_reviewed_key = previous.reviewed_count, previous.last_reviewed_key
        elif reviewed_count:
            arrival_keys = np.sort(stored.message_keys[evidence.get_nonempty_rows(index)])
            last_reviewed_key = (
                int(arrival_keys[reviewed_count - 1]) if reviewed_count <= len(arrival_keys) else -1
            )
        rows = start + np.flatnonzero(corpus.line[start:end] < tail_line)
        selected_rows = _select_rows(evidence, rows, stored.message_keys[rows] > last_reviewed_key)
        if model_result:
            is_kept = np.isin(stored.message_keys[rows], [model_result.warning_key, *model_result.top_keys])
            selected_rows = np.union1d(selected_rows, rows[is_kept])
        dropped_rows = np.setdiff1d(rows[corpus.is_nonempty[rows]], selected_rows)
        authors, first_indices = np.unique(corpus.author[rows], return_index=True)
        dropped_counts = np.bincount(corpus.author[dropped_rows], minlength=len(corpus.authors))[authors]
        omitted_counts = Counter(previous.omitted_counts if previous else {})
        omitted_counts.update(
            dict(zip(stored.message_keys[rows[first_indices]].tolist(), dropped_counts.tolist(), strict=True))
        )
        return Summary(
            stored.message_keys[selected_rows].tolist(),
            dict(+omitted_counts),
            tail_line,
            _get_reorder_count(self._states[key]),
            reviewed_count,
            last_reviewed_key,
            model_result,
        )


def load_current_summaries(connection: Connection, keys: Iterable[int]) -> dict[int, Summary]:
    """Return the summaries that still represent their conversations, by key."""
    stored_summaries = summaries.load_summaries(connection, keys)
    reviewed_counts = _get_reviewed_counts(connection, stored_summaries)
    return {
        record.key: stored_summaries[record.key]
        for record in conversations.load_by_keys(connection, stored_summaries)
        if _is_current(stored_summaries[record.key], record.state, reviewed_counts.get(record.key))
    }


def _is_current(summary: Summary, state: ConversationState, reviewed_count: int | None) -> bool:
    result = summary.model_result
    return (
        summary.reorder_count == _get_reorder_count(state)
        and summary.reviewed_count == reviewed_count
        and (result is None or state.message_count < MAX_GROWTH_FACTOR * result.message_count)
    )


def add_omitted_counts(
    stored: StoredConversations, index: int, entry: ConversationEntry
) -> ConversationEntry:
    """Return the entry of the conversation at `index`, also counting the messages that its excerpt omits."""
    if (summary := stored.summaries.get(stored.keys[index])) is None:
        return entry
    corpus, counts = stored.corpus, Counter[str]()
    for row in range(*corpus.offsets[index : index + 2]):
        counts[corpus.authors[corpus.author[row]]] += summary.omitted_counts.get(
            int(stored.message_keys[row]), 0
        )
    participants = tuple(
        replace(each, messages=each.messages + counts[each.id]) for each in entry.participants
    )
    return replace(entry, messages=entry.messages + counts.total(), participants=participants)


def translate_verdicts(stored: StoredConversations, current: Mapping[str, Verdict]) -> dict[str, Verdict]:
    """Return the `current` verdicts, where those on excerpts count only the messages in the excerpt."""
    corpus, translated = stored.corpus, dict(current)
    for index, (key, id) in enumerate(zip(stored.keys, corpus.conversations, strict=True)):
        if key in stored.summaries and id in current:
            rows = slice(*corpus.offsets[index : index + 2])
            is_reviewed = stored.message_keys[rows] <= stored.summaries[key].last_reviewed_key
            translated[id] = current[id]._replace(messages=int(is_reviewed[corpus.is_nonempty[rows]].sum()))
    return translated


def _select_rows(evidence: Evidence, rows: Ints, is_new: Bools) -> Ints:
    """Select from `rows` each participant's first message, and the messages with the highest scores."""
    corpus = evidence.corpus
    recipients = np.zeros(len(rows), int)
    if corpus.recipient is not None:
        recipients = encode_categories(corpus.recipient[row] for row in rows.tolist())[1]
    selected = [np.unique(codes, return_index=True)[1] for codes in (corpus.author[rows], recipients)]
    indexes, columns = np.nonzero(evidence.scores[rows] >= NEAR_MISS_THRESHOLD)
    order = np.argsort(-evidence.scores[rows[indexes], columns], kind="stable")
    indexes, columns = indexes[order], columns[order]
    # A near miss counts only as an author's highest score. A firing also counts by recipient and verdict.
    groups = np.column_stack([corpus.author[rows[indexes]], columns, recipients[indexes], is_new[indexes]])
    has_fired = evidence.fired[rows[indexes], columns]
    selected.append(indexes[np.unique(groups[:, :2], axis=0, return_index=True)[1]])
    selected.append(indexes[has_fired][np.unique(groups[has_fired], axis=0, return_index=True)[1]])
    return rows[np.unique(np.concatenate(selected))]


def _get_reviewed_counts(connection: Connection, keys: Iterable[int]) -> dict[int, int | None]:
    """Return the number of messages that each reviewed conversation's verdict covers, by key."""
    ids_by_key = conversations.get_ids_by_key(connection, keys)
    current = verdicts.get_current_verdicts(connection, list(ids_by_key.values()))
    return {key: current[id].messages for key, id in ids_by_key.items() if id in current}


def _get_reorder_count(state: ConversationState) -> int:
    return state.transcript_end.reorder_count if state.transcript_end else 0
