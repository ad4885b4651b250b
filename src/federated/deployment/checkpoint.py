"""The state from which a stopped server resumes.

It records which nodes participated, so it stays in the server's private directory.
"""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from chatcore.arrays import Ints
from chatcore.errors import InputError
from chatcore.storage.atomic_write import write_durably
from federated.deployment import tuned_adapter, wire
from federated.deployment.ledger import RequestRefusedError
from federated.deployment.legacy_checkpoint import LegacyRun
from federated.privacy.secure.shares import MaskedSum
from federated.tuned.detector import TunedEmbeddingDetector

_log = logging.getLogger(__name__)
FORMAT_VERSION = 2  # A file without a version is version 1.


@dataclass
class Checkpoint:
    path: Path
    job: tuned_adapter.TrainingJob
    packed: bytes  # The job as sent to nodes. Recomputing it could change the low-order bits.
    nonce: bytes  # Distinguishes two runs of the same job.
    cohort: Ints | None = None  # The nodes sampled for the unfinished round.
    # That round's shares, once the helper may have been queried: it answers only an identical query again.
    masked: MaskedSum | None = None

    @classmethod
    def begin(cls, path: Path, job: tuned_adapter.TrainingJob, helper: str | None = None) -> Checkpoint:
        """Create the checkpoint of a new run. Under secure aggregation, `helper` is its public key."""
        revision = tuned_adapter.get_encoder(job).id.revision
        spec = wire.JobSpec(revision, job.server.mechanism, tuned_adapter.get_job_arrays(job), helper)
        return cls(path, job, spec.pack(), os.urandom(16))

    @property
    def run(self) -> str:
        return wire.compute_run_id(self.nonce, self.packed)

    def finish(self, client: str) -> TunedEmbeddingDetector:
        return self.job.build_detector(client)

    def save(self) -> None:
        arrays = self.job.server.to_arrays()
        arrays["packed"] = np.frombuffer(self.packed, np.uint8)
        arrays["nonce"] = np.frombuffer(self.nonce, np.uint8)
        if self.cohort is not None:
            arrays["cohort"] = self.cohort
        if self.masked is not None:
            arrays["masked"], arrays["seals"] = self.masked
        contiguous_arrays = {name: np.array(array, order="C") for name, array in arrays.items()}
        write_durably(self.path, save(contiguous_arrays, {"format_version": str(FORMAT_VERSION)}))


def load_checkpoint(path: Path, source: tuned_adapter.JobSource) -> Checkpoint | LegacyRun:
    """Load the checkpoint at `path`, as a `LegacyRun` if it has format version 1."""
    try:
        with safe_open(path, "numpy") as file:
            version = (file.metadata() or {}).get("format_version", "1")
            if version not in ("1", str(FORMAT_VERSION)):
                raise InputError(f"{path} has format version {version}, too new for Groomwatch; upgrade it.")
            state = {name: file.get_tensor(name) for name in file.offset_keys()}
        packed, nonce = state.pop("packed").tobytes(), state.pop("nonce").tobytes()
        cohort, spec = state.pop("cohort", None), wire.JobSpec.unpack(packed)
        masked = MaskedSum(state.pop("masked"), state.pop("seals")) if "masked" in state else None
        if version == "1":
            _log.warning(
                "An earlier Groomwatch version started this run, and current nodes cannot continue it. "
                "It ends with the %d of %d rounds that it has, and the nodes spend nothing more.",
                state["round"],
                spec.plan.rounds,
            )
            return LegacyRun.from_state(path, source, spec, state)
        _log.info("Resuming with %d of %d rounds done.", state["round"], spec.plan.rounds)
        job = source.resume(spec.encoder_revision, spec.arrays, spec.plan, state)
    except InputError:
        raise
    except SafetensorError, KeyError, ValueError, RequestRefusedError:
        raise InputError(f"{path} is damaged; delete it to start a new run, at a new privacy cost.") from None
    return Checkpoint(path, job, packed, nonce, cohort, masked)
