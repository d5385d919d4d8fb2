"""Spaces one plant's calls to one port, by `rate_per_s`, `shared_rate_per_s` and the rate that 429s have shown."""

import asyncio
from collections.abc import Callable

from ..model.policy import Policy
from .shared_rates import CATCH_UP_S, TIMER_S, SharedTurn


class Pacer:
    def __init__(self, shared_turn: SharedTurn, look_again: Callable[[], None]) -> None:
        """`look_again` is called once a turn that was refused may have come."""
        self._shared_turn = shared_turn
        self._look_again = look_again
        self._loop = asyncio.get_running_loop()
        self._next_turn_s = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def take_turn(self, policy: Policy, found_per_s: float | None) -> bool:
        """Whether a call may go now. `found_per_s` is what the service seems to take, if it has set a limit."""
        rate_per_s = policy.rate_per_s
        catch_up_s = TIMER_S
        if found_per_s and (rate_per_s is None or found_per_s < rate_per_s / 2):
            catch_up_s = CATCH_UP_S  # a busy loop must not lower the rate, since the next estimate starts from it
        if found_per_s:
            rate_per_s = min(found_per_s, rate_per_s or found_per_s)

        now_s = self._loop.time()
        if rate_per_s and now_s < self._next_turn_s - TIMER_S:
            self._wait(self._next_turn_s - now_s)
            return False
        if policy.shared_rate_per_s and (wait_s := self._shared_turn.take(policy.shared_rate_per_s)):
            self._wait(wait_s)
            return False
        if rate_per_s:
            self._next_turn_s = max(self._next_turn_s, now_s - catch_up_s) + 1 / rate_per_s
        return True

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _wait(self, delay_s: float) -> None:
        if self._timer is None:
            self._timer = self._loop.call_later(delay_s, self._waited)

    def _waited(self) -> None:
        self._timer = None
        self._look_again()
