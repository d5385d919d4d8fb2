"""One case while it runs.

A run is one asyncio task, with a further task for each parallel branch. When every branch is in a long wait, the run
is interrupted and its case is saved with those waits. Resuming is a new run of the same route over the same journal.
"""

import asyncio
import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn, TypeVar

from attrs import Factory, define

from ..model import waits
from ..model.cases import Case
from ..model.errors import RecloserError
from ..model.outcomes import Exchange
from ..model.waits import PLANNED, Wait
from ..plant import Interruption, Plant
from .alerts import raise_alert
from .commits import Commits
from .intake import Item, Receipt
from .journal import Journal
from .miss import Miss
from .port_client import PortClient

T = TypeVar("T")

LONG_WAIT_MS = 1000
"""When every branch of a case waits at least this long, the case gives up its slot and its memory."""
FEW_WAITS = 16
DIVERGED = "diverged"

_URGENCY: dict[Interruption, int] = {"": 0, "suspend": 1, "drain": 1, "timeout": 1, "cancel": 2, "exit": 3}


@define
class Services:
    """What the runner keeps for all of its runs. It starts empty with each runner."""

    ports: PortClient
    runs: "Mapping[str, Run]"
    submit: Callable[[str, Item, dict[str, str], Case | None], Receipt]
    """Accepts a case for a route and runs it. It takes headers and a parent too, and raises `Refusal`."""
    offer: Callable[[Case], None]
    """Runs a case that was just queued, once that is durable."""
    wake: Callable[[str], None]
    """Ends the waits on a topic."""
    wake_case: Callable[[Case, str], None]
    """Ends one case's waits on a topic."""
    cancel: Callable[[Case], None]
    loop: asyncio.AbstractEventLoop = Factory(asyncio.get_running_loop)
    misses: dict[bytes, Miss] = Factory(dict)
    picks: Counter[int] = Factory(Counter)
    """How many each load balancer has made."""


class Timeout:
    """Interrupts live calls and waits. It never interrupts a replay of the journal, or a side effect."""

    def __init__(self, due_ms: int, now_ms: int, *, runs_finally: bool = False) -> None:
        self.due_ms = due_ms
        self.runs_finally = runs_finally
        self.expired = due_ms <= now_ms
        self.waiting: set[asyncio.Future[Any]] = set()

    def expire(self) -> None:
        self.expired = True
        for future in self.waiting:
            if not future.done():
                future.set_exception(Expired(self))


class Expired(RecloserError):
    """The time of a fan-out or a loop ran out. It passes every catch, up to that segment."""

    def __init__(self, timeout: Timeout | None) -> None:
        self.timeout = timeout


class Aborted(Expired):
    """The case was cancelled or ran out of time. It passes every catch, and each `finally` runs on its way out."""

    def __init__(self) -> None:
        super().__init__(None)


class Run:
    """It counts its branches that are busy. When none is, and some branch is in a long wait, it suspends itself."""

    def __init__(self, plant: Plant, case: Case, services: Services, *, is_new: bool = False) -> None:
        self.plant = plant
        self.case = case
        self.services = services
        diverged = partial(Run._diverged, weakref.proxy(self))  # a cycle would leave every case to the collector
        self.journal = Journal(plant.store.journal, case.id, diverged, is_new=is_new)
        self.clock = plant.host.clock
        self.loop = services.loop
        self.began_ms = self.clock.now_ms()
        self.start: Exchange | None = None
        """The first exchange, if the case comes straight from its intake."""
        self.task: asyncio.Task[None] | None = None
        self.started = False
        self.interruption: Interruption = ""
        self.waits: dict[asyncio.Future[None], Wait] = {}
        self._waits_by_step: dict[str, asyncio.Future[None]] = {}
        self.suspended_on: list[Wait] = []
        self.waits_out_outages = False
        self.put_off_finally = False
        """Some `finally` was passed over, since the failure before it may yet be waited out."""
        self.has_diverged = False
        self.abandoned_in_finally = False
        """A side effect within a `finally` was given up, which cuts the steps around it short too."""
        self.delivering: set[str] = set()
        """The paths of the side effects that this run has reached, and that are not settled."""
        self.sending: set[str] = set()
        """The paths of the side effects that are on the wire."""
        self.branches = 0
        """How many its fan-outs have run, at any depth."""
        self.long_segments = 0
        """The loops and sagas that are running. Within them, a side effect does not lift the case's time limit."""
        self.undoing = 0
        self.skips_unwinding = False
        self._idle_on: set[asyncio.Future[Any]] = set()
        self._busy = 1

    def is_shadowed(self) -> bool:
        """A case that meets shadow mode stays in it to its end, across crashes too."""
        if self.plant.conf.options.mode == "shadow":
            self.enter_shadow()
        return self.case.shadowed

    def enter_shadow(self) -> None:
        if not self.case.shadowed:
            self.case.shadowed = True
            self.plant.store.cases.save(self.case)

    @property
    def has_time_limit(self) -> bool:
        case = self.case
        if case.abort or case.unsettled or self.undoing:
            return False
        return not case.has_effect or self.long_segments > 0

    def time_left_ms(self) -> int:
        return self.plant.conf.options.case_timeout_ms - self.case.ran_ms - (self.clock.now_ms() - self.began_ms)

    def interrupt(self, why: Interruption) -> None:
        """From now on no branch calls or commits anything, even before the task's cancellation has reached it."""
        if self.task and _URGENCY[why] > _URGENCY[self.interruption]:
            is_first = not self.interruption
            self.interruption = why
            if self.started and is_first:  # a task cancelled before its first step would never record its ending
                self.task.cancel()

    def suspend(self, on: Sequence[Wait]) -> None:
        if not self.interruption:
            self.suspended_on = list(on)
            self.interrupt("suspend")

    def wake(self, topic: str | None, step: str | None = None) -> None:
        """Ends the waits on a topic, or with None all of them. With `step`, only the wait that was begun for it."""
        if step is None:
            for future, wait in self.waits.items():
                if topic in (None, wait.topic):
                    _end_wait(future)
        elif step in self._waits_by_step:
            _end_wait(self._waits_by_step[step])
        for index, wait in enumerate(self.suspended_on):  # it is giving up its slot, and no index shows that yet
            if topic in (None, wait.topic):
                self.suspended_on[index] = wait._replace(due_ms=self.clock.now_ms())

    async def guard(self, future: "asyncio.Future[T]", timeouts: Sequence[Timeout]) -> T:
        """Awaits `future`, unless one of the timeouts comes first."""
        for timeout in timeouts:
            if timeout.expired:
                raise Expired(timeout)
        for timeout in timeouts:
            timeout.waiting.add(future)
        try:
            return await future
        finally:
            for timeout in timeouts:
                timeout.waiting.discard(future)

    async def idle(self, future: "asyncio.Future[T]", timeouts: Sequence[Timeout]) -> T:
        """As `guard`, but this branch does not keep the case from being suspended meanwhile."""
        self._idle_on.add(future)
        self.count_busy(-1)
        try:
            return await self.guard(future, timeouts)
        finally:
            self._idle_on.remove(future)
            self.count_busy(1)

    async def wait(self, wait: Wait, timeouts: Sequence[Timeout] = (), step: str = "") -> None:
        """Ends at the wait's due time, or when its topic is woken."""
        future = self.loop.create_future()
        now_ms = self.clock.now_ms()
        timer = self.loop.call_later((wait.due_ms - now_ms) / 1000, _end_wait, future) if wait.due_ms else None
        dues = [wait.due_ms, *(timeout.due_ms for timeout in timeouts)]
        due_ms = min(filter(None, dues), default=0)
        is_long = wait.kind in PLANNED or not due_ms or due_ms - now_ms >= LONG_WAIT_MS
        self.waits[future] = wait._replace(due_ms=due_ms)
        self._waits_by_step[step] = future
        try:
            await (self.idle if is_long else self.guard)(future, timeouts)
        finally:
            del self.waits[future]
            self._waits_by_step.pop(step, None)
            if timer:
                timer.cancel()

    def count_busy(self, branches: int) -> None:
        """Counts the branches that are not in a long wait. With none left, the case is suspended."""
        self._busy += branches
        if not self._busy:
            self.loop.call_soon(self._suspend_if_idle)

    def _suspend_if_idle(self) -> None:
        if self.waits and not self._busy and not any(future.done() for future in self._idle_on):
            self.suspend([self._with_slack(wait) for wait in self.waits.values()])

    def _with_slack(self, wait: Wait) -> Wait:
        if len(self.waits) <= FEW_WAITS or wait.kind not in PLANNED:
            return wait
        slack_ms = len(self.waits)
        return wait._replace(due_ms=wait.due_ms and max(wait.due_ms, self.clock.now_ms() + slack_ms), slack_ms=slack_ms)

    def _diverged(self, step: str) -> NoReturn:
        why = f"step {step} asks for something other than what the journal holds"
        self.has_diverged = True
        if not self.interruption:
            raise_alert(self.plant, "parked", DIVERGED, f"a case has diverged: {why}", self.case.id, redrivable=False)
            self.suspend([waits.for_operator(waits.CONF, why, DIVERGED)])
        raise asyncio.CancelledError


def _end_wait(future: "asyncio.Future[None]") -> None:
    if not future.done():
        future.set_result(None)


@define
class Scope:
    """Where in the route a step stands."""

    run: Run
    timeouts: tuple[Timeout, ...] = ()
    unwinding: bool = False
    """It is within a `finally` or an `undo`, and so may call and commit even if the case is aborted."""
    commits: Commits | None = None
    """Within a step that has an `undo`."""

    def check(self, *, timeouts: bool = True) -> None:
        """Call it before anything that the journal does not hold yet."""
        run = self.run
        if run.case.cancel_pending and not (run.case.unsettled or run.case.abort):
            run.interrupt("cancel")
        if run.interruption:
            raise asyncio.CancelledError
        if run.case.abort and not self.unwinding:
            raise Aborted
        if timeouts and self.timeouts:
            self.check_time()

    def check_time(self) -> None:
        for timeout in self.timeouts:
            if timeout.expired:
                raise Expired(timeout)

    async def wait(self, wait: Wait, step: str = "") -> None:
        self.check()
        await self.run.wait(wait, self.timeouts, step)
