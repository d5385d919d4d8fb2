"""A shard's write-ahead log: the commits since its last checkpoint, on disk and in memory.

An append takes one sync of one stretch of the disk, where a commit of LMDB takes two of many. The file has a fixed
size, and each checkpoint starts it again from the top, under a new random marker that LMDB keeps in the same commit.
A record is that marker, a checksum, a length, and the batch as msgpack. So older records are never taken for new ones.
"""

import fcntl
import os
import struct
from bisect import bisect_left
from itertools import islice
from pathlib import Path

import msgpack
from xxhash import xxh3_64_intdigest

from recloser.actors.model.store import Damaged
from recloser.actors.streams.durable_files import sync_file, write_durably

from .lmdb_file import Batch

WAL_BYTES = 1 << 20
MARKER_BYTES = 8

_HEADER = struct.Struct(f">{MARKER_BYTES}sQI")


def wal_file(shard: Path) -> Path:
    return shard.with_suffix(".wal")


class Wal:
    def __init__(self, path: Path, size: int = WAL_BYTES, *, sync: bool = True) -> None:
        self.path = path
        self.size = size
        self.values: Batch = {}
        """What its records add up to."""
        self.used_bytes = 0
        self._sync = sync
        self._marker = b""
        self._sorted_keys: list[bytes] = []
        self._descriptor: int | None = None

    def read(self) -> bytes:
        try:
            return self.path.read_bytes()
        except FileNotFoundError:
            return b""

    def load(self, data: bytes, marker: bytes, size: int) -> None:
        """`data` is the file, which was made with `size`. A last record that is broken was never acknowledged."""
        if len(data) < size:
            raise Damaged(f"{self.path} is {'cut short' if data else 'missing'}, and held the latest commits")
        self.restart(marker)
        while batch := self._batch_at(data, self.used_bytes):
            self.add(msgpack.unpackb(batch), _HEADER.size + len(batch))
        if data.find(marker, self.used_bytes + 1) >= 0:
            raise Damaged(f"{self.path} has a damaged record at byte {self.used_bytes:,}")

    def _batch_at(self, data: bytes, start: int) -> bytes | None:
        if start + _HEADER.size > len(data):
            return None
        marker, checksum, length = _HEADER.unpack_from(data, start)
        batch = data[start + _HEADER.size : start + _HEADER.size + length]
        return batch if marker == self._marker and checksum == xxh3_64_intdigest(batch) else None

    def keys_between(self, low: bytes, high: bytes) -> list[bytes]:
        """In order, with those that are deleted. `high` itself is left out."""
        keys = self._sorted_keys
        if len(keys) < len(self.values):
            keys += islice(self.values, len(keys), None)
            keys.sort()
        return keys[bisect_left(keys, low) : bisect_left(keys, high)]

    def record_of(self, batch: Batch) -> bytes | None:
        """None if there is no room for it."""
        data = _pack(batch)
        if self.used_bytes + _HEADER.size + len(data) > self.size:
            return None
        return _HEADER.pack(self._marker, xxh3_64_intdigest(data), len(data)) + data

    def append(self, record: bytes) -> None:
        """It blocks until the record is on disk. `add` must follow."""
        assert self._descriptor is not None
        written = 0
        while written < len(record):
            written += os.pwrite(self._descriptor, record[written:], self.used_bytes + written)
        if self._sync and hasattr(fcntl, "F_FULLFSYNC"):  # there, `O_DSYNC` leaves the data in the drive's cache
            sync_file(self._descriptor)

    def add(self, batch: Batch, record_bytes: int) -> None:
        self.values.update(batch)
        self.used_bytes += record_bytes

    def restart(self, marker: bytes) -> None:
        """Once all that it holds is in LMDB."""
        self._marker = marker
        self.values = {}
        self._sorted_keys = []
        self.used_bytes = 0

    def open(self) -> None:
        """For the shard's owner. The file's blocks are written in advance, so that an append changes only data."""
        if self._descriptor is not None:
            return
        if not self.path.exists() or self.path.stat().st_size < self.size:
            (write_durably if self._sync else Path.write_bytes)(self.path, self.read().ljust(self.size, b"\0"))
        self._descriptor = os.open(self.path, os.O_WRONLY | (os.O_DSYNC if self._sync else 0))
        if self._sync:
            sync_file(self._descriptor)  # the last owner may have been killed between a write and its sync

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


_pack = msgpack.Packer().pack
