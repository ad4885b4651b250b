import json

import pytest

from chatcore.readers import read_files
from chatcore.readers.exports.matrix import MatrixEvent


def make_slack_export(make_zip):
    def make_message(user, text, second, **extra_fields):
        return {
            "type": "message",
            "user": user,
            "text": text,
            "ts": f"{1709902800 + second}.000100",
        } | extra_fields

    files = {
        "users.json": [{"id": "U1", "name": "ada"}],
        "channels.json": [{"id": "C1", "name": "garden"}],
        "integration_logs.json": [{"user_id": "U1", "change_type": "added"}],
        "garden/2024-03-08.json": [
            make_message("U2", "<@U2> has joined the channel", 0, subtype="channel_join"),
            make_message("U1", "Peas &amp; beans, <@U2>?", 1),
        ],
        "garden/2024-03-09.json": [
            make_message("U2", "&gt; Peas &amp; beans, <@U2>?\nSee <https://example.org|this>", 90_000)
        ],
        "D01/2024-03-08.json": [make_message("U1", "Lunch?", 5)],
        "D01/2024-03-09.json": [],
    }
    return make_zip({name: json.dumps(content) for name, content in files.items()})


def test_read_slack_export_gives_conversation_for_each_directory(read_content, list_rows, make_zip):
    assert list_rows(read_content(make_slack_export(make_zip), "slack.zip")) == [
        ("garden", 1, "U1", "Peas & beans, @U2?"),
        ("garden", 2, "U2", "See this https://example.org"),
        ("D01", 1, "U1", "Lunch?"),
    ]


def test_read_two_slack_exports_keeps_channels_apart(write_file, make_zip):
    paths = [write_file(make_slack_export(make_zip), name) for name in ("a.zip", "b.zip")]
    assert len(read_files(paths).corpus.conversations) == 4


def make_event(index, content, type="m.room.message"):
    sender = ["@ada:example.org", "@bo:example.org"][index % 2]
    ids = {"event_id": f"${index}", "room_id": "!r", "origin_server_ts": 1709902800000 + index}
    return {"type": type, "sender": sender, "content": content} | ids


REPLY = {
    "body": "> <@ada:example.org> Is it raining?\n\nNot yet",
    "formatted_body": '<mx-reply><blockquote><a href="#">In reply to</a> <a href="#">@ada:example.org</a>'
    "<br>Is it raining?</blockquote></mx-reply>Not yet",
}
EVENTS = [
    make_event(0, {"body": "Is it raining?"}),
    make_event(1, REPLY),
    make_event(2, {"membership": "join"}, "m.room.member"),
    make_event(3, {"ciphertext": "x"}, "m.room.encrypted"),
    make_event(4, {"body": "umbrella"}, "m.sticker"),
]


@pytest.mark.parametrize(
    "document", [{"room_name": "r", "messages": EVENTS}, {"chunk": EVENTS[::-1]}, EVENTS]
)
def test_read_matrix_export_gives_each_senders_own_text(read_content, list_rows, document):
    assert list_rows(read_content(json.dumps(document))) == [
        ("!r", 1, "@ada:example.org", "Is it raining?"),
        ("!r", 2, "@bo:example.org", "Not yet"),
        ("!r", 3, "@ada:example.org", "umbrella"),
    ]


def test_read_matrix_export_counts_encrypted_messages(read_content):
    assert read_content(json.dumps(EVENTS)).skipped["encrypted message"] == 1


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (
            {"body": "ok", "formatted_body": "<p>Tea</p><p>at <b>fo</b>ur &amp; cake</p>"},
            "ok Tea\nat four & cake",
        ),
        ({"body": "Tea", "formatted_body": "Tea at four"}, "Tea at four"),
        ({"body": "**Tea** at four", "formatted_body": "<b>Tea</b> at four"}, "**Tea** at four"),
        (
            {"body": "[Tea](https://a.example) now", "formatted_body": "<a>Tea</a> now"},
            "[Tea](https://a.example) now",
        ),
        ({"formatted_body": '<img alt="teapot">'}, "teapot"),
        ({"body": "* Tea", "m.new_content": {"body": "Tea"}}, "Tea"),
        ({"body": " * Tea", "m.new_content": {"body": "Tea"}}, "Tea"),
        ({"body": "Tea", "m.new_content": {"body": "Tea"}}, "Tea"),
        ({"body": "* 🙂", "m.new_content": {"body": "🙂"}}, "🙂"),
        ({"body": "* ok", "m.new_content": {"body": "ok", "formatted_body": "Tea"}}, "ok Tea"),
        (REPLY, REPLY["body"]),
        ({"body": 3, "formatted_body": None}, ""),
    ],
)
def test_extract_text_returns_each_version_once(content, expected):
    assert MatrixEvent("m.room.message", "@ada:example.org", content=content).extract_text() == expected
