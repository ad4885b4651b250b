"""A Python host of a bundle, equivalent to `host/host.mjs`. It reads nothing but the bundle's files."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import regex

from chatcore.arrays import Floats, Ints
from chatcore.encoders.bert_graph import onnxruntime  # Imported there with its telemetry disabled.
from chatcore.encoders.subword_tokenizer import SubwordTokenizer
from chatcore.errors import InputError
from groomwatch.export import GRAPH_FILE, MANIFEST_FILE, MODEL_TOKENIZER_FILE, TOKENIZER_FILE


class BundleRunner:
    """Runs a bundle on ONNX Runtime, on one thread."""

    def __init__(self, directory: Path) -> None:
        self.manifest = json.loads((directory / MANIFEST_FILE).read_bytes())
        self._tokenizer = _load_tokenizer(directory / TOKENIZER_FILE)
        self._model_tokenizer = self.manifest["model"] and _load_tokenizer(directory / MODEL_TOKENIZER_FILE)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(
            directory / GRAPH_FILE, options, ["CPUExecutionProvider"]
        )

    def create_state(self) -> Floats:
        return np.zeros(self.manifest["inputs"]["state"]["shape"], np.float32)

    def build_inputs(
        self,
        text: str = "",
        previous_text: str = "",
        is_local_user: bool = False,
        is_minor: bool = False,
        dismiss: bool = False,
    ) -> dict[str, np.ndarray]:
        """Return the graph's inputs for one event, except for the state.

        Args:
            text: The message. It is empty for a dismissal.
            previous_text: The conversation's previous message, if the same author wrote it.
            is_local_user: Whether the device's user wrote the message.
            is_minor: Whether the device's user is under 18.
            dismiss: Whether the event is a dismissal.
        """
        text, previous_text = "" if is_local_user else text.strip(), previous_text.strip()
        if len(text) > (limit := self.manifest["max_message_length"]):
            raise InputError(f"text has {len(text):,} characters, but the limit is {limit:,}.")
        may_continue = regex.match(self.manifest["continuation_pattern"], f"{previous_text}\0{text}")
        inputs = {
            "token_ids": _tokenize_text(self._tokenizer, text),
            "joined_token_ids": _tokenize_text(
                self._tokenizer, f"{previous_text} {text}" if may_continue else ""
            ),
            "from_other": np.array(bool(text)),
            "is_minor": np.array(is_minor),
            "dismiss": np.array(dismiss),
        }
        if self._model_tokenizer:
            inputs["model_token_ids"] = _tokenize_text(self._model_tokenizer, text)
            inputs["character_count"] = np.array(len(text), np.int32)
        return inputs

    def run_event(self, state: Floats, **event: Any) -> dict[str, np.ndarray]:
        """Return the graph's outputs, by name. `event` has the arguments of `build_inputs`."""
        return self.run_graph(state, self.build_inputs(**event))

    def run_graph(self, state: Floats, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        names = list(self.manifest["outputs"])
        outputs = self._session.run(names, inputs | {"state": state})
        return dict(zip(names, outputs, strict=True))


def _load_tokenizer(path: Path) -> SubwordTokenizer:
    return SubwordTokenizer(json.loads(path.read_bytes()), max_length=0, keep_end=False, split_special=False)


def _tokenize_text(tokenizer: SubwordTokenizer, text: str) -> Ints:
    return np.array(tokenizer.encode_content([text])[0], np.int32)
