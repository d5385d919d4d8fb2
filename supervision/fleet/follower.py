"""Brings a node's copy of a plant up to the end of its log, from a snapshot if it is too far behind."""

import os
from collections.abc import Callable
from pathlib import Path

import lmdb

from recloser.actors.model.clock import Clock
from recloser.actors.model.store import Damaged
from recloser.actors.streams.durable_files import draft_of
from recloser.ports.store.committer import Committer
from recloser.ports.store.lmdb_file import Batch

from . import chunks
from .database import Database
from .replica import Position, Replica, batch_of, delete_replica

PAGE_BYTES = 512 << 10
"""The worker's loop stands still while a page is put."""

_NEXT_PAGE = """
    SELECT head, plants.stamp, snapshot_head, number, parent, page.stamp, batch
    FROM plants LEFT JOIN (
        SELECT *, sum(length(batch)) OVER (ORDER BY number) - length(batch) AS bytes_before
        FROM (SELECT * FROM log WHERE plant = %(plant)s AND number > %(after)s ORDER BY number LIMIT 256) AS entries
    ) AS page ON bytes_before < %(bytes)s
    WHERE id = %(plant)s
    ORDER BY number
"""


class Follower:
    def __init__(
        self,
        database: Database,
        plant_id: str,
        file: Path,
        committer: Committer,
        clock: Clock,
        diverged: Callable[[Path], None] = lambda kept: None,
    ) -> None:
        """`diverged` is told where it has kept a copy that holds commits which the log does not."""
        self._database = database
        self._plant_id = plant_id
        self._file = file
        self._committer = committer
        self._clock = clock
        self._diverged = diverged
        self._replica: Replica | None = None

    @property
    def position(self) -> Position | None:
        return self._replica.position if self._replica else None

    async def catch_up(self, *, to_the_end: bool = True) -> Replica:
        """A log that is still growing has no end, so without `to_the_end` a short page is enough."""
        replica = self._replica = self._replica or self._opened()
        is_reloaded = False
        while True:
            asked = {"plant": self._plant_id, "after": replica.position.number, "bytes": PAGE_BYTES}
            rows = await self._database.run(_NEXT_PAGE, asked)
            if not rows:
                raise Damaged(f"plant {self._plant_id} is not in the fleet's database")
            head = Position(*rows[0][:2])
            snapshot_head, number, parent = rows[0][2:5]
            if replica.position == head:
                return replica
            if number is not None and replica.position == (number - 1, parent):
                batch: Batch = {}
                for *_, stamp, stored in rows:
                    batch |= batch_of(stamp, stored)
                replica.replay(batch, Position(rows[-1][3], rows[-1][5]))
                if replica.position == head and not to_the_end:
                    return replica
            elif is_reloaded and replica.position.number >= snapshot_head:
                raise Damaged(f"the log of plant {self._plant_id} has a gap after commit {replica.position.number}")
            else:
                if replica.position.number >= snapshot_head and replica.has_cases:
                    self._set_aside(replica)
                replica = self._replica = await self._reloaded()
                is_reloaded = True

    def close(self) -> None:
        if self._replica:
            self._replica.close()
        self._replica = None

    def discard(self) -> None:
        self.close()
        delete_replica(self._file)

    def _opened(self) -> Replica:
        try:
            return self._open()
        except (Damaged, lmdb.Error):
            delete_replica(self._file)
            return self._open()

    def _open(self) -> Replica:
        return Replica(self._file, self._plant_id, self._committer, self._clock)

    def _set_aside(self, replica: Replica) -> None:
        kept = self._file.parents[1] / f"diverged-{self._plant_id}-{replica.position.stamp.hex()}.mdb"
        self._file.rename(kept)
        self._diverged(kept)

    async def _reloaded(self) -> Replica:
        self.discard()
        sql = "SELECT snapshot_version, snapshot_bytes FROM plants WHERE id = %s"
        [(version, size)] = await self._database.run(sql, [self._plant_id])
        if size:
            with draft_of(self._file) as draft:
                await chunks.download(self._database, self._plant_id, "", version, size, draft)
                draft.flush()
                os.replace(draft.name, self._file)
        return self._open()
