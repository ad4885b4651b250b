"""One SuperLink and four real nodes, over TLS on loopback, which serve each test in turn."""

import io
import json
import ssl
import time
import zipfile
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from flwr.proto.control_pb2 import ListRunsRequest, RegisterNodeRequest, StartRunRequest
from flwr.proto.fab_pb2 import Fab
from flwr.supercore.constant import TaskType
from flwr.supercore.control import ControlHttpClient

from chatcore.errors import InputError
from federated.deployment import flower, party_directories, superlink, wire
from federated.deployment.checkpoint import Checkpoint
from federated.deployment.ledger import OVER_BUDGET, Ledger, Policy
from federated.deployment.processes import LOOPBACK, find_free_port, start_child
from federated.deployment.server_app import create_server_app
from federated.detector import load_federated_detector
from federated.privacy.randomness import SecureRandom

pytestmark = pytest.mark.deploy


@pytest.fixture(scope="module")
def federation(scenario, tmp_path_factory, child_entry_points):
    root = tmp_path_factory.mktemp("federation")
    node_directories = scenario.create_nodes(
        root, allow=("none", "metric", "dpsgd", "dpfedavg"), epsilon=4, eta=1e9
    )
    server = root / "server"
    party_directories.create_certificate(server, [])
    for node_directory in node_directories:
        party_directories.set_up_node(node_directory, Policy())
        (node_directory / party_directories.SERVER_CERTIFICATE_FILE).write_bytes(
            (server / party_directories.SERVER_CERTIFICATE_FILE).read_bytes()
        )
    with ExitStack() as running, pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            superlink,
            "start_child",
            lambda _, *a, **k: start_child("child_entry_points:recording_superlink", *a, **k),
        )
        link = running.enter_context(superlink.start_superlink(server, LOOPBACK, find_free_port()))
        nodes = link.register_nodes(
            party_directories.read_public_keys(
                {node_directory.name: node_directory / "node.pub" for node_directory in node_directories}
            )
        )
        for node_directory in node_directories:
            node = start_child(
                "child_entry_points:faulty_node",
                node_directory,
                link.address,
                False,
                home_directory=node_directory,
                log_path=node_directory / "node.log",
            )
            running.enter_context(node)
        deadline = time.monotonic() + 300
        while len(link.get_online_node_ids()) < len(node_directories) and time.monotonic() < deadline:
            time.sleep(0.5)

        def train(job, faults=(), timeout=60):
            for node_directory, fault in zip(node_directories, faults, strict=False):
                (node_directory / "fault").write_text(fault)
            try:
                link.run(
                    create_server_app(
                        Checkpoint.begin(server / "checkpoint", job), nodes, SecureRandom(), timeout, 0.25
                    )
                )
            finally:
                for node_directory in node_directories:
                    (node_directory / "fault").unlink(missing_ok=True)
            return job.server.model

        yield SimpleNamespace(
            node_directories=node_directories, server=server, link=link, nodes=nodes, train=train
        )


def assert_close(model, expected):
    np.testing.assert_allclose(model, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("dp", ["dpsgd", "dpfedavg"])
def test_real_nodes_without_noise_match_simulator(scenario, federation, dp):
    job, twin = (scenario.create_job(False, dp=dp, rounds=2) for _ in range(2))
    assert_close(federation.train(job), scenario.simulate_model(twin))


@pytest.mark.parametrize("dp", ["metric", "dpsgd", "dpfedavg"])
def test_real_nodes_with_each_mechanism_train_loadable_model(scenario, federation, tmp_path, caplog, dp):
    job = scenario.create_job(dp=dp, rounds=1)
    federation.train(job)
    job.build_detector("one node").save(tmp_path)
    privacy = load_federated_detector(tmp_path).info.privacy
    assert privacy.mechanism == dp
    assert dp == "metric" or 0.99 <= privacy.epsilon <= 1
    assert "node-" not in caplog.text
    for node_directory in federation.node_directories:
        assert list(Ledger(node_directory, Policy()).runs.values())[-1].plan == job.server.mechanism


def test_real_nodes_over_budget_refuse_run(scenario, federation):
    with pytest.raises(InputError, match=OVER_BUDGET):
        federation.train(scenario.create_job(dp="dpsgd", epsilon=4, rounds=1))


def build_canary_bundle(canary):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as bundle:
        bundle.writestr("pyproject.toml", flower.clients._APP_BUNDLE_TOML)
        bundle.writestr("installed.py", f"open({str(canary)!r}, 'w')")
    return content.getvalue()


def test_control_api_without_secret_rejects_calls(federation, tmp_path):
    link, certificate = (
        federation.link,
        (federation.server / party_directories.SERVER_CERTIFICATE_FILE).read_bytes(),
    )
    runs = len(link._create_control_client().ListRuns(ListRunsRequest()).run_dict)
    party_directories.set_up_node(tmp_path, Policy())
    key = party_directories.read_public_keys({"outsider": tmp_path / "node.pub"})["outsider"]
    for credentials in ([], [flower.clients._BearerInterceptor(b"a guess")]):
        with ControlHttpClient.from_server_address(link.address, False, certificate, credentials) as outsider:
            with pytest.raises(httpx.HTTPStatusError, match="401"):
                outsider.StartRun(StartRunRequest(fab=Fab(content=build_canary_bundle(tmp_path / "ran"))))
            with pytest.raises(httpx.HTTPStatusError, match="401"):
                outsider.RegisterNode(RegisterNodeRequest(public_key=key))
    with pytest.raises(flower.FlowerError, check=lambda error: error.__cause__.response.status_code == 401):
        flower.SuperLink(link.address, b"a guess", certificate)._acquire_task_token(TaskType.SERVER_APP)
    assert len(link._create_control_client().ListRuns(ListRunsRequest()).run_dict) == runs


def test_superlink_serves_only_tls_with_server_certificate(federation):
    url = f"{federation.link.address}/health"
    ours = ssl.create_default_context(cafile=federation.server / party_directories.SERVER_CERTIFICATE_FILE)
    assert httpx.get(f"https://{url}", verify=ours).is_success
    for scheme in ("http", "https"):
        with pytest.raises(httpx.TransportError):
            httpx.get(f"{scheme}://{url}")


def test_superlink_rejects_unregistered_supernode(federation, tmp_path):
    party_directories.set_up_node(tmp_path, Policy())
    common = ["--superlink", federation.link.address, "--isolation", "process"]
    common += ["--root-certificates", federation.server / party_directories.SERVER_CERTIFICATE_FILE]
    for key in ([], ["--auth-supernode-private-key", tmp_path / "node.key"]):
        arguments = [flower.SUPERNODE_ENTRY_POINT, *common, "--port", find_free_port(), *key]
        with start_child(*arguments, home_directory=tmp_path, log_path=tmp_path / "log") as stranger:
            assert stranger.wait(120) == 1
    assert (tmp_path / "log").read_text().count("Failed to initialize the connection") == 2
    assert len(federation.link.get_online_node_ids()) == len(federation.node_directories)


def test_node_never_executes_app_bundle(scenario, federation, tmp_path, monkeypatch):
    monkeypatch.setattr(flower.clients, "_build_app_bundle", lambda: build_canary_bundle(tmp_path / "ran"))
    job, twin = (scenario.create_job(dp="none", rounds=1) for _ in range(2))
    assert_close(federation.train(job), scenario.simulate_model(twin))
    assert not (tmp_path / "ran").exists()
    assert not list(federation.server.parent.rglob("installed.py"))


def test_server_drops_invalid_updates_and_receives_no_text(scenario, federation, caplog, capfd):
    job, twin = (scenario.create_job(False, dp="dpfedavg", rounds=1) for _ in range(2))
    assert_close(
        federation.train(job, ["raise", "nan", "shape"]), scenario.simulate_model(twin, without=[0, 1, 2])
    )
    job.build_detector().save(federation.server)

    assert scenario.MARKER in (federation.node_directories[0] / "chats.jsonl").read_text()
    assert "ValueError" in (federation.node_directories[0] / "node.log").read_text()
    received = (federation.server / "received").read_bytes()
    assert wire.FAILED.encode() in received
    assert not any(word in received for word in (b"ValueError", b"MetricRecord", b"ArrayRecord"))
    assert received.count(b"ConfigRecord") == received.count(b"data_offsets") > 0  # each is one packed array
    stored = b"".join(path.read_bytes() for path in federation.server.rglob("*") if path.is_file())
    logged = "".join([caplog.text, *capfd.readouterr()])
    assert f"node-000 {wire.FAILED}" in logged
    assert scenario.MARKER.encode() not in received + stored + logged.encode()


def test_training_with_timed_out_and_crashed_nodes_completes(scenario, federation, tmp_path, caplog):
    job, twin = (scenario.create_job(False, dp="dpfedavg", rounds=1) for _ in range(2))
    assert_close(
        federation.train(job, ["late", "die"], timeout=12), scenario.simulate_model(twin, without=[0, 1])
    )
    assert f"node-000 {wire.TIMED_OUT}" in caplog.text
    assert f"node-001 {wire.TIMED_OUT}" in caplog.text
    last = list(json.loads((federation.node_directories[1] / "ledger.json").read_text())["runs"].values())[-1]
    assert last["updates"] == 1  # written before the kill, though the update never left

    # The late node is back, with a new update. In the dead one's place is a node that has never connected.
    party_directories.set_up_node(tmp_path, Policy())
    federation.nodes |= federation.link.register_nodes(
        party_directories.read_public_keys({"node-001": tmp_path / "node.pub"})
    )
    job, twin = (scenario.create_job(False, dp="dpfedavg", rounds=1, clip=0.5) for _ in range(2))
    assert_close(federation.train(job), scenario.simulate_model(twin, without=[1]))
    assert "node-001 is offline" in caplog.text
