"""Selection of the conversations that can appear in the queue of a partitioned corpus.

Each partition is summarized independently, and the summaries are merged by user. They determine the
candidates, and the statistics that the other conversations contribute. Ranking the candidates in memory
then gives the queue of the whole corpus.
"""

import heapq
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chatcore.arrays import Floats
from chatcore.corpus.age_records import AgeRecords
from chatcore.corpus.corpus import Corpus
from chatcore.corpus.partitions import (
    Partition,
    PartitionedCorpus,
    build_age_table,
    encode_arrow_categories,
    to_string_array,
)
from chatcore.corpus.spool import ShuffleSpool, TableSpool
from chatcore.detection.detector import Detector
from chatcore.execution.processes import Executor
from chatcore.progress import create_progress_bar
from chatcore.readers import log_skipped
from chatcore.readers.loaded_corpus import NO_LISTED_USER_WARNING
from chatcore.readers.messages import ReadResult
from chatcore.text.languages import MAX_LANGUAGE_SAMPLES, LanguageSample
from groomwatch.ranking.accounts import MIN_REPEAT_COUNT
from groomwatch.ranking.evidence import EvidenceScorer, PrecomputedEvidence
from groomwatch.ranking.partitioned.summaries import AuthorRater, PartitionSummarizer, decode_matrix
from groomwatch.ranking.partitioned.summary_database import SummaryDatabase, open_summary_database
from groomwatch.ranking.queue import QueueUnit
from groomwatch.ranking.queue_order import Candidates, SortKey, rank_conversations
from groomwatch.ranking.statistics import CorpusStatistics, estimate_indicator_rates

_log = logging.getLogger(__name__)
_SELECT_CONVERSATIONS_OF_USERS = (
    "INSERT INTO selected SELECT conversation_index FROM speakers WHERE user_id IN"
)
_NOT_SELECTED = "conversation_index NOT IN (FROM selected)"
_QUEUE_ORDER = ", ".join([*(f"{column} DESC" for column in SortKey._fields), "conversation_index"])


@dataclass(frozen=True)
class CandidateSelector:
    """Selects the candidates of a partitioned corpus.

    Attributes:
        detector: The model, or None.
        scorer: Computes the indicator scores.
        weights: The weight of each stage.
        reviewed_ids: The ids of the conversations that have a verdict.
        confirmed_accounts: The users whom a reviewer named in a confirmed case.
        minors: Whether each user in the `minors` option is a minor, or None without that option.
        by: The unit of the queue's entries.
        top: The number of entries requested, or None for all that are queued.
        engine: Runs a function on each partition.
        check_conversations: Receives conversation ids, and raises an `InputError` to reject them.
    """

    detector: Detector | None
    scorer: EvidenceScorer
    weights: Mapping[str, float]
    reviewed_ids: Sequence[str]
    confirmed_accounts: frozenset[str]
    minors: Mapping[str, bool] | None
    by: QueueUnit
    top: int | None
    engine: Executor
    check_conversations: Callable[[Iterable[str]], None]

    @property
    def _indicators_can_queue(self) -> bool:
        return self.detector is None or bool(self.scorer.signals)

    def __call__(self, source: PartitionedCorpus) -> Candidates:
        with (
            open_summary_database() as database,
            closing(TableSpool()) as messages,
            closing(TableSpool()) as scored_messages,
        ):
            language_samples, message_count = self._summarize_partitions(
                source, database, messages, scored_messages
            )
            database.execute(
                "CREATE TABLE selected AS SELECT conversation_index FROM conversations"
                " SEMI JOIN reviewed USING (conversation)",
                reviewed=pa.table({"conversation": to_string_array(self.reviewed_ids)}),
            )
            statistics, omitted_queued_count = CorpusStatistics(), 0
            if self.detector is not None:
                self._select_by_model(self.detector, database, messages, source.size)
            rates = self._estimate_rates(database, message_count) if self._indicators_can_queue else None
            if rates is not None and len(scored_messages):
                omitted_queued_count = self._select_by_indicators(database, scored_messages, rates)
            if self.detector is not None and self.top:
                self._select_nearest(database)
            corpus = _read_selected(database, messages)
            if rates is not None:
                statistics = _read_statistics(database, corpus, rates)
            if self.detector is not None:
                statistics = replace(statistics, author_ratings=_read_ratings(database, corpus))
            (conversation_count,) = database.fetch_column("SELECT count(*) FROM conversations")
            unsupported_count = sum(database.fetch_column("FROM unsupported"))
            return Candidates(
                corpus,
                statistics,
                conversation_count,
                language_samples,
                unsupported_count,
                omitted_queued_count,
            )

    def _summarize_partitions(
        self,
        source: PartitionedCorpus,
        database: SummaryDatabase,
        messages: TableSpool,
        scored_messages: TableSpool,
    ) -> tuple[list[LanguageSample], int]:
        """Store each partition's summary. Return the language samples and the message count."""
        listed_ages = build_age_table(self.minors or {})
        skipped = Counter[str]()
        language_samples = list[LanguageSample]()
        message_count = 0
        for index, ages in enumerate(chain(source.age_tables, [listed_ages])):
            database.append_rows("ages", ages.append_column("source_index", [np.full(len(ages), index)]))
        has_listed_user = self.minors is None
        summarizer = PartitionSummarizer(self.detector, self.scorer if self._indicators_can_queue else None)
        with create_progress_bar("Scanning", total=source.message_count, unit="messages") as progress_bar:
            for summary in self.engine(summarizer, source.partitions):
                self.check_conversations(
                    name.as_py() for name in summary.tables["conversations"]["conversation"]
                )
                messages.append(summary.messages)
                if summary.scored_messages:
                    scored_messages.append(summary.scored_messages)
                for name, table in summary.tables.items():
                    database.append_rows(name, table)
                has_listed_user = has_listed_user or any(
                    pc.any(
                        pc.is_in(summary.messages[column].cast(pa.large_string()), listed_ages["person"])
                    ).as_py()
                    for column in ("author", "recipient")
                )
                skipped, message_count = skipped + summary.skipped, message_count + len(summary.messages)
                language_samples = heapq.nsmallest(
                    MAX_LANGUAGE_SAMPLES, language_samples + summary.language_samples
                )
                progress_bar.update(len(summary.messages))
        log_skipped(ReadResult(source.name, "", Corpus.from_columns([], [], []), skipped))
        if not has_listed_user:
            _log.warning(NO_LISTED_USER_WARNING)
        return language_samples, message_count

    def _estimate_rates(self, database: SummaryDatabase, message_count: int) -> Floats:
        user_counts = np.zeros(len(self.scorer.indicators), int)
        counts = database.execute(
            "SELECT indicator, count(DISTINCT user_id) AS user_count FROM firings GROUP BY indicator"
        )
        user_counts[counts["indicator"].to_numpy()] = counts["user_count"].to_numpy()
        return estimate_indicator_rates(self.scorer.indicators, user_counts, message_count)

    def _select_by_indicators(
        self, database: SummaryDatabase, scored_messages: TableSpool, rates: Floats
    ) -> int:
        """Select by priority, given the `rates` of all partitions. Return `omitted_queued_count`."""
        for table in scored_messages:
            database.append_rows("priorities", self._rank_partition(database, table, rates))
        if self.scorer.signals or self.top is None:  # Word lists queue too many to load for a count.
            database.execute("INSERT INTO selected SELECT conversation_index FROM priorities WHERE queued")
        if self.scorer.signals and self.by == "account":
            database.execute(
                f"{_SELECT_CONVERSATIONS_OF_USERS} (SELECT account FROM priorities"
                " GROUP BY account HAVING bool_or(attributed) OR sum(indicator_count) >= ?)",
                MIN_REPEAT_COUNT,
            )
        if self.detector is None:
            database.execute(
                "INSERT INTO selected SELECT conversation_index FROM priorities"
                f" WHERE {_NOT_SELECTED} AND priority > 0 ORDER BY {_QUEUE_ORDER} LIMIT ?",
                self.top or 0,
            )
        return database.fetch_column(f"SELECT count(*) FROM priorities WHERE queued AND {_NOT_SELECTED}")[0]

    def _rank_partition(self, database: SummaryDatabase, table: pa.Table, rates: Floats) -> pa.Table:
        partition = Partition.from_tables([table.drop_columns("scores")])
        corpus = _attach_ages(partition.corpus, database)
        evidence = self.scorer.build_evidence(corpus, decode_matrix(table["scores"]))
        source = PrecomputedEvidence(self.scorer.signals, evidence)
        statistics = replace(
            _read_statistics(database, corpus, rates), confirmed_accounts=self.confirmed_accounts
        )
        ranking = rank_conversations(corpus, None, source, self.weights, {}, statistics=statistics)
        return pa.table(
            {
                "conversation_index": partition.conversation_keys,
                **ranking.sort_key._asdict(),
                "account": to_string_array(corpus.authors).take(
                    pa.array(ranking.account, mask=ranking.account < 0)
                ),
                "attributed": ranking.attributed_author >= 0,
                "indicator_count": np.logical_or.reduceat(evidence.fired, corpus.offsets[:-1]).sum(axis=1),
            }
        )

    def _select_by_model(
        self, detector: Detector, database: SummaryDatabase, messages: TableSpool, partition_size: int
    ) -> None:
        database.execute(
            "INSERT INTO selected SELECT conversation_index FROM conversations WHERE is_candidate"
        )
        if detector.rates_whole_authors:
            self._rate_authors(detector, database, messages, partition_size)
            database.execute(
                f"{_SELECT_CONVERSATIONS_OF_USERS} (SELECT user_id FROM author_ratings WHERE is_flagged)"
            )
        else:  # The selected conversations are scored again together, since attribution depends on all.
            database.execute(
                "CREATE VIEW author_ratings AS SELECT user_id, max(score) AS score, [max(score)] AS ratings"
                " FROM speakers WHERE conversation_index NOT IN"
                " (SELECT conversation_index FROM conversations WHERE is_candidate) GROUP BY user_id"
            )
        if self.top or self.by == "account":
            self._score_candidate_authors(detector, database, _read_selected(database, messages))

    def _rate_authors(
        self, detector: Detector, database: SummaryDatabase, messages: TableSpool, partition_size: int
    ) -> None:
        with closing(ShuffleSpool()) as by_author:
            for table in messages:
                columns = {name: table[name] for name in ("chat", "line", "text")}
                columns["author"] = table["author"].cast(pa.large_string())
                by_author.add(columns, *encode_arrow_categories(table["author"]))
            for ratings in self.engine(AuthorRater(detector), by_author.partitions(partition_size)):
                database.append_rows("author_ratings", ratings)

    def _score_candidate_authors(
        self, detector: Detector, database: SummaryDatabase, candidates: Corpus
    ) -> None:
        """Score the authors of `candidates`. By account, select all conversations of attributed ones."""
        scores: Floats = np.zeros(0)
        is_attributed = np.zeros(0, bool)
        if len(candidates):
            verdicts = detector.score_authors(candidates, _read_ratings(database, candidates))
            scores = verdicts.scores
            is_attributed = np.isin(np.arange(len(candidates.authors)), verdicts.attributed_authors)
        database.append_rows(
            "candidate_authors",
            pa.table(
                {
                    "user_id": to_string_array(candidates.authors),
                    "score": scores,
                    "is_attributed": is_attributed,
                }
            ),
        )
        if self.by == "account":
            database.execute(
                f"{_SELECT_CONVERSATIONS_OF_USERS}"
                " (SELECT user_id FROM candidate_authors WHERE is_attributed)"
            )

    def _select_nearest(self, database: SummaryDatabase) -> None:
        """Select the `top` remaining conversations that are nearest to a flag."""
        database.execute(
            "INSERT INTO selected SELECT conversation_index FROM conversations"
            " JOIN speakers USING (conversation_index)"
            " LEFT JOIN candidate_authors USING (user_id) LEFT JOIN author_ratings USING (user_id)"
            f" WHERE {_NOT_SELECTED} GROUP BY conversation_index, max_window_score"
            " ORDER BY max(coalesce(candidate_authors.score, author_ratings.score)) + max_window_score DESC,"
            " conversation_index LIMIT ?",
            self.top,
        )


def _build_user_table(corpus: Corpus) -> pa.Table:
    return pa.table({"user_id": to_string_array([*corpus.authors, *set(corpus.recipient or ())])})


def _attach_ages(corpus: Corpus, database: SummaryDatabase) -> Corpus:
    ages = database.execute(
        "SELECT person, minor, time FROM ages SEMI JOIN users ON person = user_id ORDER BY source_index",
        users=_build_user_table(corpus),
    )
    return replace(corpus, is_minor=AgeRecords.from_records(zip(*ages.to_pydict().values(), strict=True)))


def _read_selected(database: SummaryDatabase, messages: TableSpool) -> Corpus:
    selected = database.execute("SELECT DISTINCT conversation_index FROM selected")
    conversation_indices = selected["conversation_index"].combine_chunks()
    rows = (
        table.take(pc.indices_nonzero(pc.is_in(table["chat"], conversation_indices))) for table in messages
    )
    return _attach_ages(Partition.from_tables(rows).corpus, database)


def _read_ratings(database: SummaryDatabase, corpus: Corpus) -> Floats | None:
    if not len(corpus):
        return None
    users = pa.table(
        {"user_id": to_string_array(corpus.authors), "author_index": np.arange(len(corpus.authors))}
    )
    ratings = database.execute(
        "SELECT coalesce(ratings::DOUBLE[], [0]) FROM users"
        " LEFT JOIN author_ratings USING (user_id) ORDER BY author_index",
        users=users,
    )
    return decode_matrix(ratings[0])


def _read_statistics(database: SummaryDatabase, corpus: Corpus, rates: Floats) -> CorpusStatistics:
    query = "SELECT user_id FROM stated_minors SEMI JOIN users USING (user_id)"
    return CorpusStatistics(rates, frozenset(database.fetch_column(query, users=_build_user_table(corpus))))
