"""Text embeddings from any Hugging Face encoder."""

import logging
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from itertools import chain, compress, pairwise
from typing import Literal
from weakref import WeakValueDictionary

import numpy as np
from safetensors import safe_open

from chatcore.arrays import Floats, Ints, compute_offsets, concatenate_ranges
from chatcore.corpus.corpus import encode_categories
from chatcore.corpus.line_breaks import fold_lines
from chatcore.detection.model_files import EncoderId
from chatcore.encoders.cache import CacheOption, DiskCache, get_cache_directory, is_disk_cache_enabled
from chatcore.encoders.files import EncoderFiles, build_revision_mismatch_error, strip_config_suffix
from chatcore.encoders.memory_cache import MemoryCache
from chatcore.encoders.pooling_config import PoolingConfig, load_message_config, load_window_config
from chatcore.encoders.subword_tokenizer import SubwordTokenizer
from chatcore.encoders.text_encoding import Network, encode_full_texts, encode_truncated_texts, normalize_rows
from chatcore.errors import InputError
from chatcore.execution.hardware import is_gpu_available
from chatcore.execution.ray_cluster import map_on_ray
from chatcore.progress import create_progress_bar
from chatcore.text.spans import SENTENCE_TERMINATORS
from chatcore.text.tokenization import tokenize

Pooling = Literal["mean", "cls", "cls-newest"]

MAX_WINDOW_TOKENS = 512

_log = logging.getLogger(__name__)
_networks: WeakValueDictionary[object, Network] = WeakValueDictionary()  # Shared between Encoders.
# A chunk takes a few seconds on a CPU. Each is cached when it is done, so that a job can resume.
_MESSAGES_PER_CHUNK, _WINDOWS_PER_CHUNK = 4096, 256
_LONG_JOB_CHUNKS = 4
# The cache key of a sequence of token ids is this prefix and the packed ids. No text's key has a line break.
_ID_KEY_PREFIX, _PACKED_ID = "\n", np.dtype("<i4")
# Up to MiniLM's hidden size, a CPU finishes most jobs before torch and a GPU would have started.
_MAX_CPU_HIDDEN_SIZE = 384


class Encoder:
    """Maps texts to embeddings. An embedding depends only on its own text, never on the rest of the batch.

    The pooling modes are:

    - `mean`: a unit vector for a message, pooled as the model declares and otherwise by the mean. A long
      message is encoded in segments, which are averaged.
    - `cls`: the last layer's [CLS] state, as in the paper. The end of a long text is truncated.
    - `cls-newest`, for fine-tuned models: the [CLS] state as a unit vector. The start is truncated.
    """

    def __init__(
        self,
        name: str,
        pooling: Pooling,
        *,
        revision: str | None = None,
        cache: CacheOption = False,
        exact: bool = False,
    ) -> None:
        """Open an encoder, and download it if necessary.

        Args:
            name: A directory or a Hugging Face model name, with an optional @REVISION.
            pooling: How token states are reduced to one vector.
            revision: A previously recorded `id.revision`, to reproduce its embeddings.
            cache: Where to cache embeddings on disk: in this directory, in the default one (True), only if
                GROOMWATCH_CACHE is set (None), or nowhere (False).
            exact: Use 32-bit products instead of 8-bit integers on a CPU and TensorFloat-32 on a GPU.
        """
        self.source = EncoderFiles.find(name, revision and strip_config_suffix(revision))
        self.pooling = pooling
        # A fine-tuned model's tokenizer was saved with its training settings, so the defaults apply.
        if revision == self.source.id.revision or pooling == "cls-newest":
            self._pooling_config = PoolingConfig()
        else:
            self._pooling_config = (
                load_message_config(self.source) if pooling == "mean" else load_window_config(self.source)
            )
        if revision not in (None, self.id.revision):
            raise build_revision_mismatch_error(name)
        self._cache_option = cache
        self._exact = exact
        self._encoded_count = 0

    def __reduce__(self) -> tuple[Callable[..., Encoder], tuple[str, Pooling]]:
        """Pickle by reference. The receiving process opens the same encoder, without a disk cache."""
        return partial(Encoder, revision=self.id.revision, exact=self._exact), (self.reference, self.pooling)

    @property
    def id(self) -> EncoderId:
        """The identifier that a model records. It has no path, and its revision determines the embeddings."""
        return EncoderId(self.source.id.name, self.source.id.revision + self._pooling_config.suffix)

    @property
    def reference(self) -> str:
        """The name that reopens the same files on this machine: a path, or NAME@COMMIT."""
        source = self.source
        return str(source.directory) if source.is_local else f"{source.id.name}@{source.id.revision}"

    @cached_property
    def dimension(self) -> int:
        return self.source.config.get("hidden_size") or len(self._encode(["."])[0])

    @cached_property
    def backend(self) -> Literal["torch", "fp32", "int8"]:
        prefers_cpu = (
            self.pooling == "mean" and self.source.config.get("hidden_size", 0) <= _MAX_CPU_HIDDEN_SIZE
        )
        if not self.source.is_plain_bert or (not prefers_cpu and is_gpu_available()):
            return "torch"
        return "fp32" if self._exact else "int8"

    @cached_property
    def exact(self) -> Encoder:
        """The same encoder with 32-bit arithmetic."""
        return Encoder(
            self.reference, self.pooling, revision=self.id.revision, cache=self._cache_option, exact=True
        )

    @cached_property
    def embedding_cache(self) -> DiskCache | MemoryCache:
        """The cache of embeddings: on disk if that is enabled, and otherwise in memory."""
        if not is_disk_cache_enabled(self._cache_option):
            return MemoryCache()
        return DiskCache(
            get_cache_directory(self._cache_option), f"{self.id.revision}-{self.pooling}-{self.backend}"
        )

    def clear_memory_cache(self) -> None:
        """Discard the embeddings that are cached in memory. A disk cache is unchanged."""
        if isinstance(vars(self).get("embedding_cache"), MemoryCache):
            del self.embedding_cache

    def embed(self, texts: Sequence[str], engine: str | None = None) -> Floats:
        """Return a float16 embedding for each text. Each distinct text is encoded once.

        Args:
            texts: The texts. Line breaks are treated as spaces.
            engine: "ray" to encode on Ray. Any other value encodes in this process.
        """
        return self._embed_keys(map(fold_lines, texts), self._encode, engine)

    def embed_token_ids(self, ids: Ints, offsets: Ints, engine: str | None = None) -> Floats:
        """Return a float16 unit embedding for each short sequence of token ids, without special tokens.

        Args:
            ids: The concatenated sequences.
            offsets: The offsets of the sequences in `ids`.
            engine: As for `embed`.
        """
        packed = ids.astype(_PACKED_ID).tobytes().decode("latin-1")
        bounds = pairwise((_PACKED_ID.itemsize * offsets).tolist())
        keys = (_ID_KEY_PREFIX + packed[start:end] for start, end in bounds)
        return self._embed_keys(keys, self._encode_packed_ids, engine)

    def _embed_keys(
        self, keys: Iterable[str], encode: Callable[[list[str]], Floats], engine: str | None
    ) -> Floats:
        """Return the cached embedding of each key, and call `encode` on the distinct missing keys."""
        distinct, codes = encode_categories(keys)
        vectors = np.empty((len(distinct), self.dimension), np.float16)
        missing = self.embedding_cache.fill(distinct, vectors)
        # Sort by length, so that a chunk forms few batches.
        missing = missing[np.argsort([len(distinct[i]) for i in missing], kind="stable")]
        chunk_size = _MESSAGES_PER_CHUNK if self.pooling == "mean" else _WINDOWS_PER_CHUNK
        previous_count, self._encoded_count = self._encoded_count, self._encoded_count + len(missing)
        if (
            previous_count < _LONG_JOB_CHUNKS * chunk_size <= self._encoded_count
            and self._cache_option is None
            and not is_disk_cache_enabled(None)
        ):
            _log.warning(
                "This job encodes many texts without caching their embeddings. To resume or repeat it "
                "quickly, pass --cache (in Python, cache=True) or set GROOMWATCH_CACHE to a directory. "
                "Embeddings are as sensitive as the chats."
            )
        with create_progress_bar("Encoding", total=len(missing), unit="texts") as progress_bar:
            chunk_rows = [missing[start : start + chunk_size] for start in range(0, len(missing), chunk_size)]
            chunks = [[distinct[i] for i in rows] for rows in chunk_rows]
            encoded = (map_on_ray if engine == "ray" and chunks else map)(encode, chunks)
            for rows, chunk, chunk_vectors in zip(chunk_rows, chunks, encoded, strict=True):
                vectors[rows] = chunk_vectors
                self.embedding_cache.store(chunk, vectors[rows])
                progress_bar.update(len(rows))
        return vectors[codes]

    def tokenize_texts(self, texts: Sequence[str]) -> tuple[Ints, Ints]:
        """Return the concatenated subword ids of `texts`, without special tokens, and each text's offset.

        Each distinct space-delimited word is tokenized once, which is several times faster than tokenizing
        whole texts. WordPiece and SentencePiece give the same ids either way.
        """
        tokens = tokenize(texts, lambda chunk: list(filter(None, chunk.split("\t"))))
        words = map(str.lower, tokens.words) if self._pooling_config.lower_case else tokens.words
        word_ids = self.tokenizer.encode_content([f" {word}" for word in words])
        offsets = compute_offsets(list(map(len, word_ids)))
        starts, ends = offsets[tokens.ids], offsets[tokens.ids + 1]
        ids = np.fromiter(chain.from_iterable(word_ids), np.int32)
        return ids[concatenate_ranges(starts, ends)], compute_offsets(ends - starts)[tokens.offsets]

    @cached_property
    def terminator_ids(self) -> Ints:
        """The ids of the tokens that can end a sentence."""
        return np.array(self.tokenizer.find_token_ids(SENTENCE_TERMINATORS), np.int32)

    def tokenize_words(self, words: Sequence[str]) -> list[list[int]]:
        """Return the subword ids of each word, tokenized separately."""
        tokenizer = self.tokenizer
        return [tokenizer.truncate(ids, tokenizer.max_length) for ids in tokenizer.encode_content(words)]

    def load_token_embeddings(self) -> Floats | None:
        """Return the input embedding matrix, or None if the model does not store it as BERT does."""
        if not (path := self.source.directory / "model.safetensors").is_file():
            return None
        with safe_open(path, "numpy") as file:
            for name in file.keys():  # noqa: SIM118
                if name.endswith("word_embeddings.weight") and file.get_slice(name).get_dtype() != "BF16":
                    return file.get_tensor(name).astype(np.float32)
        return None

    def _encode_packed_ids(self, keys: list[str]) -> Floats:
        (prompt,) = self.tokenizer.encode_content([self._pooling_config.prompt.rstrip()])
        contents = (
            np.frombuffer(key.removeprefix(_ID_KEY_PREFIX).encode("latin-1"), _PACKED_ID) for key in keys
        )
        sequences = [self.tokenizer.build_sequence(prompt + ids.tolist()) for ids in contents]
        return normalize_rows(self._network(sequences))

    def _encode(self, texts: list[str]) -> Floats:
        if self.pooling == "mean":
            texts = [self._pooling_config.prompt + text for text in texts]
            if self._pooling_config.lower_case:
                texts = [text.lower() for text in texts]
            return encode_full_texts(texts, self.tokenizer, self._network)
        if self.pooling == "cls-newest":
            return normalize_rows(encode_truncated_texts(texts, self.tokenizer, self._network))
        vectors = encode_truncated_texts(texts, self.tokenizer, self._encode_with_token_cache)
        if not np.abs(vectors).max() < np.finfo(np.float16).max:
            raise InputError(
                f"The [CLS] vectors of {self.id.name} overflow float16; use it with `fl finetune`."
            )
        return vectors

    def _encode_with_token_cache(self, sequences: Sequence[Sequence[int]]) -> Floats:
        """Encode distinct `sequences`, and cache those of maximum length under their token ids.

        Truncation gives all of a conversation's over-long windows with the same first message the same ids.
        """
        vectors = np.empty((len(sequences), self.source.config.get("hidden_size", 0)), np.float16)
        is_missing = np.ones(len(sequences), bool)
        full_rows = np.flatnonzero([len(ids) == self.tokenizer.max_length for ids in sequences])
        if not vectors.size or not len(full_rows):
            return self._network(sequences)
        # A text's key never contains a line feed, so these keys cannot collide with one.
        keys = ["\n".join(map(str, sequences[row])) for row in full_rows.tolist()]
        cached = vectors[full_rows]
        uncached = self.embedding_cache.fill(keys, cached)
        vectors[full_rows], is_missing[np.delete(full_rows, uncached)] = cached, False
        if is_missing.any():
            with np.errstate(over="ignore"):  # `_encode` rejects an overflow.
                vectors[is_missing] = self._network(list(compress(sequences, is_missing)))
        self.embedding_cache.store([keys[index] for index in uncached], vectors[full_rows[uncached]])
        return vectors

    @cached_property
    def tokenizer(self) -> SubwordTokenizer:
        return self.source.build_tokenizer(
            self._pooling_config.max_tokens if self.pooling == "mean" else MAX_WINDOW_TOKENS,
            keep_end=self.pooling == "cls-newest",
            split_special=self._pooling_config.split_special,
        )

    @cached_property
    def _network(self) -> Network:
        first_token = self.pooling != "mean" or self._pooling_config.first_token
        if self.backend == "torch":
            from chatcore.encoders.torch_network import TorchNetwork

            return TorchNetwork(self.source, first_token, self._exact)
        from chatcore.encoders.bert_network import BertNetwork

        key = self.source.id, first_token, self.backend
        if (network := _networks.get(key)) is None:
            network = _networks[key] = BertNetwork(
                self.source, self.tokenizer, first_token, self.backend == "int8"
            )
        return network
