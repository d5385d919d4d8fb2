"""Notes, where it outlasts the process, which case users' code is working on at this instant.

When a worker dies, that tells the case which killed it from those that were only waiting for a reply.
"""

import mmap
import types
from collections.abc import Coroutine, Generator, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")

_NOBODY = bytes(32)


class CrashMarker:
    """Made before the fork, so that a worker and its successors share its memory."""

    def __init__(self) -> None:
        self._note = mmap.mmap(-1, len(_NOBODY))

    def take(self) -> str:
        """The case in whose code the last worker died, if any."""
        case_id = self._note[:]
        self._note[:] = _NOBODY
        return case_id.strip(b"\0").decode()

    @contextmanager
    def watching(self, case_id: str) -> Iterator[None]:
        outer = self._note[:]
        self._note[:] = case_id.encode()
        try:
            yield
        finally:
            self._note[:] = outer

    async def watch(self, case_id: str, work: Coroutine[Any, Any, T]) -> T:
        return await self._steps(case_id, work)

    @types.coroutine
    def _steps(self, case_id: str, work: Coroutine[Any, Any, T]) -> Generator[Any, Any, T]:
        resume: Any = work.send
        given: Any = None
        while True:
            try:
                with self.watching(case_id):
                    awaited = resume(given)
            except StopIteration as end:
                result: T = end.value
                return result
            try:
                resume = work.send
                given = yield awaited
            except BaseException as error:
                resume, given = work.throw, error
