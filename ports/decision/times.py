"""ISO 8601 instants, durations and intervals, and times of day."""

import re
from datetime import UTC, datetime, time, timedelta, tzinfo
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

_PART = r"(?:(\d{1,6}(?:\.\d{1,9})?)%s)?"
_DURATION = re.compile(f"P(?!$){_PART % 'Y'}{_PART % 'M'}{_PART % 'W'}{_PART % 'D'}"
                       f"(?:T(?!$){_PART % 'H'}{_PART % 'M'}{_PART % 'S'})?", re.ASCII)  # fmt: skip
_PART_SECONDS = 365 * 86_400, 30 * 86_400, 7 * 86_400, 86_400, 3600, 60, 1
_LONGEST_WINDOW = 100
_YEARS = range(1970, 3000)


class Window(NamedTuple):
    start: datetime
    end: datetime

    @property
    def seconds(self) -> int:
        return round((self.end - self.start).total_seconds())


def zone_of(name: str | None) -> tzinfo:
    return ZoneInfo(name) if name else UTC


def instant(text: str, zone: tzinfo = UTC) -> datetime:
    """In UTC. A time with no offset is taken to be in `zone`."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = datetime.min
    if moment.year not in _YEARS:
        raise ValueError(f"`{text[:60]}` is not an ISO 8601 time such as 2026-06-15T06:00:00+05:30")
    return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC)


@lru_cache(maxsize=256)
def duration(text: str) -> timedelta:
    if match := _DURATION.fullmatch(text):
        seconds = sum(float(part or 0) * unit for part, unit in zip(match.groups(), _PART_SECONDS, strict=True))
        if seconds <= 100 * _PART_SECONDS[0]:
            return timedelta(seconds=seconds)
    raise ValueError(f"`{text[:60]}` is not an ISO 8601 duration such as PT30M or P1D")


@lru_cache(maxsize=256)
def window(text: str, zone: tzinfo = UTC) -> Window:
    first, slash, second = text.partition("/")
    if not slash or len(text) > _LONGEST_WINDOW:
        raise ValueError("expected an ISO 8601 interval such as 2026-06-15T06:00:00Z/2026-06-15T07:00:00Z")
    start = instant(second, zone) - duration(first) if first.startswith("P") else instant(first, zone)
    end = start + duration(second) if second.startswith("P") else instant(second, zone)
    if end < start:
        raise ValueError("the interval ends before it starts")
    return Window(start, end)


def time_of_day(text: str) -> time:
    if not (match := re.fullmatch(r"([01]?[0-9]|2[0-3]|24(?=:00)):([0-5][0-9])", text)):
        raise ValueError(f"expected a time on the 24-hour clock such as 06:00, found `{text}`")
    return time(int(match[1]) % 24, int(match[2]))


def minute_of_day(moment: time | datetime) -> int:
    return moment.hour * 60 + moment.minute
