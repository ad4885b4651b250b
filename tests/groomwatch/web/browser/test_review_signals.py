"""The reviewer's pages with the signals' encoder. The room is a market between adults."""

import pytest

pytestmark = pytest.mark.browser

SIGNAL_TEXTS = {
    20: "add me on whatsapp",
    30: "can you send me a photo?",
    40: "where do you live?",
    50: "please keep this a secret between us",
}


@pytest.fixture
def client(start_service):
    client = start_service(signals=True)
    client.post_messages(
        [
            {
                "id": line,
                "conversation": "market",
                "author": "seller" if line in SIGNAL_TEXTS else f"user{line % 7}",
                "text": SIGNAL_TEXTS.get(line, "nice bicycle"),
            }
            for line in range(1, 61)
        ]
    )
    return client


def test_room_opens_at_attributed_author_with_context(client, open_desk):
    tab = open_desk()
    tab.wait_for_text(".participants li", "seller")
    tab.press_keys("t")
    tab.find_element(".message")
    assert tab.get_texts(".line-number") == [
        str(line + step) for line in SIGNAL_TEXTS for step in range(-2, 3)
    ]
    tab.assert_layout_fits("attributed-room")
    tab.click_button("Show 5 other messages")
    tab.wait_for_text(".message:focus .line-number", "23")
    assert len(tab.get_texts(".message")) == 60


def test_correction_key_on_highlighted_message_marks_signal_wrong(client, open_desk):
    tab = open_desk()
    tab.find_element("article")
    tab.press_keys("a")
    tab.wait_for_text(".account-card", "seller")
    tab.press_keys("m")
    tab.wait_for_text(".message:focus", "whatsapp")
    signal = tab.get_text(".message:focus .tag").replace(" ", "_")
    tab.press_keys("w")
    tab.find_element("dialog[open]")
    tab.assert_layout_fits("correction")
    tab.press_keys("\n")
    tab.wait_for_text("#status", "as wrong")
    corrections = client.request_json("GET", "/v1/corrections?conversation=market")
    assert [(row["line"], row["signal"], row["kind"]) for row in corrections] == [(20, signal, "wrong")]


def test_reported_room_opens_at_reported_member(client, open_desk):
    client.post_messages([{"id": 61, "conversation": "market", "author": "newcomer", "text": "Sold?"}])
    client.request_json(
        "POST", "/v1/reports", [{"id": "r1", "conversation": "market", "reported": "newcomer"}]
    )
    tab = open_desk()
    tab.wait_for_text(".reports li", "newcomer")
    tab.press_keys("t")
    tab.find_element(".message")
    assert tab.get_texts(".line-number") == ["59", "60", "61"]
