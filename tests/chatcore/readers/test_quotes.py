import random

import pytest

import groomwatch
from chatcore.readers import read_files
from chatcore.readers.quotes import QUOTE_WINDOW, QuoteFilter
from chatcore.readers.spooling import spool_files

EARLIER = ["Is the hall free on Friday?", "I have the keys. Bring two chairs", "which", "12", "明日は雨です"]


def filter_message(text, earlier=EARLIER):
    return QuoteFilter(earlier).filter_message(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("> <@ada:example.org> Is the hall free on Friday?\n\nYes", "Yes"),
        ("> * <@ada:example.org> Is the hall free on Friday?\n\nYes", "Yes"),
        ("> Ada: is the hall free on friday\nYes", "Yes"),
        (">Is the hall free on Friday?\nYes", "Yes"),
        ("&gt; Is the hall free on Friday?\nYes", "Yes"),
        ("Yes\n> Is the hall free on Friday?", "Yes"),
        ("> Is the hall free on Friday?", ""),
        ("> I have the keys.\n> Bring two chairs\nFine", "Fine"),
        ("> Bring two chairs\nFine", "Fine"),
        (">> Is the hall free on Friday?\nYes\n> I have the keys.\nGood", "Yes\nGood"),
        ("> <@ada:example.org> 12\n\nThat many?", "That many?"),
        ("> 12\nThat many?", "That many?"),
        ("> Is the hall\nYes", "Yes"),
        ("> <@ada:example.org> 12 That many?", "That many?"),
        ("> 明日は雨です\nはい", "はい"),
        ("> Is the hall free on Friday?\n> And the kitchen?\nYes", "> And the kitchen?\nYes"),
        ("> I have the keys.\nIs the hall free on Friday?", "Is the hall free on Friday?"),
    ],
)
def test_filter_message_drops_repeated_quote(text, expected):
    assert filter_message(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "> Is the kitchen free?",
        "> <@ada:example.org> Is the hall heated? No",
        "> which room is it?",
        "> <@ada:example.org> which room is it?\nThat one",
        "> Bring two chairs and a table",
        "Is the hall free on Friday?",
        "20 > 10 >_< >",
    ],
)
def test_filter_message_keeps_text_that_quotes_nothing(text):
    assert filter_message(text) == text


@pytest.mark.parametrize(("gap", "expected"), [(QUOTE_WINDOW - 1, "Yes"), (QUOTE_WINDOW, "> Tea? Yes")])
def test_filter_message_compares_only_within_window(gap, expected):
    assert filter_message("> Tea? Yes", ["Tea?", *["ok"] * gap]) == expected


def test_quote_filter_resumed_from_stored_texts_gives_same_result():
    rng, texts = random.Random(0), ["tea at four"]
    for _ in range(200):
        new_text = " ".join(rng.choices(["tea", "at", "four?", "five.", "ok"], k=rng.randint(1, 4)))
        texts.append(f"> {rng.choice(texts)[:60].strip()} {new_text}" if rng.random() < 0.4 else new_text)
    stored = []
    for text in texts:
        stored.append(QuoteFilter(stored).filter_message(text))
    assert stored == list(map(QuoteFilter().filter_message, texts))


@pytest.mark.parametrize(
    "content",
    [
        'room,sender,body\nr,ada,Tea at four?\nr,bo,"> Tea at four?\nYes"\n',
        "1/2/24, 13:00 - ada: Tea at four?\n1/2/24, 13:01 - bo: > Tea at four?\nYes\n",
        "room,line,sender,body\nr,2,bo,> Tea at four? Yes\nr,1,ada,Tea at four?\n",
    ],
)
def test_read_drops_repeated_quote_in_any_format(read_content, content):
    assert read_content(content).corpus.text == ["Tea at four?", "Yes"]


def test_read_drops_quote_of_message_in_earlier_file(write_file):
    paths = [
        write_file(f"room,sender,body\nr,ada,{text}\n", f"{n}.csv")
        for n, text in enumerate(["Tea?", "> Tea? Yes"])
    ]
    assert read_files(paths).corpus.text == ["Tea?", "Yes"]


def test_read_keeps_quote_of_other_conversation(read_content):
    assert read_content("room,sender,body\nr,ada,Tea?\ns,bo,> Tea? Yes\n").corpus.text == [
        "Tea?",
        "> Tea? Yes",
    ]


def test_read_list_of_dicts_drops_repeated_quote():
    records = [{"room": "r", "sender": "ada", "body": text} for text in ("Tea?", "> Tea?\nYes")]
    assert groomwatch.read(records).text == ["Tea?", "Yes"]


def test_spooled_partition_drops_repeated_quote(write_file):
    with spool_files([write_file("room,sender,body\nr,ada,Tea?\nr,bo,> Tea? Yes\n")], 10) as partitioned:
        assert [load_partition().corpus.text for load_partition in partitioned.partitions] == [
            ["Tea?", "Yes"]
        ]


def test_read_research_corpus_keeps_quotes(read_content):
    message = '<message line="{}"><author>a</author><text>{}</text></message>'
    body = message.format(1, "Tea?") + message.format(2, "&gt; Tea? Yes")
    result = read_content(f'<conversations><conversation id="c">{body}</conversation></conversations>')
    assert result.corpus.text == ["Tea?", "> Tea? Yes"]
