"""A compact sketch of a corpus, for estimating its overlap with another.

A conversation's key is the MinHash of its shingles of consecutive messages. It is invariant to ids, letter
case and punctuation, and usually to a missing message. The keys are stored in a Bloom filter with one hash
function. The sketch contains no text, but anyone who has a conversation can test its membership.
"""

import hashlib
import string
import zlib
from collections.abc import Sequence
from typing import Annotated

import msgspec
import numpy as np
from numpy.typing import NDArray

from chatcore.arrays import Ints
from chatcore.corpus.corpus import Corpus
from chatcore.corpus.line_breaks import fold_lines
from chatcore.corpus.warning_units import has_min_messages

Hashes = NDArray[np.uint64]

SHINGLE_SIZE = 4  # In messages. Unrelated conversations often share two or three greetings.
BYTES_PER_KEY = 4  # Sets 3% of the bits.
MAX_SKETCH_BYTES = 2**14
MAX_KEY_COUNT = 90_000  # Sets half of the bits of the largest sketch. Larger corpora are subsampled.
SIGNIFICANCE_LEVEL = 1e-6  # The probability of reporting an overlap between disjoint corpora.
_IGNORED_BYTES = (string.punctuation + " ").encode()


class CorpusSketch(msgspec.Struct, frozen=True):
    """A Bloom filter of conversation keys. The field names are keys of `model.json`."""

    salt: Annotated[int, msgspec.Meta(ge=0, lt=2**32)]  # Prevents comparing the sketches of two corpora.
    stride: Annotated[int, msgspec.Meta(ge=1, lt=2**32)]  # One key in `stride` is kept.
    bits: Annotated[bytes, msgspec.Meta(min_length=1)]

    @classmethod
    def from_corpora(cls, corpora: Sequence[Corpus]) -> CorpusSketch:
        """Build a sketch. The salt is derived from `corpora`, so that training is reproducible."""
        corpus_hashes = [_hash_messages(corpus) for corpus in corpora]
        digest = hashlib.sha256(b"".join(hashes.astype("<u8").tobytes() for hashes in corpus_hashes)).digest()
        salt = int.from_bytes(digest[:4])
        keys = np.concatenate(
            [_compute_minhash_keys(*pair, salt) for pair in zip(corpora, corpus_hashes, strict=True)]
        )
        stride = 1 + len(keys) // MAX_KEY_COUNT
        bits = np.zeros(8 * min(BYTES_PER_KEY * (len(keys) + 1), MAX_SKETCH_BYTES), bool)
        bits[_compute_bit_indices(keys, stride, len(bits))] = True
        return cls(salt, stride, np.packbits(bits).tobytes())

    def estimate_overlap(self, corpus: Corpus) -> float:
        """Estimate the fraction of `corpus` that is in the sketch, or return 0 if it is not significant."""
        from scipy.special import bdtrc

        bits = np.unpackbits(np.frombuffer(self.bits, np.uint8))
        # A bot's script can be the key of many conversations in both corpora, so each key counts once.
        keys = np.unique(_compute_minhash_keys(corpus, _hash_messages(corpus), self.salt))
        hits, fill_ratio = bits[_compute_bit_indices(keys, self.stride, len(bits))], bits.mean()
        if not hits.any() or bdtrc(int(hits.sum()) - 1, len(hits), fill_ratio) > SIGNIFICANCE_LEVEL:
            return 0.0
        return float((hits.mean() - fill_ratio) / (1 - fill_ratio))


def _hash_messages(corpus: Corpus) -> Hashes:
    texts = list(map(fold_lines, corpus.nonempty_messages.text))
    normalized_text = "\n".join(texts).lower().encode().translate(None, _IGNORED_BYTES)
    return np.fromiter(map(zlib.crc32, normalized_text.split(b"\n")), np.uint64, len(texts))


def _compute_minhash_keys(corpus: Corpus, hashes: Hashes, salt: int) -> Hashes:
    """Return a key for each conversation that is long enough for early warning."""
    offsets = corpus.nonempty_messages.offsets
    shingles = np.full(len(hashes), salt, np.uint64)
    for step in range(SHINGLE_SIZE):
        shingles = _mix_bits(shingles + np.roll(hashes, -step))
    is_included = has_min_messages(offsets)
    starts, ends = offsets[:-1][is_included], offsets[1:][is_included] - (SHINGLE_SIZE - 1)
    # The minimum of many hashes has leading zeros, so it is mixed again.
    return _mix_bits(np.minimum.reduceat(shingles, np.column_stack([starts, ends]).ravel())[::2])


def _compute_bit_indices(keys: Hashes, stride: int, bit_count: int) -> Ints:
    return keys[keys % stride == 0] // stride % bit_count


def _mix_bits(values: Hashes) -> Hashes:
    """Apply SplitMix64's finalizer: each input bit flips half of the output bits on average."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))
