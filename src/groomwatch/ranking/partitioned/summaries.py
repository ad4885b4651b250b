"""The summary of one partition: a row for each conversation, and for each speaker in it.

This code runs in worker processes, which have no access to the other partitions.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from chatcore.arrays import Bools, Floats
from chatcore.corpus.corpus import Corpus
from chatcore.corpus.partitions import Partition, encode_arrow_categories, to_string_array
from chatcore.detection.detector import Detector
from chatcore.pooled_model.speaker_attribution import Speakers
from chatcore.text.languages import LanguageSample, select_language_samples
from groomwatch.ranking.evidence import EvidenceScorer
from groomwatch.ranking.model_predictions import (
    compute_early_warnings,
    compute_max_window_scores,
    select_flagged_by_any_step,
)


@dataclass(frozen=True)
class PartitionSummary:
    """The result of `PartitionSummarizer`.

    Attributes:
        messages: The partition's messages, parsed and sorted.
        skipped: The number of skipped rows, by reason.
        language_samples: Text sampled for language identification.
        tables: The rows to append to each table of the `SummaryDatabase`.
        scored_messages: The conversations in which an indicator fires, with a `scores` column.
    """

    messages: pa.Table
    skipped: Counter[str]
    language_samples: list[LanguageSample]
    tables: dict[str, pa.Table]
    scored_messages: pa.Table | None = None


@dataclass(frozen=True)
class PartitionSummarizer:
    """A picklable job function that reads and summarizes one partition."""

    detector: Detector | None
    scorer: EvidenceScorer | None  # None if indicators cannot queue a conversation.

    def __call__(self, read_partition: Callable[[], Partition]) -> PartitionSummary:
        partition = read_partition()
        corpus, scored_messages = partition.corpus, None
        speakers = Speakers.from_messages(corpus.conversation, corpus.author)
        tables = {
            "conversations": {
                "conversation_index": partition.conversation_keys,
                "conversation": to_string_array(corpus.conversations),
            },
            "speakers": {
                "conversation_index": partition.conversation_keys[speakers.conversation],
                "user_id": to_string_array(corpus.authors).take(speakers.author),
            },
        }
        tables["unsupported"] = {"count": [self.scorer.count_unsupported(corpus) if self.scorer else 0]}
        if self.scorer is not None:
            evidence = self.scorer.get_evidence(corpus)
            rows, indicator_indices = np.nonzero(evidence.fired)
            tables["firings"] = {
                "user_id": to_string_array(corpus.authors).take(corpus.author[rows]),
                "indicator": indicator_indices,
            }
            tables["stated_minors"] = {"user_id": to_string_array(list(evidence.stated_minors))}
            has_fired = np.isin(np.arange(len(partition.conversation_keys)), corpus.conversation[rows])
            scores = _encode_matrix(evidence.scores[has_fired[corpus.conversation]])
            scored_messages = partition.select(has_fired).to_table().append_column("scores", scores)
        if self.detector is not None:
            scores, is_candidate, max_window_scores = _predict_partition(self.detector, corpus, speakers)
            tables["conversations"] |= {"is_candidate": is_candidate, "max_window_score": max_window_scores}
            tables["speakers"] |= {"score": scores}
        arrow_tables = {name: pa.table(columns) for name, columns in tables.items()}
        return PartitionSummary(
            partition.to_table(),
            partition.skipped,
            select_language_samples(corpus),
            arrow_tables,
            scored_messages,
        )


def _predict_partition(
    detector: Detector, corpus: Corpus, speakers: Speakers
) -> tuple[Floats, Bools, Floats]:
    """Return the speakers' scores, a mask of warned or attributed conversations, and their top windows."""
    scores: Floats = np.zeros(len(speakers))
    verdicts, is_attributed = None, np.zeros(len(corpus.conversations), bool)
    if not detector.rates_whole_authors:
        # Each speaker is scored as a separate author, so the conversations are independent.
        verdicts = detector.score_authors(
            replace(corpus, authors=[""] * len(speakers), author=speakers.speaker_indices)
        )
        scores, is_attributed = verdicts.scores, verdicts.attributed_authors >= 0
    windows, latencies = compute_early_warnings(detector, corpus, verdicts)
    return scores, is_attributed | (latencies > 0), compute_max_window_scores(corpus, windows)


@dataclass(frozen=True)
class AuthorRater:
    """A job function for a detector that rates whole authors. A job has all messages of its authors."""

    detector: Detector

    def __call__(self, pieces: dict[int, pa.Table]) -> pa.Table:
        table = pa.concat_tables(pieces.values()).sort_by([("chat", "ascending"), ("line", "ascending")])
        authors = encode_arrow_categories(table["author"])
        corpus = Corpus.from_codes(authors, authors, table["text"].to_pylist())
        verdicts = self.detector.score_authors(corpus)
        return pa.table(
            {
                "user_id": to_string_array(corpus.authors),
                "score": verdicts.scores,
                "ratings": _encode_matrix(verdicts.ratings),
                "is_flagged": select_flagged_by_any_step(verdicts),
            }
        )


def _encode_matrix(matrix: Floats) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])


def decode_matrix(lists: pa.ChunkedArray, column_count: int = -1) -> Floats:
    """Convert a column of equally long lists to a matrix, which inverts `_encode_matrix`."""
    return lists.combine_chunks().flatten().to_numpy().reshape(len(lists), column_count)
