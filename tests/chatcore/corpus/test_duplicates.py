import json
import random

import pytest

from chatcore.corpus.corpus import Corpus
from chatcore.corpus.duplicates import find_duplicates
from chatcore.readers import read_files


@pytest.mark.parametrize("seed", range(3))
def test_find_duplicates_random_rows_matches_linear_search(seed):
    rng = random.Random(seed)
    choices = ("cd", "ab", "xy", ["", "10:00"], ["", "1", "2", "3"])
    rows = sorted((tuple(map(rng.choice, choices)) for _ in range(80)), key=lambda row: row[0])
    conversation, author, text, time, ids = map(list, zip(*rows, strict=True))
    corpus = Corpus.from_columns(conversation, author, text, time=time, message_id=ids)
    expected = [bool(row[-1]) and row in rows[:index] for index, row in enumerate(rows)]
    assert find_duplicates(corpus).tolist() == expected


def test_read_files_overlapping_files_drop_duplicates_and_keep_edits(tmp_path):
    files = {"a.jsonl": [(1, "hi"), (2, "ok")], "b.jsonl": [(2, "ok"), (2, "okay"), (3, "ok")]}
    for name, rows in files.items():
        records = ({"conversation": "c1", "author": "ada", "id": id, "text": text} for id, text in rows)
        (tmp_path / name).write_text("\n".join(map(json.dumps, records)))
    result = read_files([tmp_path / name for name in files])
    assert result.corpus.text == ["hi", "ok", "okay", "ok"]
    assert result.skipped == {"row that repeats a message and its id": 1}
