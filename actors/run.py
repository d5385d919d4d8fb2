"""One case while it runs: its journal, its calls and its waits."""

import asyncio
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from attrs import define

from recloser.actors.calls import Call, Result
from recloser.actors.cases import Case
from recloser.actors.outcomes import Exchange
from recloser.actors.plant import Plant, PortSpec
from recloser.actors.values import Json

T = TypeVar("T")

KNOWN_PATHS = 100
LONG_WAIT_MS = 1000
"""When every branch of a case waits at least this long, the case gives up its slot and its memory."""


class Switchboard(Protocol):
    def dial(self, port: str, call: Call) -> "tuple[int, asyncio.Future[Result]]": ...
    def hang_up(self, port: str, call_id: int) -> None: ...
    def offer(self, case: Case) -> None: ...


class Expired(Exception):
    """A fan-out's time ran out. It passes every catch, up to that fan-out."""

    def __init__(self, timeout: "Timeout") -> None:
        self.timeout = timeout


class Timeout:
    """Interrupts live calls and waits. It never interrupts a replay of the journal, or a side effect."""

    def __init__(self, due_ms: int) -> None:
        self.due_ms = due_ms
        self.expired = False
        self.waiting: set[asyncio.Future[Any]] = set()

    def expire(self) -> None:
        self.expired = True
        for future in self.waiting:
            if not future.done():
                future.set_exception(Expired(self))


@define(eq=False)
class Wait:
    port: str
    why: str
    due_ms: int
    """Zero for a wait with no end."""
    parked: bool = False


class Run:
    def __init__(
        self, plant: Plant, case: Case, switchboard: Switchboard, *, is_new: bool = False, start: Exchange | None = None
    ) -> None:
        self.start = start
        """The first exchange, if the case comes straight from its intake."""
        self.plant = plant
        self.case = case
        self.switchboard = switchboard
        self.clock = plant.host.clock
        self.loop = asyncio.get_running_loop()
        self.began_ms = self.clock.now_ms()
        self.task: asyncio.Task[None] | None = None
        self.started = False
        self.interruption = ""
        """Why the task was cancelled: `suspend`, `timeout`, `drain`, `cancel` or `exit`."""
        self.waits: dict[Wait, asyncio.Future[None]] = {}
        self.suspended_on: list[Wait] = []
        self.branches = 0
        """How many its fan-outs have run, at any depth."""
        self.idle_on: set[asyncio.Future[Any]] = set()
        self._busy = 1
        self._journal = plant.store.journal
        self._written: set[str] | None = set() if is_new else None
        """Every path in the journal, while that is known and they are few. It spares a new case most reads."""

    def recall(self, path: str) -> Json:
        if self._written is not None and path not in self._written:
            return None
        return self._journal.read(self.case.id, path)

    def record(self, path: str, kind: str, data: Json) -> None:
        self._journal.write(self.case.id, path, kind, data)
        if self._written is not None:
            self._written.add(path)
            if len(self._written) > KNOWN_PATHS:
                self._written = None

    def remember(self, path: str, kind: str, choose: Callable[[], Json]) -> Json:
        """What `choose` gave the first time that the case came here."""
        if (known := self.recall(path)) is None:
            self.record(path, kind, known := [choose()])
        return known[0]

    def is_shadowed(self) -> bool:
        """A case that meets shadow mode stays in it to its end, across crashes too."""
        if not self.case.shadowed and self.plant.conf.options.mode == "shadow":
            self.case.shadowed = True
            self.plant.store.cases.save(self.case)
        return self.case.shadowed

    def time_left_ms(self) -> int:
        return self.plant.conf.options.case_timeout_ms - self.case.ran_ms - (self.clock.now_ms() - self.began_ms)

    def interrupt(self, why: str) -> None:
        """An operator's cancel and the runner's exit outrank whatever came before them."""
        if self.task and (not self.interruption or why in ("cancel", "exit")):
            self.interruption = why
            if self.started:  # a task cancelled before its first step would never record its ending
                self.task.cancel()

    def wake(self, port: str, *, parked_too: bool) -> None:
        for wait, future in self.waits.items():
            if wait.port == port and (parked_too or not wait.parked) and not future.done():
                future.set_result(None)
        for wait in self.suspended_on:  # it is giving up its slot just now, and is not yet where a waker looks
            if wait.port == port and (parked_too or not wait.parked):
                wait.due_ms, wait.parked = self.clock.now_ms(), False

    def busier(self, branches: int) -> None:
        """Counts the branches that are not in a long wait. With none left, the case is suspended."""
        self._busy += branches
        if not self._busy:
            self.loop.call_soon(self._suspend_if_idle)

    def _suspend_if_idle(self) -> None:
        if self.waits and not (self._busy or self.interruption or any(future.done() for future in self.idle_on)):
            self.suspended_on = list(self.waits)
            self.interrupt("suspend")


@define
class Scope:
    """Where in the route a step stands: under which fan-outs' timeouts, and inside which cache miss."""

    run: Run
    timeouts: tuple[Timeout, ...] = ()
    miss: object = None

    def check(self) -> None:
        for timeout in self.timeouts:
            if timeout.expired:
                raise Expired(timeout)

    async def guard(self, future: "asyncio.Future[T]") -> T:
        """Awaits `future`, unless a timeout comes first."""
        self.check()
        for timeout in self.timeouts:
            timeout.waiting.add(future)
        try:
            return await future
        finally:
            for timeout in self.timeouts:
                timeout.waiting.discard(future)

    async def idle(self, future: "asyncio.Future[T]") -> T:
        """As `guard`, but this branch does not keep the case from being suspended meanwhile."""
        self.run.idle_on.add(future)
        self.run.busier(-1)
        try:
            return await self.guard(future)
        finally:
            self.run.idle_on.remove(future)
            self.run.busier(1)

    async def call(self, spec: PortSpec, key: str, payload: bytes, params: bytes, attempt: int, effect: bool) -> Result:
        run, case = self.run, self.run.case
        deadline_ms = spec.policy.deadline_for(case.tier)
        call = Call(
            run.plant.id,
            case.id,
            case.correlation_id,
            case.trace_id,
            attempt,
            deadline_ms,
            key,
            effect,
            payload,
            params,
        )
        call_id, answer = run.switchboard.dial(spec.name, call)
        try:
            return await (self.guard(answer) if self.timeouts else answer)
        except BaseException:
            run.switchboard.hang_up(spec.name, call_id)
            raise

    async def wait(self, wait: Wait) -> None:
        """Ends at the wait's due time, or when its port is woken."""
        self.check()
        run = self.run
        future = run.loop.create_future()
        now_ms = run.clock.now_ms()
        timer = run.loop.call_later((wait.due_ms - now_ms) / 1000, _ring, future) if wait.due_ms else None
        if dues := [due_ms for due_ms in (wait.due_ms, *(timeout.due_ms for timeout in self.timeouts)) if due_ms]:
            wait.due_ms = min(dues)
        is_long = not dues or wait.due_ms - now_ms >= LONG_WAIT_MS
        run.waits[wait] = future
        try:
            await (self.idle if is_long else self.guard)(future)
        finally:
            del run.waits[wait]
            if timer:
                timer.cancel()


def _ring(future: "asyncio.Future[None]") -> None:
    if not future.done():
        future.set_result(None)
