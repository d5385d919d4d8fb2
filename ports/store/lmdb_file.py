"""One LMDB file: its map, which follows its size, a snapshot to read from, and the write of a batch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import lmdb

from recloser.actors.model.store import StoreDown

from .checksums import with_checksum
from .file_check import check_file
from .reserve import RESERVE_BYTES, Reserve

Batch = dict[bytes, bytes | None]
"""Values by key, with None for a key to delete."""
Record = tuple[bytes, bytes]

MAP_STEP_BYTES = 64 << 20
"""How far past its end a file is mapped. Mapping all that it may grow to would overflow a small address space."""
REMAP_BYTES = 2 << 20
"""After this much is written, the file is mapped afresh, or each page that was read would stay resident."""

_MOST_BYTES_PER_KEY = 128 << 10
"""More than a write can add to the file besides its value, by copying and splitting each page above it."""
_PAGE_BYTES = 1 << 20


class LmdbFile:
    def __init__(self, path: Path, map_bytes: int, *, readonly: bool, sync: bool) -> None:
        """Raises `Damaged` if the file cannot be used."""
        check_file(path)
        self._open = partial(
            lmdb.open, str(path), subdir=False, readonly=readonly, sync=sync, mode=0o600, readahead=False
        )
        self.reserve = Reserve(path, map_bytes)
        self._mapped_bytes = self.reserve.span_bytes(2 * MAP_STEP_BYTES)
        self._bytes_since_mapped = 0
        self._snapshot: lmdb.Transaction | None = None
        self._is_closed = False
        self.env = self._open(map_size=self._mapped_bytes)

    def get(self, key: bytes) -> bytes | None:
        """With its checksum."""
        return (self._snapshot or self._take_snapshot()).get(key)  # type: ignore[return-value]

    def page(self, prefix: bytes, edge: bytes, size: int, backwards: bool) -> tuple[list[Record], bool]:
        """Up to `size` records from `edge` on, or before it, and whether more may follow."""
        page: list[Record] = []
        page_bytes = 0
        with (self._snapshot or self._take_snapshot()).cursor() as cursor:
            for record in _records_from(cursor, edge, backwards):
                if len(page) == size or not record[0].startswith(prefix):
                    break
                page.append(record)
                page_bytes += len(record[1])
                if page_bytes > _PAGE_BYTES:
                    return page, True
        return page, len(page) == size

    def make_room(self, value_bytes: int, keys: int) -> None:
        """Maps enough for a batch. Call it before `writing`, on the thread that reads."""
        self.drop_snapshot()
        self._bytes_since_mapped += value_bytes
        growth_bytes = MAP_STEP_BYTES + 2 * value_bytes + _MOST_BYTES_PER_KEY * keys
        needed_bytes = min(self.reserve.span_bytes(growth_bytes), self.reserve.map_bytes + RESERVE_BYTES)
        if self._bytes_since_mapped > REMAP_BYTES or needed_bytes > self._mapped_bytes:
            self._remap(growth_bytes)

    @contextmanager
    def writing(self, batch: Batch, applied: Callable[[], None]) -> Iterator[lmdb.Transaction]:
        """Commits the batch as the block ends. `applied` is called just before that, or when it is clear that it won't.

        The keys go in in their order, which fills the pages.
        """
        try:
            self.env.reader_check()  # a reader that was killed would pin its pages for ever
            transaction = self.env.begin(write=True)
            try:
                for key in sorted(batch):
                    value = batch[key]
                    if value is None:
                        transaction.delete(key)
                    else:
                        transaction.put(key, with_checksum(key, value))
                yield transaction
            except BaseException:
                transaction.abort()
                raise
        finally:
            applied()
        transaction.commit()

    def drop_snapshot(self) -> None:
        """Until then, reads do not see later writes, and no write can use the pages that those have freed."""
        if self._snapshot is not None:
            self._snapshot.abort()
            self._snapshot = None

    def recover(self) -> None:
        """After a failed write of its root page, LMDB refuses even reads until it is opened again."""
        try:
            self.env.begin().abort()
        except lmdb.Error:
            self._reopen()

    def close(self) -> None:
        self._is_closed = True
        self.drop_snapshot()
        self.env.close()

    def _take_snapshot(self) -> lmdb.Transaction:
        if self._is_closed:
            raise StoreDown("closed")
        try:
            self._snapshot = self.env.begin()
        except lmdb.MapResizedError:  # this is a reader, and the file's owner has grown it
            self._remap()
            self._snapshot = self.env.begin()
        return self._snapshot

    def _remap(self, growth_bytes: int = 0) -> None:
        """Only while no transaction is open."""
        self._bytes_since_mapped = 0
        wanted_bytes = max(self._mapped_bytes, self.reserve.span_bytes(growth_bytes + MAP_STEP_BYTES))
        try:
            self.env.set_mapsize(wanted_bytes)
            self._mapped_bytes = wanted_bytes
        except lmdb.Error:  # LMDB is left with no map. With the one that it had, a commit fails once that is full.
            self._reopen()

    def _reopen(self) -> None:
        self.env.close()
        with suppress(lmdb.Error):  # the next write fails, and comes here again
            self.env = self._open(map_size=self._mapped_bytes)


def _records_from(cursor: Any, edge: bytes, backwards: bool) -> Iterator[Record]:
    found = cursor.set_range(edge)
    if backwards:
        found = cursor.prev() if found else cursor.last()
    if not found:
        return iter(())
    records: Iterator[Record] = cursor.iterprev() if backwards else cursor.iternext()
    return records
