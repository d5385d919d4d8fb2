"""The worker: a process that owns some of the store's shards, and runs their plants."""

import asyncio
import os
from collections.abc import Callable
from functools import partial

from recloser.actors import commands
from recloser.actors.commands import (
    AllActors,
    Ask,
    ListActors,
    Minutes,
    Prune,
    ReplyKind,
    ShardsDown,
    StorePlant,
    WorkerQuery,
)
from recloser.actors.host.watchdog import Watchdog
from recloser.actors.model.errors import Refusal
from recloser.actors.model.refusals import store_down
from recloser.actors.model.store import Damaged, PlantStore, StoreDown
from recloser.actors.model.values import Json, encode
from recloser.actors.plant import Host
from recloser.actors.views import across_plants
from recloser.actors.views.last_hour import LastHour
from recloser.actors.views.rows import ActorRow
from recloser.ports import linux
from recloser.ports.store.committer import Committer
from recloser.ports.store.plant import LmdbPlantStore, plants_in
from recloser.ports.store.shard import Shard

from .conf.added_plants import AddedPlants
from .conf.loader import absent_plant
from .isolated.remote_port import PortProcesses
from .monitoring import traces
from .retention import Retention
from .transport.batching import linger_s
from .transport.frames import Announce, Drain, Gone, PortReply, Request, Response, Spawned
from .transport.process import LoopProcess
from .transport.thespian_internals import Endpoint
from .worker_supervisor import WorkerSupervisor

CAREFUL_S = 60
"""For this long after a worker's death, its successor commits each lease first, and keeps a crash marker."""


class Worker(LoopProcess):
    async def start(self) -> None:
        boot, settings = self.boot, self.conf.registry
        linux.schedule_as_batch(True)  # which halves the switches between threads under load
        self.shards: dict[int | str, Shard] = {}
        """Those that it writes: by number, or in a fleet by plant."""
        self._damaged: dict[int, str] = {}
        """Why each shard that could not be opened was not. Only its own plants are down."""
        self.rates = boot.rates
        self.open_store(lambda last_batch: linger_s(self.in_hand, last_batch))
        self._processes = PortProcesses(self)
        host = Host(
            boot.folder.path, boot.clock, announce=self.announce, rates=self.rates, port_processes=self._processes
        )
        if crash_marker := self.given["crash_marker"]:
            host.crash_marker = crash_marker
            host.poison.marked_case = crash_marker.take()
            self.loop.call_later(CAREFUL_S, setattr, host, "crash_marker", None)
        self._flush_traces = traces.install(host)
        self.supervisor = WorkerSupervisor(host, settings.supervision)
        self._last_hour = LastHour(self.supervisor.plants, boot.clock)
        self.spawn(self._last_hour.keep())
        self._watchdog = Watchdog()
        self.added_plants = AddedPlants(boot.clock)
        for number, shard in self.shards.items():
            self.added_plants.read(shard)
            shard.on_change = partial(self._store_changed, number)
            self._store_changed(number)  # an earlier worker may have left its alert standing
        self.reconfigure()
        self.retention = Retention(self.supervisor.plants)
        self.spawn(self.retention.prune_regularly())
        await asyncio.sleep(0)

    def open_store(self, linger_s: Callable[[int], float]) -> None:
        boot = self.boot
        committer = Committer(linger_s)
        map_bytes = self.conf.registry.store.map_bytes
        self._wal_file = boot.folder.wal_file_of(self.given["index"], boot.workers)
        for number in range(self.given["index"], boot.folder.shards, boot.workers):
            try:
                self.shards[number] = boot.folder.own(number, committer, map_bytes, boot.clock, self._wal_file)
            except Damaged as error:
                self._damaged[number] = str(error)
                self._wal_file.preserve()
            message = self._damaged.get(number) and f"{self._damaged[number]}; its plants are down"
            self.announce({"plant_id": None, "kind": "shard_damaged", "subject": f"shard-{number}", "message": message})

    async def close_store(self) -> None:
        """Runs once the plants have stopped."""
        failures = await asyncio.gather(*(shard.finish() for shard in self.shards.values()), return_exceptions=True)
        if not any(failures) and not self._damaged:
            self._wal_file.path.unlink(missing_ok=True)

    def store_of(self, plant_id: str) -> PlantStore:
        return LmdbPlantStore(self.shards[self.boot.folder.shard_of(plant_id)], plant_id, self.boot.clock)

    def reconfigure(self) -> None:
        self.added_plants.add_to(self.conf)
        self.supervisor.policy = self.conf.registry.supervision
        for shard in self.shards.values():
            shard.limit_size(self.conf.registry.store.map_bytes)
        for plant_id in sorted(self.wanted_plants()):
            self.run_plant(plant_id)

    def wanted_plants(self) -> set[str]:
        stored = (plant_id for shard in self.shards.values() for plant_id in plants_in(shard))
        known = {*self.conf.plants, *stored, *self.supervisor.plants}
        return {plant_id for plant_id in known if self.boot.folder.shard_of(plant_id) in self.shards}

    def run_plant(self, plant_id: str) -> None:
        conf = self.conf.plants.get(plant_id)
        self.supervisor.run(plant_id, conf or absent_plant(self.conf), partial(self.store_of, plant_id))

    def frame_linger_s(self, last_batch: int) -> float:
        """Its answers leave in batches already, at the end of each commit."""
        return 0

    def beat(self) -> None:
        super().beat()
        self._watchdog.feed(self.conf.registry.supervision.heartbeat_timeout_ms / 1000 * 0.4)

    def received(self, envelope: object, peer: Endpoint) -> None:
        if type(envelope) is Request:
            self.in_hand += 1
            command = commands.unpack(envelope.operation, envelope.arguments)
            self.take(envelope.plant_id, Ask(command, partial(self.respond, peer, envelope.id)))
        elif isinstance(envelope, Spawned | Gone | PortReply):
            self._processes.received(envelope, peer)
        elif isinstance(envelope, Drain):
            self.spawn(self._drain(envelope.within_ms))

    def take(self, plant_id: str, ask: Ask) -> None:
        command = ask.command
        if self._damaged and plant_id and self.boot.folder.shard_of(plant_id) in self._damaged:
            why = "the plant's shard cannot be read; `status` names the file"
            ask.refuse(Refusal("unavailable", "shard_damaged", why))
        elif isinstance(command, WorkerQuery):
            self.spawn(self._answer_for_all(ask, command))
        elif isinstance(command, Prune):
            self.spawn(self.retention.answer(plant_id, command.older_than_ms, ask))
        elif isinstance(command, StorePlant):
            self.spawn(self.store_plant(plant_id, command.settings, ask))
        elif isinstance(command, ShardsDown):
            down = [shard.name for shard in self.shards.values() if shard.down]
            ask.reply("done", down + [f"shard-{number}" for number in self._damaged])
        else:
            self.supervisor.take(plant_id, ask)

    async def store_plant(self, plant_id: str, settings: bytes | None, ask: Ask) -> None:
        shard = self.shards[self.boot.folder.shard_of(plant_id)]
        try:
            self.added_plants.write(shard, plant_id, settings)
            await shard.synced()
        except StoreDown:
            return ask.refuse(store_down())
        self.added_plants.change(self.conf, plant_id, settings)
        self.run_plant(plant_id)
        await asyncio.sleep(0)  # for its supervisor to read its mail
        return ask.reply("done", {})

    def respond(self, peer: Endpoint, request_id: int, kind: ReplyKind, value: Json) -> None:
        self.in_hand -= 1
        self.post(peer, Response(request_id, kind, encode(value)))

    async def _answer_for_all(self, ask: Ask, query: WorkerQuery) -> None:
        answer: Json
        if isinstance(query, AllActors):
            names = self._plants_in(query)
            trees = await asyncio.gather(*map(self._actors_of, names))
            answer = dict(zip(names, trees, strict=True))
        elif isinstance(query, Minutes):
            answer = self._last_hour.minutes(self._plants_in(query))
        else:
            await self._all_synced()  # a scan would miss an alert that is raised and not yet committed
            answer = across_plants.answer([self.supervisor.plants[name] for name in self._plants_in(query)], query)
            await self._all_synced()  # no answer tells of what a crash could still undo
        ask.reply("done", answer)

    def _plants_in(self, query: WorkerQuery) -> list[str]:
        running = self.supervisor.plants
        wanted = running if query.plants is None else dict.fromkeys(query.plants)
        return [name for name in wanted if name in running]

    async def _all_synced(self) -> None:
        await asyncio.gather(*(shard.synced() for shard in self.shards.values()), return_exceptions=True)

    async def _actors_of(self, plant_id: str) -> list[ActorRow]:
        kind, children = await self.supervisor.ask(plant_id, ListActors())
        restarts = self.supervisor.restarts[plant_id]
        state = restarts.state(self.supervisor.is_up(plant_id))
        own = ActorRow(path="", kind="plant", plant_id=plant_id, pid=os.getpid(), restarts=restarts.count, state=state)
        return [own, *children] if kind == "done" else [own]

    def announce(self, alert: dict[str, Json]) -> None:
        self.post(self.parent, Announce(alert))

    def _store_changed(self, number: int | str) -> None:
        shard = self.shards[number]
        for plant_id in self.supervisor.plants:
            if self.boot.folder.shard_of(plant_id) == number:
                self.supervisor.store_changed(plant_id)
        message = f"{shard.name} cannot be written: {shard.down}" if shard.down else None
        self.announce({"plant_id": None, "kind": "store_down", "subject": shard.name, "message": message})

    async def _drain(self, within_ms: int) -> None:
        await self.supervisor.drain(within_ms)
        await self.close_store()
        while not self._processes.all_gone:  # the node supervisor bounds this
            await asyncio.sleep(0.005)
        await self._flush_traces()
        await self.leave()
