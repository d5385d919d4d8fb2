"""Journals, stored beside their cases and keyed by step path, so that a resume reads only what it needs."""

from collections.abc import Iterator
from typing import Any

from recloser.actors.model.clock import Clock
from recloser.actors.model.entries import KINDS, TYPES, Entry
from recloser.actors.model.store import Damaged

from . import keys
from .packing import pack, unpack
from .shard import Shard


class LmdbJournals:
    def __init__(self, shard: Shard, plant: bytes, clock: Clock) -> None:
        self._shard = shard
        self._clock = clock
        self._cases = plant + keys.CASE
        self._counts = plant + keys.COUNTS

    def read(self, case_id: str, path: str) -> Entry | None:
        data = self._shard.get(self._key(case_id, path))
        return None if data is None else _entry(path, data)

    def write(self, case_id: str, path: str, data: Any, request: bytes) -> None:
        counts = self._shard.counters(self._counts, changing=True)
        order = counts["journaled"] = counts.get("journaled", 0) + 1
        self._shard.put(self._key(case_id, path), packed_entry(order, self._clock.wall_ms(), request, data))

    def entries(self, case_id: str, prefix: str = "") -> Iterator[Entry]:
        for rest, data in self._shard.scan(self._key(case_id, prefix)):
            yield _entry(prefix + rest.decode(errors="replace"), data)

    def paths(self, case_id: str) -> Iterator[str]:
        return (path.decode(errors="replace") for path, _ in self._shard.scan(self._key(case_id, "")))

    def delete(self, case_id: str, path: str) -> None:
        self._shard.put(self._key(case_id, path), None)

    def archive(self, case_id: str, run: int, path: str) -> None:
        if data := self._shard.get(self._key(case_id, path)):
            self._shard.put(self._cases + case_id.encode() + keys.ARCHIVE + run.to_bytes(4) + path.encode(), data)
            self.delete(case_id, path)

    def archived(self, case_id: str) -> Iterator[tuple[int, Entry]]:
        for key, data in self._shard.scan(self._cases + case_id.encode() + keys.ARCHIVE):
            yield int.from_bytes(key[:4]), _entry(key[4:].decode(errors="replace"), data)

    def _key(self, case_id: str, path: str) -> bytes:
        return self._cases + f"{case_id}\2{path}".encode()  # \2 is `keys.JOURNAL`


def packed_entry(order: int, wall_ms: int, request: bytes, data: Any) -> bytes:
    return pack([order, wall_ms, request, KINDS[type(data)][0], [*data]])


def _entry(path: str, data: bytes) -> Entry:
    try:
        order, wall_ms, request, kind, fields = unpack(data)
        return Entry(path, order, wall_ms, request, TYPES[kind](*fields))
    except (Damaged, TypeError, ValueError, KeyError):
        raise Damaged(f"the journal entry at step {path} is damaged") from None
