"""Starts `serve` for a benchmark, and measures it through HTTP."""

import re
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
from prometheus_client.parser import text_string_to_metric_families
from timing import CLI_COMMAND, run_cli, time_call

POLL_INTERVAL_SECONDS = 0.1


@contextmanager
def start_server(store, *options):
    token = run_cli("token", store, f"bench-{time.time_ns()}", "--role", "admin")[1].strip()
    command = [*CLI_COMMAND, "serve", store, *options, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(
                match[1] for line in process.stderr if (match := re.match(r"Serving on (\S+)\.", line))
            )
            with httpx.Client(
                base_url=url, headers={"Authorization": f"Bearer {token}"}, timeout=600
            ) as client:
                client.get("/healthz")
                yield process, client
        finally:
            process.terminate()


def post_messages(client, body):
    response = client.post("/v1/messages", content=body).raise_for_status().json()
    assert not response["duplicates"] and not response["rejected"]
    return response["accepted"]


def print_result(label, figure, unit, target, is_met):
    print(f"{label}: {figure:,.1f} {unit} (target {target:,}, {'met' if is_met else 'MISSED'})", flush=True)


def measure_latency(label, request, inputs, percentile, target):
    ms = 1000 * np.array([time_call(request, value)[0] for value in inputs])
    figure = np.percentile(ms, percentile)
    label += f" (first {ms[0]:.1f} ms, median {np.median(ms):.1f} ms), percentile {percentile}"
    print_result(label, figure, "ms", target, figure <= target)


def measure_memory(label, process):
    peak = int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1000
    print_result(label, peak, "MB at most", 2_000, peak <= 2_000)


def read_metric(client, name):
    families = text_string_to_metric_families(client.get("/metrics").raise_for_status().text)
    return next(sample.value for family in families for sample in family.samples if sample.name == name)


def read_cpu_seconds(client):
    return read_metric(client, "process_cpu_seconds_total")


def wait_until_ranked(client):
    while read_metric(client, "groomwatch_unranked_conversations"):
        time.sleep(POLL_INTERVAL_SECONDS)
