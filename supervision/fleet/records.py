"""What the gateways keep for the whole fleet: tokens and the audit log."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from recloser.actors.model.clock import Clock
from recloser.actors.model.store import PlantStore
from recloser.actors.model.values import Json
from recloser.ports.store.packing import pack, unpack
from recloser.ports.store.shard import Shard

from ..gateway.access import StoredAccess
from ..gateway.control import StoredControl
from ..monitoring import audit
from .backend import database_down
from .database import Database, DatabaseDown

_ANSWER_S = 5
_SAVE_TOKEN = """
    INSERT INTO tokens VALUES (%s, %s, %b)
    ON CONFLICT (id) DO UPDATE SET revoked = excluded.revoked, record = excluded.record WHERE NOT tokens.revoked
"""
_CHANGED_TOKENS = "SELECT record FROM tokens WHERE (SELECT count(*) + sum(revoked::integer) FROM tokens) <> %s"
_AUDITED = """
    SELECT id, entry FROM audit WHERE %(plants)s::text[] IS NULL OR plant = ANY (%(plants)s)
    ORDER BY id DESC LIMIT %(limit)s
"""


async def save_token(database: Database, record: dict[str, Json]) -> None:
    """A revocation is never undone."""
    await database.run(_SAVE_TOKEN, [record["id"], bool(record["revoked_ms"]), pack(record)], _ANSWER_S)


async def save_audit_entry(database: Database, entry_id: str, entry: dict[str, Json]) -> None:
    sql = "INSERT INTO audit VALUES (%s, %s, %b) ON CONFLICT DO NOTHING"
    await database.run(sql, [entry_id, entry.get("plant_id"), pack(entry)], _ANSWER_S)


class FleetAccess(StoredAccess):
    def __init__(
        self,
        data: Path,
        store: PlantStore,
        clock: Clock,
        database: Database,
        until_others_know: Callable[[], Awaitable[None]],
    ) -> None:
        super().__init__(data, store, clock, note_change=lambda: None)  # the node has no other gateway
        self._until_others_know = until_others_know
        self._database = database
        self._changes = 0
        """A token is made once and revoked once, so this count tells whether there is news."""

    async def store(self, record: dict[str, Json]) -> None:
        try:
            await save_token(self._database, record)
        except DatabaseDown:
            raise database_down() from None
        await self._until_others_know()

    async def refresh(self, database: Database, within_s: float) -> None:
        if records := [unpack(data) for (data,) in await database.run(_CHANGED_TOKENS, [self._changes], within_s)]:
            self._changes = sum(2 if record["revoked_ms"] else 1 for record in records)
            self.merge(records)


class FleetControl(StoredControl):
    def __init__(self, shard: Shard, clock: Clock, database: Database) -> None:
        super().__init__(shard, clock)
        self._database = database

    async def note(self, entry_id: str, entry: dict[str, Json]) -> None:
        with suppress(DatabaseDown):
            await save_audit_entry(self._database, entry_id, {"at_ms": self._clock.wall_ms(), **entry})

    async def audited(self, plants: list[str] | None, limit: int) -> list[Json]:
        try:
            rows = await self._database.run(_AUDITED, {"plants": plants, "limit": limit}, _ANSWER_S)
        except DatabaseDown:
            raise database_down() from None
        return [audit.shown(entry_id, unpack(data)) for entry_id, data in rows]
