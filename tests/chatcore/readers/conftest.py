"""Harmless small talk between adults, in the structure of each real format."""

import io
import zipfile

import pytest

from chatcore.errors import InputError
from chatcore.readers import read_files


@pytest.fixture
def write_file(tmp_path):
    def write_file(content, name="chats.txt"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture
def read_content(write_file):
    """Return a function that writes `content` to a file and reads it."""
    return lambda content, name="chats.txt", **options: read_files([write_file(content, name)], **options)


@pytest.fixture
def read_error_message(read_content):
    def read_error_message(content, name="chats.txt", **options):
        with pytest.raises(InputError) as raised:
            read_content(content, name, **options)
        assert name in str(raised.value)
        return str(raised.value)

    return read_error_message


@pytest.fixture(scope="session")
def list_rows():
    def list_rows(result):
        corpus = getattr(result, "corpus", result)
        columns = zip(corpus.conversation, corpus.line.tolist(), corpus.author, corpus.text, strict=True)
        return [
            (corpus.conversations[conversation], line, corpus.authors[author], text)
            for conversation, line, author, text in columns
        ]

    return list_rows


@pytest.fixture(scope="session")
def make_zip():
    def make_zip(files):
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return buffer.getvalue()

    return make_zip
