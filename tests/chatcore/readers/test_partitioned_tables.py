"""Tables as Spark, Hive and Athena write them, and the expansion limit of Parquet and xlsx."""

import io
import json
import re
import zipfile
from compression import zstd

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import groomwatch
from chatcore.readers import read_files

COLUMNS = {"sender": ["ada", "bo"], "body": ["Tea?", "Yes"]}
CSV = "room,sender,body\nr,ada,Tea?\nr,bo,Yes\n"
EXPECTED = [("r", 1, "ada", "Tea?"), ("r", 2, "bo", "Yes")]


def to_parquet(columns, **options):
    pq.write_table(pa.table(columns), file := io.BytesIO(), **options)
    return file.getvalue()


def to_xlsx(rows, **cells):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for reference, value in cells.items():
        book.active[reference] = value
    book.save(file := io.BytesIO())
    return file.getvalue()


def extract_zip(content):
    archive = zipfile.ZipFile(io.BytesIO(content))
    return {name: archive.read(name) for name in archive.namelist()}


PARTS = {
    "parquet": to_parquet(COLUMNS),
    "csv": b"sender,body\nada,Tea?\nbo,Yes\n",
    "jsonl": "\n".join(map(json.dumps, pa.table(COLUMNS).to_pylist())).encode(),
}


@pytest.mark.parametrize("name", ["part-0.{}", "000000_0", "part-0.c000", "bucket-0.zst", "part-0.{}.zst"])
@pytest.mark.parametrize("kind", PARTS)
def test_read_key_value_directories_gives_conversation(write_file, tmp_path, kind, name):
    content = zstd.compress(PARTS[kind]) if name.endswith(".zst") else PARTS[kind]
    for room in ("a", "b%2Fc"):
        write_file(content, f"table/date=2024-03-08/room_id={room}/{name.format(kind)}")
    write_file("Exported nightly", "table/README")
    corpus = read_files([tmp_path / "table"]).corpus
    assert (corpus.conversations, corpus.text) == (["a", "b/c"], ["Tea?", "Yes"] * 2)


@pytest.mark.parametrize(("directory", "expected"), [("conversation_id=c", "c"), ("channel=web", "r")])
def test_read_partition_and_column_prefers_higher_ranked_name(read_content, directory, expected):
    assert read_content(CSV, f"{directory}/part.csv").corpus.conversations == [expected]


def test_read_truncated_zstd_is_refused(read_error_message):
    assert "truncated" in read_error_message(zstd.compress(CSV.encode())[:-4])


def test_read_zstd_past_expansion_limit_is_refused(read_error_message):
    assert "200 times" in read_error_message(zstd.compress(b" " * 2**26))


@pytest.mark.parametrize("in_file", [True, False])
def test_read_string_view_columns_returns_rows(read_content, list_rows, in_file):
    columns = COLUMNS | {"room": ["r", "r"], "time": ["2024-03-08", None]}
    table = pa.table({name: pa.array(values, pa.string_view()) for name, values in columns.items()})
    assert list_rows(read_content(to_parquet(table)) if in_file else groomwatch.read(table)) == EXPECTED


@pytest.mark.parametrize("store_schema", [True, False])
@pytest.mark.parametrize(("row_count", "text_length"), [(1_000_000, 1), (4_000, 900_000)])
def test_read_parquet_past_expansion_limit_is_refused(
    read_error_message, row_count, text_length, store_schema
):
    indices = pa.repeat(pa.scalar(0, pa.int32()), row_count)
    values = {"room": "r", "sender": "ada", "body": "a" * text_length}
    columns = {name: pa.DictionaryArray.from_arrays(indices, [value]) for name, value in values.items()}
    assert "200 times" in read_error_message(
        to_parquet(columns, compression="zstd", store_schema=store_schema)
    )


@pytest.mark.parametrize("reference", ["XFD3000", "AU1048576", "XFD1048576"])
def test_read_workbook_with_distant_cell_gives_table(read_content, list_rows, reference):
    content = to_xlsx([line.split(",") for line in CSV.split()], **{reference: "note"})
    assert list_rows(read_content(content)) == EXPECTED


def test_read_sparse_workbook_reports_original_row_number(read_error_message):
    assert "in row 900000 of" in read_error_message(
        to_xlsx([["room", "sender", "body"]], A900000="r", XFD2="note")
    )


def test_read_workbook_with_diagonal_cells_is_refused(read_error_message):
    cells = {f"{openpyxl.utils.get_column_letter(number)}{number}": 1 for number in range(1, 1001)}
    assert "cells for each filled one" in read_error_message(to_xlsx([], **cells))


def test_read_workbook_without_cell_references_gives_table(read_content, list_rows, make_zip):
    parts = extract_zip(to_xlsx([line.split(",") for line in CSV.split()]))
    parts["xl/worksheets/sheet1.xml"] = re.sub(rb' r="\w+"', b"", parts["xl/worksheets/sheet1.xml"])
    assert list_rows(read_content(make_zip(parts))) == EXPECTED


def test_read_workbook_with_repeated_long_string_is_refused(read_error_message, make_zip):
    parts = extract_zip(to_xlsx([["room", "sender", "body"], *[["r", "ada", "Tea?"]] * 100]))
    sheet = parts["xl/worksheets/sheet1.xml"]
    parts["xl/worksheets/sheet1.xml"] = sheet.replace(
        b't="inlineStr"><is><t>Tea?</t></is>', b't="s"><v>0</v>'
    )
    parts["xl/sharedStrings.xml"] = b"<sst><si><t>%s</t></si></sst>" % (b"a" * 900_000)
    assert "200 times" in read_error_message(make_zip(parts))
