"""Byte sources: a file, a gzip or zstd file, or a member of a directory or a zip."""

import codecs
import errno
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path, PurePath
from typing import IO, Any, cast
from urllib.parse import unquote

from isal import igzip, isal_zlib

from chatcore.errors import InputError
from chatcore.progress import create_progress_bar
from chatcore.readers import limits

CHUNK_BYTES = 2**16
ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": igzip.open, b"\x28\xb5\x2f\xfd": zstd.open}
_COMPRESSED_SUFFIX = re.compile(r"\.(?:gz|zstd?)$", re.IGNORECASE)
_UNSUPPORTED_ZIP_MESSAGE = "the zip is encrypted or uses an unsupported compression method; extract it first"
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# The remainder of an emoji in a message that was truncated by bytes or by UTF-16 units.
_TRUNCATED_EMOJI = re.compile(rb"\xf0\x9f[\x80-\xbf]?+(?![\x80-\xbf])|\xed[\xa0-\xbf][\x80-\xbf]")
_CORRUPTION_ERRORS: tuple[type[Exception], ...] = (
    EOFError,
    OSError,
    ValueError,
    NotImplementedError,
    zipfile.BadZipFile,
    zlib.error,
    zstd.ZstdError,
    cast(type[Exception], isal_zlib.error),  # Its type stubs declare an instance.
)


def decode_utf8(data: bytes) -> str:
    """Decode UTF-8. A truncated emoji becomes U+FFFD. Other errors suggest another encoding, and raise."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return _TRUNCATED_EMOJI.sub("\ufffd".encode(), data).decode()


@dataclass(frozen=True)
class Source:
    """A named input that can be opened repeatedly."""

    name: str  # The path in the user's spelling.
    open: Callable[[], AbstractContextManager[IO[bytes]]]
    size: int = 0  # The uncompressed size of a zip member.
    path: Path | None = None  # Set for a regular file.
    encoding: str | None = None  # None if `--encoding` does not apply, as for a list of ids.
    compressed_size: int | None = None  # Set for a zip member.

    @classmethod
    def from_name(cls, name: str) -> Source:
        """Return an empty source that names in-memory data in error messages."""
        return cls(name, io.BytesIO)

    @classmethod
    def from_path(cls, path: Path) -> Source:
        if path.is_file():
            return cls(str(path), lambda: path.open("rb"), path=path)
        try:
            return cls(str(path), partial(io.BytesIO, path.read_bytes()))  # A pipe can be read only once.
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError) as error:
            raise InputError(f"{path}: {error.strerror}.") from None

    @property
    def filename(self) -> str:
        """The base name, in lower case and without `.gz` or `.zst`."""
        return _COMPRESSED_SUFFIX.sub("", PurePath(self.name).name.lower())

    @property
    def stem(self) -> str:
        """The default id for a conversation that the file does not name."""
        return PurePath(_COMPRESSED_SUFFIX.sub("", self.name)).stem.encode(errors="replace").decode()

    @property
    def partition(self) -> dict[str, str]:
        """The columns that Hive-style `key=value` directories in the file's path give to its rows."""
        pairs = (part.split("=", 1) for part in PurePath(self.name).parent.parts if "=" in part)
        return {unquote(key): "" if value == _NULL_PARTITION else unquote(value) for key, value in pairs}

    def build_error(self, cause: str, line: int | None = None) -> InputError:
        """Return an InputError that gives the source's name, `line` and `cause`."""
        return InputError(f"{self.name}{f', line {line}' if line else ''}: {cause}.")

    def iter_chunks(self) -> Iterator[bytes]:
        """Yield the decompressed content, transcoded to UTF-8."""
        if self.encoding is None or not self.needs_transcoding:
            yield from self.iter_raw_chunks()
            return
        try:
            yield from map(str.encode, codecs.iterdecode(self.iter_raw_chunks(), self.encoding))
        except UnicodeError:
            raise self.build_error(
                f"this is not {self.encoding} text; name its encoding with --encoding"
            ) from None

    @property
    def needs_transcoding(self) -> bool:
        return codecs.lookup(self.encoding or "utf-8").name != "utf-8"

    def iter_raw_chunks(self) -> Iterator[bytes]:
        """Yield the decompressed content."""
        with (
            self._translate_corruption_errors(),
            self.open() as raw,
            create_progress_bar("Reading", unit="MB") as bar,
        ):
            size = 0
            for chunk in self._decompress_chunks(raw):
                size += len(chunk)
                bar.update(size // 10**6 - bar.n)
                yield chunk

    def _decompress_chunks(self, raw: IO[bytes]) -> Iterator[bytes]:
        """Yield chunks. Each read's output is buffered, so that a bomb is rejected before it is parsed."""
        size, open_compressed = 0, _find_decompressor(raw)
        if open_compressed is None:
            yield from iter(partial(raw.read, CHUNK_BYTES), b"")
            return
        with open_compressed(raw) as file:
            for compressed_size, chunks in groupby(
                iter(partial(file.read, CHUNK_BYTES), b""), lambda _: raw.tell()
            ):
                pending_chunks = []
                for chunk in chunks:
                    self._check_expanded_size(size := size + len(chunk), compressed_size)
                    pending_chunks.append(chunk)
                yield from pending_chunks

    def open_seekable(self) -> AbstractContextManager[IO[bytes]]:
        """Open for random access. Compressed content is loaded into memory, because seeking in it is slow."""
        if self.path:
            with self.open() as raw:
                if _find_decompressor(raw) is None:
                    return self.open()
        return io.BytesIO(b"".join(self.iter_raw_chunks()))

    def get_stored_size(self) -> int:
        """Return the bytes that the file takes on disk or in its zip."""
        if self.compressed_size is not None:
            return self.compressed_size
        with self.open() as raw:
            return raw.seek(0, io.SEEK_END)

    def check_decoded_size(self, decoded_size: int, stored_size: int) -> None:
        """Apply the expansion limit to a format with its own compression, such as Parquet."""
        if decoded_size > limits.compute_max_expanded_size(stored_size):
            raise self.build_error(
                f"it unpacks to more than the limit of {limits.MAX_EXPANSION_RATIO} times its size; "
                "if you trust it, export it as CSV or JSONL"
            )

    def read_raw_head(self) -> bytes:
        return next(self.iter_raw_chunks(), b"")

    def build_encoding_error(self, line: int) -> InputError:
        remedy = "save the file as UTF-8"
        if self.encoding is not None:
            remedy = f"name its encoding, such as --encoding cp1252 or --encoding utf-16, or {remedy}"
        return self.build_error(f"this is not UTF-8 text; {remedy}", line)

    def read_head(self) -> bytes:
        return next(self.iter_chunks(), b"")

    def decode(self, data: bytes, line: int = 1) -> str:
        """Decode `data`, which starts at line number `line`."""
        try:
            return decode_utf8(data.removeprefix(codecs.BOM_UTF8))
        except UnicodeDecodeError as error:
            line += len(error.object[: error.start + 1].splitlines()) - 1
            raise self.build_encoding_error(line) from None

    def iter_blocks(self) -> Iterator[tuple[int, list[bytes]]]:
        """Yield blocks of lines, with their line endings, each after its first line's number."""
        line_number, remainder = 1, b""
        for chunk in self.iter_chunks():
            remainder += chunk
            if b"\n" in chunk or b"\r" in chunk:
                *lines, remainder = remainder.splitlines(keepends=True)
                yield line_number, [line.removeprefix(codecs.BOM_UTF8) for line in lines[:1]] + lines[1:]
                line_number += len(lines)
            if len(remainder) > limits.MAX_LINE_BYTES:
                raise self.build_error(
                    f"the line is longer than the limit of {limits.MAX_LINE_BYTES:,} bytes", line_number
                )
        yield line_number, remainder.removeprefix(codecs.BOM_UTF8).splitlines(keepends=True)

    def iter_text_blocks(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the blocks of `iter_blocks`, decoded."""
        for first_line_number, lines in self.iter_blocks():
            try:
                yield first_line_number, list(map(bytes.decode, lines))
            except UnicodeDecodeError:
                yield (
                    first_line_number,
                    [
                        self.decode(line, line_number)
                        for line_number, line in enumerate(lines, first_line_number)
                    ],
                )

    def iter_lines(self) -> Iterator[tuple[int, str]]:
        """Yield each line's number and its text without the line ending."""
        for first_line_number, lines in self.iter_text_blocks():
            for line_number, line in enumerate(lines, first_line_number):
                yield line_number, line.removeprefix("\ufeff").rstrip("\r\n")

    def list_members(self, depth: int = 1) -> list[Source]:
        """Return the files in this zip and in its nested zips."""
        if depth > limits.MAX_ZIP_DEPTH:
            raise self.build_error(f"zips are nested deeper than the limit of {limits.MAX_ZIP_DEPTH}")
        # A zip needs random access, which is slow inside another zip, so a nested zip is loaded into memory.
        content = b"" if self.path else b"".join(self.iter_raw_chunks())
        compressed_size = self.path.stat().st_size if self.path else len(content)
        with self._translate_corruption_errors():
            # Stays open while a member refers to it.
            archive = zipfile.ZipFile(self.path or io.BytesIO(content))
        members, size = [], 0
        for entry in archive.infolist():
            if not _is_visible_file(entry.filename):
                continue
            if _is_unsupported(entry):
                raise self.build_error(_UNSUPPORTED_ZIP_MESSAGE)
            name, entry_size = f"{self.name}/{entry.filename}", min(entry.compress_size, compressed_size)
            member = Source(name, partial(archive.open, entry), entry.file_size, compressed_size=entry_size)
            self._check_expanded_size(size := size + member.size, compressed_size)
            if member.filename.endswith(".zip"):
                members += (nested_members := member.list_members(depth + 1))
                self._check_expanded_size(
                    size := size + sum(nested.size for nested in nested_members), compressed_size
                )
            else:
                members.append(member)
        return members

    def unpack_zip(self, content: bytes) -> dict[str, bytes]:
        """Return every member, even a hidden one, of this file's zip `content`, by name."""
        with self._translate_corruption_errors(), zipfile.ZipFile(io.BytesIO(content)) as archive:
            self._check_expanded_size(sum(entry.file_size for entry in archive.infolist()), len(content))
            if any(map(_is_unsupported, archive.infolist())):
                raise self.build_error(_UNSUPPORTED_ZIP_MESSAGE)
            return {entry.filename: archive.read(entry) for entry in archive.infolist()}

    def _check_expanded_size(self, size: int, compressed_size: int) -> None:
        if size > min(limits.MAX_EXPANDED_BYTES, limits.compute_max_expanded_size(compressed_size)):
            raise self.build_error(
                f"it unpacks to more than the limit of {limits.MAX_EXPANSION_RATIO} times its size "
                f"or {limits.MAX_EXPANDED_BYTES // 2**30} GiB; if you trust it, unpack it first"
            )

    @contextmanager
    def _translate_corruption_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except _CORRUPTION_ERRORS as error:
            # EINVAL is a seek to a negative offset, which a corrupt zip causes.
            if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
                raise
            raise self.build_error("the archive is truncated or damaged") from None


def _find_decompressor(raw: IO[bytes]) -> Callable[..., Any] | None:
    magic = raw.read(4)
    raw.seek(0)
    return _DECOMPRESSORS.get(magic) or _DECOMPRESSORS.get(magic[:2])


def _is_unsupported(entry: zipfile.ZipInfo) -> bool:
    return bool(entry.flag_bits & 1) or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


def _is_visible_file(name: str) -> bool:
    is_hidden = any(part.startswith((".", "__MACOSX", "~$")) for part in PurePath(name).parts)
    return not is_hidden and not name.endswith("/")


def list_sources(path: Path) -> list[Source]:
    """Return the file at `path`, or all files in the directory or zip at `path`."""
    if not path.is_dir():
        source = Source.from_path(path)
        members = source.list_members() if source.read_raw_head().startswith(ZIP_MAGIC) else [source]
        is_workbook = any(member.name.endswith("/xl/workbook.xml") for member in members)
        return [source] if is_workbook else members
    files = sorted(file for file in path.rglob("*") if _is_visible_file(str(file.relative_to(path))))
    sources = [Source.from_path(file) for file in files if file.is_file()]
    return [
        source
        for file in sources
        for source in (file.list_members() if file.filename.endswith(".zip") else [file])
    ]
