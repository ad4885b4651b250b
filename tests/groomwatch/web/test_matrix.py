"""The text that the Matrix callback stores for an event."""

import pytest

pytestmark = pytest.mark.slow

QUESTION = "Is it raining?"


def post_events(client, *contents, event_type="m.room.message"):
    for index, content in enumerate(contents):
        ids = {"event_id": f"${index}", "room_id": "!r", "sender": f"@user{index}:example.org"}
        event = ids | {"type": event_type, "content": content, "origin_server_ts": 1709902800000 + index}
        client.request_json("POST", "/v1/matrix/check_event_for_spam", {"event": event})


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ({"body": f"> <@user0:example.org> {QUESTION}\n\nNot yet"}, "Not yet"),
        ({"body": "> Is it snowing?\n\nNot yet"}, "> Is it snowing?\nNot yet"),
        ({"body": "ok", "formatted_body": f"<blockquote>{QUESTION}</blockquote>Not yet"}, "ok\nNot yet"),
        ({"body": "Not yet", "m.new_content": {"body": "Not yet"}}, "Not yet"),
    ],
)
def test_callback_with_quote_or_edit_stores_only_senders_text(start_service, wait_until, content, expected):
    client = start_service()
    post_events(client, {"body": QUESTION}, content)
    wait_until(lambda: "groomwatch_messages_accepted_total 2.0" in client.get("/metrics").text)
    assert client.service.queue.load_evidence().corpus.text == [QUESTION, expected]


def test_callback_with_sticker_stores_its_description(start_service, wait_until):
    client = start_service()
    post_events(client, {"body": "umbrella"}, event_type="m.sticker")
    wait_until(lambda: "groomwatch_messages_accepted_total 1.0" in client.get("/metrics").text)
    assert client.service.queue.load_evidence().corpus.text == ["umbrella"]
