"""Lists wrapped in an object, nested records, and the wrappers of document databases."""

import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import groomwatch
from chatcore.readers.nested_values import unwrap_value

RECORDS = [{"room": "r", "sender": "ada", "body": "Tea?"}, {"room": "r", "sender": "bo", "body": "Yes"}]
NESTED = [
    {"room": {"id": "r"}, "user": {"id": author}, "payload": {"plain": text}}
    for author, text in (("ada", "Tea?"), ("bo", "Yes"))
]
EXPECTED = [("r", 1, "ada", "Tea?"), ("r", 2, "bo", "Yes")]
TIME = "2024-03-08T13:00:00+00:00"  # `date -ud @1709902800`


def to_jsonl(records):
    return "\n".join(map(json.dumps, records))


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize(
    "document",
    [
        {"messages": RECORDS},
        {"page": 1, "data": RECORDS, "users": [{"id": "ada"}]},
        {"result": {"items": RECORDS}},
        {"channel": {"id": "r"}, "messages": [{"user": r["sender"], "text": r["body"]} for r in RECORDS]},
        {"room_id": "r", "messages": [{"sender_name": r["sender"], "text": r["body"]} for r in RECORDS]},
        {"chats": RECORDS},
        {"__collections__": {"messages": dict(zip("ab", RECORDS, strict=True))}},
        {"hits": {"hits": [{"_source": record} for record in RECORDS]}},
        {"documents": [{"fields": {k: {"stringValue": v} for k, v in r.items()}} for r in RECORDS]},
        {"Items": [{k: {"S": v} for k, v in r.items()} for r in RECORDS]},
    ],
)
def test_read_wrapped_list_gives_table(read_content, list_rows, document, indent):
    assert list_rows(read_content(json.dumps(document, indent=indent), "page.json")) == EXPECTED


def test_read_two_wrapped_lists_is_refused(read_error_message):
    assert "lists sent and received" in read_error_message(json.dumps({"sent": RECORDS, "received": RECORDS}))


def test_read_file_with_only_empty_texts_is_refused(read_error_message):
    assert "every message is empty" in read_error_message("room,sender,body,said\nr,ada,,Tea?\n")


@pytest.mark.parametrize(
    ("wrapper", "expected"),
    [
        ({"$oid": "65f0"}, "65f0"),
        ({"$numberLong": "9007199254740993"}, "9007199254740993"),
        ({"$date": TIME}, TIME),
        ({"$date": 1709902800000}, TIME),
        ({"$date": {"$numberLong": "1709902800000"}}, TIME),
        ({"$timestamp": {"t": 1709902800, "i": 1}}, TIME),
        ({"$ref": "users", "$id": {"$oid": "65f0"}}, "65f0"),
        ({"$binary": {"base64": "A" * 21 + "Q==", "subType": "04"}}, "00000000-0000-0000-0000-000000000001"),
        ({"_seconds": 1709902800, "_nanoseconds": 250_000_000}, "2024-03-08T13:00:00.250000+00:00"),
        ({"seconds": "1709902800", "nanos": 0}, TIME),
        ({"__datatype__": "timestamp", "value": {"_seconds": 1709902800, "_nanoseconds": 0}}, TIME),
        ({"timestampValue": TIME}, TIME),
        ({"nullValue": None}, None),
        ({"$date": {"day": 8}}, {"$date": {"day": 8}}),
    ],
)
def test_unwrap_value_returns_plain_value(wrapper, expected):
    assert unwrap_value(wrapper) == expected


def test_read_wrapped_times_sorts_messages(read_content, list_rows):
    records = [record | {"created_at": {"_seconds": 1709902800 + n}} for n, record in enumerate(RECORDS)]
    assert list_rows(read_content(to_jsonl(records[::-1]))) == EXPECTED


@pytest.mark.parametrize("recipient", [{"$oid": "bo"}, {"id": "bo", "name": "Bo"}, ["bo"]])
def test_read_wrapped_recipient_names_conversation(read_content, recipient):
    corpus = read_content(to_jsonl([{"from": "ada", "to": recipient, "text": "Tea?"}])).corpus
    assert corpus.conversations == ["ada & bo"]


def test_read_recipient_list_without_conversation_is_refused(read_error_message):
    assert "several people" in read_error_message(
        to_jsonl([{"from": "ada", "to": ["bo", "cy"], "text": "Tea?"}])
    )


def test_read_recipient_list_with_conversation_is_ignored(read_content, list_rows):
    assert list_rows(read_content(to_jsonl(record | {"to": ["bo", "cy"]} for record in RECORDS))) == EXPECTED


@pytest.mark.parametrize("field", ["time", "recipient", "id", "age"])
def test_read_unknown_object_is_refused(read_error_message, field):
    assert f"--column {field}=COLUMN.KEY" in read_error_message(to_jsonl([RECORDS[0] | {field: {"unit": 3}}]))


def test_read_dotted_column_in_jsonl_returns_nested_text(read_content, list_rows):
    assert list_rows(read_content(to_jsonl(NESTED), columns=["text=payload.plain"])) == EXPECTED


def test_read_nested_records_in_several_batches_returns_all(read_content):
    assert (
        read_content(to_jsonl(NESTED * 1500), columns=["text=payload.plain"]).corpus.text
        == ["Tea?", "Yes"] * 1500
    )


def test_read_dotted_column_in_parquet_returns_nested_text(read_content, list_rows):
    pq.write_table(pa.Table.from_pylist(NESTED), file := io.BytesIO())
    assert list_rows(read_content(file.getvalue(), columns=["text=payload.plain"])) == EXPECTED


def test_read_dotted_column_in_data_frame_returns_nested_text(list_rows):
    assert (
        list_rows(groomwatch.read(pa.Table.from_pylist(NESTED), columns=["text=payload.plain"])) == EXPECTED
    )


def test_read_author_expanded_in_some_records_returns_ids(read_content, list_rows):
    assert list_rows(read_content(to_jsonl([RECORDS[0], RECORDS[1] | {"sender": {"id": "bo"}}]))) == EXPECTED
