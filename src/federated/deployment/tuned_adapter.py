"""Adapts the tuned preset for deployment.

The rest of this package treats a job as named arrays and a mechanism, a client as a function from weights to
an update, and the server's state as named arrays.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from msgspec import structs
from numpy.typing import NDArray
from scipy.sparse import csr_array

from chatcore.arrays import Floats
from chatcore.corpus.corpus import Corpus, Labels
from chatcore.detection.model_files import ModelInfo
from chatcore.encoders import Encoder
from chatcore.errors import InputError
from chatcore.pooled_model.examples import ExampleBatch
from chatcore.pooled_model.gradients import compute_clipped_gradients, count_weights
from federated.config import FederatedConfig
from federated.privacy.mechanisms import Mechanism
from federated.privacy.randomness import SecureRandom
from federated.public_data import PublicData
from federated.tuned.clients import GradientPopulation, build_private_examples
from federated.tuned.detector import TunedEmbeddingDetector
from federated.tuned.feature_transform import (
    PAIR_BUCKET_COUNT,
    WORD_BUCKET_COUNT,
    EncodedMessages,
    FeatureTransform,
)
from federated.tuned.job import TrainingJob, TunedServer
from federated.tuned.public_pretraining import PublicPretraining
from federated.tuned.warm_start import WarmStart

Arrays = dict[str, NDArray[Any]]

_NO_BOUND = 1e30  # the mechanism clips a node's update afterwards, if at all


@dataclass(frozen=True)
class JobSource:
    """The public inputs from which the server builds a job."""

    public: PublicData
    config: FederatedConfig
    clients: int
    chats_per_client: float

    def load_start(self, encoder_revision: str | None = None) -> WarmStart:
        return WarmStart.from_config(self.config, self.public.corpus.origin, encoder_revision)

    def begin(self) -> TrainingJob:
        start = self.load_start()
        if start.model is not None and not start.model.pooling.has_spans:
            raise InputError(
                f"{self.config.start} scores whole messages, as format version 2 did, and nodes now score "
                "spans. It still predicts, but a new run cannot continue from it; leave out --start."
            )
        groundwork = PublicPretraining.fit(self.public, self.config, start)
        return TrainingJob.prepare(groundwork, self.clients, self.chats_per_client)

    def resume(self, encoder_revision: str, arrays: Arrays, plan: Mechanism, state: Arrays) -> TrainingJob:
        """Rebuild a job from stored `arrays` and `plan`: recomputed ones could differ from the nodes'."""
        start = self.load_start(encoder_revision)
        transform = FeatureTransform.from_arrays(arrays, start.encoder.dimension)
        groundwork = PublicPretraining.fit(self.public, self.config, start, transform)
        server = TunedServer(plan, groundwork)
        server.restore(state)
        return TrainingJob(groundwork, server)


def get_encoder(job: TrainingJob) -> Encoder:
    return job.pretraining.encoder


def get_job_arrays(job: TrainingJob) -> Arrays:
    """Return the feature transform's arrays, which a client needs in addition to the plan."""
    return job.pretraining.transform.to_arrays()


class NodeClient:
    """One node's conversations. They are encoded up front, so that no reply waits for the encoder."""

    def __init__(
        self, corpus: Corpus, labels: Labels, encoder: str, cache: bool, accepts_version_2: bool = False
    ) -> None:
        """Encode `corpus`. With `accepts_version_2`, also encode it for jobs of model format version 2."""
        self.corpus, self._labels = corpus, labels
        self.encoder = Encoder(encoder, "mean", cache=cache)
        self._messages = {
            has_spans: EncodedMessages.from_corpus(corpus, self.encoder, has_spans=has_spans)
            for has_spans in {True, not accepts_version_2}
        }
        self._compile_kernels()

    def _compile_kernels(self) -> None:
        """Compile Numba's kernels for each array type now. That takes seconds, too long for a reply."""
        dimension = self.encoder.dimension
        arrays = {
            "centre": np.zeros(dimension),
            "whitening": np.eye(dimension),
            "subword_idf": np.ones(WORD_BUCKET_COUNT + PAIR_BUCKET_COUNT),
        }
        examples = self._load_transform(arrays).build_examples(self._messages[True], Labels(frozenset()))
        if len(examples):
            dense_only = replace(examples, sparse=csr_array(examples.sparse.shape, dtype=np.float32))
            for variant in (examples, dense_only):
                first_example = _deserialize_examples(_serialize_examples(variant)).take(np.array([0]))
                compute_clipped_gradients(np.zeros(self.get_model_shape(arrays), np.float32), first_example)

    def _load_transform(self, arrays: Arrays) -> FeatureTransform:
        transform = FeatureTransform.from_arrays(arrays, self.encoder.dimension)
        if transform.has_spans not in self._messages:  # Encoding now would make the reply time leak the size.
            raise ValueError("the job has the features of format version 2, which this node has not encoded")
        return transform

    def get_model_shape(self, arrays: Arrays) -> tuple[int, ...]:
        """Return the weights' shape without reading any conversation. Raise if `arrays` are malformed."""
        return (count_weights(self._load_transform(arrays).feature_count),)

    def prepare(self, arrays: Arrays, plan: Mechanism, rng: SecureRandom) -> Arrays:
        """Return the examples that this client trains on throughout a run."""
        transform = self._load_transform(arrays)
        with np.errstate(all="ignore"):
            examples = build_private_examples(
                transform, self._messages[transform.has_spans], self._labels, plan, rng
            )
        # A transform that is crafted to fail on one word must not make the whole update NaN.
        for features in (examples.dense, examples.sparse.data):
            features[~np.isfinite(features)] = 0
        return _serialize_examples(examples)

    def update(self, prepared: Arrays, weights: Floats, plan: Mechanism, rng: SecureRandom) -> Floats:
        examples = _deserialize_examples(prepared)
        owner = np.zeros(examples.conversation.max(initial=0) + 1, np.int64)
        return (
            GradientPopulation.from_examples(examples, owner, 1)
            .compute_clipped_sum(weights, np.array([0]), plan, _NO_BOUND, rng)
            .total
        )

    def build_detector(self, info: ModelInfo, arrays: Arrays) -> TunedEmbeddingDetector:
        """Build the server's final model on this node's encoder. Raise if they are incompatible."""
        training = structs.replace(info.training, finetuned=False)
        info = structs.replace(
            info, family="federated", preset="tuned", encoder=self.encoder.id, training=training
        )
        detector = TunedEmbeddingDetector.from_arrays(info, self.encoder, arrays)
        detector.compute_evidence(["hello"])
        return detector


def _serialize_examples(examples: ExampleBatch) -> Arrays:
    """Return the examples under the keys that `noised-*.safetensors` stores."""
    arrays = {
        "values": examples.sparse.data,
        "columns": examples.sparse.indices,
        "rows": examples.sparse.indptr,
        "dense": examples.dense,
        "author": examples.author,
        "by_target": examples.by_target,
        "offsets": examples.offsets,
        "positive": examples.positive,
        "conversation": examples.conversation,
        "span_counts": examples.span_counts,
        "message_weights": examples.message_weights,
    }
    return {key: array for key, array in arrays.items() if array is not None}


def _deserialize_examples(arrays: Arrays) -> ExampleBatch:
    shape = len(arrays["dense"]), WORD_BUCKET_COUNT + PAIR_BUCKET_COUNT
    sparse = csr_array((arrays["values"], arrays["columns"], arrays["rows"]), shape=shape)
    return ExampleBatch(
        sparse=sparse,
        dense=arrays["dense"],
        author=arrays["author"],
        by_target=arrays["by_target"],
        offsets=arrays["offsets"],
        positive=arrays["positive"],
        conversation=arrays["conversation"],
        span_counts=arrays.get("span_counts"),
        message_weights=arrays.get("message_weights"),
    )
