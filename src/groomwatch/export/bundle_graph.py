"""The whole graph: one event of a conversation, from token ids and a state to a warning and the new state."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from onnx import ModelProto

from chatcore.encoders import Encoder
from federated.tuned.detector import TunedEmbeddingDetector
from groomwatch.export.encoder_graph import embed_spans
from groomwatch.export.graph_builder import GraphBuilder, Tensor
from groomwatch.export.model_graph import MODEL_STATE_PARTS, ModelGraph
from groomwatch.export.signal_graph import compute_scores, select_sentences
from groomwatch.export.spans import concatenate_spans
from groomwatch.export.warning_graph import WarningGraph
from groomwatch.on_device.rule import IS_WARNED, PEAKS, load_rule
from groomwatch.signals.classifier import BuiltinClassifier
from groomwatch.signals.finder import SIGNAL_THRESHOLD


class TensorSpec(NamedTuple):
    """An input or output, as the manifest describes it."""

    type: str
    shape: list[int | str]
    description: str


class BundleGraph:
    """Builds `model.onnx`.

    Attributes:
        state_parts: The number of floats in each part of the state, in order.
        inputs: The graph's inputs, by name.
        outputs: The graph's outputs, by name.
    """

    def __init__(
        self,
        encoder: Encoder,
        classifier: BuiltinClassifier,
        vocabulary: Mapping[str, int],
        detector: TunedEmbeddingDetector | None,
    ) -> None:
        """Describe the graph.

        Args:
            encoder: The base encoder of `classifier` and of `detector`.
            classifier: The signals.
            vocabulary: That of `tokenizer.json`.
            detector: The model, if any.
        """
        self._encoder, self._classifier, self._vocabulary = encoder, classifier, vocabulary
        self._rule = load_rule()
        self._model = None if detector is None else ModelGraph(detector.restrict_to_targets())
        signal_count = len(self._rule.strengths)
        self.state_parts = {"warning_rule": len(self._rule.create_state()), "previous_firings": signal_count}
        self._model_state_start = sum(self.state_parts.values())
        self.state_parts |= MODEL_STATE_PARTS if self._model else {}
        state_shape: list[int | str] = [sum(self.state_parts.values())]
        self.inputs = {
            "token_ids": TensorSpec("int32", ["tokens"], "The message, through tokenizer.json."),
            "joined_token_ids": TensorSpec(
                "int32",
                ["joined_tokens"],
                "If its author wrote the previous message and the two match continuation_pattern, the two "
                "joined by a space, through tokenizer.json. Otherwise empty.",
            ),
            "state": TensorSpec(
                "float32", state_shape, "The last new_state, or zeros in a new conversation."
            ),
            "from_other": TensorSpec(
                "bool", [], "Whether the event is a non-empty message from the contact."
            ),
            "is_minor": TensorSpec("bool", [], "Whether the device's user is under 18."),
            "dismiss": TensorSpec("bool", [], "Whether the event is the user's dismissal of the warning."),
        }
        if self._model:
            self.inputs |= {
                "model_token_ids": TensorSpec(
                    "int32", ["model_tokens"], "The message, through model_tokenizer.json."
                ),
                "character_count": TensorSpec("int32", [], "The number of code points in the message."),
            }
        self.outputs = {
            "new_state": TensorSpec("float32", state_shape, "The state to store. It holds no text."),
            "warning": TensorSpec("bool", [], "True at the message that raises a warning."),
            "contributions": TensorSpec(
                "float32", [signal_count], "Each signal's evidence. List the nonzero ones, highest first."
            ),
            "scores": TensorSpec("float32", [signal_count], "The message's probability of each signal."),
            "model_warns": TensorSpec("bool", [], "Whether the model's own warning rule holds."),
            "model_score": TensorSpec("float32", [], "The model's window score, or 0 without a model."),
        }

    def build_model(self) -> ModelProto:
        graph = GraphBuilder()
        inputs = {name: graph.add_input(name, spec.type, spec.shape) for name, spec in self.inputs.items()}
        state, from_other = inputs["state"], inputs["from_other"]
        rule_state = state[: self.state_parts["warning_rule"]]
        previous_firings = state[self.state_parts["warning_rule"] : self._model_state_start]
        warning_graph = WarningGraph(self._rule, inputs["is_minor"])
        is_dismissed = inputs["dismiss"] & (rule_state[IS_WARNED] > 0.0)
        rule_state = is_dismissed.choose(warning_graph.dismiss_warning(rule_state), rule_state)

        own_scores, joined_scores, evidence = self._score_message(inputs)
        firings = own_scores >= SIGNAL_THRESHOLD
        is_continued = (joined_scores >= SIGNAL_THRESHOLD) & ~firings & previous_firings.equals(0.0)
        scores = is_continued.choose(joined_scores, own_scores)
        other_parts = [from_other.choose(firings.cast(np.float32), previous_firings)]
        if self._model and evidence:
            model_state = is_dismissed.choose(0.0, state[self._model_state_start :])
            new_model_state, model_score, model_warns = self._model.advance_state(
                model_state,
                evidence,
                inputs["character_count"].cast(np.int64),
                warning_graph.compute_model_penalty(rule_state),
            )
            other_parts.append(from_other.choose(new_model_state, model_state))
        else:
            model_warns, model_score = graph.add_constant(False), graph.add_constant(0.0)
        new_rule_state = from_other.choose(
            warning_graph.advance_state(rule_state, scores, model_warns), rule_state
        )

        values = {
            "new_state": graph.concatenate(new_rule_state, *other_parts),
            "warning": new_rule_state[IS_WARNED] > rule_state[IS_WARNED],
            "contributions": warning_graph.compute_contributions(new_rule_state[PEAKS]),
            "scores": scores,
            "model_warns": model_warns & from_other,
            "model_score": from_other.choose(model_score, 0.0),
        }
        return graph.build_model(
            {name: (values[name], spec.type, spec.shape) for name, spec in self.outputs.items()}
        )

    def _score_message(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the signals of the message and of the joined messages, and the model's evidence."""
        classifier, vocabulary, model = self._classifier, self._vocabulary, self._model
        texts = [inputs[name].cast(np.int64) for name in ("token_ids", "joined_token_ids")]
        parts = [select_sentences(ids, vocabulary, classifier) for ids in texts]
        if model:
            parts.append(model.split_spans(inputs["model_token_ids"].cast(np.int64)))
        spans, ranges = concatenate_spans(parts)
        adapted_count = ranges[-1].start if model else None
        embeddings = embed_spans(spans, self._encoder, classifier.read_tensors("lora."), adapted_count)
        columns = [classifier.signal_names.index(name) for name in self._rule.strengths]
        own_scores, joined_scores = (
            compute_scores(embeddings[rows], ids, vocabulary, classifier)[columns]
            for ids, rows in zip(texts, ranges, strict=False)
        )
        evidence = model.compute_evidence(parts[-1], embeddings[ranges[-1]]) if model else None
        return own_scores, joined_scores, evidence
