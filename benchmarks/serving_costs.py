"""The steps of `serving.py` that measure what a message costs with signals on."""

import json
import tempfile
import time
from contextlib import contextmanager
from itertools import batched
from pathlib import Path

import numpy as np
from serving_client import (
    measure_latency,
    post_messages,
    print_result,
    read_cpu_seconds,
    start_server,
    wait_until_ranked,
)

BATCH_SIZE = 1_000
ACCOUNT_SIZES = (5_000, 20_000, 50_000)
ACCOUNT_TEXTS = ("add me on whatsapp", "can you send me a photo?", "where do you live?")
WARM_UP_TEXT = "add me on whatsapp:-) or see example.org/a"  # Loads the encoder and NLTK.
ROOM_SIZES = (200, 200_000)
ROOM_MEMBER_COUNT = 40
ROOM_TEXT_COUNT = 2_000  # The room repeats this many texts, so that filling it needs little encoding.
TIMED_MESSAGE_COUNT = 40
REQUEST_COUNT = 20
TARGET_MESSAGE_RATE = 5_000


@contextmanager
def start_empty_server(work_directory, *options):
    """Yield the client of a new store, which has loaded what it loads only once."""
    work_directory.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=work_directory) as directory,
        start_server(Path(directory, "store"), *options) as (_, client),
    ):
        post_records(client, [build_record(0, "warm-up", "warm-up", WARM_UP_TEXT)])
        wait_until_ranked(client)
        yield client


def build_record(number, conversation, author, text):
    timestamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(1_700_000_000 + number))
    return {
        "id": f"m{number}",
        "conversation": conversation,
        "author": author,
        "text": text,
        "time": timestamp,
    }


def post_records(client, records):
    for batch in batched(records, BATCH_SIZE, strict=False):
        post_messages(client, json.dumps(batch))


def run_account_step(work_directory, _):
    for size in ACCOUNT_SIZES:
        content = "\n".join(
            json.dumps(
                {"conversation": f"c{index}", "author": "bulk", "recipient": f"r{index}", "text": text}
            )
            for index in range(size)
            for text in ACCOUNT_TEXTS
        )
        with start_empty_server(work_directory) as client:
            started = read_cpu_seconds(client)
            client.post("/v1/imports", content=content, headers={"File-Name": "a.jsonl"}).raise_for_status()
            accounts = client.get("/v1/queue?by=account").raise_for_status().json()
            seconds = read_cpu_seconds(client) - started
        assert len(accounts[0]["conversations"]) == size
        print(
            f"one account in {size:,} conversations, imported, ranked and listed: {seconds:.1f} CPU seconds, "
            f"or {1000 * seconds / size:.2f} ms for each",
            flush=True,
        )


def run_room_step(work_directory, corpus, use_model=False):
    """Post one message at a time, and wait until it is ranked. The figure includes the polling."""
    rng = np.random.default_rng(0)
    for size in ROOM_SIZES:
        members = rng.integers(ROOM_MEMBER_COUNT, size=size + TIMED_MESSAGE_COUNT + 1).tolist()
        records = [
            build_record(number, "room", f"member{member}", corpus.text[number % ROOM_TEXT_COUNT])
            for number, member in enumerate(members)
        ]
        options = ("--model", work_directory / "model") if use_model else ()
        with start_empty_server(work_directory, *options) as client:
            for untimed_records in (records[:size], [records[size]]):
                post_records(client, untimed_records)
                wait_until_ranked(client)
            started = read_cpu_seconds(client)
            for record in records[size + 1 :]:
                post_records(client, [record])
                wait_until_ranked(client)
            message_ms = 1000 * (read_cpu_seconds(client) - started) / TIMED_MESSAGE_COUNT
            print(f"a room of {size:,} messages: {message_ms:.0f} ms of CPU time until a new one is ranked")
            measure_room_pages(client, size)


def measure_room_pages(client, size):
    room = {"conversation": "room"}
    for label, method, path, body in (
        ("the queue", "GET", "/v1/desk/queue", None),
        ("opening it", "POST", "/v1/desk/claim", room),
        ("its look-up", "GET", "/v1/conversations/room", None),
        ("a member's account", "GET", "/v1/authors/member0", None),
        ("its transcript", "POST", "/v1/desk/transcript", room | {"line": size // 2, "seen_count": size}),
        ("a member's transcript", "POST", "/v1/desk/transcript", room | {"author": "member0"}),
    ):
        requests = [client.build_request(method, path, json=body) for _ in range(REQUEST_COUNT)]
        measure_latency(f"    {label}", lambda each: client.send(each).raise_for_status(), requests, 95, 200)


def run_signals_step(work_directory, corpus):
    """Post every message, with all conversations in progress at once."""
    rng = np.random.default_rng(0)
    arrival_times = np.concatenate([np.sort(rng.random(size)) for size in np.diff(corpus.offsets)])
    records = [
        build_record(
            number,
            corpus.conversations[corpus.conversation[row]],
            corpus.authors[corpus.author[row]],
            corpus.text[row],
        )
        for number, row in enumerate(np.argsort(arrival_times).tolist())
    ]
    bodies = list(map(json.dumps, batched(records, BATCH_SIZE, strict=False)))
    with start_empty_server(work_directory) as client:
        started_cpu, started = read_cpu_seconds(client), time.perf_counter()
        for body in bodies:
            post_messages(client, body)
        wait_until_ranked(client)
        rate = len(records) / (time.perf_counter() - started)
        microseconds = 1e6 * (read_cpu_seconds(client) - started_cpu) / len(records)
    label = f"{len(records):,} messages until they are ranked, at {microseconds:.0f} µs of CPU time each"
    print_result(label, rate, "a second", TARGET_MESSAGE_RATE, rate >= TARGET_MESSAGE_RATE)
