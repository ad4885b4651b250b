"""Speaker profiles: the words that a speaker wrote in one conversation, and the words of the replies.

A profile counts each word once, regardless of frequency, and so represents writing style better than a mean
over messages.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, hstack

from chatcore.arrays import Bools, Floats, Ints, compute_offsets, concatenate_ranges
from chatcore.linear_models import cross_fit_svm
from chatcore.pooled_model.speaker_attribution import Speakers
from chatcore.text.hashing import HashedLinearModel, build_idf_vectors, compute_idf, hash_tokens
from chatcore.text.sparse_sets import SparseSets
from chatcore.text.tokenization import Tokens

UNIGRAM_BUCKETS, BIGRAM_BUCKETS = (
    2**17,
    2**19,
)  # Hash bucket counts, large enough that collisions are rare in a large corpus.

_REPLY_WEIGHT = 0.7  # The weight of the replies' words, relative to the speaker's own.
_SVM_COST = 0.5


@dataclass(frozen=True)
class Profiles:
    """One profile for each speaker."""

    own: SparseSets  # Unigrams and bigrams.
    replies: SparseSets  # The partners' unigrams.

    @classmethod
    def from_messages(cls, tokens: Tokens, words: SparseSets, speakers: Speakers) -> Profiles:
        """Build the profiles. `words` holds each message's hashed unigrams and bigrams."""
        order = np.argsort(speakers.speaker_indices, kind="stable")
        speaker_messages = SparseSets(
            order, compute_offsets(np.bincount(speakers.speaker_indices)), len(tokens)
        )
        return cls(
            words.union_rows(speaker_messages),
            hash_tokens(tokens, UNIGRAM_BUCKETS).union_rows(collect_replies(speakers)),
        )


def collect_replies(speakers: Speakers) -> SparseSets:
    """Return, for each speaker, the messages of the turns directly before and after their own.

    With two participants these are all of the partner's messages. In a group, the cost stays linear in the
    message count.
    """
    message_count = len(speakers.speaker_indices)
    turn_offsets = np.append(np.flatnonzero(np.diff(speakers.speaker_indices, prepend=-1)), message_count)
    speaker = speakers.speaker_indices[turn_offsets[:-1]]
    answered_turns = np.flatnonzero(np.diff(speakers.conversation[speaker]) == 0)
    # A turn between two turns of one speaker is listed once for that speaker.
    is_repeated = (np.diff(answered_turns, prepend=-2) == 1) & (
        speaker[answered_turns - 1] == speaker[answered_turns + 1]
    )
    turn = np.concatenate([answered_turns + 1, answered_turns[~is_repeated]])
    recipients = np.concatenate([speaker[answered_turns], speaker[answered_turns[~is_repeated] + 1]])
    turn = turn[np.argsort(recipients, kind="stable")]
    offsets = compute_offsets(np.bincount(recipients, minlength=len(speakers)))
    return SparseSets(
        concatenate_ranges(turn_offsets[turn], turn_offsets[turn + 1]),
        compute_offsets(np.diff(turn_offsets)[turn])[offsets],
        message_count,
    )


@dataclass(frozen=True)
class ProfileSvm:
    """A linear SVM on profiles. It has no intercept, which the author rules absorb."""

    own: HashedLinearModel
    replies: HashedLinearModel

    def compute_decisions(self, profiles: Profiles) -> Floats:
        return (self.own.compute_scores(profiles.own) + self.replies.compute_scores(profiles.replies))[:, 0]


def fit_profile_svm(
    profiles: Profiles, is_target: Bools, is_training: Bools, fold: Ints, seed: int
) -> tuple[ProfileSvm, Floats]:
    """Cross-fit on the `is_training` profiles. Return the mean SVM and the out-of-fold decision values."""
    own_idf, reply_idf = (np.sqrt(compute_idf(part)) for part in (profiles.own, profiles.replies))
    vectors = csr_array(
        hstack(
            [
                build_idf_vectors(profiles.own, own_idf),
                _REPLY_WEIGHT * build_idf_vectors(profiles.replies, reply_idf),
            ]
        )
    )
    weights, decisions = cross_fit_svm(vectors, is_target, is_training, fold, _SVM_COST, seed)
    own_weights, reply_weights = np.split(weights, [len(own_idf)])
    return ProfileSvm(
        HashedLinearModel(own_idf, own_weights), HashedLinearModel(reply_idf, _REPLY_WEIGHT * reply_weights)
    ), decisions
