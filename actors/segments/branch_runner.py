"""Runs a fan-out's branches: in order or side by side, within its time, and the same way again after a crash.

A task is a loop that takes the next branch, runs it, and hands its outcome to the fan-in. A fan-out that is not
parallel has one. A branch's position is whatever its source needs to find it again, such as an offset in a stream.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import Protocol

from ..engine.context import StepContext
from ..engine.run import Aborted, Expired, Timeout
from ..model.entries import Bookmark, BookmarkPage, BranchEnded, Started
from ..model.outcomes import Error, Exchange, Failed, Outcome, StepError, at_index
from ..model.values import Json
from .fan_in import FanIn
from .fan_options import FanOptions
from .step import Step, outcome_of

Branch = tuple[Step, Exchange]

TASKS_PER_TURN = 32

_TIMED_OUT = Error("timeout", "the fan-out's time ran out", "timeout")


class Branches(Protocol):
    count: int | None
    """None for a stream."""

    def at(self, position: Json) -> tuple[Branch | None, Json] | None:
        """What stands at `position` (None for the first), and the position after it. None at the end."""

    def checking(self) -> Iterable[None]:
        """Raises `StepError` if no branch should run. It yields wherever other work may go first."""

    def close(self) -> None: ...


class BranchRunner:
    """Keeps no list of branches: only the next position, and the positions of those that have not ended.

    So a fan-out of any size takes little memory, and that same state is its bookmark when the case is suspended.
    """

    def __init__(self, branches: Branches, fan_in: FanIn, path: str, width: int, options: FanOptions) -> None:
        self._branches = branches
        self._fan_in = fan_in
        self._path = path
        self._width = width
        self._by_end = options.last_error_to_finish and width > 1
        """Failures rank by when they end, not by their index."""
        self._options = options
        self._next = 0
        self._position: Json = None
        self._unfinished: dict[int, Json] = {}
        """The position of each branch that has started and has no outcome."""
        self._resumed: list[int] = []
        self._owed = width
        """Branches below this index start whatever has happened: they may hold a side effect from before a crash."""
        self._finished = 0
        self._pages = 0
        self._open_tasks = 1
        self._is_drained = False
        self._outer: Expired | None = None

    async def run(self, context: StepContext, timeout: Timeout | None) -> None:
        self._context = context
        self._timeout = timeout
        self._resume()
        try:
            await (self._take_branches() if self._width == 1 else self._side_by_side())
        except asyncio.CancelledError:
            if self._finished and self._options.skips_ended and context.will_resume and context.may_skip_ahead:
                self._bookmark()
            if context.will_wait_long and (error := self._fan_in.error) and not self._fan_in.tolerates_failures:
                message = f"has a failed branch in step {self._path} ({error.code}), and still waits in another"
                context.alert(self._path, "branch_failed", message)
            raise
        finally:
            self._branches.close()
        if isinstance(self._outer, Aborted) or (self._outer and not self._fan_in.stopped):
            raise self._outer
        if self._width == 1 and not self._fan_in.flawless and not context.is_timed:
            context.journal.record(self._path, Started(self._next))  # a failed branch may be run again, and then stop
        for number in range(self._pages):
            page = context.journal.recall(BookmarkPage, f"{self._path}^{number}")
            assert page
            self._fan_in.keep(page.bodies)
            await context.give_way()

    def _bookmark(self) -> None:
        """Without it, every long wait would cost a replay of all the branches before it. Each body is written once."""
        journal, pages = self._context.journal, self._pages
        if self._fan_in.bodies:
            journal.record(f"{self._path}^{pages}", BookmarkPage(list(self._fan_in.bodies.items())))
            pages += 1
        unfinished = list(self._unfinished.items())
        journal.record(self._path, Bookmark(self._next, self._position, pages, unfinished, self._fan_in.saved()))

    def _resume(self) -> None:
        journal = self._context.journal
        if bookmark := journal.recall(Bookmark, self._path):
            self._next = bookmark.next_index
            self._position = bookmark.position
            self._pages = bookmark.pages
            self._unfinished = dict(bookmark.unfinished)
            self._resumed = sorted(self._unfinished, reverse=True)
            self._fan_in.restore(bookmark.fan_in)
        started = journal.recall(Started, self._path)
        self._owed = max(self._width, self._next, started.branches if started else 0)

    async def _side_by_side(self) -> None:
        context, count = self._context, self._branches.count
        most = self._width if count is None else min(self._width, count - self._next + len(self._resumed))
        tasks: list[asyncio.Task[None]] = []
        try:
            while len(tasks) < most and not self._is_drained:
                self._open_tasks += 1
                context.count_busy(1)
                tasks.append(context.spawn(self._take_branches()))
                if len(tasks) % TASKS_PER_TURN == 0:
                    await asyncio.sleep(0)
                    await context.give_way()
            self._close_task()
            await asyncio.gather(*tasks)
        except BaseException:
            await _cancel_all(tasks)
            raise

    def _close_task(self) -> None:
        self._open_tasks -= 1
        if self._open_tasks:  # the last task hands its turn back to the parent
            self._context.count_busy(-1)

    async def _take_branches(self) -> None:
        await self._context.give_way()
        while taken := self._take():
            index, branch = taken
            outcome = await self._outcome(index, branch) if branch else None
            if outcome:
                self._finish(index, outcome)
            await self._context.give_way()
        self._is_drained = True
        self._close_task()

    def _take(self) -> tuple[int, Branch | None] | None:
        try:
            if self._resumed:
                index = self._resumed.pop()
                found = self._branches.at(self._unfinished[index])
                return index, found[0] if found else None
            if self._next >= self._owed and (self._fan_in.halted or self._outer):
                return None
            found = self._branches.at(self._position)
        except StepError as error:
            self._fan_in.break_off(error.error)
            return None
        if not found:
            return None
        index = self._next
        branch, following = found
        if branch:
            if index >= self._owed and self._branches.count is None and self._timeout and self._timeout.expired:
                self._fan_in.break_off(_TIMED_OUT)  # counting the rest could take as long as running it
                return None
            self._unfinished[index] = self._position
            self._next = index + 1
        self._position = following
        return index, branch

    async def _outcome(self, index: int, branch: Branch) -> Outcome | None:
        """None if the case is aborted, or the time of an enclosing fan-out has run out."""
        context = self._context
        try:
            if index >= self._owed:
                context.check_time()
                if self._width > 1 or context.is_timed:
                    context.journal.record(self._path, Started(self._next))
            inner = context.branch(guarded=self._fan_in.tolerates_failures)
            step, exchange = branch
            return await outcome_of(
                step,
                at_index(exchange, index) if self._options.gives_index else exchange,
                inner,
                f"{self._path}.{index}",
            )
        except Expired as expiry:
            if self._timeout and expiry.timeout is self._timeout:
                return Failed(_TIMED_OUT)
            if not isinstance(self._outer, Aborted):
                self._outer = expiry
            return None

    def _finish(self, index: int, outcome: Outcome) -> None:
        del self._unfinished[index]
        self._finished += 1
        rank = None
        if self._by_end and type(outcome) is Failed:
            ended = BranchEnded([self._context.now_ms(), self._finished])
            rank = self._context.journal.remember(BranchEnded, f"{self._path}.{index}", None, lambda: ended).rank
        self._fan_in.add(index, outcome, rank)


async def _cancel_all(tasks: "list[asyncio.Task[None]]") -> None:
    """Returns only once they have all ended, so that none writes anything after its run has."""
    for task in tasks:
        task.cancel()
    while left := [task for task in tasks if not task.done()]:
        with suppress(asyncio.CancelledError):
            await asyncio.wait(left)
    for task in tasks:
        if not task.cancelled():
            task.exception()  # or asyncio would log it as never retrieved
