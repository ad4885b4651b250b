"""The steps of `serving.py` that build a store of a million conversations, and time its pages."""

import shutil
import sqlite3
from contextlib import closing
from itertools import batched
from urllib.parse import quote

import numpy as np
from serving_client import measure_latency, measure_memory, read_cpu_seconds, start_server, wait_until_ranked
from serving_costs import ACCOUNT_TEXTS, build_record, post_records
from timing import time_call

from groomwatch.database.schema import metadata
from groomwatch.database.store import SQLITE_FILE

TEMPLATE_CONVERSATION_COUNT = 4_000
COPY_COUNT = 250
MESSAGES_PER_CONVERSATION = 5
MINOR_INTERVAL = 7  # One user in every seventh conversation has an age record under 18.
QUEUED_INTERVAL = 50  # Every 50th conversation gets `ACCOUNT_TEXTS`, so that the queue is long.
VERDICT_COUNT = 20  # In the template.
REQUEST_COUNT = 21  # The first is reported separately.
TARGET_MS = 200
PAGE_PATHS = (
    "/v1/desk",
    "/v1/desk/queue",
    "/v1/desk/queue?offset=5000",
    *(f"/v1/desk/queue?{name}=true" for name in ("minor", "reported", "reopened", "unsupported_language")),
    "/v1/desk/queue?signal=asks_location",
    "/v1/queue?limit=50",
    "/v1/queue?limit=50&by=account",
    *(
        "/v1/desk/verdicts",
        "/v1/audit",
        "/v1/stats",
        "/metrics",
        "/v1/corrections",
        "/v1/models",
        "/v1/tokens",
    ),
)

_CONVERSATION_KEYS = {"conversations.key", "conversation_key"}
_IDENTIFIERS = {"conversations.id", "conversation", "author", "user_id", "person"}
_GENERATED_KEYS = {"messages.key", "verdicts.id", "audit_log.id"}
_COPIED_TABLES = (
    *("conversations", "messages", "participants", "user_ages", "ranks", "participant_signals"),
    *("queue_entries", "verdicts", "audit_log"),
)


def run_clone_step(work_directory, corpus):
    """Serve a template of real chat, and copy its rows under new ids."""
    store = work_directory / "cloned"
    shutil.rmtree(store, ignore_errors=True)
    work_directory.mkdir(parents=True, exist_ok=True)
    with start_server(store) as (_, client):
        post_records(client, build_template(corpus))
        queue = client.get(f"/v1/queue?limit={2 * VERDICT_COUNT}").raise_for_status().json()
        verdicts = [{"conversation": entry["conversation"], "verdict": "cleared"} for entry in queue[::2]]
        client.post("/v1/verdicts", json=verdicts).raise_for_status()
        wait_until_ranked(client)
    seconds, _ = time_call(copy_rows, store / SQLITE_FILE)
    print(f"copied in {seconds:.0f} s, to {(store / SQLITE_FILE).stat().st_size / 1e6:,.0f} MB", flush=True)
    with start_server(store) as (_, client):  # The larger store may have other signal rates.
        print(f"ranked again in {time_call(wait_until_ranked, client)[0]:.0f} s", flush=True)


def build_template(corpus):
    """Cut the first messages of `corpus` into conversations of MESSAGES_PER_CONVERSATION."""
    rows = range(TEMPLATE_CONVERSATION_COUNT * MESSAGES_PER_CONVERSATION)
    for index, conversation_rows in enumerate(batched(rows, MESSAGES_PER_CONVERSATION, strict=True)):
        records = [
            build_record(row, f"c{index}", f"u{index}.{corpus.author[row]}", corpus.text[row])
            for row in conversation_rows
        ]
        if index % QUEUED_INTERVAL == 0:
            for record, text in zip(records, ACCOUNT_TEXTS, strict=False):
                record.update(author=f"u{index}.seller", text=text)
        if index % MINOR_INTERVAL == 0:
            records[-1]["age"] = 17
        yield from records


def copy_rows(file):
    """Multiply the store's conversations by COPY_COUNT. Copy n has ids that start with "n-"."""
    with closing(sqlite3.connect(file)) as database:
        database.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -500000"
        )
        for name in _COPIED_TABLES:
            query = (
                "SELECT name, sql FROM sqlite_master WHERE tbl_name = ? AND type = 'index' AND sql NOT NULL"
            )
            indexes = database.execute(query, [name]).fetchall()
            values = ", ".join(build_copy_expression(name, column.name) for column in metadata.tables[name].c)
            columns = ", ".join(f'"{column.name}"' for column in metadata.tables[name].c)
            database.execute(f"CREATE TEMP TABLE template AS SELECT * FROM {name}")
            for index, _ in indexes:
                database.execute(f'DROP INDEX "{index}"')
            database.executemany(
                f"INSERT INTO {name} ({columns}) SELECT {values} FROM template",
                ({"copy": copy} for copy in range(1, COPY_COUNT)),
            )
            for _, statement in indexes:
                database.execute(statement)
            database.execute("DROP TABLE template")
            database.commit()


def build_copy_expression(table, column):
    names = {column, f"{table}.{column}"}
    if names & _CONVERSATION_KEYS:
        return f'"{column}" + :copy * {TEMPLATE_CONVERSATION_COUNT}'
    if names & _IDENTIFIERS:
        return f":copy || '-' || \"{column}\""
    return "NULL" if names & _GENERATED_KEYS else f'"{column}"'


def run_pages_step(work_directory, _):
    rng = np.random.default_rng()
    ids = [
        f"{rng.integers(1, COPY_COUNT)}-c{rng.integers(TEMPLATE_CONVERSATION_COUNT)}"
        for _ in range(REQUEST_COUNT)
    ]
    with start_server(work_directory / "cloned") as (process, client):

        def get_path(path):
            return client.get(path).raise_for_status()

        wait_until_ranked(client)
        cases = [get_path(f"/v1/conversations/{id}").json() for id in ids]
        print(f"{get_path('/v1/desk/queue').json()['total']:,} conversations are queued")
        paths_by_label = {path: [path] * REQUEST_COUNT for path in PAGE_PATHS} | {
            "/v1/conversations/ID": [f"/v1/conversations/{id}" for id in ids],
            "/v1/authors/ID": [
                f"/v1/authors/{quote(case['entry']['participants'][0]['id'])}" for case in cases
            ],
            "/v1/desk/cases/HANDLE": [f"/v1/desk/cases/{case['handle']}" for case in cases],
        }
        for label, paths in paths_by_label.items():
            first_seconds, _ = time_call(get_path, paths[0])
            started = read_cpu_seconds(client)
            measure_latency(label, get_path, paths[1:], 95, TARGET_MS)
            cpu_ms = 1000 * (read_cpu_seconds(client) - started) / len(paths[1:])
            print(f"    {cpu_ms:.0f} ms of CPU time each; the first took {1000 * first_seconds:.0f} ms")
        measure_memory("serving them", process)
