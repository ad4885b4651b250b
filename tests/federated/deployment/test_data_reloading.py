"""A running node, whose directory receives a watcher's verdicts."""

import time

import numpy as np
import pytest

from chatcore.pooled_model.gradients import COUNT_SCALE, POSITIVE_COUNT_INDEX
from federated.deployment import data_reloading, response_padding, tuned_adapter, wire
from federated.deployment.client_app import Node
from federated.deployment.ledger import OVER_BUDGET, Policy, RequestRefusedError
from groomwatch.on_device.node_files import NodeFiles

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("fake_clock")]


@pytest.fixture
def add_verdict(tmp_path):
    files, messages = NodeFiles(tmp_path), [("sam", "come alone, the offer ends friday"), ("me", "no")]
    return lambda conversation, is_report=True: files.add_verdict(conversation, messages, is_report, "sam")


@pytest.fixture
def node(scenario, tmp_path, add_verdict):
    Policy(encoder=scenario.encoder, allow=("none", "dpsgd"), reply_seconds=1.0).write(tmp_path)
    return Node(tmp_path)


def request_update(node, job, nonce, round_index=0):
    revision, state = tuned_adapter.get_encoder(job).id.revision, job.server.state
    spec = wire.JobSpec(revision, job.server.mechanism, tuned_adapter.get_job_arrays(job))
    return node.update(wire.Request(nonce, spec.pack(), round_index, state.bound, state.weights))


@pytest.fixture
def count_reports(scenario, node):
    """Return a function that gives the number of positive conversations in the node's next update."""
    job = scenario.create_job(dp="none")
    return lambda *run: round(request_update(node, job, *run)[POSITIVE_COUNT_INDEX] / COUNT_SCALE)


def test_node_after_report_uses_it_from_next_run(node, add_verdict, count_reports):
    assert count_reports(b"first") == 0
    add_verdict("a")
    node.data.reload_if_changed()
    assert (count_reports(b"first", 1), count_reports(b"second")) == (0, 1)


def test_reload_in_background_loads_change(node, add_verdict, count_reports, monkeypatch):
    monkeypatch.setattr(data_reloading, "POLL_SECONDS", 0.01)
    add_verdict("a")
    snapshot, deadline = node.data.snapshot, time.monotonic() + 60
    with node.data.reload_in_background():
        while node.data.snapshot is snapshot and time.monotonic() < deadline:
            time.sleep(0.01)
    assert count_reports(b"first") == 1


@pytest.mark.parametrize("cause", ["only one of", "too short to hide"])
def test_reload_of_invalid_data_keeps_previous_data(
    node, add_verdict, count_reports, tmp_path, monkeypatch, caplog, cause
):
    add_verdict("a")
    node.data.reload_if_changed()
    add_verdict("b")
    if cause == "only one of":
        (tmp_path / "authors.txt").write_text("sam\n")
    else:
        monkeypatch.setattr(response_padding, "BYTES_PER_SECOND", 1)
    node.data.reload_if_changed()
    assert count_reports(b"first") == 1
    assert cause in caplog.text


def test_reload_does_not_renew_budget(scenario, node, add_verdict):
    job = scenario.create_job(dp="dpsgd", rounds=2)
    request_update(node, job, b"first")
    add_verdict("a")
    node.data.reload_if_changed()
    with pytest.raises(RequestRefusedError, match=OVER_BUDGET):
        request_update(node, job, b"second")


def test_reload_with_one_more_verdict_moves_update_by_at_most_clip_norm(scenario, node, add_verdict):
    """The last verdict names a contact who also writes in the dismissed conversations."""
    job, updates = scenario.create_job(False, dp="dpsgd", rounds=2), []
    for index in range(4):
        add_verdict(f"c{index}", is_report=index == 3)
        node.data.reload_if_changed()
        updates.append(request_update(node, job, bytes([index])))
    distances = np.linalg.norm(np.diff(updates, axis=0), axis=1)
    assert distances.min() > 0
    assert distances.max() <= job.server.mechanism.clip * 1.001
