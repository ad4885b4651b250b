def test_scan_html_multiline_message_has_escaped_lines_and_breaks(cli, tmp_path):
    (tmp_path / "chats.csv").write_text(
        'conversation,author,text\nc,ada,"<b>the bus</b> was late\nare you alone"\nc,bo,no\n'
        "c,ada,keep this a secret\nc,ada,can we meet for coffee\nc,ada,send me a picture of you\n"
    )
    cli("scan", tmp_path / "chats.csv", "--show-text", "-o", tmp_path / "queue.html")
    assert "&lt;b&gt;the bus&lt;/b&gt; was late<br>are you alone" in (tmp_path / "queue.html").read_text()
