import numpy as np
import pytest

from chatcore.corpus.corpus import Corpus, Labels
from chatcore.errors import InputError
from chatcore.evaluation.evaluator import evaluate
from chatcore.evaluation.external_runs import build_run_from_function, build_run_from_scores, calibrate_run
from chatcore.evaluation.reports import EvaluationConfig

CORPUS = Corpus.from_columns(["c"] * 7, list("abababa"), ["hi", "", *"vwxyz"])
LABELS = Labels(frozenset("a"))


def score_early_warning(run):
    return evaluate([run], CORPUS, LABELS, EvaluationConfig(resamples=0)).runs[0].early


def test_build_run_from_scores_logits_require_threshold():
    logits = [-3, 0.2, 0.2, 0.2, 0.2, 4]
    with pytest.raises(InputError, match=r"from -3 to 4.*threshold"):
        score_early_warning(build_run_from_scores("r", CORPUS, windows=logits))
    assert (
        score_early_warning(build_run_from_scores("r", CORPUS, windows=logits, threshold=0))["median_latency"]
        == 6
    )
    assert score_early_warning(build_run_from_scores("r", CORPUS, windows=logits, threshold=0.5))["tp"] == 0


@pytest.mark.parametrize("windows", [{"c": range(6)}, range(6), [0, 9, 1, 2, 3, 4, 5]])
def test_build_run_from_scores_mapping_or_sequence_gives_same_windows(windows):
    assert build_run_from_scores("r", CORPUS, windows=windows).windows["c"].tolist() == [0, 1, 2, 3, 4, 5]


def test_build_run_from_scores_ids_or_scores_select_authors():
    assert build_run_from_scores("r", CORPUS, authors=["b"]).authors == {"b"}
    assert build_run_from_scores("r", CORPUS, authors={"a": 0.5, "b": 0.4}).authors == {"a"}
    assert build_run_from_scores("r", CORPUS, authors={"a": -2, "b": -1}, author_threshold=-1).authors == {
        "b"
    }


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "no windows"),
        ({"windows": [1, 2]}, "2 scores for 6"),
        ({"windows": np.ones((6, 2))}, "flat list"),
        ({"windows": ["high"] * 6}, "not a number"),
        ({"windows": {"other": [1]}}, "'other'"),
        ({"authors": {"a": 3}}, "author_threshold"),
        ({"authors": "ab"}, "one string"),
        ({"authors": [], "skepticism": 11}, "from 1 to 10"),
    ],
)
def test_build_run_from_scores_invalid_arguments_raise(arguments, cause):
    with pytest.raises(InputError, match=cause):
        build_run_from_scores("r", CORPUS, **arguments)


def test_build_run_from_function_passes_windows_without_later_messages():
    corpus = Corpus.from_columns(["c"] * 60, ["a"] * 60, map(str, range(60)), segment=[0] * 58 + [1] * 2)
    run = build_run_from_function("r", corpus, lambda window: 100 * len(window) + int(window[-1].text))
    assert run.windows["c"][[0, 49, 59]].tolist() == [100, 5049, 5059]
    assert run.segment_windows["c"][57:].tolist() == [5057, 158, 259]


@pytest.mark.parametrize("shift", [0, -1000])
def test_calibrate_run_validation_scores_give_binomial_threshold(shift):
    """Of 100 negatives, one may be warned: P(at most 1) is 0.037 at a rate of 0.05, and P(at most 2) 0.12."""
    conversation_indices = np.repeat(np.arange(101), 6)
    corpus = Corpus.from_columns(
        map(str, conversation_indices), map(str, conversation_indices), ["hi"] * len(conversation_indices)
    )
    validation = build_run_from_scores("v", corpus, windows=conversation_indices + shift)
    run = build_run_from_scores("r", CORPUS, windows=np.zeros(6))
    labels = Labels(frozenset({"100"}))
    calibrated = calibrate_run(run, validation, corpus, labels, 0.05)
    assert calibrated.info.thresholds.window == np.nextafter(98.0 + shift, np.inf)


def test_calibrate_run_on_test_corpus_raises():
    run = build_run_from_scores("r", CORPUS, windows=np.zeros(6))
    with pytest.raises(InputError, match="test data"):
        calibrate_run(run, run, CORPUS, LABELS, 0.05)
