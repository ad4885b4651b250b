"""A node's ledger keeps an update only while the server may still ask for it again."""

import json
import os
import shutil
import time

import pytest

from federated.deployment import ledger, party_directories, tuned_adapter, wire
from federated.deployment.client_app import Node

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("fake_clock")]


@pytest.fixture
def job(scenario):
    return scenario.create_job(dp="dpfedavg", rounds=2)


@pytest.fixture
def directory(scenario, tmp_path):
    return scenario.create_nodes(tmp_path, epsilon=5)[0]


def build_request(job, nonce=b"nonce", round_index=0):
    spec = wire.JobSpec(
        tuned_adapter.get_encoder(job).id.revision, job.server.mechanism, tuned_adapter.get_job_arrays(job)
    )
    return wire.Request(nonce, spec.pack(), round_index, job.server.state.bound, job.server.state.weights)


def list_entries(directory):
    """Return each run's number of updates, and whether one is stored."""
    runs = json.loads((directory / "ledger.json").read_text())["runs"]
    return [(entry["updates"], bool(entry["last_update"])) for entry in runs.values()]


def backdate_ledger(directory):
    timestamp = time.time() - ledger.UPDATE_RETENTION_SECONDS - 1
    os.utime(directory / "ledger.json", (timestamp, timestamp))


def test_node_on_delivery_discards_update(job, directory):
    node, request, detector = Node(directory), build_request(job), job.build_detector()
    node.update(request)
    assert list_entries(directory) == [(1, True)]
    node.store_model(wire.Delivery(request.run, detector.info, detector.to_arrays()))
    assert list_entries(directory) == [(1, False)]


def test_node_in_next_run_discards_previous_update(job, directory):
    node = Node(directory)
    node.update(build_request(job))
    node.update(build_request(job, nonce=b"other"))
    assert list_entries(directory) == [(1, False), (1, True)]


def test_idle_node_after_retention_discards_update(job, directory, monkeypatch):
    monkeypatch.setattr(ledger, "UPDATE_RETENTION_SECONDS", 0.01)
    node = Node(directory)
    node.update(build_request(job))
    node._expiry_timer.join(10)
    assert list_entries(directory) == [(1, False)]


def test_node_asked_again_after_expiry_sends_zeros_at_no_cost(job, directory):
    Node(directory).update(build_request(job))
    backdate_ledger(directory)
    node = Node(directory)
    assert not node.update(build_request(job)).any()
    assert list_entries(directory) == [(1, False)]
    assert node.update(build_request(job, round_index=1)).any()


@pytest.mark.parametrize(("state", "is_stored"), [("delivered", False), ("expired", False), ("open", True)])
@pytest.mark.parametrize("opener", ["node", "status"])
def test_ledger_left_with_update_keeps_it_only_for_open_run(cli, job, directory, opener, state, is_stored):
    request = build_request(job)
    Node(directory).update(request)
    if state == "delivered":
        (directory / f"model-{request.run[:8]}").mkdir()
    if state == "expired":
        backdate_ledger(directory)
    if opener == "node":
        Node(directory)
    else:
        cli("fl", "node", "status", directory)
    assert list_entries(directory) == [(1, is_stored)]


def test_status_beside_running_node_does_not_write_ledger(cli, job, directory):
    Node(directory).update(build_request(job))
    backdate_ledger(directory)
    with party_directories.lock_directory(directory):
        cli("fl", "node", "status", directory)
    assert list_entries(directory) == [(1, True)]


def test_status_on_released_ledger_discards_update_and_keeps_spending(cli, extract_release, tmp_path):
    directory = shutil.copytree(extract_release("b6ee209") / "federation/node-000", tmp_path / "node")
    assert list_entries(directory) == [(3, True)]
    backdate_ledger(directory)
    summary = cli("fl", "node", "status", directory).stdout
    assert list_entries(directory) == [(3, False)]
    assert cli("fl", "node", "status", directory).stdout == summary
