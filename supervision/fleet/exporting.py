"""A fleet's backup: all its data, as the backup of a single node. So `verify` and `restore` take it as any other."""

import asyncio
import os
import tempfile
from pathlib import Path

from recloser.actors.model.clock import Clock
from recloser.ports.store import keys
from recloser.ports.store.backup import back_up
from recloser.ports.store.checksums import with_checksum
from recloser.ports.store.committer import Committer
from recloser.ports.store.folder import CONTROL, DataFolder, FolderError
from recloser.ports.store.packing import pack

from ..monitoring import audit
from . import schema
from .chunks import Superseded
from .copying import copy_records, stored_records
from .database import Database
from .files import PlantFiles
from .follower import Follower
from .joining import STEADY_S, check_url
from .replica import replica_file

_TRIES = 5


def back_up_fleet(url: str, target: Path) -> dict[str, int]:
    """Each plant is copied as of one of its commits, and before its files."""
    check_url(url)
    if target.exists() and any(entry.name != "lost+found" for entry in target.iterdir()):
        raise FolderError(f"{target} is not empty, and nothing is ever overwritten; move it away or choose another")
    parent = target.resolve().parent
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".recloser-", dir=parent) as scratch:
        folder, lock = DataFolder.claim(Path(scratch))
        try:
            asyncio.run(_export(Database(url, only_reads=True), folder))
            return back_up(folder, target)
        finally:
            os.close(lock)


async def _export(database: Database, folder: DataFolder) -> None:
    try:
        if not await schema.has_tables(database):
            raise FolderError("that database holds no fleet")
        for plant_id, awaited in await database.run("SELECT id, awaited FROM plants ORDER BY id"):
            if awaited:
                raise FolderError(f"the data of plant {plant_id} is still on node {awaited}, which has not joined")
            await _export_plant(database, folder, plant_id)
        tokens = keys.plant_prefix("node") + keys.TABLES["tokens"]
        records = {
            tokens + keys.short(name): data for name, data in await database.run("SELECT id, record FROM tokens")
        }
        records |= {audit.key_of(name): data for name, data in await database.run("SELECT id, entry FROM audit")}
        [(steady_s,)] = await database.run(STEADY_S)
        records[keys.LAST_COMMIT] = pack([0, int((steady_s or 0) * 1000)])
        copy_records(((key, with_checksum(key, data)) for key, data in records.items()), folder.file_of(CONTROL))
    finally:
        await database.close()


async def _export_plant(database: Database, folder: DataFolder, plant_id: str) -> None:
    follower = Follower(database, plant_id, replica_file(folder.path, plant_id), Committer(), Clock(0))
    try:
        for tries_left in reversed(range(_TRIES)):
            try:
                replica = await follower.catch_up(to_the_end=False)
                await PlantFiles(database, folder.path, plant_id).pull()
                break
            except Superseded:
                if not tries_left:
                    raise
        copy_records(stored_records(replica, keys.plant_prefix(plant_id)), folder.file_of(folder.shard_of(plant_id)))
    finally:
        follower.discard()
