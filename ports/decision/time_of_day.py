"""A tariff's time-of-day zones, minute by minute."""

from datetime import timedelta, tzinfo
from decimal import Decimal
from functools import lru_cache

from recloser.ports.decision.plant import DAY_MINUTES, TimeOfDayZone
from recloser.ports.decision.times import Window, minute_of_day


@lru_cache(maxsize=256)
def _by_minute(zones: tuple[TimeOfDayZone, ...]) -> tuple[Decimal, ...]:
    adjustments = {minute: zone.adjustment for zone in zones for minute in zone.minutes}
    return tuple(adjustments.get(minute, Decimal(0)) for minute in range(DAY_MINUTES))


@lru_cache(maxsize=256)
def cheapest(zones: tuple[TimeOfDayZone, ...]) -> tuple[Decimal, Decimal]:
    """The lowest adjustment, and for how many hours of a day it applies."""
    day = _by_minute(zones)
    return min(day), Decimal(day.count(min(day))) / 60


def paid(zones: tuple[TimeOfDayZone, ...], window: Window, zone: tzinfo) -> Decimal:
    """The adjustment that a window's energy bore. Over a day or more, the finding is about the dearest hours."""
    day = _by_minute(zones)
    if window.end - window.start >= timedelta(days=1):
        return max(day)
    first, count = minute_of_day(window.start.astimezone(zone)), max(1, window.seconds // 60)
    return sum((day + day)[first : first + count], Decimal(0)) / count
