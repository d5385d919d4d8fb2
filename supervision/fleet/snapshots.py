"""A snapshot is a compacted copy of a plant's LMDB file. It stands for the log up to its position."""

import asyncio
from contextlib import closing
from pathlib import Path

from recloser.actors.streams.durable_files import draft_of
from recloser.ports.store.shard import Shard

from . import chunks
from .database import Database
from .replica import Position, position_of

LOG_PER_SNAPSHOT = 2
"""The log may grow to this many times the snapshot's size, so that a large plant is not copied again and again."""

_DUE = """
    SELECT plants.id, epoch FROM plants JOIN leases ON leases.id = lease
    WHERE run = %s AND log_bytes > greatest(%s, %s * snapshot_bytes)
    ORDER BY log_bytes DESC
"""
_PUBLISH = """
    UPDATE plants
    SET snapshot_head = %(number)s, snapshot_version = %(version)s, snapshot_bytes = %(size)s,
        log_bytes = (SELECT coalesce(sum(length(batch)), 0) FROM log WHERE plant = id AND number > %(number)s)
    WHERE id = %(plant)s AND epoch = %(epoch)s AND snapshot_version < %(version)s AND snapshot_head <= %(number)s
        AND EXISTS (SELECT FROM log WHERE plant = id AND number = %(number)s AND log.stamp = %(stamp)s)
"""
_TRIM = """
    WITH covered AS (
        DELETE FROM log WHERE plant = %(plant)s AND number IN (
            SELECT number FROM log
            WHERE plant = %(plant)s AND number <= (SELECT snapshot_head FROM plants WHERE id = %(plant)s)
            ORDER BY number LIMIT 5000
        )
        RETURNING 1
    )
    SELECT count(*) FROM covered
"""
_DROP_UNUSED_CHUNKS = """
    DELETE FROM chunks WHERE plant = %(plant)s AND CASE
        WHEN name = '' THEN version < (SELECT snapshot_version FROM plants WHERE id = %(plant)s)
        ELSE stored_at < now() - interval '1 day' AND NOT EXISTS (
            SELECT FROM files
            WHERE (files.plant, files.name, files.version) = (chunks.plant, chunks.name, chunks.version)
        )
    END
"""


async def due(database: Database, run: str, log_bytes: int) -> dict[str, int]:
    """The epoch of each plant of this node whose log has grown too long."""
    return dict(await database.run(_DUE, [run, log_bytes, LOG_PER_SNAPSHOT]))


async def take(database: Database, plant_id: str, epoch: int, file: Path) -> None:
    """From any process but the one that writes the file."""
    version = await chunks.new_version(database)
    with draft_of(file) as draft:
        position = await asyncio.to_thread(_copy, file, Path(draft.name))
        with open(draft.name, "rb") as copy:
            size = await chunks.upload(database, plant_id, "", version, copy)
    snapshot = {"plant": plant_id, "epoch": epoch, "version": version, "size": size}
    await database.run(_PUBLISH, snapshot | position._asdict())


async def trim(database: Database, plant_id: str) -> None:
    """Deletes the log and the snapshots that the plant's snapshot stands for, and uploads that broke off."""
    while await database.run(_TRIM, {"plant": plant_id}) != [(0,)]:
        pass
    await database.run(_DROP_UNUSED_CHUNKS, {"plant": plant_id})


def _copy(file: Path, copy: Path) -> Position:
    with closing(Shard(file)) as shard:
        shard.copy_to(copy)
    try:
        with closing(Shard(copy)) as shard:
            return position_of(shard)
    finally:
        Path(f"{copy}-lock").unlink(missing_ok=True)
