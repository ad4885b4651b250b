import json
import random

import pytest

from chatcore.readers import read_files

TELEGRAM = {
    "name": "Allotment",
    "id": 42,
    "messages": [
        {"type": "service", "actor": "Ada", "action": "pin_message", "text": ""},
        {
            "type": "message",
            "from": None,
            "from_id": "user1",
            "text": ["to", {"type": "bold", "text": "ma"}, "toes"],
        },
        {"type": "message", "from": "Bo", "from_id": "user2", "text": "", "photo": "beans.jpg"},
    ],
}


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize(
    "export",
    [TELEGRAM, {"chats": {"list": [TELEGRAM]}}, {"chats": {"list": []}, "left_chats": {"list": [TELEGRAM]}}],
)
def test_read_telegram_export_returns_messages_and_counts_service_entries(
    read_content, list_rows, export, indent
):
    result = read_content(json.dumps(export, indent=indent), "result.json")
    assert list_rows(result) == [("42", 1, "user1", "tomatoes"), ("42", 2, "user2", "")]
    assert result.skipped == {"service entry": 1}


def test_read_telegram_chats_with_equal_names_keeps_them_separate(read_content):
    chat = {"name": "Sam", "messages": [{"from": "Sam", "text": "hi"}]}
    assert len(read_content(json.dumps({"chats": {"list": [chat, chat]}})).corpus.conversations) == 2


def test_read_discord_json_skips_notices(read_content, list_rows):
    ada = {"id": "0123456789012345678", "name": "ada"}
    text_by_type = {
        "Default": "Chess tonight?",
        "ChannelPinnedMessage": "Pinned a message.",
        "Reply": "At eight",
    }
    messages = [{"type": kind, "content": text, "author": ada} for kind, text in text_by_type.items()]
    result = read_content(json.dumps({"channel": {"id": "55"}, "messages": messages}, indent=2))
    assert list_rows(result) == [("55", 1, ada["id"], "Chess tonight?"), ("55", 2, ada["id"], "At eight")]
    assert result.skipped.total() == 1


@pytest.mark.parametrize(
    "content",
    [
        "Content,Date,Author,AuthorID\nChess?,,ada,01",
        'AuthorID,Author,Date,Content,Attachments,Reactions\n"01","ada","2024-05-01","Chess?","",""\n',
    ],
)
def test_read_discord_csv_names_conversation_after_file(read_content, list_rows, content):
    assert list_rows(read_content(content, "club.csv")) == [("club", 1, "01", "Chess?")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (json.dumps(TELEGRAM, indent=1)[:-30], "truncated"),
        ('{\n"messages":\n [oops]}', "line 3"),
        ('{\n"messages": [{"from": "Bo", "text": 3}]}', "$.messages[0].text"),
        (
            '{\n"messages": [{"from": null, "text": "hi"}]}',
            "in message 1 of chat chats, the author is missing",
        ),
        ('{\n"settings": 1}', "not a Telegram or Discord export"),
    ],
)
def test_read_invalid_json_document_reports_cause(read_error_message, content, cause):
    assert cause in read_error_message(content)


def test_read_telegram_rich_message_extracts_text(read_content):
    def make_plain_text(text):
        return {"type": "plain", "text": text}

    word = {
        "type": "concat",
        "text": [
            make_plain_text("to"),
            {"type": "bold", "text": make_plain_text("ma")},
            make_plain_text("toes"),
        ],
    }
    blocks = [
        {"type": "heading", "level": 1, "text": make_plain_text("Sow")},
        {"type": "list", "kind": "bullet", "items": [{"content": "text", "text": word}]},
        {
            "type": "table",
            "title": {"type": "empty"},
            "rows": [{"cells": [{"text": make_plain_text("in")}] * 2}],
        },
        {
            "type": "photo",
            "photo": "a.jpg",
            "caption": {"text": make_plain_text("May"), "credit": make_plain_text("Bo")},
        },
    ]
    message = {"id": 9, "from_id": "user1", "rich_message": {"rtl": False, "blocks": blocks}}
    corpus = read_content(json.dumps({"messages": [message]})).corpus
    assert (corpus.text, corpus.message_id) == (["Sow tomatoes in in May Bo"], ["9"])


def test_read_telegram_hex_escape_decodes_control_character(read_content):
    assert read_content(r'{"messages": [{"from": "Bo", "text": "a\x0Cb \\x0C"}]}').corpus.text == [
        "a\nb \\x0C"
    ]


def test_read_discord_json_keeps_forwards_and_newer_types(read_content):
    messages = [
        {"content": "See:", "forwardedMessage": {"content": "Club night moved"}},
        {"type": "20", "content": "You rolled a 4"},
        {"type": 23, "content": "Quoted"},
        {"type": "21", "content": ""},
        {"type": "8", "content": "2"},
        {"type": "Default"},
    ]
    export = {"channel": {"id": 5}, "messages": [message | {"author": {"id": 1}} for message in messages]}
    result = read_content(json.dumps(export))
    assert result.corpus.text == ["See: Club night moved", "You rolled a 4", "Quoted", ""]
    assert result.skipped.total() == 2


def encode_as_latin1(text):
    return text.encode().decode("latin-1")


def make_messenger_json(*entries):
    messages = [
        {"sender_name": encode_as_latin1(n), "timestamp_ms": ms, "content": encode_as_latin1(t)}
        for ms, n, t in entries
    ]
    return json.dumps({"participants": [], "messages": messages, "thread_path": "inbox/bo_1"})


@pytest.fixture
def messenger_directory(write_file):
    write_file(
        make_messenger_json((3000, "Zoë", "Café ☕"), (2500, "Bo", "Liked a message")), "a/bo/message_1.json"
    )
    write_file(make_messenger_json((2000, "Bo", "Where?"), (1000, "Zoë", "Lunch")), "a/bo/message_2.json")
    return write_file('{\n"theme": "dark"}', "a/settings.json").parent


def test_read_messenger_thread_in_several_files_merges_by_time(messenger_directory, list_rows):
    result = read_files([messenger_directory])
    assert [row[2:] for row in list_rows(result)] == [("Zoë", "Lunch"), ("Bo", "Where?"), ("Zoë", "Café ☕")]
    assert (result.corpus.time[0], result.skipped_files) == ("1970-01-01T00:00:01+00:00", ["settings.json"])


def test_read_two_messenger_exports_keeps_equal_names_separate(messenger_directory, write_file):
    other_path = write_file(make_messenger_json((1, "Bo", "Hi")), "b/bo/message_1.json")
    corpus = read_files([messenger_directory, other_path]).corpus
    assert (len(corpus.conversations), len(corpus.authors)) == (2, 3)


def test_read_encrypted_messenger_export_returns_messages(read_content, list_rows):
    messages = [{"senderName": "Zoë", "text": text, "timestamp": 1, "type": "text"} for text in "ab"]
    result = read_content(json.dumps({"participants": ["Zoë"], "threadName": "Zoë_1", "messages": messages}))
    assert list_rows(result) == [("Zoë_1", 1, "Zoë", "a"), ("Zoë_1", 2, "Zoë", "b")]


def make_discord_csv(entries):
    notices = ["Pinned a message.", "Added Bo to the group.", "Started a call that lasted 1,024 minutes."]
    cells = [text or notices[index % 3] for index, text in enumerate(entries)]
    return "AuthorID,Author,Date,Content\n" + "".join(f'1,ada,,"{cell}"\n' for cell in cells)


# Each writer produces a message for a text, and a notice for None.
WRITERS = {
    "telegram": lambda entries: json.dumps(
        {"messages": [{"from": "Ada", "text": t} if t else {"type": "service"} for t in entries]}
    ),
    "discord": lambda entries: json.dumps(
        {
            "channel": {"id": 1},
            "messages": [{"author": {"id": 1}, "content": t, "type": 19 if t else "Call"} for t in entries],
        }
    ),
    "discord csv": make_discord_csv,
    "messenger": lambda entries: json.dumps(
        {
            "messages": [
                {"sender_name": "Ada"} | ({"content": encode_as_latin1(t)} if t else {"call_duration": 3})
                for t in reversed(entries)
            ]
        }
    ),
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_read_random_export_returns_or_counts_every_entry(read_content, write):
    rng, texts = random.Random(0), ["tea", "é 😀", "Pinned a message. Look!", "a, b", "null", None, None]
    for _ in range(30):
        entries = ["hello", *rng.choices(texts, k=rng.randrange(12))]
        result = read_content(write(entries))
        assert result.corpus.text == list(filter(None, entries))
        assert result.skipped.total() == entries.count(None)
