"""A node's copy of one plant's store: an LMDB file that holds the plant's log up to some commit.

A commit is in PostgreSQL before it is here, so the file is never synced. It is a cache.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgpack

from recloser.actors.model.clock import Clock
from recloser.actors.model.store import Damaged
from recloser.actors.streams.durable_files import make_folder, write_durably
from recloser.ports.store import keys
from recloser.ports.store.checksums import DAMAGED, checked, with_checksum
from recloser.ports.store.committer import Committer
from recloser.ports.store.folder import boot_id
from recloser.ports.store.lmdb_file import Batch
from recloser.ports.store.packing import pack, unpack
from recloser.ports.store.shard import Shard

POSITION = b"\0position"


class Position(NamedTuple):
    """A commit of a plant's log. The stamp is random, so a log that was rolled back and written again is noticed."""

    number: int = 0
    stamp: bytes = b""


class Entry(NamedTuple):
    """A commit on its way to the log."""

    number: int
    parent: bytes
    stamp: bytes
    has_cases: bool
    batch: bytes


def replica_file(data: Path, plant_id: str) -> Path:
    return data / "store" / "plants" / f"{plant_id}.mdb"


def delete_replica(file: Path) -> None:
    file.unlink(missing_ok=True)
    Path(f"{file}-lock").unlink(missing_ok=True)


def forget_replicas_of_other_boots(data: Path) -> None:
    """A file that was never synced is whole only for as long as the kernel that wrote it lives."""
    folder = data / "store" / "plants"
    boot = boot_id().encode()
    with suppress(FileNotFoundError):
        if (folder / "boot").read_bytes() == boot:
            return
    shutil.rmtree(folder, ignore_errors=True)
    write_durably(folder / "boot", boot)


def position_of(shard: Shard) -> Position:
    stored = shard.get(POSITION)
    return Position(*unpack(stored)) if stored else Position()


def batch_of(stamp: bytes, stored: bytes) -> Batch:
    data = checked(stamp, stored)
    if data is DAMAGED:
        raise Damaged("a commit in the fleet's log fails its checksum")
    return dict(msgpack.unpackb(data))


class Replica(Shard):
    """A follower `replay`s the log into it. The owner writes to it as to any shard, through a `LogCommitter`."""

    def __init__(self, file: Path, plant_id: str, committer: Committer, clock: Clock) -> None:
        make_folder(file.parent)
        self.path = file
        super().__init__(file, committer, sync=False, now_ms=clock.now_ms)
        self.plant_id = plant_id
        self.epoch = 0
        """Of this node's ownership. It is 0 in a follower."""
        self.has_failed = False
        """The file could not be written."""
        self._counts_key = keys.plant_prefix(plant_id) + keys.COUNTS
        try:
            self.position = position_of(self)
        except Damaged:
            self.close()
            raise

    @property
    def has_cases(self) -> bool:
        return self.get(self._counts_key) is not None

    def replay(self, batch: Batch, position: Position) -> None:
        """Raises `OSError` if the file cannot be written."""
        self._committing = batch
        self.file.make_room(sum(len(value) for value in batch.values() if value), len(batch))
        failure = self.write(lambda: None)
        self._committing = {}
        if failure:
            raise OSError(failure)
        self.position = position
        self._last_commit = self._stored_last_commit()

    def entry(self) -> Entry:
        """Of the batch that was just sealed."""
        parent = self.position
        self.position = Position(parent.number + 1, os.urandom(8))
        self._committing[POSITION] = pack(self.position)
        batch = with_checksum(self.position.stamp, msgpack.packb(self._committing))
        return Entry(
            self.position.number, parent.stamp, self.position.stamp, self._counts_key in self._committing, batch
        )

    def logged(self) -> None:
        """The sealed batch is in PostgreSQL."""
        if not self.down:
            self.file.drop_snapshot()
            failure = self.write(lambda: None)
            self.has_failed = bool(failure)
            self.ended(failure)

    def abandon(self, why: str) -> None:
        """Fails all that waits, and every later write. Only the log can say what became of the last batch."""
        self._purpose = "work"
        self.ended(why)

    def _probe(self) -> None:
        """It does not come back by itself. The plant is claimed anew."""
