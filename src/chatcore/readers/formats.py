"""The registry of file formats, which are recognized by content."""

import re
from collections.abc import Sequence
from dataclasses import replace

from chatcore.readers.columns import ColumnMatcher
from chatcore.readers.data_frames import PARQUET_MAGIC
from chatcore.readers.exports import discord, matrix, messenger, slack, telegram, whatsapp
from chatcore.readers.file_format import FileFormat, InputFile, RowIterator
from chatcore.readers.label_files import reject_pan12_diff
from chatcore.readers.messages import ReadResult
from chatcore.readers.options import ReadOptions
from chatcore.readers.research import chatcoder, pan_xml, panc_datapack
from chatcore.readers.sources import ZIP_MAGIC, Source
from chatcore.readers.tabular import delimited, json_documents, json_lines, parquet, workbooks

_OLE_MAGIC = b"\xd0\xcf\x11\xe0"
_COMMENTED_JSON = re.compile(r"(?:(?:/\*(?s:.*?)\*/|(?://|#|--)[^\r\n]*+)\s*+)++(?:\[\s*+)?\{")

# The first format that detects a file reads it, so specific formats precede general ones.
FORMATS: list[FileFormat] = [
    parquet.FORMAT,
    workbooks.FORMAT,
    pan_xml.FORMAT,
    chatcoder.FORMAT,
    json_lines.FORMAT,
    matrix.FORMAT,
    discord.FORMAT,
    messenger.FORMAT,
    telegram.FORMAT,
    slack.FORMAT,
    panc_datapack.FORMAT,
    json_documents.FORMAT,
    whatsapp.FORMAT,
    delimited.FORMAT,
]


def read_source(source: Source, options: ReadOptions) -> ReadResult:
    """Return the messages of one file."""
    reject_pan12_diff(source)
    file = InputFile(source, replace(options, partition=source.partition) if source.partition else options)
    return _detect_format(file, FORMATS).read(file)


def iter_rows(source: Source, columns: ColumnMatcher) -> RowIterator:
    """Yield the rows of a file in any tabular format, under a header that has `columns`."""
    file = InputFile(source, ReadOptions())
    iterate_rows = _detect_format(file, [format for format in FORMATS if format.iter_rows]).iter_rows
    assert iterate_rows is not None
    return iterate_rows(file, columns)


def _detect_format(file: InputFile, formats: Sequence[FileFormat]) -> FileFormat:
    if not file.raw_head.startswith((PARQUET_MAGIC, *ZIP_MAGIC)):
        _check_text(file)
    return next(format for format in formats if format.detect(file))


def _check_text(file: InputFile) -> None:
    """Raise InputError for content that no format reads, where the cause can be named."""
    build_error = file.source.build_error
    if file.raw_head.startswith(_OLE_MAGIC):
        raise build_error("this is an old or a password-protected workbook; save it as plain xlsx or CSV")
    # UTF-16 and UTF-32 are valid UTF-8 for as long as they hold ASCII. XML declares its encoding.
    if b"\0" in file.head[:4] and not file.start.startswith("<"):
        raise file.source.build_encoding_error(1)
    if _COMMENTED_JSON.match(file.start):
        raise build_error("this is a comment, which JSON does not allow; remove it", 1)
    if re.match(r'"?label"?[,;]"?chatname"?[,;]"?segment', file.start, re.I):
        raise build_error("PANC's CSV has lost the message boundaries; name datapack-PANC-*.json instead")


def find_metadata(sources: Sequence[Source]) -> set[str]:
    """Return the names of the `sources` that accompany an export and hold no messages."""
    return {
        source.name for format in FORMATS if format.find_metadata for source in format.find_metadata(sources)
    }
