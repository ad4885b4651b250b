"""For any bytes, a reader returns a corpus or raises InputError."""

import gzip
import random
from contextlib import suppress

import pytest

from chatcore.errors import InputError

CSV = b'chat,user,text,line\nc,ada,"Tea, then?",1\nc,bo,Yes,2\n'


@pytest.mark.parametrize("is_nested", [False, True])
def test_read_zip_with_negative_directory_offset_is_refused(read_error_message, make_zip, is_nested):
    content = bytearray(make_zip({"a.csv": CSV}))
    content[-6] = 0xFF  # The offset of the central directory.
    archive = make_zip({"inner.zip": bytes(content)}) if is_nested else bytes(content)
    assert "damaged" in read_error_message(archive)


@pytest.mark.parametrize("kind", ["zip", "gzip", "csv", "jsonl", "xml", "whatsapp", "telegram"])
def test_read_corrupted_file_returns_corpus_or_raises_input_error(read_content, make_zip, kind):
    intact = {
        "zip": make_zip({"a.csv": CSV, "é.txt": ""}),
        "gzip": gzip.compress(CSV, mtime=0),
        "csv": CSV,
        "jsonl": b'{"chat": "c", "user": 1, "text": "\\u00e9", "segment": 0, "origin": "panc"}\n' * 2,
        "xml": b'<conversations><conversation id="c">'
        + b"".join(b'<message line="%d"><author>a</author><text>&lt;3</text></message>' % n for n in (1, 2))
        + b"</conversation></conversations>",
        "whatsapp": b"[1/2/19, 1:23 PM] Ada: Tea?\n[1/2/19, 1:24 PM] Bo: Yes\n",
        "telegram": b'{\n"messages": [{"from": "Ada", "text": ["a", {"type": "link", "text": "b"}]}]}',
    }[kind]
    assert len(read_content(intact).corpus)
    rng = random.Random(0)
    for _ in range(150):
        content = bytearray(intact)
        offset = rng.randrange(len(content))
        content[offset : offset + rng.choice([0, 1, 1, 1, 9])] = bytes(
            [rng.choice([rng.randrange(256), *b'"\n\r<{\0'])]
        )
        with suppress(InputError):
            assert len(read_content(bytes(content)).corpus)
