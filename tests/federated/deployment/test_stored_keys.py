"""The keys that models, checkpoints, jobs and ledgers store. Renaming an attribute must not change them."""

import json
import tomllib

import msgspec
import pytest

from chatcore.pooled_model.pooling import Pooling, SmoothedMean
from federated.deployment import tuned_adapter
from federated.deployment.client_app import Node
from federated.deployment.ledger import Ledger, Policy
from federated.privacy.randomness import SecureRandom

pytestmark = pytest.mark.slow

PLAN_KEYS = "mechanism clients rounds client_rate local update_bound"


def test_pooling_arrays_store_each_parameter_under_its_key():
    pooling = Pooling(1, 2, SmoothedMean(*range(10, 17)), SmoothedMean(*range(20, 27)), 3, 4, 5, 6)
    assert {key: array.tolist() for key, array in pooling.to_arrays().items()} == {
        "pooling.bias": [1],
        "pooling.peak_weight": [2],
        "pooling.context": list(range(10, 17)),
        "pooling.speaker": list(range(20, 27)),
        "pooling.role_power": [3],
        "pooling.role_pseudo_count": [4],
        "pooling.role_lead": [5],
        "pooling.line_threshold": [6],
        "pooling.has_spans": [1],
    }
    assert Pooling.from_arrays(pooling.to_arrays()) == pooling


def test_checkpoint_arrays_have_released_keys(scenario):
    expected = "round weights bound participations velocity gradient model positives mass damping"
    assert set(scenario.create_job(dp="none").server.to_arrays()) == set(expected.split())


def test_job_arrays_have_released_keys(scenario):
    assert set(tuned_adapter.get_job_arrays(scenario.create_job(dp="none"))) == {
        "centre",
        "whitening",
        "subword_idf",
    }


def test_prepared_examples_have_released_keys(scenario, tmp_path):
    job, node = scenario.create_job(dp="none"), Node(scenario.create_nodes(tmp_path, allow=("none",))[0])
    prepared = node.client.prepare(tuned_adapter.get_job_arrays(job), job.server.mechanism, SecureRandom(0))
    expected = "values columns rows dense author by_target offsets positive conversation"
    assert set(prepared) == {*expected.split(), "span_counts", "message_weights"}


@pytest.mark.parametrize(
    ("options", "own_keys"),
    [
        ({"dp": "none"}, ""),
        ({"dp": "metric", "eta": 5.0}, "eta label_epsilon"),
        ({"dp": "dpsgd"}, "clip noise_multiplier max_participation"),
        ({"dp": "dpfedavg"}, "noise_multiplier quantile"),
        ({"dp": "dpsgd", "aggregation": "secure"}, "clip noise_multiplier max_participation"),
        ({"dp": "dpfedavg", "aggregation": "secure"}, "noise_multiplier max_participation"),
    ],
    ids=str,
)
def test_plan_has_released_keys(scenario, options, own_keys):
    plan = msgspec.to_builtins(scenario.create_job(**options).server.mechanism)
    assert set(plan) == set(f"{PLAN_KEYS} {own_keys}".split())
    assert set(plan["local"]) == {"steps", "learning_rate", "batch_rate", "nominal_size"}


def test_ledger_has_released_keys(scenario, tmp_path):
    Ledger(tmp_path, Policy()).record_update(
        "run", scenario.create_job(dp="none").server.mechanism, "request", b"update"
    )
    content = json.loads((tmp_path / "ledger.json").read_text())
    assert set(content) == {"format_version", "runs"}
    assert set(content["runs"]["run"]) == {
        "plan",
        "updates",
        "last_round",
        "last_request",
        "last_update",
        "has_spans",
    }


def test_policy_has_released_keys(tmp_path):
    Policy(reply_seconds=1, helper="0" * 64).write(tmp_path)
    expected = "encoder allow epsilon delta min_noise eta max_runs reply_seconds helper"
    assert list(tomllib.loads((tmp_path / "policy.toml").read_text())) == expected.split()
