import gzip
import io
import json

import pytest

from chatcore.errors import InputError
from chatcore.readers import limits, sources
from chatcore.readers.columns import ColumnMatcher
from chatcore.readers.stream import read_stream
from groomwatch.reading import read, resolve_labels

CSV = (
    "conversation,author,text\n"
    '007,1234567890123456789,"Lunch, at noon?"\n'
    "7,bo,NA\n"
    '007,bo,"She said ""yes""\nto the café ☕"\n'
    "7,007,\n"
)
EXPECTED_ROWS = [
    ("007", 1, "1234567890123456789", "Lunch, at noon?"),
    ("007", 2, "bo", 'She said "yes"\nto the café ☕'),
    ("7", 1, "bo", "NA"),
    ("7", 2, "007", ""),
]
RECORDS = [
    {"conversation": "007", "author": 1234567890123456789, "text": "Lunch, at noon?"},
    {"conversation": 7, "author": "bo", "text": "NA"},
    {"conversation": "007", "author": "bo", "text": 'She said "yes"\nto the café ☕'},
    {"conversation": "7", "author": "007", "text": None},
]


def to_jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def replace_delimiter(delimiter):
    return CSV.replace(",", delimiter).replace(f"Lunch{delimiter}", "Lunch,")


JSONL = to_jsonl(RECORDS)
FILE_VARIANTS = {
    "csv": CSV,
    "bom and crlf": "\ufeff" + CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "semicolons": replace_delimiter(";"),
    "tabs": replace_delimiter("\t"),
    "spaces": replace_delimiter(", ").replace("bo,", "bo ,"),
    "titles": 'sep=,\n"Chat export, May\n\n' + CSV,
    "blank rows": CSV.replace("7,bo,NA\n", "\n7,bo,NA\n,,\n \n"),
    "other names": CSV.replace("conversation,author,text", "Chat ID,SENDER_ID,Body"),
    "repeated header": CSV + "conversation,author,text\n",
    "trailing delimiter": CSV.replace("NA", "NA,").rstrip("\n"),
    "gzip": gzip.compress(CSV.encode()),
    "gzips end to end": gzip.compress(CSV[:5].encode()) + gzip.compress(CSV[5:].encode()) + bytes(9),
    "jsonl": JSONL,
    "jsonl bom, crlf and blanks": "\ufeff" + JSONL.replace("\n", "\r\n\r\n").rstrip(),
    "jsonl case": JSONL.replace('"text"', '"Text"', 2),
    "jsonl without a null's key": JSONL.replace(', "text": null', ""),
    "jsonl with NaN": JSONL.replace("null", "NaN"),
    "jsonl with a bare tab": JSONL.replace("at noon", "at\tnoon"),
    "jsonl with two names for the text": JSONL.replace('"text"', '"body"', 1),
    "json list": json.dumps(RECORDS, indent=1),
}


@pytest.mark.parametrize("content", FILE_VARIANTS.values(), ids=FILE_VARIANTS)
def test_read_table_in_any_variant_returns_same_rows(read_content, list_rows, content):
    assert list_rows(read_content(content)) == EXPECTED_ROWS


@pytest.mark.parametrize("content", [CSV, JSONL])
def test_read_table_with_any_chunk_size_keeps_rows_and_line_numbers(
    read_content, read_error_message, list_rows, monkeypatch, content
):
    content = content.replace("\n", "\r\n")
    for chunk_bytes in range(3, 40):
        monkeypatch.setattr(sources, "CHUNK_BYTES", chunk_bytes)
        name = "chats.csv" if content[0] == "c" else "chats.jsonl"
        assert list_rows(read_content(content, name)) == EXPECTED_ROWS
        assert f"line {content.count(chr(10)) + 1}:" in read_error_message(content + "oops", name)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CSV + "7,bo\n", "line 7: the row has 2 cells, and the header has 3"),
        (CSV + "7,bo,secret, with a comma\n", "line 7: the row has 4 cells"),
        (CSV + '7,bo,"secret, cut sh', "line 7: a quoted cell is not closed"),
        (CSV + "7,,secret\n", "line 7: the author is missing"),
        (
            CSV + "7,1.23457E+18,secret\n",
            "line 7: the author 1.23457E+18 is an id that a spreadsheet has rounded",
        ),
        (CSV.replace("☕", "").encode("cp1252"), "line 5: this is not UTF-8"),
        (CSV.encode("utf-16"), "line 1: this is not UTF-8"),
        (
            CSV.replace("text", "words"),
            "line 1: there is no column for the text; name it with --column text=",
        ),
        (CSV.replace("text", "text,Text"), "more than one column is named as the text"),
        ("conversation,author,text\n", "no messages"),
        ("a secret diary\n", "not a chat log"),
        ("label,chatName,segment\npredator,x,secret\n", "datapack"),
        (JSONL + '{"conversation": "7", "author": "bo", "text": "secret', "line 5: the JSON cannot be read"),
        (JSONL + '\n{"conversation": "7", "text": "secret"}', "line 6: the author is missing"),
        (
            '{"conversation": "7", "author": "bo", "said": "secret"}',
            "line 1: there is no column for the text",
        ),
        ('{"conversation": "7", "author": "bo"}', "there is no column for the text"),
        ("// secret\n" + JSONL, "line 1: this is a comment"),
        ("# secret\n# export\n" + json.dumps(RECORDS, indent=1), "line 1: this is a comment"),
        (JSONL + "-- secret", "line 5: this is a comment"),
        (JSONL + r'{"conversation": "7", "author": "bo", "text": "secret \q"}', "invalid escape"),
        (CSV + '7,bo,"the \\"secret\\" shed"\n', "backslash escape, as MySQL writes"),
        (CSV + "7,bo,secret\\, shed\n", "backslash escape, as MySQL writes"),
        ("chat\tuser\ttext\nc\tbo\tsecret\\\nshed\n", "backslash escape, as MySQL writes"),
        (CSV + "\\N,bo,secret\n", r"line 7: the conversation is \N, a database's mark for NULL"),
        (CSV.replace("☕", "").encode("utf-16-le"), "--encoding"),
        (b"\xd0\xcf\x11\xe0secret", "save it as plain xlsx"),
        (
            JSONL + '{"conversation": "7", "author": {"handle": 1}, "text": "secret"}',
            "line 5: the author is a list or",
        ),
        (JSONL + '["secret"]', "line 5: the JSON cannot be read"),
        (JSONL + '{"text": ' + "[" * 10**6, "line 5: the JSON is nested deeper"),
        (JSONL.encode() + '{"text": "é"}'.encode("cp1252"), "line 5: this is not UTF-8"),
        (
            JSONL + to_jsonl([RECORDS[0] | {"text": "x" * (limits.MAX_MESSAGE_CHARACTERS + 1)}]),
            "line 5: the message is longer",
        ),
        (JSONL + to_jsonl([RECORDS[0] | {"author": "x" * 1001}]), "line 5: the author is longer"),
        (to_jsonl([RECORDS[0] | {"line": 3}]) + JSONL, "line 2: the line number is not a whole number"),
        (to_jsonl([RECORDS[0] | {"line": 2**70}]), "line 1: the line number is not a whole number"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 60 else "",
)
def test_read_invalid_table_reports_cause_without_chat_text(read_error_message, content, cause):
    message = read_error_message(content)
    assert cause in message
    assert "secret" not in message


def test_read_line_past_limit_is_refused(read_error_message, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LINE_BYTES", 100_000)
    assert "line 5: the line is longer" in read_error_message(JSONL + "x" * 300_000)


@pytest.mark.parametrize("texts", [['"tea', "or", 'coffee"'], ['"tea" first', "or", 'a 12" pizza']])
def test_read_tsv_with_literal_quotes_keeps_all_rows(read_content, texts):
    result = read_content("chat\tuser\tbody\n" + "".join(f"c\tada\t{text}\n" for text in texts))
    assert list(result.corpus.text) == texts


def test_read_table_prefers_explicit_columns_and_id_columns(read_content, list_rows):
    content = "room,User Name,user_id,text,said,line\nr,Sam,1,type,hello,phone\n"
    assert list_rows(read_content(content, columns=["text=Said", "line="])) == [("r", 1, "1", "hello")]


@pytest.mark.parametrize("option", ["text", "text=", "colour=red", "time=when"])
def test_read_table_with_invalid_column_option_is_refused(read_content, option):
    with pytest.raises(InputError, match="--column"):
        read_content(CSV, columns=[option])


def test_read_table_with_line_numbers_sorts_by_them(read_content, list_rows):
    result = read_content("chat,line,user,text\nc,10.0,bo,later\nc,9,ada,sooner\n")
    assert list_rows(result) == [("c", 9, "ada", "sooner"), ("c", 10, "bo", "later")]
    assert list(result.corpus.authors) == ["ada", "bo"]


@pytest.mark.parametrize("time_format", ["2024-05-01 10:0{}", "171455760{}"])
@pytest.mark.parametrize(
    ("minutes", "columns", "expected"),
    [("54321", [], "12345"), ("54321", ["time="], "54321"), ("124356", [], "124356")],
)
def test_read_table_sorts_only_if_times_mostly_decrease(
    read_content, time_format, minutes, columns, expected
):
    rows = "".join(f"c,ada,{minute},{time_format.format(minute)}\n" for minute in minutes)
    assert "".join(read_content("chat,user,text,time\n" + rows, columns=columns).corpus.text) == expected


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be", "utf-32", "mac-roman", "utf-8-sig"])
@pytest.mark.parametrize(
    "content",
    [
        "chat;user;text\r\nchats;Zoë;café?\r\n",
        '{"chat": "chats", "user": "Zoë", "text": "café?"}',
        "1/2/24, 09:00 - Zoë: café?",
        '<?xml version="1.0" encoding="utf-16"?><conversations><conversation id="chats"><message line="1">'
        "<author>Zoë</author><text>café?</text></message></conversation></conversations>",
    ],
    ids=["csv", "jsonl", "whatsapp", "xml"],
)
def test_read_with_encoding_option_decodes_text(read_content, list_rows, content, encoding):
    assert list_rows(read_content(content.encode(encoding), encoding=encoding)) == [
        ("chats", 1, "Zoë", "café?")
    ]


@pytest.mark.parametrize(("encoding", "cause"), [("ascii", "not ascii text"), ("hex", "no known encoding")])
def test_read_with_wrong_encoding_reports_cause(read_content, encoding, cause):
    with pytest.raises(InputError, match=cause):
        read_content(CSV, encoding=encoding)


@pytest.mark.parametrize(
    "truncated_emoji", [rb"\ud83d", rb"\uDE00", b"\xf0\x9f", b"\xf0\x9f\x98", b"\xed\xa0\xbd"]
)
def test_read_truncated_emoji_replaces_only_that_character(read_content, truncated_emoji):
    record = b'{"chat": "c", "user": "u", "from_id": "u", "text": "\\ud83d\\ude00 tea %s"}' % truncated_emoji
    documents = [record, b"[%s]" % record, b'{"messages": [\n%s]}' % record]
    assert [read_content(document).corpus.text for document in documents] == [["😀 tea \ufffd"]] * 3
    assert read_content(b"chat,user,text\nc,u,tea \xf0\x9f\n").corpus.text == ["tea \ufffd"]


def test_read_stream_with_unusual_records_keeps_all_messages():
    start = '{"chat": "c", "user": "u"'
    lines = ["}", r', "text": "tea \ud83d"}', ', "photo": "a.jpg"}', ', "id": 7, "text": NaN}']
    content, errors = "\n".join(start + line for line in lines).encode("utf-16"), []
    batches = list(
        read_stream(io.BytesIO(content), ColumnMatcher(), lambda *error: errors.append(error), "utf-16")
    )
    assert [text for batch in batches for text in batch.text] == ["", "tea \ufffd", "", ""]
    assert (errors, batches[-1].id[-1]) == ([], "7")


@pytest.mark.parametrize(
    ("cells", "texts"),
    [
        ([r"flour\nsugar\tjam", r"a\\n", r"\N"], ["flour\nsugar jam", r"a\n", ""]),
        ([r"in C:\new"], [r"in C:\new"]),
        ([r"type \n", r"\o/"], [r"type \n", r"\o/"]),
    ],
)
def test_read_tsv_unescapes_only_valid_database_escapes(read_content, cells, texts):
    assert (
        read_content("chat\tuser\ttext\n" + "".join(f"c\tu\t{cell}\n" for cell in cells)).corpus.text == texts
    )


def test_read_jsonl_prefers_native_column_names(read_content, list_rows):
    record = {"session_id": "s", "user_id": "u", "conversation": "c", "author": "ada", "text": "hi"}
    assert list_rows(read_content(to_jsonl([record]))) == [("c", 1, "ada", "hi")]


def test_read_jsonl_numbers_keep_exact_digits(read_content, list_rows):
    result = read_content('{"chat": 12345678901234567890123, "user": 1, "text": 1.50}')
    assert list_rows(result) == [("12345678901234567890123", 1, "1", "1.50")]


def test_read_table_with_title_logs_skipped_line(read_content, caplog):
    read_content("May export\n" + CSV)
    assert "skipped 1 × line above the header" in caplog.text


def test_read_table_with_one_true_label_marks_author_as_target(write_file):
    path = write_file("chat,user,text,label\nc,ada,hi,0\nc,bo,hi,\nc,ada,pay now,TRUE\n")
    assert resolve_labels(read(path)).authors == {"ada"}


@pytest.mark.parametrize(
    ("labels", "cause"), [("11", "partner"), ("x0", "not true, false"), ("  ", "no labels")]
)
def test_read_table_with_invalid_labels_fails_only_on_label_access(write_file, read_content, labels, cause):
    content = f"chat,user,text,label\nc,ada,hi,{labels[0]}\nc,bo,hi,{labels[1]}\n"
    assert len(read_content(content).corpus) == 2
    with pytest.raises(InputError, match=cause):
        resolve_labels(read(write_file(content)))
