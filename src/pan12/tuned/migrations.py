"""Express the weights of format version 1 as a special case of the current model."""

from collections.abc import Mapping

import numpy as np

from chatcore.arrays import Floats
from chatcore.pooled_model.pooling import Pooling, SmoothedMean
from pan12.tuned.profiles import BIGRAM_BUCKETS, UNIGRAM_BUCKETS

_ROLE_SCALE = 10  # Scales an SVM's decision values to about the magnitude of logits.


def upgrade_arrays(arrays: Mapping[str, Floats]) -> Mapping[str, Floats]:
    """Convert version 1 arrays, preserving window scores exactly. Newer arrays are returned unchanged.

    Version 1 windows had two exponentially decayed means and no peak, so its line scores fill the peak head.
    Its author score included who wrote first, which flagged partners who greeted first. That feature is now
    fixed at 0.5.
    """
    if "posts.table" not in arrays:
        return arrays
    posts, profiles = (_split_weight_table(arrays[f"{name}.table"]) for name in ("posts", "profiles"))
    by_target, in_positive_chat, is_evidence = range(3)
    heads, scales = [is_evidence, in_positive_chat, by_target], np.array([1, 1, _ROLE_SCALE], np.float32)
    speaker_weight, context_weight, window_bias = arrays["windows"].tolist()
    pooling = Pooling(
        bias=window_bias,
        peak_weight=0,
        context=SmoothedMean(context_weight, pseudo_count=2, half_life=8, growth=0.1, growth_after=10),
        speaker=SmoothedMean(
            speaker_weight / _ROLE_SCALE, pseudo_count=1, half_life=8, growth=0.05, growth_after=10
        ),
        role_power=0,
        has_spans=False,
    )
    profile_weight, mean_post_weight, _partner_margin_weight, first_speaker_weight, bias = arrays[
        "authors"
    ].tolist()
    bias += profile_weight * float(arrays["profiles.bias"][0]) + first_speaker_weight / 2
    own_width = UNIGRAM_BUCKETS + BIGRAM_BUCKETS
    return pooling.to_arrays() | {
        "author_rules": np.array([[0, mean_post_weight / _ROLE_SCALE, 0, profile_weight, bias]]),
        "intercepts": arrays["posts.bias"][heads] * scales,
        "messages.rarity": posts[0],
        "messages.weights": np.ascontiguousarray(posts[1][:, heads] * scales),
        "own.rarity": profiles[0][:own_width],
        "own.weights": profiles[1][:own_width],
        "heard.rarity": profiles[0][own_width:],
        "heard.weights": profiles[1][own_width:],
    }


def _split_weight_table(table: Floats) -> tuple[Floats, Floats]:
    """Return the idf and weights of a table whose rows are the squared idf and idf-scaled weights."""
    idf = np.sqrt(table[:, 0])
    return idf, table[:, 1:] / idf[:, None]
