"""The reviewer's pages. The store has no encoder, so the word list ranks "secret" first."""

import uuid

import pytest

from chatcore.readers.verdicts import read_verdicts

pytestmark = pytest.mark.browser

ESCAPE, DOWN = "\ue00c", "\ue015"
MARKUP = "<img src=x onerror=alert(1)> keep it secret"
MARKUP_ID = "<b>c/1</b>"
ON_POSTGRES = pytest.mark.parametrize("database", ["postgres"], indirect=True)


@pytest.fixture
def post_messages(client):
    def post_conversation_messages(conversation, *messages, **fields):
        """Each of `messages` is (author, text)."""
        client.post_messages(
            [
                {
                    "id": uuid.uuid4().hex,
                    "conversation": conversation,
                    "author": author,
                    "text": text,
                    **fields,
                }
                for author, text in messages
            ]
        )

    return post_conversation_messages


@pytest.fixture
def two_conversations(post_messages):
    post_messages(MARKUP_ID, ("<i>ada</i>", MARKUP), ("bob", "Why?\nTell me."), time="2026-03-01T12:00:00Z")
    post_messages("c2", ("cy", "Lunch?"))


def wait_for_case(tab, conversation):
    tab.wait_until(lambda: tab.get_text("body:not(.busy) article h1") == conversation)


def refresh_page(tab):
    tab.run_script("document.dispatchEvent(new Event('visibilitychange'))")


def search_id(tab, id):
    tab.press_keys("/")
    tab.press_keys(id + "\n")


def get_note(tab):
    return tab.find_element("#note").get_property("value")


def get_current_verdicts(client):
    records = client.request_json("GET", "/v1/desk/verdicts")
    return [(row["conversation"], row["verdict"], row["author"], row["note"]) for row in records]


def set_offline(tab, is_offline):
    conditions = {"offline": is_offline, "latency": 0, "downloadThroughput": -1, "uploadThroughput": -1}
    tab.driver.execute_cdp_cmd("Network.enable", {})
    tab.driver.execute_cdp_cmd("Network.emulateNetworkConditions", conditions)


def test_transcript_on_request_shows_markup_as_text(two_conversations, open_desk):
    tab = open_desk()
    tab.driver.execute_cdp_cmd("Emulation.setTimezoneOverride", {"timezoneId": "Asia/Kolkata"})
    wait_for_case(tab, MARKUP_ID)
    assert "may be the child" in tab.get_text("#case")
    assert "keep it secret" not in tab.driver.page_source
    tab.press_keys("t")
    tab.wait_for_text("#transcript", MARKUP)
    assert tab.get_texts(".message p") == [MARKUP, "Why?\nTell me."]
    assert tab.get_texts(".line-number") == ["1", "2"]
    assert ":30" in tab.get_text(".metadata")
    assert tab.get_texts("img, b, #case i") == []
    tab.assert_layout_fits("transcript")
    tab.press_keys(ESCAPE)
    assert "keep it secret" not in tab.driver.page_source
    tab.press_keys("e")
    tab.wait_for_text("#status", "exported")


@ON_POSTGRES
def test_two_reviewers_review_separate_cases_by_keyboard(two_conversations, open_desk, tmp_path):
    ann = open_desk("ann")
    wait_for_case(ann, MARKUP_ID)
    ben = open_desk("ben")
    wait_for_case(ben, "c2")
    ben.wait_for_text("#entries", "With ann")
    for keys in ("n", "x gives no verdict here\n", "c", DOWN):
        ann.press_keys(keys)
    ann.assert_layout_fits("confirm")
    ann.press_keys("\n")
    ann.wait_for_text("#recent", "1 of the last 1 confirmed")
    ann.wait_for_text("#case", "Your colleagues have")
    ann.click_button("Verdicts")
    ann.wait_for_text("#verdicts", "x gives no verdict here")
    ann.assert_layout_fits("verdicts")
    ann.click_button("Export the verdict file")
    ann.read_download("verdicts.csv")
    assert read_verdicts(tmp_path / "verdicts.csv")[MARKUP_ID][1:4] == (True, "<i>ada</i>", 2)
    ben.press_keys("x")
    ben.wait_for_text("body:not(.busy) #case", "Nothing to review")
    ben.press_keys("u")
    wait_for_case(ben, "c2")
    ben.press_keys("e")
    assert "Lunch?" in ben.read_download("case-c2.html")


@ON_POSTGRES
def test_verdict_on_case_confirmed_meanwhile_prompts_and_keeps_both(two_conversations, open_desk, client):
    ann = open_desk("ann")
    wait_for_case(ann, MARKUP_ID)
    ben = open_desk("ben", path=ann.driver.current_url.split("#/")[1])
    ben.wait_for_text("#case", "ann has this open")
    for keys in ("n", "By Ann\n", "c", "\n"):
        ann.press_keys(keys)
    wait_for_case(ann, "c2")
    ben.press_keys("x")
    ben.wait_for_text("dialog[open]", "By Ann")
    ben.assert_layout_fits("conflict")
    ben.press_keys("\n")
    wait_for_case(ben, MARKUP_ID)
    assert get_current_verdicts(client) == [(MARKUP_ID, "confirmed", None, "By Ann")]
    ben.press_keys("x")
    ben.click_button("Replace")
    ben.wait_for_text("#case", "Nothing to review")
    ben.driver.back()
    ben.wait_for_text("article table", "By Ann")
    assert ben.get_texts("article td:first-child") == ["cleared", "confirmed"]
    ben.assert_layout_fits("history")


def test_reopened_case_shows_new_messages_and_keeps_its_note(post_messages, open_desk, client):
    post_messages("c1", ("ada", "Hello"), ("bob", "Hi"))
    post_messages("c2", ("cy", "Lunch?"))
    client.post_verdict("c1", "confirmed", author="ada", note="First note")
    post_messages("c1", ("ada", "Keep it secret"))
    tab = open_desk()
    tab.click_button("Reopened")
    tab.wait_until(lambda: tab.get_texts(".entry .name bdi") == ["c1"])
    tab.wait_for_text(".new-reasons", "words")
    tab.click_button("Show the transcript")
    tab.wait_for_text(".new-messages + .message", "Keep it secret")
    tab.assert_layout_fits("reopened")
    tab.press_keys("c")
    tab.press_keys("\n")
    tab.wait_for_text("#status", "Confirmed")
    assert get_current_verdicts(client) == [("c1", "confirmed", "ada", "First note")]


def test_open_case_with_arriving_message_shows_divider(post_messages, open_desk):
    post_messages("c1", ("ada", "Hello"))
    tab = open_desk()
    wait_for_case(tab, "c1")
    post_messages("c1", ("bob", "Hi there"))
    refresh_page(tab)
    tab.wait_for_text(".arrival-notice", "1 message arrived")
    tab.click_button("Show them")
    tab.wait_for_text(".new-messages + .message", "Hi there")
    assert tab.get_text(".arrival-notice") == ""


def test_double_tap_on_clear_records_one_verdict(two_conversations, open_desk, client):
    tab = open_desk()
    wait_for_case(tab, MARKUP_ID)
    tab.driver.execute_async_script("""
        const tap = () => document.querySelector("footer .debounced").click();
        tap();
        setTimeout(() => arguments[0](tap()), 300);""")
    wait_for_case(tab, "c2")
    assert get_current_verdicts(client) == [(MARKUP_ID, "cleared", None, "")]


def test_undo_retried_after_network_failure_undoes_same_verdict(two_conversations, open_desk, client):
    tab = open_desk()
    for conversation in (MARKUP_ID, "c2"):
        wait_for_case(tab, conversation)
        tab.press_keys("x")
    tab.wait_for_text("body:not(.busy) #case", "Nothing to review")
    set_offline(tab, True)
    tab.press_keys("u")
    tab.wait_for_text("body:not(.busy) #status", "did not respond")
    set_offline(tab, False)
    assert all("DISCONNECTED" in error for error in tab.get_console_errors())
    tab.press_keys("u")
    wait_for_case(tab, "c2")
    (remaining,) = client.request_json("GET", "/v1/desk/verdicts")
    assert remaining["conversation"] == MARKUP_ID
    client.delete(f"/v1/verdicts/{remaining['id']}")
    tab.press_keys("u")
    tab.wait_for_text("#status", "already undone")


def test_erased_open_conversation_leaves_screen(post_messages, open_desk, client):
    post_messages("c1", ("ada", "Keep it secret"))
    post_messages("c2", ("cy", "Lunch?"))
    tab = open_desk()
    wait_for_case(tab, "c1")
    tab.press_keys("t")
    tab.wait_for_text("#transcript", "Keep it secret")
    client.request_json("DELETE", "/v1/authors/ada")
    refresh_page(tab)
    tab.wait_for_text("#case", "erased")
    assert "Keep it secret" not in tab.driver.page_source
    tab.wait_until(lambda: tab.get_texts(".entry .name bdi") == ["c2"])


def test_draft_note_survives_back_reload_and_revoked_token(two_conversations, open_desk, client):
    tab = open_desk("ann")
    wait_for_case(tab, MARKUP_ID)
    tab.press_keys("j")
    wait_for_case(tab, "c2")
    for keys in ("n", "A draft\n", "k"):
        tab.press_keys(keys)
    wait_for_case(tab, MARKUP_ID)
    tab.driver.back()
    wait_for_case(tab, "c2")
    assert get_note(tab) == "A draft"
    client.service.tokens.revoke_token("ann")
    tab.press_keys("t")
    tab.wait_for_text("#sign-in-error", "revoked")
    tab.assert_layout_fits("sign-in")
    token = client.service.tokens.issue_token("ann", "reviewer")
    tab.press_keys(token + "\n")
    wait_for_case(tab, "c2")
    assert get_note(tab) == "A draft"
    assert token not in tab.driver.current_url


def test_queue_and_verdicts_beyond_one_page_are_reachable(client, open_desk):
    names = [f"c{number}" for number in range(160)]
    client.post_messages(
        [{"id": "1", "conversation": name, "author": name, "text": "Hello"} for name in names]
    )
    client.request_json(
        "POST", "/v1/verdicts", [{"conversation": name, "verdict": "cleared"} for name in names[:101]]
    )
    tab = open_desk()
    tab.click_button("Next")
    tab.wait_for_text(".pager", "51–59")
    tab.click_button("Verdicts")
    tab.click_button("Older")
    tab.wait_until(lambda: tab.get_texts("#verdicts td:first-child") == ["c0"])
    tab.click_button("c0")
    tab.wait_for_text("article .notice", "cleared this")


def test_reported_conversation_opens_first_with_its_report(two_conversations, open_desk, client):
    client.request_json(
        "POST", "/v1/reports", [{"id": "r1", "conversation": "c2", "reporter": "di", "reported": "cy"}]
    )
    tab = open_desk()
    wait_for_case(tab, "c2")
    assert "di reported cy" in tab.get_text(".reports")
    assert "Reported" in tab.get_text(".entry")
    tab.assert_layout_fits("report")
    tab.set_viewport("narrow")
    tab.click_button("‹ Queue list")
    assert tab.find_element("#list").is_displayed()
    tab.assert_layout_fits("list")


def test_search_by_conversation_id_explains_why_not_queued(two_conversations, open_desk):
    tab = open_desk()
    wait_for_case(tab, MARKUP_ID)
    search_id(tab, "nobody")
    tab.wait_for_text("#account", "No conversation or account has the id nobody")
    search_id(tab, "c2")
    tab.wait_for_text(".standing", "No signal counts")
    assert "why it is not queued" in tab.get_text("article").lower()
    tab.assert_layout_fits("lookup")


def test_account_page_verdict_covers_all_conversations(post_messages, open_desk, client):
    for conversation, partner in (("c1", "bob"), ("c2", "cy")):
        post_messages(conversation, ("ada", "Keep it secret"), (partner, "Why?"))
    tab = open_desk()
    tab.find_element("article")
    search_id(tab, "ada")
    tab.click_button("Clear all")
    tab.press_keys("Colleagues")
    tab.click_button("Clear all")
    tab.wait_for_text("body:not(.busy) #account", "Recorded 2 verdicts")
    assert sorted(get_current_verdicts(client)) == [
        (name, "cleared", None, "Colleagues") for name in ("c1", "c2")
    ]
    assert "ada" not in tab.driver.current_url
    tab.assert_layout_fits("account")
    tab.click_button("Undo")
    tab.wait_for_text("#status", "Undid 2 verdicts")


def test_long_room_pages_and_jumps_between_highlights(post_messages, open_desk):
    messages = [(f"user{index % 30}", f"Message number {index}") for index in range(450)]
    messages[10] = messages[430] = ("user10", "Keep it secret")
    post_messages("room", *messages)
    tab = open_desk()
    wait_for_case(tab, "room")
    tab.click_button("Show the transcript")
    tab.find_element(".message")
    script = "return [...document.querySelectorAll('.author')].map((name) => getComputedStyle(name).color)"
    assert len(set(tab.run_script(script))) == 30
    tab.set_viewport("narrow")
    for line in ("11", "431"):
        tab.click_button("Next highlight")
        tab.wait_for_text(".message:focus .line-number", line)
    tab.assert_layout_fits("room")
    tab.click_button("Earlier messages")
    tab.wait_for_text(".message:focus .line-number", "400")
