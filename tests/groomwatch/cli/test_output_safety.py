"""No command removes or replaces a file that it did not write, and none leaves a temporary file behind."""

import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import click
import pytest
from click.testing import CliRunner
from fixture_corpus import generate_fixture_corpus

import groomwatch
from chatcore.corpus.writers import write_jsonl
from chatcore.evaluation.run_files import write_authors
from groomwatch.cli import main, options

pytestmark = pytest.mark.slow

COMMAND = [sys.executable, "-c", "from groomwatch.cli import main; main()"]


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    directory = tmp_path_factory.mktemp("template")
    (directory / "data").mkdir()
    for part in ("train", "test"):
        corpus, labels = generate_fixture_corpus(part, 100)
        write_jsonl(directory / f"data/{part}.jsonl", corpus, labels)
    write_authors(directory / "authors.txt", labels.authors)
    model = groomwatch.train(directory / "data")
    model.save(directory / "model")
    model.predict(directory / "data", task="authors").save(directory / "run")
    (directory / "link.jsonl").symlink_to("data/test.jsonl")
    (directory / "linked").symlink_to("data")
    (directory / "links").mkdir()
    (directory / "links/chats.jsonl").symlink_to("../data/test.jsonl")
    for name in ("model.json", "run.json", "node-000/chats.jsonl", "benchmark.json"):
        (directory / "foreign" / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / "foreign" / name).write_text("{}")
    return directory


@pytest.fixture
def workspace(template, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(template, tmp_path / "workspace", symlinks=True))


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "arguments",
    [
        "scan data/test.jsonl -o data/test.jsonl",
        "scan link.jsonl -o data/test.jsonl",
        "scan data/test.jsonl -o link.jsonl",
        "scan data/test.jsonl -o linked/test.jsonl",
        "scan links -o data/test.jsonl",
        "scan data -o data/train.jsonl",
        "scan link.jsonl --model model -o model/model.json",
        "data convert link.jsonl --authors authors.txt -o authors.txt",
        "data shard data/train.jsonl --nodes 2 -o data",
        "evaluate run --corpus data -o run/authors.txt",
        "evaluate run --corpus data --author-slice all=authors.txt -o authors.txt",
        "pan12 train data --lexicon model/lexicon -o model",
        "pan12 predict model data -o model",
        "calibrate model data -o model",
    ],
)
def test_output_never_replaces_input(cli, workspace, arguments):
    before = read_all_files()
    assert "would replace the input" in cli(*arguments.split(), "--force", code=2).stderr
    assert read_all_files() == before


def test_output_inside_input_directory_is_allowed(cli, workspace):
    for _ in range(2):
        assert "Wrote" in cli("pan12", "train", "data", "-o", "data/model", "--force").stderr


def test_existing_path_parameters_are_protected_inputs():
    def iter_parameters(command):
        yield from command.params
        if isinstance(command, click.Group):
            for name in command.list_commands(None):
                yield from iter_parameters(command.get_command(None, name))

    inputs = [
        parameter
        for parameter in iter_parameters(main)
        if isinstance(parameter.type, click.Path) and parameter.type.exists
    ]
    assert inputs
    assert [parameter.name for parameter in inputs if not isinstance(parameter.type, options.InputPath)] == []


def test_shard_refuses_to_replace_initialized_node(cli, workspace):
    shard = ("data", "shard", "data", "--nodes", 2, "-o", "nodes", "--force")
    cli(*shard), cli(*shard)
    cli("fl", "node", "init", "nodes/node-001")
    before = read_all_files()
    assert "not overwritten" in cli(*shard, code=2).stderr
    assert read_all_files() == before


@pytest.mark.parametrize("seed", range(3))
def test_random_commands_preserve_user_files(workspace, seed):
    """The one exception is a single file that the user names with --force, and that is no input."""
    rng = random.Random(seed)
    user_files = {
        path.resolve(): data
        for path, data in read_all_files().items()
        if path.parts[0] not in ("model", "run")
    }
    commands = [
        "data convert {corpus}",
        "data shard {corpus} --nodes 2",
        "pan12 train {corpus}",
        "pan12 predict model {corpus}",
        "calibrate model {corpus} --max-fpr 0.2",
        "evaluate run --corpus {corpus} --resamples 0",
    ]
    exit_codes = []
    for step in range(40):
        paths = sorted(Path().rglob("*"))
        directories = [path for path in paths if path.is_dir()]
        if step % 5 == 4:  # the user adds a file somewhere, or overwrites a generated one
            name = rng.choice(["notes.txt", "README.md", "authors.txt", "ledger.json"])
            (user_file := (rng.choice(directories) / name).resolve()).write_text(f"user_file {step}")
            user_files[user_file] = user_file.read_bytes()
        corpus = Path(rng.choice(["data", "linked", "links", "link.jsonl", "data/test.jsonl"]))
        output = rng.choice(
            [rng.choice(paths), rng.choice(directories), corpus, corpus.parent, Path(f"new{step % 3}")]
        )
        inputs = {path.resolve() for path in (corpus, *corpus.rglob("*"))}
        arguments = [*rng.choice(commands).format(corpus=corpus).split(), "-o", str(output), "--force"]
        exit_codes.append(CliRunner().invoke(main, arguments, catch_exceptions=False).exit_code)
        if output.resolve() not in inputs:
            user_files.pop(output.resolve(), None)
        assert {path: path.read_bytes() for path in user_files} == user_files, arguments
        assert not list(Path().rglob(".groomwatch-draft-*"))
    assert set(exit_codes) == {0, 2}


def start_blocked_conversion():
    """Start a conversion that creates its temporary output and then blocks on its input."""
    os.mkfifo("pipe.jsonl")
    process = subprocess.Popen([*COMMAND, "data", "convert", "pipe.jsonl", "-o", "out/all.jsonl"])
    while not list(Path().glob("out/.groomwatch-draft-*/new")):
        assert process.poll() is None
        time.sleep(0.01)
    return process


def test_sigterm_removes_temporary_output(workspace):
    process = start_blocked_conversion()
    # The open returns once the conversion has finished its imports and reads the pipe. The close ends a read
    # that began just after the signal arrived, and that the signal therefore did not interrupt.
    with Path("pipe.jsonl").open("wb"):
        process.terminate()
    assert process.wait() == 128 + signal.SIGTERM
    assert list(Path("out").iterdir()) == []


def test_next_run_removes_temporary_output_of_killed_run(cli, workspace):
    process = start_blocked_conversion()
    process.kill(), process.wait()
    cli("data", "convert", "link.jsonl", "-o", "out/other.jsonl")
    assert list(Path("out").iterdir()) == [Path("out/other.jsonl")]


@pytest.mark.parametrize("arguments", ["data convert data -o new", "pan12 train data -o model --force"])
def test_failed_write_reports_error_and_preserves_files(workspace, arguments):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    before = read_all_files()
    result = subprocess.run(
        [*COMMAND, *arguments.split()], preexec_fn=limit_file_size, capture_output=True, text=True
    )
    assert result.returncode == 2
    assert result.stderr.endswith("was not written: file too large.\n")
    assert read_all_files() == before


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux's always-full device")
def test_full_stdout_reports_error(workspace):
    with Path("/dev/full").open("w") as full:
        result = subprocess.run(
            [*COMMAND, "data", "check", "data"], stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert "Error: No space left on device." in result.stderr
    assert "Traceback" not in result.stderr
