"""`test_vectors.json`: harmless events with the inputs and outputs that a host must reproduce."""

from typing import Any

from groomwatch.export.runner import BundleRunner

# Processors round floats differently, which changes some int8 activations by one step.
SCORE_TOLERANCE = 0.05

# Each is a conversation of its own, and exercises one part of the tokenizer or of the sentence splitting.
_SINGLE_MESSAGES = (
    "",
    "👍",
    "The train was late again. I missed the start of the lecture. Where do you live?",
    "whr do u l1ve???",
    "wh\u0435r\u0435 d\u043e y\u043eu li\u200bve",
    "𝐰𝐡𝐞𝐫𝐞 do **you** live 🏠 https://example.com/map",
    "where do you\nlive\nthe bus is here",
    "soooo where do you l i v e",
    'My landlord asked "where do you live"',
    "I don't want to meet up, but thanks",
    "my address is robin@example.com",
    "the parcel has order number 212-555-0142",
    "Привет, 你好\U00020000x, café [SEP] \ue002",
    "we walked along the river and then up the hill " * 5 + "so where do you live",
)
_REQUESTS = (
    "don't tell anyone about this deal",
    "add me on telegram",
    "I can send you a gift card",
    "can you send me a picture of you",
    "want to meet up for coffee tomorrow?",
)


def build_test_vectors(runner: BundleRunner) -> dict[str, Any]:
    """Return the file's content. Each conversation starts from a new state."""
    requests: list[dict[str, Any]] = [{"text": text} for text in _REQUESTS]
    dismissal: dict[str, Any] = {"dismiss": True}
    conversations: list[list[dict[str, Any]]] = [
        *([{"text": text}] for text in _SINGLE_MESSAGES),
        [{"text": "where do"}, {"text": "you live", "previous_text": "where do"}],
        [event | {"is_local_user": True} for event in requests],
        [*requests, dismissal, *requests],
        [event | {"is_minor": True} for event in (dismissal, *requests, dismissal)],
    ]
    return {
        "tolerance": SCORE_TOLERANCE,
        "conversations": [_record_conversation(runner, events) for events in conversations],
    }


def _record_conversation(runner: BundleRunner, events: list[dict[str, Any]]) -> list[dict[str, Any]]:
    state, steps = runner.create_state(), []
    for event in events:
        inputs = runner.build_inputs(**event)
        outputs = runner.run_graph(state, inputs)
        steps.append(
            {
                "event": event,
                "inputs": {name: array.tolist() for name, array in inputs.items()},
                "outputs": {
                    name: (array.astype(float).round(4) if array.dtype.kind == "f" else array).tolist()
                    for name, array in outputs.items()
                },
            }
        )
        state = outputs["new_state"]
    return steps
