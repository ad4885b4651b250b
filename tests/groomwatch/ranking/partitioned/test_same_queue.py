"""A partitioned scan returns the same queue as a scan in memory."""

import csv
import json
import os
import pickle
import random
import stat
import tempfile
from dataclasses import asdict

import pyarrow as pa
import pyarrow.parquet
import pytest

import groomwatch
from chatcore.execution.processes import map_in_processes
from groomwatch.ranking import scanning, sources

pytestmark = pytest.mark.slow

MODELS = ["none", "pan12 paper", "pan12 tuned", "federated paper", "federated tuned"]


@pytest.fixture(autouse=True)
def temp_directory(tmp_path, monkeypatch):
    (directory := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    yield directory
    assert not list(directory.glob("groomwatch*"))


def run_in_process(function, jobs):
    """Run pickled copies of `jobs` in this process, which avoids starting workers for each test."""
    return (function(pickle.loads(pickle.dumps(job))) for job in jobs)


def force_partitions(monkeypatch, engine=run_in_process):
    monkeypatch.setattr(sources, "MAX_IN_MEMORY_MESSAGES", 100)
    monkeypatch.setattr(sources, "PARTITION_MESSAGE_COUNT", 700)
    monkeypatch.setattr(scanning, "map_in_processes", engine)


def serialize_queue(queue):
    return json.dumps(vars(queue) | {"entries": list(map(asdict, queue)), "date": None, "model": None})


def assert_partitioned_scan_matches(monkeypatch, scan_model, *source, engine=run_in_process, **options):
    """Compare the two scans, and return the in-memory queue."""
    in_memory_queue = scan_model.scan(*source, **options)
    with monkeypatch.context() as patch:
        force_partitions(patch, engine)
        partitioned_queue = scan_model.scan(*source, **options)
    actual = json.loads(serialize_queue(partitioned_queue))
    # Floating-point sums may differ in their last bits.
    expected = json.loads(
        serialize_queue(in_memory_queue), parse_float=lambda text: pytest.approx(float(text), abs=1e-4)
    )
    for actual_entry, expected_entry in zip(actual["entries"], expected["entries"], strict=True):
        assert actual_entry == expected_entry
    assert actual == expected
    return in_memory_queue


def write_rows(path, rows):
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".json":
        path.write_text(json.dumps(rows))
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]), delimiter="\t" if path.suffix == ".tsv" else ",")
            writer.writeheader()
            writer.writerows(rows)
    return path


@pytest.mark.usefixtures("shared_signal_finder")
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("by", "top"), [("conversation", None), ("conversation", 70), ("account", 40)])
def test_partitioned_scan_with_each_model_matches_in_memory_scan(
    rows, get_model, tmp_path, monkeypatch, name, by, top
):
    verdicts = [
        {"conversation": f"demo-test-{number:04d}", "verdict": "cleared", "messages": 6}
        for number in range(0, 150, 7)
    ]
    options = {"by": by, "top": top, "verdicts": verdicts, "minors": ["person 7", "contact 3"]}
    path = write_rows(tmp_path / "chats.parquet", rows)
    in_memory_queue = assert_partitioned_scan_matches(
        monkeypatch, get_model(name), path, show_text=True, timelines=True, **options
    )
    assert len(in_memory_queue) > 3
    assert in_memory_queue.excluded


@pytest.mark.parametrize("top", [None, 5])
def test_partitioned_scan_with_word_lists_counts_entries_beyond_top(
    rows, get_model, tmp_path, monkeypatch, top
):
    in_memory_queue = assert_partitioned_scan_matches(
        monkeypatch, get_model("none"), write_rows(tmp_path / "a.csv", rows), signals=False, top=top
    )
    assert in_memory_queue.queued > 50


def shuffle_rows(rows):
    return random.Random(1).sample(rows, len(rows))


def drop_field(field, rows):
    return [{name: cell for name, cell in row.items() if name != field} for row in rows]


LAYOUTS = {
    "CSV in no order": lambda rows: {"a.csv": shuffle_rows(rows)},
    "newest first": lambda rows: {"a.jsonl": drop_field("id", rows[::-1])},
    "numbered lines": lambda rows: {"a.csv": shuffle_rows([row | {"line": row["id"]} for row in rows])},
    "pairs": lambda rows: {"a.jsonl": drop_field("conversation", rows)},
    "escapes": lambda rows: {"a.tsv": [row | {"text": row["text"].replace(" ", r"\n")} for row in rows]},
    "ages": lambda rows: {
        "a.csv": [row | {"recipient_age": "14" * (row["id"][-2:] == "00")} for row in rows]
    },
    "corrected ages": lambda rows: {
        "a.parquet": shuffle_rows([row | {"age": (14, 41, 41)[int(row["id"]) % 3]} for row in rows])
    },
    "overlapping days": lambda rows: {"1.parquet": rows[:2500], "2.parquet": rows[2000:]},
    "two formats": lambda rows: {"1.csv": rows[:2500], "2.jsonl": drop_field("recipient", rows[2500:])},
    "a table and a document": lambda rows: {"1.csv": rows[:2500], "2.json": rows[2500:]},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_partitioned_scan_with_each_file_layout_matches_in_memory_scan(
    rows, get_model, tmp_path, monkeypatch, caplog, layout
):
    (directory := tmp_path / "day").mkdir()
    for name, file_rows in LAYOUTS[layout](rows).items():
        write_rows(directory / name, file_rows)
    assert len(
        assert_partitioned_scan_matches(
            monkeypatch, get_model("pan12 tuned"), directory, top=60, signals=False, show_text=True
        )
    )
    # The partitioned scan logs nothing that the in-memory scan does not.
    assert set(caplog.messages[: len(caplog.messages) // 2]) == set(caplog.messages)


@pytest.mark.usefixtures("shared_signal_finder")
@pytest.mark.parametrize("name", ["none", "pan12 paper", "pan12 tuned"])
def test_partitioned_scan_with_benign_rows_returns_empty_queue(get_model, monkeypatch, name):
    benign_rows = [
        {"conversation": str(row // 4), "author": f"a{row % 9}", "text": "ok"} for row in range(900)
    ]
    assert not len(assert_partitioned_scan_matches(monkeypatch, get_model(name), benign_rows, by="account"))


@pytest.mark.parametrize("name", ["none", "federated tuned"])
def test_partitioned_scan_in_worker_processes_matches_in_memory_scan(
    rows, get_model, tmp_path, monkeypatch, name
):
    assert len(
        assert_partitioned_scan_matches(
            monkeypatch, get_model(name), write_rows(tmp_path / "a.csv", rows), engine=map_in_processes
        )
    )


@pytest.mark.parametrize(
    ("name", "change", "expected_message"),
    [
        ("a.parquet", {"author": ""}, "in row 3001, the author is missing"),
        ("a.csv", {"author": ""}, "line 3002: the author is missing"),
        ("a.jsonl", {"line": 1}, "some messages have a line number|line number is not"),
        ("b.parquet", {"time": "soon"}, "not all times can be read"),
    ],
)
def test_partitioned_scan_with_late_invalid_row_reports_cause(
    rows, get_model, tmp_path, monkeypatch, name, change, expected_message
):
    rows = [row | {"time": str(row["time"])} for row in rows]
    path = write_rows(tmp_path / name, [*rows[:3000], rows[3000] | change, *rows[3001:]])
    force_partitions(monkeypatch, map_in_processes if "time" in change else run_in_process)
    with pytest.raises(groomwatch.InputError, match=expected_message):
        get_model("pan12 tuned").scan(path, signals=False)


def test_partitioned_scan_with_demo_model_on_other_data_raises_input_error(
    rows, get_model, tmp_path, monkeypatch
):
    force_partitions(monkeypatch)
    path = write_rows(tmp_path / "a.csv", [*rows, rows[0] | {"conversation": "real"}])
    with pytest.raises(groomwatch.InputError, match="demo model"):
        groomwatch.Model(get_model("pan12 tuned").detector, "demo").scan(path, signals=False)


def test_partitioned_scan_writes_no_message_text_to_named_files(
    rows, get_model, tmp_path, monkeypatch, temp_directory
):
    file_contents = []

    def run_and_read_files(function, jobs):
        yield from run_in_process(function, jobs)
        for directory in temp_directory.iterdir():
            assert stat.S_IMODE(directory.stat().st_mode) == 0o700
            file_contents.extend(path.read_bytes() for path in directory.rglob("*") if path.is_file())

    force_partitions(monkeypatch, run_and_read_files)
    get_model("pan12 paper").scan(write_rows(tmp_path / "a.csv", rows), signals=False)
    assert b"person 7" in b"".join(file_contents)
    assert b"quarterly" not in b"".join(file_contents)


def test_process_executor_with_killed_worker_raises_input_error():
    with pytest.raises(groomwatch.InputError, match="was killed"):
        list(map_in_processes(os._exit, [1]))
