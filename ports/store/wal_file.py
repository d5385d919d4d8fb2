"""The file of a worker's write-ahead log. All of the worker's shards append to it, with one sync a round.

It has a fixed size, and starts again from the top once every shard has taken its records into LMDB.
"""

import fcntl
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

from recloser.actors.streams.durable_files import sync_file, write_once

WAL_BYTES = 2 << 20
QUICK_S = 0.001
"""A disk that syncs in less is waited for on the loop, since a switch of threads and back would cost as much."""

Checkpoint = Callable[[], None]
"""Has a shard take its records into LMDB soon."""


class WalFile:
    def __init__(self, path: Path, size: int = WAL_BYTES, *, sync: bool = True) -> None:
        self.path = path
        self.size = size
        self._sync = sync
        self._descriptor: int | None = None
        self._end = size
        """Where the next record goes. What an earlier process has left counts as filling the file."""
        self._holders: dict[Checkpoint, None] = {}
        self._unwritten: list[bytes] = []
        self._failure: OSError | MemoryError | None = None
        self._is_preserved = False
        self._writing = threading.Lock()
        self._took_s = deque([0.0], maxlen=4)

    @property
    def is_quick(self) -> bool:
        return min(self._took_s) < QUICK_S

    def preserve(self) -> None:
        """Before any commit, for a shard that cannot be opened and may have records here. The others do without a log.

        A missing file is not made either: that shard would take an empty log for its own, and lose its last commits.
        """
        self._is_preserved = True

    def hold(self, checkpoint: Checkpoint) -> None:
        """Nothing in the file is overwritten until `release`."""
        self._holders[checkpoint] = None

    def release(self, checkpoint: Checkpoint) -> None:
        self._holders.pop(checkpoint, None)

    def add(self, record: bytes, checkpoint: Checkpoint) -> bool:
        """For the next `flush`. False if there is no room, which the shards are then asked to make."""
        if not self._holders:
            self._end = 0
        if self._end + len(record) > self.size:
            for holder in self._holders:
                holder()
            return False
        self.hold(checkpoint)
        self._unwritten.append(record)
        self._end += len(record)
        return True

    def flush(self) -> None:
        """Blocks until the round's records are on disk. Each of their shards calls it, and the first does the work."""
        with self._writing:
            if self._unwritten:
                records = self._unwritten
                self._unwritten = []
                self._failure = None
                try:
                    data = b"".join(records)
                    self._write(data, self._end - len(data))
                except (OSError, MemoryError) as error:
                    self._failure = error
            if self._failure:
                raise self._failure

    def _write(self, data: bytes, offset: int) -> None:
        assert self._descriptor is not None
        began_s = time.monotonic()
        written = 0
        while written < len(data):
            written += os.pwrite(self._descriptor, data[written:], offset + written)
        if self._sync and hasattr(fcntl, "F_FULLFSYNC"):  # there, `O_DSYNC` leaves the data in the drive's cache
            sync_file(self._descriptor)
        self._took_s.append(time.monotonic() - began_s)

    def open(self) -> None:
        """The file's blocks are written in advance, so that an append changes nothing but data, and needs no space."""
        if self._descriptor is not None:
            return
        if self._is_preserved:
            raise OSError(f"{self.path} is kept for a damaged shard")
        if self._sync:
            write_once(self.path, bytes(self.size))
        elif not self.path.exists():
            self.path.write_bytes(bytes(self.size))
        if self.path.stat().st_size != self.size:
            raise OSError(f"{self.path} has another size")
        self._descriptor = os.open(self.path, os.O_WRONLY | (os.O_DSYNC if self._sync else 0))

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
