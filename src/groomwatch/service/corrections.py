"""Adapts the signals to a team's corrections.

The adapted signals exist in memory only. They are rebuilt from the corrected messages at startup, and after
an erasure or expiry, so nothing that was learned from a message outlives it.
"""

import threading
from collections.abc import Collection
from dataclasses import replace

from chatcore.errors import InputError
from groomwatch.database.repositories import audit_log, corrections, settings
from groomwatch.database.repositories.corrections import CorrectionRecord
from groomwatch.database.store import Connection, Store
from groomwatch.ranking.evidence import EvidenceScorer
from groomwatch.service.ranking_worker import RankingWorker
from groomwatch.signals.ages import SAYS_MINOR
from groomwatch.signals.definitions import MAX_CUSTOM_SENTENCES
from groomwatch.signals.finder import LabelledSentence, Signal
from groomwatch.signals.sentences import extract_sentences

MAX_MESSAGE_SENTENCES = 50  # Every sentence of a message that is marked as wrong becomes an example.


class CorrectionConflictError(Exception):
    """The request refers to corrections that have changed since the caller listed them."""


def list_correctable_signals(finder: EvidenceScorer) -> list[Signal]:
    """Return the learned signals that are switched on. The age rule and the word lists cannot be adapted."""
    return [signal for signal in finder.signals if signal.name != SAYS_MINOR and signal.weight > 0]


def load_adapted_finder(store: Store, base_finder: EvidenceScorer) -> EvidenceScorer:
    """Return `base_finder`, adapted to the applied corrections."""
    return _adapt_finder(base_finder, _load_examples(store, base_finder))


class SignalCorrections:
    """Records corrections, and applies them in batches that can be undone.

    Args:
        worker: Its scorer's finder is replaced when the applied corrections change.
        base_finder: The finder without any correction.
    """

    def __init__(self, worker: RankingWorker, base_finder: EvidenceScorer) -> None:
        self._worker, self._store, self._base_finder = worker, worker.scorer.store, base_finder
        self._lock = threading.RLock()  # Acquire it before the worker's lock.

    def add_correction(
        self, conversation_id: str, line: int, signal: str, is_positive: bool, reviewer: str
    ) -> CorrectionRecord | None:
        """Store a pending correction. Return None if the conversation has no message on `line`."""
        if not (names := [signal.name for signal in list_correctable_signals(self._base_finder)]):
            raise InputError("The service runs without signals, so there is none to correct.")
        if signal not in names:
            raise InputError(f"Only a learned signal can be corrected: {', '.join(names)}.")
        with self._store.begin_transaction() as connection:
            if (message := corrections.find_message(connection, conversation_id, line)) is None:
                return None
            message_key, text = message
            if not 1 <= (sentence_count := len(extract_sentences(text))) <= MAX_MESSAGE_SENTENCES:
                raise InputError(
                    f"A corrected message must have 1 to {MAX_MESSAGE_SENTENCES} sentences that the signals "
                    f"read, but line {line} has {sentence_count:,}."
                )
            id = corrections.save_correction(connection, message_key, signal, is_positive, reviewer)
            audit_log.record_action(
                connection, reviewer, "correct_signal", conversation_id=conversation_id, detail=signal
            )
            return next(
                record
                for record in corrections.list_corrections(connection, conversation_id)
                if record.id == id
            )

    def delete_correction(self, id: int, reviewer: str) -> None:
        """Delete a pending correction."""
        with self._store.begin_transaction() as connection:
            (record,) = get_pending_records(connection, [id])
            corrections.delete_correction(connection, id)
            audit_log.record_action(
                connection,
                reviewer,
                "delete_correction",
                conversation_id=record.conversation,
                detail=record.signal,
            )

    def build_candidate_finder(self, pending_ids: Collection[int]) -> EvidenceScorer:
        """Return the finder that applying the corrections in `pending_ids` would give."""
        examples = _load_examples(self._store, self._base_finder, pending_ids)
        sentence_count = sum(len(extract_sentences(example.text)) for example in examples)
        if sentence_count > MAX_CUSTOM_SENTENCES:
            raise InputError(
                f"The corrected messages have {sentence_count:,} sentences, but the limit is "
                f"{MAX_CUSTOM_SENTENCES:,}. Apply fewer corrections."
            )
        return _adapt_finder(self._base_finder, examples)

    def apply_corrections(self, pending_ids: Collection[int], admin: str) -> int:
        """Apply the pending corrections in `pending_ids` as one batch, and return the batch's number."""
        with self._lock:
            self.build_candidate_finder(pending_ids)  # Checks the sentence limit.
            with self._store.begin_transaction() as connection:
                count = len(get_pending_records(connection, pending_ids))
                # A number is never reused, so that a stale request cannot undo a later batch.
                batch = int(settings.get_setting(connection, settings.LAST_CORRECTION_BATCH) or 0) + 1
                settings.set_setting(connection, settings.LAST_CORRECTION_BATCH, str(batch))
                corrections.mark_applied(connection, pending_ids, batch)
                audit_log.record_action(
                    connection, admin, "apply_corrections", detail=f"batch {batch}: {count} corrections"
                )
            self.update_finder()
        return batch

    def undo_batch(self, batch: int, admin: str) -> None:
        """Make the corrections of `batch` pending again, and restore the signals without them."""
        with self._lock:
            with self._store.begin_transaction() as connection:
                if not (count := corrections.mark_pending(connection, batch)):
                    raise CorrectionConflictError(
                        f"Batch {batch} is not applied; list the corrections again."
                    )
                audit_log.record_action(
                    connection, admin, "undo_corrections", detail=f"batch {batch}: {count} corrections"
                )
            self.update_finder()

    def update_finder(self) -> None:
        """Adapt the signals to the applied corrections. If that changes them, schedule scoring again."""
        scorer = self._worker.scorer
        with self._lock:
            finder = load_adapted_finder(self._store, self._base_finder)
            if _get_fingerprint(finder) != _get_fingerprint(scorer.finder):
                with self._worker.lock:
                    scorer.finder = finder
            self._worker.invalidate_stale_scores(same_indicators=True)

    def forget_deleted_messages(self) -> None:
        """Remove what was derived from deleted messages: adapted signals, and cached embeddings."""
        self.update_finder()
        if (signal_finder := self._base_finder.signal_finder) is not None:
            with self._worker.scorer.lock:
                signal_finder.encoder.clear_memory_cache()


def get_pending_records(connection: Connection, ids: Collection[int]) -> list[CorrectionRecord]:
    """Return the corrections with `ids`, or raise `CorrectionConflictError` if one is not pending."""
    pending = {
        record.id: record for record in corrections.list_corrections(connection) if record.batch is None
    }
    if missing_ids := set(ids).difference(pending):
        raise CorrectionConflictError(
            f"Correction {min(missing_ids)} is not pending: it was applied, replaced or deleted."
        )
    return [pending[id] for id in sorted(set(ids))]


def _load_examples(
    store: Store, finder: EvidenceScorer, pending_ids: Collection[int] = ()
) -> list[LabelledSentence]:
    """Load the corrections, except those of a custom signal that the service no longer has."""
    names = {signal.name for signal in list_correctable_signals(finder)}
    with store.connect() as connection:
        examples = map(LabelledSentence._make, corrections.list_labelled_texts(connection, pending_ids))
    return [example for example in examples if example.signal in names]


def _adapt_finder(finder: EvidenceScorer, examples: list[LabelledSentence]) -> EvidenceScorer:
    if finder.signal_finder is None or not examples:
        return finder
    return replace(finder, signal_finder=finder.signal_finder.adapt(examples))


def _get_fingerprint(finder: EvidenceScorer) -> str | None:
    return finder.signal_finder.fingerprint if finder.signal_finder else None
