import gzip
import random
from xml.etree import ElementTree

import pytest

from chatcore.errors import InputError
from chatcore.readers import limits, sources
from chatcore.readers.research import pan_xml
from chatcore.readers.safe_xml import unescape_html

XML = """<?xml version="1.0" encoding="UTF-8"?>
<conversations>
  <conversation id="007">
    <message line="1">
      <author> ada </author>
      <time>09:15</time>
      <text>Café at ten? ☕</text>
    </message>
    <message line="2">
      <author>bo</author>
      <time>09:16</time>
      <text></text>
    </message>
    <message line="3">
      <author>bo</author>
      <time>09:17</time>
      <text>it&amp;apos;s <email/> for the &lt;email/&gt;   agenda &amp;amp;#8212; x?a&amp;copy=1</text>
    </message>
  </conversation>
  <conversation id="b">
    <message line="1">
      <author>cy</author>
      <time>10:00</time>
      <text>NA</text>
    </message>
  </conversation>
</conversations>
"""
EXPECTED_ROWS = [
    ("007", 1, "ada", "Café at ten? ☕"),
    ("007", 2, "bo", ""),
    ("007", 3, "bo", "it's for the <email/> agenda &#8212; x?a&copy=1"),
    ("b", 1, "cy", "NA"),
]


@pytest.mark.parametrize(
    "content",
    [
        XML,
        "\ufeff" + XML.replace("\n", "\r\n"),
        gzip.compress(XML.encode(), mtime=0),
        XML.replace("UTF-8", "UTF-16").encode("utf-16"),
        XML.replace("UTF-8", "ISO-8859-1").encode("latin-1", "xmlcharrefreplace"),
        XML.replace("author>", "Author>").replace('"', "'"),
        XML.replace("<conversations>", "<!DOCTYPE conversations><conversations>"),
        XML.replace("Café", "Cafe\u0301"),
    ],
)
def test_read_xml_in_any_encoding_returns_same_rows(read_content, list_rows, content):
    result = read_content(content)
    assert list_rows(result) == EXPECTED_ROWS
    assert list(result.corpus.time) == ["09:15", "09:16", "09:17", "10:00"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (XML[:-40], "line 25: the XML stops before its end"),
        (gzip.compress(XML.encode(), mtime=0)[:-20], "truncated or damaged"),
        (XML.replace("<author>cy</author>", ""), "line 25: the author is missing"),
        (XML.replace('line="3"', 'line="x"'), "line 18: the line number is not a whole number"),
        (XML.replace('line="3"', 'line="2"'), "conversation 007 has two messages numbered 2"),
        (XML.replace(' line="3"', ""), "some messages have a line number"),
        (XML.replace("NA", "fish & chips"), "line 24: the XML is damaged"),
        (XML.replace("NA", "&secret;"), "undefined entity"),
        (XML.replace("<text>NA</text>", "NA"), "text outside"),
        (XML.replace("UTF-8", "no-such"), "encoding"),
        (XML.replace("NA", "<b>" * 70), "nested deeper than the limit of 64"),
        (XML.replace("NA", "x" * (limits.MAX_MESSAGE_CHARACTERS + 1)), "longer than the limit of 1,000,000"),
        ("<conversations/>", "no messages"),
    ],
    ids=lambda value: value if len(value) < 60 else "",
)
def test_read_invalid_xml_reports_cause(read_error_message, content, cause):
    assert cause in read_error_message(content)


@pytest.mark.parametrize("dtd", ['[<!ENTITY e "boo">]', '[<!ENTITY e SYSTEM "{}">]', 'SYSTEM "{}"'])
def test_read_xml_with_dtd_is_refused(read_error_message, write_file, dtd):
    doctype = f"<!DOCTYPE conversations {dtd.format(write_file('boo', 'other.txt').as_uri())}>"
    assert "DTD" in read_error_message(
        XML.replace("<conversations>", doctype + "<conversations>").replace("NA", "&e;")
    )


def test_read_xml_with_unterminated_comment_stops_at_limit(read_error_message, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LINE_BYTES", 200_000)
    assert "longer than the limit" in read_error_message("<conversations><!--" + "x" * 400_000)


def test_read_xml_with_unknown_element_counts_it_as_skipped(read_content):
    assert read_content(XML.replace("<text>NA", "<mood>fine</mood><text>NA")).skipped.total() == 1


TEXT_FRAGMENTS = [
    "tea",
    " ",
    "é",
    "😀",
    "&amp;",
    "&lt;",
    "&#233;",
    "&amp;amp;",
    "\r\n",
    "\t",
    ">",
    "]",
    '"',
    "_",
]
DECOY = '</message><message line="9"><author>x</author><text>decoy</text></message>'
UNUSUAL_MARKUP = ["<email/>", f"<![CDATA[{DECOY}]]>", f"<!--{DECOY * 9}-->", f"<?pi {DECOY * 9}?>"]
MALFORMED_MARKUP = ["&", "<", "]]>", "\x01", "\uffff", "&#0;", "&nbsp;", "\udcff"]


def generate_xml(rng):
    fragments = (
        TEXT_FRAGMENTS * 12
        + UNUSUAL_MARKUP * rng.randrange(2)
        + rng.sample(MALFORMED_MARKUP, rng.randrange(2))
    )
    separator = rng.choice(["", "\n", "\r\n  "])
    parts = [rng.choice(["", "\ufeff"]), "<conversations>"]
    for conversation in range(rng.randint(1, 4)):
        parts.append(f'<conversation id="c{conversation}{rng.choice(["", "", "&amp;", "é", chr(9) + "x"])}">')
        for line in range(1, rng.randint(2, 7)):
            text = "".join(rng.choices(fragments, k=rng.randrange(5)))
            parts += [
                f'<message line="{line}">',
                f"<author>{rng.choice(['a', 'b ', 'é'] * 5 + ['&#99;'])}</author>",
            ]
            parts += [rng.choice(["<time> 1:00</time>"] * 9 + ["", "<time/>"])]
            parts += [f"<text>{text}</text>" if text else "<text />", "</message>"]
            parts += rng.choices(["", *UNUSUAL_MARKUP[2:]], [30, 1, 1])
        parts.append("</conversation>")
    return (parts[0] + separator.join([*parts[1:], "</conversations>"])).encode(errors="surrogateescape")


def join_lines(text):
    return "\n".join(" ".join(line.split()) for line in text.splitlines() if line.strip())


def parse_with_elementtree(content):
    return [
        (
            " ".join(conversation.get("id").split()),
            int(message.get("line")),
            message.findtext("author").strip(),
            join_lines(unescape_html("".join(message.find("text").itertext()))),
        )
        for conversation in ElementTree.fromstring(content)
        for message in conversation
    ]


def test_read_random_xml_matches_elementtree(read_content, list_rows, monkeypatch):
    rng, fast_path_results, error_count = random.Random(0), [], 0
    try_fast_path = pan_xml._PanXmlReader.try_fast_path

    def record_fast_path(reader, span):
        fast_path_results.append(try_fast_path(reader, span))
        return fast_path_results[-1]

    monkeypatch.setattr(pan_xml._PanXmlReader, "try_fast_path", record_fast_path)
    for _ in range(600):
        content, chunk_bytes = generate_xml(rng), rng.choice([40, 130, 500, 10_000])
        monkeypatch.setattr(sources, "CHUNK_BYTES", chunk_bytes)
        monkeypatch.setattr(pan_xml, "CHUNK_BYTES", chunk_bytes)
        try:
            expected = parse_with_elementtree(content)
        except ElementTree.ParseError as error:
            error_count += 1
            with pytest.raises(InputError, match=f"line {error.position[0]}: the XML is damaged"):
                read_content(content)
        else:
            assert list_rows(read_content(content)) == expected
    assert error_count > 20
    assert fast_path_results.count(True) > 500
    assert fast_path_results.count(False) > 500
