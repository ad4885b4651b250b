import json
import subprocess
import sys
from pathlib import Path

import click
import pytest

from chatcore.corpus.writers import write_jsonl
from groomwatch.cli import main

RELEASED_OPTIONS = Path(__file__).with_name("released_options.txt").read_text().splitlines()  # of b6ee209
HEAVY_MODULES = {
    "flwr",
    "matplotlib",
    "nltk",
    "numba",
    "numpy",
    "onnxruntime",
    "opacus",
    "sklearn",
    "torch",
    "transformers",
}


def list_imported_modules(*commands, setup_code=""):
    """Return the top-level modules that a new process has imported after running `commands`."""
    script = (
        f"import json, sys\n{setup_code}\nfrom groomwatch.cli import main\n"
        "for arguments in json.loads(sys.argv[1]): main(arguments, standalone_mode=False)\n"
        "print(json.dumps(list(sys.modules)))"
    )
    arguments = json.dumps(commands, default=str)
    result = subprocess.run([sys.executable, "-c", script, arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return {name.split(".")[0] for name in json.loads(result.stdout.splitlines()[-1])}


def iter_command_paths(group, path=()):
    yield path
    if isinstance(group, click.Group):
        for name in group.list_commands(None):
            yield from iter_command_paths(group.get_command(None, name), (*path, name))


@pytest.fixture(scope="module")
def corpus_path(train_data, tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "chats.jsonl"
    write_jsonl(path, *train_data)
    return path


def test_help_imports_no_heavy_module():
    assert not HEAVY_MODULES & list_imported_modules(
        *([*path, "--help"] for path in iter_command_paths(main))
    )


@pytest.mark.slow
def test_pan12_commands_never_import_torch(corpus_path, tmp_path):
    model, run = tmp_path / "model", tmp_path / "run"
    modules = list_imported_modules(
        ["pan12", "train", corpus_path, "-o", model], ["pan12", "predict", model, corpus_path, "-o", run]
    )
    assert "torch" not in modules
    assert (run / "authors.txt").read_text()


@pytest.mark.slow
def test_cached_encoder_opens_no_socket(cli, corpus_path, tmp_path):
    cli("fl", "train", corpus_path, "--mode", "warmup", "-o", tmp_path / "online")
    events = ("socket.connect", "socket.getaddrinfo")
    audit_hook = f"import os\nsys.addaudithook(lambda event, _: event in {events} and os._exit(3))"
    model, run = tmp_path / "model", tmp_path / "run"
    list_imported_modules(
        ["fl", "train", corpus_path, "--public-share", "0.3", "-o", model],
        ["fl", "predict", model, corpus_path, "-o", run],
        setup_code=audit_hook,
    )
    assert (run / "windows.jsonl").is_file()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("pan12 predict", "Flagged for review"),
        ("fl train --dp dpsgd", "total ε = 0.99"),
        ("fl invert", "34%"),
    ],
)
def test_command_without_files_reports_demo_corpus(cli, arguments, expected):
    result = cli(*arguments.split())
    assert expected in result.stdout
    assert "demo corpus" in result.stderr
    if arguments != "fl invert":
        assert "F0.5" in result.stdout
        assert "does not measure grooming detection" in result.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("fl train CHATS -o OUT", "--public-share"),
        ("fl train CHATS --public-share 0.2", "with -o"),
        ("fl train CHATS -o OUT --public CHATS", "nothing private"),
        ("fl train CHATS -o OUT --public-share 0.3 --encoder HERE", "not an encoder"),
        ("fl train CHATS -o OUT --dp metric --epsilon 1", "does not apply"),
        ("fl finetune CHATS -o OUT --mode central --rounds 3", "does not apply"),
        ("fl audit --delta 0.01", "below 1 / 2,000"),
        ("fl predict HERE CHATS -o OUT", "not a model"),
        ("pan12 predict CHATS", "Train a model first"),
        ("calibrate HERE CHATS -o OUT", "not a model"),
    ],
)
def test_invalid_input_gives_one_line_and_no_output(cli, corpus_path, arguments, expected, tmp_path):
    paths = {"CHATS": corpus_path, "OUT": tmp_path / "out", "HERE": tmp_path}
    result = cli(*(paths.get(argument, argument) for argument in arguments.split()), code=2)
    last_line = result.stderr.splitlines()[-1]
    assert last_line.startswith("Error: ")
    assert expected in last_line
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("line", RELEASED_OPTIONS, ids=lambda line: line.partition(":")[0])
def test_released_option_exists(line):
    arguments, _, released = line.partition(":")
    command = main
    for argument in arguments.split():
        command = command.get_command(None, argument)
    options = {flag: option for option in command.params for flag in option.opts + option.secondary_opts}
    for flag, _, choices in (option.partition("=") for option in released.split()):
        assert flag in options
        assert not choices or set(choices.split("|")) <= set(options[flag].type.choices)
