"""The on-device bundle: its size, its latency in Chromium, and its agreement with Python's warnings.

In each conversation, the first speaker is the device's user, a minor, and the second is their contact.
`latency` needs chromium, chromedriver and `make node_modules`.
"""

import argparse
import json
import os
import shutil
import tempfile
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from pathlib import Path

import numpy as np

import groomwatch
from groomwatch.export import MAX_MESSAGE_LENGTH
from groomwatch.export.runner import BundleRunner

ROOT = Path(__file__).resolve().parent.parent
WARMUP_MESSAGE_COUNT = 50
LOAD_SCRIPT = """(async () => {
    const start = performance.now();
    const { loadDetector } = await import("./bundle/host.mjs");
    globalThis.detector = await loadDetector(async (name) => (await fetch(`bundle/${name}`)).bytes());
    return performance.now() - start;
})()"""
OBSERVE_SCRIPT = """(async (event) => {
    const start = performance.now();
    await detector.observe(detector.createState(), event);
    return performance.now() - start;
})"""


def list_conversations(corpus):
    """Return the events of each conversation's first two speakers, as `BundleRunner` takes them."""
    corpus, conversations = corpus.nonempty_messages, []
    for start, end in pairwise(corpus.offsets):
        speakers = list(dict.fromkeys(corpus.author[start:end]))[:2]
        messages = [
            (author == speakers[0], text[:MAX_MESSAGE_LENGTH])
            for author, text in zip(corpus.author[start:end], corpus.text[start:end], strict=True)
            if author in speakers
        ]
        if len(speakers) == 2:
            conversations.append(
                [
                    {
                        "text": text,
                        "previous_text": "" if was_user else previous,
                        "is_local_user": bool(is_user),
                    }
                    for (was_user, previous), (is_user, text) in pairwise([(True, ""), *messages])
                ]
            )
    return conversations


def find_python_warnings(model, conversations):
    """Return the 1-based position of each conversation's warning, or 0 for none."""
    watcher, positions = model.watch(local_user="user", minor=True), np.zeros(len(conversations), int)
    messages = (
        {
            "conversation": str(index),
            "author": "user" if event["is_local_user"] else "contact",
            "text": event["text"],
        }
        for index, events in enumerate(conversations)
        for event in events
    )
    for warning in watcher.feed_many(messages):
        positions[int(warning.conversation)] = warning.message
    return positions


def find_bundle_warning(runner, events):
    state = runner.create_state()
    for position, event in enumerate(events, 1):
        if not event["is_local_user"]:
            outputs = runner.run_event(state, **event, is_minor=True)
            if outputs["warning"]:
                return position
            state = outputs["new_state"]
    return 0


def measure_agreement(bundle, model, conversations, sample_size):
    """Sample the conversations with and without a warning from Python, and weight the strata by size."""
    rng, runner = np.random.default_rng(0), BundleRunner(bundle)
    expected = find_python_warnings(model, conversations)
    actual, weights = np.zeros_like(expected), np.zeros(len(expected))
    for name, stratum in (
        ("warns", np.flatnonzero(expected)),
        ("does not warn", np.flatnonzero(expected == 0)),
    ):
        sample = rng.permutation(stratum)[:sample_size]
        actual[sample] = [find_bundle_warning(runner, conversations[index]) for index in sample]
        difference_count = np.sum(actual[sample] != expected[sample])
        weights[sample] = len(stratum) / max(len(sample), 1)
        print(
            f"Python {name} in {len(stratum):,} conversations. Of {len(sample):,} sampled, the bundle "
            f"warns in {np.count_nonzero(actual[sample]):,}, and {difference_count:,} differ."
        )
    for name, selected in (
        ("all conversations", weights),
        ("either warns", weights * (actual + expected > 0)),
    ):
        same_outcome = np.average((actual > 0) == (expected > 0), weights=selected)
        same_message = np.average(actual == expected, weights=selected)
        print(f"Agreement, {name}: {same_outcome:.2%} on whether to warn, {same_message:.2%} on the message.")


@contextmanager
def open_page(directory):
    """Serve `directory` on loopback, and yield a Chromium that shows a page with the host's import map."""
    from selenium import webdriver

    shutil.copy(ROOT / "tests/groomwatch/export/page.html", directory)
    (directory / "node_modules").symlink_to(ROOT / "node_modules")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    options.arguments.extend(
        ["--headless", "--disable-background-networking"] + ["--no-sandbox"] * (os.geteuid() == 0)
    )
    with (
        ThreadingHTTPServer(
            ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)
        ) as server,
        webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        driver.get(f"http://127.0.0.1:{server.server_port}/page.html")
        driver.execute_cdp_cmd("Performance.enable", {})
        yield driver
        server.shutdown()


def time_script(driver, script):
    """Return the milliseconds that `script` reports, and those of the page's thread on the CPU."""

    def read_thread_time():
        metrics = driver.execute_cdp_cmd("Performance.getMetrics", {})["metrics"]
        return next(1000 * metric["value"] for metric in metrics if metric["name"] == "ThreadTime")

    start = read_thread_time()
    response = driver.execute_cdp_cmd("Runtime.evaluate", {"expression": script, "awaitPromise": True})
    return response["result"]["value"], read_thread_time() - start


def measure_latency(bundle, conversations, sample_size):
    """Time tokenization and the graph on random messages from contacts."""
    events = [event for events in conversations for event in events if not event["is_local_user"]]
    sample = np.random.default_rng(0).choice(events, WARMUP_MESSAGE_COUNT + sample_size, replace=False)
    arguments = [
        json.dumps({"text": event["text"], "previousText": event["previous_text"]}) for event in sample
    ]
    with open_page(bundle.parent) as driver:
        load_times = time_script(driver, LOAD_SCRIPT)
        times = np.array([time_script(driver, f"{OBSERVE_SCRIPT}({argument})") for argument in arguments])
    for name, load_time, column in zip(("Wall clock", "CPU"), load_times, times.T, strict=True):
        median, p95, p99 = np.percentile(column[WARMUP_MESSAGE_COUNT:], [50, 95, 99])
        print(
            f"{name}: median {median:.1f} ms, 95th percentile {p95:.1f} ms, 99th {p99:.1f} ms. Loading takes "
            f"{load_time:.0f} ms, and the slowest warm-up {column[:WARMUP_MESSAGE_COUNT].max():.0f} ms."
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["latency", "agreement"])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--model", type=Path)
    parser.add_argument(
        "--sample", type=int, default=1000, help="Messages, or conversations of each stratum."
    )
    parser.add_argument("--conversations", type=int, help="Use only this many random conversations.")
    arguments = parser.parse_args()
    model = groomwatch.load(arguments.model, allow_demo=True)
    conversations = list_conversations(groomwatch.read(arguments.corpus))
    indices = np.random.default_rng(1).permutation(len(conversations))[: arguments.conversations]
    conversations = [conversations[index] for index in sorted(indices)]
    with tempfile.TemporaryDirectory() as directory:
        groomwatch.export_bundle(bundle := Path(directory, "bundle"), model, allow_unprotected=True)
        state_bytes = json.loads((bundle / "manifest.json").read_bytes())["state"]["bytes"]
        bundle_bytes = sum(file.stat().st_size for file in bundle.iterdir())
        print(f"Bundle {bundle_bytes / 1e6:.1f} MB, state {state_bytes} B.")
        if arguments.measure == "latency":
            measure_latency(bundle, conversations, arguments.sample)
        else:
            measure_agreement(bundle, model, conversations, arguments.sample)


if __name__ == "__main__":
    main()
