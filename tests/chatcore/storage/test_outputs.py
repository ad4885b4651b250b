import os
import tarfile
from pathlib import Path

import pytest

from chatcore.errors import InputError
from chatcore.storage.outputs import write_directory_atomically, write_file_atomically


def write_run(path, text, force=False):
    with write_directory_atomically(path, "run.json", force) as directory:
        (directory / "run.json").write_text(text)
        if text == "fail":
            raise RuntimeError


@pytest.fixture
def run_directory(tmp_path):
    write_run(tmp_path / "run", "first")
    return tmp_path / "run"


def test_write_directory_sets_owner_only_permissions(run_directory):
    assert run_directory.stat().st_mode & 0o777 == 0o700
    assert (run_directory / "run.json").stat().st_mode & 0o777 == 0o600


def test_write_directory_without_force_keeps_existing_output(run_directory):
    with pytest.raises(InputError, match="--force"):
        write_run(run_directory, "second")
    assert (run_directory / "run.json").read_text() == "first"


def test_write_directory_after_exception_keeps_existing_output(run_directory):
    with pytest.raises(RuntimeError):
        write_run(run_directory, "fail", force=True)
    assert (run_directory / "run.json").read_text() == "first"
    assert list(run_directory.parent.iterdir()) == [run_directory]


def test_write_directory_with_force_replaces_existing_output(run_directory):
    write_run(run_directory, "second", force=True)
    assert (run_directory / "run.json").read_text() == "second"
    assert list(run_directory.parent.iterdir()) == [run_directory]


def test_write_directory_with_force_keeps_unrelated_directory(tmp_path):
    (tmp_path / "thesis.tex").write_text("years of work")
    with pytest.raises(InputError, match="not overwritten"):
        write_run(tmp_path, "run", force=True)
    assert (tmp_path / "thesis.tex").exists()


def test_write_file_appears_after_block_with_owner_only_permissions(tmp_path):
    path = tmp_path / "queue.csv"
    with write_file_atomically(path) as draft:
        draft.write_text("first")
        assert not path.exists()
    assert path.read_text() == "first"
    assert path.stat().st_mode & 0o777 == 0o600


def test_write_file_without_force_keeps_existing_file(tmp_path):
    path = tmp_path / "queue.csv"
    path.write_text("first")
    with pytest.raises(InputError, match="--force"), write_file_atomically(path):
        pass
    assert path.read_text() == "first"


@pytest.mark.parametrize("name", ["run.json", "notes.txt", "sub/notes.txt", ".hidden"])
def test_write_directory_with_added_or_modified_file_is_rejected(tmp_path, name):
    write_run(run := tmp_path / "run", "first")
    (run / name).parent.mkdir(exist_ok=True)
    (run / name).write_text("edited")
    with pytest.raises(InputError, match=f"contains {name.split('/')[0]}"):
        write_run(run, "second", force=True)
    assert (run / name).read_text() == "edited"


def test_write_directory_with_file_added_during_block_is_rejected(tmp_path):
    write_run(run := tmp_path / "run", "first")
    with (
        pytest.raises(InputError, match="not overwritten"),
        write_directory_atomically(run, "run.json", force=True),
    ):
        (run / "notes.txt").write_text("notes")
    assert (run / "notes.txt").exists()


@pytest.mark.parametrize("marker", ["model.json", "run.json", "train.jsonl"])
@pytest.mark.parametrize("content", ['{"format_version": 1, "model": "bert"}', "[]", "\xff"])
def test_write_directory_over_other_tool_output_is_rejected(tmp_path, marker, content):
    (tmp_path / marker).write_text(content, encoding="latin-1")
    with (
        pytest.raises(InputError, match="not overwritten"),
        write_directory_atomically(tmp_path, marker, force=True),
    ):
        pass


def test_write_directory_without_manifest_is_rejected(tmp_path):
    with tarfile.open(Path(__file__).parents[2] / "released/1e57372.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    expected = (tmp_path / "run/run.json").read_bytes()
    with pytest.raises(InputError, match="not overwritten"):
        write_run(tmp_path / "run", "new", force=True)
    assert (tmp_path / "run/run.json").read_bytes() == expected


def test_write_directory_syncs_content_before_rename_and_parents_after(tmp_path, monkeypatch):
    run, synced = tmp_path / "models/run", {False: set(), True: set()}
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced[run.exists()].add(os.fstat(descriptor).st_ino))
    write_run(run, "first")
    assert synced[False] == {path.stat().st_ino for path in (run, *run.iterdir())}
    assert synced[True] == {path.stat().st_ino for path in (run.parent, tmp_path)}


def test_write_file_keeps_draft_of_concurrent_writer(tmp_path):
    with write_file_atomically(tmp_path / "a") as draft:
        draft.write_text("slow")
        write_run(tmp_path / "b", "quick")
    assert (tmp_path / "a").read_text() == "slow"


def test_write_directory_interrupted_between_renames_restores_old_content(tmp_path, monkeypatch):
    write_run(run := tmp_path / "run", "first")

    def raise_system_exit(*_):
        raise SystemExit

    monkeypatch.setattr(Path, "replace", raise_system_exit)
    with pytest.raises(SystemExit):
        write_run(run, "second", force=True)
    assert (run / "run.json").read_text() == "first"
    assert list(tmp_path.iterdir()) == [run]
