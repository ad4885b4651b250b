"""`serve`, through HTTP. The client shares the machine's cores with the service.

usage: serving.py STANDINS_DIR [WORK_DIR [STEP...]] [--chat FILE]

With a model and --no-signals, on stand-ins:
    batches      Batches of messages, and single messages. Also with the signals.
    fill         Posts five messages to each of a million conversations, which takes about ten minutes.
    full, erase  Messages, the queue and an erasure in that store.
With signals, on the real chat in FILE:
    account      One account in 5,000, 20,000 and 50,000 conversations.
    room         A new message in a room of 200 messages, and in one of 200,000, and their pages.
    room-model   The same with a model.
    signals      Messages a second, until they are ranked.
    clone        Builds a store of a million conversations, with bulk inserts.
    pages        Each page and look-up in that store.

WORK_DIR keeps the model and the large stores, so that a step can be run again.
"""

import argparse
import json
import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import serving_costs
import serving_pages
from serving_client import measure_latency, measure_memory, post_messages, print_result, start_server
from timing import get_standins_directory, run_cli, time_call

import groomwatch

BATCH_SIZE = 1_000
OPEN_CONVERSATION_COUNT = 1_000_000
MESSAGES_PER_CONVERSATION = 5  # The fewest that can raise a warning.
BUSY_CONVERSATION_COUNT = 5_000  # Conversations in the `batches` step.
SINGLE_MESSAGE_COUNT = 1_000


class MessageGenerator:
    """Conversation n repeats a stand-in conversation, with its own user ids."""

    def __init__(self, corpus):
        self.corpus, self.run_id = corpus, time.time_ns()

    def build_message(self, conversation_index, turn):
        start, end = self.corpus.offsets[conversation_index % len(self.corpus.conversations) :][:2]
        row, name = (
            start + turn % (end - start),
            f"{conversation_index * 0x9E3779B97F4A7C15 % 2**64:016x}",
        )  # Unordered.
        author = f"{name}-{self.corpus.author[row]}"
        return {
            "id": f"{self.run_id}-{turn}",
            "conversation": name,
            "author": author,
            "text": self.corpus.text[row],
        }

    def iterate_bodies(self, conversations, turns, size=BATCH_SIZE):
        """Yield request bodies. No two messages of a batch share a conversation, the worst case."""
        for turn in turns:
            for start in range(0, len(conversations), size):
                yield json.dumps(
                    [
                        self.build_message(conversation_index, turn)
                        for conversation_index in conversations[start : start + size]
                    ]
                )


def measure_throughput(label, client, bodies):
    seconds, count = time_call(sum, (post_messages(client, body) for body in list(bodies)))
    print_result(label, count / seconds, "messages a second", 10_000, count / seconds >= 10_000)


def start_model_server(work_directory, store_name, signals_option="--no-signals"):
    return start_server(work_directory / store_name, "--model", work_directory / "model", signals_option)


def run_batches_step(work_directory, generator):
    for option in ("--no-signals", "--signals"):
        shutil.rmtree(work_directory / "busy", ignore_errors=True)
        with start_model_server(work_directory, "busy", option) as (_, client):
            measure_throughput(
                f"batches over {BUSY_CONVERSATION_COUNT:,} conversations, {option}",
                client,
                generator.iterate_bodies(range(BUSY_CONVERSATION_COUNT), range(20)),
            )
            single_bodies = list(generator.iterate_bodies(range(SINGLE_MESSAGE_COUNT), [20], 1))
            measure_latency("a single message", partial(post_messages, client), single_bodies, 99, 25)


def run_fill_step(work_directory, generator):
    with start_model_server(work_directory, "full") as (process, client):
        bodies = generator.iterate_bodies(
            range(OPEN_CONVERSATION_COUNT), range(MESSAGES_PER_CONVERSATION), 10 * BATCH_SIZE
        )
        seconds, count = time_call(sum, (post_messages(client, body) for body in bodies))
        print(f"{count:,} messages in {seconds:,.0f} s, including their generation")
        measure_memory(f"filling {OPEN_CONVERSATION_COUNT:,} conversations", process)
    print(
        f"the store: {sum(file.stat().st_size for file in (work_directory / 'full').iterdir()) / 1e6:,.0f} MB"
    )


def run_full_step(work_directory, generator):
    sampled_indexes = (
        np.random.default_rng().permutation(OPEN_CONVERSATION_COUNT)[: 100 * BATCH_SIZE].tolist()
    )
    with start_model_server(work_directory, "full") as (process, client):
        measure_throughput(
            f"batches over {OPEN_CONVERSATION_COUNT:,} conversations",
            client,
            generator.iterate_bodies(sampled_indexes, [MESSAGES_PER_CONVERSATION]),
        )
        single_bodies = list(
            generator.iterate_bodies(
                sampled_indexes[:SINGLE_MESSAGE_COUNT], [MESSAGES_PER_CONVERSATION + 1], 1
            )
        )
        measure_latency("a single message", partial(post_messages, client), single_bodies, 99, 25)
        for limit in (50, 100):
            paths = [f"/v1/queue?limit={limit}"] * 20
            measure_latency(
                f"a queue of {limit}", lambda path: client.get(path).raise_for_status(), paths, 95, 200
            )
        measure_memory("serving them", process)


def run_erase_step(work_directory, generator):
    with start_model_server(work_directory, "full") as (process, client):
        seconds, response = time_call(client.delete, f"/v1/authors/{generator.build_message(0, 0)['author']}")
        print(f"erasing {response.raise_for_status().json()['messages']} messages: {seconds:,.0f} s")
        measure_memory("erasing", process)


STANDIN_STEPS = {
    "batches": run_batches_step,
    "fill": run_fill_step,
    "full": run_full_step,
    "erase": run_erase_step,
}
CHAT_STEPS = {
    "account": serving_costs.run_account_step,
    "room": serving_costs.run_room_step,
    "room-model": partial(serving_costs.run_room_step, use_model=True),
    "signals": serving_costs.run_signals_step,
    "clone": serving_pages.run_clone_step,
    "pages": serving_pages.run_pages_step,
}


def main():
    data, parser = get_standins_directory() / "comedy", argparse.ArgumentParser()
    parser.add_argument("standins")
    parser.add_argument("work_directory", nargs="?")
    parser.add_argument("steps", nargs="*", choices=[*STANDIN_STEPS, *CHAT_STEPS])
    parser.add_argument("--chat")
    args = parser.parse_args()
    steps = args.steps or [*STANDIN_STEPS, *(CHAT_STEPS if args.chat else ())]
    if not args.chat and CHAT_STEPS.keys() & steps:
        parser.error(f"these steps need --chat: {', '.join(CHAT_STEPS)}")
    with tempfile.TemporaryDirectory() as temporary:
        work_directory = Path(args.work_directory or temporary)
        if {*STANDIN_STEPS, "room-model"}.intersection(steps) and not (work_directory / "model").exists():
            labelled = (data / "train.xml.gz", "--authors", data / "train-authors.txt")
            run_cli(
                "pan12",
                "train",
                *labelled,
                "--preset",
                "tuned",
                "--lexicon",
                "none",
                "-o",
                work_directory / "model",
            )
        generator = (
            MessageGenerator(groomwatch.read(data / "test.xml.gz")) if STANDIN_STEPS.keys() & steps else None
        )
        for name in steps:
            if name in STANDIN_STEPS:
                STANDIN_STEPS[name](work_directory, generator)
            else:
                CHAT_STEPS[name](work_directory, groomwatch.read(args.chat))


if __name__ == "__main__":
    main()
