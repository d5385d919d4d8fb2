"""Many deadlines on one timer. Nearly all are met, and a timer of the loop's for each costs as much as a call."""

import asyncio
import math
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)

_PAUSE_PER_DEADLINE_S = 1e-6
"""Each look goes through all the deadlines, so the more there are, the longer the pause before the next."""


class Deadlines(Generic[K]):
    def __init__(self, passed: Callable[[K, float], None]) -> None:
        """`passed` is called with a key whose time has come, and with how many seconds ago that was."""
        self._passed = passed
        self._loop = asyncio.get_running_loop()
        self._due_s: dict[K, float] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._timer_s = math.inf

    def start(self, key: K, delay_s: float) -> None:
        due_s = self._due_s[key] = self._loop.time() + delay_s
        if due_s < self._timer_s:
            self._look_at(due_s)

    def cancel(self, key: K) -> None:
        self._due_s.pop(key, None)

    def close(self) -> None:
        self._due_s.clear()
        if self._timer:
            self._timer.cancel()
        self._timer_s = math.inf

    def _look_at(self, time_s: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer_s = time_s
        self._timer = self._loop.call_at(time_s, self._look)

    def _look(self) -> None:
        now_s = max(self._loop.time(), self._timer_s)  # a timer may fire a little early
        self._timer_s = math.inf
        passed = [(key, due_s) for key, due_s in self._due_s.items() if due_s <= now_s]
        if len(passed) < len(self._due_s):
            soonest_s = min(due_s for due_s in self._due_s.values() if due_s > now_s)
            self._look_at(max(soonest_s, now_s + len(self._due_s) * _PAUSE_PER_DEADLINE_S))
        for key, due_s in passed:
            if self._due_s.pop(key, None) is not None:  # one before it may have cancelled it
                self._passed(key, now_s - due_s)
