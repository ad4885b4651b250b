"""Read a JSONL stream. An invalid line is reported, and the other lines are read."""

import codecs
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import IO

from chatcore.readers import limits
from chatcore.readers.columns import ColumnMatcher
from chatcore.readers.json_decoding import decode_records
from chatcore.readers.message_records import add_records
from chatcore.readers.messages import InvalidRowError, MessageBuffer
from chatcore.readers.options import ReadOptions
from chatcore.readers.tables import TableBuilder

ErrorCallback = Callable[[int, str], None]  # Takes a line number and an error message.
_READ_BYTES = 2**16  # The capacity of a pipe.
MIN_BATCH_BYTES, MAX_BATCH_BYTES = 2**12, 2**22  # The range of buffered input that forms one batch.
TARGET_BATCH_SECONDS = 2.0  # Bounds the delay between warnings during a backlog.


def read_stream(
    stream: IO[bytes], columns: ColumnMatcher, report_error: ErrorCallback, encoding: str | None = None
) -> Iterator[MessageBuffer]:
    """Yield batches of the available messages, and block only when there are none.

    `stream` must be unbuffered, so that a read returns the available bytes.
    """
    text_key: dict[str, str] = {}  # Once a text key has occurred, a message without it is empty.
    for numbered_lines in iter_line_groups(stream, report_error, encoding):
        yield from iter_message_batches(numbered_lines, columns, report_error, text_key)


def iter_line_groups(
    stream: IO[bytes], report_error: ErrorCallback, encoding: str | None
) -> Iterator[list[tuple[int, bytes]]]:
    """Yield the available non-blank lines in UTF-8, each with its line number."""
    line_number, remainder = 1, b""
    chunks = _iter_input(stream)
    if encoding is not None:
        ReadOptions(encoding=encoding)  # Validates the encoding's name.
        chunks = map(str.encode, codecs.iterdecode(chunks, encoding, "replace"))
    for data in chain(chunks, [b"\n"]):  # The line feed terminates the last line.
        *lines, remainder = (remainder + data).split(b"\n")
        remainder = remainder[
            : limits.MAX_LINE_BYTES + 1
        ]  # Enough to detect that the line exceeds the limit.
        numbered_lines = []
        for line in lines:
            if len(line) > limits.MAX_LINE_BYTES:
                report_error(
                    line_number, f"the line is longer than the limit of {limits.MAX_LINE_BYTES:,} bytes"
                )
            elif line := line.removeprefix(codecs.BOM_UTF8).strip():
                numbered_lines.append((line_number, line))
            line_number += 1
        yield numbered_lines


def iter_message_batches(
    numbered_lines: Sequence[tuple[int, bytes]],
    columns: ColumnMatcher,
    report_error: ErrorCallback,
    text_key: dict[str, str],
) -> Iterator[MessageBuffer]:
    """Yield the valid messages of `numbered_lines` in as few batches as possible."""
    batch = TableBuilder()
    for part in iter_valid_batches(numbered_lines, columns, report_error, text_key):
        # Either all messages of a batch have line numbers, or none has.
        if batch.text and bool(part.line) != bool(batch.line):
            yield batch
            batch = TableBuilder()
        if batch.text:
            batch.extend(
                list(part.conversation),
                list(part.author),
                part.text,
                part.time,
                part.line,
                id=part.id,
                recipient=part.recipient,
            )
        else:
            batch = part
    if batch.text:
        yield batch


def iter_valid_batches(
    numbered_lines: Sequence[tuple[int, bytes]],
    columns: ColumnMatcher,
    report_error: ErrorCallback,
    text_key: dict[str, str],
) -> Iterator[TableBuilder]:
    """Parse the lines as one batch or, if that fails, bisect them to isolate the invalid ones."""
    if not numbered_lines:
        return
    table = TableBuilder()
    table.columns |= text_key
    try:
        add_records(table, decode_records([line for _, line in numbered_lines]), columns)
    except InvalidRowError as error:
        if len(numbered_lines) == 1:
            report_error(numbered_lines[0][0], str(error))
        else:
            yield from iter_valid_batches(
                numbered_lines[: len(numbered_lines) // 2], columns, report_error, text_key
            )
            yield from iter_valid_batches(
                numbered_lines[len(numbered_lines) // 2 :], columns, report_error, text_key
            )
    else:
        if "text" in table.columns:
            text_key["text"] = table.columns["text"]
        yield table


def _iter_input(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield chunks of input. A thread reads ahead during scoring, so a busy stream gives large batches."""
    buffer, condition = bytearray(), threading.Condition()
    outcome: list[OSError | None] = []  # Filled when the stream ends.

    def fill_buffer() -> None:
        failure = None
        try:
            while data := stream.read(_READ_BYTES):
                with condition:
                    condition.wait_for(lambda: len(buffer) < MAX_BATCH_BYTES)
                    buffer.extend(data)
                    condition.notify()
        except OSError as error:
            failure = error
        finally:
            with condition:
                outcome.append(failure)
                condition.notify()

    threading.Thread(target=fill_buffer, daemon=True).start()
    batch_bytes = MIN_BATCH_BYTES
    while True:
        with condition:
            condition.wait_for(lambda: buffer or outcome)
            data = bytes(buffer[:batch_bytes])
            del buffer[:batch_bytes]
            condition.notify()
        if not data:
            break
        start_time = time.perf_counter()
        yield data
        elapsed_seconds = time.perf_counter() - start_time
        if len(data) == batch_bytes or elapsed_seconds > TARGET_BATCH_SECONDS:
            batch_bytes = max(
                MIN_BATCH_BYTES,
                min(
                    int(len(data) * TARGET_BATCH_SECONDS / max(elapsed_seconds, TARGET_BATCH_SECONDS / 8)),
                    MAX_BATCH_BYTES,
                ),
            )
    if outcome[0]:
        raise outcome[0]
