"""One LMDB environment with group commit: every write made since the last commit shares the next fsync."""

import asyncio
import logging
import queue
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import lmdb

from recloser.actors.store import StoreDown

log = logging.getLogger("recloser")

Batch = dict[bytes, bytes | None]

MAP_BYTES = 256 << 30
LINGER_S = 0.005
"""How long a write that nobody waits for may wait for company."""
PROBE_EVERY_S = 0.5
PROBE_BYTES = 1 << 20
"""Large, so that a disk with a few free pages does not count as recovered."""

_PROBE_KEY = b"\0probe"
_SCAN_PAGE = (8, 512)


class Shard:
    """Belongs to one event loop. Reads see its own writes at once; scans see only what is committed."""

    def __init__(
        self, path: Path, *, map_bytes: int = MAP_BYTES, read_only: bool = False, in_test: bool = False
    ) -> None:
        self.env = lmdb.open(
            str(path),
            map_size=map_bytes,
            subdir=False,
            readonly=read_only,
            sync=not in_test,
            mode=0o600,
            readahead=False,
        )
        self.name = path.stem
        self.down: str = ""
        """Why the last commit failed, until a probe succeeds."""
        self.on_change: Callable[[], None] = lambda: None
        """Called when the shard goes down, and when it is back."""
        self.commits = 0
        self.cached: dict[bytes, dict[str, int]] = {}
        """Decoded values that their owners keep up to date. Emptied when a commit fails."""
        self._inline = in_test
        self._pending: Batch = {}
        self._waiting: list[Callable[[bool], object]] = []
        self._committing: Batch = {}
        self._committed: list[Callable[[bool], object]] = []
        self._flush: asyncio.Handle | None = None
        self._hurried = False
        self._snapshot: lmdb.Transaction | None = None
        self._batches: queue.SimpleQueue[Batch | None] = queue.SimpleQueue()
        self._applied = threading.Lock()
        self._writer: threading.Thread | None = None
        if not read_only:
            self.env.reader_check()

    def get(self, key: bytes) -> bytes | None:
        if key in self._pending:
            return self._pending[key]
        if key in self._committing:
            return self._committing[key]
        if self._snapshot is None:
            self._snapshot = self.env.begin()
        return self._snapshot.get(key)  # type: ignore[return-value]

    def put(self, key: bytes, value: bytes | None) -> None:
        """None deletes."""
        if not self._pending:
            if self.down:
                raise StoreDown(self.down)
            if not self._committing:
                self._flush = asyncio.get_running_loop().call_later(LINGER_S, self._commit)
        self._pending[key] = value

    def scan(self, prefix: bytes, start: bytes = b"", *, backwards: bool = False) -> Iterator[tuple[bytes, bytes]]:
        """Keys under `prefix`, without it, from `start` on (or back). No transaction is held between items."""
        edge, size = prefix + (start or b"\xff" * backwards), _SCAN_PAGE[0]
        while page := self._page(prefix, edge, size, backwards):
            for key, value in page:
                if (present := self._pending.get(key, self._committing.get(key, value))) is not None:
                    yield key[len(prefix) :], present
            if len(page) < size:
                return
            edge, size = page[-1][0] + (b"" if backwards else b"\0"), min(size * 4, _SCAN_PAGE[1])

    def _page(self, prefix: bytes, edge: bytes, size: int, backwards: bool) -> list[tuple[bytes, bytes]]:
        page: list[tuple[bytes, bytes]] = []
        with self.env.begin() as transaction:
            cursor = transaction.cursor()
            found = cursor.set_range(edge)
            if backwards:
                found = cursor.prev() if found else cursor.last()
            for item in (cursor.iterprev() if backwards else cursor.iternext()) if found else ():
                if len(page) == size or not item[0].startswith(prefix):
                    break
                page.append(item)
        return page

    def when_synced(self, then: Callable[[bool], object]) -> None:
        if self._pending:
            self._waiting.append(then)
            if not self._hurried and not self._committing:
                self._schedule()
        elif self._committing and not self.down:
            self._committed.append(then)
        else:
            then(True)

    def synced(self) -> "asyncio.Future[None]":
        future = asyncio.get_running_loop().create_future()

        def settle(durable: bool) -> None:
            if not future.done():
                future.set_result(None) if durable and not self.down else future.set_exception(StoreDown(self.down))

        self.when_synced(settle)
        return future

    def close(self) -> None:
        """Writes that are not durable by now are dropped, as in a crash."""
        if self._flush:
            self._flush.cancel()
        if self._writer:
            self._batches.put(None)
            self._writer.join()
        self.down, self._pending, self._committing = "closed", {}, {}
        self.env.close()

    def _schedule(self) -> None:
        if self._flush:
            self._flush.cancel()
        loop = asyncio.get_running_loop()
        self._hurried = bool(self._waiting)
        self._flush = loop.call_soon(self._commit) if self._hurried else loop.call_later(LINGER_S, self._commit)

    def _commit(self) -> None:
        self._flush, self._hurried = None, False
        self._committing, self._committed, self._pending, self._waiting = self._pending, self._waiting, {}, []
        self._drop_snapshot()
        if self._inline:
            return self._ended(self._write(self._committing, lambda: None))
        if self._writer is None:
            self._applied.acquire()
            self._writer = threading.Thread(target=self._keep_writing, args=[asyncio.get_running_loop()], daemon=True)
            self._writer.start()
        self._batches.put(self._committing)
        # Each put lets go of the GIL, and would wait milliseconds to get it back from a busy loop. So the loop stands
        # still for the puts, which touch only memory, and goes on during the fsync.
        self._applied.acquire()
        return None

    def _keep_writing(self, loop: asyncio.AbstractEventLoop) -> None:
        while (batch := self._batches.get()) is not None:
            loop.call_soon_threadsafe(self._ended, self._write(batch, self._applied.release))

    def _write(self, batch: Batch, applied: Callable[[], None]) -> str:
        """Returns why the commit failed, if it did."""
        try:
            try:
                transaction = self.env.begin(write=True)
                try:
                    for key, value in batch.items():
                        transaction.delete(key) if value is None else transaction.put(key, value)
                except BaseException:
                    transaction.abort()
                    raise
            finally:
                applied()
            transaction.commit()
        except (lmdb.Error, OSError, MemoryError) as error:
            return str(error) or type(error).__name__
        return ""

    def _ended(self, failure: str) -> None:
        if self.down == "closed":
            return
        waiting, self._committing, self._committed = self._committed, {}, []
        self._drop_snapshot()
        self.commits += 1
        was_down, self.down = self.down, failure
        if failure:
            waiting += self._waiting
            self._pending, self._waiting = {}, []
            self.cached.clear()
            self._flush = asyncio.get_running_loop().call_later(PROBE_EVERY_S, self._probe)
        elif was_down:
            self.put(_PROBE_KEY, None)
        elif self._pending:
            self._schedule()
        if bool(failure) != bool(was_down):
            self.on_change()
        for then in waiting:
            try:
                then(not failure)
            except StoreDown:
                pass
            except Exception:
                log.exception("a commit's callback raised")

    def _probe(self) -> None:
        self.env.reader_check()
        self._pending = {_PROBE_KEY: bytes(PROBE_BYTES)}
        self._commit()

    def _drop_snapshot(self) -> None:
        if self._snapshot is not None:
            self._snapshot.abort()
            self._snapshot = None
