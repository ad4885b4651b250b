import pytest

pytestmark = pytest.mark.browser


def test_import_page_with_csv_file_queues_its_conversations(open_desk, tmp_path):
    (tmp_path / "chats.csv").write_text(
        "conversation,author,text\nc1,ada,Keep it secret\nc1,bob,Why?\nc2,cy,Lunch?"
    )
    tab = open_desk(path="import")
    tab.find_element("#files").send_keys(str(tmp_path / "chats.csv"))
    tab.wait_for_text("#import-results", "3 messages in 2 conversations")
    tab.find_element("#import-results .primary").click()
    tab.wait_for_text("#import-results", "3 new messages")
    tab.open_page("queue")
    tab.wait_for_text("article h1", "c1")


def test_import_page_with_unknown_headers_and_encoding_offers_pickers(open_desk, client, tmp_path):
    content = 'Faden;"Wer, genau";Gesagt\nc1;Zoë;<b>Café</b> um drei?\nc1;Jürgen;Gern\n'
    (tmp_path / "chats.csv").write_bytes(content.encode("cp1252"))
    tab = open_desk(path="import")

    def select_option(name, value, expected_text):
        tab.find_element(f"select[name={name}] option[value='{value}']").click()
        tab.wait_for_text("#import-results", expected_text)

    tab.find_element("#files").send_keys(str(tmp_path / "chats.csv"))
    tab.wait_for_text("#import-results", "choose its encoding")
    select_option("encoding", "cp1252", "Headers: Faden, Wer, genau, Gesagt")
    select_option("conversation", "Faden", "no column for the author")
    tab.assert_layout_fits("import-error")
    select_option("author", "Wer, genau", "no column for the text")
    select_option("text", "Gesagt", "<b>Café</b> um drei?")
    tab.assert_layout_fits("import")
    assert client.get_queue() == {}
    tab.find_element("#import-results .primary").click()
    tab.wait_for_text("#import-results", "2 new messages")
    assert client.service.scorer.load_conversations().corpus.authors == ["Zoë", "Jürgen"]
