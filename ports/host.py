"""Runs one instance of a port's code: `start` before the first call, `stop` after the last.

The actor in the worker, an isolated port's process and a rehearsal's stand-in all go through here. Each of them sets
its own time limits.
"""

import asyncio
import contextvars
import dis
import inspect
import logging
from collections.abc import Awaitable, Callable, Coroutine
from functools import cache
from types import CodeType
from typing import Any

from recloser.actors.model.calls import Call

from .base import PortActor

log = logging.getLogger("recloser")

START_HOOK_S = 120
STOP_HOOK_S = 5


def awaited(value: Any) -> Awaitable[Any]:
    return value if hasattr(value, "__await__") else _given(value)


async def _given(value: Any) -> Any:
    return value


def without_loop(work: Coroutine[Any, Any, Any]) -> Any:
    """The result of a coroutine that never has to wait."""
    try:
        work.send(None)
    except StopIteration as end:
        return end.value
    raise RuntimeError("the coroutine waited")


@cache
def _has_no_await(code: CodeType) -> bool:
    is_async = bool(code.co_flags & inspect.CO_COROUTINE)
    return is_async and all(instruction.opname != "YIELD_VALUE" for instruction in dis.get_instructions(code))


class PortHost:
    def __init__(self, code: PortActor, finish: Callable[[Any], Awaitable[Any]] = awaited) -> None:
        """`finish` takes what a hook returns, which is a coroutine if the hook is `async`, and gives its result."""
        self._code = code
        self._finish = finish
        self._starting = asyncio.Lock()
        self.is_started = False
        self.never_waits = False
        """It has started, and its `handle` is an `async def` with no `await` in it."""

    async def start(self) -> None:
        """Does nothing if the hook has run. If it raises, the next call tries it again."""
        async with self._starting:
            if not self.is_started:
                await self._finish(self._code.start())
                self.is_started = True
                code = getattr(self._code.handle, "__code__", None)
                self.never_waits = isinstance(code, CodeType) and _has_no_await(code)

    async def handle(self, call: Call) -> object:
        """Whatever the port's code returns. `results.checked_result` makes a result of it."""
        if not self.is_started:
            await self.start()
        result = await self._finish(self._code.handle(call))
        call.forget_body()
        return result

    def handle_at_once(self, call: Call) -> object:
        """As `handle`, for one that `never_waits`. It has a context of its own, as it would in a task."""
        work: Any = self._code.handle(call)
        result = contextvars.copy_context().run(without_loop, work)
        call.forget_body()
        return result

    async def stop(self) -> None:
        if self.is_started:
            await self._finish(self._code.stop())
