"""What a `try` statement in a route file does beyond Python's own, once `rewriting` has added the calls.

Its clauses get the paths of a `do_try`: `<try>.<n>` in the body, `<try>.c.<n>` in an `except`, and `<try>.f.<n>` in the
`finally`. So a redrive knows what was committed because of a failure, and a `finally` can wait out an outage.
"""

import asyncio
import sys
from collections.abc import Callable
from contextlib import ExitStack
from types import TracebackType
from typing import Any, Self

from ..engine.context import FINALLY_MS, StepContext
from ..host.watchdog import BlockedTheWorker
from ..model.entries import Caught, Taken, Unwound
from ..model.outcomes import Error, Failed
from ..model.store import Damaged, StoreDown
from ..segments.do_try import report_finally
from .declaration import StepFailed
from .driver import Block, CutShort, Driver, Misuse, Passing, Stopping, running

PART = "try"
NEVER_CAUGHT = Passing, GeneratorExit, asyncio.CancelledError, BlockedTheWorker, StoreDown, Damaged


def begin(handled: Callable[[], Any] | None) -> "TryBlock | OutsideARoute":
    """`handled` gives the types that the statement's `except` clauses name."""
    driver = running()
    return TryBlock(driver, handled) if driver else OutsideARoute()


class OutsideARoute:
    """For a function of a route file that is called some other way, as by a test."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def clauses(self) -> Self:
        return self

    def caught(self) -> None:
        pass

    def succeeded(self) -> None:
        pass

    def runs_finally(self) -> bool:
        return True


class TryBlock:
    def __init__(self, driver: Driver, handled: Callable[[], Any] | None) -> None:
        self._driver = driver
        self._handled = handled
        self._outer = self._block = self._next = driver.block
        self._context = self._outer.context
        self._path = ""
        self._caught: BaseException | None = None
        self._leaving: BaseException | None = None
        """What is on its way out when the `finally` is reached."""
        self._in_finally = False
        self._unwinding = ExitStack()

    def __enter__(self) -> Self:
        context = self._context.guarded(self._may_catch) if self._handled else self._context
        self._begin_block(context, self._own_path)
        return self

    def __exit__(self, kind: object, error: BaseException | None, frames: TracebackType | None) -> None:
        self._unwinding.close()
        if self._in_finally and not self._driver.is_over:
            self._end_block(None if error is self._leaving else error)
            if isinstance(self._leaving, CutShort) and error is not self._leaving:
                failure = error.failure if isinstance(error, StepFailed) else Failed(Error(type(error).__name__))
                report_finally(failure, self._context, self._own_path())
        self._driver.block = self._next

    def clauses(self) -> "_Clauses":
        """Around all but the `finally`."""
        return _Clauses(self)

    def leave_clauses(self, error: BaseException | None) -> None:
        self._leaving = error
        if not self._driver.is_over:
            self._end_block(error)
            if self._caught is not None and self._path:
                self._note_catch()

    def caught(self) -> None:
        if self._caught is None:  # several `except*` clauses may run
            self._caught = sys.exception()
            self._end_block(self._caught)
            self._begin_block(self._context, lambda: f"{self._own_path()}.c")

    def succeeded(self) -> None:
        """An `else` goes on with the body's paths, where no `except` takes its failures."""
        self._block.context = self._context

    def runs_finally(self, *, again: bool = False) -> bool:
        """With `again`, one that has run after a failure runs once more, over its journal."""
        leaving, context = self._leaving, self._context
        if self._driver.is_over or isinstance(leaving, Misuse):
            return False
        if isinstance(leaving, StepFailed) and context.puts_off_finally(leaving.failure):
            self._driver.put_off = leaving.failure
            return False
        if isinstance(leaving, CutShort) and not context.is_cut_short:
            return False
        if leaving is not None and not isinstance(leaving, Stopping):
            context.journal.remember(Unwound, f"{self._own_path()}.f", None, lambda: Unwound((), is_conditional=True))
        elif self._path and not again and context.journal.recall(Unwound, f"{self._path}.f") is not None:
            return False  # it ran after the failure that a forced redrive has now put right
        if context.is_cut_short:
            context = self._unwound()
        self._begin_block(context, lambda: f"{self._own_path()}.f")
        self._in_finally = True
        return True

    def _unwound(self) -> StepContext:
        if self._path:
            return self._unwinding.enter_context(self._context.unwinding(f"{self._path}.f"))[0]
        # To journal its deadline would take a path, which the run before the cancel gave to the next operation.
        context = self._context.undoing()
        context.undo_stack = self._context.undo_stack
        return self._unwinding.enter_context(context.timed_until(context.now_ms() + FINALLY_MS))[0]

    def _begin_block(self, context: StepContext, path: Callable[[], str]) -> None:
        self._driver.block = self._block = Block(context, path, self._outer)

    def _own_path(self) -> str:
        if not self._path:
            position = self._outer.next_path()
            self._context.journal.expect(position, PART)
            self._path = f"{position}.{PART}"
        return self._path

    def _may_catch(self, error: Error) -> bool:
        assert self._handled
        return issubclass(StepFailed, self._handled())

    def _end_block(self, error: BaseException | None) -> None:
        if not self._driver.block.is_within(self._block):  # an exit stack is ending it, from a block of its own
            self._next, self._driver.block = self._driver.block, self._block
        if self._path and not isinstance(error, CutShort | Misuse):
            self._block.end()

    def _note_catch(self) -> None:
        journal = self._context.journal
        if self._leaving is None:
            journal.remember(Taken, self._path, None, Taken)
        elif self._leaving is self._caught:
            journal.record(f"{self._path}.c", Unwound(()))
        elif not isinstance(self._leaving, Passing):
            journal.record(f"{self._path}.c", Caught(None, (), propagates=False))


class _Clauses:
    """Not a `contextmanager`, which sets an attribute of the exception, and so fails on a frozen one."""

    def __init__(self, block: TryBlock) -> None:
        self._block = block

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, frames: TracebackType | None) -> None:
        self._block.leave_clauses(error)
