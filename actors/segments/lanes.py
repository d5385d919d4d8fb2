"""Runs a fan-out's branches: in order or side by side, within its time, and the same way again after a crash."""

import asyncio
from typing import Protocol

from recloser.actors.outcomes import Error, Exchange, Failed, Outcome, StepError
from recloser.actors.run import Expired, Scope, Timeout
from recloser.actors.segments.fan_in import FanIn
from recloser.actors.segments.step import Step, outcome_of
from recloser.actors.values import Json

Branch = tuple[Step, Exchange]

STARTED, DUE, BOOKMARK, ENDED = "+", "@", "^", "#"
BRANCHES_PER_TURN = 64
"""Branches that never wait would otherwise keep the worker from its other plants."""

_TIMED_OUT = Error("timeout", "the fan-out's time ran out", "timeout")


class Branches(Protocol):
    count: int | None
    """None for a stream."""

    def at(self, place: Json) -> tuple[Branch | None, Json] | None:
        """What stands at `place` (None for the first), and the place after it. None at the end."""

    def close(self) -> None: ...


class Lanes:
    def __init__(self, branches: Branches, fan_in: FanIn, scope: Scope, path: str, width: int, by_end: bool) -> None:
        """With `by_end`, failures rank by when they end, not by their index."""
        self._branches, self._fan_in, self._scope, self._path = branches, fan_in, scope, path
        self._run, self._width, self._by_end = scope.run, width, by_end and width > 1
        self._next = 0
        self._place: Json = None
        self._unfinished: dict[int, Json] = {}
        """The place of each branch that has started and has no outcome."""
        self._resumed: list[int] = []
        self._owed = width
        """Branches below this index start whatever has happened: they may hold a side effect from before a crash."""
        self._finished = self._shelves = 0
        self._open_lanes = 1
        self._timeout: Timeout | None = None
        self._outer: Expired | None = None

    async def run(self, timeout_ms: int) -> None:
        timer = self._arm(timeout_ms) if timeout_ms else None
        self._resume()
        try:
            await (self._lane() if self._width == 1 else self._side_by_side())
        except asyncio.CancelledError:
            if self._finished and self._run.interruption in ("suspend", "drain"):
                self._bookmark()
            raise
        finally:
            self._branches.close()
            if timer:
                timer.cancel()
        if self._outer and not self._fan_in.stopped:
            raise self._outer
        for shelf in range(self._shelves):
            self._fan_in.keep(self._run.recall(f"{self._path}{BOOKMARK}{shelf}"))

    def _bookmark(self) -> None:
        """Without it, every long wait would cost a replay of all the branches before it. Each body is written once."""
        if bodies := list(self._fan_in.bodies.items()):
            self._run.record(f"{self._path}{BOOKMARK}{self._shelves}", "bookmark", bodies)
        progress = [self._next, self._place, self._shelves + bool(bodies), list(self._unfinished.items())]
        self._run.record(self._path + BOOKMARK, "bookmark", [*progress, self._fan_in.saved()])

    def _resume(self) -> None:
        if bookmark := self._run.recall(self._path + BOOKMARK):
            self._next, self._place, self._shelves, unfinished, saved = bookmark
            self._unfinished = dict(unfinished)
            self._resumed = sorted(self._unfinished, reverse=True)
            self._fan_in.restore(saved)
        self._owed = max(self._width, self._next, self._run.recall(self._path + STARTED) or 0)

    def _arm(self, timeout_ms: int) -> asyncio.TimerHandle:
        scope, run = self._scope, self._run
        now_ms = run.clock.now_ms()
        of_run, due_ms = run.recall(self._path + DUE) or (0, 0)
        if of_run != run.case.run:
            run.record(self._path + DUE, "deadline", [run.case.run, due_ms := now_ms + timeout_ms])
        self._timeout = Timeout(min(due_ms, now_ms + timeout_ms))
        self._timeout.expired = due_ms <= now_ms
        self._scope = Scope(run, (*scope.timeouts, self._timeout), scope.miss)
        return run.loop.call_later((self._timeout.due_ms - now_ms) / 1000, self._timeout.expire)

    async def _side_by_side(self) -> None:
        """A further lane opens only when the one before it has to wait."""
        run = self._run
        waiting: list[asyncio.Task[None]] = []
        try:
            while len(waiting) < self._width:
                self._open_lanes += 1
                run.busier(1)
                if not (lane := run.plant.host.starter.start(run.loop, self._lane())):
                    break
                waiting.append(lane)
                if len(waiting) % BRANCHES_PER_TURN == 0:
                    await asyncio.sleep(0)
            self._close_lane()
            if waiting:
                await asyncio.gather(*waiting)
        except BaseException:
            for lane in waiting:
                lane.cancel()
            await asyncio.gather(*waiting, return_exceptions=True)
            raise

    def _close_lane(self) -> None:
        self._open_lanes -= 1
        if self._open_lanes:  # the last lane hands its turn back to the parent
            self._run.busier(-1)

    async def _lane(self) -> None:
        run = self._run
        while taken := self._take():
            index, branch = taken
            if branch and (outcome := await self._outcome(index, branch)):
                self._finish(index, outcome)
            run.branches += 1
            if run.branches % BRANCHES_PER_TURN == 0:
                await asyncio.sleep(0)
        self._close_lane()

    def _take(self) -> tuple[int, Branch | None] | None:
        try:
            if self._resumed:
                found = self._branches.at(self._unfinished[index := self._resumed.pop()])
                return index, found[0] if found else None
            if self._next >= self._owed and (self._fan_in.halted or self._outer):
                return None
            if not (found := self._branches.at(self._place)):
                return None
        except StepError as error:
            self._fan_in.break_off(error.error)
            return None
        index, branch = self._next, found[0]
        if branch:
            if index >= self._owed and self._branches.count is None and self._timeout and self._timeout.expired:
                self._fan_in.break_off(_TIMED_OUT)  # counting the rest could take as long as running it
                return None
            self._unfinished[index], self._next = self._place, index + 1
        self._place = found[1]
        return index, branch

    async def _outcome(self, index: int, branch: Branch) -> Outcome | None:
        """None if the time of an enclosing fan-out has run out."""
        try:
            if index >= self._owed:
                self._scope.check()
                if self._width > 1 or self._scope.timeouts:
                    self._run.record(self._path + STARTED, "started", index + 1)
            return await outcome_of(*branch, self._scope, f"{self._path}.{index}")
        except Expired as expiry:
            if expiry.timeout is self._timeout:
                return Failed(_TIMED_OUT)
            self._outer = expiry
            return None

    def _finish(self, index: int, outcome: Outcome) -> None:
        del self._unfinished[index]
        self._finished += 1
        rank = None
        if self._by_end and type(outcome) is Failed:
            ended = [self._run.clock.now_ms(), self._finished]
            rank = self._run.remember(f"{self._path}.{index}{ENDED}", "ended", lambda: ended)
        self._fan_in.add(index, outcome, rank)
