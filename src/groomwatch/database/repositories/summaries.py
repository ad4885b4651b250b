"""Summaries of long conversations. A summary selects the messages that ranking needs."""

from collections.abc import Iterable, Mapping

import msgspec
from sqlalchemy import Connection, select

from groomwatch.database.schema import conversation_summaries
from groomwatch.database.statements import delete_in, select_in, upsert_rows

_KEY = conversation_summaries.c.conversation_key


class ModelResult(msgspec.Struct, array_like=True):
    """How a conversation ranked when the model last scored all of its messages.

    An author is stored as the key of their first message. A key of -1 stands for none.

    Attributes:
        message_count: `ConversationState.message_count` at that time.
        events: What its excerpt showed at that time. Any other event invalidates this result.
        flagged: `Ranking.flagged`.
        queued: `Ranking.queued`.
        excluded: `Ranking.excluded`.
        reopened: `Ranking.reopened`.
        nearness: `SortKey.nearness`.
        account_key: `Ranking.account`.
        attributed_key: `Ranking.attributed_author`.
        score: `ModelPredictions.scores`.
        author_flagged: `ModelPredictions.author_flagged`.
        shortlisted: `ModelPredictions.shortlisted`.
        model_author_key: The author to whom the model attributes it.
        latency: `ModelPredictions.latencies`.
        warning_key: The message that raised the warning. It stays in the excerpt.
        top_keys: The model's top lines, overall and of the attributed author. They stay in the excerpt.
    """

    message_count: int
    events: frozenset[str]
    flagged: bool
    queued: bool
    excluded: bool
    reopened: bool
    nearness: float
    account_key: int
    attributed_key: int
    score: float
    author_flagged: bool
    shortlisted: bool
    model_author_key: int
    latency: int
    warning_key: int
    top_keys: list[int]


class Summary(msgspec.Struct, array_like=True):
    """Defines a conversation's excerpt: `message_keys`, and every message from `tail_line` on.

    Attributes:
        message_keys: The selected messages before `tail_line`.
        omitted_counts: How many of each author's non-empty messages are not in the excerpt, by the key of
            their first message.
        tail_line: The line number of the first recent message.
        reorder_count: `TranscriptEnd.reorder_count` before the messages were read.
        reviewed_count: The number of messages that the conversation's verdict covers, or None without one.
        last_reviewed_key: The key of the last of those to arrive, or -1.
        model_result: None without a model.
    """

    message_keys: list[int]
    omitted_counts: dict[int, int]
    tail_line: int
    reorder_count: int
    reviewed_count: int | None
    last_reviewed_key: int
    model_result: ModelResult | None = None


def load_summaries(connection: Connection, conversation_keys: Iterable[int]) -> dict[int, Summary]:
    rows = select_in(connection, select(conversation_summaries), _KEY, conversation_keys)
    return {key: msgspec.msgpack.decode(summary, type=Summary) for key, summary in rows}


def save_summaries(connection: Connection, summaries: Mapping[int, Summary]) -> None:
    rows = [{"conversation_key": key, "summary": msgspec.msgpack.encode(summaries[key])} for key in summaries]
    upsert_rows(connection, conversation_summaries, rows)


def delete_summaries(connection: Connection, conversation_keys: Iterable[int]) -> None:
    delete_in(connection, _KEY, conversation_keys)


def delete_all_summaries(connection: Connection) -> None:
    connection.execute(conversation_summaries.delete())
