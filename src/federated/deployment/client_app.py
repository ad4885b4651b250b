"""The ClientApp: a node's conversations, its owner's policy, and the simulator's local training."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save

from chatcore.arrays import Floats
from chatcore.corpus.corpus import Corpus, Labels
from chatcore.corpus.shards import CONVERSATIONS_FILE
from chatcore.detection.model_files import MODEL_FILE
from chatcore.storage.atomic_write import write_durably
from chatcore.storage.outputs import write_directory_atomically
from federated.deployment import response_padding, tuned_adapter, wire
from federated.deployment.data_reloading import DataReloader
from federated.deployment.flower import ClientApp, Context, Message, RecordDict, build_error_reply
from federated.deployment.ledger import OVER_BUDGET, Ledger, Policy, RequestRefusedError, get_model_path
from federated.deployment.party_directories import create_empty_corpus, read_node_corpus
from federated.privacy.accounting import import_dp_accounting
from federated.privacy.mechanisms import CONFIGS, SecureMechanism
from federated.privacy.randomness import SecureRandom
from federated.privacy.secure.shares import create_share

_log = logging.getLogger(__name__)


@dataclass
class _AcceptedRun:
    id: str
    job: wire.JobSpec
    shape: tuple[int, ...]  # The shape of the weights.


class Node:
    def __init__(
        self, directory: Path, *, cache: bool = False, labelled_corpus: tuple[Corpus, Labels] | None = None
    ) -> None:
        """Load the node in `directory`. If given, `labelled_corpus` replaces the conversations there."""
        self._directory, self._rng = directory, SecureRandom()
        self.ledger = Ledger(directory, policy := Policy.read(directory))
        self.ledger.discard_stale_updates()
        self._expiry_timer: threading.Timer | None = None
        self._schedule_update_expiry()
        self.data = DataReloader(directory, lambda: self._load_data(cache, labelled_corpus))
        self.client, self._reply_seconds = self.data.snapshot
        if any(CONFIGS[name].is_accounted for name in policy.allow):
            import_dp_accounting()  # The import takes seconds, too long for a round's timeout.
        self._run: _AcceptedRun | None = None
        self._examples_by_run: dict[str, tuned_adapter.Arrays] = {}  # Holds at most one run.

    def _load_data(
        self, cache: bool, labelled_corpus: tuple[Corpus, Labels] | None
    ) -> tuple[tuned_adapter.NodeClient, float]:
        """Return the encoded conversations, and the reply time in seconds that hides their size."""
        policy = self.ledger.policy
        byte_count = (
            (self._directory / CONVERSATIONS_FILE).stat().st_size
            if labelled_corpus is None
            else response_padding.estimate_file_size(labelled_corpus[0])
        )
        reply_seconds = response_padding.resolve_reply_seconds(byte_count, policy.reply_seconds)
        corpus, labels = labelled_corpus or read_node_corpus(self._directory)
        client = tuned_adapter.NodeClient(
            corpus if len(corpus) else create_empty_corpus(),
            labels,
            policy.encoder,
            cache,
            self.ledger.has_unfinished_version_2_run(),
        )
        return client, reply_seconds

    def update(self, request: wire.Request) -> NDArray:
        """Return the update for `request`, and record it in the ledger.

        All validation comes first and reads no conversation. Work on conversations is then padded to a fixed
        duration.
        """
        if self._run is None or self._run.id != request.run:
            self.client, self._reply_seconds = self.data.snapshot  # A run keeps the data that it began with.
            self._run = self._validate_run(request)
        run, plan = self._run, self._run.job.plan
        if request.weights.shape != run.shape:
            raise RequestRefusedError(wire.MALFORMED)
        if (stored_update := self.ledger.get_sent_update(run.id, request.id)) is not None:
            if not stored_update:  # A second update would be charged, and zeros depend on no conversation.
                return self._mask_update(np.zeros(run.shape, np.float32), run, request.round)
            array_spec = wire.ArraySpec.from_plan(plan, request.weights)
            return np.frombuffer(stored_update, array_spec.dtype).reshape(array_spec.shape)
        self.ledger.check_update(run.id, plan, request.round)
        is_first_reply = run.id not in self._examples_by_run
        with response_padding.pad_duration(
            self._reply_seconds * (response_padding.FIRST_REPLY_FACTOR if is_first_reply else 1)
        ):
            if is_first_reply:
                self._examples_by_run = {run.id: self._prepare_examples(run)}
            update = self.client.update(self._examples_by_run[run.id], request.weights, plan, self._rng)
            update = plan.clip_outgoing_update(update[None], request.bound)[0].astype(np.float32)
            outgoing_update = self._mask_update(update, run, request.round)
            self.ledger.record_update(run.id, plan, request.id, outgoing_update.tobytes(), request.round)
        self._schedule_update_expiry()
        return outgoing_update

    def _schedule_update_expiry(self) -> None:
        """A run that is abandoned, or whose model never arrives, must not leave its update on disk."""
        if self._expiry_timer is not None:
            self._expiry_timer.cancel()
        if (seconds := self.ledger.compute_seconds_to_expiry()) is not None:
            self._expiry_timer = threading.Timer(seconds, self.ledger.discard_updates)
            self._expiry_timer.daemon = True
            self._expiry_timer.start()

    def _mask_update(self, update: Floats, run: _AcceptedRun, round_index: int) -> NDArray:
        plan, helper = run.job.plan, self.ledger.policy.helper
        if helper is None:
            return update
        assert isinstance(plan, SecureMechanism)
        return create_share(update, plan.build_round_parameters(run.id, round_index, update.size), helper)

    def store_model(self, delivery: wire.Delivery) -> None:
        """Store the model of a run that this node was charged for. Only the owner puts it to use."""
        if delivery.run not in self.ledger.runs:
            raise RequestRefusedError(wire.MALFORMED)
        self.ledger.discard_updates([delivery.run])
        path = get_model_path(self._directory, delivery.run)
        if not path.exists():
            with write_directory_atomically(path, MODEL_FILE) as directory:
                self.client.build_detector(delivery.info, delivery.arrays).save(directory)
            _log.info("The finished model is in %s.", path)

    def _validate_run(self, request: wire.Request) -> _AcceptedRun:
        job = wire.JobSpec.unpack(request.job)
        if job.encoder_revision != self.client.encoder.id.revision:
            raise RequestRefusedError(wire.OTHER_ENCODER)
        if job.helper != self.ledger.policy.helper:
            raise RequestRefusedError(wire.OTHER_HELPER)
        try:
            return _AcceptedRun(request.run, job, self.client.get_model_shape(job.arrays))
        except (KeyError, ValueError) as error:
            raise RequestRefusedError(wire.MALFORMED) from error

    def _prepare_examples(self, run: _AcceptedRun) -> tuned_adapter.Arrays:
        """Return the run's examples. Noise is drawn once across restarts: two draws would average out."""
        job = run.job
        if not job.plan.noises_data:
            return self.client.prepare(job.arrays, job.plan, self._rng)
        path = self._directory / f"noised-{run.id}.safetensors"
        if not path.exists():
            if run.id in self.ledger.runs:
                raise RequestRefusedError(OVER_BUDGET)
            write_durably(path, save(self.client.prepare(job.arrays, job.plan, self._rng)))
        return load_file(path)


def create_client_app(node: Node) -> ClientApp:
    """Create the ClientApp. It catches every exception, since Flower would send the text to the server."""
    app = ClientApp()

    @app.train()
    def train(message: Message, _: Context) -> Message:
        return _reply_safely(
            message, lambda: wire.pack_update(node.update(wire.Request.from_message(message)))
        )

    @app.query()
    def receive_model(message: Message, _: Context) -> Message:
        return _reply_safely(message, lambda: node.store_model(wire.Delivery.from_message(message)))

    return app


def _reply_safely(request: Message, handler: Callable[[], RecordDict | None]) -> Message:
    try:
        return Message(handler() or RecordDict(), reply_to=request)
    except RequestRefusedError as refusal:
        _log.warning("This node %s.", refusal)
        return build_error_reply(request, str(refusal))
    except Exception:
        _log.exception("This node failed.")
        return build_error_reply(request, wire.FAILED)
