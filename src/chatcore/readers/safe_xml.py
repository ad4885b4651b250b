"""Expat, configured to define no entities, fetch nothing, and use bounded memory."""

import html
import re
from xml.parsers import expat

from chatcore.errors import InputError
from chatcore.readers import limits
from chatcore.readers.sources import Source

_REFERENCE = re.compile(r"&(?:#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z][A-Za-z0-9]{1,31});")
_TRUNCATION_ERRORS = {
    expat.errors.XML_ERROR_NO_ELEMENTS,
    expat.errors.XML_ERROR_UNCLOSED_TOKEN,
    expat.errors.XML_ERROR_PARTIAL_CHAR,
    expat.errors.XML_ERROR_UNCLOSED_CDATA_SECTION,
}


def unescape_html(text: str) -> str:
    """Undo a second level of escaping, as PANC does, because the corpora's chat was already HTML."""
    return _REFERENCE.sub(lambda match: html.unescape(match[0]), text) if "&" in text else text


class XmlReader:
    """A streaming parser. Subclasses override `start_element` and `end_element`, and call `take_text`."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.path: list[str] = []  # The open elements.
        self.is_utf8 = True
        self.fed_byte_count = 0
        self.bypassed_line_count = 0  # Lines that a subclass read without the parser.
        self._last_tag_offset = 0
        self._text_fragments: list[str] = []
        self.parser = parser = expat.ParserCreate("utf-8" if source.needs_transcoding else None)
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._handle_start, self._handle_end
        parser.CharacterDataHandler = self._text_fragments.append
        parser.StartDoctypeDeclHandler, parser.XmlDeclHandler = self._handle_doctype, self._handle_declaration

    def start_element(self, tag: str, attributes: dict[str, str]) -> None:
        """Handle a start tag. `path` already ends with `tag`."""

    def end_element(self, tag: str) -> None:
        """Handle an end tag. `path` still ends with `tag`."""

    def take_text(self) -> str:
        text = "".join(self._text_fragments)
        self._text_fragments.clear()
        return text

    @property
    def line_number(self) -> int:
        return self.parser.CurrentLineNumber + self.bypassed_line_count

    def build_error(self, cause: str) -> InputError:
        return self.source.build_error(cause, self.line_number)

    def feed(self, data: bytes, last: bool = False) -> None:
        try:
            self.parser.Parse(data, last)
        except expat.ExpatError as error:
            cause = expat.errors.messages[error.code]
            truncated_message = "the XML stops before its end, so the file is truncated"
            raise self.build_error(
                truncated_message if cause in _TRUNCATION_ERRORS else f"the XML is damaged: {cause}"
            ) from None
        except InputError:
            raise
        except LookupError, ValueError:  # pyexpat raises these for an unsupported encoding.
            raise self.build_error("the XML's encoding cannot be read; save the file as UTF-8") from None
        self.fed_byte_count += len(data)
        if self.fed_byte_count - self._last_tag_offset > limits.MAX_LINE_BYTES:
            raise self.build_error(
                f"a text or tag is longer than the limit of {limits.MAX_LINE_BYTES:,} bytes"
            )

    def _handle_start(self, tag: str, attributes: dict[str, str]) -> None:
        self._last_tag_offset = self.fed_byte_count
        self.path.append(tag.lower())
        if len(self.path) > limits.MAX_XML_DEPTH:
            raise self.build_error(f"elements are nested deeper than the limit of {limits.MAX_XML_DEPTH}")
        self.start_element(self.path[-1], attributes)

    def _handle_end(self, tag: str) -> None:
        self.end_element(self.path[-1])
        self.path.pop()

    def _handle_declaration(self, version: str, encoding: str | None, standalone: int) -> None:
        self.is_utf8 = self.source.needs_transcoding or (encoding or "utf-8").lower() == "utf-8"

    def _handle_doctype(
        self, name: str, system: str | None, public: str | None, has_internal_subset: bool
    ) -> None:
        if system or public or has_internal_subset:
            raise self.build_error(
                "the XML has a DTD, which is never read, nor its entities expanded; remove it"
            )
