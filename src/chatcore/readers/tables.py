"""Logic shared by all tabular formats: one message per row, with optional label, recipient and ages."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from chatcore.corpus.age_records import AgeRecords
from chatcore.corpus.corpus import Corpus, Labels, Origin, clean_text, clean_texts
from chatcore.readers.cell_formatting import GROUP_RECIPIENT
from chatcore.readers.cell_parsing import FALSE_VALUES, TRUE_VALUES, parse_is_minor
from chatcore.readers.messages import InvalidRowError, MessageBuffer, ReadResult, describe_invalid_id
from chatcore.readers.sources import Source
from chatcore.readers.times import is_unsorted, parse_record_times, sort_by_time

_TRUE_LABELS, _FALSE_LABELS = TRUE_VALUES | {"predator"}, FALSE_VALUES | {"non-predator", ""}
# For each age field: the field that identifies the user, and the kind of value.
_AGE_FIELDS = {
    "age": ("author", "age"),
    "minor": ("author", "minor"),
    "recipient_age": ("recipient", "age"),
    "recipient_minor": ("recipient", "minor"),
}
_NULL_RECIPIENTS = ("\\N", "NULL", GROUP_RECIPIENT)  # No single recipient. Databases export the first two.


class TableBuilder(MessageBuffer):
    """Buffers the rows of a table, with their labels and age records."""

    def __init__(self) -> None:
        super().__init__()
        self.columns: dict[str, str] = {}
        self.constants: Mapping[str, str] = {}  # By field, for batches that lack the field.
        self.is_paired = False  # Conversation ids are derived from sender and recipient.

    def clear(self) -> None:
        super().clear()
        self._labels: set[tuple[int, int, str]] = set()  # (conversation code, author code, label)
        # The (row, time) of the newest occurrence of each (user id, "age" or "minor", cell).
        self._ages: dict[tuple[str, str, str], tuple[int, float]] = {}

    def add_batch(self, columns: Mapping[str, Sequence[str]]) -> None:
        """Add rows, given as one sequence of cells per field. Raises `InvalidRowError`."""
        start, fields = len(self.text), dict(columns)
        for field in self.constants.keys() - fields.keys():
            fields[field] = [self.constants[field]] * len(fields["text"])
        if "conversation" not in fields and GROUP_RECIPIENT in fields["recipient"]:
            cause = "the recipient is a list of several people; name a column with --column conversation=NAME"
            raise InvalidRowError(fields["recipient"].index(GROUP_RECIPIENT), cause)
        if "recipient" in fields:
            fields["recipient"] = [
                "" if recipient in _NULL_RECIPIENTS else recipient for recipient in fields["recipient"]
            ]
        if "conversation" not in fields:
            self.is_paired = True
            fields["author"], fields["recipient"] = (
                _normalize_user_ids(fields, user_field) for user_field in ("author", "recipient")
            )
            fields["conversation"] = list(
                map(_format_pair_id, fields["author"], fields["recipient"], strict=True)
            )
        self.extend(
            **{name: cells for name, cells in fields.items() if name != "label" and name not in _AGE_FIELDS}
        )
        if "label" in fields:
            codes = self.conversation.codes[start:], self.author.codes[start:]
            self._labels.update(zip(*codes, fields["label"], strict=True))
        if self.has_ages(fields):
            self._add_ages(fields, start)

    @staticmethod
    def has_ages(fields: Iterable[str]) -> bool:
        """Return whether any of `fields` gives a user's age."""
        return not _AGE_FIELDS.keys().isdisjoint(fields)

    def _add_ages(self, fields: Mapping[str, Sequence[str]], first_row: int) -> None:
        times = parse_record_times(fields.get("time") or [""] * len(fields["author"]))
        order = np.argsort(times, kind="stable").tolist()
        for name, (user_field, kind) in _AGE_FIELDS.items():
            if name in fields and user_field in fields:
                users, cells = fields[user_field], fields[name]
                for key, row in {(users[row], kind, cells[row]): row for row in order}.items():
                    if key not in self._ages or not times[row] < self._ages[key][1]:
                        self._ages[key] = first_row + row, float(times[row])

    def add_arrays(self, columns: Mapping[str, Sequence[str]], arrays: Mapping[str, Any]) -> None:
        """Add a batch whose fields in `arrays` are Arrow string arrays without nulls."""
        self.add_batch({**columns, **{field: array.to_pylist() for field, array in arrays.items()}})

    def iter_texts(self) -> Iterable[str]:
        return self.text

    def transform_texts(self, transform: Callable[[str], str]) -> None:
        """Replace each text with `transform(text)`."""
        self.text = list(map(transform, self.text))

    def build_age_records(self) -> AgeRecords:
        """Return whether each user with a given age is a minor, according to their newest row."""
        records = [(*self._parse_age_record(*key), *position) for key, position in self._ages.items()]
        records.sort(key=lambda record: (record[2], bool(record[1])))  # Within one row, a minor's is last.
        return AgeRecords.from_records((user_id, is_minor, time) for user_id, is_minor, _, time in records)

    def finish(self, source: Source, format: str, origin: Origin = "") -> ReadResult:
        self.is_minor = self.build_age_records()
        return super().finish(source, format, origin)

    def build_result(self, source: Source, format: str, corpus: Corpus, has_line_numbers: bool) -> ReadResult:
        result = super().build_result(source, format, corpus, has_line_numbers)
        # A warehouse export has no row order. Other tables keep theirs, unless their times contradict it.
        is_unordered = self.is_paired or format == "Parquet"
        if not result.has_line_numbers and (is_unordered or is_unsorted(result.corpus)):
            sort_by_time(result)
        result.columns = self.columns
        if any(label for _, _, label in self._labels):
            marks = {
                (self.conversation.names[conversation], self.author.names[author], label.strip().lower())
                for conversation, author, label in self._labels
            }
            result.labels = partial(_build_labels, source, result.corpus, marks)
        return result

    def _parse_age_record(self, user_id: str, kind: str, cell: str) -> tuple[str, bool | None]:
        try:
            return clean_text(user_id), parse_is_minor(kind, cell)
        except ValueError as error:
            self.skipped[f"cell in which {error}"] += 1
            return user_id, None


class RowLimitError(Exception):
    """The tables have more rows than may be read into memory."""


def create_limited_table_factory(max_rows: int) -> Callable[[], TableBuilder]:
    """Return a `table_factory` whose tables raise `RowLimitError` after `max_rows` rows in total."""
    remaining_rows = max_rows

    class LimitedTableBuilder(TableBuilder):
        def add_batch(self, columns: Mapping[str, Sequence[str]]) -> None:
            nonlocal remaining_rows
            if (remaining_rows := remaining_rows - len(columns["text"])) < 0:
                raise RowLimitError
            super().add_batch(columns)

    return LimitedTableBuilder


def _normalize_user_ids(fields: Mapping[str, Sequence[str]], user_field: str) -> list[str]:
    """Return the ids in `user_field`, normalized so that senders and recipients are comparable."""
    distinct = list(dict.fromkeys(fields[user_field]))
    names = {}
    for raw_id, name in zip(distinct, clean_texts(distinct), strict=True):
        if name and (cause := describe_invalid_id(name)):
            raise InvalidRowError(fields[user_field].index(raw_id), f"the {user_field} {cause}")
        # An integer id becomes 12.0 in a column of floats.
        names[raw_id] = name[:-2] if name.endswith(".0") and name[:-2].isdecimal() else name
    return list(map(names.__getitem__, fields[user_field]))


def _format_pair_id(author: str, recipient: str) -> str:
    """Return the conversation id of two users. `&` in an id is doubled, so that pair ids are unique."""
    first, second = author.replace("&", "&&"), recipient.replace("&", "&&")
    if not second:
        return f"{first} &"
    return f"{first} & {second}" if first <= second else f"{second} & {first}"


def _build_labels(source: Source, corpus: Corpus, marks: set[tuple[str, str, str]]) -> Labels:
    """Return labels in which an author is a target if any of their messages is labelled true."""
    if invalid_authors := [
        author for _, author, label in marks if label not in _TRUE_LABELS and label not in _FALSE_LABELS
    ]:
        raise source.build_error(
            f"a label of author {min(invalid_authors)} is not true, false, 1 or 0; "
            "--column label= ignores the column"
        )
    labels = Labels.from_speakers((name, author) for name, author, label in marks if label in _TRUE_LABELS)
    positives = corpus.select(labels.mark_positive_conversations(corpus))
    speakers = set(zip(positives.conversation.tolist(), positives.author.tolist(), strict=True))
    if labels.mark_target_authors(positives).all() and len(speakers) > len(positives.conversations):
        raise source.build_error(
            "the labels mark everyone in a conversation, the target's partner too; "
            "label only the target's messages, or pass --authors"
        )
    return labels
