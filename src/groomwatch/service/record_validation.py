"""Parses and validates posted message records."""

from collections.abc import Sequence
from dataclasses import dataclass

from chatcore.readers import limits
from chatcore.readers.columns import ColumnMatcher
from chatcore.readers.messages import MessageBuffer
from chatcore.readers.stream import iter_valid_batches
from groomwatch.service.error_messages import remove_option_advice

MAX_ID_BYTES = 2_000  # A PostgreSQL index entry holds at most 2,704 bytes.
_COLUMNS = ColumnMatcher()


@dataclass(frozen=True)
class RejectedRecord:
    index: int  # In the posted list, from 0.
    reason: str


def parse_message_records(records: Sequence[bytes]) -> tuple[list[MessageBuffer], list[RejectedRecord]]:
    """Parse JSON objects into batches. An invalid record is rejected without affecting the others."""
    rejected: dict[int, str] = {}
    batches = list(iter_valid_batches(list(enumerate(records)), _COLUMNS, rejected.__setitem__, {}))
    indexes = [index for index in range(len(records)) if index not in rejected]
    violations = [violation for batch in batches for violation in _find_violations(batch)]
    if any(violations):
        rejected |= {
            index: violation for index, violation in zip(indexes, violations, strict=True) if violation
        }
        valid_records = [(index, records[index]) for index in indexes if index not in rejected]
        batches = list(iter_valid_batches(valid_records, _COLUMNS, rejected.__setitem__, {}))
    for batch in batches:
        batch.is_minor = batch.build_age_records()
    return list(batches), [
        RejectedRecord(i, remove_option_advice(reason)) for i, reason in sorted(rejected.items())
    ]


def _find_violations(batch: MessageBuffer) -> list[str]:
    """Return each message's violation of the service's extra constraints, or "" if it has none."""
    violations = [""] * len(batch.text)
    columns = {"id": batch.id, "recipient": batch.recipient, "time": batch.time}
    for field, values in (columns | {"conversation": batch.conversation, "author": batch.author}).items():
        if max(map(len, values), default=0) > MAX_ID_BYTES // 4:
            for row, value in enumerate(values):
                if (
                    len(value) > limits.MAX_ID_CHARACTERS
                    or len(value.encode(errors="replace")) > MAX_ID_BYTES
                ):
                    violations[row] = f"the {field} is too long"
    for row, id in enumerate(batch.id or [""] * len(violations)):
        if not id:
            violations[row] = "the id is missing"
    return violations
