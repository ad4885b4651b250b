"""Parse message times, and sort conversations by them."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import repeat
from operator import sub

import numpy as np

from chatcore.arrays import Bools, Floats, Ints
from chatcore.corpus.corpus import Corpus
from chatcore.errors import InputError
from chatcore.readers.messages import ReadResult

# ISO 8601, Unix time, or a spreadsheet's serial date. Any other number may be a duration.
_SORTABLE = re.compile(r"\d{4}-\d\d-\d\d.*|(\d{10,}|4\d{4})(\.\d+)?")
_MAX_ID_DIGITS = 19  # Fits in 64 bits.
# Messages. The sample is smaller if each time must be parsed.
_SAMPLE_SIZE, _PARSED_SAMPLE_SIZE = 20_000, 1_000
# The BigQuery and Snowflake formats.
_TIME_ZONE = re.compile(r"\s+(?:(?:UTC|GMT|Z)|(?:UTC|GMT)?([+-][\d:]+))$")
_LOCAL_TIME = re.compile(
    r"(\d{1,4})[./-] ?(\d\d?)[./-] ?(\d{1,4})\.?"
    r"(?:[,T\s]+(\d\d?)[:.](\d\d)(?:[:.](\d\d(?:\.\d+)?))?\s*(?:([ap])\.?\s?m\.?)?)?",
    re.IGNORECASE,
)
_MONTH_NAME = re.compile("jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.IGNORECASE)
_CLOCK_ONLY = re.compile(r"\d\d?:\d\d(:\d\d)?(\s?[ap]m)?|", re.IGNORECASE)
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
_NULL_TIMES = {"", "NULL", "null", "\\N", "NaT", "NA"}
_EPOCH = datetime(1970, 1, 1)
_FORMAT_HINT = "write them as 2024-03-08 13:05:00, or pass --column time= to keep the row order"


def has_date(time: str) -> bool:
    """Return whether `time` names a day, unlike a time of day, a duration or an empty cell."""
    return bool(_SORTABLE.fullmatch(time)) or not (
        time in _NULL_TIMES or _CLOCK_ONLY.fullmatch(time) or _NUMBER.fullmatch(time)
    )


def is_unsorted(corpus: Corpus) -> bool:
    """Return whether time decreases within conversations more often than clock skew would explain."""
    times = (corpus.time or [""])[:_SAMPLE_SIZE]
    interpretations: list[Floats] = []
    if all(map(_SORTABLE.fullmatch, times)):
        interpretations = [np.array(times, object)]
    elif _LOCAL_TIME.fullmatch(times[0]) or _MONTH_NAME.search(times[0]):
        interpretations = parse_times(times[:_PARSED_SAMPLE_SIZE])
    return bool(interpretations) and all(
        _is_mostly_decreasing(timestamps, corpus.conversation) for timestamps in interpretations
    )


def _is_mostly_decreasing(timestamps: Floats, conversation: Ints) -> bool:
    is_same_conversation = np.diff(conversation[: len(timestamps)]) == 0
    increases, decreases = (
        (timestamps[1:] > timestamps[:-1])[is_same_conversation],
        (timestamps[1:] < timestamps[:-1])[is_same_conversation],
    )
    return bool(2 * decreases.sum() > increases.sum())


def sort_by_time(result: ReadResult, conversation_mask: Bools | None = None) -> None:
    """Sort the conversations of `result` in place: all, or those that `conversation_mask` selects."""
    corpus = result.corpus
    times = corpus.time or []
    if conversation_mask is not None and not conversation_mask.all():
        message_mask = conversation_mask[corpus.conversation].tolist()
        times = [time if is_selected else "" for time, is_selected in zip(times, message_mask, strict=False)]
    if all(map(_CLOCK_ONLY.fullmatch, times)):
        return  # Times without a date do not define an order.
    orders = [_compute_order(corpus, seconds) for seconds in parse_times(times)]
    if not orders:
        raise InputError(
            f"{result.name}: the rows need sorting, and not all times can be read; {_FORMAT_HINT}."
        )
    if (orders[0] != orders[-1]).any():
        raise InputError(f"{result.name}: the dates may have the day or the month first; {_FORMAT_HINT}.")
    result.corpus, result.is_time_ordered = corpus.take_and_renumber(orders[0]), True


def _compute_order(corpus: Corpus, seconds: Floats) -> Ints:
    """Return the sorted rows. A message with no time follows its predecessor; numeric ids break ties."""
    rows, has_time = np.arange(len(corpus)), ~np.isnan(seconds)
    starts = corpus.offsets[corpus.conversation]
    seconds = seconds[np.maximum.accumulate(np.where(has_time, rows, starts))]
    steps = np.diff(seconds)[np.diff(corpus.conversation) == 0]
    ids = corpus.message_id
    if ids and all(map(str.isdecimal, ids)) and max(map(len, ids)) <= _MAX_ID_DIGITS:
        tie_breakers: Ints = np.fromiter(map(int, ids), np.uint64, len(ids))
    else:
        is_descending = (steps < 0).any() and not (steps > 0).any()
        tie_breakers = -rows if is_descending else rows
    return np.lexsort((tie_breakers * has_time, ~has_time, np.nan_to_num(seconds), corpus.conversation))


def parse_record_times(times: Sequence[str]) -> Floats:
    """Return the times as numbers; all NaN if one is unreadable or the dates' day and month are ambiguous."""
    interpretations = parse_times(times)
    if interpretations and np.array_equal(interpretations[0], interpretations[-1], equal_nan=True):
        return interpretations[0]
    return np.full(len(times), np.nan)


def parse_times(times: Sequence[str]) -> list[Floats]:
    """Return the times as numbers: one array, two if day and month are ambiguous, or none on failure."""
    for parse in (float, _parse_iso, _parse_with_month_name):
        if (seconds := _parse_all(times, parse)) is not None:
            return [seconds]
    interpretations = (
        _parse_all(times, partial(_parse_local, day_first=day_first)) for day_first in (True, False)
    )
    return [seconds for seconds in interpretations if seconds is not None]


def _parse_all(times: Sequence[str], parse: Callable[[str], float]) -> Floats | None:
    if parse is _parse_iso:
        # The fast path: plain ISO 8601, with a zone in all times or in none.
        with suppress(ValueError, TypeError):
            datetimes = list(map(datetime.fromisoformat, times))
            epoch = _EPOCH.replace(tzinfo=UTC if datetimes[0].tzinfo else None)
            return np.fromiter(map(timedelta.total_seconds, map(sub, datetimes, repeat(epoch))), float)
    try:
        return np.array([np.nan if time in _NULL_TIMES else parse(time) for time in map(str.strip, times)])
    except ValueError, OverflowError:
        return None


def _parse_iso(time: str) -> float:
    """Return the Unix time. A time with no zone is treated as UTC."""
    try:
        parsed = datetime.fromisoformat(time)
    except ValueError:
        parsed = datetime.fromisoformat(_TIME_ZONE.sub(r"\1", time))
    return parsed.timestamp() if parsed.tzinfo else (parsed - _EPOCH).total_seconds()


def _parse_with_month_name(time: str) -> float:
    from dateutil.parser import parse

    if not _MONTH_NAME.search(time):
        raise ValueError
    return parse(time, default=_EPOCH.replace(tzinfo=UTC), tzinfos=lambda _, offset: offset or 0).timestamp()


def _parse_local(time: str, day_first: bool) -> float:
    """Parse a spreadsheet's time, such as 8/3/2024 1:05 PM, 08.03.24 13:05 or 2024/3/8 13:05:10."""
    if not (match := _LOCAL_TIME.fullmatch(time)):
        raise ValueError
    first, second, third, hour, minute = (int(number or 0) for number in match.groups()[:5])
    if len(match[1]) == len("2024"):
        year, month, day = first, second, third
    elif day_first or "." in time[:3]:  # No locale puts the month first with dots as separators.
        day, month, year = first, second, third
    else:
        month, day, year = first, second, third
    if match[7]:
        hour = hour % 12 + (12 if match[7].lower() == "p" else 0)
    parsed = datetime(year + 2000 if year < 100 else year, month, day, hour, minute, tzinfo=UTC)
    return parsed.timestamp() + float(match[6] or 0)
