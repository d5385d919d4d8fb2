"""Finds the rate that a service takes, from the calls that it accepts and those that it answers with 429.

There is no I/O here, and the time comes in as an argument.
"""

from collections import deque

TICK_MS = 100
LONGEST_SPAN_MS = 120_000
REFUSALS_TO_SLOW_DOWN = 3
DOUBLING_SPANS = 4
"""After this many spans with no 429 the rate has doubled. It creeps at first, and then races."""
FORGOTTEN_SPANS = 16


class Throttle:
    def __init__(self) -> None:
        self._accepted: deque[list[int]] = deque(maxlen=2 * LONGEST_SPAN_MS // TICK_MS)
        """A tick, and how many calls were accepted in it."""
        self._refused_ms: deque[int] = deque(maxlen=REFUSALS_TO_SLOW_DOWN)
        self._rate_per_s = 0.0
        self._span_ms = self._slowed_ms = 0

    @property
    def is_limiting(self) -> bool:
        return self._rate_per_s > 0

    def accepted(self, now_ms: int) -> None:
        tick = now_ms // TICK_MS
        if self._accepted and self._accepted[-1][0] == tick:
            self._accepted[-1][1] += 1
        else:
            self._accepted.append([tick, 1])

    def refused(self, now_ms: int, retry_after_ms: float | None, *, repeated: bool) -> bool:
        """False if the service has lately accepted nothing: then it is down, and not merely full."""
        span_ms = round(min(LONGEST_SPAN_MS, max(1000, retry_after_ms or 0)))
        if not self._accepted or self._accepted[-1][0] < (now_ms - 2 * span_ms) // TICK_MS:
            self._rate_per_s = 0
            return False
        if not repeated:  # one call that is always refused says nothing of the rate
            self._refused_ms.append(now_ms)
            if len(self._refused_ms) == REFUSALS_TO_SLOW_DOWN and now_ms - self._refused_ms[0] <= span_ms:
                self._slow_down(now_ms, span_ms)
        return True

    def rate_per_s(self, now_ms: int) -> float | None:
        """None while the service sets no limit."""
        if not self._rate_per_s:
            return None
        spans = (now_ms - self._slowed_ms) / self._span_ms
        if spans > FORGOTTEN_SPANS:
            self._rate_per_s = 0
            return None
        return self._rate_per_s * float(2 ** ((spans / DOUBLING_SPANS) ** 2))

    def _slow_down(self, now_ms: int, span_ms: int) -> None:
        count = 0
        first_ms = now_ms
        for tick, accepted in reversed(self._accepted):
            if tick < (now_ms - span_ms) // TICK_MS:
                break
            count += accepted
            first_ms = tick * TICK_MS
        if count:
            self._rate_per_s = count * 1000 / max(TICK_MS, now_ms - first_ms)
            self._span_ms = span_ms
            self._slowed_ms = now_ms
