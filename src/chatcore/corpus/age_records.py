"""The platform's records of who is a minor. Each user's newest record applies."""

import math
from collections.abc import Iterable, Iterator, Mapping


class AgeRecords(dict[str, bool]):
    """Maps a user id to whether the user is a minor, and keeps the time of that record."""

    def __init__(self) -> None:
        super().__init__()
        self._times: dict[str, float] = {}

    def add(self, user_id: str, is_minor: bool | None, time: float = math.nan) -> None:
        """Replace the user's record, unless it is newer than this one.

        Args:
            user_id: The user. An empty id is ignored.
            is_minor: The record. None, for an unknown age, is ignored.
            time: The time of the message that carries the record, in seconds. If it or the earlier
                record's time is NaN, the record added last applies. At equal times, a minor's does.
        """
        previous_time = self._times.get(user_id, math.nan)
        if user_id and is_minor is not None and not time < previous_time:
            self[user_id] = is_minor or (time == previous_time and self[user_id])
            self._times[user_id] = time

    @classmethod
    def from_records(cls, records: Iterable[tuple[str, bool | None, float]]) -> AgeRecords:
        """Build from the arguments of successive calls to `add`."""
        result = cls()
        for record in records:
            result.add(*record)
        return result

    @classmethod
    def merge(cls, sources: Iterable[Mapping[str, bool]]) -> AgeRecords:
        """Combine `sources`, in the order in which they were read."""
        return cls.from_records(record for source in sources for record in iterate_records(source))


def iterate_records(
    source: Mapping[str, bool], user_ids: Iterable[str] | None = None
) -> Iterator[tuple[str, bool, float]]:
    """Yield (user id, is minor, time) for those of `user_ids` who have a record, or for all.

    The time is NaN unless `source` is an `AgeRecords`.
    """
    times = source._times if isinstance(source, AgeRecords) else {}
    for user_id in source if user_ids is None else filter(source.__contains__, user_ids):
        yield user_id, source[user_id], times.get(user_id, math.nan)
