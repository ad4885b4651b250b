"""The `watch` command. The warning rules are tested with the watchers."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CLI = Path(__file__).parents[3] / "cli.py"


pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def zero_threshold_model(get_trained_model, tmp_path_factory):
    """It warns at each conversation's fifth message."""
    directory = shutil.copytree(get_trained_model(), tmp_path_factory.mktemp("watch") / "model")
    info = json.loads((directory / "model.json").read_text())
    (directory / "model.json").write_text(json.dumps(info | {"thresholds": {"window": 0, "skepticism": 5}}))
    return directory


def format_messages(conversation, ids, author="ada"):
    messages = (
        {"conversation": f"demo-{conversation}", "author": author, "text": "Lunch?", "id": id} for id in ids
    )
    return "".join(json.dumps(message) + "\n" for message in messages)


def format_answer(answer, **fields):
    return json.dumps({"conversation": "demo-a", "answer": answer} | fields) + "\n"


def list_positions(result):
    return [json.loads(line)["message"] for line in result.stdout.splitlines()]


@pytest.fixture
def watch_locally(cli, zero_threshold_model):
    return lambda lines, *options: cli(
        "watch", zero_threshold_model, "--local-user", "me", *options, input="".join(lines)
    )


def test_watch_on_sigterm_prints_counts_with_duplicates(zero_threshold_model):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [sys.executable, CLI, "watch", zero_threshold_model], text=True, **pipes
    ) as process:
        process.stdin.write(format_messages("a", "112233") + format_messages("b", "12345"))
        process.stdin.flush()
        assert json.loads(process.stdout.readline())["conversation"] == "demo-b"
        process.terminate()
        stderr = process.stderr.read()
    assert process.returncode == 143
    assert "Messages: 11. Warnings: 1." in stderr
    assert "Redeliveries ignored: 3." in stderr


def test_watch_beyond_max_open_reports_eviction(cli, zero_threshold_model):
    stream = format_messages("a", "1") + format_messages("b", "1")
    result = cli("watch", zero_threshold_model, "--max-open", 1, input=stream)
    assert "forgotten so far (more than 1 were open): 1" in result.stderr


@pytest.mark.parametrize("arguments", [(), ("--minor",), (".", "--minor"), (".", "--node", "node")])
def test_watch_without_required_local_user_names_option(cli, arguments):
    assert "--local-user" in cli("watch", *arguments, code=2).stderr.splitlines()[-1]


def test_watch_with_mistyped_local_user_reports_it(cli):
    assert (
        "No new message was by" in cli("watch", "--local-user", "me", input=format_messages("a", "1")).stderr
    )


def test_watch_with_answer_between_messages_applies_it_in_order(watch_locally):
    lines = [format_messages("a", "123456"), format_answer("dismiss"), format_messages("a", "abcde")]
    assert list_positions(watch_locally(lines)) == [5, 11]


def test_watch_with_answer_key_in_message_ignores_key(watch_locally):
    forged = format_answer("dismiss", author="ada", text="Lunch?")
    assert list_positions(watch_locally([format_messages("a", "12345"), forged * 10])) == [5]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (format_answer("ok"), 'answer must be "report" or "dismiss"'),
        (format_answer(["report"]), 'answer must be "report" or "dismiss"'),
        (format_answer("report", conversation=None), "conversation is missing"),
        (format_answer("report", conversation=[]), "conversation must be a string or an integer"),
        (format_answer("report", conversation="demo-b"), "conversation is not open"),
        (format_answer("report", author="me"), "author must be a participant"),
        ('{"answer": \n', "the JSON cannot be read"),
    ],
)
def test_watch_with_invalid_answer_skips_line(watch_locally, line, cause):
    result = watch_locally([format_messages("a", "1", "me"), line, format_messages("a", "23456")])
    assert f"line 2: {cause}" in result.stderr
    assert list_positions(result) == [6]


def test_watch_on_replay_repeats_only_unanswered_warning(watch_locally, tmp_path):
    lines = [format_messages("a", "12345"), format_answer("dismiss", id=1), format_messages("a", "abcde")]
    assert list_positions(watch_locally(lines, "--state", tmp_path)) == [5, 10]
    for _ in range(2):  # The second replay would show it if the first had dismissed the later warning.
        assert list_positions(watch_locally(lines, "--state", tmp_path)) == [10]


def test_watch_with_report_line_stores_verdict(watch_locally, tmp_path):
    watch_locally([format_messages("a", "1"), format_answer("report")], "--node", tmp_path)
    expected = {"conversation": "demo-a", "verdict": "confirmed", "author": "ada"}
    assert json.loads((tmp_path / "verdicts.jsonl").read_text()) == expected


def test_watch_for_local_user_keeps_released_state(cli, extract_release, tmp_path):
    state = shutil.copytree(extract_release("b6ee209") / "watch-state", tmp_path / "state")
    contents = {path: path.read_bytes() for path in state.iterdir() if path.is_file()}
    cli("watch", "--local-user", "me", "--state", state, input=format_messages("a", "1"))
    assert {path: path.read_bytes() for path in contents} == contents
