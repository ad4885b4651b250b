"""Read which users are minors from a list of ids or a table of ages."""

import re
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from chatcore.corpus.corpus import clean_text
from chatcore.errors import InputError
from chatcore.readers.auxiliary_tables import iter_records
from chatcore.readers.cell_parsing import combine_age_records, parse_is_minor
from chatcore.readers.columns import DEFAULT_COLUMN_NAMES, normalize_column_name
from chatcore.readers.data_frames import PARQUET_MAGIC, to_narwhals_frame
from chatcore.readers.label_files import parse_author_file
from chatcore.readers.sources import ZIP_MAGIC, Source

MinorsSource = str | PathLike[str] | Iterable[str | int] | Mapping[str, int | bool]

_COLUMN_NAMES = {
    # Either column identifies a table of ages.
    "age": DEFAULT_COLUMN_NAMES["age"] + DEFAULT_COLUMN_NAMES["minor"],
    "minor": DEFAULT_COLUMN_NAMES["minor"],
    "user_id": [*DEFAULT_COLUMN_NAMES["author"], "id", "accountid", "account"],
}


def read_minors(minors: MinorsSource) -> dict[str, bool]:
    """Return whether each listed user is a minor. Users who write no message may be listed.

    Args:
        minors: The ids of minors; a mapping from id to age or to a boolean; a file with one minor's id per
            line; or a file or data frame with an id column and an `age` or `is_minor` column.
    """
    if isinstance(minors, Mapping):
        field_by_user = {
            user_id: "minor" if str(age) in ("True", "False") else "age" for user_id, age in minors.items()
        }
        return _read_age_table(
            [{"id": user_id, field_by_user[user_id]: age} for user_id, age in minors.items()]
        )
    if isinstance(minors, str | PathLike):
        source = Source.from_path(Path(minors))
        return (
            _read_age_table(source) if _is_table(source) else dict.fromkeys(parse_author_file(source), True)
        )
    if to_narwhals_frame(minors) is not None:
        return _read_age_table(minors)
    return dict.fromkeys((clean_text(str(user_id)) for user_id in minors), True)


def _is_table(source: Source) -> bool:
    head = source.read_head()
    words = re.split(r'[,;:|\t\r\n"]', head.decode("utf-8-sig", "ignore"))
    return head.startswith((PARQUET_MAGIC, *ZIP_MAGIC)) or not set(_COLUMN_NAMES["age"]).isdisjoint(
        map(normalize_column_name, words)
    )


def _read_age_table(table: Any) -> dict[str, bool]:
    records = []
    for location, cells in iter_records(table, _COLUMN_NAMES, "minors"):
        if not cells["user_id"]:
            raise InputError(f"{location}: the user id is missing; name its column user_id.")
        field = "minor" if cells["minor"] else "age"
        records.append(_parse_age_record(cells["user_id"], field, cells[field], location))
    return combine_age_records(records)


def _parse_age_record(user_id: str, field: str, value: str, location: str) -> tuple[str, bool | None]:
    try:
        return user_id, parse_is_minor(field, value)
    except ValueError as error:
        raise InputError(f"{location}: {error}.") from None
