import json

import numpy as np
import pytest

from chatcore.detection.model_files import ModelInfo, Thresholds
from chatcore.errors import InputError
from chatcore.evaluation.run_files import read_run, write_run
from chatcore.evaluation.runs import RunData, RunInfo, is_threshold_assumed


def test_read_run_after_write_run_returns_equal_run(tmp_path):
    run = RunData(
        tmp_path.name,
        RunInfo(thresholds=Thresholds(window=0.7), corpus="hash", timings={"early": 1.5}),
        authors=frozenset({"007", "Zoë B"}),
        lines=frozenset({("a chat", 3)}),
        windows={"a chat": np.array([0.1, np.nan], np.float32), "empty": np.array([])},
        segment_windows={"a chat": np.array([0.2, 1 / 3]), "empty": np.array([])},
        author_scores={"007": 0.9},
        ranking=["empty", "a chat"],
        steps={"posts": frozenset({"007"}), "after": frozenset()},
    )
    write_run(tmp_path, run)
    loaded = read_run(tmp_path)
    np.testing.assert_equal(vars(loaded), vars(run))
    assert list(loaded.steps) == ["posts", "after"]
    assert json.loads((tmp_path / "windows.jsonl").read_text().splitlines()[0])["scores"][1] is None


def test_read_run_empty_authors_differ_from_missing_task(tmp_path):
    write_run(tmp_path, RunData("r", authors=frozenset()))
    loaded = read_run(tmp_path)
    assert (loaded.authors, loaded.lines, loaded.windows) == (frozenset(), None, None)


def test_read_run_with_bom_and_crlf_parses_windows(tmp_path):
    (tmp_path / "windows.jsonl").write_bytes(b'\xef\xbb\xbf{"conversation": 7, "scores": [1, 0.5]}\r\n\r\n')
    (tmp_path / "authors.txt").write_text("ann\n")
    loaded = read_run(tmp_path / "windows.jsonl")
    assert (loaded.windows["7"].tolist(), loaded.authors, loaded.info.thresholds.window) == (
        [1, 0.5],
        None,
        0.5,
    )


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("queue.jsonl", '{"conversation": "c", "text": "hi"}', "expected a queue"),
        ("notes.txt", "", "not a run"),
        ("windows.jsonl", '{"conversation": "c", "scores": [0.', "line 1"),
        ("windows.jsonl", '\n{"conversation": "c", "scores": ["high"]}', "line 2"),
        ("windows.jsonl", '{"conversation": "c", "scores": []}\n' * 2, "twice"),
        ("windows.jsonl", '{"conversation": "c", "scores": [NaN]}', "write null"),
    ],
)
def test_read_run_invalid_file_raises_with_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=cause):
        read_run(tmp_path)


@pytest.mark.parametrize("name", ["authors.txt", "lines.txt", "windows.jsonl", "details.json"])
def test_read_run_truncated_or_missing_file_raises(tmp_path, name):
    windows = {"c": np.ones(2), "d": np.ones(2)}
    run = RunData("r", RunInfo(), frozenset("ab"), frozenset({("c", 1), ("c", 2)}), windows, None, {"a": 1})
    write_run(tmp_path, run)
    (tmp_path / name).write_text((tmp_path / name).read_text().splitlines(keepends=True)[0])
    with pytest.raises(InputError, match=f"{name} is damaged: its checksum"):
        read_run(tmp_path)
    if name != "lines.txt":
        assert read_run(tmp_path / "lines.txt").lines == run.lines
    (tmp_path / name).unlink()
    with pytest.raises(InputError, match=f"{name} is missing"):
        read_run(tmp_path)


def test_read_run_out_of_range_threshold_is_valid_only_without_model(tmp_path):
    write_run(tmp_path, RunData("r", RunInfo(thresholds=Thresholds(window=40)), frozenset()))
    assert read_run(tmp_path).info.thresholds.window == 40
    builtin_info = RunInfo(thresholds=Thresholds(window=40), model=ModelInfo(family="pan12", preset="paper"))
    write_run(tmp_path, RunData("r", builtin_info, frozenset()))
    with pytest.raises(InputError, match="threshold is 40"):
        read_run(tmp_path)


@pytest.mark.parametrize(
    ("content", "expected"),
    [({}, True), ({"thresholds": {"skepticism": 1}}, True), ({"thresholds": {"window": 0.5}}, False)],
)
def test_is_threshold_assumed_depends_on_window_key(tmp_path, content, expected):
    (tmp_path / "authors.txt").touch()
    (tmp_path / "run.json").write_text(json.dumps(content))
    assert is_threshold_assumed(read_run(tmp_path).info.thresholds) == expected


def test_read_run_half_million_scores_returns_all(tmp_path):
    scores = np.random.default_rng(0).random(500_000)
    write_run(tmp_path, RunData("r", windows={"long": scores}))
    np.testing.assert_array_equal(read_run(tmp_path).windows["long"], scores)
