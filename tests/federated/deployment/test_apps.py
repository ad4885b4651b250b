"""The ServerApp and the ClientApp, connected by function calls instead of a SuperLink."""

from dataclasses import make_dataclass, replace
from types import SimpleNamespace

import numpy as np
import pytest
from flwr.app import Error, Message, RecordDict
from flwr.supercore.task_identity import TaskIdentity
from msgspec.structs import replace as with_fields
from safetensors.numpy import load_file, save_file

from chatcore.errors import InputError
from chatcore.pooled_model.gradients import COUNT_SCALE, POSITIVE_COUNT_INDEX
from federated.config import FederatedConfig
from federated.deployment import (
    helper_service,
    ledger,
    legacy_checkpoint,
    party_directories,
    response_padding,
    tuned_adapter,
    wire,
)
from federated.deployment.checkpoint import Checkpoint, load_checkpoint
from federated.deployment.client_app import Node, create_client_app
from federated.deployment.deployment_config import DeploymentConfig
from federated.deployment.ledger import OVER_BUDGET, TOO_MANY_RUNS, RequestRefusedError
from federated.deployment.server_app import create_delivery_app, create_server_app
from federated.detector import load_federated_detector
from federated.privacy.mechanisms import LocalTraining
from federated.privacy.secure.helper import HelperRejectedError
from federated.privacy.secure.shares import MaskedSum, RoundParameters
from federated.tuned.feature_transform import FeatureTransform

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("fake_clock")]

PERMISSIVE_POLICY = {"allow": ("none", "metric", "dpsgd", "dpfedavg"), "eta": 1e9}


@pytest.fixture(autouse=True)
def task_identity():
    TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1


class DirectGrid:
    def __init__(self, node_directories, faults=None):
        self.nodes = [Node(node_directory) for node_directory in node_directories]
        self._faults, self._requests, self.replies = faults or {}, {}, []

    def push_messages(self, messages):
        for message in messages:
            message.metadata.__dict__["_message_id"] = message.object_id
            self._requests[message.object_id] = message
        return [message.object_id for message in messages]

    def get_node_ids(self):
        return [node for node in range(len(self.nodes)) if self._faults.get(node) != "offline"]

    def pull_messages(self, ids):
        return [reply for message_id in ids for reply in self._replies(self._requests.pop(message_id, None))]

    def _replies(self, request):
        if request is None:
            return []
        node = request.metadata.dst_node_id
        if callable(fault := self._faults.get(node)):
            return fault(request)
        if fault == "offline":
            return [Message(Error(5, "unavailable"), reply_to=request)]
        self.replies.append(reply := create_client_app(self.nodes[node])(request, None))
        if fault == "late once":
            del self._faults[node]
        return [] if fault else [reply]

    def get_update_counts(self):
        return [sum(entry.updates for entry in node.ledger.runs.values()) for node in self.nodes]


def run_server(directory, job, grid, quorum=0.5, helper=None):
    nodes = {f"node-{node}": node for node in range(job.server.mechanism.clients)}

    def restore_job(revision, arrays, plan, state):
        job.server.restore(state)
        return job

    if (path := directory / "checkpoint").exists():
        checkpoint = load_checkpoint(path, SimpleNamespace(resume=restore_job))
    else:
        checkpoint = Checkpoint.begin(path, job, helper and helper.public_key)
    rng = job.pretraining.config.privacy.create_rng(0)
    create_server_app(checkpoint, nodes, rng, 1e-9, quorum, helper)(grid, None)
    return job.server.model


def build_request(job, round=0, /, *, plan=None, arrays=None, revision=None, helper=None, **changed):
    """Build a request for `job`. `plan` and `arrays` override the job's values."""
    packed = wire.JobSpec(
        revision or tuned_adapter.get_encoder(job).id.revision,
        with_fields(job.server.mechanism, **plan or {}),
        tuned_adapter.get_job_arrays(job) | (arrays or {}),
        helper,
    ).pack()
    state = job.server.state
    return replace(wire.Request(b"nonce", packed, round, state.bound, state.weights), **changed)


@pytest.mark.parametrize(
    "settings",
    [
        {"dp": "none"},
        {"dp": "dpfedavg", "client_rate": 0.4},
        {"dp": "metric"},
        {"dp": "dpsgd", "max_participation": 2},
        {"dp": "dpfedavg", "clip": 0.5},
        {"dp": "dpfedavg", "clip": 0.5, "clipping": "adaptive"},
    ],
    ids=str,
)
def test_apps_without_noise_match_simulator(scenario, tmp_path, settings):
    job, reference_job = (scenario.create_job(False, rounds=3, **settings) for _ in range(2))
    if "client_rate" in settings:  # the two draw from their streams in another order
        draws = [np.array(clients, np.int64) for clients in ([0, 2], [], [1, 2, 3])]
        for server in (job.server, reference_job.server):
            server.sample_clients = lambda _, server=server: draws[server.state.round]
    model = run_server(tmp_path, job, DirectGrid(scenario.create_nodes(tmp_path, **PERMISSIVE_POLICY)))
    np.testing.assert_allclose(model, scenario.simulate_model(reference_job), atol=1e-5, rtol=0)


def build_reply_fault(change):
    def fault(request):
        return [
            Message(wire.pack_update(change(wire.Request.from_message(request).weights)), reply_to=request)
        ]

    return fault


FAULTS = {
    "silent": lambda _: [],
    "offline": "offline",
    "NaN": build_reply_fault(lambda weights: weights * np.nan),
    "wrong shape": build_reply_fault(lambda weights: weights[:1]),
    "wrong type": build_reply_fault(lambda weights: weights.astype(np.float64)),
    "no update": lambda request: [Message(RecordDict(), reply_to=request)],
    "own words": lambda request: [Message(Error(2, "a node's own words"), reply_to=request)],
}


@pytest.mark.parametrize("fault", FAULTS)
def test_server_with_faulty_node_treats_it_as_empty(scenario, tmp_path, caplog, fault):
    """So under DP-FedAvg the divisor, and with it the noise, stays as planned."""
    job, reference_job = (scenario.create_job(False, dp="dpfedavg", rounds=1) for _ in range(2))
    grid = DirectGrid(scenario.create_nodes(tmp_path, **PERMISSIVE_POLICY), {1: FAULTS[fault]})
    np.testing.assert_allclose(
        run_server(tmp_path, job, grid),
        scenario.simulate_model(reference_job, without=[1]),
        atol=1e-5,
        rtol=0,
    )
    assert "node-1" in caplog.text
    assert "own words" not in caplog.text


def test_server_when_all_nodes_refuse_completes_no_round(scenario, tmp_path):
    job = scenario.create_job(dp="dpfedavg", epsilon=2)
    with pytest.raises(InputError, match=OVER_BUDGET):
        run_server(tmp_path, job, DirectGrid(scenario.create_nodes(tmp_path, epsilon=1)))
    assert job.server.state.round == 0


def test_server_below_quorum_resumes_round_at_no_extra_cost(scenario, tmp_path):
    node_directories, settings = (
        scenario.create_nodes(tmp_path, **PERMISSIVE_POLICY),
        {"dp": "dpfedavg", "rounds": 1},
    )
    job = scenario.create_job(False, **settings)
    with pytest.raises(InputError, match=r"Only 1 of 4 .* quorum is 2 \(3 × did not answer"):
        run_server(tmp_path, job, DirectGrid(node_directories, dict.fromkeys([1, 2, 3], "late")))
    assert job.server.state.round == 0
    model = run_server(tmp_path, scenario.create_job(False, **settings), grid := DirectGrid(node_directories))
    np.testing.assert_allclose(
        model, scenario.simulate_model(scenario.create_job(False, **settings)), atol=1e-5, rtol=0
    )
    assert grid.get_update_counts() == [1, 1, 1, 1]


def test_server_retries_timed_out_node_and_charges_it_once(scenario, tmp_path):
    job, reference_job = (scenario.create_job(False, dp="dpfedavg", rounds=1) for _ in range(2))
    grid = DirectGrid(scenario.create_nodes(tmp_path, **PERMISSIVE_POLICY), {2: "late once"})
    np.testing.assert_allclose(
        run_server(tmp_path, job, grid), scenario.simulate_model(reference_job), atol=1e-5, rtol=0
    )
    assert grid.get_update_counts() == [1, 1, 1, 1]


def test_server_with_too_few_online_nodes_charges_none(scenario, tmp_path):
    grid = DirectGrid(
        scenario.create_nodes(tmp_path, **PERMISSIVE_POLICY), dict.fromkeys([1, 2, 3], "offline")
    )
    with pytest.raises(InputError, match="3 × is offline"):
        run_server(tmp_path, scenario.create_job(False, dp="dpfedavg", rounds=1), grid)
    assert grid.get_update_counts() == [0, 0, 0, 0]
    run_server(tmp_path, scenario.create_job(False, dp="dpfedavg", rounds=1), grid, quorum=0.25)
    assert grid.get_update_counts() == [1, 0, 0, 0]


@pytest.mark.parametrize("cohort", [[], [0], [1, 2, 3], [0, 1, 2, 3]])
def test_round_completion_is_independent_of_cohort(scenario, tmp_path, cohort):
    job = scenario.create_job(False, dp="dpfedavg", client_rate=0.4, rounds=1)
    job.server.sample_clients = lambda _: np.array(cohort, np.int64)
    run_server(
        tmp_path,
        job,
        DirectGrid(scenario.create_nodes(tmp_path, **PERMISSIVE_POLICY), dict.fromkeys([1, 2, 3], "late")),
    )
    assert job.server.state.round == 1


class SimulatedCrash(BaseException):
    pass


def crash_in_round(job, number):
    """Make the server crash after drawing the round's noise, before it saves the checkpoint."""
    step = job.server.run_round

    def crash(updates, rng):
        step(updates, rng)
        if job.server.state.round == number:
            raise SimulatedCrash

    job.server.run_round = crash
    return job


def test_server_after_resume_matches_uninterrupted_run(scenario, tmp_path):
    settings = {"dp": "dpfedavg", "rounds": 4, "clipping": "adaptive"}
    node_directories = scenario.create_nodes(tmp_path, **PERMISSIVE_POLICY)
    with pytest.raises(SimulatedCrash):
        run_server(
            tmp_path, crash_in_round(scenario.create_job(False, **settings), 3), DirectGrid(node_directories)
        )
    model = run_server(tmp_path, scenario.create_job(False, **settings), grid := DirectGrid(node_directories))
    np.testing.assert_allclose(
        model, scenario.simulate_model(scenario.create_job(False, **settings)), atol=1e-5, rtol=0
    )
    assert len(grid.replies) == 2 * scenario.NODES


def test_server_after_interruption_reuses_cohort_and_noise(scenario, tmp_path):
    settings = {"dp": "dpsgd", "rounds": 2, "client_rate": 0.7, "max_participation": 2}
    node_directories = scenario.create_nodes(tmp_path, epsilon=1)

    def updates(seed):
        """The seed reaches the server's sampling, and not the nodes."""
        job, grid = (
            crash_in_round(scenario.create_job(noise_seed=seed, **settings), 2),
            DirectGrid(node_directories),
        )
        with pytest.raises(SimulatedCrash):
            run_server(tmp_path, job, grid)
        assert grid.get_update_counts() == job.server.state.participations.tolist()
        return {reply.metadata.src_node_id: reply.content.object_id for reply in grid.replies}

    first, resumed = updates(0), updates(1)
    assert resumed
    assert resumed.items() <= first.items()


def test_checkpoint_with_same_settings_resumes_stored_job(scenario, train_data, tmp_path, monkeypatch):
    settings = FederatedConfig(encoder=scenario.encoder, dp="metric", eta=50.0)
    order = DeploymentConfig(train_data, settings, scenario.SIZE, 60, 60)
    first = order.load_or_create_checkpoint(tmp_path, ["a", "b"])
    first.save()
    fit = FeatureTransform.fit
    monkeypatch.setattr(
        FeatureTransform, "fit", lambda *args: replace(space := fit(*args), whitening=-space.whitening)
    )
    resumed = replace(
        order, round_timeout=5, quorum=1, config=replace(settings, max_fpr=0.1)
    ).load_or_create_checkpoint(tmp_path, ["a", "b"])
    assert (resumed.nonce, resumed.packed) == (first.nonce, first.packed)
    np.testing.assert_allclose(
        resumed.job.pretraining.examples[0].dense, first.job.pretraining.examples[0].dense, atol=1e-6
    )
    assert order.load_or_create_checkpoint(tmp_path, ["a", "c"]).nonce != first.nonce

    save_file(load_file(first.path), first.path, {"format_version": "99"})
    with pytest.raises(InputError, match="upgrade it"):
        order.load_or_create_checkpoint(tmp_path, ["a", "b"])
    first.path.write_bytes(b"damaged")
    with pytest.raises(InputError, match="is damaged"):
        order.load_or_create_checkpoint(tmp_path, ["a", "b"])


def test_run_identity_with_added_option_is_unchanged(train_data):
    def identities(config):
        return DeploymentConfig(train_data, config, 9)._compute_identities(["a"])

    extended_config = make_dataclass(
        "Grown", [("new", int, 0)], bases=(FederatedConfig,), frozen=True, kw_only=True
    )
    assert identities(extended_config(rounds=3)) == identities(FederatedConfig(rounds=3))


@pytest.mark.parametrize(
    "option", sorted(set(FederatedConfig.get_field_names()) - {"cache", "engine", "max_fpr", "start"})
)
def test_run_identity_with_changed_option_differs(train_data, option):
    """It also fails for a new option that the identity omits. `start` counts by content, in its own test."""
    changed = FederatedConfig()
    object.__setattr__(changed, option, 7)  # no validation: only the value's presence matters
    identities = [
        DeploymentConfig(train_data, config, 9)._compute_identities(["a"])
        for config in (changed, FederatedConfig())
    ]
    assert not set(identities[0]) & set(identities[1])


# From the code of 1e57372.
LEGACY_IDENTITIES = [
    ({}, "c8644c8fdda8eb10"),
    ({"dp": "dpsgd", "epsilon": 2.0, "max_participation": 3}, "3c41b3cf72f16512"),
    ({"dp": "metric", "eta": 5.0, "seed": 4, "encoder": "e"}, "c3b3999ad2dad9f1"),
    ({"delta": 1e-07, "clipping": "adaptive", "client_rate": 0.5}, "77542c5e8ebf2428"),
]


@pytest.mark.parametrize(("options", "identity"), LEGACY_IDENTITIES)
def test_legacy_identity_matches_released_values(options, identity):
    corpus, labels = SimpleNamespace(fingerprint="f"), SimpleNamespace(authors={"b", "a"})
    assert (
        legacy_checkpoint.compute_legacy_identity(options, corpus, labels, 60_000, ["m", "n"])[:16]
        == identity
    )


def test_reply_time_is_independent_of_corpus_size(scenario, tmp_path, fake_clock, monkeypatch):
    small, large = scenario.create_nodes(tmp_path, **PERMISSIVE_POLICY)[:2]
    (small / "authors.txt").write_text("")
    (small / "chats.jsonl").write_text('{"conversation": "c", "author": "a", "text": "hello"}\n')
    update, job = tuned_adapter.NodeClient.update, scenario.create_job(False, dp="dpsgd", rounds=2)

    def slow_update(client, *more):
        fake_clock.now += len(client.corpus.conversations) / 50
        return update(client, *more)

    monkeypatch.setattr(tuned_adapter.NodeClient, "update", slow_update)
    for node in map(Node, (small, large)):
        for number, seconds in enumerate([response_padding.FIRST_REPLY_FACTOR, 1]):
            fake_clock.now = 0
            assert send_request(node, build_request(job, number)).has_content()
            assert fake_clock.now == pytest.approx(seconds)


def test_node_with_verdicts_file_uses_it_as_labels(scenario, tmp_path):
    node_directory, job = (
        scenario.create_nodes(tmp_path, **PERMISSIVE_POLICY)[0],
        scenario.create_job(dp="none"),
    )
    corpus, labels = party_directories.read_node_corpus(node_directory)
    (node_directory / "verdicts.csv").write_text("conversation,verdict\n")
    with pytest.raises(InputError, match="only one of"):
        Node(node_directory)
    (node_directory / "authors.txt").unlink()
    assert not Node(node_directory).update(build_request(job)).any()
    conversation_id = corpus.conversations[labels.mark_positive_conversations(corpus).argmax()]
    (node_directory / "verdicts.csv").write_text(f"conversation,verdict\n{conversation_id},confirmed\n")
    assert Node(node_directory).update(build_request(job, 1))[POSITIVE_COUNT_INDEX] == pytest.approx(
        COUNT_SCALE
    )


def test_node_over_max_runs_refuses_new_run(scenario, tmp_path):
    job, node_directory = (
        scenario.create_job(dp="none"),
        scenario.create_nodes(tmp_path, max_runs=2, **PERMISSIVE_POLICY)[0],
    )
    replies = [
        send_request(Node(node_directory), build_request(job, nonce=nonce)) for nonce in (b"a", b"b", b"c")
    ]
    assert [reply.has_content() for reply in replies] == [True, True, False]
    assert replies[2].error.reason == TOO_MANY_RUNS
    assert send_request(Node(node_directory), build_request(job, 1, nonce=b"a")).has_content()


def test_node_under_dpsgd_adds_fresh_noise_of_declared_scale(scenario, tmp_path):
    job = scenario.create_job(dp="dpsgd", rounds=2)
    node = Node(scenario.create_nodes(tmp_path, epsilon=1)[0])
    difference = node.update(build_request(job, 0)) - node.update(build_request(job, 1))
    assert difference.std() == pytest.approx(
        2**0.5 * job.server.mechanism.noise_multiplier * job.server.mechanism.clip, rel=0.3
    )
    with pytest.raises(RequestRefusedError, match=OVER_BUDGET):
        node.update(build_request(job, 2))


def test_node_with_changed_plan_refuses_request(scenario, tmp_path):
    job = scenario.create_job(dp="dpsgd", rounds=2)
    node = Node(scenario.create_nodes(tmp_path, epsilon=1)[0])
    node.update(build_request(job))
    with pytest.raises(RequestRefusedError, match=OVER_BUDGET):
        node.update(build_request(job, 1, plan={"noise_multiplier": 1.0}))


def test_node_under_dpfedavg_clips_update(scenario, tmp_path):
    update = Node(scenario.create_nodes(tmp_path, epsilon=1)[0]).update(
        build_request(scenario.create_job(dp="dpfedavg", clip=0.01))
    )
    assert np.linalg.norm(update) == pytest.approx(0.01, rel=0.002)


def test_node_after_restart_reuses_metric_noise(scenario, tmp_path):
    job, node_directory = (
        scenario.create_job(dp="metric"),
        scenario.create_nodes(tmp_path, **PERMISSIVE_POLICY)[0],
    )
    first = Node(node_directory).update(build_request(job, 0))
    np.testing.assert_array_equal(Node(node_directory).update(build_request(job, 1)), first)
    next(node_directory.glob("noised-*")).unlink()
    with pytest.raises(RequestRefusedError, match=OVER_BUDGET):
        Node(node_directory).update(build_request(job, 2))
    assert not np.array_equal(Node(node_directory).update(build_request(job, nonce=b"another run")), first)


@pytest.mark.parametrize("chats", ["", '{"conversation": "c", "author": "a", "text": ""}\n'])
@pytest.mark.parametrize("dp", ["metric", "dpsgd", "dpfedavg"])
def test_node_without_examples_sends_valid_update(scenario, tmp_path, dp, chats):
    node_directory = scenario.create_nodes(tmp_path, **PERMISSIVE_POLICY)[0]
    (node_directory / "authors.txt").write_text("")
    (node_directory / "chats.jsonl").write_text(chats)
    job = scenario.create_job(dp=dp, rounds=2)
    update = Node(node_directory).update(build_request(job))
    assert update.shape == job.server.state.weights.shape
    assert np.isfinite(update).all()
    assert update.std() > 1 if dp == "dpsgd" else not update.any()


def build_transform_fault(name, change):
    return lambda job: build_request(job, arrays={name: change(tuned_adapter.get_job_arrays(job)[name])})


def build_plan_fault(**changes):
    return lambda job: build_request(job, plan=changes)


MALFORMED = {
    "not a job": lambda job: build_request(job, job=b"junk"),
    "cut short": lambda job: build_request(job, job=build_request(job).job[:1000]),
    "NaN weights": lambda job: build_request(job, weights=job.server.state.weights * np.nan),
    "short weights": lambda job: build_request(job, weights=job.server.state.weights[:5]),
    "NaN bound": lambda job: build_request(job, bound=np.nan),
    "huge space": build_transform_fault("whitening", lambda array: array * 1e30),
    "short space": build_transform_fault("subword_idf", lambda array: array[:9]),
    "noise underflows": build_plan_fault(clip=1e-50),
    "negative noise": build_plan_fault(noise_multiplier=-9.0),
    "endless": build_plan_fault(max_participation=10**12),
    "too many rounds": build_plan_fault(rounds=10_001),
    "more steps": build_plan_fault(local=LocalTraining(steps=2)),
    "credit for sampling": build_plan_fault(local=LocalTraining(batch_rate=0.01)),
}


def send_request(node, request):
    message = Message(request.to_content(), 1, "train")
    message.metadata.__dict__["_message_id"] = message.object_id
    return create_client_app(node)(message, None)


@pytest.mark.parametrize("fault", MALFORMED)
def test_node_with_malformed_request_refuses_it(scenario, tmp_path, fault):
    node = Node(scenario.create_nodes(tmp_path, epsilon=1)[0])
    assert (
        send_request(node, MALFORMED[fault](scenario.create_job(dp="dpsgd", rounds=2))).error.reason
        == wire.MALFORMED
    )
    assert not node.ledger.runs


def test_node_with_degenerate_transform_sends_finite_update(scenario, tmp_path):
    node = Node(scenario.create_nodes(tmp_path, epsilon=1)[0])
    assert np.isfinite(
        node.update(
            build_transform_fault("subword_idf", np.zeros_like)(scenario.create_job(dp="dpsgd", rounds=2))
        )
    ).all()


def test_node_refuses_other_encoder_and_writes_no_cache(scenario, tmp_path, monkeypatch):
    monkeypatch.setenv("GROOMWATCH_CACHE", str(tmp_path / "cache"))
    job, node = scenario.create_job(dp="dpsgd", rounds=2), Node(scenario.create_nodes(tmp_path, epsilon=1)[0])
    assert send_request(node, build_request(job)).has_content()
    assert send_request(node, build_request(job, revision="x")).error.reason == wire.OTHER_ENCODER
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    ("module", "function"), [(tuned_adapter.NodeClient, "update"), (ledger, "write_durably")]
)
def test_node_on_exception_sends_fixed_reason(scenario, tmp_path, monkeypatch, module, function):
    node = Node(scenario.create_nodes(tmp_path, epsilon=1)[0])

    def raise_error_with_text(*_):
        raise OSError(node.client.corpus.text[0])

    monkeypatch.setattr(module, function, raise_error_with_text)
    for _ in range(2):
        assert (
            send_request(node, build_request(scenario.create_job(dp="dpsgd", rounds=2))).error.reason
            == wire.FAILED
        )


# Secure aggregation


SECURE = {"aggregation": "secure", "rounds": 2}


@pytest.fixture
def helper(tmp_path):
    helper_service.set_up_helper(tmp_path / "helper")
    return helper_service.open_helper(tmp_path / "helper")


@pytest.fixture
def zero_noise(monkeypatch):
    """For runs without noise: the exact sampler needs half a second to draw its zeros."""
    monkeypatch.setattr(RoundParameters, "sample_noise", lambda terms: np.zeros(terms.length, np.uint64))


@pytest.mark.parametrize(
    ("settings", "lost_nodes"), [({"dp": "dpsgd"}, []), ({"dp": "dpfedavg", "clip": 0.5}, [1])], ids=str
)
def test_secure_aggregation_without_noise_matches_simulator(
    scenario, tmp_path, helper, zero_noise, settings, lost_nodes
):
    job, reference_job = (scenario.create_job(False, **SECURE, **settings) for _ in range(2))
    node_directories = scenario.create_nodes(tmp_path, helper=helper.public_key, **PERMISSIVE_POLICY)
    model = run_server(
        tmp_path, job, DirectGrid(node_directories, dict.fromkeys(lost_nodes, "late")), helper=helper
    )
    np.testing.assert_allclose(
        model, scenario.simulate_model(reference_job, without=lost_nodes), atol=1e-4, rtol=0
    )


def test_node_with_mismatched_helper_refuses_request(scenario, tmp_path, helper):
    secure, plain, key = (
        scenario.create_job(dp="dpsgd", **SECURE),
        scenario.create_job(dp="dpfedavg"),
        helper.public_key,
    )
    for pinned, request, reason in [
        (None, build_request(secure, helper=key), wire.OTHER_HELPER),
        ("ab" * 32, build_request(secure, helper=key), wire.OTHER_HELPER),
        (key, build_request(plain), wire.OTHER_HELPER),
        (key, build_request(plain, helper=key), wire.MALFORMED),
        (None, build_request(secure), wire.MALFORMED),
        (key, build_request(secure, helper=key, plan={"noise_multiplier": 1.0}), OVER_BUDGET),
        (key, build_request(secure, helper=key, plan={"noise_multiplier": 1e12}), wire.MALFORMED),
    ]:
        node = Node(scenario.create_nodes(tmp_path, helper=pinned)[0])
        assert send_request(node, request).error.reason == reason
        assert not node.ledger.runs


def test_node_after_restart_sends_one_share_per_round(scenario, tmp_path, helper):
    job, key = scenario.create_job(dp="dpsgd", aggregation="secure", rounds=3), helper.public_key
    node_directory = scenario.create_nodes(tmp_path, helper=key)[0]
    first = Node(node_directory).update(build_request(job, 1, helper=key))
    np.testing.assert_array_equal(
        (node := Node(node_directory)).update(build_request(job, 1, helper=key)), first
    )
    for number in (0, 1):
        with pytest.raises(RequestRefusedError, match=ledger.ROUND_OVER):
            node.update(build_request(job, number, helper=key, weights=job.server.state.weights + 1))
    assert node.ledger.compute_epsilon() == pytest.approx(1, abs=0.01)


def test_secure_node_clips_to_plan_bound(scenario, tmp_path, helper, zero_noise):
    job, key = scenario.create_job(dp="dpfedavg", clip=0.01, **SECURE), helper.public_key
    request = build_request(job, helper=key, bound=100.0)
    terms = job.server.mechanism.build_round_parameters(request.run, 0, request.weights.size)
    masked = MaskedSum.from_shares(
        [Node(scenario.create_nodes(tmp_path, helper=key)[0]).update(request)], terms.length
    )
    assert (
        0.0099 < np.linalg.norm(masked.unmask(helper.sum_masks(terms, masked.encrypted_seeds), terms)) <= 0.01
    )


@pytest.mark.parametrize("answered", [False, True], ids=["helper killed", "server killed"])
def test_secure_round_after_interruption_costs_no_extra_budget(
    scenario, tmp_path, helper, zero_noise, answered
):
    """A node is lost meanwhile, and the helper must still get the question that it may have answered."""
    settings, helper_requests = {"dp": "dpfedavg", "aggregation": "secure", "rounds": 1}, []
    node_directories = scenario.create_nodes(tmp_path, helper=helper.public_key, **PERMISSIVE_POLICY)

    def crash(terms, seals):
        helper_requests.append((terms, seals))
        if answered:
            helper.sum_masks(terms, seals)
        raise SimulatedCrash

    crashing_helper = SimpleNamespace(public_key=helper.public_key, sum_masks=crash)
    with pytest.raises(SimulatedCrash):
        run_server(
            tmp_path,
            scenario.create_job(False, **settings),
            DirectGrid(node_directories),
            helper=crashing_helper,
        )
    restarted, grid = (
        helper_service.open_helper(tmp_path / "helper"),
        DirectGrid(node_directories, {0: "offline"}),
    )
    model = run_server(tmp_path, scenario.create_job(False, **settings), grid, helper=restarted)
    np.testing.assert_allclose(
        model, scenario.simulate_model(scenario.create_job(False, **settings)), atol=1e-4, rtol=0
    )
    assert grid.get_update_counts() == [1, 1, 1, 1]
    assert not grid.replies
    (terms, seals), restarted = helper_requests[0], helper_service.open_helper(tmp_path / "helper")
    with pytest.raises(HelperRejectedError, match="already answered"):
        restarted.sum_masks(terms, seals[:1])


@pytest.mark.parametrize(
    ("index", "expected_message"), [(0, "longer than honest nodes"), (-1, "not sealed to it")]
)
def test_server_with_corrupt_share_drops_round(
    scenario, tmp_path, helper, zero_noise, caplog, index, expected_message
):
    job = scenario.create_job(False, dp="dpfedavg", aggregation="secure", rounds=1)
    grid = DirectGrid(scenario.create_nodes(tmp_path, helper=helper.public_key, **PERMISSIVE_POLICY))

    def corrupt_share(request):
        share = grid.nodes[1].update(wire.Request.from_message(request)).copy()
        share[index] ^= np.uint64(2**40)
        return [Message(wire.pack_update(share), reply_to=request)]

    grid._faults[1] = corrupt_share
    np.testing.assert_array_equal(run_server(tmp_path, job, grid, helper=helper), job.pretraining.weights)
    assert job.server.state.round == 1
    assert expected_message in caplog.text


# The finished model


def test_node_stores_model_only_for_charged_run(scenario, tmp_path):
    job, (node_directory, other, *_) = (
        scenario.create_job(dp="none"),
        scenario.create_nodes(tmp_path, **PERMISSIVE_POLICY),
    )
    grid, request, model = DirectGrid([node_directory, other]), build_request(job), job.build_detector()
    grid.nodes[0].update(request)

    def deliver_model(arrays):
        create_delivery_app(wire.Delivery(request.run, model.info, arrays), {"a": 0, "b": 1}, 1e-9)(
            grid, None
        )
        return list(tmp_path.glob("node-*/model-*"))

    assert deliver_model(model.to_arrays() | {"embedding.weights": np.zeros((2, 3))}) == []
    assert deliver_model(model.to_arrays()) == [node_directory / f"model-{request.run[:8]}"]
    stored_model = load_federated_detector(
        node_directory / f"model-{request.run[:8]}", encoder=scenario.encoder
    )
    assert stored_model.info == model.info
    np.testing.assert_array_equal(
        stored_model.compute_evidence(["see you soon"]), model.compute_evidence(["see you soon"])
    )


def test_run_identity_with_changed_start_model_differs(scenario, train_data, tmp_path):
    def identity(**settings):
        scenario.create_job(**settings).build_detector().save(tmp_path)
        return DeploymentConfig(train_data, FederatedConfig(start=str(tmp_path)), 9)._compute_identities(
            ["a"]
        )[0]

    assert identity(dp="none") == identity(dp="none") != identity(dp="dpfedavg", rounds=1)
