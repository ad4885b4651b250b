"""The built-in classifiers: a low-rank delta on a public encoder, a linear layer, and a prefilter."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from chatcore.arrays import Floats
from chatcore.encoders import Encoder
from chatcore.encoders.text_encoding import Network, normalize_rows
from groomwatch.signals import BUILTIN_WEIGHTS
from groomwatch.signals.prefilter import Prefilter
from groomwatch.signals.token_sequences import TokenSequences

_PROBE_TENSOR = "encoder.layer.0.intermediate.dense.weight"
_MAX_CACHED_SENTENCES = 100_000  # About 20 MB.
_PROBE_TOLERANCE = 1e-3  # Accepts a copy of the encoder in 16-bit floats.


class ClassifierMetadata(msgspec.Struct, frozen=True):
    """What a weights file records beside its tensors.

    Attributes:
        benign_rates: For each signal, in the order of the logits, the fraction of benign messages that fire.
        languages: The languages that the encoder reads.
        examples_hash: Of the written examples that it was trained on.
        probe: Some weights of the base encoder, which identify it under any name or directory.
    """

    benign_rates: dict[str, float]
    languages: tuple[str, ...]
    examples_hash: str
    probe: list[float]


def read_probe(encoder: Encoder) -> list[float]:
    """Return the weights that identify `encoder`. The list is empty if it is no BERT in safetensors."""
    if not encoder.source.is_plain_bert:
        return []
    try:
        with safe_open(encoder.source.directory / "model.safetensors", "numpy") as file:
            names = [name for name in file.keys() if name.endswith(_PROBE_TENSOR)]  # noqa: SIM118
            return file.get_slice(names[0])[:1][0].tolist() if names else []
    except SafetensorError:  # The encoder reports the damaged file when it loads.
        return []


def read_metadata(path: Path) -> ClassifierMetadata:
    with safe_open(path, "numpy") as file:
        return msgspec.json.decode(file.metadata()["classifier"], type=ClassifierMetadata)


def save_classifier(path: Path, tensors: Mapping[str, Floats], metadata: ClassifierMetadata) -> None:
    contiguous = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    save_file(contiguous, path, {"classifier": msgspec.json.encode(metadata).decode()})


def find_builtin_classifier(encoder: Encoder) -> BuiltinClassifier | None:
    """Return the built-in classifier that was trained on `encoder`, if there is one."""
    probe = read_probe(encoder)
    for path in sorted(BUILTIN_WEIGHTS.glob("*.safetensors")):
        expected = read_metadata(path).probe
        if len(probe) == len(expected) and np.allclose(probe, expected, atol=_PROBE_TOLERANCE):
            return BuiltinClassifier(path, encoder)
    return None


class BuiltinClassifier:
    """Computes the calibrated logits of the built-in signals. Tensors load on first use."""

    def __init__(self, path: Path, encoder: Encoder) -> None:
        """Open the weights file at `path`, which was trained on `encoder`."""
        self.path, self.metadata, self._encoder = path, read_metadata(path), encoder
        self.signal_names = list(self.metadata.benign_rates)
        # Chat repeats itself, and a stream scores a message again as the next one's context. The keys are
        # hashes under this process's random seed, so no text outlives its erasure.
        self._cached_logits: dict[int, bytes] = {}

    @cached_property
    def prefilter(self) -> Prefilter | None:
        tensors = self.read_tensors("prefilter.")
        return Prefilter(tensors) if tensors else None

    def compute_logits(self, tokens: TokenSequences) -> Floats:
        """Return a logit for each sentence and signal, without the prefilter."""
        if len(self._cached_logits) > _MAX_CACHED_SENTENCES:
            self._cached_logits = {}
        cache, sentences = self._cached_logits, tokens.to_lists()
        keys = [hash(str(ids)) for ids in sentences]
        if missing := {key: ids for key, ids in zip(keys, sentences, strict=True) if key not in cache}:
            vectors = self._network(list(map(self._encoder.tokenizer.build_sequence, missing.values())))
            logits = normalize_rows(vectors) @ self._output["weight"].T + self._output["bias"]
            cache.update(zip(missing, map(np.ndarray.tobytes, logits.astype(np.float32)), strict=True))
        packed = bytearray().join(map(cache.__getitem__, keys))
        return np.frombuffer(packed, np.float32).reshape(len(keys), len(self.signal_names))

    @cached_property
    def _output(self) -> dict[str, Floats]:
        return self.read_tensors("output.")

    @cached_property
    def _network(self) -> Network:
        from chatcore.encoders.bert_network import BertNetwork

        factors = self.read_tensors("lora.")
        layers = [name.removesuffix(".up") for name in factors if name.endswith(".up")]
        deltas = {f"{layer}.weight": factors[f"{layer}.up"] @ factors[f"{layer}.down"] for layer in layers}
        encoder = self._encoder
        return BertNetwork(
            encoder.source,
            encoder.tokenizer,
            first_token=False,
            int8=True,
            int8_embeddings=True,
            weight_deltas=deltas,
        )

    def read_tensors(self, prefix: str) -> dict[str, Floats]:
        with safe_open(self.path, "numpy") as file:
            names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118
            return {name.removeprefix(prefix): file.get_tensor(name).astype(np.float32) for name in names}
