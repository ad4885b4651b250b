"""`scan`, `watch` and the Python API."""

import csv
import io
import json
import random
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from msgspec.structs import replace

import groomwatch
from chatcore.corpus.corpus import Corpus
from chatcore.corpus.writers import write_jsonl
from chatcore.detection.detector import compute_window_scores, replace_thresholds
from chatcore.detection.warning_rule import compute_warning_latencies
from chatcore.evaluation.prediction import predict
from groomwatch.model_loading import load_detector
from groomwatch.reporting.queue.text import render_jsonl

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("shared_signal_finder")]


@pytest.fixture(scope="module", params=["pan12", "federated"])
def model_directory(request, tmp_path_factory, train_data):
    if request.param == "pan12":
        from pan12.config import Pan12Config
        from pan12.training import train_pan12_detector

        detector = train_pan12_detector(*train_data, Pan12Config())
    else:
        from federated.config import FederatedConfig
        from federated.training import train

        config = FederatedConfig(dp="none", mode="central", encoder=request.getfixturevalue("tiny_encoder"))
        detector = train(*train_data, config)
    # This threshold warns on some conversations and not on others, for any trained weights.
    window = float(np.quantile(compute_window_scores(detector, train_data[0]), 0.9))
    detector = replace_thresholds(detector, replace(detector.info.thresholds, window=window))
    directory = tmp_path_factory.mktemp(request.param)
    detector.save(directory)
    return directory


@pytest.fixture(scope="module")
def corpus_path(tmp_path_factory, test_data):
    path = tmp_path_factory.mktemp("chats") / "demo.jsonl"
    write_jsonl(path, test_data[0])
    return path


@pytest.fixture(scope="module")
def predictions(model_directory, test_data):
    """Return the flagged authors, and each warned conversation's latency."""
    corpus = test_data[0]
    run = predict(load_detector(model_directory), corpus)
    thresholds, scores = run.info.thresholds, np.concatenate(list(run.windows.values()))
    latencies = compute_warning_latencies(
        scores, corpus.nonempty_messages.offsets, thresholds.window, thresholds.skepticism
    )
    warned = {name: latency for name, latency in zip(corpus.conversations, latencies, strict=True) if latency}
    assert warned
    assert run.authors
    return run.authors, warned


@pytest.fixture
def scan_rows(cli, tmp_path):
    """Return a function that scans rows by word lists alone, with a lexicon of one word per stage."""
    (tmp_path / "words").mkdir()
    for stage, word in {
        "approach": "visit",
        "isolation": "alone",
        "age": "old",
        "data_requests": "photo",
    }.items():
        (tmp_path / "words" / f"{stage}.txt").write_text(word)

    def run_scan(rows, *options, **expected):
        messages = [dict(zip(("conversation", "author", "text"), row, strict=True)) for row in rows]
        (tmp_path / "c.jsonl").write_text("\n".join(map(json.dumps, messages)))
        arguments = ["--no-signals", "--lexicon", tmp_path / "words"]
        return cli("scan", tmp_path / "c.jsonl", *arguments, *options, **expected)

    return run_scan


ROWS = [
    *[("barn", "ada", "a photo of the old barn")] * 3,
    ("plain", "bo", "rain again"),
    ("museum", "cy", "morning"),
    ("museum", "di", ""),
    ("museum", "di", "I will visit the museum"),
    ("hike", "ed", "I hiked alone"),
]


def parse_jsonl(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_scan_with_word_lists_alone_ranks_and_names_nobody(scan_rows):
    result = scan_rows(ROWS, "--format", "jsonl")
    keys = ("conversation", "author", "stages", "flagged", "score")
    assert [tuple(map(entry.get, keys)) for entry in parse_jsonl(result)] == [
        ("barn", None, ["data_requests", "age"], False, None),
        ("museum", None, ["approach"], False, None),
        ("hike", None, ["isolation"], False, None),
    ]
    assert [line["line"] for line in parse_jsonl(result)[1]["lines"]] == [3]
    assert "nobody is flagged" in result.stderr


@pytest.mark.parametrize(
    "content",
    [
        '<conversations><conversation id="c"><message line="1"><author>ada</author><text>TEXT</text>'
        "</message></conversation></conversations>",
        "<r><m><name>ada</name><lineNum>1</lineNum><userID>ada</userID><body>TEXT</body></m></r>",
        '{"chats": {"c": {"className": "non-predator", '
        '"content": [{"type": "message", "author": "ada", "body": "TEXT"}]}}}',
        "chat;user;text\nc;ada;TEXT",
        "chat\tuser\ttext\nc\tada\tTEXT",
        "20/01/19, 11:23 - ada: TEXT",
        '{"messages": [{"type": "message", "from_id": "ada", "text": "TEXT"}]}',
        '{"channel": {"id": "1"}, "messages": [{"author": {"id": "ada"}, "content": "TEXT"}]}',
        "AuthorID,Author,Date,Content\nada,Ada,,TEXT",
    ],
    ids=["pan12", "chatcoder", "datapack", "csv", "tsv", "whatsapp", "telegram", "discord", "discord csv"],
)
def test_scan_with_each_input_format_queues_conversation(cli, tmp_path, content):
    (tmp_path / "log").write_text(content.replace("TEXT", "meet me at the library"))
    (entry,) = parse_jsonl(cli("scan", tmp_path / "log", "--format", "jsonl", "--no-signals"))
    assert (entry["participants"][0]["id"], entry["stages"]) == ("ada", ["approach"])


def test_scan_with_print_weights_prints_builtin_weights(cli):
    assert "approach = 10" in cli("scan", "--print-weights").stdout


def test_scan_with_custom_weights_changes_order(scan_rows, tmp_path):
    (tmp_path / "w.toml").write_text("\ufeffIsolation = 200.5\r\n")
    (top,) = parse_jsonl(scan_rows(ROWS, "--format", "jsonl", "--weights", tmp_path / "w.toml", "--top", 1))
    assert top["conversation"] == "hike"


@pytest.mark.parametrize("content", ["aproach = 1", "age = -1", "age = nan", "age = true", "age: 1"])
def test_scan_with_invalid_weights_names_file(scan_rows, tmp_path, content):
    (tmp_path / "w.toml").write_text(content)
    assert "w.toml" in scan_rows(ROWS, "--weights", tmp_path / "w.toml", code=2).stderr


@pytest.mark.parametrize("output_format", ["table", "jsonl", "csv", "html"])
def test_scan_prints_text_only_with_show_text(scan_rows, output_format):
    assert "visit the museum" not in scan_rows(ROWS, "--format", output_format).output
    assert "visit the museum" in scan_rows(ROWS, "--format", output_format, "--show-text").stdout


@pytest.mark.parametrize("output_format", ["table", "jsonl", "csv", "html"])
def test_scan_with_nothing_queued_prints_summary(scan_rows, output_format):
    assert (
        "From 1 conversation, 0 conversations queued"
        in scan_rows([("c", "ada", "ok")], "--format", output_format).output
    )


INJECTION_TEXT = '=1+1</bdi><script>alert(1)</script>\x1b[2J\x9b\u202e",;'


@pytest.mark.parametrize("output_format", ["table", "jsonl", "csv", "html"])
def test_scan_with_markup_in_ids_and_text_escapes_output(scan_rows, output_format):
    output = scan_rows(
        [(INJECTION_TEXT, INJECTION_TEXT, f"{INJECTION_TEXT} visit")],
        "--format",
        output_format,
        "--show-text",
    ).stdout
    assert "alert(1)" in output
    assert not set(output) & set("\x1b\x9b\u202e")
    if output_format == "csv":
        header, row = csv.reader(io.StringIO(output))
        assert len(row) == len(header)
        assert not any(cell.startswith("=") for cell in row)
    if output_format == "html":
        parser, tags = HTMLParser(), []
        parser.handle_starttag = lambda tag, attributes: tags.extend([tag, *dict(attributes)])
        parser.feed(output)
        assert "article" in tags
        assert not {"script", "src", "link"} & set(tags)


@pytest.fixture(scope="module")
def queue(cli, model_directory, corpus_path):
    """Return the JSONL entries of the `scan` command."""
    return parse_jsonl(cli("scan", corpus_path, "--model", model_directory, "--format", "jsonl"))


def test_scan_with_model_reports_predicted_warnings(queue, predictions):
    _, warned = predictions
    assert {
        entry["conversation"]: entry["warning_message"] for entry in queue if "warning" in entry["reasons"]
    } == warned


def test_scan_with_model_flags_predicted_authors_and_warnings(queue, predictions, test_data):
    authors, warned = predictions
    assert {entry["author"] for entry in queue if "author" in entry["reasons"]} <= authors
    corpus = test_data[0]
    authored_conversations = {
        corpus.conversations[conversation_index]
        for conversation_index, author_index in zip(corpus.conversation, corpus.author, strict=True)
        if corpus.authors[author_index] in authors
    }
    assert {entry["conversation"] for entry in queue if entry["flagged"]} == authored_conversations | set(
        warned
    )


def test_scan_with_model_sorts_by_flag_then_priority(queue):
    keys = [(entry["flagged"], entry["priority"]) for entry in queue]
    assert keys == sorted(keys, reverse=True)


def test_model_scan_matches_scan_command(queue, model_directory, corpus_path):
    assert (
        list(map(json.loads, render_jsonl(groomwatch.load(model_directory).scan(corpus_path)).splitlines()))
        == queue
    )


def test_scan_with_top_above_queued_count_appends_next_best(model_directory, corpus_path):
    queued = groomwatch.load(model_directory).scan(corpus_path, signals=False)
    filled = groomwatch.load(model_directory).scan(corpus_path, signals=False, top=len(queued) + 5)
    assert filled.entries[:-5] == queued.entries
    assert {(entry.reasons, entry.flagged, entry.author) for entry in filled.entries[-5:]} == {
        (("next_best",), False, None)
    }


def test_scan_with_nothing_flagged_lists_entries_only_with_top(model_directory):
    rows = [{"conversation": "demo-1", "author": "ada", "text": ""}]
    for by in ("conversation", "account"):
        assert len(groomwatch.load(model_directory).scan(rows, by=by)) == 0
        assert (
            len(groomwatch.load(model_directory).scan(rows, by=by, top=3, show_text=True, timelines=True))
            == 1
        )


def test_scan_with_model_names_no_recorded_minor(model_directory, corpus_path):
    named_authors = [
        entry.author
        for entry in groomwatch.load(model_directory).scan(corpus_path, signals=False)
        if entry.author
    ]
    queue = groomwatch.load(model_directory).scan(corpus_path, signals=False, minors=named_authors[:1])
    assert {entry.author for entry in queue} - {None} == set(named_authors) - {named_authors[0]}


def test_scan_with_warning_after_verdict_reopens_conversation(model_directory, corpus_path, predictions):
    name, latency = next(iter(predictions[1].items()))

    def get_reopened_flags(**extra_fields):
        verdicts = [{"conversation": name, "verdict": "cleared", **extra_fields}]
        queue = groomwatch.load(model_directory).scan(corpus_path, signals=False, verdicts=verdicts)
        return [entry.reopened for entry in queue if entry.conversation == name]

    assert get_reopened_flags() == []
    assert get_reopened_flags(messages=latency - 1) == [True]


@pytest.mark.parametrize("output_format", ["table", "jsonl", "csv", "html"])
def test_scan_by_account_with_model_lists_flagged_authors(
    cli, model_directory, corpus_path, predictions, output_format
):
    output = cli(
        "scan",
        corpus_path,
        "--model",
        model_directory,
        "--by",
        "account",
        "--no-signals",
        "--format",
        output_format,
    ).stdout
    assert all(author in output for author in predictions[0])


def test_scan_with_html_output_draws_timeline_per_entry(
    cli, model_directory, corpus_path, predictions, tmp_path
):
    cli("scan", corpus_path, "--model", model_directory, "-o", tmp_path / "queue.html")
    page = (tmp_path / "queue.html").read_text()
    assert (
        page.count('class="curve"')
        == page.count("<article")
        >= page.count('class="warning"')
        == len(predictions[1])
    )
    assert "Demo model" in page


def test_watch_with_interleaved_messages_matches_predict(cli, model_directory, corpus_path, predictions):
    pending_lines = {}
    for line in corpus_path.read_text().splitlines():
        pending_lines.setdefault(json.loads(line)["conversation"], []).append(line)
    interleaved_ids = [name for name, lines in pending_lines.items() for _ in lines]
    random.Random(0).shuffle(interleaved_ids)
    lines = [pending_lines[name].pop(0) for name in interleaved_ids]
    result = cli("watch", model_directory, input="\n".join([*lines[:9], "oops", *lines[9:]]))
    assert {alert["conversation"]: alert["message"] for alert in parse_jsonl(result)} == predictions[1]
    assert "stdin, line 10: the JSON cannot be read" in result.stderr


def test_watcher_feed_warns_once_at_predicted_latency(model_directory, corpus_path, predictions):
    name, latency = next(iter(predictions[1].items()))
    watcher = groomwatch.load(model_directory).watch()
    messages = [
        message
        for message in map(json.loads, corpus_path.read_text().splitlines())
        if message["conversation"] == name and message["text"]
    ]
    alerts = [watcher.feed(name, message["author"], message["text"]) for message in messages]
    assert [position for position, alert in enumerate(alerts, 1) if alert] == [latency]


def test_watcher_feed_with_empty_author_raises_input_error(model_directory):
    watcher = groomwatch.load(model_directory).watch()
    with pytest.raises(groomwatch.InputError, match="the author is missing"):
        watcher.feed("demo-1", "", "hi")


def test_window_scores_after_very_long_message_reflect_newest_messages(model_directory, test_data):
    corpus, labels = test_data
    positive_texts = corpus.select(labels.mark_positive_conversations(corpus)).text[:20]

    def score_last_window(newest):
        texts = ["la " * 100_000, *newest]
        conversation = Corpus.from_columns(["c"] * len(texts), ["ada"] * len(texts), texts)
        return compute_window_scores(load_detector(model_directory), conversation)[-1]

    assert score_last_window(positive_texts) > score_last_window(["good morning"] * 20)


def test_scan_with_demo_model_on_other_data_requires_allow_demo(scan_rows, model_directory):
    assert "--allow-demo" in scan_rows(ROWS, "--model", model_directory, code=2).stderr
    assert "Demo model" in scan_rows(ROWS, "--model", model_directory, "--allow-demo").stdout


def test_watch_with_demo_model_on_other_data_requires_allow_demo(cli, model_directory):
    line = json.dumps({"conversation": "c", "author": "ada", "text": "hi"})
    assert "--allow-demo" in cli("watch", model_directory, input=line, code=2).stderr
    assert "Demo model" in cli("watch", model_directory, "--allow-demo", input=line).stderr


@pytest.mark.parametrize("model_directory", ["pan12"], indirect=True)
def test_watch_with_open_stdin_prints_warning(model_directory, corpus_path, predictions):
    name = next(iter(predictions[1]))
    command = [sys.executable, "-c", "from groomwatch.cli import main; main()", "watch", model_directory]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        process.stdin.writelines(
            line for line in corpus_path.read_text().splitlines(True) if f'"{name}"' in line
        )
        process.stdin.flush()
        assert json.loads(process.stdout.readline())["conversation"] == name
    assert process.returncode == 0


def test_import_groomwatch_does_not_import_numpy():
    subprocess.run(
        [sys.executable, "-c", "import groomwatch, sys; assert 'numpy' not in sys.modules"], check=True
    )


def test_scan_with_json_output_file_writes_array(scan_rows, tmp_path):
    scan_rows(ROWS, "-o", tmp_path / "queue.json")
    assert json.loads((tmp_path / "queue.json").read_text()) == parse_jsonl(
        scan_rows(ROWS, "--format", "jsonl")
    )


def test_scan_with_unknown_option_raises_input_error():
    with pytest.raises(groomwatch.InputError, match="Unknown option 'topp'"):
        groomwatch.load(None).scan("chats.csv", topp=3)
