"""Keeps a reserve inside each shard's file. A delete needs new pages too, so a full store could not be pruned."""

import errno
import os
from contextlib import suppress
from pathlib import Path

import lmdb

from .. import linux

RESERVE_BYTES = 1 << 20
_COPIED_BYTES_PER_KEY = 1024
"""A commit writes copies of the pages that it changes, and the old ones are not free until two commits later."""
_MAX_STEP_BYTES = 64 << 20


class Reserve:
    def __init__(self, path: Path, map_bytes: int) -> None:
        self._path = path
        self.map_bytes = map_bytes
        self._held_bytes = 0

    def span_bytes(self, growth_bytes: int) -> int:
        """How much to map, for the file to grow by so much within its limit. One that is over it needs its reserve."""
        try:
            size = self._path.stat().st_size
        except FileNotFoundError:
            size = 0
        return min(size + growth_bytes, max(self.map_bytes, size) + RESERVE_BYTES)

    def claim(self, transaction: lmdb.Transaction, keys: int, more_bytes: int = 0) -> None:
        """Raises `OSError` unless the reserve will still be there once this transaction is committed."""
        pages = transaction.stat()
        used = pages["psize"] * (pages["branch_pages"] + pages["leaf_pages"] + pages["overflow_pages"])
        needed = used + more_bytes + min(used, keys * _COPIED_BYTES_PER_KEY)
        if needed > self.map_bytes:
            raise OSError(errno.ENOSPC, f"it has reached `store.map_bytes` ({self.map_bytes:,})")
        if needed + RESERVE_BYTES > self._held_bytes:
            self._hold(needed + RESERVE_BYTES)

    def _hold(self, size: int) -> None:
        with self._path.open("r+b") as file:
            start = os.fstat(file.fileno()).st_size
            if start < size:
                _extend(file.fileno(), start, size - start)
                with suppress(OSError):  # more, so that few commits come here
                    _extend(file.fileno(), size, min(size // 16, _MAX_STEP_BYTES))
            self._held_bytes = os.fstat(file.fileno()).st_size


def _extend(file: int, start: int, length: int) -> None:
    """With blocks that are really there, as those of a sparse file are not."""
    if not linux.allocate(file, start, length):
        end = start + length
        while start < end:
            start += os.pwrite(file, bytes(min(end - start, RESERVE_BYTES)), start)
