"""Measure the throughput of the XML, JSONL and CSV readers, and their scaling at ten times the size.

Each file is read in a new process. The baselines only load the same columns into lists. `data check` is also
timed with ElementTree instead of the PAN12 XML reader, which is kept only if twice as fast.
"""

import csv
import gzip
import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from timing import get_standins_directory, print_comparison, time_call

TARGET_MESSAGES_PER_SECOND = 300_000
REPEAT_COUNT = 2  # The fastest run is reported.


def read_xml_baseline(path):
    rows = []
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        for _, element in ElementTree.iterparse(file):
            if element.tag == "conversation":
                rows += [
                    (element.get("id"), message.get("line"), *(child.text for child in message))
                    for message in element
                ]
                element.clear()
    return rows


def read_jsonl_baseline(path):
    with path.open(encoding="utf-8") as file:
        return [tuple(json.loads(line).values()) for line in file]


def read_csv_baseline(path):
    with path.open(encoding="utf-8", newline="") as file:
        return [tuple(row.values()) for row in csv.DictReader(file)]


BASELINE_READERS = {
    "xml": read_xml_baseline,
    "xml.gz": read_xml_baseline,
    "jsonl": read_jsonl_baseline,
    "csv": read_csv_baseline,
}


def write_corpus_files(directory, source_path, copy_count):
    """Write the corpus in each format, repeated `copy_count` times with new ids in each copy."""
    from chatcore.readers import read_corpus

    corpus, markup = read_corpus(source_path), gzip.decompress(source_path.read_bytes())
    body = markup[markup.index(b"  <conversation ") : markup.rindex(b"</conversations>")]
    names = ["conversation", "line", "author", "time", "text"]
    with (
        (directory / "chats.xml").open("wb") as xml,
        gzip.open(directory / "chats.xml.gz", "wb", compresslevel=6 if copy_count == 1 else 1) as gzip_file,
        (directory / "chats.jsonl").open("w", encoding="utf-8") as jsonl,
        (directory / "chats.csv").open("w", encoding="utf-8", newline="") as csv_file,
    ):
        writer = csv.writer(csv_file)
        writer.writerow(names)
        for copy_index in range(copy_count):
            renamed = body.replace(b' id="', b' id="%d' % copy_index).replace(
                b"<author>", b"<author>%d" % copy_index
            )
            for file in (xml, gzip_file):
                file.write(
                    b"<conversations>\n" * (copy_index == 0)
                    + renamed
                    + b"</conversations>" * (copy_index == copy_count - 1)
                )
            conversations = [f"{copy_index}{corpus.conversations[c]}" for c in corpus.conversation.tolist()]
            authors = [f"{copy_index}{corpus.authors[a]}" for a in corpus.author.tolist()]
            for row in zip(
                conversations, corpus.line.tolist(), authors, corpus.time, corpus.text, strict=True
            ):
                writer.writerow(row)
                jsonl.write(json.dumps(dict(zip(names, row, strict=True)), ensure_ascii=False) + "\n")


def measure_reader(reader, path):
    """Run `reader` in a subprocess. Return messages per second and peak memory in MB."""
    command = [sys.executable, __file__, "--read", reader, path]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def run_reader(reader, path):
    from chatcore.readers import read_corpus

    seconds, messages = time_call(BASELINE_READERS.get(reader, read_corpus), Path(path))
    print(json.dumps([len(messages) / seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024]))


def read_with_elementtree(source):
    """Read PAN12 XML with a minimal reader on the standard library's fastest XML parser."""
    from chatcore.readers.messages import MessageBuffer
    from chatcore.readers.safe_xml import unescape_html

    messages, parser = MessageBuffer(), ElementTree.XMLPullParser(["end"])
    for chunk in source.iter_chunks():
        parser.feed(chunk)
        rows = []
        for _, conversation in parser.read_events():
            if conversation.tag == "conversation":
                name = conversation.get("id")
                rows += [
                    (
                        name,
                        message.findtext("author"),
                        unescape_html(message.findtext("text")),
                        message.findtext("time"),
                        message.get("line"),
                    )
                    for message in conversation
                ]
                conversation.clear()
        if rows:
            messages.extend(*zip(*rows, strict=True))
    return messages.finish(source, "PAN12 XML")


def run_data_check(parser, path):
    from chatcore.readers.research import pan_xml
    from groomwatch.cli import main

    if parser == "elementtree":
        pan_xml.read_pan_xml = read_with_elementtree
    main(["data", "check", path])


def compare_xml_parsers(path):
    min_seconds, outputs = {}, set()
    for parser in ["ours", "elementtree"] * REPEAT_COUNT:
        command = [sys.executable, __file__, "--check", parser, path]
        seconds, process = time_call(subprocess.run, command, check=True, stdout=subprocess.PIPE)
        min_seconds[parser] = min(seconds, min_seconds.get(parser, seconds))
        outputs.add(process.stdout)
    agreement = "The outputs are the same." if len(outputs) == 1 else "THE OUTPUTS DIFFER."
    print_comparison(
        "data check on XML, against ElementTree",
        min_seconds["ours"],
        min_seconds["elementtree"],
        2,
        agreement,
    )


def main():
    source_path, unscaled_results = get_standins_directory() / "persuasion" / "train.xml.gz", {}
    compare_xml_parsers(source_path)
    for copy_count in (1, 10):
        with tempfile.TemporaryDirectory() as directory:
            # Written by a subprocess, because a child process inherits its parent's peak memory.
            subprocess.run(
                [sys.executable, __file__, "--write", directory, source_path, str(copy_count)], check=True
            )
            for format in BASELINE_READERS:
                path = Path(directory, f"chats.{format}")
                speed, memory = max(
                    measure_reader("ours", path) for _ in range(REPEAT_COUNT if copy_count == 1 else 1)
                )
                if copy_count == 1:
                    unscaled_results[format] = speed, memory
                    baseline_speed = max(measure_reader(format, path) for _ in range(REPEAT_COUNT))[0]
                    comparison = f"{speed / baseline_speed:.1f}x the baseline"
                else:
                    time_ratio, memory_ratio = (
                        10 * unscaled_results[format][0] / speed,
                        memory / unscaled_results[format][1],
                    )
                    comparison = f"{time_ratio:.1f}x the time, {memory_ratio:.1f}x the memory"
                status = "met" if speed >= TARGET_MESSAGES_PER_SECOND else "MISSED"
                print(
                    f"Reading {format}, {copy_count} x persuasion: {speed:,.0f} messages/s "
                    f"(target {TARGET_MESSAGES_PER_SECOND:,}, {status}), {memory:,.0f} MB, {comparison}.",
                    flush=True,
                )


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--read", reader, path]:
            run_reader(reader, path)
        case ["--write", directory, source_path, copy_count]:
            write_corpus_files(Path(directory), Path(source_path), int(copy_count))
        case ["--check", parser, path]:
            run_data_check(parser, path)
        case _:
            main()
