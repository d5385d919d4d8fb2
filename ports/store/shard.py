"""One LMDB environment, behind a batch of the writes that wait for the next commit."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from pathlib import Path

import lmdb

from recloser.actors.store import StoreDown
from recloser.ports.store.committer import Committer
from recloser.ports.store.keys import pack, unpack

log = logging.getLogger("recloser")

Batch = dict[bytes, bytes | None]

MAP_BYTES = 256 << 30
PROBE_EVERY_S = 0.5
PROBE_BYTES = 1 << 20
"""Large, so that a disk with a few free pages does not count as recovered."""

_PROBE_KEY = b"\0probe"
_SCAN_PAGE = (8, 512)


class Shard:
    """Belongs to one event loop. Reads see its own writes at once; scans see only what is committed."""

    def __init__(
        self, path: Path, committer: Committer | None = None, *, map_bytes: int = MAP_BYTES, sync: bool = True
    ) -> None:
        """With no committer, the shard is opened for reading."""
        self.env = lmdb.open(
            str(path), map_bytes, subdir=False, readonly=not committer, sync=sync, mode=0o600, readahead=False
        )
        self.name = path.stem
        self.down = ""
        """Why the last commit failed, until a probe succeeds."""
        self.on_change: Callable[[], None] = lambda: None
        """Called when the shard goes down, and when it is back."""
        self.commits = 0
        self._committer = committer or Committer()
        self._counters: dict[bytes, dict[str, int]] = {}
        self._recounted: set[bytes] = set()
        self._pending: Batch = {}
        self._waiting: list[Callable[[bool], object]] = []
        self._committing: Batch = {}
        self._committed: list[Callable[[bool], object]] = []
        self._snapshot: lmdb.Transaction | None = None
        if committer:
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
        if self.down:
            raise StoreDown(self.down)
        if not self._pending:
            self._committer.want(self, awaited=False)
        self._pending[key] = value

    def counters(self, key: bytes, *, changing: bool = False) -> dict[str, int]:
        """The live counts at `key`. With `changing`, they are stored as they stand when the batch is sealed."""
        if (counts := self._counters.get(key)) is None:
            data = self.get(key)
            counts = self._counters[key] = unpack(data) if data else {}
        if changing and key not in self._recounted:
            self.put(key, pack(counts))
            self._recounted.add(key)
        return counts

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
        if self.down:
            then(True)  # nothing has been written since the failure
        elif self._pending:
            if not self._waiting:
                self._committer.want(self, awaited=True)
            self._waiting.append(then)
        elif self._committing:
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
        self._committer.forget(self)
        self.down, self._pending, self._committing = "closed", {}, {}
        self.env.close()

    def seal(self) -> None:
        while self._recounted:
            key = self._recounted.pop()
            self._pending[key] = pack(self._counters[key])
        self._committing, self._committed, self._pending, self._waiting = self._pending, self._waiting, {}, []
        self._drop_snapshot()

    def write(self, applied: Callable[[], None]) -> str:
        try:
            try:
                transaction = self.env.begin(write=True)
                try:
                    for key, value in self._committing.items():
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

    def ended(self, failure: str) -> None:
        if self.down == "closed":
            return
        waiting, self._committing, self._committed = self._committed, {}, []
        self._drop_snapshot()
        self.commits += 1
        was_down, self.down = self.down, failure
        if failure:
            waiting += self._waiting
            self._pending, self._waiting = {}, []
            self._counters, self._recounted = {}, set()
            self._committer.skip(self)
            asyncio.get_running_loop().call_later(PROBE_EVERY_S, self._probe)
        elif was_down:
            self.put(_PROBE_KEY, None)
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
        if self.down != "closed":
            self.env.reader_check()
            self._pending = {_PROBE_KEY: bytes(PROBE_BYTES)}
            self._committer.want(self, awaited=True)

    def _drop_snapshot(self) -> None:
        if self._snapshot is not None:
            self._snapshot.abort()
            self._snapshot = None
