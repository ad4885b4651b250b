"""Whole bundles: their files, their agreement with Python, and the models that are refused."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
from msgspec import structs

import groomwatch
from chatcore.arrays import sigmoid
from chatcore.detection.model_files import PrivacyInfo, TrainingInfo
from chatcore.encoders import Encoder
from chatcore.storage.checksums import hash_file
from groomwatch.export.model_checks import require_exportable_detector
from groomwatch.export.runner import BundleRunner
from groomwatch.on_device.rule import load_rule
from groomwatch.signals.finder import SignalFinder

pytestmark = pytest.mark.slow

REQUESTS = ["don't tell anyone about this deal", "add me on telegram", "I can send you a gift card"]


@pytest.fixture(scope="module")
def model_runner(model_bundle):
    return BundleRunner(model_bundle)


@pytest.fixture(params=["signals", "model"])
def any_bundle(request, bundle, model_bundle, runner, model_runner):
    return (bundle, runner) if request.param == "signals" else (model_bundle, model_runner)


@pytest.fixture(scope="module")
def finder():
    return SignalFinder()


def read_conversations(directory):
    return json.loads((directory / "test_vectors.json").read_bytes())["conversations"]


def run_events(runner, events):
    outputs = [{"new_state": runner.create_state()}]
    for event in events:
        outputs.append(runner.run_event(outputs[-1]["new_state"], **event))
    return outputs[1:]


def list_domains(graph):
    subgraphs = [each.g for node in graph.node for each in node.attribute if each.HasField("g")]
    return {node.domain for node in graph.node}.union(*map(list_domains, subgraphs))


def test_bundle_size_is_within_35_mb(any_bundle):
    assert sum(file.stat().st_size for file in any_bundle[0].iterdir()) <= 35e6


def test_state_size_is_within_2_kb(any_bundle):
    _, runner = any_bundle
    (outputs,) = run_events(runner, [{"text": "hello"}])
    assert outputs["new_state"].nbytes == runner.manifest["state"]["bytes"] <= 2000


def test_graph_has_only_valid_standard_operators(any_bundle):
    model = onnx.load(any_bundle[0] / "model.onnx")
    onnx.checker.check_model(model)
    assert list_domains(model.graph) == {""}


def test_manifest_has_checksum_of_every_other_file(any_bundle):
    directory, runner = any_bundle
    files = set(directory.glob("[!.]*")) - {directory / "manifest.json"}
    assert runner.manifest["checksums"] == {file.name: hash_file(file) for file in files}


def test_manifest_has_models_privacy_guarantee(model_runner):
    privacy = model_runner.manifest["privacy"]["model"]
    assert (privacy["epsilon"], privacy["delta"], privacy["statement"]) == (1.0, 1e-5, "ε = 1")


def test_runner_reproduces_test_vectors(any_bundle):
    directory, runner = any_bundle
    for steps in read_conversations(directory):
        for step, outputs in zip(steps, run_events(runner, [step["event"] for step in steps]), strict=True):
            for name, expected in step["outputs"].items():
                np.testing.assert_allclose(outputs[name], expected, atol=1e-3)


def test_test_vector_scores_are_close_to_pythons(any_bundle, finder):
    steps = [steps[0] for steps in read_conversations(any_bundle[0]) if len(steps) == 1]
    columns = [[signal.name for signal in finder.signals].index(name) for name in load_rule().strengths]
    expected = finder.score_texts([step["event"]["text"] for step in steps])[:, columns]
    np.testing.assert_allclose([step["outputs"]["scores"] for step in steps], expected, atol=0.1)


@pytest.mark.parametrize("has_model", [False, True])
def test_test_vector_warnings_equal_the_watchers(bundle, model_bundle, detector, has_model):
    model = groomwatch.Model(detector if has_model else None, "model")
    watchers = {is_minor: model.watch(local_user="me", minor=is_minor) for is_minor in (False, True)}
    actual, expected = [], []
    for index, steps in enumerate(read_conversations(model_bundle if has_model else bundle)):
        for step in steps:
            event = step["event"]
            watcher, author = (
                watchers[event.get("is_minor", False)],
                "me" if "is_local_user" in event else "sam",
            )
            message = {"conversation": str(index), "author": author, "text": event.get("text", "")}
            actual.append(step["outputs"]["warning"])
            expected.append(bool(watcher.feed_many([message])))
            if "dismiss" in event:
                watcher.dismiss(str(index))
    assert sum(expected) >= 3
    assert actual == expected


def test_split_sentence_fires_at_its_second_message(runner):
    events = [{"text": "how old"}, {"text": "are you", "previous_text": "how old"}]
    joined, alone = run_events(runner, [{"text": "how old are you"}])[0], run_events(runner, events)
    assert np.maximum(*(outputs["scores"] for outputs in alone)).argmax() == joined["scores"].argmax()


def test_event_not_from_contact_leaves_state_unchanged(any_bundle):
    _, runner = any_bundle
    (first,) = run_events(runner, [{"text": "the train is late"}])
    inputs = runner.build_inputs(". ".join(REQUESTS)) | {"from_other": np.array(False)}
    outputs = runner.run_graph(first["new_state"], inputs)
    np.testing.assert_array_equal(outputs["new_state"], first["new_state"])


def test_model_scores_are_close_to_pythons(model_runner, detector):
    texts = [
        "Hi!",
        "\u200b",
        "The train is late. I'll walk. See you soon!",
        "so far so good " * 12,
        *REQUESTS,
    ]
    evidence = detector.compute_evidence(texts)
    logits = detector.restrict_to_targets().pooling.compute_window_logits(
        evidence, np.zeros(len(texts), int), np.array([0, len(texts)])
    )
    outputs = run_events(model_runner, [{"text": text} for text in texts])
    np.testing.assert_allclose([each["model_score"] for each in outputs], sigmoid(logits), atol=0.02)


def test_message_past_length_limit_is_refused(runner):
    with pytest.raises(groomwatch.InputError, match="10,001 characters, but the limit is 10,000"):
        runner.build_inputs("x" * 10_001)


def test_request_after_many_harmless_sentences_still_fires(runner):
    text = (
        "".join(f"The train was {minutes} minutes late again. " for minutes in range(250))
        + "Where do you live?"
    )
    (outputs,) = run_events(runner, [{"text": text}])
    assert outputs["scores"][list(load_rule().strengths).index("asks_location")] >= 0.5


def replace_info(detector, **fields):
    return groomwatch.Model(replace(detector, info=structs.replace(detector.info, **fields)), "model")


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("pan12-paper", "holds words of its training text"),
        ("pan12-tuned", "holds words of its training text"),
        ("federated-few-shot", "holds words of its training text"),
        ("federated-paper", "encodes whole windows"),
        ("federated-finetuned", "encodes whole windows"),
        ("federated-tuned", "format versions 1 and 2"),
    ],
)
def test_export_of_released_model_says_to_retrain_and_writes_nothing(extract_release, tmp_path, name, reason):
    with pytest.raises(groomwatch.InputError, match=f"{reason}.*Retrain"):
        groomwatch.export_bundle(tmp_path / "bundle", extract_release("b6ee209") / "models" / name)
    assert list(tmp_path.iterdir()) == []


def test_export_of_model_on_other_encoder_is_refused(detector, tiny_encoder, tmp_path):
    model = groomwatch.Model(replace(detector, encoder=Encoder(tiny_encoder, "mean")), "model")
    with pytest.raises(groomwatch.InputError, match="encoder must be sentence-transformers/all-MiniLM-L6-v2"):
        groomwatch.export_bundle(tmp_path / "bundle", model)


def test_export_of_demo_model_needs_allow_demo(detector, tmp_path):
    with pytest.raises(groomwatch.InputError, match="--allow-demo"):
        groomwatch.export_bundle(tmp_path / "bundle", replace_info(detector, trained_on="demo"))


@pytest.mark.parametrize("privacy", [PrivacyInfo(), PrivacyInfo(mechanism="metric", eta=20.0)])
def test_export_of_model_without_epsilon_is_refused(detector, tmp_path, privacy):
    with pytest.raises(groomwatch.InputError, match="without differential privacy"):
        groomwatch.export_bundle(tmp_path / "bundle", replace_info(detector, privacy=privacy))


@pytest.mark.parametrize(("mode", "allow_unprotected"), [("warmup", False), ("central", True)])
def test_model_without_epsilon_is_exportable_if_its_text_is_public(detector, mode, allow_unprotected):
    model = replace_info(detector, privacy=PrivacyInfo(), training=TrainingInfo(mode=mode))
    assert require_exportable_detector(model, allow_unprotected) is model.detector


def test_export_to_existing_bundle_needs_force(cli, bundle):
    assert "--force" in cli("export", "-o", bundle, code=2).output
