"""`POST /v1/imports/preview`, and the options that it shares with `POST /v1/imports`."""

import io
import json
import zipfile

import polars as pl
import pytest

from groomwatch.web.middleware import MAX_BODY_BYTES

pytestmark = pytest.mark.parametrize("database", [None])

ROWS = [
    {"Faden": "c1", "Wer": "user", "Gesagt": "Lunch, then?"},
    {"Faden": "c2", "Wer": "bob", "Gesagt": "Yes"},
]
COLUMNS = "conversation=Faden, author=Wer,text=Gesagt,"


def serialize_rows(file_name):
    buffer, frame = io.BytesIO(), pl.DataFrame(ROWS)
    match file_name.partition(".")[2]:
        case "csv":
            return b"Chat export\n" + frame.write_csv().encode()
        case "tsv":
            return frame.write_csv(separator="\t").encode()
        case "jsonl":
            return frame.write_ndjson().encode()
        case "json":
            return json.dumps(ROWS).encode()
        case "parquet":
            frame.write_parquet(buffer)
        case "zip":
            with zipfile.ZipFile(buffer, "w") as archive:
                archive.writestr("chats.csv", frame.write_csv())
    return buffer.getvalue()


def post_preview(client, file_name, content, **headers):
    response = client.post(
        "/v1/imports/preview", content=content, headers={"File-Name": file_name, **headers}
    )
    return response.raise_for_status().json()


def test_preview_with_unknown_headers_lists_them_in_every_format(start_service, subtests):
    client = start_service()
    for file_name in ("a.csv", "a.tsv", "a.jsonl", "a.json", "a.parquet", "a.zip"):
        with subtests.test(file_name):
            preview = post_preview(client, file_name, serialize_rows(file_name))
            assert sorted(preview["headers"]) == ["Faden", "Gesagt", "Wer"]
            assert preview["error"].startswith(file_name)


def test_preview_with_columns_shows_messages_and_stores_nothing(start_service):
    client = start_service()
    preview = post_preview(client, "a.csv", serialize_rows("a.csv"), Columns=COLUMNS)
    assert preview["columns"] == {"conversation": "Faden", "author": "Wer", "text": "Gesagt"}
    assert (preview["error"], preview["conversations"], preview["messages"]) == (None, 2, 2)
    assert preview["sample"][0] == {
        "conversation": "c1",
        "author": "user",
        "time": "",
        "text": "Lunch, then?",
    }
    assert client.get_queue() == {}
    assert list(client.service.store.directory.glob("import-*")) == []


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
def test_import_with_encoding_header_decodes_file(start_service, encoding):
    client, content = start_service(), "conversation,author,text\nc1,ada,café\n".encode(encoding)
    client.post("/v1/imports", content=content, headers={"File-Name": "a.csv", "Encoding": encoding})
    assert client.service.scorer.load_conversations().corpus.text == ["café"]


def test_preview_with_unknown_encoding_names_header(start_service):
    preview = post_preview(start_service(), "a.csv", b"a,b,c\n", Encoding="morse")
    assert preview["error"].startswith("Encoding morse is no known encoding")


def test_import_larger_than_message_body_limit_is_accepted(start_service):
    line = b'{"conversation": "c1", "author": "ada", "text": "Lunch at noon?"}\n'
    content = line + (b" " * 1023 + b"\n") * (MAX_BODY_BYTES // 1024)
    reply = start_service().post("/v1/imports", content=content, headers={"File-Name": "chats.jsonl"})
    assert reply.status_code == 200
