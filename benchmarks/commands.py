"""Time every command and the Python API end to end, on a small input and on copies of persuasion.

usage: commands.py STANDINS_DIR [COPY_COUNT]

COPY_COUNT is 1 by default, and 0 times only the small input. On persuasion, the `fl` commands and `calibrate`
share an embedding cache. It is GROOMWATCH_CACHE if that is set, so their times then depend on its content.
"""

import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from detection import read_split
from timing import CLI_COMMAND, get_standins_directory, time_call

from chatcore.corpus.writers import write_jsonl
from groomwatch.demo_corpus import generate_demo_corpus

API = "import groomwatch, sys; groomwatch.load(sys.argv[1], allow_demo=True).scan(sys.argv[2])"


def measure_command(label, *command, stdin=os.devnull):
    with Path(stdin).open("rb") as source:
        seconds, process = time_call(
            subprocess.run, list(map(str, command)), stdin=source, capture_output=True, text=True
        )
    if process.returncode:
        sys.exit(f"{label} failed:\n{process.stderr[-2000:]}")
    print(f"{label:34}{seconds:8.2f} s", flush=True)


def write_copies(path, corpus, labels, copy_count):
    """Write copies under new ids. Their texts repeat, so an encoder processes only one copy."""
    with path.open("wb") as output_file:
        for copy in range(copy_count):
            names = {"conversations": corpus.conversations, "authors": corpus.authors}
            renamed = replace(
                corpus, **{kind: [f"{copy}{name}" for name in ids] for kind, ids in names.items()}
            )
            write_jsonl(
                part := path.with_suffix(".part"),
                renamed,
                replace(labels, authors={f"{copy}{name}" for name in labels.authors}),
            )
            output_file.write(part.read_bytes())


def main():
    persuasion = get_standins_directory().resolve() / "persuasion"
    copy_count = int(sys.argv[2]) if len(sys.argv) > 2 else 1
    with tempfile.TemporaryDirectory() as directory:
        if copy_count:
            write_copies(Path(directory, "large.jsonl"), *read_split("persuasion", "test"), copy_count)
        os.environ.setdefault("GROOMWATCH_CACHE", str(Path(directory, "cache")))
        os.chdir(directory)
        tiny, large = Path("tiny.jsonl"), Path("large.jsonl")
        write_jsonl(tiny, *generate_demo_corpus("train", 300))
        write_jsonl(unseen := Path("unseen.jsonl"), *generate_demo_corpus("test", 300))
        training = [persuasion / "train.xml.gz", "--authors", persuasion / "train-authors.txt"]

        def run(label, *arguments, **options):
            measure_command(label, *CLI_COMMAND, *label.split(",")[0].split(), *arguments, **options)

        print("A tiny input: 300 demo chats")
        run("--help")
        for dp in ("none", "dpfedavg"):
            run(f"fl train --dp {dp}", tiny, "--public-share", 0.3, "--no-cache", "-o", "fl", "--force")
        run("fl few-shot", tiny, "--no-cache", "-o", "few")
        run("fl invert", tiny, "--no-cache")
        run("fl audit")
        for corpus in (tiny, large) if copy_count else (tiny,):
            if corpus is large:
                print(f"{copy_count} x persuasion's test set, with models of its training set and a cache")
                run(
                    "fl train, on one persuasion",
                    *training,
                    "--public-share",
                    0.19,
                    "--cache",
                    "-o",
                    "fl",
                    "--force",
                )
            source = [corpus] if corpus is tiny else [*training, "--lexicon", persuasion / "lexicon"]
            label = "pan12 train" if corpus is tiny else "pan12 train, on one persuasion"
            run(label, *source, "-o", "svm", "--force")
            run("data check", corpus)
            run("data convert", corpus, "-o", "converted.jsonl", "--force")
            run("data shard", corpus, "--nodes", 4, "-o", "nodes", "--force")
            run("pan12 predict", "svm", corpus, "-o", "r/svm", "--force")
            cache = "--no-cache" if corpus is tiny else "--cache"
            run("fl predict", "fl", corpus, cache, "-o", "r/fl", "--force")
            run("evaluate", "r/svm", "r/fl", "--corpus", corpus)
            validation = unseen if corpus is tiny else corpus
            run("calibrate", "fl", validation, cache, "--max-fpr", 0.05, "-o", "strict", "--force")
            run("scan, no model", corpus)
            run("scan", corpus, "--model", "svm")
            if corpus is tiny:  # benchmarks/watching.py has watch under load
                run("watch", "svm", stdin=corpus)
                measure_command("groomwatch.load(...).scan(...)", sys.executable, "-c", API, "svm", corpus)


if __name__ == "__main__":
    main()
