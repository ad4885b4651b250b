"""The identity and order of messages, users and conversations, over HTTP and in imports."""

import io
import json
import logging
import random
import zipfile
from hashlib import blake2b
from itertools import pairwise

import pytest

import groomwatch
from groomwatch.database.repositories.corpus import read_corpus
from groomwatch.reporting.queue.text import render_jsonl

pytestmark = pytest.mark.slow


def build_message(id, text, author="ada", **fields):
    return {"id": id, "conversation": "c1", "author": author, "text": text, **fields}


def import_file(client, content, name="chats.jsonl"):
    if isinstance(content, list):
        content = "".join(json.dumps(record) + "\n" for record in content)
    response = client.post("/v1/imports", content=content, headers={"File-Name": name})
    assert response.status_code == 200, response.text
    return response.json()["accepted"]


def import_texts(client, *texts):
    return import_file(client, [{"conversation": "c1", "author": "ada", "text": text} for text in texts])


def load_corpus(client):
    with client.service.store.connect() as connection:
        return read_corpus(connection).corpus


def get_participants(client):
    corpus = load_corpus(client)
    return {
        name: sorted({corpus.authors[author] for author in corpus.author[start:end]})
        for name, (start, end) in zip(corpus.conversations, pairwise(corpus.offsets), strict=True)
    }


def format_whatsapp(*messages, day=13):
    return "".join(f"{day}/03/2024, 10:{minute:02} - {line}\n" for minute, line in messages)


LUNCH_MESSAGES = [(1, "Ada: Lunch?"), (2, "Sam: ok"), (3, "Ada: At noon."), (4, "Sam: ok")]
PRINTER_MESSAGES = [(1, "Bea: The printer is jammed."), (2, "Sam: ok")]


def test_post_messages_edit_keeps_both_versions_once(start_service):
    client, versions = (
        start_service(),
        [build_message("1", "Lunch at noon?"), build_message("1", "Lunch at one?")],
    )
    assert [client.post_messages([version])["accepted"] for version in versions * 2] == [1, 1, 0, 0]
    assert load_corpus(client).text == ["Lunch at noon?", "Lunch at one?"]


def test_post_messages_new_id_with_used_line_is_accepted(start_service):
    assert start_service().post_messages([build_message(id, "ok", line=1) for id in "ab"])["accepted"] == 2


@pytest.mark.parametrize("field", ["id", "line"])
def test_import_second_file_that_restarts_numbering_is_appended(start_service, field):
    client = start_service()
    days = [
        [{"conversation": "c1", "author": "ada", "text": text, field: n} for n, text in enumerate(texts, 1)]
        for texts in (["Lunch?", "At noon."], ["Dinner?", "At eight."])
    ]
    assert [import_file(client, day) for day in days * 2] == [2, 2, 0, 0]
    assert load_corpus(client).text == ["Lunch?", "At noon.", "Dinner?", "At eight."]


@pytest.mark.parametrize("second_day", [["ok"], ["Dinner?", "ok"], ["hi", "Dinner?", "ok"]])
def test_import_second_day_without_ids_or_times_is_accepted_once(start_service, second_day):
    client, first_day = start_service(), ["hi", "ok", "bye"]
    counts = [import_texts(client, *day) for day in (first_day, second_day) * 2]
    assert counts == [3, len(second_day), 0, 0]
    assert import_texts(client, *second_day, "ok") == 1


def test_import_undated_file_stored_under_schema_0001_ids_adds_only_new_rows(start_service):
    client = start_service()
    ids = [
        blake2b(ascii(("c1", "ada", "", text)).encode(), digest_size=8).hexdigest() for text in ("hi", "ok")
    ]
    client.post_messages([build_message(f"{ids[0]}-1", "hi"), build_message(f"{ids[1]}-1", "ok")])
    assert [import_texts(client, "hi", "ok", *extra_texts) for extra_texts in ([], ["ok"], ["ok"])] == [
        0,
        1,
        0,
    ]


def test_import_two_exports_with_same_file_name_are_not_merged(start_service):
    client = start_service()
    counts = [
        import_file(client, format_whatsapp(*lines), "_chat.txt")
        for lines in (LUNCH_MESSAGES, PRINTER_MESSAGES) * 2
    ]
    assert counts == [4, 2, 0, 0]
    assert get_participants(client) == {"_chat": ["Ada", "Sam"], "_chat (2)": ["Bea", "Sam (2)"]}


@pytest.mark.parametrize("first_index", [0, 2])
def test_import_longer_export_under_another_name_adds_only_new_messages(start_service, first_index):
    client = start_service()
    import_file(client, format_whatsapp(*PRINTER_MESSAGES), "printer.txt")
    import_file(client, format_whatsapp(*LUNCH_MESSAGES), "_chat.txt")
    assert (
        import_file(client, format_whatsapp(*LUNCH_MESSAGES[first_index:], (5, "Sam: ok")), "later.txt") == 1
    )
    assert get_participants(client) == {"printer": ["Bea", "Sam"], "_chat": ["Ada", "Sam (2)"]}


def test_import_older_export_is_inserted_before_stored_messages(start_service):
    client = start_service()
    import_file(client, format_whatsapp(*LUNCH_MESSAGES[2:]), "a.txt")
    import_file(client, format_whatsapp(*LUNCH_MESSAGES), "b.txt")
    assert load_corpus(client).text == ["Lunch?", "ok", "At noon.", "ok"]


def test_import_exports_that_share_a_broadcast_are_not_merged(start_service):
    client, broadcast = start_service(), [(1, f"Ada: Agenda item {number}") for number in range(20)]
    for name in ("Sam", "Tom"):
        import_file(client, format_whatsapp(*broadcast, (2, f"{name}: ok")), "_chat.txt")
    assert get_participants(client) == {"_chat": ["Ada", "Sam"], "_chat (2)": ["Ada (2)", "Tom"]}


def test_import_zip_of_exports_twice_adds_nothing(start_service):
    client, archive = start_service(), io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        files.writestr("a/_chat.txt", format_whatsapp(*LUNCH_MESSAGES))
        files.writestr("b/_chat.txt", format_whatsapp(*PRINTER_MESSAGES))
    assert [import_file(client, archive.getvalue(), name) for name in ("one.zip", "two.zip")] == [6, 0]
    assert get_participants(client) == {"_chat": ["Ada", "Sam"], "_chat (2)": ["Bea", "Sam (2)"]}


def test_import_messenger_thread_in_two_files_is_one_conversation(start_service):
    client = start_service()
    for number, texts in ((1, ["four", "three"]), (2, ["two", "one"]), (1, ["four", "three"])):
        messages = [
            {"sender_name": name, "content": text, "timestamp_ms": 1_700_000_000_000 - 10 * number - index}
            for index, (name, text) in enumerate(zip(["Ada", "Sam"], texts, strict=True))
        ]
        thread = {"participants": [], "messages": messages, "thread_path": "inbox/sam_1"}
        import_file(client, json.dumps(thread), f"message_{number}.json")
    assert get_participants(client) == {"inbox/sam_1": ["Ada", "Sam"]}
    assert load_corpus(client).text == ["one", "two", "three", "four"]


def test_import_telegram_exports_of_one_chat_id_merge_only_if_they_share_messages(start_service):
    client, counts = start_service(), []
    for sender, message_count in (("user1", 2), ("user2", 2), ("user1", 3)):
        shared_fields = {"type": "message", "date": "2024-03-08T10:00:00", "from_id": sender, "text": "ok"}
        messages = [shared_fields | {"id": number} for number in range(1, message_count + 1)]
        export = {"name": "Sam", "type": "personal_chat", "id": 7, "messages": messages}
        counts.append(import_file(client, json.dumps(export), "result.json"))
    assert counts == [2, 2, 1]
    assert get_participants(client) == {"7": ["user1"], "7 (2)": ["user2"]}


def test_import_whatsapp_clock_change_keeps_file_order(start_service):
    client = start_service()
    import_file(client, format_whatsapp((50, "Ada: one"), (10, "Sam: two"), (11, "Ada: three")), "a.txt")
    assert load_corpus(client).text == ["one", "two", "three"]


@pytest.mark.parametrize(
    "content",
    [
        "13/03/2024, 10:00 - Ada created group\n" + format_whatsapp(*LUNCH_MESSAGES),
        "conversation\tauthor\ttext\nc1\tada\tone\\ntwo\n",
    ],
)
def test_import_file_name_is_not_logged(start_service, caplog, content):
    client = start_service()
    with caplog.at_level(logging.DEBUG, "chatcore"), caplog.at_level(logging.DEBUG, "groomwatch"):
        import_file(client, content, "Chat with Marmaduke.txt")
    assert "Marmaduke" not in caplog.text


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"conversation,author,xyz\nc1,ada,hi\n", "name it with the Columns entry text=NAME"),
        (b"conversation,author,text\nc1,ada,caf\xe9 au lait\n", "not UTF-8 text; save the file as UTF-8"),
    ],
)
def test_import_error_advises_no_command_line_option(start_service, content, expected):
    detail = (
        start_service().post("/v1/imports", content=content, headers={"File-Name": "a.csv"}).json()["detail"]
    )
    assert expected in detail
    assert "--" not in detail


@pytest.mark.parametrize(
    "times",
    [
        ["2024-03-08T11:00:00Z", "2024-03-08T10:05:00-01:00", "2024-03-08T11:10:00Z"],
        ["1709895600", "1709895900", "1709896200"],
        ["31/01/2024 10:00", "01/02/2024 10:00", "13/02/2024 10:00"],
    ],
)
def test_post_messages_late_message_is_ordered_by_time(start_service, times):
    client = start_service()
    for index in (2, 0, 1):
        client.post_messages([build_message(f"m{index}", f"text {index}", time=times[index])])
    corpus = load_corpus(client)
    assert (corpus.text, corpus.line.tolist()) == (["text 0", "text 1", "text 2"], [1, 2, 3])


def test_post_messages_time_without_date_keeps_arrival_order(start_service):
    client = start_service()
    client.post_messages(
        [build_message("a", "Good night", time="23:59"), build_message("b", "Night", time="00:01")]
    )
    assert load_corpus(client).text == ["Good night", "Night"]


@pytest.mark.parametrize("order", [{"line": [1, 2]}, {"time": ["2024-03-08 10:00", "2024-03-08 10:01"]}])
def test_queue_late_question_makes_stored_answer_count(start_service, order):
    client, ((field, values),) = start_service(signals=True), order.items()
    client.post_messages([build_message("b", "17", "applicant", **{field: values[1]})])
    client.get_queue()
    client.post_messages([build_message("a", "how old are you?", "clerk", **{field: values[0]})])
    assert [participant["minor"] for participant in client.get_queue()["c1"]["participants"]] == [
        None,
        "says",
    ]


def test_queue_late_message_before_verdict_position_reopens(start_service):
    client = start_service(signals=True)
    client.post_messages(
        [build_message(f"m{n}", "the printer is jammed", time=f"2024-03-08 11:0{n}") for n in range(5)]
    )
    client.post_verdict("c1", "cleared")
    late_texts = ["what is your address?", "add me on whatsapp", "can you send me a photo?"]
    client.post_messages([build_message(text, text, time="2024-03-08 10:00") for text in late_texts])
    assert client.get_queue()["c1"]["reopened"]


def test_post_messages_quote_of_stored_message_is_dropped_and_redelivery_ignored(start_service):
    client = start_service()
    records = [
        build_message("1", "Is the meeting room free?"),
        build_message("2", "> Is the meeting room free?\n\nYes, until two.", "bob"),
        build_message("3", "> Nobody wrote this.", "bob"),
    ]
    assert [client.post_messages([record])["accepted"] for record in records * 2] == [1, 1, 1, 0, 0, 0]
    assert import_file(client, records) == 0
    assert load_corpus(client).text == [
        "Is the meeting room free?",
        "Yes, until two.",
        "> Nobody wrote this.",
    ]


@pytest.mark.parametrize(("age", "expected"), [("16 years", True), ("17 y/o", True), ("34 years old", False)])
def test_post_messages_age_with_unit_is_read(start_service, age, expected):
    client = start_service()
    client.post_messages([build_message("1", "hi", age=age)])
    assert load_corpus(client).is_minor == {"ada": expected}


def test_post_messages_replay_does_not_undo_age_correction(start_service):
    client, mistyped = start_service(), build_message("1", "hi", age=14)
    for batch in (
        [mistyped],
        [build_message("2", "hi", age=41)],
        [mistyped, build_message("3", "hi", "bob")],
    ):
        client.post_messages(batch)
    assert load_corpus(client).is_minor == {"ada": False}


def test_post_messages_unreadable_age_is_reported(start_service):
    response = start_service().post_messages([build_message("1", "hi", age="teenager")])
    assert response["accepted"] == 1
    assert response["skipped"] == {
        "cell in which the age is not a number of years, or a band such as 13-17": 1
    }


SAMPLE_TEXTS = [
    *("ok", "ok", "", "see you at the office", "the printer is jammed", "> the printer is jammed. again?"),
    *("what is your address?", "add me on whatsapp", "can you send me a photo?", "let's meet for coffee"),
]


def generate_records(rng, order_field):
    """Return harmless messages between colleagues, in transcript order."""
    records = []
    for conversation in range(5):
        for line in range(1, 4 + 3 * conversation):
            author, text = f"user{conversation + rng.randrange(2)}", rng.choice(SAMPLE_TEXTS)
            order = {"line": line, "time": f"2024-03-08T10:{line:02}:00Z"}[order_field]
            records.append(
                build_message(
                    f"m{line}", text, author, conversation=f"c{conversation}", **{order_field: order}
                )
            )
    return records


def index_entries(queue):
    return {entry["conversation"]: entry | {"rank": None} for entry in queue}


def scan_records(source):
    queue = groomwatch.load(None).scan(source, top=5)
    return list(map(json.loads, render_jsonl(queue).splitlines()))


@pytest.mark.parametrize("database", [None])
@pytest.mark.parametrize("order_field", ["line", "time"])
@pytest.mark.parametrize("seed", range(3))
def test_queue_any_files_batches_and_repeats_equals_scan(start_service, tmp_path, seed, order_field):
    rng, client = random.Random(seed), start_service(signals=True)
    records = generate_records(rng, order_field)
    expected = scan_records(records)
    bounds = [0, *sorted(rng.sample(range(1, len(records)), 8)), len(records)]
    chunks = [records[max(first - rng.randrange(3), 0) : end] for first, end in pairwise(bounds)]
    paths = [tmp_path / f"part{index}.jsonl" for index in range(len(chunks))]
    for path, chunk in zip(paths, chunks, strict=True):
        path.write_text("".join(json.dumps(record) + "\n" for record in [*chunk, chunk[0]]))
    for index in rng.sample(list(range(len(chunks))) * 2, 2 * len(chunks)):
        if rng.random() < 0.5:
            import_file(client, paths[index].read_text())
        else:
            client.post_messages(rng.sample(chunks[index], len(chunks[index])))
        client.get_queue()
    assert expected
    assert scan_records(paths) == expected
    queue = client.request_json("GET", "/v1/queue")[: len(expected)]
    # Equal priorities are ordered by each conversation's first arrival, which the shuffle changes.
    assert [entry["priority"] for entry in queue] == [entry["priority"] for entry in expected]
    assert index_entries(queue) == index_entries(expected)
