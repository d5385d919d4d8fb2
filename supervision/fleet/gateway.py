"""A fleet node's one gateway. It keeps the node's row alive, answers the other nodes' gateways, and takes snapshots."""

import asyncio
import logging
from contextlib import suppress

import lmdb

from recloser.actors import commands
from recloser.actors.commands import (
    Command,
    DismissNodeAlerts,
    GetSummary,
    ListNodeAlerts,
    NodeReport,
    RestartProcess,
    StorePlant,
)
from recloser.actors.model.errors import Refusal
from recloser.actors.model.store import Damaged
from recloser.actors.model.values import Json, encode
from recloser.actors.settings.conf_errors import unknown
from recloser.ports.store.shard import Shard

from ..gateway.backend import Reply
from ..gateway.first import FirstGateway
from . import snapshots
from .backend import FleetBackend, database_down
from .database import Database, DatabaseDown, Row
from .directory import Directory
from .membership import BEATS_PER_LEASE
from .peers import Peers
from .placement import PlantRow
from .records import FleetAccess, FleetControl
from .replica import replica_file

log = logging.getLogger("recloser")

MOVE_S = 600
_ALERT_KINDS = "database_down", "node_away", "conf_differs", "plant_awaited"
_NOT_KNOWN = "unauthorized", "bad_signature", "unknown_token", "unknown_plant", "unknown_node"
_STORE_PLANT = """
    INSERT INTO plants (id, settings, preferred, settings_version) VALUES (%s, %s, %s, nextval('versions'))
    ON CONFLICT (id) DO UPDATE
    SET settings = excluded.settings, preferred = excluded.preferred, settings_version = excluded.settings_version,
        pinned = CASE WHEN plants.preferred IS NOT DISTINCT FROM excluded.preferred THEN plants.pinned END
"""


class FleetGateway(FirstGateway):
    backend: FleetBackend
    access: FleetAccess

    def open(self, shard: Shard) -> None:
        boot = self.boot
        assert boot.fleet
        self._me = boot.fleet
        self._beats = Database(self._me.database_url)
        self._database = Database(self._me.database_url, connections=2)
        self._directory = Directory(self._beats, self._me)
        self._peers = Peers(self._me)
        self.control = FleetControl(shard, boot.clock, self._database)
        self.backend = FleetBackend(self, self._me.node, self._directory, self._peers)
        self.access = FleetAccess(
            boot.folder.path, self.control.store, boot.clock, self._database, self._until_others_know
        )
        self.access.admit_nodes(self._me.secret)
        self._settings_versions: dict[str, int] = {}
        stored = self.control.alerts.values()
        self._troubles = {(a["kind"], a["subject"]): "" for a in stored if a["kind"] in _ALERT_KINDS}

    async def before_serving(self) -> None:
        await super().before_serving()
        await self._beat()
        self.spawn(self._keep_beating())
        self.spawn(self._keep_logs_short())

    @property
    def _lease_s(self) -> float:
        return self.conf.registry.supervision.lease_ms / 1000

    async def _until_others_know(self) -> None:
        """Each node that is well has read the database again by then."""
        await asyncio.sleep(2 * self._lease_s / BEATS_PER_LEASE)

    async def _keep_beating(self) -> None:
        while True:
            await asyncio.sleep(self._lease_s / BEATS_PER_LEASE)
            await self._beat()
            self._tell_of_troubles()

    async def _beat(self) -> None:
        directory = self._directory
        await directory.beat(self.conf, self._read_records, serving=not self.backend.closing)
        answering = [name for name, node in directory.nodes.items() if node.answers]
        self._peers.hang_up(but_for=answering if directory.is_current else ())

    async def _read_records(self) -> None:
        await self.access.refresh(self._beats, self._lease_s / 2)
        await self._read_added_plants()

    def problem_of(self, error: Exception) -> dict[str, Json]:
        """What this node does not know may have been made since it was cut off. A sender gives up on a 401 or a 404."""
        is_unsure = isinstance(error, Refusal) and error.code in _NOT_KNOWN and not self._directory.is_current
        return super().problem_of(database_down() if is_unsure else error)

    async def _read_added_plants(self) -> None:
        known = self._settings_versions
        changed = [
            plant.id for plant in self._directory.plants.values() if plant.settings_version != known.get(plant.id, 0)
        ]
        sql = "SELECT id, settings_version, settings FROM plants WHERE id = ANY (%s)"
        for plant_id, version, settings in await self._beats.run(sql, [changed], self._lease_s / 2) if changed else ():
            self.added_plants.change(self.conf, plant_id, settings)
            known[plant_id] = version

    async def store_plant(self, plant_id: str, settings: bytes | None) -> None:
        """Every gateway, and the plant's worker, read the settings from the plant's row."""
        self.backend.require_owners([])
        preferred = settings and self.added_plants.built(self.conf, plant_id, settings).options.node
        await self._change(_STORE_PLANT, plant_id, settings, preferred)
        await self._until_others_know()
        await self.backend.value(plant_id, StorePlant(settings))

    async def after_draining(self) -> None:
        with suppress(DatabaseDown):
            sql = "UPDATE nodes SET serving = false, expires_at = clock_timestamp() WHERE run = %s"
            await self._beats.run(sql, [self._me.run], 1)

    def _tell_of_troubles(self) -> None:
        troubles = self._find_troubles()
        for kind, subject in troubles.keys() | self._troubles.keys():
            message = troubles.get((kind, subject))
            if message != self._troubles.get((kind, subject)):
                alert = {"plant_id": None, "kind": kind, "subject": subject, "message": message}
                self.control.announce(alert, self.pager)
        self._troubles = troubles

    def _find_troubles(self) -> dict[tuple[str, str], str]:
        directory = self._directory
        me = self._me.node
        if not directory.is_current:
            why = directory.trouble or "it answers too slowly"
            message = f"node {me} cannot use PostgreSQL, so it accepts and sends nothing: {why}"
            return {("database_down", me): message}
        found = {}
        for name, node in directory.nodes.items():
            if node.state == "away":
                found["node_away", name] = f"node {name} is away, and the other nodes take its plants"
            elif node.state == "up" and node.conf != directory.nodes[me].conf:
                found["conf_differs", name] = f"the conf of node {name} differs from that of node {me}"
        for plant in directory.plants.values():
            if plant.awaited:
                found["plant_awaited", plant.id] = (
                    f"plant {plant.id} waits for node {plant.awaited}, which has its data"
                )
        return found

    async def _keep_logs_short(self) -> None:
        database = Database(self._me.database_url)
        while True:
            due: dict[str, int] = {}
            with suppress(DatabaseDown):
                due = await snapshots.due(database, self._me.run, self.conf.registry.store.log_bytes)
                for plant_id, epoch in due.items():
                    await self._snapshot(database, plant_id, epoch)
            await asyncio.sleep(self._lease_s / 2)  # in which the followers read what is about to be deleted
            with suppress(DatabaseDown):
                for plant_id in due:
                    await snapshots.trim(database, plant_id)

    async def _snapshot(self, database: Database, plant_id: str, epoch: int) -> None:
        message = None
        try:
            await snapshots.take(database, plant_id, epoch, replica_file(self.boot.folder.path, plant_id))
        except DatabaseDown:
            raise
        except (OSError, lmdb.Error, Damaged) as error:
            message = f"the log of plant {plant_id} goes on growing, since no snapshot can be taken: {error}"
        alert = {"plant_id": None, "kind": "snapshot_failed", "subject": plant_id, "message": message}
        self.control.announce(alert, self.pager)

    async def answer_node(self, node: str, plant_id: str, command: Command) -> Reply:
        """The gateway that was asked first has checked the caller's token."""
        if node != self._me.node:
            raise Refusal("not_found", "unknown_node", f"this is node {self._me.node}")
        if plant_id:
            return await self.backend.ask_here(plant_id, command)
        try:
            return "done", encode(await self._carry_out(command))
        except Refusal as refusal:
            return refusal.kind, encode(refusal.problem)

    async def _carry_out(self, command: Command) -> Json:
        match command:
            case NodeReport(query, fields, with_processes):
                return await self.backend.own_report(commands.unpack(query, fields), with_processes=with_processes)
            case ListNodeAlerts():
                return await self.control.node_alerts()
            case DismissNodeAlerts(kind):
                return await self.control.dismiss_alerts(kind)
            case RestartProcess(name):
                return await self.restart(name)
        raise Refusal("malformed", "invalid", f"`{command.operation}` needs a plant")

    def nodes(self) -> list[dict[str, Json]]:
        self.backend.require_owners([])
        plants = self._directory.plants.values()
        return [
            {
                "node": name,
                "state": node.state,
                "url": node.url,
                "conf": node.conf,
                "plants": [plant.id for plant in plants if plant.owner == name],
                "standby_for": [plant.id for plant in plants if plant.standby == name],
            }
            for name, node in self._directory.nodes.items()
        ]

    async def move(self, plant_id: str, to: str) -> dict[str, Json]:
        before = self._plant(plant_id)
        nodes = self._directory.nodes
        if to not in nodes:
            raise Refusal("not_found", "unknown_node", unknown("node", to, nodes))
        if nodes[to].state != "up":
            raise Refusal("unavailable", "node_away", f"node {to} is {nodes[to].state}")
        if before.known_by and to not in before.known_by:
            raise Refusal("conflict", "conf_differs", f"the conf of node {to} has no plant {plant_id}")
        await self.backend.value(plant_id, GetSummary())
        await self._change(
            "UPDATE plants SET pinned = %s, shunned = nullif(shunned, %s) WHERE id = %s", to, to, plant_id
        )
        give_up_s = self.loop.time() + MOVE_S
        while (plant := self._plant(plant_id)).owner != to:
            if self._directory.nodes[to].state != "up" or plant.shunned == to or self.loop.time() > give_up_s:
                why = f"node {to} has not taken plant {plant_id}, and will once it can; `status` says more"
                raise Refusal("unavailable", "node_away", why)
            await asyncio.sleep(0.05)
        await self.backend.value(plant_id, GetSummary())
        await self._until_others_know()
        return {"plant_id": plant_id, "node": to, "before": before.owner}

    async def start_afresh(self, plant_id: str) -> None:
        self._plant(plant_id)
        sql = "UPDATE plants SET awaited = NULL WHERE id = %s AND awaited IS NOT NULL RETURNING id"
        if not await self._change(sql, plant_id):
            raise Refusal("conflict", "not_lost", f"the fleet has the data of plant {plant_id}")

    def _plant(self, plant_id: str) -> PlantRow:
        self.backend.require_owners([])
        if plant_id not in self._directory.plants:
            raise Refusal("not_found", "unknown_plant", unknown("plant", plant_id, self._directory.plants))
        return self._directory.plants[plant_id]

    async def _change(self, sql: str, *values: object) -> list[Row]:
        try:
            return await self._database.run(sql, values, self._lease_s)
        except DatabaseDown:
            raise database_down() from None
