"""Whole `scan` commands: on new text beside transformers, and on twenty million messages of Parquet.

usage: scanning.py STANDINS_DIR [new|large|TASK|CHAT_FILE]...

`new` stands for the tasks setback, comedy and persuasion.
No timed command uses an embedding cache. Set GROOMWATCH_CACHE for the training and the checks.
"""

import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from detection import (
    build_federated_experiment,
    build_pan12_experiment,
    evaluate_run,
    read_split,
    train_model,
)
from timing import CLI_COMMAND, print_comparison, run_cli, time_call

import groomwatch
from chatcore.corpus.writers import write_jsonl
from groomwatch.ranking import sources
from groomwatch.reporting.queue.text import render_jsonl
from groomwatch.signals import DEFAULT_ENCODER
from groomwatch.signals.finder import SIGNAL_THRESHOLD, SignalFinder

NEW_MESSAGE_COUNT, LARGE_MESSAGE_COUNT = 100_000, 20_000_000
PEER_BATCH_SIZE, PEER_BATCH_STRIDE = 64, 24  # The peer encodes every 24th of its sorted batches.
SIGNAL_CHECK_MESSAGE_COUNT = 10_000  # The check encodes all of them.
NEW_TEXT_TASKS = ("setback", "comedy", "persuasion")


def time_transformers_encoding(texts):
    """Estimate the seconds that transformers needs to encode `texts`, without imports or loading."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    tokenizer, model = (
        AutoTokenizer.from_pretrained(DEFAULT_ENCODER),
        AutoModel.from_pretrained(DEFAULT_ENCODER),
    )
    lengths = list(map(len, tokenizer(list(texts))["input_ids"]))
    sorted_texts = [texts[row] for row in np.argsort(lengths)]
    batches = [
        sorted_texts[start : start + PEER_BATCH_SIZE]
        for start in range(0, len(sorted_texts), PEER_BATCH_SIZE)
    ]

    @torch.inference_mode()
    def encode(batches):
        for batch in batches:
            tokens = tokenizer(batch, padding=True, truncation=True, max_length=256, return_tensors="pt")
            (model(**tokens).last_hidden_state * tokens["attention_mask"][..., None]).sum(1)

    encode(batches[:5])
    sample = batches[PEER_BATCH_STRIDE // 2 :: PEER_BATCH_STRIDE]
    return time_call(encode, sample)[0] * len(batches) / len(sample)


def compare_prefiltered_warnings(model, corpus, labels):
    unfiltered = replace(model, detector=replace(model.detector, prefilter=None))
    runs = [variant.predict(corpus) for variant in (model, unfiltered)]
    actual, expected = (run.warnings for run in runs)
    warned_conversations = actual.keys() | expected.keys()
    same_latency_count = sum(
        actual.get(conversation_id) == expected.get(conversation_id)
        for conversation_id in warned_conversations
    )
    flagged = [run.authors for run in runs]
    scores = [evaluate_run(run, corpus, labels)["F-latency"] for run in runs]
    return (
        f"With the prefilter and without, both warn {len(actual.keys() & expected.keys())} "
        f"of {len(warned_conversations)} conversations, "
        f"{same_latency_count} at the same message. F-latency {scores[0]:.3f} against {scores[1]:.3f}. "
        f"Both flag {len(flagged[0] & flagged[1])} of {len(flagged[0] | flagged[1])} authors."
    )


def compare_prefiltered_signals(corpus):
    finder, corpus = SignalFinder(), corpus.select(corpus.offsets[:-1] < SIGNAL_CHECK_MESSAGE_COUNT)
    actual = finder.score_messages(corpus) >= SIGNAL_THRESHOLD
    unfiltered = SignalFinder(use_prefilter=False).score_messages(corpus) >= SIGNAL_THRESHOLD
    both_count, either_count = np.sum(actual & unfiltered), np.sum(actual | unfiltered)
    return f"{both_count} of {either_count} signals also fire with no prefilter, in {len(corpus):,} messages."


def compile_kernels(corpus, work_directory, *options):
    """Scan a few conversations, since the first use after installation compiles the kernels."""
    write_jsonl(path := work_directory / "warmup.jsonl", corpus.select(corpus.offsets[:-1] < 2_000), None)
    run_cli("scan", path, *options)


def benchmark_new_text(work_directory, tasks=NEW_TEXT_TASKS):
    for task in tasks:
        test, labels = read_split(task, "test")
        test = test.select(test.offsets[:-1] < NEW_MESSAGE_COUNT)
        labels = replace(labels, authors=labels.authors.intersection(test.authors), lines=None)
        write_jsonl(path := work_directory / f"{task}.jsonl", test, None)
        model = train_model(task, build_federated_experiment(epsilon=1, cache=None), seed=0)
        model.save(work_directory / task)
        compile_kernels(test, work_directory, "--model", work_directory / task)
        peer_seconds = time_transformers_encoding(test.nonempty_messages.text)
        workload = f"{len(test):,} messages of {task}"
        scan_seconds = run_cli("scan", path, "--model", work_directory / task, "--no-signals")[0]
        print_comparison(
            f"scan with a model and --no-signals, {workload}",
            scan_seconds,
            peer_seconds,
            25,
            compare_prefiltered_warnings(model, test, labels),
        )
        print_comparison(
            f"scan by signals, {workload}",
            run_cli("scan", path)[0],
            peer_seconds,
            25,
            compare_prefiltered_signals(test),
        )


def benchmark_real_chat(work_directory, path):
    corpus = groomwatch.read(path)
    compile_kernels(corpus, work_directory)
    peer_seconds = time_transformers_encoding(corpus.nonempty_messages.text)
    print_comparison(f"scan by signals, {len(corpus):,} messages", run_cli("scan", path)[0], peer_seconds, 30)


def write_replicated_corpus(corpus, path, message_count):
    """Write interleaved copies of `corpus` under new ids. Each copy appends its own word to every text."""
    rng = np.random.default_rng(0)
    words = [word for word, _ in Counter(" ".join(corpus.text).split()).most_common(1_000)]
    columns = {
        "conversation": pa.array(corpus.conversations).take(corpus.conversation),
        "author": pa.array(corpus.authors).take(corpus.author),
        "text": pa.array(corpus.text),
    }
    writer, copy_count = None, -(-message_count // len(corpus))
    for copy_index in range(copy_count):
        seconds = 1_700_000_000 + rng.integers(86_400, size=len(corpus.conversations))[corpus.conversation]
        suffixes = {
            "conversation": f"-{copy_index}",
            "author": f"-{copy_index}",
            "text": f" {words[copy_index]}",
        }
        table = {
            name: pc.binary_join_element_wise(columns[name], suffix, "") for name, suffix in suffixes.items()
        }
        table = pa.table(table | {"time": pa.array(seconds + 20 * corpus.line, pa.timestamp("s"))})
        writer = writer or pq.ParquetWriter(path, table.schema)
        writer.write_table(table.sort_by("time"))
    writer.close()
    return copy_count * len(corpus)


def measure_time_and_memory(*args):
    """Return a command's seconds, and the peak memory of all its processes together, in GB."""
    started, peak = time.perf_counter(), 0
    command = psutil.Popen([*CLI_COMMAND, *map(str, args)], stderr=subprocess.DEVNULL)
    while command.poll() is None:
        try:
            peak = max(
                peak,
                sum(process.memory_info().rss for process in (command, *command.children(recursive=True))),
            )
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.1)
    assert command.returncode == 0
    return time.perf_counter() - started, peak / 1e9


def benchmark_large_scan(work_directory):
    model_path, corpus_path, queue_path = (
        work_directory / name for name in ("svm", "day.parquet", "queue.jsonl")
    )
    train_model("persuasion", build_pan12_experiment(), seed=0).save(model_path)

    def measure_scan(message_count, *options):
        seconds, peak = measure_time_and_memory(
            "scan", corpus_path, "--model", model_path, *options, "-o", queue_path, "--force"
        )
        label = " ".join(["scan with tuned pan12", *options])
        print(
            f"{label}, {message_count:,} messages: {message_count / seconds:,.0f} a second (target 200,000), "
            f"{peak:.2f} GB (target 3), {len(queue_path.read_text().splitlines()):,} entries",
            flush=True,
        )

    corpus = read_split("persuasion", "test")[0]
    measure_scan(write_replicated_corpus(corpus, corpus_path, LARGE_MESSAGE_COUNT), "--no-signals")
    message_count = write_replicated_corpus(corpus, corpus_path, LARGE_MESSAGE_COUNT // 10)
    measure_scan(message_count)
    measure_scan(message_count, "--no-signals")
    sources.MAX_IN_MEMORY_MESSAGES = message_count
    in_memory = render_jsonl(groomwatch.load(model_path).scan(corpus_path, signals=False))
    print(f"The queue of a scan in memory is the same: {in_memory == queue_path.read_text()}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        for name in sys.argv[2:] or ["new", "large"]:
            if step := {"new": benchmark_new_text, "large": benchmark_large_scan}.get(name):
                step(Path(directory))
            elif name in NEW_TEXT_TASKS:
                benchmark_new_text(Path(directory), [name])
            else:
                benchmark_real_chat(Path(directory), name)
