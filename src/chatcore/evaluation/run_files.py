"""Read and write run directories. An external system may supply any one of `PREDICTION_FILES` alone."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
import numpy as np

from chatcore.arrays import Floats
from chatcore.corpus.corpus import LineKey, clean_text
from chatcore.detection.model_files import ChecksumManifest, read_json, write_json
from chatcore.detection.model_migrations import JsonObject, upgrade_model_info
from chatcore.errors import InputError
from chatcore.evaluation.runs import ASSUMED_THRESHOLDS, RUN_FILE, RUN_VERSION, RunData, RunInfo
from chatcore.readers.label_files import read_authors, read_lines
from chatcore.readers.sources import Source
from chatcore.storage.checksums import compute_checksums, verify_checksums

AUTHORS_FILE = "authors.txt"
LINES_FILE = "lines.txt"
WINDOWS_FILE = "windows.jsonl"
QUEUE_FILE = "queue.jsonl"
DETAILS_FILE = "details.json"
PREDICTION_FILES = (AUTHORS_FILE, LINES_FILE, WINDOWS_FILE, QUEUE_FILE)


class _WindowRecord(msgspec.Struct, omit_defaults=True):
    conversation: str | int
    scores: list[float | None]
    segment_scores: list[float | None] | None = None


class _QueueRecord(msgspec.Struct):
    """The fields of `scan --format jsonl` that define a ranking."""

    rank: int
    conversation: str | int


class _RunDetails(msgspec.Struct):
    author_scores: dict[str, float] | None = None
    steps: dict[str, list[str]] = msgspec.field(default_factory=dict, name="stages")


def write_run(directory: Path, run: RunData) -> None:
    """Write `run` into the existing `directory`."""
    if run.folds:
        raise InputError(f"Run {run.name} is pooled from folds with thresholds of their own; save each fold.")
    if run.authors is not None:
        write_authors(directory / AUTHORS_FILE, run.authors)
    if run.lines is not None:
        write_lines(directory / LINES_FILE, run.lines)
    if run.author_scores is not None or run.steps:
        steps = {step: sorted(flagged) for step, flagged in run.steps.items()}
        write_json(directory / DETAILS_FILE, _RunDetails(run.author_scores, steps))
    if run.windows is not None:
        segments = run.segment_windows
        with (directory / WINDOWS_FILE).open("wb") as file:
            for conversation_id, scores in run.windows.items():  # msgspec writes NaN as null
                row = _WindowRecord(
                    conversation_id, scores.tolist(), segments[conversation_id].tolist() if segments else None
                )
                file.write(msgspec.json.encode(row) + b"\n")
    if run.ranking is not None:
        records = [_QueueRecord(rank, name) for rank, name in enumerate(run.ranking, 1)]
        (directory / QUEUE_FILE).write_bytes(msgspec.json.Encoder().encode_lines(records))
    paths = [directory / name for name in (*PREDICTION_FILES, DETAILS_FILE) if (directory / name).is_file()]
    checksums = compute_checksums(directory, paths)
    write_json(directory / RUN_FILE, msgspec.to_builtins(run.info) | {"checksums": checksums})


def write_authors(path: Path, authors: Iterable[str]) -> None:
    _write_list(path, sorted(authors))


def write_lines(path: Path, lines: Iterable[LineKey]) -> None:
    _write_list(path, (f"{conversation_id}\t{line}" for conversation_id, line in sorted(lines)))


def _write_list(path: Path, items: Iterable[str]) -> None:
    path.write_text("".join(f"{item}\n" for item in items), encoding="utf-8", newline="\n")


def read_run(path: Path) -> RunData:
    """Read a run directory, or one of its `PREDICTION_FILES`. The run is named after the directory.

    Any other `.jsonl` file is read as a queue from `scan --format jsonl`, and gives its name to the run.
    """
    if path.is_file() and path.suffix == ".jsonl" and path.name not in PREDICTION_FILES:
        return RunData(path.stem, ranking=_read_ranking(path))
    directory = path if path.is_dir() else path.parent
    filenames = [
        name
        for name in PREDICTION_FILES
        if path in (directory, directory / name) and (directory / name).is_file()
    ]
    if not filenames:
        raise InputError(
            f"{path} is not a run: expected a directory with one of {', '.join(PREDICTION_FILES)}."
        )
    run = RunData(directory.resolve().name)
    if (directory / RUN_FILE).is_file():
        run.info = _read_info(directory / RUN_FILE, None if path == directory else path.name)
    if AUTHORS_FILE in filenames:
        run.authors = read_authors(directory / AUTHORS_FILE)
        if (directory / DETAILS_FILE).is_file():
            details = read_json(directory / DETAILS_FILE, _RunDetails)
            run.author_scores = details.author_scores
            run.steps = {step: frozenset(flagged) for step, flagged in details.steps.items()}
    if LINES_FILE in filenames:
        run.lines = read_lines(directory / LINES_FILE)
    if WINDOWS_FILE in filenames:
        run.windows, run.segment_windows = _read_windows(directory / WINDOWS_FILE)
    if QUEUE_FILE in filenames:
        run.ranking = _read_ranking(directory / QUEUE_FILE)
    return run


def _read_info(path: Path, selected_file: str | None) -> RunInfo:
    """Read `run.json` and verify the checksums of all files, or of those that `selected_file` needs."""
    checksums = read_json(path, ChecksumManifest, RUN_VERSION).checksums
    if selected_file is not None:
        required_files = {selected_file, DETAILS_FILE} if selected_file == AUTHORS_FILE else {selected_file}
        checksums = {name: checksums[name] for name in required_files & checksums.keys()}
    verify_checksums(path, checksums)
    info = read_json(path, RunInfo, RUN_VERSION, _upgrade_run_info)
    if info.model is not None:
        info.thresholds.check_range(path)
    return info


def _upgrade_run_info(content: JsonObject) -> JsonObject:
    content = {key: value for key, value in content.items() if key != "checksums"}
    if isinstance(model := content.get("model"), dict):
        content["model"] = upgrade_model_info(model)
    if isinstance(thresholds := content.get("thresholds"), dict) and "window" not in thresholds:
        content["thresholds"] = thresholds | {"basis": ASSUMED_THRESHOLDS.basis}
    return content


def _read_windows(path: Path) -> tuple[dict[str, Floats], dict[str, Floats] | None]:
    windows: dict[str, Floats] = {}
    segments: dict[str, Floats] = {}
    for conversation_id, record in _read_records(path, _WindowRecord):
        windows[conversation_id] = np.array(record.scores, float)
        if record.segment_scores is not None:
            segments[conversation_id] = np.array(record.segment_scores, float)
    return windows, segments or None


def _read_ranking(path: Path) -> list[str]:
    ranks = {conversation_id: record.rank for conversation_id, record in _read_records(path, _QueueRecord)}
    return sorted(ranks, key=ranks.__getitem__)


def _read_records[T: (_WindowRecord, _QueueRecord)](path: Path, schema: type[T]) -> Iterator[tuple[str, T]]:
    """Yield the conversation id and record of each line of a JSONL file.

    A line may hold a whole conversation's scores, so the corpus readers' line limit does not apply.
    """
    source, decoder = Source.from_path(path), msgspec.json.Decoder(schema)
    conversation_ids = set()
    with path.open("rb") as file:
        for line_number, raw_line in enumerate(file, 1):
            line = source.decode(raw_line, line_number)
            if not line.strip():
                continue
            try:
                record = decoder.decode(line)
            except (msgspec.MsgspecError, RecursionError) as error:
                cause = str(error)
                if schema is _QueueRecord:
                    cause += "; expected a queue of conversations, from `scan --format jsonl`"
                elif "NaN" in line:
                    cause = "JSON has no NaN; write null for a skipped window"
                raise source.build_error(cause, line_number) from None
            conversation_id = clean_text(str(record.conversation))
            if conversation_id in conversation_ids:
                raise source.build_error(f"conversation {conversation_id!r} is listed twice", line_number)
            conversation_ids.add(conversation_id)
            yield conversation_id, record
