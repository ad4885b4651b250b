"""Convert the weights of a format version 1 model to the current format."""

from collections.abc import Mapping

import numpy as np

from chatcore.arrays import Floats
from chatcore.pooled_model.pooling import Pooling

_CONSTANT_FEATURE = 0.5  # The value of the first feature in version 1.
# Version 1 folded hash buckets into this many features, with a sign from the next bit.
_FOLDED_FEATURE_COUNT = 2048


def upgrade_arrays(arrays: Mapping[str, Floats]) -> Mapping[str, Floats]:
    """Return `arrays` in the current format, with identical scores.

    Version 1's window head becomes the context head, with a peak weight of 0. Its author head becomes the
    role head, pooled as a plain mean, and also replaces the peak head for scoring lines.
    """
    if "word_centre" not in arrays:
        return arrays
    window, author = 0, 1
    weights = arrays["weights"].astype(np.float64)
    window_bias, author_bias = (_CONSTANT_FEATURE * weights[:, 0]).tolist()
    whitened, folded = np.split(weights[[author, window, author], 1:].T, [len(arrays["centre"])])
    embedding, folded = arrays["whitening"] @ whitened, folded * arrays["word_scale"]
    bucket = np.arange(len(arrays["rarity"]))
    words = folded[bucket % _FOLDED_FEATURE_COUNT] * np.where(bucket & _FOLDED_FEATURE_COUNT, -1, 1)[:, None]
    pooling = Pooling(
        window_bias,
        peak_weight=0,
        role_power=0,
        role_pseudo_count=3,
        line_threshold=-author_bias,
        has_spans=False,
    )
    return pooling.to_arrays() | {
        "author_rules": np.array([[0, 1, 0, 0, author_bias]]),
        "embedding.weights": embedding,
        "words.rarity": arrays["rarity"],
        "words.weights": words.astype(np.float32),
        "words.pairs": np.zeros(1),
        "intercepts": -(arrays["centre"] @ embedding + arrays["word_centre"] @ folded),
    }
