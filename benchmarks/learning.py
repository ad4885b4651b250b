"""Reviews needed to find 80% of the positives, and the time that reranking takes, through HTTP.

usage: learning.py STANDINS_DIR [--task TASK]... [--part train] [--words-only] [--time]

From three known cases, it takes the queue's best 20, gives their true verdicts, calls /v1/learn, and
repeats. The count includes the three, and ends at the review that finds the last case needed. Signals are
switched off, since the stand-ins have none to find, and the reranker is given their encoder. With
GROOMWATCH_CACHE set, that keeps its embeddings between seeds. `--time` never uses a cache.

These are stand-in tasks, and say nothing about how well grooming is detected.
"""

import argparse
import math
import socket
import tempfile
import threading
from contextlib import contextmanager
from itertools import compress, islice
from pathlib import Path

import httpx
import numpy as np
import uvicorn
from timing import time_call

from chatcore.encoders import Encoder
from groomwatch.active_learning.reranker import Reranker
from groomwatch.reading import read, resolve_labels
from groomwatch.service.service import Service
from groomwatch.signals.finder import DEFAULT_ENCODER
from groomwatch.web.app import create_app

TARGETS = {"comedy": 270, "setback": 220, "friction": 650}
SEED_COUNT, INITIAL_POSITIVE_COUNT, BATCH_SIZE, TARGET_RECALL = 3, 3, 20, 0.8
SETBACK_POSITIVES = 100


def read_task(directory, part):
    corpus = read(directory / f"{part}.xml.gz")
    labels = resolve_labels(corpus, directory / f"{part}-authors.txt")
    if directory.name == "setback":
        positive = labels.mark_positive_conversations(corpus)
        corpus = corpus.select(~positive | (np.cumsum(positive) <= SETBACK_POSITIVES))
    return corpus, list(compress(corpus.conversations, labels.mark_positive_conversations(corpus)))


@contextmanager
def start_server(corpus, embed):
    """Yield a function that sends requests to a new service, which holds `corpus`."""
    with (
        tempfile.TemporaryDirectory() as directory,
        Service(Path(directory), signals=False) as service,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        service.import_corpus(corpus)
        service.queue.refresh_ranks()
        app = create_app(service)
        app.state.reranker = Reranker(service, embed)
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1/"
        headers = {"Authorization": f"Bearer {service.tokens.issue_token('benchmark', 'admin')}"}
        try:
            with httpx.Client(base_url=url, headers=headers, timeout=600, trust_env=False) as client:
                yield lambda *request, **body: client.request(*request, **body).raise_for_status().json()
        finally:
            server.should_exit = True
            thread.join()


def simulate_reviews(send_request, positives, seed):
    """Yield each training run's seconds, and whether each conversation shown so far is positive."""
    batch, labels = (
        np.random.default_rng(seed).choice(positives, INITIAL_POSITIVE_COUNT, replace=False).tolist(),
        [],
    )
    while True:
        labels += [name in positives for name in batch]
        verdicts = ["confirmed" if name in positives else "cleared" for name in batch]
        records = [{"conversation": n, "verdict": v} for n, v in zip(batch, verdicts, strict=True)]
        send_request("POST", "verdicts", json=records)
        seconds, _ = time_call(send_request, "POST", "learn")
        batch = [entry["conversation"] for entry in send_request("GET", f"queue?limit={BATCH_SIZE}")]
        yield seconds, labels + [name in positives for name in batch]


def count_required_reviews(corpus, positives, embed, seed):
    required_count = math.ceil(TARGET_RECALL * len(positives))
    with start_server(corpus, embed) as send_request:
        labels = next(
            labels
            for _, labels in simulate_reviews(send_request, positives, seed)
            if sum(labels) >= required_count
        )
    return int(np.flatnonzero(labels)[required_count - 1]) + 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("standins", type=Path)
    parser.add_argument("--task", action="append", choices=TARGETS)
    parser.add_argument("--part", default="test", choices=["train", "test"])
    parser.add_argument("--words-only", action="store_true", help="as with serve --no-signals")
    parser.add_argument("--time", action="store_true", help="time the first two training runs instead")
    args = parser.parse_args()
    encoder = Encoder(DEFAULT_ENCODER, "mean", cache=False if args.time else None)
    embed = None if args.words_only else encoder.embed
    for task in args.task or TARGETS:
        corpus, positives = read_task(args.standins / task, args.part)
        if args.time:
            encoder.embed(["The signals have loaded it by then."])
            with start_server(corpus, embed) as send_request:
                times = [
                    f"{seconds:.1f}" for seconds, _ in islice(simulate_reviews(send_request, positives, 0), 2)
                ]
            print(f"{task}: training runs on {len(corpus):,} messages took {', '.join(times)} s (target 10)")
            continue
        counts = []
        for seed in range(SEED_COUNT):
            counts.append(count_required_reviews(corpus, positives, embed, seed))
            print(f"{task}, seed {seed}: {counts[-1]}", flush=True)
        print(f"{task}: a median of {np.median(counts):.0f} reviews (target {TARGETS[task]})", flush=True)


if __name__ == "__main__":
    main()
