"""The warning rule and the model's arithmetic, against their Python references on random inputs."""

import numpy as np
import pytest

from chatcore.arrays import sigmoid
from chatcore.detection.warning_rule import WARNING_HISTORY_SIZE
from chatcore.detection.windows import compute_length_increments, compute_length_penalties
from chatcore.pooled_model.pooling import HEAD_COUNT, ROLE, append_message_weights
from chatcore.text.spans import split_spans
from federated.tuned.message_spans import split_messages
from groomwatch.export.model_graph import MODEL_STATE_PARTS, ModelGraph
from groomwatch.export.warning_graph import WarningGraph
from groomwatch.on_device.rule import IS_WARNED, load_rule

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("is_minor", [False, True])
def test_warning_graph_states_equal_the_rules(compile_graph, is_minor):
    rule, rng = load_rule(), np.random.default_rng(0)

    def build_outputs(state, scores, model_warns, minor):
        graph = WarningGraph(rule, minor)
        advanced = graph.advance_state(state, scores, model_warns)
        return advanced, graph.dismiss_warning(advanced)

    run_graph = compile_graph(
        build_outputs, state="float32", scores="float32", model_warns="bool", minor="bool"
    )
    actual, expected = [], []
    for _ in range(60):
        state = rule.create_state()
        for _ in range(15):
            scores, model_warns = (
                (rng.random(len(rule.strengths)) ** 12).astype(np.float32),
                rng.random() < 0.05,
            )
            advanced, dismissed = run_graph(state, scores, model_warns, is_minor)
            rule.advance_state(state, scores, is_minor, model_warns)
            if is_dismissed := state[IS_WARNED] and rng.random() < 0.5:
                rule.dismiss_warning(state, is_minor)
            actual.append(dismissed if is_dismissed else advanced)
            expected.append(state.copy())
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_model_spans_of_random_ids_equal_pythons(compile_graph, detector):
    rng, terminators = np.random.default_rng(0), detector.encoder.terminator_ids
    run_graph = compile_graph(ModelGraph(detector).split_spans, ids="int64")
    actual, expected = [], []
    for length in [*range(80), *rng.integers(1, 7, 60)]:
        is_terminator = rng.random(length) < rng.choice([0.02, 0.3])
        ids = np.where(is_terminator, rng.choice(terminators, length), 2000 + np.arange(length))
        _, starts, lengths = (array.astype(int) for array in run_graph(ids))
        actual.append(
            [ids[start : start + count].tolist() for start, count in zip(starts, lengths, strict=True)]
        )
        spans = split_spans(ids, np.array([0, length]), is_terminator)
        expected.append([span.tolist() for span in np.split(spans.ids, spans.offsets[1:-1])])
    assert actual == expected


def test_model_evidence_on_pythons_embeddings_equals_pythons(compile_graph, detector):
    model, texts = (
        ModelGraph(detector),
        ["\u200b", "no no no no", "It is late. I'll walk. See you!", "so far " * 80],
    )
    run_graph = compile_graph(
        lambda ids, embeddings: [model.compute_evidence(model.split_spans(ids), embeddings)],
        ids="int64",
        embeddings="float32",
    )
    actual = []
    for text in texts:
        spans = split_messages([text], detector.encoder, has_spans=True)
        embeddings = spans.embed(np.arange(spans.message_offsets[-1]))
        actual += run_graph(*detector.encoder.tokenizer.encode_content([text]), embeddings)
    np.testing.assert_allclose(actual, detector.compute_evidence(texts)[:, :HEAD_COUNT], atol=1e-4)


@pytest.fixture(scope="module", params=["any role", "targets only"])
def windows(compile_graph, detector, request):
    """The graph's scores and decisions on 150 messages after a dismissal, and Python's logits."""
    if request.param == "targets only":
        detector = detector.restrict_to_targets()
    rng, state = np.random.default_rng(0), np.zeros(sum(MODEL_STATE_PARTS.values()))
    evidence, lengths = rng.normal(-0.1, 1, (150, HEAD_COUNT)), rng.integers(1, 20, 150)
    evidence[:, ROLE] += np.linspace(1, -1, 150)  # The speaker looks like a target at first.
    run_graph = compile_graph(
        ModelGraph(detector).advance_state,
        state="float32",
        evidence="float32",
        length="int64",
        penalty="float32",
    )
    results = []
    for row, length in zip(evidence, lengths, strict=True):
        state, *result = run_graph(state, row, length, 0.3)
        results.append(result)
    texts = ["x" * length for length in lengths]
    positions, weighted = compute_length_increments(texts).cumsum(), append_message_weights(evidence, texts)
    logits = detector.pooling.compute_window_logits(weighted, np.zeros(150, int), np.array([0, 150]))
    return *np.transpose(results), logits - compute_length_penalties(positions, detector.info.thresholds)


def test_model_window_scores_equal_pythons(windows):
    scores, _, logits = windows
    np.testing.assert_allclose(scores, sigmoid(logits), atol=1e-5)


def test_model_rule_holds_where_enough_recent_windows_are_positive(windows, detector):
    (_, holds, logits), thresholds = windows, detector.info.thresholds
    counts = np.convolve(sigmoid(logits - 0.3) >= thresholds.window, np.ones(WARNING_HISTORY_SIZE))[
        : len(logits)
    ]
    expected = counts >= thresholds.skepticism
    assert set(expected) == {False, True}
    np.testing.assert_array_equal(holds, expected)
