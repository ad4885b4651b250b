"""The on-device bundle: the signals, an optional model and the warning rule, as one ONNX graph."""

from pathlib import Path

GRAPH_FILE = "model.onnx"
TOKENIZER_FILE = "tokenizer.json"
MODEL_TOKENIZER_FILE = "model_tokenizer.json"
MANIFEST_FILE = "manifest.json"
VECTORS_FILE = "test_vectors.json"
HOST_DIRECTORY = Path(__file__).with_name("host")  # Its files are copied into each bundle.

MAX_MESSAGE_LENGTH = 10_000  # Code points. It bounds the memory of the prefilter's padded batch.
