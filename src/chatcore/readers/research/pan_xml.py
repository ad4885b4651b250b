"""PAN12's XML: `conversations/conversation[@id]/message[@line]/{author,time,text}`.

Expat costs a dozen Python calls per message. A span of messages in PAN12's exact layout is therefore split by
one regular expression, and expat parses every span that deviates from that layout.
"""

import re
from collections.abc import Iterator
from itertools import compress, pairwise
from xml.etree import ElementTree

import numpy as np

from chatcore.corpus.corpus import Origin
from chatcore.readers.file_format import FileFormat, InputFile
from chatcore.readers.messages import InvalidRowError, MessageBuffer, ReadResult
from chatcore.readers.safe_xml import XmlReader, unescape_html
from chatcore.readers.sources import CHUNK_BYTES, Source

_FIELDS = ("author", "time", "text")
_MESSAGE_END_TAG = b"</message>"
_PLAIN_MESSAGE = re.compile(
    r"""
    _ (?: </conversation> _ <conversation\ id="([^"<&\t\r\n]++)"> _ )?+
    <message\ line="([0-9]++)"> _
        <author>([^<]*+)</author> _
        (?: <time>([^<]*+)</time> _ )?+
        <text (?: >([^<]*+)</text> | \ ?/> ) _
    </message>
    | (?s:(.+))  # anything else, and all that follows it
    """.replace("_", r"[\ \t\r\n]*+"),
    re.VERBOSE,
)


def is_pan_xml(file: InputFile) -> bool:
    return file.start.startswith("<") and bool(re.search(r"<conversations?[\s>/]", file.start, re.I))


def read_pan_xml(source: Source) -> ReadResult:
    reader = _PanXmlReader(source)
    for span in _iter_spans(source):
        if not (reader.is_between_messages() and reader.try_fast_path(span)):
            reader.feed(span)
    reader.feed(b"", last=True)
    return reader.messages.finish(source, "PAN12 XML", _detect_origin(source))


def _detect_origin(source: Source) -> Origin:
    if not source.filename.startswith("pan12-sexual-predator-identification-"):
        return ""
    return "pan12-train" if "training" in source.filename else "pan12-test"


def _iter_spans(source: Source) -> Iterator[bytes]:
    """Yield the file in spans that end with a message where possible. The first has one message."""
    buffer, find = b"", bytes.find
    for chunk in source.iter_chunks():
        buffer += chunk
        if (offset := find(buffer, _MESSAGE_END_TAG)) >= 0:
            yield buffer[: offset + len(_MESSAGE_END_TAG)]
            buffer, find = buffer[offset + len(_MESSAGE_END_TAG) :], bytes.rfind
        elif len(buffer) > CHUNK_BYTES:
            yield buffer
            buffer = b""
    if (offset := buffer.rfind(_MESSAGE_END_TAG)) >= 0:
        yield buffer[: offset + len(_MESSAGE_END_TAG)]
        buffer = buffer[offset + len(_MESSAGE_END_TAG) :]
    yield buffer


def _resolve_references(texts: list[str]) -> None:
    """Resolve entity and character references in place, with an XML parser."""
    rows = [row for row, text in enumerate(texts) if "&" in text]
    document = "".join(["<a>", *(f"<b>{texts[row]}</b>" for row in rows), "</a>"])
    for row, element in zip(rows, ElementTree.fromstring(document), strict=True):
        texts[row] = unescape_html(element.text or "")


class _PanXmlReader(XmlReader):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.messages = MessageBuffer()
        self.conversation = ""
        self.line: str | None = None
        self.fields: dict[str, str] = {}
        # The file's line number, then the message's fields.
        self.pending_rows: list[tuple[int, str | None, str, str, str, str]] = []
        self.message_end = -1  # The byte offset after the last `</message>` that expat parsed.

    def start_element(self, tag: str, attributes: dict[str, str]) -> None:
        depth = len(self.path)
        if depth > 4:
            return  # Such as <email/> within a text, which continues after it.
        self._consume_whitespace()
        lowercase_attributes = attributes and {key.lower(): value for key, value in attributes.items()}
        if (depth, tag) == (2, "conversation"):
            self.conversation = lowercase_attributes.get("id", "")
        elif (depth, tag) == (3, "message"):
            self.line, self.fields = lowercase_attributes.get("line"), {}
        elif depth in (2, 3):
            raise self.build_error(f"<{tag}> stands where PAN12's format has <conversation> or <message>")
        elif depth == 4 and (tag not in _FIELDS or tag in self.fields):
            self.messages.skipped[f"<{tag}> element beside a message's author, time and text"] += 1

    def end_element(self, tag: str) -> None:
        depth = len(self.path)
        if depth == 4:
            self.fields.setdefault(tag, self.take_text())
        elif depth < 4:
            self._consume_whitespace()
        if depth == 3:
            field = self.fields.get
            content = field("author", ""), unescape_html(field("text", "")), field("time", "").strip()
            self.pending_rows.append((self.line_number, self.line, self.conversation, *content))
            self.message_end = self.parser.CurrentByteIndex + len(_MESSAGE_END_TAG)

    def feed(self, data: bytes, last: bool = False) -> None:
        super().feed(data, last)
        if self.pending_rows:
            file_lines, lines, conversation, author, text, time = zip(*self.pending_rows, strict=True)
            self.pending_rows.clear()
            try:
                self.messages.extend(conversation, author, text, time, [n for n in lines if n is not None])
            except InvalidRowError as error:
                raise self.source.build_error(str(error), file_lines[error.row]) from None

    def _consume_whitespace(self) -> None:
        if self.take_text().strip():
            raise self.build_error("there is text outside <author>, <time> and <text>")

    def is_between_messages(self) -> bool:
        """Return whether the last bytes fed were a `</message>` tag, and not part of a comment or CDATA."""
        return self.is_utf8 and self.message_end == self.fed_byte_count

    def try_fast_path(self, span: bytes) -> bool:
        """Read `span` if it is well-formed and in PAN12's exact layout. Otherwise return False."""
        octets = np.frombuffer(span, np.uint8)
        tabs, line_feeds, carriage_returns = (np.count_nonzero(octets == space) for space in b"\t\n\r")
        try:
            markup = span.decode()
            if np.count_nonzero(
                octets < 32
            ) > tabs + line_feeds + carriage_returns or _has_forbidden_sequence(markup):
                return False
            parts = _PLAIN_MESSAGE.split(markup)
            ids, line, author, time, text, unmatched = (parts[group::7] for group in range(1, 7))
            if not ids or unmatched[-1]:
                return False
            conversation = [self.conversation] * len(ids)
            for start, end in pairwise([*compress(range(len(ids)), ids), len(ids)]):
                conversation[start:end] = [ids[start]] * (end - start)
            if not all(text):
                text = [value or "" for value in text]
            time = list(map(str.strip, time)) if all(time) else [(value or "").strip() for value in time]
            if "&" in markup:
                if "&" in "".join(time) or "&" in "".join(author):
                    return False
                _resolve_references(text)
            self.messages.extend(conversation, author, text, time, line)
        except UnicodeDecodeError, ElementTree.ParseError, InvalidRowError:
            return False  # Expat reports the error and its location.
        self.conversation = conversation[-1]
        self.bypassed_line_count += int(line_feeds or carriage_returns)
        return True


def _has_forbidden_sequence(markup: str) -> bool:
    return "\ufffe" in markup or "\uffff" in markup or ("]" in markup and "]]>" in markup)


FORMAT = FileFormat(is_pan_xml, lambda file: read_pan_xml(file.source))
