"""Direct messages as a warehouse exports them: sender and recipient, no conversation id, no row order."""

import io
import json
import random
from datetime import UTC, datetime, timedelta, timezone

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from chatcore.corpus.writers import write_jsonl
from chatcore.readers import limits, read_corpus, read_files

COLUMN_NAMES = ["message_id", "sender_id", "recipient_id", "body", "created_at"]
NOON = datetime(2024, 3, 13, 12)
TABLE = [
    (104, 7, 12, "At the library", NOON + timedelta(days=20)),
    (102, 9, 7, "Is the hall free?", NOON),
    (103, 12, 7, "Where?", NOON + timedelta(hours=1)),
    (101, 7, 12, "Book club", NOON - timedelta(hours=3)),
    (99, 7, 12, None, NOON - timedelta(hours=3)),
]
EXPECTED_ROWS = [
    ("12 & 7", 1, "7", ""),
    ("12 & 7", 2, "7", "Book club"),
    ("12 & 7", 3, "12", "Where?"),
    ("12 & 7", 4, "7", "At the library"),
    ("7 & 9", 1, "9", "Is the hall free?"),
]


def to_csv(table, time=str):
    rows = [COLUMN_NAMES, *([*row[:3], row[3] or "", time(row[4])] for row in table)]
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def to_jsonl(table):
    return "\n".join(json.dumps(dict(zip(COLUMN_NAMES, row, strict=True)), default=str) for row in table)


def to_parquet(table, time=None):
    types = [pa.int64(), pa.uint64(), pa.decimal128(38), pa.string(), time or pa.timestamp("ms")]
    schema, file = pa.schema(zip(COLUMN_NAMES, types, strict=True)), io.BytesIO()
    pq.write_table(
        pa.Table.from_pylist([dict(zip(COLUMN_NAMES, r, strict=True)) for r in table], schema), file
    )
    return file.getvalue()


def to_xlsx(table):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["About this export"])
    sheet = book.create_sheet("Messages")
    for row in (["Direct messages"], [], COLUMN_NAMES, *table):
        sheet.append(row)
    book.save(file)
    return file.getvalue()


@pytest.mark.parametrize(
    "write",
    [to_csv, to_jsonl, to_parquet, to_xlsx, lambda t: to_parquet(t, pa.timestamp("ns", "Asia/Tokyo"))],
)
def test_read_direct_messages_groups_by_user_pair(read_content, list_rows, write):
    corpus = read_content(write(TABLE)).corpus
    assert list_rows(corpus) == EXPECTED_ROWS
    assert corpus.message_id == ["99", "101", "103", "104", "102"]
    assert corpus.recipient == ["12", "12", "7", "12", "7"]
    assert datetime.fromisoformat(corpus.time[-1]).replace(tzinfo=None) == NOON


@pytest.mark.parametrize(
    "time",
    [
        lambda t: t.replace(tzinfo=UTC).astimezone(timezone(timedelta(hours=12 - 2 * t.hour % 20))),
        lambda t: f"{t}.000000 UTC",
        lambda t: f"{t}.000 -0800",
        lambda t: int(t.timestamp() * 1000),
        lambda t: f"{t:%d.%m.%y %H:%M}",
        lambda t: f"{t.month}/{t.day}/{t.year} {t:%I:%M %p}",
        lambda t: f"{t:%d/%m/%Y %H:%M:%S}",
        lambda t: f"{t:%d-%b-%y %I:%M %p}",
    ],
)
def test_read_direct_messages_sorts_by_any_time_format(read_content, list_rows, time):
    assert list_rows(read_content(to_csv(TABLE, time))) == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("time", "order"),
    [
        ("2024-03-{} 09:15:00", "cba"),
        ("{}/03/2024 09:15", "cba"),
        ("3/{}/24 9:15 AM", "cba"),
        ("{} Mar 2024 09:15:00", "cba"),
        ("453{}.385", "cba"),
        ("{}.5", "abc"),  # Not a date: it may be a duration in seconds.
    ],
)
def test_read_table_with_descending_dates_is_sorted(read_content, time, order):
    lines = [f"c,ada,{time.format(day)},{text}" for day, text in zip((15, 14, 13), "abc", strict=True)]
    assert list(read_content("\n".join(["conversation,author,time,text", *lines])).corpus.text) == list(order)


@pytest.mark.parametrize(
    ("times", "cause"), [(["1/2/24", "2/1/24"], "day or the month first"), (["soon", "later"], "can be read")]
)
def test_read_ambiguous_times_is_refused_unless_disabled(read_content, read_error_message, times, cause):
    content = to_csv([(n, 1, 2, "hi", time) for n, time in enumerate(times)])
    assert cause in read_error_message(content)
    assert len(read_content(content, columns=["time="]).corpus) == 2


def test_read_rows_in_random_part_files_returns_same_corpus(write_file, list_rows):
    rng = random.Random(0)
    for trial in range(8):
        days = [[], [], [], []]
        for row in rng.sample(TABLE + TABLE[:2], len(TABLE) + 2):  # Two rows are duplicated.
            rng.choice(days).append(row)
        for number, day in enumerate(days):
            write_file(to_parquet(day), f"{trial}/day={number}/part-0.parquet")
        result = read_files([write_file("", f"{trial}/_SUCCESS").parent])
        assert sorted(list_rows(result)) == EXPECTED_ROWS
        assert result.skipped["row that repeats a message and its id"] == 2


def test_read_ids_with_ampersand_keeps_pair_ids_unique(read_content):
    corpus = read_content("from,to,text\na & b,c,x\na,b & c,x\n7,12.0,x\n12,7,x\n7,,x\n7,\\N,x\n").corpus
    assert list(corpus.conversations) == ["a && b & c", "a & b && c", "12 & 7", "7 &"]


def test_write_jsonl_keeps_ages_and_recipients(read_content, tmp_path):
    lines = ["a,b,3.4E+01,17", "b,c,18,", "d,e,13-15,16-20", "f,a,1990,0", "g,h,18+,NULL"]
    result = read_content(
        "sender,recipient,sender_age,recipient_age,text\n" + "".join(f"{x},hi\n" for x in lines)
    )
    # The age of b is 17, then 18.
    assert result.corpus.is_minor == {"a": False, "b": False, "d": True, "g": False}
    assert result.skipped.total() == 1
    write_jsonl(tmp_path / "c.jsonl", result.corpus)
    converted = read_corpus(tmp_path / "c.jsonl")
    assert (converted.is_minor, converted.recipient) == (result.corpus.is_minor, result.corpus.recipient)


def test_fingerprint_ignores_optional_columns(read_content):
    plain = read_content("chat,user,text\nc,a,hi\nc,b,hello\n").corpus
    full = read_content("id,id,chat,user,to,is_minor,text\n1,2,c,a,b,no,hi\n3,4,c,b,a,TRUE,hello\n").corpus
    assert (full.fingerprint, full.is_minor) == (plain.fingerprint, {"a": False, "b": True})


def test_read_workbook_with_rounded_id_reports_row(read_error_message):
    message = read_error_message(to_xlsx([(1, 10**18, 2, "hi", NOON)]))
    assert "row 4 of sheet Messages, the author is an id that was rounded" in message


def test_read_parquet_with_null_author_reports_row(read_error_message):
    message = read_error_message(to_parquet([TABLE[0], (1, None, 2, "hi", NOON)]))
    assert "in row 2, the author is missing" in message


def test_read_truncated_parquet_is_refused(read_error_message):
    assert "truncated" in read_error_message(to_parquet(TABLE)[:-20])


def test_read_workbook_past_cell_limit_is_refused(read_error_message, monkeypatch):
    monkeypatch.setattr(limits, "MAX_SHEET_CELLS", 20)
    assert "more than the limit of 20 cells" in read_error_message(to_xlsx(TABLE))
