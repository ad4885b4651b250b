import pytest

pytestmark = pytest.mark.browser


@pytest.fixture
def client(start_service):
    return start_service(signals=True)


def test_corrections_page_previews_applies_and_undoes_batch(client, open_desk):
    texts = ["do you want to meet up at the arena", "please keep this a secret between us"]
    client.post_messages(
        [
            {"id": id, "conversation": "<b>game</b>", "author": "ada", "text": text}
            for id, text in enumerate(texts)
        ]
    )
    correction = {"conversation": "<b>game</b>", "line": 1, "signal": "proposes_meeting", "kind": "wrong"}
    client.post("/v1/corrections", json=correction).raise_for_status()

    tab = open_desk(role="admin", path="corrections")
    tab.wait_for_text("#corrections", "<b>game</b>, line 1")
    tab.click_button("Preview")
    tab.wait_for_text("#correction-preview", "would fire on 0 messages, and now fires on 1")
    tab.assert_layout_fits("corrections-preview")
    tab.click_button("Apply 1 correction")
    tab.wait_for_text(".batch", "Applied")
    tab.assert_layout_fits("corrections-applied")
    assert "proposes_meeting" not in client.get_queue()["<b>game</b>"]["signals"]
    tab.click_button("Undo batch 1")
    tab.click_button("Discard")
    tab.wait_for_text("#corrections", "No correction is pending")
    assert "proposes_meeting" in client.get_queue()["<b>game</b>"]["signals"]
