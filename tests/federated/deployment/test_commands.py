"""`fl deploy`, `fl server`, `fl node` and `--engine ray`, as a user runs them."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from chatcore.detection.model_files import read_model_info, read_weights
from federated.deployment import party_directories
from federated.deployment.processes import find_free_port

pytestmark = pytest.mark.slow

CLI = [sys.executable, str(Path(__file__).parents[3] / "cli.py")]


@contextmanager
def start_command(*args, prefix=()):
    command = [*prefix, *CLI, *map(str, args)]
    hear_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job ignores it
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True, preexec_fn=hear_ctrl_c
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def read_until(process, words):
    seen = ""
    while words not in seen:
        line = process.stderr.readline()
        assert line, seen
        seen += line


def wait_for_exit(process, code=0):
    output = process.stderr.read()
    assert process.wait() == code, output
    return output


def list_processes(directory):
    """The command lines of the processes that name this folder."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            found += [line] if str(directory).encode() in (line := path.read_bytes()) else []
    return found


def assert_processes_exit(directory):
    deadline = time.monotonic() + 20
    while list_processes(directory) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not list_processes(directory)


def count_sent_updates(node_directory):
    return [
        run["updates"] for run in json.loads((node_directory / "ledger.json").read_text())["runs"].values()
    ]


@pytest.mark.deploy
def test_deploy_after_sigint_resumes_and_matches_simulator(scenario, tmp_path):
    node_directories = scenario.create_nodes(tmp_path)
    command = ["fl", "deploy", tmp_path, "-o", tmp_path / "model", "--encoder", scenario.encoder]
    command += ["--dp", "none", "--rounds", 3, "--chats-per-node", scenario.SIZE]
    with start_command(*command) as deploy:
        read_until(deploy, "Round 1 of 3 is done")
        assert sum(b"flower_supernode" in line for line in list_processes(tmp_path)) == 4
        os.killpg(deploy.pid, signal.SIGINT)
        assert "Traceback" not in wait_for_exit(deploy, 1)
    assert_processes_exit(tmp_path)
    assert not (tmp_path / "model").exists()

    with start_command(*command) as deploy:
        assert "Resuming with 1 of 3 rounds done" in wait_for_exit(deploy)
    assert_processes_exit(tmp_path)
    scenario.simulate_model(twin := scenario.create_job(dp="none", rounds=3))
    weights = read_weights(tmp_path / "model")["words.weights"]
    np.testing.assert_allclose(weights, twin.build_detector().words.weights, atol=1e-5, rtol=0)
    assert [count_sent_updates(node_directory) for node_directory in node_directories] == [[3]] * 4
    assert {path.name for path in (tmp_path / "model").iterdir()} == {
        ".groomwatch.json",
        "model.json",
        "weights.safetensors",
        "README.md",
    }
    assert not list((tmp_path / "server").glob("run-*"))


@pytest.mark.deploy
def test_server_run_with_killed_server_and_helper_resumes(scenario, tmp_path, cli):
    node_directory, server, port = (
        scenario.create_nodes(tmp_path, epsilon=1)[0],
        tmp_path / "server",
        find_free_port(),
    )
    helper, helper_port = tmp_path / "helper", find_free_port()
    with (node_directory / "policy.toml").open("a") as policy:
        policy.write(cli("fl", "helper", "init", helper).stdout)
    cli("fl", "server", "init", server, "--host", "chat.example")
    cli("fl", "node", "init", node_directory)
    shutil.copy(node_directory / "node.pub", server / "nodes/first.pub")
    shutil.copy(server / "server.crt", node_directory)
    shutil.copy(server / "server.crt", helper)
    shutil.copy(helper / "helper.crt", server)
    command = [
        "fl",
        "server",
        "run",
        server,
        "--port",
        port,
        "-o",
        tmp_path / "model",
        "--encoder",
        scenario.encoder,
    ]
    command += [
        "--public",
        tmp_path / "public/chats.jsonl",
        "--public-authors",
        tmp_path / "public/authors.txt",
    ]
    command += ["--dp", "dpsgd", "--rounds", 2, "--chats-per-node", scenario.SIZE]
    command += ["--aggregation", "secure", "--helper", f"127.0.0.1:{helper_port}"]
    with ExitStack() as running:

        def start_helper():
            process = running.enter_context(
                start_command("fl", "helper", "run", helper, "--port", helper_port)
            )
            read_until(process, "Listening")
            return process

        first_helper = start_helper()
        first = running.enter_context(start_command(*command))
        node = running.enter_context(
            start_command("fl", "node", "run", node_directory, "--server", f"127.0.0.1:{port}")
        )
        read_until(first, "Round 1 of 2 is done")
        first.kill()
        first_helper.kill()
        assert_processes_exit(server)
        start_helper()
        assert "Resuming with 1 of 2 rounds done" in wait_for_exit(
            running.enter_context(start_command(*command))
        )
        os.killpg(node.pid, signal.SIGINT)
        wait_for_exit(node, 1)
    assert_processes_exit(tmp_path)
    assert count_sent_updates(node_directory) == [2]
    epsilon = read_model_info(tmp_path / "model").privacy.epsilon
    assert f"Spent: ε = {epsilon:g} of 1," in cli("fl", "node", "status", node_directory).stdout
    (kept,) = node_directory.glob("model-*")
    assert read_model_info(kept) == read_model_info(tmp_path / "model")


@pytest.mark.deploy
def test_deploy_with_secure_aggregation_uses_local_helper(scenario, tmp_path):
    for node_directory in scenario.create_nodes(tmp_path)[1:]:
        shutil.rmtree(node_directory)
    command = ["fl", "deploy", tmp_path, "-o", tmp_path / "model", "--encoder", scenario.encoder]
    with start_command(*command, "--aggregation", "secure", "--rounds", 1, "--chats-per-node", 9) as deploy:
        output = wait_for_exit(deploy)
    assert_processes_exit(tmp_path)
    assert "rehearsal" in output
    assert "dropped" not in output
    assert "1 of 1 nodes have the finished model" in output
    assert "round 1: answered" in (tmp_path / "helper/helper.log").read_text()
    assert "the server or the helper is honest" in read_model_info(tmp_path / "model").privacy.statement


@pytest.mark.deploy
@pytest.mark.skipif(find_spec("ray") is None, reason="needs the `ray` extra")
def test_ray_engine_matches_thread_engine(scenario, tmp_path, cli):
    isolated = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("Ray is only started in a network namespace of its own")
    command = ["fl", "train", "--encoder", scenario.encoder, "--dp", "none", "--rounds", 3]
    with start_command(*command, "--engine", "ray", "-o", tmp_path / "ray", prefix=isolated) as training:
        cli(*command, "-o", tmp_path / "threads")
        wait_for_exit(training)
    ray, threads = (read_weights(tmp_path / name)["words.weights"] for name in ("ray", "threads"))
    np.testing.assert_allclose(ray, threads, atol=1e-5, rtol=0)


def test_init_keeps_existing_files_and_restricts_permissions(tmp_path, cli):
    cli("fl", "node", "init", tmp_path)
    assert re.search(r'encoder = "[\w/-]+@[0-9a-f]{40}"', (tmp_path / "policy.toml").read_text())
    (tmp_path / "policy.toml").write_text("epsilon = 0.5\n")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    cli("fl", "node", "init", tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    assert cli("fl", "node", "status", tmp_path).stdout == "Spent: ε = 0 of 0.5, at δ = 1e-05.\n"
    cli("fl", "server", "init", tmp_path / "server", "--host", "192.0.2.1")
    assert "already has" in cli("fl", "server", "init", tmp_path / "server", "--host", "x", code=2).stderr
    assert {path.stat().st_mode & 0o777 for path in tmp_path.rglob("*.key")} == {0o600}


def test_deploy_with_node_corpus_as_public_fails(scenario, tmp_path, cli):
    node_directories = scenario.create_nodes(tmp_path)
    for name in ("chats.jsonl", "authors.txt"):
        (tmp_path / "public" / name).write_text(
            "".join((node_directory / name).read_text() for node_directory in node_directories)
        )
    refused = cli("fl", "deploy", tmp_path, "-o", tmp_path / "model", "--chats-per-node", 9, code=2)
    assert "leaves nothing private" in refused.stderr


def test_commands_with_invalid_input_fail_before_starting_processes(scenario, tmp_path, cli):
    def get_error_output(*args):
        return cli("fl", *args, code=2).stderr

    training = ["-o", tmp_path / "model", "--chats-per-node", 9, "--encoder", scenario.encoder]
    assert "--public" in get_error_output("deploy", tmp_path, *training)
    node_directory, server = scenario.create_nodes(tmp_path)[0], tmp_path / "server"
    assert "does not apply" in get_error_output("deploy", tmp_path, *training, "--eta", 3)
    assert "below 1 / 4" in get_error_output("deploy", tmp_path, *training, "--delta", 0.3)
    training += [
        "--public",
        tmp_path / "public/chats.jsonl",
        "--public-authors",
        tmp_path / "public/authors.txt",
    ]
    assert "no node-* directories" in get_error_output("deploy", node_directory, *training)
    assert "fl server init" in get_error_output("server", "run", server, *training)
    assert "leave out any port" in get_error_output("server", "init", server, "--host", "chat.example:8000")
    cli("fl", "server", "init", server, "--host", "chat.example")
    assert "is empty" in get_error_output("server", "run", server, *training)
    assert "go together" in get_error_output("server", "run", server, *training, "--aggregation", "secure")
    assert "fl helper init" in get_error_output("helper", "run", server)
    cli("fl", "helper", "init", tmp_path / "helper")
    assert "already has" in get_error_output("helper", "init", tmp_path / "helper")
    assert "no server.crt" in get_error_output("helper", "run", tmp_path / "helper")

    assert "fl node init" in get_error_output("node", "run", node_directory, "--server", "127.0.0.1:1")
    cli("fl", "node", "init", node_directory)
    assert "server.crt" in get_error_output("node", "run", node_directory, "--server", "127.0.0.1:1")
    shutil.copy(server / "server.crt", node_directory)
    assert "HOST:PORT" in get_error_output("node", "run", node_directory, "--server", "nowhere")
    with party_directories.lock_directory(node_directory):
        assert "in use" in get_error_output("node", "run", node_directory, "--server", "127.0.0.1:1")

    shutil.copy(node_directory / "node.key", server / "nodes/a.pub")
    assert "not a node's public key" in get_error_output("server", "run", server, *training)
    for name in "ab":
        shutil.copy(node_directory / "node.pub", server / f"nodes/{name}.pub")
    assert "another node too" in get_error_output("server", "run", server, *training)
