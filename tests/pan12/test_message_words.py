from pan12.tuned.message_words import MessageWords


def test_message_words_chat_text_gives_expected_tokens():
    tokens = MessageWords.from_texts(["Note:please DON’T wait... 2nite :-P https://example.org/a.b"]).tokens
    assert " ".join(tokens[0]) == "note : please don't wait ... 2 nite :-p https://example.org/a.b"


def test_message_words_added_sentences_keep_buckets_of_span():
    words = MessageWords.from_texts(["the train is late.", "Hello there! The train is late. See you soon"])
    assert words.span_offsets.tolist() == [0, 1, 4]
    rows, offsets = words.span_buckets.items.tolist(), words.span_buckets.offsets
    assert rows[offsets[0] : offsets[1]] == rows[offsets[2] : offsets[3]]
