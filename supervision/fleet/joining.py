"""What `serve --fleet` does before the node starts: it takes its name, learns the time, and brings its data."""

import asyncio
import json
import ssl
import uuid
from contextlib import suppress

import lmdb
import psycopg
from attrs import field, frozen
from psycopg.conninfo import conninfo_to_dict

from recloser.actors.model.store import Damaged
from recloser.actors.streams import durable_files
from recloser.ports.store.folder import MEMBERSHIP, DataFolder, FolderError
from recloser.ports.store.pruning import remove_drafts

from ..conf.model import Conf
from ..conf.sources import NAME, NAME_RULE
from . import schema
from .clock import FleetClock
from .database import Database, DatabaseDown
from .file_mirror import FileMirror
from .gateway import FleetGateway
from .importing import Importer
from .membership import Membership
from .replica import forget_replicas_of_other_boots
from .worker import FleetWorker

STEADY_S = """
    SELECT date_part('epoch', clock_timestamp()) + (SELECT skew_s FROM nodes ORDER BY expires_at DESC LIMIT 1)
"""
"""The fleet's steady clock, by the node that noted it last. It is null in a new fleet."""
_NAME_IS_TAKEN = "SELECT url FROM nodes WHERE name = %s AND expires_at > clock_timestamp()"


def check_url(url: str) -> None:
    """Its error does not repeat the URL, which may hold a password."""
    with suppress(psycopg.Error):
        if url.startswith(("postgresql://", "postgres://")) and conninfo_to_dict(url) is not None:
            return
    raise FolderError("--fleet takes a PostgreSQL URL, such as postgresql://user@db/recloser")


def _first_steady_s(folder: DataFolder, server_s: float) -> float:
    """A folder that has served here keeps its due times exactly. A restored one owes nothing to this machine's time."""
    last_commit_s = folder.last_commit_ms() / 1000
    if last_commit_s and folder.has_clock:
        return folder.clock().now_ms() / 1000
    return max(server_s, last_commit_s)


@frozen
class Fleet:
    """What `serve` was given. Raises `FolderError` for what is wrong with it."""

    database_url: str = field(repr=False)
    node: str
    advertised: str | None
    tls: ssl.SSLContext

    def __attrs_post_init__(self) -> None:
        check_url(self.database_url)
        if not NAME.fullmatch(self.node):
            raise FolderError(f"a node's name is {NAME_RULE}")

    def join(self, folder: DataFolder, conf: Conf, own_url: str) -> Membership:
        try:
            membership = asyncio.run(self._join(Database(self.database_url), folder, conf, own_url))
        except DatabaseDown as error:
            raise FolderError(f"cannot use the fleet's PostgreSQL: {error}") from None
        except (OSError, lmdb.Error, Damaged) as error:
            raise FolderError(f"{folder.path} cannot join the fleet: {error}") from None
        durable_files.mirrors.append(FileMirror(membership, folder.path))
        return membership

    async def _join(self, database: Database, folder: DataFolder, conf: Conf, own_url: str) -> Membership:
        try:
            fleet_id, secret = await self._identify(database, folder)
            await self._await_name(database, conf.registry.supervision.lease_ms / 1000)
            [(steady_s, wall_s)] = await database.run(f"{STEADY_S}, date_part('epoch', clock_timestamp())")
            if steady_s is None:
                steady_s = _first_steady_s(folder, wall_s)
            clock = FleetClock(steady_s, wall_s)
            forget_replicas_of_other_boots(folder.path)
            remove_drafts(folder.path / "store", older_than_s=0)
            await self._bring_data(database, folder, fleet_id, clock)
        finally:
            await database.close()
        url = (self.advertised or own_url).rstrip("/")
        run = uuid.uuid4().hex
        return Membership(
            self.database_url, fleet_id, secret, self.node, run, url, self.tls, clock, FleetGateway, FleetWorker
        )

    async def _identify(self, database: Database, folder: DataFolder) -> tuple[str, str]:
        joined = folder.membership()
        if not joined:
            await schema.make_tables(database)
        rows = await database.run("SELECT id, secret, version FROM fleet") if await schema.has_tables(database) else []
        if joined and not (rows and rows[0][0] == joined["fleet"]):
            raise FolderError(
                f"{folder.path} belongs to a fleet that this database does not hold; check --fleet. "
                "If that fleet's database is lost, restore a backup into a new folder"
            )
        [(fleet_id, secret, version)] = rows
        if version != schema.VERSION:
            raise FolderError(f"the fleet's tables have version {version}, and this release uses {schema.VERSION}")
        return fleet_id, secret

    async def _await_name(self, database: Database, lease_s: float) -> None:
        """A node that was killed holds its name until its lease runs out."""
        loop = asyncio.get_running_loop()
        give_up_s = loop.time() + lease_s + 1
        while taken := await database.run(_NAME_IS_TAKEN, [self.node]):
            if loop.time() > give_up_s:
                raise FolderError(f"the fleet has a running node named {self.node}, at {taken[0][0]}; choose another")
            await asyncio.sleep(0.1)

    async def _bring_data(self, database: Database, folder: DataFolder, fleet_id: str, clock: FleetClock) -> None:
        note = folder.membership() or {"fleet": fleet_id, "node": self.node, "origin": uuid.uuid4().hex}

        def save(**more: bool) -> None:
            durable_files.write_durably(folder.path / MEMBERSHIP, json.dumps(note | more).encode())

        if not note.get("imported"):
            await Importer(database, folder, self.node, note["origin"], clock.as_clock()).run(save)
            save(imported=True)
