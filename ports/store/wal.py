"""One shard's commits since its last checkpoint: their records in the write-ahead log, and their values in memory.

Each checkpoint stores a new random marker in LMDB. A record is that marker, its number, a checksum, a length, and the
batch as msgpack. So neither an older record, nor another shard's, nor a user's data is ever taken for one.
"""

import struct
from bisect import bisect_left
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import msgpack
from xxhash import xxh3_64_intdigest

from recloser.actors.model.store import Damaged

from .lmdb_file import Batch

MARKER_BYTES = 8

_HEADER = struct.Struct(f">{MARKER_BYTES}sIQI")
_pack: Callable[[Batch], bytes] = msgpack.Packer().pack


class WalNote(NamedTuple):
    """What a checkpoint stores in LMDB, if commits may follow it in a log."""

    marker: bytes
    file_name: str
    file_bytes: int


class Wal:
    def __init__(self, marker: bytes = b"") -> None:
        self.marker = marker
        self.values: Batch = {}
        """What the records add up to."""
        self.size = 0
        self._records = 0
        self._sorted_keys: list[bytes] = []

    def record_of(self, batch: Batch) -> bytes:
        data = _pack(batch)
        return _HEADER.pack(self.marker, self._records, xxh3_64_intdigest(data), len(data)) + data

    def add(self, batch: Batch, record_bytes: int) -> None:
        """Once its record is on disk."""
        self.values.update(batch)
        self.size += record_bytes
        self._records += 1

    def keys_between(self, low: bytes, high: bytes) -> list[bytes]:
        """In order, with those that are deleted. `high` itself is left out."""
        keys = self._sorted_keys
        if len(keys) < len(self.values):
            keys += islice(self.values, len(keys), None)
            keys.sort()
        return keys[bisect_left(keys, low) : bisect_left(keys, high)]

    @classmethod
    def read(cls, folder: Path, note: WalNote) -> "Wal":
        """A last record that is broken was cut off by a crash, and so was never acknowledged. Raises `Damaged`."""
        path = folder / note.file_name
        try:
            data = path.read_bytes()
        except OSError as error:
            raise Damaged(f"{path} holds the latest commits, and cannot be read: {error.strerror}") from None
        if len(data) < note.file_bytes:
            raise Damaged(f"{path} holds the latest commits, and is cut short")
        wal = cls(note.marker)
        start = data.find(note.marker)
        while 0 <= start <= len(data) - _HEADER.size:
            _, number, checksum, length = _HEADER.unpack_from(data, start)
            batch = data[start + _HEADER.size : start + _HEADER.size + length]
            is_whole = checksum == xxh3_64_intdigest(batch)
            following = data.find(note.marker, start + 1)
            if is_whole and number == wal._records:
                wal.add(msgpack.unpackb(batch), length)
            elif is_whole or following >= 0:
                raise Damaged(f"{path} has a damaged record at byte {start:,}, or before it")
            start = following
        return wal
