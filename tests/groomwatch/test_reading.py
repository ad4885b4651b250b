import json
import pickle
from datetime import datetime

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from chatcore.errors import InputError
from chatcore.readers.verdicts import read_verdicts
from groomwatch.reading import read, resolve_labels

RECORDS = [
    {"chat": 1, "user": 10, "said": "Lunch?", "time": datetime(2024, 5, 1, 9), "id": 5, "label": True},
    {"chat": 2, "user": 10, "said": None, "time": None, "id": None, "label": None},
    {"chat": 1, "user": 20, "said": "At noon", "time": datetime(2024, 5, 1, 10), "id": 7, "label": False},
    {"chat": 3, "user": 30, "said": "Hello", "time": datetime(2024, 5, 2), "id": 8, "label": False},
]


@pytest.fixture
def corpus():
    return read(RECORDS, columns={"text": "said"})


@pytest.mark.parametrize(
    "table",
    [
        iter,
        pd.DataFrame,
        lambda records: pd.DataFrame(records).convert_dtypes(),
        lambda records: pd.DataFrame(records).to_dict("records"),
        pl.DataFrame,
        pl.LazyFrame,
        pa.Table.from_pylist,
    ],
)
def test_read_any_table_type_returns_same_corpus(table):
    corpus = read(table(RECORDS), columns=["text=said"])
    assert (corpus.conversations, corpus.authors) == (["1", "2", "3"], ["10", "20", "30"])
    assert (corpus.text, corpus.message_id) == (["Lunch?", "At noon", "", "Hello"], ["5", "7", "", "8"])
    assert corpus.time[1:3] == ["2024-05-01T10:00:00", ""]
    assert resolve_labels(corpus).authors == {"10"}


@pytest.fixture
def titled_csv(tmp_path):
    (tmp_path / "a.csv").write_text("May\nchat,user,text\nc,ada,hi\n")
    return str(tmp_path / "a.csv")


def test_read_returns_skipped_counts_without_printing(titled_csv, capsys):
    corpus = read([titled_csv])
    assert (corpus.skipped, corpus.labels) == ({"line above the header": 1}, None)
    assert not capsys.readouterr().out


def test_read_corpus_object_returns_it_unchanged(corpus):
    assert read(corpus) is corpus


def test_pickled_corpus_keeps_fingerprint(titled_csv):
    corpus = read([titled_csv])
    assert pickle.loads(pickle.dumps(corpus)).fingerprint == corpus.fingerprint


def test_resolve_labels_without_labels_names_option(titled_csv):
    with pytest.raises(InputError, match="name the target authors with --public-authors"):
        resolve_labels(read([titled_csv]), option="--public-authors")


@pytest.mark.parametrize("source", [[], 3, {"chat": 1}, ["a.csv", {}], "no-such-file.csv", RECORDS])
def test_read_invalid_source_raises_input_error(source):
    with pytest.raises(InputError):
        read(source)


def test_resolve_labels_accepts_ids_and_lines_in_memory(corpus):
    labels = resolve_labels(corpus, [10], [(1, 1)])
    assert (labels.authors, labels.lines) == ({"10"}, {("1", 1)})
    assert labels.mark_positive_conversations(corpus).tolist() == [True, True, False]
    assert labels.mark_negative_conversations(corpus).tolist() == [False, False, True]


def test_resolve_labels_with_unknown_author_reports_item(corpus):
    with pytest.raises(InputError, match="--authors, item 2: this author is not in the corpus"):
        resolve_labels(corpus, [10, 11])


VERDICTS = [
    {"conversation": 1, "verdict": "cleared"},
    {"conversation": 1, "verdict": "Confirmed", "author": 10},
    {"conversation": 3, "verdict": "cleared", "author": None},
    {"conversation": 4, "verdict": "confirmed"},
]


@pytest.mark.parametrize(
    "source",
    [
        VERDICTS,
        pd.DataFrame(VERDICTS),
        json.dumps(VERDICTS),
        "\n".join(map(json.dumps, VERDICTS)),
        "\ufeffMay\r\nConversation;Verdict;Author\r\n1;cleared\r\n1;confirmed;10\r\n2;;\r\n\r\n3;cleared;",
    ],
)
def test_resolve_labels_with_verdicts_leaves_others_unreviewed(corpus, tmp_path, source):
    if isinstance(source, str):
        (tmp_path / "verdicts").write_bytes(source.encode())
        source = tmp_path / "verdicts"
    labels = resolve_labels(corpus, verdicts=source)
    assert labels.authors == {"10"}
    assert labels.mark_positive_conversations(corpus).tolist() == [True, False, False]
    assert labels.mark_negative_conversations(corpus).tolist() == [False, False, True]


def test_read_verdicts_from_queue_csv_removes_formula_guard(tmp_path):
    (tmp_path / "v.csv").write_text("conversation,author,messages,verdict\n'-100,'+1 555,\"1,200\",confirmed")
    assert read_verdicts(tmp_path / "v.csv")["-100"][:4] == ("-100", True, "+1 555", 1200)


def test_read_minors_from_workbook_or_parquet_returns_ages(corpus, tmp_path):
    ages = pd.DataFrame({"user_id": [10, 20], "age": [40, 17]})
    ages.to_excel(tmp_path / "ages.xlsx", index=False)
    ages.to_parquet(tmp_path / "ages.parquet")
    results = [read(corpus, minors=file).is_minor for file in tmp_path.iterdir()]
    assert results == [{"10": False, "20": True}] * 2


@pytest.mark.parametrize(
    ("verdict", "cause"),
    [
        ({"conversation": 1, "verdict": "maybe"}, "neither confirmed nor cleared"),
        ({"conversation": 1, "verdict": "confirmed", "author": 30}, "does not write in that conversation"),
        ({"conversation": 1, "verdict": "cleared", "messages": "all"}, "not a whole number"),
        ({"conversation": 1, "result": "cleared"}, "no column for the verdict"),
        ({"conversation": 9, "verdict": "cleared"}, "None of the 1 verdicts"),
        ({"verdict": "cleared"}, "conversation is missing"),
    ],
)
def test_resolve_labels_with_invalid_verdict_reports_cause(corpus, verdict, cause):
    with pytest.raises(InputError, match=cause):
        resolve_labels(corpus, verdicts=[verdict])


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ([20], {"20": True}),
        ({10: 40, 20: True, 30: None}, {"10": False, "20": True}),
        (pd.DataFrame({"user_id": [10, 20, 30], "age": [40, 17, None]}), {"10": False, "20": True}),
        ("20\r\n", {"20": True}),
        ("user_id,age\n10,18\n20,17\n30,\n", {"10": False, "20": True}),
        ('{"id": 10, "is_minor": false}\n{"id": 20, "is_minor": 1}', {"10": False, "20": True}),
    ],
)
def test_read_minors_from_any_source_returns_records(corpus, tmp_path, source, expected):
    if isinstance(source, str):
        (tmp_path / "minors").write_bytes(source.encode())
        source = tmp_path / "minors"
    assert read(corpus, minors=source).is_minor == expected
