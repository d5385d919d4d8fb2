"""The first gateway, which on a small machine is the only one."""

import asyncio
from collections import defaultdict

from recloser.actors import commands
from recloser.actors.commands import (
    AllAlerts,
    Command,
    DismissNodeAlerts,
    GetAccessAndPlants,
    ListAudit,
    ListNodeAlerts,
    NoteInAudit,
    SaveToken,
    StorePlant,
)
from recloser.actors.model.values import Json, encode
from recloser.ports.store.committer import Committer
from recloser.ports.store.folder import CONTROL
from recloser.ports.store.packing import pack_any_text, unpack
from recloser.ports.store.shard import Shard

from ..transport.frames import Announce, Request, Response, Roster
from ..transport.thespian_internals import Endpoint
from .access import StoredAccess
from .actor import Gateway
from .backend import PATIENCE_S, Backend
from .control import StoredControl
from .pager import Pager

CONTROL_MAP_BYTES = 16 << 30


class FirstGateway(Gateway):
    """It alone opens the control store, pages, and changes tokens and added plants. The others ask it to."""

    access: StoredAccess
    control: StoredControl

    async def before_serving(self) -> None:
        boot = self.boot
        self.open(boot.folder.own(CONTROL, Committer(), CONTROL_MAP_BYTES, boot.clock))
        self.pager = Pager(self.control.store, boot.clock, lambda: self.conf.registry.alerts, self.spawn)
        self._plant_changes: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self.note_change()  # its predecessor may have died between storing one and noting it

    def open(self, shard: Shard) -> None:
        """Makes the parts that a fleet's gateway has its own kind of."""
        self.control = StoredControl(shard, self.boot.clock)
        self.backend = Backend(self)
        self.access = StoredAccess(self.boot.folder.path, self.control.store, self.boot.clock, self.note_change)
        self.added_plants.read_files(self.boot.folder)
        self.added_plants.add_to(self.conf)

    def note_change(self) -> None:
        """From now on, no other gateway admits a request before it has read the tokens and the plants again."""
        self.changes_known = self.boot.shared.changes[0] + 1
        self.boot.shared.changes[0] = self.changes_known

    async def change_plant(self, plant_id: str, settings: bytes | None) -> bytes | None:
        async with self._plant_changes[plant_id]:
            before = self.added_plants.settings.get(plant_id)
            await self.store_plant(plant_id, settings)
        return before

    async def store_plant(self, plant_id: str, settings: bytes | None) -> None:
        await self.backend.value(plant_id, StorePlant(settings))
        self.added_plants.change(self.conf, plant_id, settings)
        self.note_change()

    def outlasts(self) -> list[Endpoint | str]:
        """The other gateways too, since their last requests may have to be audited."""
        return self.backend.workers + self.backend.gateways[1:]

    def received(self, envelope: object, peer: Endpoint) -> None:
        if type(envelope) is Response:
            self.backend.answered(envelope)
        elif isinstance(envelope, Request):
            self.spawn(self._answer_gateway(envelope, peer))
        elif isinstance(envelope, Announce):
            self.control.announce(envelope.alert, self.pager)
        else:
            super().received(envelope, peer)
            if isinstance(envelope, Roster):
                self.spawn(self._catch_up_on_alerts())

    async def _catch_up_on_alerts(self) -> None:
        """An announcement is lost if the worker that made it, or the gateway, died just then."""
        for answer in await self.backend.ask_workers(AllAlerts(), patience_s=PATIENCE_S):
            for alert in answer or ():
                self.pager.announce(alert)

    async def _answer_gateway(self, request: Request, peer: Endpoint) -> None:
        """A value goes as msgpack, since tokens' hashes and plants' settings are bytes."""
        try:
            value = await self._serve_gateway(request.plant_id, commands.unpack(request.operation, request.arguments))
            response = Response(request.id, "done", pack_any_text(value))
        except Exception as error:
            problem = self.problem_of(error)
            response = Response(request.id, problem["kind"], encode(problem))
        self.post(peer, response)

    async def _serve_gateway(self, plant_id: str, command: Command) -> Json:
        match command:
            case GetAccessAndPlants():
                return self.changes_known, self.access.snapshot(), self.added_plants.settings
            case SaveToken(record):
                return await self.access.save(record)
            case StorePlant(settings):
                return await self.change_plant(plant_id, settings)
            case NoteInAudit(entry_id, entry):
                return await self.control.note(entry_id, unpack(entry))
            case ListAudit(plants, limit):
                return encode(await self.control.audited(plants, limit))  # msgpack would refuse their times
            case ListNodeAlerts():
                return await self.control.node_alerts()
            case DismissNodeAlerts(kind):
                return await self.control.dismiss_alerts(kind)
        raise TypeError(command)
