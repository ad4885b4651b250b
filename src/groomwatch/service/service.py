"""Assembles the service's components."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from chatcore.corpus.corpus import Corpus, clean_text
from chatcore.errors import InputError, format_os_error
from chatcore.readers.messages import MessageBuffer, ReadResult
from chatcore.text.lexicon import Lexicon
from groomwatch.api.model import Model
from groomwatch.database.disk_space import DiskFullError
from groomwatch.database.repositories import (
    audit_log,
    models,
    settings,
)
from groomwatch.database.scrubbing import ScrubBlockedError
from groomwatch.database.store import Store
from groomwatch.ranking.evidence import EvidenceScorer
from groomwatch.ranking.weights import load_weights
from groomwatch.service import DEFAULT_RETAIN_DAYS, SECONDS_PER_DAY
from groomwatch.service.background_tasks import BackgroundTask, run_in_background
from groomwatch.service.corrections import SignalCorrections, load_adapted_finder
from groomwatch.service.erasure import ConfirmedCaseError, ErasureReport, apply_erasure, plan_erasure
from groomwatch.service.error_logging import log_error
from groomwatch.service.importing import build_import_batches
from groomwatch.service.ingestion import IngestionResult, Ingestor
from groomwatch.service.live_model import LiveModel
from groomwatch.service.lookup import LookupService
from groomwatch.service.outbox import Outbox
from groomwatch.service.queue_tracking import QueueTracker
from groomwatch.service.ranking_worker import RankingWorker
from groomwatch.service.retention import expire_messages
from groomwatch.service.review_queue import StoredQueue
from groomwatch.service.signal_scoring import StoredMessageScorer
from groomwatch.service.tokens import TokenRegistry
from groomwatch.service.verdicts import VerdictRecorder
from groomwatch.service.webhook import Webhook
from groomwatch.signals.finder import SignalFinder

_log = logging.getLogger(__name__)
_RANKING_BATCH_SIZE = 50  # Conversations in one background step.
_IDLE_RANKING_BATCH_SIZE = 500  # The same for those that a request would wait for anyway.
_BUSY_WINDOW_SECONDS = 0.2  # After a message, during which more are expected.
_BUSY_RANKING_FRACTION = 0.1  # Of the time, that ranking may take while messages arrive.
_POLL_INTERVAL_SECONDS = 0.2  # Of an idle background task.
_MAX_RANKING_DELAY_SECONDS = 5
_MAX_UNSCORED_MESSAGES = 10_000  # Beyond this, ingestion waits for the signals' encoder.
_CHECKPOINT_INTERVAL_MESSAGES = 3_000
_RETENTION_INTERVAL_SECONDS = 3_600
_SCRUB_RETRY_INTERVAL_SECONDS = 300


class Service:
    """A running store. The parameters are the options of `groomwatch serve`. Use it in a `with` block."""

    def __init__(
        self,
        store: Path,
        model: Path | None = None,
        *,
        database: str | None = None,
        webhook: str | None = None,
        retain_days: float = DEFAULT_RETAIN_DAYS,
        signals: bool = True,
        encoder: Path | str | None = None,
        examples: Path | None = None,
        lexicon: Path | None = None,
        weights: Path | None = None,
        allow_demo: bool = False,
    ) -> None:
        self.retain_days, self._startup_model_directory = retain_days, model
        self._load_options: dict[str, Any] = {"encoder": encoder, "allow_demo": allow_demo}
        # A component that keeps data derived from messages registers a callback here.
        self.erasure_callbacks: list[Callable[[], None]] = []
        self.expiry_callbacks: list[Callable[[], None]] = []
        self.totals = {"accepted": 0, "duplicates": 0, "warnings": 0}  # Since startup.
        self._last_message_at, self._unscored_count, self._checkpointed_count = 0.0, 0, 0
        self._import_lock = threading.Lock()  # Two imports must not reserve the same unused name.
        with ExitStack() as cleanup:
            self.store = Store(store, database)
            cleanup.callback(self.store.close)
            self.tokens, self.outbox = TokenRegistry(store), Outbox(self.store, enabled=webhook is not None)
            self.webhook = None if webhook is None else Webhook(webhook, store, self.outbox)
            if self.webhook is not None:
                cleanup.callback(self.webhook.close)
            self._ingestor = Ingestor(self.store, self.outbox, self._load_initial_model())
            signal_finder = SignalFinder(str(encoder) if encoder else None, examples) if signals else None
            finder = EvidenceScorer.from_lexicon(
                signal_finder, None if lexicon is None else Lexicon.load(lexicon)
            )
            stage_weights = load_weights(
                weights, list(dict.fromkeys(signal.stage for signal in finder.indicators)), finder.signals
            )
            self.scorer = StoredMessageScorer(self.store, load_adapted_finder(self.store, finder))
            self.ranking_worker = RankingWorker(
                self.scorer, self._ingestor, stage_weights, QueueTracker(self.store, self.outbox)
            )
            self.corrections = SignalCorrections(self.ranking_worker, finder)
            for callbacks in (self.erasure_callbacks, self.expiry_callbacks):
                callbacks.append(self.corrections.forget_deleted_messages)
                callbacks.extend(
                    [self.ranking_worker.expire_age_statements, self.ranking_worker.accounts.clear]
                )
            self.queue = StoredQueue(self.ranking_worker)
            self.lookup = LookupService(self.queue)
            self.verdicts = VerdictRecorder(self.store, self.outbox, self.ranking_worker.rank_conversations)
            try:
                self.scrub_if_due()
            except Exception as error:  # The scrub stays due, and must not prevent startup.
                log_error("Scrubbing", error)
            self.close = cleanup.pop_all().close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def model(self) -> Model:
        """The model that raises warnings. Its `detector` is None with signals alone."""
        return self._ingestor.live_model.model

    def ingest_batches(self, batches: Sequence[MessageBuffer], is_file: bool = False) -> IngestionResult:
        """Store messages and raise their warnings. The arguments are those of `Ingestor.ingest_batches`."""
        self._last_message_at = float("inf")
        try:
            result = self._ingestor.ingest_batches(batches, is_file)
        finally:
            self._last_message_at = time.monotonic()
        self.totals["accepted"] += result.accepted
        self.totals["duplicates"] += result.duplicates
        self.totals["warnings"] += len(result.warnings)
        self._unscored_count += result.accepted
        if self._unscored_count > _MAX_UNSCORED_MESSAGES and not self.ranking_worker.has_model:
            self._unscored_count = 0
            self.queue.rank_backlog(expect_more=True, skip_deferred=True)
        return result

    def import_corpus(self, corpus: Corpus) -> IngestionResult:
        """Import a corpus, whose conversation and author ids are taken as the platform's own."""
        return self.import_files(ReadResult("The corpus", "corpus", corpus))

    def import_files(self, read_result: ReadResult) -> IngestionResult:
        """Import what a file reader returned. Messages that are already stored change nothing."""
        self.model.check_demo_usage(read_result.corpus.conversations)
        result = IngestionResult()
        with self._import_lock:
            for batch in build_import_batches(self.store, read_result):
                result.add_result(self.ingest_batches([batch], is_file=True))
        return result

    def promote_model(self, name: str | None, admin: str) -> None:
        """Make a trained candidate the live model. If `name` is None, revert to the `--model` of startup."""
        if name is not None:
            with self.store.connect() as connection:
                if models.get_alert_rate(connection, name) is None:
                    raise InputError("Only a learned model whose alert rate was measured can be promoted.")
        directory = self.store.models_directory / name if name else self._startup_model_directory
        live_model = LiveModel.load(directory, **self._load_options)
        with self.ranking_worker.lock:
            with self.store.begin_transaction() as connection:
                models.clear_promotion(connection)
                if name:
                    models.mark_promoted(connection, name, admin)
                audit_log.record_action(
                    connection, admin, "promote" if name else "withdraw_model", detail=name or ""
                )
            self._ingestor.live_model = live_model
            self.ranking_worker.invalidate_stale_ranks()

    def erase_user(
        self, user_id: str, admin: str, *, dry_run: bool = False, force: bool = False
    ) -> ErasureReport:
        """Erase a user. If the report says `scrubbed`, the store's files hold none of their data.

        Args:
            user_id: The user to erase.
            admin: The actor for the audit log.
            dry_run: Only report what would be removed.
            force: Erase the user even if they took part in a confirmed case.
        """
        if not (user_id := clean_text(user_id)):
            raise InputError("The id of the person to erase is empty.")
        if dry_run:
            with self.ranking_worker.lock, self.store.connect() as connection:
                return replace(plan_erasure(connection, self.scorer, user_id).report, dry_run=True)
        with self.ranking_worker.lock, self.store.begin_transaction() as connection:
            plan = plan_erasure(connection, self.scorer, user_id)
            if plan.report.confirmed_conversations and not force:
                raise ConfirmedCaseError(
                    "This person took part in a confirmed case, whose evidence the erasure would destroy. "
                    "See the cases with dry_run=true, export those that you must keep, and pass force=true."
                )
            self.store.check_scrub_space()
            apply_erasure(connection, self._ingestor, plan, admin)
            settings.set_setting(connection, settings.SCRUB_DUE, "due")  # So a crash cannot skip the scrub.
        for callback in self.erasure_callbacks:
            callback()
        return replace(plan.report, scrubbed=self.scrub_if_due())

    def scrub_if_due(self) -> bool:
        """Rewrite the database if an erasure requires it. Return False if a scrub is still due."""
        if not self.store.get_setting(settings.SCRUB_DUE):
            return True
        with self.ranking_worker.lock:  # Blocks a concurrent erasure, which would go unscrubbed.
            try:
                self.store.scrub()
                self.store.set_setting(settings.SCRUB_DUE, "")
            except (DiskFullError, ScrubBlockedError) as error:
                _log.warning("Erased data is still in the database's files: %s", format_os_error(error))
                return False
        return True

    def apply_retention(self) -> int:
        """Delete the messages older than `retain_days` that are not held, and return their count."""
        self.queue.refresh_ranks()  # The ranks decide what is under review.
        cutoff = time.time() - self.retain_days * SECONDS_PER_DAY
        if deleted_count := expire_messages(self.ranking_worker, self.model.detector, cutoff):
            for callback in self.expiry_callbacks:
                callback()
        return deleted_count

    def run_background_tasks(self) -> AbstractContextManager[None]:
        """Return a context in which ranking, retention, database upkeep and the webhook run."""
        tasks: dict[str, BackgroundTask] = {
            "Ranking": self._run_ranking_step,
            "Retention": self._run_retention_step,
            "Checkpointing": self._run_checkpoint_step,
            "Scrubbing": self._run_scrub_step,
        }
        if webhook := self.webhook:
            tasks["Webhook delivery"] = lambda: 0 if webhook.send_next_event() else _POLL_INTERVAL_SECONDS
        return run_in_background(tasks)

    def _run_ranking_step(self) -> float:
        started_at = time.monotonic()
        worker, ranked_count = self.ranking_worker, 0
        if not worker.has_model and started_at - self._last_message_at >= _BUSY_WINDOW_SECONDS:
            ranked_count = worker.rank_next_batch(_IDLE_RANKING_BATCH_SIZE, skip_deferred=True)
        ranked_count = ranked_count or worker.rank_next_batch(_RANKING_BATCH_SIZE)
        now = time.monotonic()
        if now - self._last_message_at < _BUSY_WINDOW_SECONDS:
            delay = min((now - started_at) / _BUSY_RANKING_FRACTION, _MAX_RANKING_DELAY_SECONDS)
            return max(delay, _POLL_INTERVAL_SECONDS)
        if not ranked_count:
            worker.accounts.preload(self.store)
        return 0.001 if ranked_count else _POLL_INTERVAL_SECONDS  # Never 0, so that others can take the lock.

    def _run_checkpoint_step(self) -> float:
        if self.totals["accepted"] >= self._checkpointed_count + _CHECKPOINT_INTERVAL_MESSAGES:
            self._checkpointed_count = self.totals["accepted"]
            self.store.checkpoint_wal()
        return _POLL_INTERVAL_SECONDS / 4

    def _run_scrub_step(self) -> float:
        self.scrub_if_due()
        return _SCRUB_RETRY_INTERVAL_SECONDS

    def _run_retention_step(self) -> float:
        if deleted_count := self.apply_retention():
            _log.info("Deleted %s messages older than %g days.", f"{deleted_count:,}", self.retain_days)
        return max(
            min(_RETENTION_INTERVAL_SECONDS, self.retain_days * SECONDS_PER_DAY / 10), _POLL_INTERVAL_SECONDS
        )

    def _load_initial_model(self) -> LiveModel:
        """Load the most recent choice: a promoted model, or a `--model` that differs from the last one."""
        startup_model = LiveModel.load(self._startup_model_directory, **self._load_options)
        has_changed = self.store.get_setting(settings.STARTUP_MODEL_CHECKSUM) != startup_model.checksum
        with self.store.begin_transaction() as connection:
            if has_changed and self._startup_model_directory is not None:
                models.clear_promotion(connection)
            settings.set_setting(connection, settings.STARTUP_MODEL_CHECKSUM, startup_model.checksum)
            promoted_name = models.get_promoted_name(connection)
        if promoted_name:
            return LiveModel.load(self.store.models_directory / promoted_name, **self._load_options)
        return startup_model
