"""A run's flagged lines, as PAN's submission XML."""

import re
from itertools import groupby
from pathlib import Path
from xml.sax.saxutils import escape, quoteattr

from chatcore.corpus.corpus import Corpus
from chatcore.errors import InputError
from chatcore.evaluation.runs import RunData

PAN_XML_FILE = "lines.xml"
_INVALID_XML_CHARACTERS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def write_pan_xml(directory: Path, run: RunData, corpus: Corpus) -> None:
    """Write the flagged lines in the corpus's XML format, for PAN's problem 2. The file holds chat text."""
    if run.lines is None:
        raise InputError("PAN's submission XML lists flagged lines, which need --task authors or both.")
    conversation_ids, lines = corpus.conversations, run.lines
    keys = zip(corpus.conversation.tolist(), corpus.line.tolist(), strict=True)
    flagged = [
        row
        for row, (conversation_index, line) in enumerate(keys)
        if (conversation_ids[conversation_index], line) in lines
    ]
    markup = ['<?xml version="1.0" encoding="UTF-8"?>', "<conversations>"]
    for conversation_index, rows in groupby(flagged, corpus.conversation.__getitem__):
        markup.append(f"  <conversation id={quoteattr(conversation_ids[conversation_index])}>")
        for row in rows:
            markup += [
                f'    <message line="{corpus.line[row]}">',
                f"      <author>{escape(corpus.authors[corpus.author[row]])}</author>",
                f"      <time>{escape(corpus.time[row]) if corpus.time else ''}</time>",
                f"      <text>{escape(corpus.text[row])}</text>",
                "    </message>",
            ]
        markup.append("  </conversation>")
    markup.append("</conversations>\n")
    (directory / PAN_XML_FILE).write_text(
        _INVALID_XML_CHARACTERS.sub("\ufffd", "\n".join(markup)), encoding="utf-8"
    )
