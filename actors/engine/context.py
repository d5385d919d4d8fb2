"""All that a step can do beyond changing its exchange. Steps see nothing else of the runtime."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from random import Random
from typing import Any, TypeVar

from attrs import evolve

from ..model.entries import Alerted, Deadline, Stamp, StepRequest
from ..model.outcomes import Completed, Error, Exchange, Failed, Outcome
from ..model.policy import Limits
from ..model.values import Json
from ..model.waits import PLANNED
from ..route import StepTree
from . import child_waits, children, effects, plant_state, retries, signals, timers
from .alerts import raise_alert
from .cache_access import CacheAccess
from .commits import Commits
from .rounds import Rounds
from .run import Scope, Timeout
from .undo import UndoStack

T = TypeVar("T")

MAX_KEY_LENGTH = 255
FINALLY_MS = 30_000
"""How long a `finally` may take once its case has been cancelled or has timed out."""
UNSLICED_BRANCHES = 16

Taker = Callable[[Error], bool]
"""Says whether a segment around a step would take that failure of it."""
_ANY: tuple[Taker, ...] = (lambda error: True,)


class StepContext:
    """A step's place in its run. A segment derives another for the steps within it."""

    __slots__ = ("_miss", "_reads", "_run", "_scope", "_takers", "journal", "undo_stack")

    def __init__(
        self,
        scope: Scope,
        reads: plant_state.Reads | None = None,
        miss: object = None,
        takers: tuple[Taker, ...] = (),
        undo_stack: UndoStack | None = None,
    ) -> None:
        self._scope = scope
        self._run = scope.run
        self._reads = reads or plant_state.Reads(None)
        self._miss = miss
        self._takers = takers
        self.journal = scope.run.journal
        self.undo_stack = undo_stack
        """That of the sagas around the step."""

    # Calls and commits. Each is answered from the journal if it has been made before.

    def call(self, path: str, exchange: Exchange, request: StepRequest, *, exact_key: bool) -> Awaitable[Outcome]:
        return retries.call(self._scope, path, exchange, request, self._key(path, request.key, exact_key))

    def effect(
        self, path: str, exchange: Exchange, request: StepRequest, *, exact_key: bool, needs_reply: bool
    ) -> Awaitable[Outcome]:
        key = self._key(path, request.key, exact_key)
        return effects.send(self._scope, path, exchange, request, key, needs_reply)

    def state_get(self, path: str, key: bytes) -> Json:
        return plant_state.get(self._scope, self._reads, path, key)

    def state_put(self, path: str, key: bytes, value: Json) -> None:
        plant_state.put(self._scope, self._reads, path, key, value)

    def state_add(self, path: str, key: bytes, amount: float) -> Json:
        return plant_state.add(self._scope, self._reads, path, key, amount)

    async def enqueue(self, path: str, exchange: Exchange, request: StepRequest, *, wait: bool) -> Outcome:
        enqueued = await children.enqueue(self._scope, path, request)
        if wait:
            return await child_waits.outcome(self._scope, path, exchange, enqueued)
        return Completed(exchange.with_body(enqueued.receipt))

    async def sleep(self, path: str, ms: int, *, is_wall_time: bool = False) -> None:
        await timers.sleep(self._scope, path, ms, is_wall_time=is_wall_time)

    async def signal(self, path: str, name: str, within_ms: int | None) -> Json:
        return await signals.receive(self._scope, path, name, within_ms)

    def time_at(self, path: str) -> int:
        """The wall clock when the case first came here."""
        return self.remember(Stamp, path, None, lambda: Stamp(self.wall_ms())).wall_ms

    def remember(self, kind: type[T], path: str, request: StepRequest | None, make: Callable[[], T]) -> T:
        """What `make` gave the first time that the case came here."""

        def make_if_allowed() -> T:
            self._scope.check(timeouts=False)
            return make()

        return self.journal.remember(kind, path, request, make_if_allowed)

    def alert(self, path: str, kind: str, message: str) -> None:
        """Raises it once, however often the case is resumed."""
        if self.journal.recall(Alerted, path) is None:
            self.journal.record(path, Alerted())
            case = self._run.case
            raise_alert(self._run.plant, kind, case.route, f"a case of route {case.route} {message}", case.id)

    @property
    def cache(self) -> CacheAccess:
        return CacheAccess(self._scope, self._miss)

    # Contexts for the steps within a segment.

    def enter_skippable(self, path: str) -> None:
        """Call it first in a fan-out, a loop or a cache: a resume may not run the steps within it again."""
        self._reads.enter(path)

    def branch(self, *, guarded: bool = False) -> "StepContext":
        """For one branch of a fan-out or one round of a loop, which a resume may skip."""
        takers = _ANY if guarded else self._takers
        if self._scope.commits:
            self._scope.commits.note()  # what a skipped branch has committed is not known
        return StepContext(self._scope, plant_state.Reads(self._reads), self._miss, takers, self.undo_stack)

    def guarded(self, taker: Taker | None = None) -> "StepContext":
        """For steps whose failures a segment may take: those that `taker` accepts, or else all."""
        takers = (*self._takers, taker) if taker else _ANY
        return StepContext(self._scope, self._reads, self._miss, takers, self.undo_stack)

    def in_miss(self, miss: object) -> "StepContext":
        return StepContext(self._scope, plant_state.Reads(self._reads), miss, _ANY)

    def in_saga(self, path: str, start: Exchange, step_at: Callable[[str], StepTree]) -> "StepContext":
        """For the outermost one."""
        return StepContext(
            self._scope, self._reads, self._miss, self._takers, UndoStack(self._run, path, start, step_at)
        )

    def undoable(self) -> "tuple[StepContext, Commits]":
        commits = Commits(self._scope.commits)
        scope = evolve(self._scope, commits=commits)
        return StepContext(scope, self._reads, self._miss, self._takers, self.undo_stack), commits

    def undoing(self) -> "StepContext":
        """For an `undo`, which no cancel and no timeout ends."""
        return StepContext(Scope(self._run, unwinding=True), plant_state.Reads(None), self._miss, _ANY)

    def rounds(self, path: str, start: Exchange) -> Rounds:
        return Rounds(self._scope, path, start)

    def timed(self, path: str, timeout_ms: int) -> AbstractContextManager["tuple[StepContext, Timeout]"]:
        """Its calls and waits raise `Expired` after `timeout_ms`. A resume does not start that time again."""
        latest_ms = self.now_ms() + timeout_ms
        due_ms = self.journal.remember(Deadline, path, None, lambda: Deadline(latest_ms)).due_ms
        return self.timed_until(min(due_ms, latest_ms))

    @contextmanager
    def timed_until(self, due_ms: int, *, runs_finally: bool = False) -> Iterator["tuple[StepContext, Timeout]"]:
        run, scope = self._run, self._scope
        now_ms = run.clock.now_ms()
        timeout = Timeout(due_ms, now_ms, runs_finally=runs_finally)
        timer = run.loop.call_later((due_ms - now_ms) / 1000, timeout.expire)
        inner = Scope(run, (*scope.timeouts, timeout), scope.unwinding, scope.commits)
        try:
            yield StepContext(inner, self._reads, self._miss, self._takers, self.undo_stack), timeout
        finally:
            timer.cancel()

    def unwinding(self, path: str) -> AbstractContextManager["tuple[StepContext, Timeout]"]:
        """For a `finally` of steps that were cut short."""
        context = StepContext(Scope(self._run, unwinding=True), self._reads, self._miss, _ANY, self.undo_stack)
        return context.timed(path, FINALLY_MS)

    @contextmanager
    def long_segment(self) -> Iterator[None]:
        self._run.long_segments += 1
        try:
            yield
        finally:
            self._run.long_segments -= 1

    # The run.

    @property
    def is_timed(self) -> bool:
        return bool(self._scope.timeouts)

    @property
    def may_skip_ahead(self) -> bool:
        """Whether a resume may take a summary of the steps so far in their place."""
        return not (self._run.put_off_finally or self._run.has_diverged)

    @property
    def will_resume(self) -> bool:
        """Whether the run is being interrupted in such a way that a later one will go on from here."""
        return self._run.interruption not in ("", "exit")

    def puts_off_finally(self, failure: Failed) -> bool:
        """If the failure is an outage and nothing takes it, the case may wait, and its steps are not over."""
        run = self._run
        if not failure.outage_ms or not run.waits_out_outages or any(takes(failure.error) for takes in self._takers):
            return False
        run.put_off_finally = True
        return True

    @property
    def is_cut_short(self) -> bool:
        """Whether the case is aborted, or the time of a loop around the step has run out."""
        if self._run.case.abort and (self._run.abandoned_in_finally or not self._scope.unwinding):
            return True
        return any(timeout.expired and timeout.runs_finally for timeout in self._scope.timeouts)

    @property
    def is_interrupted(self) -> bool:
        return bool(self._run.interruption)

    @property
    def will_wait_long(self) -> bool:
        """Whether the run is being suspended for nothing but sleeps, signals and children."""
        on = self._run.suspended_on
        return bool(on) and all(wait.kind in PLANNED for wait in on)

    @property
    def is_in_miss(self) -> bool:
        return self._miss is not None

    @property
    def is_shadowed(self) -> bool:
        return self._run.is_shadowed()

    def check(self) -> None:
        """Raises `Aborted` or `Expired` if the step may not go on."""
        self._scope.check()

    def check_time(self) -> None:
        """Raises `Expired` if the time of a fan-out around it has run out."""
        self._scope.check_time()

    def count_busy(self, branches: int) -> None:
        self._run.count_busy(branches)

    def spawn(self, work: Any) -> "asyncio.Task[None]":
        return self._run.loop.create_task(work)

    async def give_way(self) -> None:
        """Call it for each branch, so that a fan-out of any size leaves the worker free."""
        run = self._run
        run.branches += 1
        if run.branches > UNSLICED_BRANCHES:
            await run.plant.give_way()

    def running_users_code(self) -> AbstractContextManager[None]:
        crash_marker = self._run.plant.host.crash_marker
        return crash_marker.watching(self._run.case.id) if crash_marker else nullcontext()

    def next_pick(self, balancer: int) -> int:
        picks = self._run.services.picks
        picks[balancer] += 1
        return picks[balancer] - 1

    def now_ms(self) -> int:
        return self._run.clock.now_ms()

    def wall_ms(self) -> int:
        return self._run.clock.wall_ms()

    def masked(self, message: str) -> str:
        return self._run.plant.conf.scrubber.text(message)

    @property
    def plant_id(self) -> str:
        return self._run.plant.id

    @property
    def limits(self) -> Limits:
        return self._run.plant.conf.limits

    @property
    def random(self) -> Random:
        return self._run.plant.host.random

    @property
    def streams_folder(self) -> Path:
        return self._run.plant.streams

    def _key(self, path: str, own_key: str, is_exact: bool) -> str:
        """A route's key goes with its plant's id, since a service that plants share may know no plants."""
        if not own_key:
            return f"{self._run.case.key_stem}:{path}"
        if is_exact:
            return own_key
        plant = self._run.plant.id.replace(":", "%3A")
        if len(plant) + 1 + len(own_key) > MAX_KEY_LENGTH:
            return f"{plant}:%%{hashlib.sha256(own_key.encode()).hexdigest()[:48]}"
        return f"{plant}:{own_key}"
