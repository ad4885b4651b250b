"""The scan: from a source of messages to its review queue."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from chatcore.detection.detector import Detector
from chatcore.errors import InputError
from chatcore.execution.processes import map_in_processes
from chatcore.execution.ray_cluster import map_on_ray, require_ray
from chatcore.options import PositiveInt, validate_option
from chatcore.readers.ages import MinorsSource, read_minors
from chatcore.readers.auxiliary_tables import RecordSource
from chatcore.readers.loaded_corpus import ReadCorpus
from chatcore.readers.verdicts import read_verdicts
from chatcore.text.languages import (
    aggregate_language_fractions,
    format_language_note,
    select_language_samples,
    sum_unsupported_fractions,
)
from chatcore.text.lexicon import Lexicon
from groomwatch.ranking.accounts import MAX_ACCOUNT_CONVERSATIONS, build_account_entries, group_by_account
from groomwatch.ranking.entry_builder import QueueEntryBuilder
from groomwatch.ranking.evidence import EvidenceScorer
from groomwatch.ranking.queue import AccountEntry, ConversationEntry, QueueUnit, ReviewQueue
from groomwatch.ranking.queue_order import Candidates, Ranking, rank_conversations
from groomwatch.ranking.sources import open_source
from groomwatch.ranking.statistics import EMPTY_STATISTICS
from groomwatch.ranking.weights import load_weights
from groomwatch.signals.finder import SignalFinder

AnyPath = str | PathLike[str]
EngineName = Literal["local", "ray"]


def scan_source(
    source: Any,
    read_options: Mapping[str, Any],
    detector: Detector | None,
    check_conversations: Callable[[Iterable[str]], None],
    model_name: str,
    /,
    *,
    minors: MinorsSource | None = None,
    by: QueueUnit = "conversation",
    top: int | None = None,
    verdicts: RecordSource | None = None,
    weights: AnyPath | None = None,
    lexicon: AnyPath | None = None,
    examples: AnyPath | None = None,
    encoder: AnyPath | None = None,
    signals: bool = True,
    show_text: bool = False,
    timelines: bool = False,
    engine: EngineName = "local",
    **unknown_options: Any,
) -> ReviewQueue:
    """Return the review queue of `source`. `Model.scan` documents the keyword arguments.

    `read_options` are passed to `read`. `check_conversations` receives the conversation ids, and raises an
    `InputError` to reject them.
    """
    if unknown_options:
        raise InputError(
            f"Unknown option {min(unknown_options)!r} for scan; see help(groomwatch.Model.scan)."
        )
    validate_option("by", by, QueueUnit)
    top = validate_option("top", top, PositiveInt | None)
    if use_ray := validate_option("engine", engine, EngineName) == "ray":
        require_ray()
    if examples is not None and not signals:
        raise InputError("--examples defines signals, so it cannot be combined with --no-signals.")
    current_verdicts = {} if verdicts is None else read_verdicts(verdicts)
    confirmed_accounts = frozenset(
        verdict.author for verdict in current_verdicts.values() if verdict.confirmed and verdict.author
    )
    custom_lexicon = None if lexicon is None else Lexicon.load(Path(lexicon))
    signal_finder = (
        SignalFinder(validate_option("encoder", encoder, str | None), _to_optional_path(examples))
        if signals
        else None
    )
    scorer = EvidenceScorer.from_lexicon(signal_finder, custom_lexicon)

    with open_source(source, read_options, in_partitions=use_ray) as loaded:
        stages = list(dict.fromkeys(indicator.stage for indicator in scorer.indicators))
        stage_weights = load_weights(_to_optional_path(weights), stages, scorer.signals)
        if isinstance(loaded, ReadCorpus):
            check_conversations(loaded.conversations)
            corpus = loaded if minors is None else loaded.with_minors(minors)
            candidates = Candidates(
                corpus,
                EMPTY_STATISTICS,
                len(corpus.conversations),
                select_language_samples(corpus),
                scorer.count_unsupported(corpus),
            )
        else:
            from groomwatch.ranking.partitioned.candidate_selection import CandidateSelector

            listed_minors = None if minors is None else read_minors(minors)
            executor = map_on_ray if use_ray else map_in_processes
            select_candidates = CandidateSelector(
                detector,
                scorer,
                stage_weights,
                list(current_verdicts),
                confirmed_accounts,
                listed_minors,
                by,
                top,
                executor,
                check_conversations,
            )
            candidates = select_candidates(loaded)
    statistics = replace(candidates.statistics, confirmed_accounts=confirmed_accounts)
    ranking = rank_conversations(
        candidates.corpus, detector, scorer, stage_weights, current_verdicts, top or 0, statistics
    )
    entries, queued_count, flagged_count = _build_entries(
        ranking, by, top, show_text=show_text, timelines=timelines
    )
    language_fractions = aggregate_language_fractions(candidates.language_samples)
    return ReviewQueue(
        entries=entries,
        by=by,
        conversations=candidates.conversation_count,
        queued=queued_count + candidates.omitted_queued_count,
        flagged=flagged_count,
        excluded=int(ranking.excluded.sum()),
        source=loaded.name,
        date=datetime.now().astimezone(),
        model=detector.info if detector else None,
        model_name=model_name,
        weights=ranking.weights,
        descriptions={signal.name: signal.description for signal in scorer.signals},
        unknown_language=sum_unsupported_fractions(language_fractions, scorer.languages),
        language_note=format_language_note(language_fractions, scorer.languages),
        unsupported_conversations=candidates.unsupported_count,
        show_text=show_text,
    )


def _build_entries(
    ranking: Ranking, by: QueueUnit, top: int | None, **entry_options: bool
) -> tuple[Sequence[ConversationEntry | AccountEntry], int, int]:
    """Return the entries to show, the number queued and the number flagged."""
    if by == "account":
        groups = group_by_account(ranking)
        queued_count = sum(group.queued for group in groups)
        flagged_count = sum(group.flagged for group in groups)
        groups = groups[: top or queued_count]
        indices = [
            index for group in groups for index in group.conversation_indices[:MAX_ACCOUNT_CONVERSATIONS]
        ]
        entry_builder = QueueEntryBuilder(ranking, indices, **entry_options)
        return build_account_entries(ranking, groups, entry_builder), queued_count, flagged_count
    queued_count, flagged_count = int(ranking.queued.sum()), int(ranking.flagged.sum())
    indices = ranking.order[: top or queued_count].tolist()
    entry_builder = QueueEntryBuilder(ranking, indices, **entry_options)
    entries = [entry_builder.build_entry(index, position) for position, index in enumerate(indices, 1)]
    return entries, queued_count, flagged_count


def _to_optional_path(path: AnyPath | None) -> Path | None:
    return None if path is None else Path(path)
