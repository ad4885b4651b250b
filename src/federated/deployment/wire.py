"""The messages between the server and a node. Each side treats the other's messages as untrusted."""

import hashlib
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save

from chatcore.arrays import Floats
from chatcore.detection.model_files import ModelInfo
from federated.deployment.flower import ConfigRecord, Message, RecordDict
from federated.deployment.ledger import (
    NOT_ALLOWED,
    OVER_BUDGET,
    ROUND_OVER,
    TOO_LITTLE_NOISE,
    TOO_MANY_RUNS,
    RequestRefusedError,
)
from federated.privacy.mechanisms import AnyMechanism, LocalTraining, Mechanism, SecureMechanism
from federated.privacy.secure.shares import ENCRYPTED_SEED_WORDS, WORD, Hex32

# The only strings that a node can send instead of an update.
OTHER_ENCODER = "refused: the owner has named another encoder"
OTHER_HELPER = "refused: the owner pins another helper, or none, or wants secure aggregation"
MALFORMED = "refused: the request is malformed or out of range"
REFUSALS = (
    NOT_ALLOWED,
    TOO_LITTLE_NOISE,
    OVER_BUDGET,
    TOO_MANY_RUNS,
    ROUND_OVER,
    OTHER_ENCODER,
    OTHER_HELPER,
    MALFORMED,
)
FAILED = "failed: see the node's own log"
# Failures that the server detects itself.
TIMED_OUT = "did not answer in time"
OFFLINE = "is offline or has crashed"
INVALID = "sent an update of the wrong shape, or one that is not finite"

MAX_ROUNDS = 10_000  # Takes 8 hours at a node's polling interval of 3 seconds.
_MAX_JOB_BYTES = 256 * 2**20  # unpacked; the job of a 4,096-wide encoder takes 70 MB
# Within these limits, float32 arithmetic cannot underflow the noise or let a gradient exceed its clip.
_MAX_MAGNITUDE, _MIN_MAGNITUDE = 1e6, 1e-6


class _PackedJob(msgspec.Struct, frozen=True):
    encoder_revision: str = msgspec.field(name="encoder_revision")
    plan: AnyMechanism = msgspec.field(name="plan")
    arrays: bytes = msgspec.field(name="arrays")
    helper: Hex32 | None = msgspec.field(default=None, name="helper")


@dataclass(frozen=True)
class JobSpec:
    """Everything that a node needs for a run. Every request carries it, so a node can join at any round."""

    encoder_revision: str  # Never a model name, so a server cannot make a node download anything.
    plan: Mechanism
    arrays: dict[str, Floats]
    helper: str | None = None  # The helper's public key, under secure aggregation.

    def pack(self) -> bytes:
        job = _PackedJob(self.encoder_revision, self.plan, _pack_arrays(self.arrays), self.helper)
        return zlib.compress(msgspec.msgpack.encode(job))

    @classmethod
    def unpack(cls, packed: bytes) -> JobSpec:
        try:
            content = zlib.decompressobj().decompress(packed, _MAX_JOB_BYTES)
            job = msgspec.msgpack.decode(content, type=_PackedJob)
            arrays = load(job.arrays)
        except Exception as error:
            raise RequestRefusedError(MALFORMED) from error
        if not (all(map(_is_array_in_range, arrays.values())) and _is_plan_in_range(job.plan)):
            raise RequestRefusedError(MALFORMED)
        if isinstance(job.plan, SecureMechanism) != (job.helper is not None):
            raise RequestRefusedError(MALFORMED)
        return cls(job.encoder_revision, job.plan, arrays, job.helper)


def _pack_arrays(arrays: Mapping[str, NDArray]) -> bytes:
    return save({name: np.ascontiguousarray(array) for name, array in arrays.items()})


def _build_content(packed: bytes) -> RecordDict:
    """Wrap `packed` in one record, since Flower makes an HTTP request per record, array and chunk."""
    return RecordDict({"content": ConfigRecord({"packed": packed})})


def _extract_payload(message: Message) -> bytes:
    return msgspec.convert(message.content.config_records["content"]["packed"], bytes)[:_MAX_JOB_BYTES]


def _is_array_in_range(array: Floats) -> bool:
    return array.dtype.kind == "f" and bool(np.all(np.abs(array) <= _MAX_MAGNITUDE))


def _is_plan_in_range(plan: Mechanism) -> bool:
    """Return whether `plan` is in range and specifies one full-batch step per round.

    That is what a node computes, and it must not be charged as if it did anything else.
    """
    numbers = [number for number in msgspec.structs.astuple(plan) if isinstance(number, float)]
    return (
        plan.local == LocalTraining()
        and max(plan.rounds, plan.max_updates) <= MAX_ROUNDS
        and all(number == 0 or _MIN_MAGNITUDE <= number <= _MAX_MAGNITUDE**2 for number in numbers)
    )


class _PackedRequest(msgspec.Struct, frozen=True):
    nonce: bytes = msgspec.field(name="nonce")
    job: bytes = msgspec.field(name="job")
    round: Annotated[int, msgspec.Meta(ge=0, lt=MAX_ROUNDS)] = msgspec.field(name="round")
    bound: Annotated[float, msgspec.Meta(gt=0, lt=1e30)] = msgspec.field(name="bound")
    arrays: bytes = msgspec.field(name="arrays")


@dataclass(frozen=True)
class Request:
    nonce: bytes  # Distinguishes two runs of the same job.
    job: bytes
    round: int
    bound: float
    weights: Floats

    def to_content(self) -> RecordDict:
        arrays = _pack_arrays({"weights": self.weights})
        return _build_content(
            msgspec.msgpack.encode(
                _PackedRequest(self.nonce, self.job, int(self.round), float(self.bound), arrays)
            )
        )

    @classmethod
    def from_message(cls, message: Message) -> Request:
        try:
            decoded = msgspec.msgpack.decode(_extract_payload(message), type=_PackedRequest)
            weights = load(decoded.arrays)["weights"]
        except Exception as error:
            raise RequestRefusedError(MALFORMED) from error
        if weights.dtype != np.float32 or not _is_array_in_range(weights):
            raise RequestRefusedError(MALFORMED)
        return cls(decoded.nonce, decoded.job, decoded.round, decoded.bound, weights)

    @property
    def run(self) -> str:
        return compute_run_id(self.nonce, self.job)

    @property
    def id(self) -> str:
        return compute_digest(self.round, self.bound, self.weights.tobytes())


def compute_run_id(nonce: bytes, job: bytes) -> str:
    """Return a run's ID. Nodes compute it themselves, so a server cannot change a charged run's plan."""
    return compute_digest(nonce, job)


def compute_digest(*parts: object) -> str:
    return hashlib.sha256(msgspec.msgpack.encode(parts)).hexdigest()


class ArraySpec(NamedTuple):
    """The dtype and shape of the array in a node's reply."""

    dtype: np.dtype
    shape: tuple[int, ...]

    @classmethod
    def from_plan(cls, plan: Mechanism, weights: Floats) -> ArraySpec:
        if isinstance(plan, SecureMechanism):
            return cls(WORD, (weights.size + ENCRYPTED_SEED_WORDS,))
        return cls(np.dtype(np.float32), weights.shape)


def pack_update(update: NDArray) -> RecordDict:
    return _build_content(_pack_arrays({"update": update}))


def unpack_update(reply: Message, array_spec: ArraySpec) -> NDArray | str:
    """Return the update, or a fixed failure reason. Free text from the node is never propagated."""
    if reply.has_error():
        return reply.error.reason if reply.error.reason in (*REFUSALS, FAILED) else OFFLINE
    try:
        update = load(_extract_payload(reply))["update"]
    except Exception:
        return INVALID
    is_valid = (update.dtype, update.shape) == array_spec and np.isfinite(update).all()
    return update if is_valid else INVALID


class _PackedModel(msgspec.Struct, frozen=True):
    run: Hex32 = msgspec.field(name="run")
    info: ModelInfo = msgspec.field(name="info")
    arrays: bytes = msgspec.field(name="arrays")


@dataclass(frozen=True)
class Delivery:
    """A run's finished model, for the nodes that took part."""

    run: str
    info: ModelInfo
    arrays: dict[str, Floats]

    def to_content(self) -> RecordDict:
        return _build_content(
            msgspec.msgpack.encode(_PackedModel(self.run, self.info, _pack_arrays(self.arrays)))
        )

    @classmethod
    def from_message(cls, message: Message) -> Delivery:
        try:
            model = msgspec.msgpack.decode(_extract_payload(message), type=_PackedModel)
            return cls(model.run, model.info, load(model.arrays))
        except Exception as error:
            raise RequestRefusedError(MALFORMED) from error
