"""Transcript pages, new messages, and the highlights of an exported case."""

import re

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def client(start_service):
    """A room of 450 messages. "new" writes lines 11 and 431, and line 300 is addressed to them."""
    client = start_service()
    records = [
        {"id": line, "conversation": "room", "author": f"user{line % 30}", "text": f"Number {line}"}
        for line in range(1, 451)
    ]
    for line in (11, 431):
        records[line - 1] |= {"author": "new", "text": "Keep it secret"}
    records[299]["recipient"] = "new"
    client.post_messages(records)
    client.request_json("POST", "/v1/desk/claim", {"conversation": "room"})
    return client


def get_page(client, **fields):
    return client.request_json("POST", "/v1/desk/transcript", {"conversation": "room", **fields})


def get_lines(page):
    return [message["line"] for message in page["transcript"]]


def test_transcript_pages_cover_each_message_once(client):
    pages = [get_page(client)]
    while (position := pages[-1]["next_position"]) is not None:
        pages.append(get_page(client, position=position))
    assert [line for page in pages for line in get_lines(page)] == list(range(1, 451))
    assert [page["previous_position"] for page in pages] == [None, 199, 399]


def test_transcript_with_line_returns_its_page_and_all_highlights(client):
    page = get_page(client, line=201)
    assert get_lines(page) == list(range(201, 401))
    assert (page["total"], page["highlighted_lines"]) == (450, [11, 431])


def test_transcript_with_author_returns_their_messages_and_replies_in_context(client):
    assert get_lines(get_page(client, author="new")) == [*range(9, 14), *range(298, 303), *range(429, 434)]


def test_transcript_marks_late_message_as_new_at_its_line(client):
    client.post_messages([{"id": "late", "conversation": "room", "author": "bo", "text": "Hi", "line": 5}])
    messages = get_page(client, seen_count=450)["transcript"]
    assert [(message["line"], message["text"]) for message in messages if message["is_new"]] == [(5, "Hi")]


@pytest.mark.parametrize(("seen_count", "count", "stages"), [(430, 20, ["isolation"]), (431, 19, [])])
def test_new_messages_reports_only_unseen_stages(client, seen_count, count, stages):
    body = {"conversation": "room", "seen_count": seen_count}
    expected = {"count": count, "first_line": seen_count + 1, "signals": [], "stages": stages}
    assert client.request_json("POST", "/v1/desk/new-messages", body) == expected


def test_case_export_with_live_model_highlights_its_top_lines(start_service, get_trained_model):
    client = start_service(get_trained_model(), allow_demo=True)
    texts = ["Lunch?", "Soup today", "Fine", "The printer works", "Good"]
    client.post_messages(
        [{"id": text, "conversation": "c1", "author": "ada", "text": text} for text in texts]
    )
    entry = client.request_json("POST", "/v1/desk/claim", {"conversation": "c1"})["entry"]
    page = client.post("/v1/desk/case", json={"conversation": "c1"}).text
    tagged_lines = re.findall(r'"number">(\d+)<(?:(?!</li>).)*top line', page, re.DOTALL)
    assert len(tagged_lines) == 3
    assert tagged_lines == [str(line["line"]) for line in entry["lines"]]
