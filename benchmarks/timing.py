"""Shared helpers of the benchmark scripts: timing, running the CLI, and printing speed ratios."""

import subprocess
import sys
import time
from pathlib import Path

CLI_COMMAND = [sys.executable, str(Path(__file__).resolve().parent.parent / "cli.py")]


def get_standins_directory():
    """Return the directory of stand-in corpora, which is every script's first argument."""
    if len(sys.argv) < 2 or not Path(sys.argv[1], "persuasion").is_dir():
        sys.exit(f"usage: {sys.argv[0]} STANDINS_DIR (containing persuasion/, comedy/ and friction/)")
    return Path(sys.argv[1])


def time_call(function, *args, **kwargs):
    """Call `function`, and return the wall-clock seconds and its result."""
    started = time.perf_counter()
    result = function(*args, **kwargs)
    return time.perf_counter() - started, result


def run_cli(*args):
    """Run one command in a new process, and return the wall-clock seconds and its stdout."""
    seconds, process = time_call(
        subprocess.run, [*CLI_COMMAND, *map(str, args)], check=True, stdout=subprocess.PIPE, text=True
    )
    return seconds, process.stdout


def print_comparison(task, seconds, peer_seconds, target_ratio, note=""):
    """Print the speed ratio on one task, and whether it reaches `target_ratio`."""
    status = "met" if peer_seconds / seconds >= target_ratio else "MISSED"
    ratio = f"{seconds:.3g} s against {peer_seconds:.3g} s = {peer_seconds / seconds:.1f}x"
    print(f"{task}: {ratio} (target {target_ratio}x, {status}). {note}", flush=True)
