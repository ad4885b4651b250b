import pytest

from chatcore.corpus.corpus import Corpus, Labels
from chatcore.corpus.writers import write_jsonl
from chatcore.evaluation.corpus_statistics import build_author_statistics, build_segment_statistics

LABELS = Labels(frozenset({"ada"}))


def get_values(table):
    return {row.name: row.value for row in table.rows}


@pytest.fixture
def panc_corpus():
    """One positive conversation with segments of 6, 10, 5 and 151 messages, and one negative of 8."""
    segments = [0] * 6 + [1] * 10 + [2] * 5 + [3] * 151
    return Corpus.from_columns(
        ["positive"] * 172 + ["negative"] * 8,
        ["ada"] * 172 + ["bo"] * 8,
        ["good morning"] * 172 + ["see you soon"] * 8,
        segment=segments + [0] * 8,
        origin="panc",
    )


def test_build_author_statistics_equal_hand_counts():
    rows = [("1", "ada", "hi"), ("1", "bo", "hi"), ("1", "ada", "tea?"), ("2", "ada", "hi"), ("2", "cy", "")]
    rows += [("3", "bo", "hi"), ("3", "di", "hi"), ("3", "ed", "hi"), ("4", "flo", "")]
    assert get_values(build_author_statistics(Corpus.from_columns(*zip(*rows, strict=True)), LABELS)) == {
        "Conversations": 3,
        "Authors": 4,
        "Messages": 7,
        "Conversations with two authors": 1 / 3,
        "Conversations with one author": 1 / 3,
        "Most authors in a conversation": 3,
        "Authors in only one conversation": 2 / 4,
        "Most conversations of an author": 2,
        "Targets": 1,
        "Targets, of all authors": 1 / 4,
        "Positive conversations": 2,
        "Their messages, of all": 4 / 7,
        "Most targets in a conversation": 1,
        "Most conversations of a target": 2,
        "Targets in only one conversation": 0,
    }


def test_build_segment_statistics_count_only_scored_segments(panc_corpus):
    values = list(get_values(build_segment_statistics(panc_corpus, LABELS, "train")).values())
    assert values[:6] == [1, 1 / 3, 24, None, 8, None]
    assert values[6:] == pytest.approx([2, 2 / 3, 16, 32**0.5, 8, 8**0.5])


@pytest.mark.parametrize(
    ("filename", "expected"),
    [("train.jsonl", "2 1,753 −1,751"), ("test.jsonl", "2 1,426 −1,424"), ("all.jsonl", "2")],
)
def test_data_check_statistics_of_panc_compare_named_split(cli, tmp_path, panc_corpus, filename, expected):
    write_jsonl(tmp_path / filename, panc_corpus, LABELS)
    printed = cli("data", "check", tmp_path / filename, "--statistics").stdout
    assert f"Positive segments: count {expected}" in [" ".join(line.split()) for line in printed.splitlines()]
