import pytest

from groomwatch.database.repositories import audit_log

pytestmark = pytest.mark.browser

USER_ID = "<b>ada</b>/?#"


def test_audit_page_pages_and_filters_entries(client, open_desk):
    with client.service.store.begin_transaction() as connection:
        for number in range(60):
            audit_log.record_action(connection, f"user-{number % 20}", "view", conversation_id=f"c{number}")
    tab = open_desk(role="admin", path="admin/audit")
    tab.wait_for_text("#admin tbody", "c59")
    tab.assert_layout_fits("audit")
    tab.click_button("Older")
    tab.wait_for_text("#admin .pager", "Page 2")
    assert tab.get_texts("#admin td:nth-child(4)") == [f"c{number}" for number in range(9, -1, -1)]
    tab.find_element("#admin [name=who]").send_keys("user-3\n")
    tab.wait_for_text("#admin .pager", "Page 1")
    assert tab.get_texts("#admin td:nth-child(4)") == ["c43", "c23", "c3"]


def test_erasure_page_with_confirmed_case_erases_only_with_force(client, open_desk):
    client.post_messages(
        [
            {"id": author, "conversation": "c1", "author": author, "text": "Lunch?"}
            for author in (USER_ID, "bob")
        ]
    )
    client.post_verdict("c1", "confirmed")
    tab = open_desk(role="admin", path="admin/erasure")
    tab.find_element("#admin [name=user]").send_keys(f"{USER_ID}\n")
    tab.wait_for_text("#admin h2", f"Erasing {USER_ID} would affect")
    assert not tab.find_element("#admin section > button").is_enabled()
    assert len(client.service.queue.load_evidence().corpus) == 2
    tab.assert_layout_fits("erasure")
    tab.find_element("#admin [name=force]").click()
    tab.click_button("Erase…")
    tab.find_element("dialog[open] [value=erase]").click()
    tab.wait_for_text("#admin h2", f"Erased {USER_ID}")
    assert client.service.queue.load_evidence().corpus.authors == ["bob"]


def test_tokens_page_issues_and_revokes_token(client, open_desk):
    tab = open_desk(role="admin", path="admin/tokens")
    tab.find_element("#admin input[name=name]").send_keys("cy\n")
    token = tab.find_element(".new-token").text
    caller = client.service.tokens.find_caller(token)
    assert (caller.name, caller.role, caller.expires_at is None) == ("cy", "reviewer", False)
    tab.assert_layout_fits("tokens")
    tab.find_element("#admin button[name=cy]").click()
    tab.click_button("Revoke")
    tab.wait_until(lambda: "cy" not in tab.get_texts("#admin td"))
    assert client.service.tokens.find_caller(token) is None
