"""Parse a cell as a boolean, an integer or an age."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress

from chatcore.corpus.age_records import AgeRecords

MIN_ADULT_AGE = 18  # The UN Convention on the Rights of the Child, article 1.
MAX_AGE = 120  # A larger number is a year of birth or a code.

# Includes the spreadsheet booleans of German, French, Spanish, Portuguese and Dutch.
TRUE_VALUES = {"true", "t", "1", "1.0", "yes", "y", "wahr", "vrai", "verdadero", "verdadeiro", "waar"}
FALSE_VALUES = {"false", "f", "0", "0.0", "no", "n", "falsch", "faux", "falso", "onwaar"}
UNKNOWN_VALUES = {"", "null", "none", "na", "n/a", "#n/a", "nan", "\\n", "unknown", "-", "?"}
# Excludes 12.000, which is more likely twelve.
_GROUPED_INTEGER = re.compile(r"[1-9]\d{0,2}(?:(?:[,\s'’]|\.(?!000$))\d{3})+")
_AGE_UNIT = re.compile(r"(?<=[\d+])[\s-]*(?:(?:years?|yrs?)\.?(?:[\s-]old)?|y\.?/?o\.?|y)$")
_AGE_RANGE = re.compile(r"(\d{1,3})(?:[.,]\d+)?(?:\s*[-–]\s*(\d{1,3})|(\+))?")


def parse_integer(value: str) -> int:
    """Parse an integer, including forms such as 1,200, 12.0 and 1.2E+01. Raises ValueError."""
    if value.isdecimal():
        return int(value)
    if _GROUPED_INTEGER.fullmatch(value):
        return int(re.sub(r"\D", "", value))
    if not (number := float(value)).is_integer():
        raise ValueError("not a whole number")
    return int(number)


def parse_is_minor(field: str, value: str) -> bool | None:
    """Return whether an `age` or `minor` cell indicates a minor, or None if unknown. Raises ValueError."""
    value = value.strip().lower()
    if value in UNKNOWN_VALUES:
        return None
    if field == "minor":
        if value not in TRUE_VALUES and value not in FALSE_VALUES:
            raise ValueError("whether the person is a minor is not true, false, 1 or 0")
        return value in TRUE_VALUES
    value = _AGE_UNIT.sub("", value)
    with suppress(ValueError):
        value = str(parse_integer(value))
    if value in ("0", "-1"):  # Common database defaults for an unknown age.
        return None
    if not (match := _AGE_RANGE.fullmatch(value)) or int(match[1]) > MAX_AGE:
        raise ValueError("the age is not a number of years, or a band such as 13-17")
    min_age, max_age = int(match[1]), MAX_AGE if match[3] else int(match[2] or match[1])
    return None if min_age < MIN_ADULT_AGE <= max_age else max_age < MIN_ADULT_AGE


def combine_age_records(records: Iterable[tuple[str, bool | None]]) -> AgeRecords:
    """Combine records that have no time. Each user's last one applies."""
    return AgeRecords.from_records((user_id, is_minor, math.nan) for user_id, is_minor in records)
