"""Group commit. All that a process has written since its last commit is made durable together."""

import asyncio
import queue
import threading
from collections.abc import Callable
from functools import partial
from typing import Protocol

from .. import linux

UNAWAITED_S = 0.005
"""How long a write that nobody waits for may wait for others."""
FULL_ROUND = 64
"""With so many waiting, more would make a round little cheaper for each, so it waits for no others."""


class Committable(Protocol):
    @property
    def is_quick(self) -> bool:
        """The sealed batch takes less time to write than to hand to a thread."""

    def seal(self) -> int:
        """Closes the batch, and returns how many wait for it. Later writes go into the next."""

    def write(self, applied: Callable[[], None]) -> str:
        """Calls `applied` before it starts to wait for the disk. Returns why the commit failed, if it did."""

    def ended(self, failure: str) -> None: ...


class Committer:
    """Shards commit side by side, in rounds, so that the cases of all of them go on in one turn of the loop."""

    def __init__(self, linger_s: Callable[[int], float] = lambda _: 0) -> None:
        """`linger_s` says how long a write may wait for others, given how many waited for the last round."""
        self._linger_s = linger_s
        self._last_batch = 0
        self._dirty: dict[Committable, None] = {}
        self._waiters = 0
        self._lingers = False
        self._timer: asyncio.Handle | None = None
        self._round: list[Committable] = []
        self._results: list[tuple[Committable, str]] = []
        self._writers: dict[Committable, tuple[threading.Thread, queue.SimpleQueue[bool]]] = {}
        self._applied: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._counting = threading.Lock()

    def want(self, shard: Committable, *, awaited: bool) -> None:
        """With `awaited`, call it once for each that waits."""
        self._dirty[shard] = None
        self._waiters += awaited
        sooner = awaited and self._waiters in (1, FULL_ROUND)
        if not self._round and (sooner or self._timer is None):
            self._schedule()

    def skip(self, shard: Committable) -> None:
        """The shard has dropped its batch."""
        self._dirty.pop(shard, None)

    def forget(self, shard: Committable) -> None:
        self.skip(shard)
        if writer := self._writers.pop(shard, None):
            writer[1].put(False)
            writer[0].join()

    def _schedule(self) -> None:
        if self._timer:
            self._timer.cancel()
        linger_s = self._linger_s(self._last_batch)
        self._lingers = linger_s > 0
        delay_s = 0 if self._waiters >= FULL_ROUND else max(linger_s, 0 if self._waiters else UNAWAITED_S)
        self._timer = asyncio.get_running_loop().call_later(delay_s, self._begin)

    def _begin(self) -> None:
        self._round = list(self._dirty)
        self._dirty = {}
        self._waiters = 0
        self._timer = None
        self._last_batch = sum(shard.seal() for shard in self._round)
        for shard in self._round:
            if self._writes_on_loop(shard):
                self._written(shard, shard.write(lambda: None), asyncio.get_running_loop().call_soon)
            else:
                self._hand_over(shard)

    def _writes_on_loop(self, shard: Committable) -> bool:
        return shard.is_quick

    def _hand_over(self, shard: Committable) -> None:
        if shard not in self._writers:
            turns: queue.SimpleQueue[bool] = queue.SimpleQueue()
            thread = threading.Thread(target=self._write, args=[shard, turns, asyncio.get_running_loop()], daemon=True)
            self._writers[shard] = thread, turns
            thread.start()
        self._writers[shard][1].put(True)
        # Each put lets go of the GIL, and would wait milliseconds to get it back from a busy loop. So the loop stands
        # still for the puts, which touch only memory, and goes on during the fsync.
        self._applied.get()

    def _write(self, shard: Committable, turns: "queue.SimpleQueue[bool]", loop: asyncio.AbstractEventLoop) -> None:
        is_batch = None
        while turns.get():
            # A writer wakes several times a commit. It takes a core from others only when cases are in a hurry.
            if is_batch is not self._lingers:
                is_batch = self._lingers
                linux.schedule_as_batch(is_batch)
            self._written(shard, shard.write(partial(self._applied.put, None)), loop.call_soon_threadsafe)

    def _written(self, shard: Committable, failure: str, call_soon: Callable[[Callable[[], None]], object]) -> None:
        with self._counting:
            self._results.append((shard, failure))
            if len(self._results) == len(self._round):
                call_soon(self._end)

    def _end(self) -> None:
        results = self._results
        self._results = []
        for shard, failure in results:
            shard.ended(failure)
        self._round = []
        if self._dirty:
            self._schedule()


class InlineCommitter(Committer):
    """Commits on the loop itself, so that a rehearsal runs the same way each time."""

    def _writes_on_loop(self, shard: Committable) -> bool:
        return True
