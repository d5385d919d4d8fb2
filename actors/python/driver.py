"""Runs a user's coroutine. It is not an asyncio task: it yields operations to the driver, and nothing else.

So when the case is suspended, no `CancelledError` reaches the user's code. The coroutine is closed, with its `except`
and `finally` clauses switched off, and a resume runs it again from the top over the journal.
"""

import asyncio
import logging
import threading
import traceback
from collections.abc import Awaitable, Callable, Collection, Coroutine, Generator, Mapping, Sequence
from contextlib import suppress
from string import digits
from types import CoroutineType
from typing import Any, Generic, Self, TypeVar, cast

from attrs import Factory, define, frozen

from ..engine.context import StepContext
from ..engine.run import Expired
from ..host.watchdog import interruptible
from ..model.outcomes import Completed, Error, Exchange, Failed, Outcome, Stopped, marked
from ..model.store import Damaged, StoreDown
from ..model.values import BadValue, Json, copy, settle
from ..segments.process import OWN_NESTING
from ..segments.step import Step, outcome_of
from .declaration import StepFailed
from .tracebacks import crash_of

log = logging.getLogger("recloser")

T = TypeVar("T")

MAX_PATH = 380
"""Keeps a step's path within the length of a store key."""
ONLY_OURS = (
    "a route may await only its context's operations, and coroutines that do the same. Write `ctx.sleep` for "
    "`asyncio.sleep`, `ctx.gather` for `asyncio.gather` or a task, its `timeout_ms` for a timeout, and `ctx.call` "
    "to a port for HTTP or any other I/O"
)


class Passing(BaseException):
    """Leaves the user's code without being caught."""


class Stopping(Passing):
    def __init__(self, reason: str, outage: tuple[str, ...] = (), body: Sequence[Json] = ()) -> None:
        self.reason = reason
        self.outage = outage
        self.body = body


class CutShort(Passing):
    """The case was cancelled, or the time of the case or of a segment around the code ran out."""


class Misuse(Passing):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


@define(eq=False)
class Script:
    """What all the coroutines of one call of a route function share."""

    files: Collection[str]
    """Those of the user's code, as tracebacks name them."""
    may_use_tasks: bool
    """The file names asyncio, so its code may start a task or a timeout, which a route must not."""
    body: Json
    """The function's input, which is the body of a `ctx.stop` in any of its coroutines."""
    unawaited: "dict[Operation[Any], None]" = Factory(dict)
    coroutines: list[Coroutine[Any, Any, Any]] = Factory(list)
    """Those that were handed to a segment, which may never start them."""
    helpers: "dict[CoroutineType[Any, Any, Any], None]" = Factory(dict)
    """Those that the code has made, and has neither awaited on the spot nor handed to a segment."""
    excused: set[object] = Factory(set)
    """What a coroutine that a segment may skip was given to await."""
    misuse: Misuse | None = None

    def hand_over(self, coroutine: Any) -> None:
        self.coroutines.append(coroutine)
        self.helpers.pop(coroutine, None)
        if not (self.unawaited or self.helpers) or coroutine.cr_frame is None:
            return
        for held in coroutine.cr_frame.f_locals.values():
            for work in held if type(held) in (list, tuple) else (held,):
                if isinstance(work, Operation):
                    self.excused.add(work)
                elif isinstance(work, CoroutineType) and work in self.helpers:
                    self.hand_over(work)


class Operation(Step, Generic[T]):
    """A step that Python code awaits. Nothing happens until it does."""

    def __init__(self, script: Script, part: str, step: Step, body: Json = None, recipe: Json = None) -> None:
        """`part` names its kind in the journal's paths. `recipe` makes it again, if it is of a kind that can undo."""
        self.part = part
        self.recipe = recipe
        self._script = script
        self._step = step
        self._body = body
        script.unawaited[self] = None

    def __await__(self) -> Generator[Any, Any, T]:
        if _running.driver is None:
            self._script.misuse = Misuse("foreign_await", ONLY_OURS)
            raise RuntimeError(ONLY_OURS)
        result: T = yield self
        return result

    def __bool__(self) -> bool:
        raise self.not_awaited()

    def not_awaited(self) -> Misuse:
        return Misuse("not_awaited", f"a `ctx.{self.name}` was never awaited, so it has not run")

    @property
    def name(self) -> str:
        return {"send": "call", "undoable": "call"}.get(self.part, self.part.rstrip(digits))

    def take(self) -> Self:
        """Call it when the operation is awaited, or handed to another."""
        if self._script.unawaited.pop(self, self) is self:
            raise Misuse("awaited_twice", f"a `ctx.{self.name}` was used twice; make one for each use")
        return self

    async def run(self, exchange: Exchange, context: StepContext, path: str) -> Outcome:
        context.journal.expect(path, self.part)
        return await self._step.run(exchange.with_body(self._body), context, f"{path}.{self.part}")


class Block:
    """Operations that follow each other: a function's, or those of one clause of a `try`."""

    def __init__(self, context: StepContext, path: Callable[[], str], outer: "Block | None" = None) -> None:
        """A block has no path until its first operation, so a `try` with none leaves no trace."""
        self.context = context
        self._path = path
        self._count = 0
        self._outer = outer

    def is_within(self, other: "Block") -> bool:
        return self is other or (self._outer is not None and self._outer.is_within(other))

    def next_path(self) -> str:
        self._count += 1
        return self._at(self._count - 1)

    def end(self) -> None:
        """An earlier run must not have gone further."""
        self.context.journal.expect(self._at(self._count), None)

    def _at(self, number: int) -> str:
        path = self._path()
        if len(path) > MAX_PATH:
            raise Misuse("limit_nesting", "the route's operations are nested too deep")
        return f"{path}.{number}" if path else str(number)


class _Running(threading.local):
    driver: "Driver | None" = None


_running = _Running()


def running() -> "Driver | None":
    return _running.driver


class Driver:
    def __init__(self, script: Script, exchange: Exchange, context: StepContext, path: str) -> None:
        self.script = script
        self.exchange = exchange
        self.block = self._top = Block(context, lambda: path)
        self._context = context
        self.usage: Mapping[str, int] | None = None
        self.put_off: Failed | None = None
        """An outage for which a `finally` or an `undo` was put off. The code must not go on as if they had run."""
        self._is_closed = False
        self._expired: Expired | None = None

    @property
    def is_over(self) -> bool:
        """Nothing that the code does from now on counts."""
        return bool(self._is_closed or self.put_off or self._context.is_interrupted or self.script.misuse)

    def cut_short(self, expired: Expired) -> CutShort:
        self._expired = self._expired or expired
        return CutShort()

    async def run(self, coroutine: Coroutine[Any, Any, Json]) -> Outcome:
        try:
            outcome = await self._drive(coroutine)
        finally:
            self._close(coroutine)
        if self._context.is_interrupted:
            raise asyncio.CancelledError
        if self._expired:
            raise self._expired
        self._top.end()
        return marked(outcome, self.exchange.degraded)

    async def _drive(self, coroutine: Coroutine[Any, Any, Json]) -> Outcome:
        given: Json = None
        thrown: BaseException | None = None
        while True:
            awaited = self._resume(coroutine, given, thrown)
            if self.put_off:
                return self.put_off
            if not isinstance(awaited, Operation):
                return awaited
            try:
                given, thrown = self._handed_back(await self._perform(awaited), awaited)
            except Expired as expired:
                thrown = self.cut_short(expired)
            except Misuse as misuse:
                return self._misused(misuse, coroutine)
            except asyncio.CancelledError:
                if self._context.is_interrupted or not self.script.may_use_tasks:
                    raise
                cast("asyncio.Task[None]", asyncio.current_task()).uncancel()  # it was the user's `asyncio.timeout`
                return self._misused(Misuse("foreign_await", ONLY_OURS), coroutine)

    async def _perform(self, operation: "Operation[Any]") -> Outcome:
        block = self.block
        if self._context.is_interrupted:
            raise asyncio.CancelledError
        if self.script.misuse:
            raise self.script.misuse
        await block.context.give_way()
        return await outcome_of(operation.take(), self.exchange, block.context, block.next_path())

    def _handed_back(self, outcome: Outcome, operation: "Operation[Any]") -> tuple[Json, BaseException | None]:
        self.exchange = self.exchange.with_marks(*outcome.degraded)
        if isinstance(outcome, Completed):
            self.usage = outcome.usage
            return outcome.exchange.body, None
        if isinstance(outcome, Stopped):
            return None, Stopping(outcome.reason, outcome.outage, [outcome.exchange.body])
        context = self.block.context
        if operation.name != "call" and not context.may_skip_ahead and context.puts_off_finally(outcome):
            self.put_off = outcome
        return None, StepFailed.of(outcome)

    @interruptible
    def _resume(
        self, coroutine: Coroutine[Any, Any, Json], given: Json, thrown: BaseException | None
    ) -> "Operation[Any] | Outcome":
        """Runs the code up to the next operation that it awaits, or else to its end."""
        _running.driver = self
        try:
            with self._context.running_users_code():
                awaited = coroutine.throw(thrown) if thrown else coroutine.send(given)
        except BaseException as ending:
            return self._ended(ending)
        finally:
            _running.driver = None
        if isinstance(awaited, Operation):
            return awaited
        if isinstance(awaited, asyncio.Future):
            awaited.cancel()
            awaited.add_done_callback(lambda future: future.cancelled() or future.exception())
        return self._misused(Misuse("foreign_await", ONLY_OURS), coroutine)

    def _ended(self, ending: BaseException) -> Outcome:
        match ending:
            case StopIteration():
                try:
                    return Completed(self.exchange.with_body(settle(ending.value, OWN_NESTING)[0]))
                except BadValue as error:
                    return Failed(Error("bad_outcome", f"the route returned a value that is {error}"))
            case StepFailed():
                return ending.failure
            case Stopping():
                exchange = self.exchange.with_body(ending.body[0] if ending.body else self.script.body)
                return Stopped(exchange, ending.reason, ending.outage)
            case Misuse():
                self.script.misuse = ending
                frames = self._frames(traceback.extract_tb(ending.__traceback__))
                return Failed(Error(ending.code, f"{ending}\n{frames}"))
            case CutShort() | asyncio.CancelledError() if self._expired or self._context.is_interrupted:
                return Failed(Error("cancelled"))  # `run` raises in its place
            case StoreDown() | Damaged():
                raise ending
        return Failed(crash_of(ending, self._context))

    def _misused(self, misuse: Misuse, coroutine: Any) -> Outcome:
        self.script.misuse = misuse
        frames = []
        while frame := getattr(coroutine, "cr_frame", None):
            frames.append((frame, frame.f_lineno))
            coroutine = coroutine.cr_await
        return Failed(Error(misuse.code, f"{misuse}\n{self._frames(traceback.StackSummary.extract(frames))}"))

    def _frames(self, frames: traceback.StackSummary) -> str:
        own = [frame for frame in frames if frame.filename in self.script.files]
        return self._context.masked("".join(traceback.format_list(own)).rstrip())

    def _close(self, coroutine: Coroutine[Any, Any, Json]) -> None:
        self._is_closed = True
        with suppress(Exception, Passing):  # code in another module may still run a `finally`, and await in it
            coroutine.close()


@frozen
class Code(Step):
    """A step that is a coroutine of the user's: a route, a branch, a round or the steps of a saga."""

    script: Script
    start: Callable[[Json], Awaitable[Json]]
    """Takes the body."""

    async def run(self, exchange: Exchange, context: StepContext, path: str) -> Outcome:
        async def started() -> Json:
            return await self.start(copy(exchange.body))

        return await Driver(self.script, exchange, context, path).run(started())
