"""A model of each kind, from each release. One file has them all, so that they can share embeddings."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import groomwatch

pytestmark = pytest.mark.slow

EXPECTED = {
    commit: json.loads(Path(__file__).with_name(f"{commit}.json").read_text())
    for commit in ("1e57372", "b6ee209")
}
MODELS = [
    pytest.param(commit, name, expected, id=f"{commit}-{name}")
    for commit, results in EXPECTED.items()
    for name, expected in results.get("models", results).items()
    if name != "checkpoint"
]


@pytest.fixture(scope="module")
def window_encoders():
    """Encoders by id and pooling. The releases' corpora have the same windows, which are slow to encode."""
    return {}


@pytest.mark.parametrize(("commit", "name", "expected"), MODELS)
def test_model_gives_released_warnings(
    extract_release, assert_predictions, window_encoders, commit, name, expected
):
    released = extract_release(commit)
    encoder = released / "tiny-encoder" if name == "federated-folder-encoder" else None
    detector = groomwatch.load(released / "models" / name, encoder=encoder).detector
    if name == "federated-paper":
        key = detector.encoder.reference, detector.encoder.id.revision, detector.encoder.pooling
        detector = replace(detector, encoder=window_encoders.setdefault(key, detector.encoder))
    assert_predictions(detector, released / "test.jsonl", expected)
