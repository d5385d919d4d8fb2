"""One shard of the store, behind a batch of the writes that wait for the next commit.

A commit is an append to its worker's write-ahead log, or else a checkpoint: a commit of LMDB, which takes in all that
the log holds. A key that lives for a moment then never reaches LMDB, and a page is written once for many cases.
"""

import asyncio
import heapq
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

import lmdb

from recloser.actors.model.store import Damaged, StoreDown

from . import checkpoints
from .checksums import checked, with_checksum
from .committer import Committer
from .keys import LAST_COMMIT, MAX_KEY_BYTES, WAL_NOTE
from .lmdb_file import Batch, LmdbFile, Record
from .packing import pack, unpack
from .wal import Wal
from .wal_file import WalFile

log = logging.getLogger("recloser")

T = TypeVar("T")

PROBE_EVERY_S = 0.25
CHECKPOINT_S = 1.0
"""The longest that a commit stays in the log alone, and so in memory."""
CHECKPOINT_KEYS = 4000
BACKED_UP_BYTES = 4 << 20
BACKED_UP_KEYS = 2000
"""The loop stands still while a batch is put, so long work waits for the commit once this much is pending."""

_PROBE_KEYS = [b"\0probe" + number.to_bytes(1) for number in range(256)]
_PROBE_PAGE = bytes(3000)
"""A probe fills a mebibyte, so that a few free pages do not count as a recovery. Freed pages are scattered, so it does
that a page at a time."""
_FIRST_PAGE_KEYS = 8
_LARGEST_PAGE_KEYS = 512
_PAST_ALL = b"\xff" * (MAX_KEY_BYTES + 1)


class _Commit(NamedTuple):
    number: int
    at_ms: int


class Shard:
    """Belongs to one event loop. Reads see its own writes at once; scans see only what is committed."""

    def __init__(
        self,
        path: Path,
        committer: Committer | None = None,
        *,
        map_bytes: int = sys.maxsize,
        wal_file: WalFile | None = None,
        sync: bool = True,
        now_ms: Callable[[], int] = lambda: 0,
    ) -> None:
        """With no committer, the shard is opened for reading, and shows the store as it is now.

        With no `wal_file`, each commit is a checkpoint. Raises `Damaged` if the shard's files cannot be used.
        """
        self._now_ms = now_ms
        self.file = LmdbFile(path, map_bytes, readonly=not committer, sync=sync)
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
        self._pending_bytes = 0
        self._waiting_for_next: list[Callable[[bool], object]] = []
        self._committing: Batch = {}
        self._waiting_for_commit: list[Callable[[bool], object]] = []
        self._freeing = False
        self._probe_due = False
        self._purpose: Literal["work", "free", "probe"] = "work"
        """What the batch that is being committed is for."""
        self._wal_file = wal_file
        self._record = b""
        """The batch that is being committed, as it goes into the log. Empty for a checkpoint."""
        self._next_marker = b""
        """The log's, after the checkpoint that is being written. Empty if the log is not to be used."""
        self._may_log = False
        self._is_finishing = False
        self._checkpoint_timer: asyncio.TimerHandle | None = None
        try:
            self._wal = checkpoints.read_log(self.file, path.parent)
        except Damaged:
            self.file.close()
            raise
        self._last_commit = self._stored_last_commit()
        if wal_file and self.file.get(WAL_NOTE):
            wal_file.hold(self._checkpoint_soon)
            self._checkpoint_soon()

    @property
    def is_quick(self) -> bool:
        return bool(self._record and self._wal_file and self._wal_file.is_quick)

    @property
    def last_commit_ms(self) -> int:
        return self._last_commit.at_ms

    @property
    def is_backed_up(self) -> bool:
        return self._pending_bytes > BACKED_UP_BYTES or len(self._pending) > BACKED_UP_KEYS

    def get(self, key: bytes) -> bytes | None:
        if key in self._pending:
            return self._pending[key]
        if key in self._committing:
            return self._committing[key]
        if key in self._wal.values:
            return self._wal.values[key]
        stored = self.file.get(key)
        return None if stored is None else checked(key, stored)

    def unchecked(self, key: bytes) -> bytes | None:
        """What is committed, with its checksum, whether or not that is right."""
        if key in self._wal.values:
            value = self._wal.values[key]
            return None if value is None else with_checksum(key, value)
        return self.file.get(key)

    def put(self, key: bytes, value: bytes | None) -> None:
        """None deletes. A key that LMDB would refuse is refused here, where it fails only its own writer."""
        if len(key) > MAX_KEY_BYTES:
            raise ValueError(f"a key of the store has at most {MAX_KEY_BYTES} bytes")
        if self.down and not self._freeing:
            raise StoreDown(self.down)
        if not self._pending:
            self._committer.want(self, awaited=False)
        self._pending[key] = value
        if value:
            self._pending_bytes += len(value)

    def replace(self, key: bytes, value: bytes | None) -> None:
        """As `put`, for a key that may be one of the `counters`."""
        self._counters.pop(key, None)
        self._recounted.discard(key)
        self.put(key, value)

    def counters(self, key: bytes, *, changing: bool = False) -> dict[str, int]:
        """The live counts at `key`. With `changing`, they are stored as they stand when the batch is sealed."""
        if (counts := self._counters.get(key)) is None:
            data = self.get(key)
            counts = self._counters[key] = unpack(data) if data else {}
        if changing and key not in self._recounted:
            self.put(key, pack(counts))
            self._recounted.add(key)
        return counts

    def scan(self, prefix: bytes, start: bytes = b"", *, backwards: bool = False) -> Iterator[Record]:
        """Keys under `prefix`, without it, from `start` on (or back). No cursor is held between items."""
        edge = prefix + (start or b"\xff" * backwards)
        size = _FIRST_PAGE_KEYS
        while True:
            page, may_go_on = self.file.page(prefix, edge, size, backwards)
            last = page[-1][0] if may_go_on else None
            stored = dict(page)
            logged = self._logged_keys(prefix, edge, last, backwards)
            for key in dict.fromkeys(heapq.merge(stored, logged, reverse=backwards)) if logged else stored:
                is_changed = key in self._pending or key in self._committing or key in self._wal.values
                value = self.get(key) if is_changed or key in logged else checked(key, stored[key])
                if value is not None:
                    yield key[len(prefix) :], value
            if last is None:
                return
            edge = last if backwards else last + b"\0"
            size = min(size * 4, _LARGEST_PAGE_KEYS)

    def _logged_keys(self, prefix: bytes, edge: bytes, last: bytes | None, backwards: bool) -> dict[bytes, None]:
        """Those that lie within a page of a scan, in its order."""
        if backwards:
            return dict.fromkeys(reversed(self._wal.keys_between(last or prefix, edge)))
        return dict.fromkeys(self._wal.keys_between(edge, last + b"\0" if last else prefix + _PAST_ALL))

    def first_key(self, start: bytes) -> bytes | None:
        """The first committed key from `start` on."""
        return next((key for key, _ in self.scan(b"", start)), None)

    def when_synced(self, then: Callable[[bool], object]) -> None:
        if self.down:
            then(True)  # nothing has been written since the failure
        elif self._pending:
            self._committer.want(self, awaited=True)
            self._waiting_for_next.append(then)
        elif self._committing:
            self._waiting_for_commit.append(then)
        else:
            then(True)

    def synced(self) -> "asyncio.Future[None]":
        future = asyncio.get_running_loop().create_future()

        def settle(durable: bool) -> None:
            if future.done():
                return
            if durable and not self.down:
                future.set_result(None)
            else:
                future.set_exception(StoreDown(self.down))

        self.when_synced(settle)
        return future

    async def free(self, delete: Callable[[], T]) -> T:
        """Commits what `delete` writes, even while the shard is down: then it may spend the reserve."""
        self._freeing = self.down != "closed"
        try:
            result = delete()
        finally:
            self._freeing = False
        if self._pending:
            durable: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
            self._waiting_for_next.append(lambda outcome: None if durable.done() else durable.set_result(outcome))
            self._committer.want(self, awaited=True)
            if not await durable:
                raise StoreDown(self.down)
        return result

    def copy_to(self, path: Path) -> None:
        """One LMDB file with no log, that holds at least what this reader shows. It never holds up the owner."""
        checkpoints.copy_with_log(self.file, self._wal, path)

    def limit_size(self, map_bytes: int) -> None:
        if map_bytes != self.file.reserve.map_bytes:
            self.file.reserve.map_bytes = map_bytes
            self._may_log = False

    async def finish(self) -> None:
        """Leaves all that is committed in LMDB, which then needs no log. Raises `StoreDown` if it cannot."""
        self._is_finishing = True
        self._may_log = False
        if self.file.get(WAL_NOTE) or self._committing:
            self.put(WAL_NOTE, None)
            await self.synced()

    def close(self) -> None:
        """Writes that are not durable by now are dropped, as in a crash."""
        self._committer.forget(self)
        if self._checkpoint_timer:
            self._checkpoint_timer.cancel()
        self.down = "closed"
        self._pending = {}
        self._committing = {}
        self._wal = Wal()
        self.file.close()

    def seal(self) -> int:
        while self._recounted:
            key = self._recounted.pop()
            self._pending[key] = pack(self._counters[key])
        if not self.down:
            self._purpose = "work"
        elif self._pending:
            self._purpose = "free"
        else:
            self._purpose = "probe"
            self._pending = dict.fromkeys(_PROBE_KEYS, _PROBE_PAGE)
        self._last_commit = _Commit(self._last_commit.number + 1, max(self._last_commit.at_ms, self._now_ms()))
        self._pending[LAST_COMMIT] = pack([*self._last_commit])
        self._committing = self._pending
        self._waiting_for_commit = self._waiting_for_next
        self._pending = {}
        self._waiting_for_next = []
        keys = len(self._wal.values) + len(self._committing)
        self._record = self._add_to_log() if self._may_log and keys <= CHECKPOINT_KEYS else b""
        if not self._record:
            self.file.make_room(self._wal.size + self._pending_bytes, keys)
        self._pending_bytes = 0
        return len(self._waiting_for_commit)

    def _add_to_log(self) -> bytes:
        if self._wal_file is None or self._pending_bytes > self._wal_file.size // 2:
            return b""
        record = self._wal.record_of(self._committing)
        return record if self._wal_file.add(record, self._checkpoint_soon) else b""

    def write(self, applied: Callable[[], None]) -> str:
        try:
            if self._record and self._wal_file:
                applied()
                self._wal_file.flush()
            else:
                self._checkpoint(applied)
        except (lmdb.Error, OSError, MemoryError) as error:
            return getattr(error, "strerror", None) or str(error) or type(error).__name__
        return ""

    def _checkpoint(self, applied: Callable[[], None]) -> None:
        batch = self._wal.values | self._committing
        with self.file.writing(batch, applied) as transaction:
            if self._purpose != "free":
                self.file.reserve.claim(transaction, len(batch))
            wal_file = self._wal_file if self._purpose == "work" and not self._is_finishing else None
            self._next_marker = checkpoints.name_next_log(self.file, transaction, wal_file, CHECKPOINT_KEYS)

    def ended(self, failure: str) -> None:
        if self.down == "closed":
            return
        waiting = self._waiting_for_commit
        self._note_written(failure)
        self._committing = {}
        self._waiting_for_commit = []
        self.commits += 1
        was_down = self.down
        if failure or self._purpose == "probe":
            self.down = failure
        if failure and self._purpose != "probe":  # later writes were built on those that are lost
            waiting += self._waiting_for_next
            self._pending = {}
            self._waiting_for_next = []
            self._pending_bytes = 0
            self._counters = {}
            self._recounted = set()
            self._committer.skip(self)
        if self.down and not self._probe_due:
            self._probe_due = True
            asyncio.get_running_loop().call_later(PROBE_EVERY_S, self._probe)
        elif was_down and not self.down:
            for key in _PROBE_KEYS:
                self.put(key, None)
        if bool(self.down) != bool(was_down):
            self.on_change()
        for then in waiting:
            try:
                then(not failure)
            except StoreDown:
                pass
            except Exception:
                log.exception("a commit's callback raised")

    def _note_written(self, failure: str) -> None:
        if self._record and not failure:
            self._wal.add(self._committing, len(self._record))
            if self._checkpoint_timer is None:
                self._checkpoint_timer = asyncio.get_running_loop().call_later(CHECKPOINT_S, self._checkpoint_soon)
            return
        if self._checkpoint_timer:
            self._checkpoint_timer.cancel()
            self._checkpoint_timer = None
        self.file.drop_snapshot()
        self._may_log = bool(self._next_marker) and not (failure or self._is_finishing)
        if failure:
            self.file.recover()
            with suppress(lmdb.Error, Damaged):
                if self._wal.values and not checkpoints.is_current_log(self.file, self._wal.marker):
                    self._wal = Wal()  # the checkpoint landed after all, and older values would undo part of it
        else:
            self._wal = Wal(self._next_marker)
            if self._wal_file:
                self._wal_file.release(self._checkpoint_soon)

    def _checkpoint_soon(self) -> None:
        self._may_log = False
        if not self.down:
            self._committer.want(self, awaited=False)

    def _stored_last_commit(self) -> _Commit:
        try:
            return _Commit(*unpack(self.get(LAST_COMMIT) or pack([0, 0])))
        except (Damaged, TypeError):  # `verify` names it, and the next commit writes it afresh
            return _Commit(0, 0)

    def _probe(self) -> None:
        self._probe_due = False
        if self.down not in ("", "closed"):
            if self._purpose == "probe":  # the pages that one commit frees can be used only after the next
                self._pending[_PROBE_KEYS[0]] = pack(self.commits)
            self._committer.want(self, awaited=True)
