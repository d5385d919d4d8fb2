"""Runs a fan-out's branches: in order or side by side, within its time, and the same way again after a crash."""

import asyncio
from collections.abc import Generator

from attrs import frozen

from recloser.actors.expressions import Expression
from recloser.actors.outcomes import Error, Exchange, Failed, Outcome, StepError, flattened, restored
from recloser.actors.run import Expired, Scope, Timeout
from recloser.actors.segments.fan_in import Aggregation, FanIn, Rule
from recloser.actors.segments.step import Step, outcome_of

Branches = Generator[tuple[Step, Exchange], None, None]
Number = int | Expression

STARTED, DUE = "+", "@"
BRANCHES_PER_TURN = 64
"""Branches that never wait would otherwise keep the worker from its other plants."""
STREAM_LANES = 64


def number(value: Number | None, exchange: Exchange, name: str) -> int:
    """Zero for a key that is left out."""
    if value is None:
        return 0
    found = value(exchange) if isinstance(value, Expression) else value
    if isinstance(found, bool) or not isinstance(found, int | float) or not 1 <= found < 2**53:
        raise StepError("bad_number", f"`{name}` must be a number of at least 1, not {str(found)[:50]}")
    return int(found)


@frozen
class FanOptions:
    parallel: bool
    parallel_limit: Number | None
    stop_on_exception: bool
    timeout_ms: Number | None
    aggregation: Aggregation
    min_success: Number | None
    last_error_to_finish: bool = False


@frozen
class FanOut(Step):
    options: FanOptions

    def branches(self, exchange: Exchange, scope: Scope) -> tuple[Branches, int | None]:
        """The branches, and how many there are, if that is known."""
        raise NotImplementedError

    async def run(self, exchange: Exchange, scope: Scope, path: str) -> Outcome:
        if known := scope.run.recall(path):
            return restored(known, exchange)
        options = self.options
        least = number(options.min_success, exchange, "min_success")
        rule = Rule(options.aggregation, least, options.stop_on_exception, options.last_error_to_finish)
        limit = number(options.parallel_limit, exchange, "parallel_limit")
        timeout_ms = number(options.timeout_ms, exchange, "timeout_ms")
        branches, count = self.branches(exchange, scope)
        lanes = (
            max(1, min(limit or count or STREAM_LANES, 2**53 if count is None else count)) if options.parallel else 1
        )
        fan_in = FanIn(rule, exchange)
        await _Spread(branches, fan_in, scope, path, lanes).run(timeout_ms)
        outcome = fan_in.outcome()
        # Anything else comes out the same from the branches' own entries, and a stream is not worth reading twice.
        if count is None or (not fan_in.flawless and (lanes > 1 or timeout_ms)):
            scope.run.record(path, "fan_in", flattened(outcome))
        return outcome


class _Spread:
    def __init__(self, branches: Branches, fan_in: FanIn, scope: Scope, path: str, lanes: int) -> None:
        self._branches, self._fan_in, self._scope, self._path, self._lanes = branches, fan_in, scope, path, lanes
        self._next = 0
        self._open_lanes = 1
        self._timeout: Timeout | None = None
        self._outer: Expired | None = None
        self._owed = lanes
        """Branches below this index start whatever has happened: they may hold a side effect from before a crash."""

    async def run(self, timeout_ms: int) -> None:
        run = self._scope.run
        timer = self._arm(timeout_ms) if timeout_ms else None
        self._owed = max(self._lanes, run.recall(self._path + STARTED) or 0)
        try:
            await (self._lane() if self._lanes == 1 else self._side_by_side())
        finally:
            self._branches.close()
            if timer:
                timer.cancel()
        if self._outer:
            raise self._outer

    async def _side_by_side(self) -> None:
        """A further lane opens only when the one before it has to wait."""
        run = self._scope.run
        waiting: list[asyncio.Task[None]] = []
        try:
            while len(waiting) < self._lanes:
                self._open_lanes += 1
                run.busier(1)
                if not (lane := run.plant.host.starter.start(run.loop, self._lane())):
                    break
                waiting.append(lane)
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
            self._scope.run.busier(-1)

    def _arm(self, timeout_ms: int) -> asyncio.TimerHandle:
        scope, run = self._scope, self._scope.run
        now_ms = run.clock.now_ms()
        of_run, due_ms = run.recall(self._path + DUE) or (0, 0)
        if of_run != run.case.run:
            run.record(self._path + DUE, "deadline", [run.case.run, due_ms := now_ms + timeout_ms])
        self._timeout = Timeout(min(due_ms, now_ms + timeout_ms))
        self._timeout.expired = due_ms <= now_ms
        self._scope = Scope(run, (*scope.timeouts, self._timeout), scope.miss)
        return run.loop.call_later((self._timeout.due_ms - now_ms) / 1000, self._timeout.expire)

    async def _lane(self) -> None:
        while branch := self._take():
            index = self._next - 1
            try:
                if index >= self._owed:
                    self._scope.check()
                    if self._lanes > 1 or self._scope.timeouts:
                        self._scope.run.record(self._path + STARTED, "started", index + 1)
                self._fan_in.add(index, await outcome_of(*branch, self._scope, f"{self._path}.{index}"))
            except Expired as expiry:
                if expiry.timeout is self._timeout:
                    self._fan_in.add(index, Failed(Error("timeout", "the fan-out's time ran out", "timeout")))
                else:
                    self._outer = expiry
            if index % BRANCHES_PER_TURN == BRANCHES_PER_TURN - 1:
                await asyncio.sleep(0)
        self._close_lane()

    def _take(self) -> tuple[Step, Exchange] | None:
        if self._next >= self._owed and (self._fan_in.halted or self._outer):
            return None
        try:
            branch = next(self._branches, None)
        except StepError as error:
            self._fan_in.break_off(error.error)
            return None
        self._next += 1
        return branch
