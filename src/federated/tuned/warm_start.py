"""Warm start from a saved model. Being linear, it converts to any transform without extra stored data."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from chatcore.arrays import Floats
from chatcore.corpus.corpus import Corpus, Origin
from chatcore.detection.model_files import read_model_info
from chatcore.encoders import Encoder
from chatcore.errors import InputError
from chatcore.pooled_model.gradients import BIAS_INDEX, INTERCEPT_SLICE, EvidenceHeads, count_weights
from chatcore.pooled_model.pooling import CONTEXT
from federated.config import FederatedConfig, FewShotConfig
from federated.tuned.detector import TunedEmbeddingDetector
from federated.tuned.feature_transform import (
    FEATURE_BLOCK_NORM,
    PAIR_BUCKET_COUNT,
    WORD_BUCKET_COUNT,
    EncodedMessages,
    FeatureTransform,
)


@dataclass(frozen=True)
class WarmStart:
    """A run's encoder, and the model of `--start` if there is one."""

    encoder: Encoder
    model: TunedEmbeddingDetector | None = None

    @classmethod
    def from_config(
        cls, config: FederatedConfig | FewShotConfig, origin: Origin, revision: str | None = None
    ) -> WarmStart:
        """Load the encoder and model. `origin` is the new data's; a resumed run passes its `revision`."""
        if config.start is None:
            return cls(Encoder(config.encoder_name, "mean", revision=revision, cache=config.cache))
        directory = Path(config.start)
        info = read_model_info(directory)
        if (info.family, info.preset) != ("federated", "tuned"):
            raise InputError(
                f"--start needs a model of `fl train --preset tuned` or `fl few-shot`, and {directory} is of "
                f"the {info.family} family's {info.preset} preset."
            )
        if info.trained_on == "demo" and origin != "demo":
            raise InputError(f"{directory} is a demo model, which means nothing on other data.")
        model = TunedEmbeddingDetector.load(directory, config.cache, config.encoder)
        if (model.pair_bucket_count, len(model.words.idf)) != (
            PAIR_BUCKET_COUNT,
            WORD_BUCKET_COUNT + PAIR_BUCKET_COUNT,
        ):
            raise InputError(
                f"{directory} was trained by an earlier Groomwatch, with other features. It still predicts, "
                "but training cannot continue from it; leave out --start."
            )
        return cls(model.encoder, model)

    def encode_messages(self, corpus: Corpus, engine: str | None = None) -> EncodedMessages:
        """Encode `corpus` with the warm-start model's kind of features, if there is such a model."""
        has_spans = self.model is None or self.model.pooling.has_spans
        return EncodedMessages.from_corpus(corpus, self.encoder, engine, has_spans)

    def fit_feature_transform(self, messages: EncodedMessages) -> FeatureTransform:
        """Fit a transform, keeping a warm-start model's IDF values, since its word weights depend on them."""
        transform = FeatureTransform.fit(messages)
        return transform if self.model is None else replace(transform, idf=self.model.words.idf)

    def compute_initial_weights(self, transform: FeatureTransform) -> Floats | None:
        """Invert `from_weights` of the detector, so that each conversation keeps the model's logit."""
        if (model := self.model) is None:
            return None
        intercepts = model.intercepts + transform.centre @ model.embedding_weights
        intercepts[CONTEXT] -= model.pooling.context.centre
        whitened = np.linalg.solve(transform.whitening.astype(np.float64), model.embedding_weights)
        target_weights = np.vstack([whitened, model.words.weights / FEATURE_BLOCK_NORM])
        # Building `Heads` is an elementwise affine map, so its values at 0 and 1 suffice to invert it.
        vector = np.zeros(count_weights(transform.feature_count), np.float32)
        at_zero, at_one = EvidenceHeads.from_vector(vector), EvidenceHeads.from_vector(vector + 1)
        vector[: INTERCEPT_SLICE.start] = (target_weights / at_one.weights).ravel()
        vector[INTERCEPT_SLICE] = intercepts / at_one.intercepts
        vector[BIAS_INDEX] = (model.pooling.bias - at_zero.bias) / (at_one.bias - at_zero.bias)
        return vector
