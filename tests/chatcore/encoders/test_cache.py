import logging
import random
import resource
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from chatcore import encoders
from chatcore.encoders import Encoder, memory_cache
from chatcore.encoders.cache import DiskCache, clear_cache, get_cache_directory

TEXTS = [f"passport {number}" for number in range(300)]
VECTORS = np.random.default_rng(0).normal(size=(300, 64)).astype(np.float16)


@pytest.fixture(autouse=True)
def default_cache_directory(tmp_path, monkeypatch):
    monkeypatch.delenv("GROOMWATCH_CACHE", raising=False)
    monkeypatch.setattr("chatcore.encoders.cache.user_cache_path", lambda _: tmp_path / "default")


@pytest.fixture
def encoded_texts(monkeypatch):
    """Every text that is passed to a network."""
    texts, encode = [], Encoder._encode
    monkeypatch.setattr(Encoder, "_encode", lambda self, chunk: texts.extend(chunk) or encode(self, chunk))
    return texts


def find_cached_rows(cache):
    """Return the rows that `cache` has, after asserting that their vectors are correct."""
    vectors = np.zeros_like(VECTORS)
    cached_rows = np.setdiff1d(np.arange(len(TEXTS)), cache.fill(TEXTS, vectors))
    np.testing.assert_array_equal(vectors[cached_rows], VECTORS[cached_rows])
    return cached_rows


@pytest.mark.parametrize(
    ("cache", "is_variable_set", "expected"),
    [
        (None, False, []),
        (None, True, ["variable"]),
        (False, False, []),
        (False, True, []),
        (True, False, ["default"]),
        (True, True, ["variable"]),
        ("named", True, ["named"]),
    ],
)
@pytest.mark.slow
def test_embed_writes_cache_only_when_enabled(
    tiny_encoder, tmp_path, monkeypatch, cache, is_variable_set, expected
):
    monkeypatch.chdir(tmp_path)
    if is_variable_set:
        monkeypatch.setenv("GROOMWATCH_CACHE", "variable")
    Encoder(tiny_encoder, "mean", cache=cache).embed(["hello"])
    assert [path.name for path in tmp_path.iterdir()] == expected


@pytest.mark.slow
def test_embed_after_interruption_resumes_from_cache(tiny_encoder, monkeypatch):
    expected, encode, sizes = Encoder(tiny_encoder, "cls").embed(TEXTS), Encoder._encode, []

    def interrupt_second_chunk(self, chunk):
        sizes.append(len(chunk))
        if len(sizes) == 2:
            raise KeyboardInterrupt
        return encode(self, chunk)

    monkeypatch.setattr(Encoder, "_encode", interrupt_second_chunk)
    with pytest.raises(KeyboardInterrupt):
        Encoder(tiny_encoder, "cls", cache=True).embed(TEXTS)
    np.testing.assert_array_equal(Encoder(tiny_encoder, "cls", cache=True).embed(TEXTS), expected)
    assert sizes == [256, 44, 44]


@pytest.mark.slow
def test_cache_file_is_owner_only_and_contains_no_text(tiny_encoder):
    Encoder(tiny_encoder, "cls", cache=True).embed(TEXTS[:10])
    (stored,) = get_cache_directory().iterdir()
    assert stored.stat().st_mode & 0o777 == 0o600
    assert b"passport" not in stored.read_bytes()


@pytest.mark.slow
def test_clear_cache_deletes_written_file(tiny_encoder):
    Encoder(tiny_encoder, "cls", cache=True).embed(TEXTS[:10])
    (stored,) = get_cache_directory().iterdir()
    assert clear_cache() > 0
    assert not stored.exists()


def test_clear_cache_deletes_only_cache_files_of_any_release():
    get_cache_directory().mkdir(parents=True)
    for name in (f"{'1a' * 20}-mean-int8.sqlite", f"{'1a' * 20}-cls-fp32.sqlite-journal", "notes.sqlite"):
        (get_cache_directory() / name).write_text("12345")
    assert clear_cache() == 10
    assert [path.name for path in get_cache_directory().iterdir()] == ["notes.sqlite"]


def test_disk_caches_share_no_key(tmp_path):
    keys = set()
    for name in "ab":
        (cache := DiskCache(tmp_path / name, "key")).store(TEXTS, VECTORS)
        with closing(sqlite3.connect(cache.path)) as db:
            keys |= set(db.execute("SELECT key FROM embeddings"))
    assert len(keys) == 2 * len(TEXTS)


@pytest.mark.parametrize(
    "change",
    [
        "vector = zeroblob(128)",
        "vector = substr(vector, 3)",
        "vector = NULL",
        "(vector, checksum) = (SELECT vector, checksum FROM embeddings WHERE rowid = 300)",
    ],
)
def test_fill_ignores_corrupt_vectors_until_replaced(tmp_path, change, caplog):
    (cache := DiskCache(tmp_path, "key")).store(TEXTS, VECTORS)
    with closing(sqlite3.connect(cache.path)) as db, db:
        db.execute(f"UPDATE embeddings SET {change} WHERE rowid <= 10")
    assert len(find_cached_rows(cache)) == 290
    assert "10 embeddings" in caplog.text
    cache.store(TEXTS[:10], VECTORS[:10])
    assert len(find_cached_rows(cache)) == 300


def test_fill_from_randomly_corrupted_file_returns_no_wrong_vector(tmp_path):
    (cache := DiskCache(tmp_path, "key")).store(TEXTS, VECTORS)
    content, rng = cache.path.read_bytes(), random.Random(0)
    for trial in range(150):
        offset, size = rng.randrange(rng.choice([100, 4096, len(content)])), rng.choice([1, 20, 3000])
        patch = bytes(size) if trial % 2 else rng.randbytes(size)
        cache.path.write_bytes(
            content[:offset] + patch + content[offset + size :] if trial % 3 else content[:offset]
        )
        find_cached_rows(DiskCache(tmp_path, "key"))


def test_fill_from_truncated_file_recreates_cache(tmp_path, caplog):
    (cache := DiskCache(tmp_path, "key")).store(TEXTS, VECTORS)
    cache.path.write_bytes(cache.path.read_bytes()[:20_000])
    assert len(find_cached_rows(cache)) == 0
    assert "damaged" in caplog.text
    cache.store(TEXTS, VECTORS)
    assert len(find_cached_rows(cache)) == 300


def test_store_on_full_disk_keeps_entries_and_warns_once(tmp_path, caplog):
    (cache := DiskCache(tmp_path, "key")).store(TEXTS[:50], VECTORS[:50])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (cache.path.stat().st_size, limits[1]))
    try:
        cache.store(TEXTS, VECTORS)
        cache.store(TEXTS, VECTORS)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert len(find_cached_rows(cache)) == 50
    assert caplog.text.count("Cannot write to the embedding cache") == 1


@pytest.mark.slow
def test_embed_without_disk_cache_encodes_each_text_once(tiny_encoder, encoded_texts):
    encoder = Encoder(tiny_encoder, "mean")
    first = encoder.embed(TEXTS[:200])
    np.testing.assert_array_equal(encoder.embed(TEXTS[::-1])[::-1][:200], first)
    assert sorted(encoded_texts) == sorted(TEXTS)


@pytest.mark.slow
def test_embed_without_texts_has_no_rows(tiny_encoder):
    assert Encoder(tiny_encoder, "mean").embed([]).shape == (0, 64)


def build_memory_cache(call_size):
    cache = memory_cache.MemoryCache()
    for start in range(0, len(TEXTS), call_size):
        cache.fill(TEXTS[start : start + call_size], np.empty((call_size, 64), np.float16))
        cache.store(TEXTS[start : start + call_size], VECTORS[start : start + call_size])
    return cache


@pytest.mark.parametrize(("call_size", "first_row"), [(2, 250), (15, 0)])
def test_memory_cache_capacity_scales_with_largest_call(monkeypatch, call_size, first_row):
    monkeypatch.setattr(memory_cache, "_MIN_CAPACITY", 50)
    assert find_cached_rows(build_memory_cache(call_size)).tolist() == list(range(first_row, 300))


def test_memory_cache_capacity_is_limited_by_max_bytes(monkeypatch):
    monkeypatch.setattr(memory_cache, "_MAX_BYTES", 100 * (128 + memory_cache._ENTRY_OVERHEAD_BYTES))
    assert len(build_memory_cache(300)) == 100


@pytest.mark.parametrize(("cache", "warning_count"), [(None, 1), (False, 0), (True, 0)])
@pytest.mark.slow
def test_embed_long_job_suggests_cache_once(tiny_encoder, monkeypatch, caplog, cache, warning_count):
    monkeypatch.setattr(encoders, "_MESSAGES_PER_CHUNK", 20)
    encoder = Encoder(tiny_encoder, "mean", cache=cache)
    with caplog.at_level(logging.INFO):
        encoder.embed(TEXTS[:10])
        assert not caplog.text
        encoder.embed(TEXTS[:100])
        encoder.embed(TEXTS)
    assert caplog.text.count("GROOMWATCH_CACHE") == warning_count
