"""BERT inference on a CPU with ONNX Runtime. It does not import torch, and batches need no padding."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from chatcore.arrays import Floats, Ints
from chatcore.encoders.bert_graph import BertGraph
from chatcore.encoders.files import EncoderFiles
from chatcore.encoders.subword_tokenizer import SubwordTokenizer
from chatcore.errors import InputError
from chatcore.execution.cores import CORE_COUNT

_TOKENS_PER_BATCH = 384  # Keeps a layer's activations in the CPU cache.


def quantize_rows(table: Floats) -> tuple[Ints, Floats]:
    """Return `table` as int8, and a column of scales. Their product approximates it."""
    scales = np.abs(table).max(axis=1, keepdims=True) / 127 + 1e-12
    return np.rint(table / scales).astype(np.int8), scales


def load_bert_weights(
    source: EncoderFiles, weight_deltas: Mapping[str, Floats], int8_embeddings: bool = False
) -> dict[str, Floats]:
    """Return the model's float32 parameters. The arguments are those of `BertNetwork`."""
    try:
        stored = load_file(source.directory / "model.safetensors")
    except SafetensorError as error:
        raise InputError(f"The encoder's weights in {source.directory} are damaged: {error}.") from None
    weights = {
        name.removeprefix("bert.").replace("gamma", "weight").replace("beta", "bias"): array.astype(
            np.float32, copy=False
        )
        for name, array in stored.items()
    }
    for name, delta in weight_deltas.items():
        weights[name] = (weights[name] + delta).astype(np.float32, copy=False)
    if int8_embeddings:
        name = "embeddings.word_embeddings.weight"
        weights[name] = np.multiply(*quantize_rows(weights[name]))
    return weights


def build_calibration_sample(weights: Mapping[str, Floats], tokenizer: SubwordTokenizer) -> Floats:
    """Return the summed embeddings of synthetic token ids, which calibrate int8 without any chat text."""
    size = tokenizer.vocabulary_size
    ids = np.random.default_rng(0).integers(size // 30, min(size, max(4000, size // 8)), (16, 16))
    ids[:, [0, -2, -1]] = np.array(tokenizer.encode(["."])[0])[[0, -2, -1]]
    return _lookup_embeddings(weights, ids)


def _lookup_embeddings(weights: Mapping[str, Floats], ids: Ints) -> Floats:
    words, positions, types = (
        weights[f"embeddings.{kind}_embeddings.weight"] for kind in ("word", "position", "token_type")
    )
    return words[ids] + (positions[: ids.shape[1]] + types[0])


class BertNetwork:
    """A `Network` that groups sequences of equal length into batches."""

    def __init__(
        self,
        source: EncoderFiles,
        tokenizer: SubwordTokenizer,
        first_token: bool,
        int8: bool,
        weight_deltas: Mapping[str, Floats] | None = None,
        int8_embeddings: bool = False,
    ) -> None:
        """Load the weights and create the inference sessions.

        Args:
            source: The model's files.
            tokenizer: The model's tokenizer, for the calibration input.
            first_token: Return the [CLS] state instead of the mean over the tokens.
            int8: Quantize the matrix products.
            weight_deltas: Arrays to add to the stored weights of the same names.
            int8_embeddings: Round the token embeddings as the on-device bundle stores them. Any difference in
                the input changes how int8 activations round, and with that the output.
        """
        self._weights = load_bert_weights(source, weight_deltas or {}, int8_embeddings)
        graph = BertGraph(source.config, self._weights, first_token)
        if int8:
            graph = graph.quantize(build_calibration_sample(self._weights, tokenizer))
        # Concurrent single-threaded batches are fastest. A single window is long enough to use all threads.
        self._session = graph.create_session()
        self._single_batch_session = (
            graph.create_session(thread_count=CORE_COUNT) if first_token and int8 else self._session
        )
        self._weights = {
            name: array for name, array in self._weights.items() if name.startswith("embeddings.")
        }

    def __call__(self, sequences: Sequence[Sequence[int]]) -> Floats:
        lengths = np.array([len(tokens) for tokens in sequences])
        batches: list[Ints] = []
        for length in np.unique(lengths)[::-1]:
            rows = np.flatnonzero(lengths == length)
            batches += np.array_split(rows, min(len(rows), -(-len(rows) * length // _TOKENS_PER_BATCH)))
        session = self._single_batch_session if len(batches) == 1 else self._session

        def run_batch(rows: Ints) -> Floats:
            (states,) = session.run(
                None, {"input": _lookup_embeddings(self._weights, np.array([sequences[i] for i in rows]))}
            )
            return states.reshape(len(rows), -1, states.shape[-1]).mean(axis=1)

        with ThreadPoolExecutor(CORE_COUNT) as pool:
            vectors = np.concatenate(list(pool.map(run_batch, batches)))
        return vectors[np.argsort(np.concatenate(batches))]
