"""Runs one instance of a port's code: `start` before the first call, `stop` after the last.

The actor in the worker, an isolated port's process and a rehearsal's stand-in all go through here. Each of them sets
its own time limits.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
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


class PortHost:
    def __init__(self, code: PortActor, finish: Callable[[Any], Awaitable[Any]] = awaited) -> None:
        """`finish` takes what a hook returns, which is a coroutine if the hook is `async`, and gives its result."""
        self._code = code
        self._finish = finish
        self._starting = asyncio.Lock()
        self.is_started = False

    async def start(self) -> None:
        """Does nothing if the hook has run. If it raises, the next call tries it again."""
        async with self._starting:
            if not self.is_started:
                await self._finish(self._code.start())
                self.is_started = True

    async def handle(self, call: Call) -> object:
        """Whatever the port's code returns. `results.checked_result` makes a result of it."""
        if not self.is_started:
            await self.start()
        result = await self._finish(self._code.handle(call))
        call.forget_body()
        return result

    async def stop(self) -> None:
        if self.is_started:
            await self._finish(self._code.stop())
