"""A gateway beside the first. It serves the whole API from the same listener, and sends commands straight to the
workers. It has a copy of the tokens and the added plants, and asks the first gateway for the rest."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from recloser.actors.commands import (
    Command,
    DismissNodeAlerts,
    GetAccessAndPlants,
    ListAudit,
    ListNodeAlerts,
    NoteInAudit,
    SaveToken,
    StorePlant,
)
from recloser.actors.model.clock import Clock
from recloser.actors.model.errors import Refusal
from recloser.actors.model.values import Json, decode
from recloser.ports.store.packing import pack, unpack

from .access import Access
from .actor import Gateway
from .backend import PATIENCE_S, RESTARTING, Backend
from .control import Control

AskFirst = Callable[[Command], Awaitable[Json]]

ALERTS_PATIENCE_S = 2


class ExtraGateway(Gateway):
    async def before_serving(self) -> None:
        self.backend = Backend(self)
        self.control = _RemoteControl(self._ask_first)
        self.access = _CopiedAccess(self.boot.clock, self._ask_first)
        self._reading: asyncio.Task[None] | None = None

    def beat(self) -> None:
        """A gateway that no request has reached catches up too, so that it can go on while the first is down."""
        super().beat()
        if self.changes_known != self.boot.shared.changes[0]:
            self.spawn(self._try_to_catch_up())

    async def _try_to_catch_up(self) -> None:
        with suppress(Refusal):
            await self.catch_up()

    async def catch_up(self) -> None:
        wanted = self.boot.shared.changes[0]
        while self.changes_known < wanted:  # a reading that was under way may be older than the change
            if self._reading is None or self._reading.done():
                self._reading = self.loop.create_task(self._read_access_and_plants())
            await asyncio.shield(self._reading)

    async def _read_access_and_plants(self) -> None:
        changes, access, plants = await self._ask_first(GetAccessAndPlants())
        self.access.adopt(access)
        for plant_id in plants.keys() | self.added_plants.settings.keys():
            if plants.get(plant_id) != self.added_plants.settings.get(plant_id):
                self.added_plants.change(self.conf, plant_id, plants.get(plant_id))
        self.changes_known = changes

    async def change_plant(self, plant_id: str, settings: bytes | None) -> bytes | None:
        before: bytes | None = await self._ask_first(StorePlant(settings), plant_id)
        return before

    async def _ask_first(self, command: Command, plant_id: str = "") -> Json:
        """Asks again while the first gateway restarts."""
        give_up_s = self.loop.time() + PATIENCE_S
        while True:
            first = self.backend.gateways[0]
            if not isinstance(first, str):
                kind, body = await self.backend.request(first, plant_id, command.operation, command.fields())
                if kind == "done":
                    return unpack(body)
                if (kind, body) != RESTARTING:
                    raise Refusal(**decode(body))
            if first == "held_down" or self.backend.closing or self.loop.time() > give_up_s:
                why = "this needs the node's first gateway or a worker, which is restarting; try again"
                raise Refusal("unavailable", "restarting", why)
            await asyncio.sleep(0.01)


class _CopiedAccess(Access):
    def __init__(self, clock: Clock, ask_first: AskFirst) -> None:
        super().__init__(clock)
        self._ask_first = ask_first

    async def save(self, record: dict[str, Json]) -> None:
        await self._ask_first(SaveToken(record))


class _RemoteControl(Control):
    def __init__(self, ask_first: AskFirst) -> None:
        super().__init__()
        self._ask_first = ask_first

    async def note(self, entry_id: str, entry: dict[str, Json]) -> None:
        with suppress(Refusal):
            await self._ask_first(NoteInAudit(entry_id, pack(entry)))

    async def audited(self, plants: list[str] | None, limit: int) -> list[Json]:
        return list(decode(await self._ask_first(ListAudit(plants, limit))))

    async def node_alerts(self) -> list[Json]:
        """It is empty while the first gateway is down, so that `status` can still say so."""
        with suppress(Refusal, TimeoutError):
            async with asyncio.timeout(ALERTS_PATIENCE_S):
                return list(await self._ask_first(ListNodeAlerts()))
        return []

    async def dismiss_alerts(self, kind: str | None) -> list[Json]:
        return list(await self._ask_first(DismissNodeAlerts(kind)))
