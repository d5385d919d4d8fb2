"""Starts a coroutine at once, and spends a task on it only if it has to wait.

A call that needs no I/O then costs no task, no timer and no turn of the loop, and its case goes on while its data is
still in the processor's cache. Python 3.12's eager tasks would still make a task each time.
"""

import asyncio
from collections.abc import Coroutine, Generator
from contextvars import Context, copy_context
from typing import Any

_NOTHING: Any = object()


class _Carrier(Coroutine[Any, Any, None]):
    """A spare task. It is `current_task()` during the first step, as `asyncio.timeout` needs, and carries the rest."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._work: Coroutine[Any, Any, None] | None = None
        self._awaited: Any = _NOTHING
        self._called = loop.create_future()

    def carry(self, work: Coroutine[Any, Any, None], context: Context, awaited: Any) -> None:
        self._work, self._context, self._awaited = work, context, awaited
        if not self._called.done():
            self._called.set_result(None)

    def send(self, value: Any) -> Any:
        if self._work is None:
            return _handed_over(self._called)
        if self._awaited is _NOTHING:
            return self._context.run(self._work.send, value)
        awaited, self._awaited = self._awaited, _NOTHING
        return _handed_over(awaited)

    def throw(self, error: Any, *_: Any) -> Any:
        if self._work is None:
            raise error
        awaited, self._awaited = self._awaited, _NOTHING
        if asyncio.isfuture(awaited) and awaited.cancel():  # as the task would have done, had it been waiting already
            return _handed_over(awaited)
        return self._context.run(self._work.throw, error)

    def close(self) -> None:
        if self._work:
            self._work.close()

    def __await__(self) -> Generator[Any, Any, None]:
        raise NotImplementedError("only its own task drives it")


def _handed_over(awaited: Any) -> Any:
    if awaited is not None:
        awaited._asyncio_future_blocking = True
    return awaited


class Starter:
    """One for each event loop."""

    def __init__(self) -> None:
        self._spares: list[tuple[_Carrier, asyncio.Task[None]]] = []
        """A carrier does not hold its task: that cycle would keep each call's memory until the collector ran."""

    def start(self, loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None] | None":
        """None if `work` has already returned. If it raises before it first waits, so does this."""
        spare = self._spares.pop() if self._spares else None
        if spare is None or spare[1].cancelling():  # earlier work may have kept its `current_task()`
            spare = (carrier := _Carrier(loop)), loop.create_task(carrier)
        (carrier, task), caller, context = spare, asyncio.current_task(loop), copy_context()
        if caller:
            asyncio._leave_task(loop, caller)
        asyncio._enter_task(loop, task)
        try:
            awaited = context.run(work.send, None)
        except BaseException as ending:
            self._spares.append(spare)
            if isinstance(ending, StopIteration):
                return None
            raise
        finally:
            asyncio._leave_task(loop, task)
            if caller:
                asyncio._enter_task(loop, caller)
        carrier.carry(work, context, awaited)
        return task
