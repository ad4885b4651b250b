"""`watch`: throughput relative to `predict`, single-message latency, and memory at 100,000 conversations.

Memory is linear in the open conversations, so it is extrapolated from 10,000 and 30,000 of them.
Model directories may follow STANDINS_DIR. Otherwise one model of each family is trained first.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
from timing import CLI_COMMAND, get_standins_directory, print_comparison, run_cli, time_call

from chatcore.detection.model_files import MODEL_FILE, read_model_info
from chatcore.detection.warning_rule import compute_warning_latencies
from chatcore.detection.windows import WINDOW_SIZE
from chatcore.evaluation.run_files import read_run
from chatcore.readers import read_corpus

OPEN_CONVERSATION_COUNT = 100_000
MEASURED_CONVERSATION_COUNTS = 10_000, 30_000
THROUGHPUT_MESSAGE_COUNTS = {"pan12": 100_000, "federated": 10_000}
LATENCY_SAMPLE_COUNT = 1_000


def encode_message(conversation, author, text):
    return json.dumps({"conversation": conversation, "author": author, "text": text}).encode() + b"\n"


def interleave_messages(corpus, message_count):
    """Yield the messages of the first conversations, randomly interleaved but in order within each."""
    size = corpus.offsets[np.searchsorted(corpus.offsets, min(message_count, len(corpus)))]
    turns = np.random.default_rng(0).permutation(corpus.conversation[:size])
    for row in np.argsort(np.argsort(turns, kind="stable")).tolist():
        yield encode_message(
            corpus.conversations[corpus.conversation[row]],
            corpus.authors[corpus.author[row]],
            corpus.text[row],
        )


@contextmanager
def start_watch(model, directory, threshold):
    """Yield a `watch` process that runs a copy of `model` with the window threshold `threshold`."""
    copy = shutil.copytree(model, directory / "model", dirs_exist_ok=True)
    info = json.loads((copy / MODEL_FILE).read_text())
    info["thresholds"] |= {"window": threshold, "skepticism": 5}
    (copy / MODEL_FILE).write_text(json.dumps(info))
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*CLI_COMMAND, "watch", copy, "--allow-demo"], **pipes) as process:
        while (log_line := process.stderr.readline()) and not log_line.startswith(b"Watching"):
            pass
        yield process


def measure_throughput(name, model, corpus, directory):
    family = read_model_info(model).family
    path, run = directory / "live.jsonl", directory / "run"
    path.write_bytes(b"".join(interleave_messages(corpus, THROUGHPUT_MESSAGE_COUNTS[family])))
    os.environ["GROOMWATCH_CACHE"] = tempfile.mkdtemp(dir=directory)  # An empty cache.
    # Compiles the kernels.
    subprocess.run([*CLI_COMMAND, "watch", model], input=b"", check=True, capture_output=True)
    batch_seconds, _ = run_cli(
        "pan12" if family == "pan12" else "fl",
        "predict",
        model,
        path,
        "--task",
        "early",
        "-o",
        run,
        "--force",
    )
    command = [*CLI_COMMAND, "watch", model, "--allow-demo"]
    live_seconds, process = time_call(
        subprocess.run, command, input=path.read_bytes(), check=True, stdout=subprocess.PIPE
    )

    result, streamed_corpus = read_run(run), read_corpus(path)
    thresholds = result.info.thresholds
    scores = np.concatenate([result.windows[c] for c in streamed_corpus.conversations])
    latencies = compute_warning_latencies(
        scores, streamed_corpus.nonempty_messages.offsets, thresholds.window, thresholds.skepticism
    ).tolist()
    expected = {
        (conversation, latency)
        for conversation, latency in zip(streamed_corpus.conversations, latencies, strict=True)
        if latency
    }
    warned = {
        (alert["conversation"], alert["message"]) for alert in map(json.loads, process.stdout.splitlines())
    }
    check = f"{len(streamed_corpus):,} messages; {len(warned ^ expected)} of {len(expected)} warnings differ."
    print_comparison(f"watch against predict, {name}", live_seconds, batch_seconds, 0.5, check)


def measure_latency(name, model, corpus, directory):
    """Time single messages. At threshold 0, each conversation's fifth message raises a warning."""
    texts, latencies_ms = corpus.nonempty_messages.text, []
    with start_watch(model, directory, 0) as process:
        process.stdin.writelines(
            encode_message(conversation, "a", "hello")
            for conversation in range(LATENCY_SAMPLE_COUNT + 1)
            for _ in range(4)
        )
        for conversation in range(LATENCY_SAMPLE_COUNT + 1):
            started = time.perf_counter()
            process.stdin.write(encode_message(conversation, "b", texts[conversation]))
            process.stdin.flush()
            assert json.loads(process.stdout.readline())["conversation"] == str(conversation)
            latencies_ms.append(1000 * (time.perf_counter() - started))
    median, p99 = np.percentile(latencies_ms[1:], [50, 99])  # The first sample includes the backlog.
    verdict = "met" if p99 < 50 else "MISSED"
    print(f"A lone message, {name}: median {median:.1f} ms, p99 {p99:.1f} ms (target 50, {verdict}).")


def measure_megabytes(model, corpus, directory, conversation_count):
    """Return the final RSS. A threshold above 1 raises no warning, so each conversation keeps its window."""
    # Encoding this many distinct texts would take hours, and digests have a fixed size anyway.
    texts = corpus.nonempty_messages.text[: None if read_model_info(model).family == "pan12" else 10]
    encoded_texts = [json.dumps(text).encode() for text in texts]
    with start_watch(model, directory, 1 + 5e-7) as process:
        for turn in range(WINDOW_SIZE):
            process.stdin.writelines(
                b'{"conversation":"%032d","author":"%d-%030d","text":%s}\n'
                % (
                    conversation,
                    turn % 2,
                    conversation,
                    encoded_texts[(turn * conversation_count + conversation) % len(encoded_texts)],
                )
                for conversation in range(conversation_count)
            )
        process.stdin.close()
        # A child's `ru_maxrss` starts at its parent's peak, which could hide the smaller measurement.
        peak_bytes, monitored = 0, psutil.Process(process.pid)
        while process.poll() is None:
            peak_bytes = max(peak_bytes, monitored.memory_info().rss)
            time.sleep(0.01)
        assert process.returncode == 0
    return peak_bytes / 1e6


def measure_memory(name, model, corpus, directory):
    peaks = [measure_megabytes(model, corpus, directory, count) for count in MEASURED_CONVERSATION_COUNTS]
    peak = np.polyval(np.polyfit(MEASURED_CONVERSATION_COUNTS, peaks, 1), OPEN_CONVERSATION_COUNT)
    print(
        f"{OPEN_CONVERSATION_COUNT:,} open conversations of {WINDOW_SIZE} messages, {name}: {peak:,.0f} MB "
        f"(target 2,000, {'met' if peak < 2000 else 'MISSED'}), extrapolated from {peaks[0]:,.0f} and "
        f"{peaks[1]:,.0f} MB."
    )


def train_models(data, directory):
    labelled = (data / "train.xml.gz", "--authors", data / "train-authors.txt")
    run_cli("pan12", "train", *labelled, "--lexicon", data / "lexicon", "-o", directory / "pan12")
    # The federated model's speed does not depend on its training data.
    run_cli("fl", "train", "--dp", "none", "-o", directory / "federated")
    return [directory / "pan12", directory / "federated"]


def main():
    data = get_standins_directory() / "persuasion"
    corpus = read_corpus(data / "test.xml.gz")
    with tempfile.TemporaryDirectory() as temporary_directory:
        for model in [Path(name) for name in sys.argv[2:]] or train_models(data, Path(temporary_directory)):
            for measure in (measure_throughput, measure_latency, measure_memory):
                measure(model.name, model, corpus, Path(tempfile.mkdtemp(dir=temporary_directory)))


if __name__ == "__main__":
    main()
