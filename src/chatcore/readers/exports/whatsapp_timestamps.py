"""The timestamp that starts an entry of a WhatsApp export, in any locale and any script's digits."""

import re
from functools import lru_cache
from typing import NamedTuple

# Words next to a date or time: "г.,", "à", "klo", "下午", "p. m.", "da tarde". Excludes CSV delimiters.
_LETTER = r"[^\d\t:;|,\[\]\-–—]"
_DATE = rf"""
    (?: \d{{1,4}} (?: [./\-]\s? | \s?[年년]\s? ) \d{{1,2}} (?: [./\-]\s? | \s?[月월]\s? ) \d{{1,4}}
      | \d{{1,2}} [\s.\-] {_LETTER}{{3,18}} -? \d{{2,4}}  # 8 Mar 2024
      | [^\W\d]{{3,9}} \.? \s \d{{1,2}} ,? \s \d{{4}}     # Mar 8, 2024
    ) (?!\d)
"""
_CLOCK = r"\d{1,2} (?: [:.٫：] | \s?h\s? ) \d\d (?: (?: [:.：] | \s?min\s? ) \d\d )?+ (?!\d)"
_GAP = rf"{_LETTER}{{0,12}}+ ,? {_LETTER}{{0,16}}+"
_MERIDIEM = r"(?: \s? (?: [aApP] \.? \s? [mM] \.? | [صم] ) (?!\w) )?+"
_TIMESTAMP = re.compile(
    rf"""
    \s*+ (?P<bracket> \[ )?
    (?P<stamp>
        (?: (?P<date> {_DATE} ) {_GAP} (?P<clock> {_CLOCK} ) {_MERIDIEM}
          | (?(bracket) {_LETTER}{{0,8}}+ ) (?P<clock_first> {_CLOCK} ) {_GAP} (?P<date_last> {_DATE} ) )
        (?(bracket) {_LETTER}{{0,20}}+ | (?: {_LETTER}{{0,20}}? (?= \s [-–—] (?:\s|$) ) )? )
    )
    (?(bracket) \] | (?: \s (?P<dash> [-–—] ) (?= \s|$ ) | (?P<colon> : ) (?= \s ) | (?= [ ] ) ) )
    """,
    re.VERBOSE,
)
_NUMBER = re.compile(r"\d+")
_DATE_SEPARATOR = re.compile(r"[./\-](?=\s?\d)")
# The indexes of year, month and day in d/m/y, m/d/y and y/m/d.
_FIELD_ORDERS = ((2, 1, 0), (2, 0, 1), (0, 1, 2))


class TimestampLayout(NamedTuple):
    """The format that all timestamps of one export share."""

    frame: str  # "bracket" (iPhone), "dash" (Android), "colon" or "space"
    date_separator: str  # Between day and month.
    is_date_first: bool
    has_comma: bool


class Timestamp(NamedTuple):
    text: str
    end: int  # The offset of the rest of the line.
    date: str
    clock: str
    layout: TimestampLayout

    @property
    def is_round(self) -> bool:
        """Whether the time is a multiple of 15 minutes, as is typical of an appointment."""
        _, minutes, *seconds = map(int, _NUMBER.findall(self.clock))
        return minutes % 15 == 0 and not any(seconds)


def parse_timestamp(line: str) -> Timestamp | None:
    """Return the timestamp that starts `line`, if any. `line` must have no direction marks."""
    if not (match := _TIMESTAMP.match(line)):
        return None
    bracket, text, date, clock, clock_first, date_last, dash, colon = match.groups()
    frame = "bracket" if bracket else "dash" if dash else "colon" if colon else "space"
    layout = _build_layout(frame, date or date_last, date is not None, "," in text)
    return Timestamp(text, match.end(), date or date_last, clock or clock_first, layout)


@lru_cache(16)  # Consecutive entries usually have the same date.
def _build_layout(frame: str, date: str, is_date_first: bool, has_comma: bool) -> TimestampLayout:
    separator = _DATE_SEPARATOR.search(date)
    return TimestampLayout(frame, separator[0] if separator else "", is_date_first, has_comma)


def is_out_of_order(previous: Timestamp, timestamp: Timestamp, following: Timestamp | None) -> bool:
    """Return whether `timestamp` lies outside its neighbours under every valid order of date fields."""
    orders = [
        order
        for order in _FIELD_ORDERS
        if all(_parse_date(item, order) for item in (previous, timestamp, following) if item)
    ]
    orders = [order for order in orders if not (following and _is_later(previous, following, order))]
    return bool(orders) and all(
        _is_later(previous, timestamp, order) or (following and _is_later(timestamp, following, order))
        for order in orders
    )


def _parse_date(timestamp: Timestamp, order: tuple[int, int, int]) -> list[int] | None:
    numbers = list(map(int, _NUMBER.findall(timestamp.date)))
    if len(numbers) != 3:
        return None
    year, month, day = (numbers[index] for index in order)
    return [year, month, day] if month <= 12 and day <= 31 else None


def _is_later(first: Timestamp, second: Timestamp, order: tuple[int, int, int]) -> bool:
    days = [_parse_date(timestamp, order) or [] for timestamp in (first, second)]
    if days[0] != days[1]:
        return days[0] > days[1]
    if _NUMBER.sub("", first.text) != _NUMBER.sub("", second.text):
        return False  # The day-period words differ, and their order depends on the locale.
    clocks = [list(map(int, _NUMBER.findall(timestamp.clock))) for timestamp in (first, second)]
    # On a 12-hour clock, 12 comes before 1.
    return clocks[0] > clocks[1] and (clocks[0][0] == 12) == (clocks[1][0] == 12)
