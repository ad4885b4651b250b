"""`watch`: live JSONL messages in, JSONL warnings out."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

import groomwatch
from chatcore.errors import InputError
from chatcore.escaping import escape_for_terminal
from groomwatch.api import DEFAULT_IDLE_DAYS, DEFAULT_MAX_OPEN
from groomwatch.cli import options
from groomwatch.cli.token import STORE

if TYPE_CHECKING:
    from chatcore.streaming.state_store import StateStore
    from groomwatch.api.local_watcher import LocalWatcher


class _Session:
    """The standard streams of one run, and its counts."""

    def __init__(self, columns: Sequence[str], encoding: str | None) -> None:
        from chatcore.readers.columns import ColumnMatcher

        stdin = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
        self.reader_arguments = stdin, ColumnMatcher(columns), self.report_bad_line, encoding
        self.message_count = self._warning_count = self._bad_line_count = 0

    def report_bad_line(self, line: int, cause: str) -> None:
        self._bad_line_count += 1
        options.print_status(escape_for_terminal(f"stdin, line {line}: {cause}; skipped."))

    def write_warnings(self, warnings: Sequence[NamedTuple]) -> None:
        self._warning_count += len(warnings)
        if warnings:
            click.echo("\n".join(json.dumps(warning._asdict()) for warning in warnings))

    @contextmanager
    def print_summary(self, state_store: StateStore, caveat: str) -> Iterator[None]:
        """Print `caveat` before the block, and the counts after it, also on SIGTERM and Ctrl-C."""
        from chatcore.detection.truncation import log_truncation

        try:
            options.print_status(f"Watching stdin. {caveat}")
            yield
        finally:
            log_truncation(state_store.window_counts.truncated, state_store.window_counts.scored)
            options.print_status(
                f"Messages: {self.message_count:,}. Warnings: {self._warning_count:,}. "
                f"Bad lines: {self._bad_line_count:,}. "
                f"Conversations forgotten: {state_store.evicted_count:,}. "
                f"Redeliveries ignored: {state_store.duplicate_count:,}."
            )


@click.command("watch")
@click.argument("model", type=options.INPUT_DIRECTORY, required=False)
@click.option(
    "--local-user", metavar="ID", help="Warn this user about the messages of others. MODEL is then optional."
)
@click.option("--minor", is_flag=True, help="The local user is under 18, so warnings are more sensitive.")
@click.option(
    "--node",
    type=STORE,
    help="Store the local user's verdicts, with their messages, in this federated node's directory.",
)
@click.option(
    "--state", type=STORE, help="Store conversation states in this directory, to resume after a restart."
)
@click.option(
    "--max-open",
    type=click.IntRange(min=1),
    default=DEFAULT_MAX_OPEN,
    help="Beyond this many conversations, evict the longest idle. A platform's --state has no limit.",
)
@click.option(
    "--idle-days",
    type=click.FloatRange(min=0, min_open=True),
    default=DEFAULT_IDLE_DAYS,
    help="Evict a conversation that is idle for this many days.",
)
@options.allow_demo
@click.option(
    "--encoder",
    type=options.NAME_OR_PATH,
    metavar="NAME|DIR",
    help="The encoder's directory, for a model that was trained with one. With --local-user, it is also "
    "the signals' encoder.",
)
@options.columns
@options.encoding
def command(
    model: Path | None,
    local_user: str | None,
    minor: bool,
    node: Path | None,
    state: Path | None,
    max_open: int,
    idle_days: float,
    allow_demo: bool,
    encoder: str | None,
    columns: tuple[str, ...],
    encoding: str | None,
) -> None:
    """Read messages as JSONL on stdin, and write each warning at once, as JSONL.

    A message is {"conversation", "author", "text"}. One that repeats an earlier message and its "id" or
    "line" is ignored. A bad line is reported on stderr and skipped.

    With --local-user, a line may also be that user's answer: {"conversation", "answer"}, where "answer" is
    "report" or "dismiss".
    """
    from chatcore.readers.stream import read_stream
    from groomwatch.api.model import get_encoder_directory
    from groomwatch.ranking.queue import get_demo_caveat

    if local_user is None and (model is None or minor or node):
        cause = "--minor and --node require" if model else "Without MODEL, watch requires"
        raise click.UsageError(f"{cause} --local-user.")
    session = _Session(columns, encoding)
    model_encoder = encoder if local_user is None else get_encoder_directory(encoder)
    loaded_model = groomwatch.load(model, allow_demo=allow_demo, encoder=model_encoder)
    demo_caveat = get_demo_caveat(loaded_model.info if model else None)
    if local_user is not None:
        with loaded_model.watch(
            local_user=local_user,
            minor=minor,
            state=state,
            node=node,
            encoder=encoder,
            max_open=max_open,
            idle_days=idle_days,
        ) as local_watcher:
            caveat = demo_caveat or "A warning is for the local user alone, and is not evidence."
            with session.print_summary(local_watcher.live_conversations, caveat):
                _watch_local_user(local_watcher, session)
        return

    assert model is not None
    state_store: StateStore
    with ExitStack() as stack:
        if state is None:
            watcher = loaded_model.watch(max_open=max_open, idle_days=idle_days)
            state_store = watcher.live_conversations
        else:
            from groomwatch.service.durable_state_store import DurableStateStore
            from groomwatch.service.live_model import LiveModel

            live_model = LiveModel.from_model(loaded_model, model)
            state_store = stack.enter_context(
                closing(DurableStateStore(state, live_model, idle_days, session.write_warnings))
            )
        caveat = demo_caveat or "A warning flags a conversation for review, and is not evidence."
        with session.print_summary(state_store, caveat):
            for batch in read_stream(*session.reader_arguments):
                session.message_count += batch.count
                if state is None:
                    session.write_warnings(watcher.feed_batch(batch))
                else:
                    state_store.feed(batch)


def _watch_local_user(watcher: LocalWatcher, session: _Session) -> None:
    from groomwatch.on_device.answers import parse_answer, read_messages_and_answers

    conversations = watcher.live_conversations
    session.write_warnings(watcher.list_warnings())
    for item in read_messages_and_answers(*session.reader_arguments):
        if isinstance(item, tuple):
            line, record = item
            try:
                answer = parse_answer(*map(record.get, ("answer", "conversation", "author", "id")))
                conversations.validate_answer(answer)
            except InputError as error:
                session.report_bad_line(line, str(error).removesuffix("."))
            else:
                conversations.apply_answer(answer)
        else:
            session.message_count += item.count
            session.write_warnings(watcher.feed_batch(item))
    if session.message_count > conversations.duplicate_count and not conversations.own_message_count:
        options.print_status("No new message was by --local-user; check that the id is the one in the input.")
