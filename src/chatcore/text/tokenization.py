"""Batch tokenization that is equivalent to NLTK's `TweetTokenizer(preserve_case=False)`.

Texts are split at spaces into chunks. Nearly all chunks are repeats, so each distinct one is tokenized once.
"""

import re
import secrets
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import chain, count

import numpy as np
from numba import njit

from chatcore.arrays import Bools, Ints, compute_offsets
from chatcore.corpus.line_breaks import fold_lines
from chatcore.progress import create_progress_bar

_MAX_CHUNK_LENGTH = 500  # In characters. NLTK's run time is superlinear in the length of a chunk.
_BATCH_SIZE = 200_000
_INITIAL_TABLE_BITS = 16  # The chunk hash table starts small and grows, to stay in the CPU cache.
_HASH_KEY = secrets.randbits(64)  # Prevents crafted hash collisions. Results do not depend on it.

# An inner space: one that a phone number or an ellipsis may span, possibly after HTML entities are decoded.
_INNER_SPACE = re.compile(r" (?=[\d*\-.()&])(?<=[\d*\-.);] )")
_BEFORE_INNER, _AFTER_INNER = (
    np.array([byte < 128 and bool(_INNER_SPACE.search(context.format(chr(byte)))) for byte in range(256)])
    for context in ("{} 0", "0 {}")
)
# Fast paths: a single word, or words with punctuation that forms no emoticon or URL.
_WORD = "[A-Za-z]+(?:['-][A-Za-z]+)*"
_PLAIN_WORD = re.compile(rf"({_WORD})([,.?!]?|(?<=[A-Za-z]{{3}})[:;])")
_PLAIN_CHUNK = re.compile(
    rf"""(?!.*(\W)\1{{3}})(?:(?>{_WORD})(?!['-]+[A-Za-z])|[,?!"'’()/*]|\.++(?![A-Za-z-]))+"""
)
_SINGLE_TOKEN = re.compile(r"[:;]-?[()DP]|\d{1,4}", re.ASCII)  # Common emoticons and short numbers.
# Words such as "2nite", which the lexicon has. An 8 beside a "d" or "p" is an emoticon.
_WORD_WITH_DIGITS = re.compile(r"(?!.*(?:8o?[dp]|[dp]o?8|(.)\1{3}))([a-z]{3,})?([a-z]*[0-9]{1,2}[a-z]*)")
_PLAIN_TOKEN = re.compile(rf"{_WORD}|\.+|.")
_ALPHANUMERIC_RUN = re.compile(r"\w+")
_LINK_WORD_OR_MARK = re.compile(r"(?:https?://|www\.)\S+|[@#]?\w+(?:['-]\w+)*(?:\.(?:com|org|net)\b)?|\S")
_FALLBACK_TOKEN = re.compile(r"[^\W\d_]+(?:'[^\W\d_]+)?|\d+|\S")


@dataclass(frozen=True)
class Tokens:
    """Tokenized texts. Text `t` has the word ids `ids[offsets[t]:offsets[t + 1]]`, which index `words`."""

    words: Sequence[str]
    ids: Ints
    offsets: Ints

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, text_index: int) -> list[str]:
        return [self.words[i] for i in self.ids[self.offsets[text_index] : self.offsets[text_index + 1]]]

    def hash_words(self) -> Ints:
        """Return the CRC-32 of each of `words`, which is stable across processes."""
        return np.array([zlib.crc32(word.encode(errors="surrogatepass")) for word in self.words], np.int64)

    def slice_texts(self, start: int, stop: int) -> Tokens:
        """Return the texts from `start` up to `stop`, with the same vocabulary."""
        offsets = self.offsets[start : stop + 1]
        return Tokens(self.words, self.ids[offsets[0] : offsets[-1]], offsets - offsets[0])


def tokenize(texts: Sequence[str], split: Callable[[str], Sequence[str]] | None = None) -> Tokens:
    """Tokenize `texts`.

    Args:
        texts: Messages as `clean_text` returns them.
        split: A function from a chunk to its tokens, to use instead of NLTK's rules.
    """
    split = split or _tokenize_chunk
    word_ids: dict[str, int] = defaultdict(count().__next__)
    ids, sizes = [np.zeros(0, np.int32)], [np.zeros(0, np.int64)]
    with create_progress_bar("Tokenizing", total=len(texts), unit="messages") as progress_bar:
        for start in range(0, len(texts), _BATCH_SIZE):
            chunks, chunk_ids, last_chunks = _split_into_chunks(texts[start : start + _BATCH_SIZE])
            chunk_tokens = list(map(split, chunks))
            lengths = np.fromiter(map(len, chunk_tokens), np.int64)
            ends = np.cumsum(lengths[chunk_ids])
            ids.append(np.empty(ends[-1], np.int32))
            chunk_word_ids = np.fromiter(
                map(word_ids.__getitem__, chain.from_iterable(chunk_tokens)), np.int32
            )
            _expand_chunks(chunk_word_ids, compute_offsets(lengths), chunk_ids, ids[-1])
            sizes.append(np.diff(ends[last_chunks], prepend=0))
            progress_bar.update(len(last_chunks))
    return Tokens(list(word_ids), np.concatenate(ids), compute_offsets(np.concatenate(sizes)))


def tokenize_alphanumeric(texts: Sequence[str]) -> Tokens:
    """Tokenize `texts` into lower-case runs of letters and digits, without punctuation."""
    return tokenize(texts, lambda chunk: _ALPHANUMERIC_RUN.findall(chunk.lower()))


def tokenize_words(texts: Sequence[str]) -> Tokens:
    """Tokenize `texts` into lower-case links, words and marks, without NLTK, whose import takes a second."""
    return tokenize(texts, lambda chunk: _LINK_WORD_OR_MARK.findall(chunk.lower()))


def _split_into_chunks(texts: Sequence[str]) -> tuple[list[str], Ints, Ints]:
    """Split `texts` into chunks that no token spans. Inside a chunk, a tab represents an inner space.

    Returns:
        The distinct chunks, the chunk id of each occurrence, and the index of each text's last occurrence.
    """
    # Encode each text separately, since one emoji would make a joined string use four bytes per character.
    lines = [
        (text if text.isascii() else _INNER_SPACE.sub("\t", text)).encode(errors="surrogatepass")
        for text in map(fold_lines, texts)
    ]
    data = np.frombuffer(bytearray(b"\n").join([*lines, b""]), np.uint8)
    ends = _find_chunk_ends(data, _BEFORE_INNER, _AFTER_INNER)
    chunk_ids, distinct = _deduplicate_chunks(data, ends, np.uint64(_HASH_KEY))
    chunks = distinct.tobytes().decode(errors="surrogatepass").split(" ")[:-1]
    return chunks, chunk_ids, np.flatnonzero(data[ends] == ord("\n"))


@njit(cache=True)
def _find_chunk_ends(data: Ints, before: Bools, after: Bools) -> Ints:
    """Return the indices of newlines and outer spaces, and replace ASCII inner spaces by tabs in `data`."""
    ends, count = np.empty(len(data) + 1, np.int64), 0
    for index in range(len(data)):
        if (
            0 < index < len(data) - 1
            and before[data[index - 1]]
            and data[index] == 32
            and after[data[index + 1]]
        ):
            data[index] = 9
        ends[count] = index
        count += (data[index] == 32) | (data[index] == 10)
    return ends[:count]


@njit(cache=True)
def _deduplicate_chunks(data: Ints, ends: Ints, key: np.uint64) -> tuple[Ints, Ints]:
    """Return each chunk's id, in order of first occurrence, and the distinct chunks, space-terminated."""
    bits = min(int(np.log2(len(ends))) + 2, _INITIAL_TABLE_BITS)
    table = np.full(1 << bits, -1, np.int32)
    chunk_ids, offsets = np.empty(len(ends), np.int32), np.zeros(len(ends) + 1, np.int64)
    distinct, hashes = np.empty(len(data), np.uint8), np.empty(len(ends), np.uint64)
    distinct_count = start = 0
    for index in range(len(ends)):
        size, chunk_hash = ends[index] - start, key
        for i in range(size):
            chunk_hash = (chunk_hash ^ np.uint64(data[start + i])) * np.uint64(0x9E3779B97F4A7C15)
        slot = np.int64(chunk_hash >> np.uint64(64 - bits))
        chunk_id = np.int64(table[slot])
        while chunk_id >= 0:
            if hashes[chunk_id] == chunk_hash and offsets[chunk_id + 1] - offsets[chunk_id] == size + 1:
                stored_start, differences = offsets[chunk_id], 0
                for i in range(size):
                    differences += distinct[stored_start + i] != data[start + i]
                if not differences:
                    break
            slot = (slot + 1) & (len(table) - 1)
            chunk_id = np.int64(table[slot])
        if chunk_id < 0:
            chunk_id = np.int64(distinct_count)
            table[slot] = chunk_id
            distinct_count += 1
            hashes[chunk_id], offsets[distinct_count] = chunk_hash, offsets[chunk_id] + size + 1
            distinct[offsets[chunk_id] : offsets[distinct_count] - 1] = data[start : start + size]
            distinct[offsets[distinct_count] - 1] = 32
            if 4 * distinct_count > len(table):
                bits += 1
                table = _build_hash_table(hashes[:distinct_count], bits)
        chunk_ids[index] = chunk_id
        start += size + 1
    return chunk_ids, distinct[: offsets[distinct_count]]


@njit(cache=True)
def _build_hash_table(hashes: Ints, bits: int) -> Ints:
    table = np.full(1 << bits, -1, np.int32)
    for chunk_id, chunk_hash in enumerate(hashes):
        slot = np.int64(chunk_hash >> np.uint64(64 - bits))
        while table[slot] >= 0:
            slot = (slot + 1) & (len(table) - 1)
        table[slot] = chunk_id
    return table


@njit(cache=True)
def _expand_chunks(word_ids: Ints, offsets: Ints, chunk_ids: Ints, out: Ints) -> None:
    """Write the word ids of each chunk in `chunk_ids` to `out`."""
    size = 0
    for chunk_id in chunk_ids:
        for i in range(offsets[chunk_id], offsets[chunk_id + 1]):
            out[size] = word_ids[i]
            size += 1


def _tokenize_chunk(chunk: str) -> Sequence[str]:
    if chunk.isalpha() and chunk.isascii():
        return (chunk.lower(),)
    return (
        _FALLBACK_TOKEN.findall(chunk.lower())
        if len(chunk) > _MAX_CHUNK_LENGTH
        else _tokenize_like_nltk(chunk)
    )


@lru_cache(maxsize=200_000)  # Streams and partitioned corpora repeat chunks across calls.
def _tokenize_like_nltk(chunk: str) -> Sequence[str]:
    if match := _PLAIN_WORD.fullmatch(chunk):
        return (match[1].lower(), *match[2])
    if _PLAIN_CHUNK.fullmatch(chunk):
        return tuple(_PLAIN_TOKEN.findall(chunk.lower()))
    if _SINGLE_TOKEN.fullmatch(chunk):
        return (chunk,)
    if match := _WORD_WITH_DIGITS.fullmatch(chunk):
        return tuple(filter(None, match.group(2, 3)))
    tokenize_tweet, has_emoticon = _load_tweet_tokenizer()
    # Equivalent to `preserve_case=False`, but skips the emoticon search for lower-case tokens.
    return tuple(
        token if token == (lower := token.lower()) or has_emoticon(token) else lower
        for token in tokenize_tweet(chunk.replace("\t", " "))
    )


@cache
def _load_tweet_tokenizer() -> tuple[Callable[[str], list[str]], Callable[[str], object]]:
    from nltk.tokenize import casual  # Imported late: it takes a second, and `scan` never needs it.

    return casual.TweetTokenizer().tokenize, casual.EMOTICON_RE.search
