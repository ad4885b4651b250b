"""Training, promoting and withdrawing the models that learn from verdicts."""

from collections import Counter
from itertools import compress

import numpy as np
import pytest
from fixture_corpus import generate_fixture_corpus

import groomwatch
from chatcore.detection.warning_rule import compute_warning_latencies
from chatcore.readers.verdicts import Verdict
from groomwatch.active_learning.cross_validation import split_into_folds
from groomwatch.api.training import train

sqlite_only = pytest.mark.parametrize("database", [None])


@pytest.fixture(scope="module")
def demo_data():
    """The corpus, 12 of its positive conversations, and 38 negative ones."""
    corpus, labels = generate_fixture_corpus("train", 500)
    is_positive = labels.mark_positive_conversations(corpus)
    positive_ids, negative_ids = (
        list(compress(corpus.conversations, mask)) for mask in (is_positive, ~is_positive)
    )
    return corpus, positive_ids[:12], negative_ids[:38]


@pytest.fixture
def start_reviewed_service(start_service, demo_data):
    def start_with_verdicts(**options):
        client, (corpus, confirmed_ids, cleared_ids) = start_service(**options), demo_data
        client.service.import_corpus(corpus)
        for ids, verdict in ((confirmed_ids, "confirmed"), (cleared_ids, "cleared")):
            client.request_json(
                "POST", "/v1/verdicts", [{"conversation": id, "verdict": verdict} for id in ids]
            )
        return client

    return start_with_verdicts


def promote_model(client, model, **fields):
    return client.put(
        "/v1/models/live", json={"name": model["name"], "alert_rate": model["alert_rate"]} | fields
    )


@sqlite_only
def test_training_without_verdicts_fails_and_keeps_error(start_service):
    client = start_service()
    assert client.request_json("GET", "/v1/models/training") is None
    assert "needs 5 confirmed" in client.post("/v1/models").text
    status = client.request_json("GET", "/v1/models/training")
    assert status["state"] == "failed"
    assert "needs 5 confirmed" in status["error"]


@sqlite_only
def test_training_with_reviewer_token_is_forbidden(start_service):
    client = start_service()
    assert client.post("/v1/models", headers=client.get_role_headers("reviewer")).status_code == 403


@pytest.mark.slow
@sqlite_only
def test_training_reports_alert_rate_and_held_out_recall(start_reviewed_service, demo_data, monkeypatch):
    client, (corpus, confirmed_ids, cleared_ids), runs = start_reviewed_service(), demo_data, []

    def record_training(training_corpus, **options):
        runs.append((set(training_corpus.conversations), train(training_corpus, **options)))
        return runs[-1][1]

    monkeypatch.setattr("groomwatch.active_learning.candidate_models.train", record_training)
    model = client.request_json("POST", "/v1/models")
    details, directory = model["details"], client.service.store.models_directory / model["name"]
    assert (model["measured_on"], model["live"], details["confirmed"], details["cleared"]) == (
        150,
        False,
        12,
        38,
    )
    assert 0 < model["alert_rate"] == details["warned"] / 150 < details["alert_rate_bound"] < 0.2
    assert details["attribution"]["enabled"] is False
    assert groomwatch.load(directory).info.trained_on == "demo"
    assert client.service.model.detector is None
    assert client.request_json("GET", "/v1/models/training")["model"] == model["name"]

    expected = Counter()
    for training_ids, trained_model in runs:
        for label, ids in (("confirmed", confirmed_ids), ("cleared", cleared_ids)):
            if unseen_ids := list(set(ids) - training_ids):
                unseen = corpus.select(np.isin(corpus.conversations, unseen_ids))
                expected[label] += len(unseen_ids)
                expected[f"{label}_warned"] += count_warned_conversations(trained_model, unseen)
    assert (expected["confirmed"], expected["cleared"]) == (12, 38)
    assert details["held_out"] == dict(expected)


def count_warned_conversations(model, corpus):
    thresholds, run = model.info.thresholds, model.predict(corpus, task="early")
    scores = np.concatenate([run.windows[id] for id in corpus.conversations])
    offsets = corpus.nonempty_messages.offsets
    return int(
        np.count_nonzero(compute_warning_latencies(scores, offsets, thresholds.window, thresholds.skepticism))
    )


@pytest.mark.slow
def test_model_from_promotion_until_withdrawal_raises_warnings(
    start_reviewed_service, demo_data, records, predict_latencies
):
    client, (corpus, confirmed_ids, _) = start_reviewed_service(allow_demo=True), demo_data
    model = client.request_json("POST", "/v1/models")
    directory = client.service.store.models_directory / model["name"]
    assert promote_model(client, model, alert_rate=0).status_code == 409
    assert promote_model(client, model, name="..").status_code == 404
    assert promote_model(client, model).status_code == 204
    warnings = {
        warning["conversation"]: warning["message"] for warning in client.post_messages(records)["warnings"]
    }
    assert warnings
    assert warnings == predict_latencies(directory, records)

    assert client.delete(f"/v1/models/{model['name']}").status_code == 400
    assert client.delete("/v1/models/live").status_code == 204
    assert client.service.model.detector is None
    user_id = corpus.select(np.array(corpus.conversations) == confirmed_ids[0]).authors[0]
    assert client.request_json("DELETE", f"/v1/authors/{user_id}?force=true")["models"] == [model["name"]]
    assert promote_model(client, model).status_code == 409
    assert client.delete(f"/v1/models/{model['name']}").status_code == 204
    assert not directory.exists()
    assert not client.request_json("GET", "/v1/models")


@pytest.mark.slow
@sqlite_only
def test_promotion_and_withdrawal_without_matching_acknowledgement_change_nothing(start_reviewed_service):
    client = start_reviewed_service()
    model = client.request_json("POST", "/v1/models")
    assert model["demo_only"]
    assert "trained on the demo" in promote_model(client, model).text
    assert client.service.model.detector is None
    assert promote_model(client, model, demo_only=True).status_code == 204
    assert client.delete("/v1/models/live?name=model-0").status_code == 409
    assert client.service.model.detector is not None
    assert client.delete(f"/v1/models/live?name={model['name']}").status_code == 204


def build_verdicts(authors, cleared_count):
    labels = [(True, author) for author in authors] + [(False, None)] * cleared_count
    return {
        f"c{index}": Verdict(conversation=f"c{index}", confirmed=confirmed, author=author)
        for index, (confirmed, author) in enumerate(labels)
    }


@pytest.mark.parametrize(
    ("confirmed_count", "expected_sizes"), [(5, []), (6, [1, 1, 1]), (7, [2, 2, 2]), (8, [3, 3, 2])]
)
def test_split_into_folds_with_few_cases_leaves_enough_to_train(confirmed_count, expected_sizes):
    assert (
        list(map(len, split_into_folds(build_verdicts([None] * confirmed_count, 5), 5, 5))) == expected_sizes
    )


@pytest.mark.parametrize("seed", range(10))
def test_split_into_folds_with_repeated_authors_never_splits_author(seed):
    verdicts = build_verdicts(np.random.default_rng(seed).choice(list("abcdefg"), 20).tolist(), 9)
    folds = split_into_folds(verdicts, 5, 5)
    assert sorted(id for fold in folds for id in fold) == sorted(verdicts)
    for fold in folds:
        held_out_authors = {verdicts[id].author for id in fold} - {None}
        assert held_out_authors.isdisjoint(verdicts[id].author for id in verdicts.keys() - fold)
