"""Behaviour that both presets share."""

import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from chatcore.corpus.corpus import Labels
from chatcore.corpus.writers import write_jsonl
from chatcore.errors import InputError
from chatcore.text.lexicon import Lexicon
from pan12.config import Pan12Config
from pan12.loading import load_pan12_detector
from pan12.training import train_pan12_detector

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("preset", ["paper", "tuned"])]


def train_and_save(data, directory, **options):
    directory.mkdir()
    train_pan12_detector(*data, Pan12Config(**options)).save(directory)
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_train_seed_determines_every_byte(preset, train_data, tmp_path):
    first, repeated, other = (
        train_and_save(train_data, tmp_path / name, preset=preset, seed=seed)
        for name, seed in zip("abc", (1, 1, 2), strict=True)
    )
    assert first == repeated != other
    assert "holds training data" in (tmp_path / "a" / "README.md").read_text()


def test_train_twelve_targets_detects_half(preset, train_data, test_data):
    corpus, labels = train_data
    positive = labels.mark_positive_conversations(corpus)
    detector = train_pan12_detector(
        corpus.select(~positive | (np.cumsum(positive) <= 12)),
        labels,
        Pan12Config(preset=preset, lexicon="none"),
    )
    flagged, is_target = (
        detector.score_authors(test_data[0]).flagged,
        test_data[1].mark_target_authors(test_data[0]),
    )
    assert np.sum(flagged & is_target) >= 0.5 * max(flagged.sum(), is_target.sum())


def test_train_too_few_targets_raises_with_counts(preset, train_data):
    corpus, labels = train_data
    with pytest.raises(InputError, match=r"at least 5 (targets|positive conversations).* has 2 and"):
        train_pan12_detector(
            corpus, Labels(frozenset(sorted(labels.authors)[:2])), Pan12Config(preset=preset, lexicon="none")
        )


def test_load_edited_model_raises(preset, train_data, tmp_path):
    model = tmp_path / "model"
    train_and_save(train_data, model, preset=preset)
    arrays = load_file(model / "weights.safetensors")
    save_file({name: array[:-1] for name, array in arrays.items()}, model / "weights.safetensors")
    with pytest.raises(InputError, match="damaged"):
        load_pan12_detector(model)
    if preset == "paper":  # A tuned model omits a lexicon that does not match its data.
        (model / "lexicon" / "age.txt").write_text("other")
        with pytest.raises(InputError, match=r"not the lexicon|damaged"):
            load_pan12_detector(model)


def test_train_command_writes_self_contained_model(preset, cli, train_data, tmp_path):
    write_jsonl(tmp_path / "chats.jsonl", *train_data)
    Lexicon.load(None).save(tmp_path / "words")
    arguments = [
        "pan12",
        "train",
        tmp_path / "chats.jsonl",
        "--preset",
        preset,
        "--lexicon",
        tmp_path / "words",
    ]
    assert "-o" in cli(*arguments, code=2).output
    cli(*arguments, "-o", tmp_path / "model")
    assert "--force" in cli(*arguments, "-o", tmp_path / "model", code=2).output
    (tmp_path / "words").rename(tmp_path / "gone")
    assert "not a directory" in cli(*arguments, "-o", tmp_path / "other", code=2).output
    script = (
        "import sys; from groomwatch.cli import main;"
        "main(['pan12', 'predict', 'model', 'chats.jsonl', '-o', 'run'], standalone_mode=False);"
        "assert not {'torch', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert set((tmp_path / "run" / "authors.txt").read_text().split()) & train_data[1].authors
