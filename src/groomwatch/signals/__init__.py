"""Signals: things that one message does, whatever its topic, such as asking the other's age."""

from pathlib import Path

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

BUILTIN_EXAMPLES = Path(__file__).parent / "examples"
BUILTIN_WEIGHTS = Path(__file__).parent / "compiled"
