import random
import re

import pytest

TIMESTAMP_FORMATS = [
    "{}/01/19, 11:23 - ",
    "[01/{}/19, 11:23:05] ",
    "\u200e[{}.01.2019, 1:23:05\u202fPM] ",
    "2019/01/{}, 11:23 - ",
    "2019-01-{} 11.23 - ",
    "1/{}/2019, 1:23\u00a0p.\u00a0m. - ",
    "1/{}/19, 1:23 am - ",
    "{}.1.2019 klo 13.23 - ",
    "{}.01.19 г., 13:23 ч. - ",
    "2019-01-{}, 13 h 23 - ",
    "2019. 1. {}. 오후 1:23 - ",
    "[2019/1/{} 下午1:23:05] ",
    "[2019年1月{}日 13:23:05] ",
    "{}/1/19, 1:23 अपराह्न - ",
    "{}/01/2019 1:23 da tarde – ",
    "{}.01.19, 1:23 nachm. - ",
    "\u200f۱۳۹۷/۱/{}،\u200f ۱۳:۲۳ - ",
    "[{}/1/62 13:23:05 น.] ",
    "13:23, {}/01/2019 - ",
    "[1:23 PM, 1/{}/2019] ",
    "{} Jan 2019, 13:23 - ",
    "Jan {}, 2019, 1:23 PM - ",
    "{}/1/19, 1:23:05 PM: ",
    "{}. 1. 2019. 1:23:05 p. m. ",
]


def make_export(timestamp=TIMESTAMP_FORMATS[0]):
    entries = [
        (20, 'Ada changed the subject to "Lunch: Friday"'),
        (20, "Ada: Menu: soup\n\nand bread"),
        (2, "\u202a+1 555 0100\u202c: \u200eSee you at 12:30 🙂"),
        (3, "Bo left"),
        (3, "Ada: "),
    ]
    return "".join(timestamp.format(day) + suffix + "\r\n" for day, suffix in entries)


@pytest.mark.parametrize("timestamp", TIMESTAMP_FORMATS)
def test_read_whatsapp_in_any_locale_keeps_file_order(read_content, list_rows, timestamp):
    result = read_content("\ufeff" + make_export(timestamp), "Lunch.txt")
    assert list_rows(result) == [
        ("Lunch", 1, "Ada", "Menu: soup\nand bread"),
        ("Lunch", 2, "+1 555 0100", "See you at 12:30 🙂"),
        ("Lunch", 3, "Ada", ""),
    ]
    assert result.skipped == {"system line, with no author": 2}


def test_read_whatsapp_message_past_limit_is_refused(read_error_message):
    assert "line 7: the message is longer" in read_error_message(make_export() + ("x" * 999 + "\n") * 1001)


def list_messages(result):
    corpus = result.corpus
    return [(corpus.authors[a], text) for a, text in zip(corpus.author, corpus.text, strict=True)]


@pytest.mark.parametrize(
    "pasted",
    [
        "03.05.2024 10:00 - Venue: the hall",  # A different timestamp layout.
        "02/05/2024 09:01 - Venue: the hall",
        "02/05/2024, 09:15 - Rehearsal",
        "[02/05/2024, 08:00] Bo: quoted",
        "09/05/2024, 10:01 - Rehearsal",  # Later than the next message.
        "02/05/2024, 18:01 - Rehearsal",
        "01/04/2024, 10:01 - Rehearsal",
        "02/05/2024, 09:01 - rehearsal",
        "02/05/2024, 09:01 - Rehearsal\nand tea",
    ],
)
def test_read_whatsapp_pasted_timestamp_stays_in_message(read_content, pasted):
    result = read_content(f"02/05/2024, 09:00 - Ada: Plan\n{pasted}\n02/05/2024, 09:20 - Bo: Fine\n")
    assert list_messages(result) == [("Ada", f"Plan\n{pasted}"), ("Bo", "Fine")]
    assert not result.skipped


@pytest.mark.parametrize(
    "timestamps",
    [
        ("1/2/24, 11:58 AM", "1/2/24, 12:30 PM", "1/2/24, 1:05 PM"),
        ("12/31/23, 9:00 PM", "1/1/24, 9:00 AM", "1/2/24, 8:00 AM"),
        ("31/1/24, 21:00", "1/2/24, 09:00", "2/2/24, 08:00"),
    ],
)
def test_read_whatsapp_notice_in_time_order_is_skipped(read_content, timestamps):
    result = read_content(
        "{} - Ada: Hi\n{} - Cy joined at 12:30, see https://a.example\n{} - Bo: Hi".format(*timestamps)
    )
    assert (list_messages(result), result.skipped.total()) == ([("Ada", "Hi"), ("Bo", "Hi")], 1)


def test_read_whatsapp_line_with_several_colons_finds_author(read_content):
    lines = ["Bo:list: jam", "Bo:tea", "Ada :): hi", "Cy : salut", "Di：你好", "Work:Ed: a", "Work:Ed: b"]
    assert list_messages(read_content("".join(f"[1/2/24 09:00:00] {line}\n" for line in lines))) == [
        *[("Bo", "list: jam"), ("Bo", "tea"), ("Ada :)", "hi"), ("Cy", "salut"), ("Di", "你好")],
        *[("Work:Ed", "a"), ("Work:Ed", "b")],
    ]


def test_read_iphone_export_skips_notices_and_keeps_other_marked_text(read_content):
    lines = [
        "[S] Bo: ^Nachrichten und Anrufe sind Ende-zu-Ende-verschlüsselt.",
        "[S] Chor: ^Du hast den Gruppennamen zu „Chor: Alt“ geändert.",
        "[S] Bo: ^Ada hat Bo hinzugefügt.",
        "[S] Ada: Hallo Bo",
        "[S] Bo: Hallo",
        "^[S] Cy: ^Bild weggelassen",
        "[S] Di: ^Standort: https://a.example",
        "[S] Bo: ^UMFRAGE\nAda singt",
        "[S] Bo: ^bis später",
    ]
    result = read_content("\r\n".join(lines).replace("[S]", "[01.02.24, 09:00:00]").replace("^", "\u200e"))
    assert [author for author, _ in list_messages(result)] == ["Ada", "Bo", "Cy", "Di", "Bo", "Bo"]
    assert result.skipped.total() == 3


@pytest.mark.parametrize(
    ("ending", "is_kept"),
    [
        ("<This message was edited>", False),
        ("\nTea \u200e<Diese Nachricht wurde bearbeitet.>", False),
        ("<Se editó este mensaje.>", False),
        ("<Сообщение изменено>", False),
        ("<这条消息已经过编辑>", False),
        ("<Media omitted>", True),
        ("<edited by me>", True),
    ],
)
def test_read_whatsapp_removes_only_edit_markers(read_content, ending, is_kept):
    (text,) = read_content(f"1/2/24, 09:00 - Ada: Tea {ending}").corpus.text
    assert text.startswith("Tea")
    assert ("<" in text) == is_kept


def test_read_table_with_leading_time_column_is_not_whatsapp(read_content):
    for delimiter in ",\t":
        table = "time,chat,user,text\n2024-05-01 09:00,c,ada,Note: tea - or coffee\n"
        assert list_messages(read_content(table.replace(",", delimiter))) == [
            ("ada", "Note: tea - or coffee")
        ]


def test_read_random_whatsapp_export_returns_or_counts_every_line(read_content):
    rng = random.Random(0)
    suffixes = ["Ada: {}", "Bo:{}", "Club: \u200e{}", "Bo: \u200eBo {}", "Bo left {}", "{}", 'A "b: {}"']
    for _ in range(300):
        export_format, lines = rng.choice(TIMESTAMP_FORMATS), []
        for number in range(rng.randint(1, 14)):
            timestamp = rng.choice([export_format] * 5 + ["", "", rng.choice(TIMESTAMP_FORMATS)]).format(
                rng.randint(1, 28)
            )
            lines += [timestamp + rng.choice(suffixes).format(f"w{number}w"), *[""] * rng.randrange(2)]
        opening = ["Title w99w"] * rng.randrange(2) + [export_format.format(1) + "Ada: w98w"]
        content = "\n".join(opening + lines)
        result = read_content(content)
        kept_words = re.findall(r"w\d+w", " ".join(result.corpus.text))
        assert len(set(kept_words)) == len(kept_words)
        assert len(kept_words) + result.skipped.total() == len(re.findall(r"w\d+w", content))
