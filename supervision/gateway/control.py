"""What the first gateway keeps: the audit log, and the alerts that belong to no plant."""

import logging
from collections.abc import Iterator
from contextlib import suppress

from recloser.actors.engine import alerts
from recloser.actors.model.cases import new_id
from recloser.actors.model.clock import Clock
from recloser.actors.model.store import StoreDown
from recloser.actors.model.values import Json
from recloser.ports.store.plant import LmdbPlantStore
from recloser.ports.store.shard import Shard

from ..monitoring import audit
from .pager import Pager

log = logging.getLogger("recloser")


class NodeAlerts:
    """A table in memory that is stored when it can be, since its chief use is to say that the disk is full."""

    def __init__(self, store: LmdbPlantStore) -> None:
        self._stored = store.table("alerts")
        self._known: dict[str | bytes, Json] = dict(self._stored.values())

    def get(self, name: str | bytes) -> Json:
        return self._known.get(name)

    def put(self, name: str | bytes, value: Json) -> None:
        self._known[name] = value
        with suppress(StoreDown):
            self._stored.put(name, [name, value])

    def delete(self, name: str | bytes) -> None:
        self._known.pop(name, None)
        self._stored.delete(name)

    def values(self) -> Iterator[Json]:
        return iter(self._known.values())


class Control:
    """The audit log and the node's alerts, as any gateway reaches them."""

    def __init__(self) -> None:
        self.noting = 0
        """Entries on their way to the audit log."""

    async def audit(self, **entry: Json) -> None:
        """A change must not be refused because it cannot be noted, so the log gets it too."""
        log.info("operator change", extra=entry)
        self.noting += 1
        try:
            await self.note(new_id(), entry)
        finally:
            self.noting -= 1

    async def note(self, entry_id: str, entry: dict[str, Json]) -> None:
        """Stores the entry if it can, and only once under one id."""
        raise NotImplementedError

    async def audited(self, plants: list[str] | None, limit: int) -> list[Json]:
        raise NotImplementedError

    async def node_alerts(self) -> list[Json]:
        raise NotImplementedError

    async def dismiss_alerts(self, kind: str | None) -> list[Json]:
        raise NotImplementedError


class StoredControl(Control):
    def __init__(self, shard: Shard, clock: Clock) -> None:
        super().__init__()
        self.store = LmdbPlantStore(shard, "node", clock)
        self.alerts = NodeAlerts(self.store)
        self._shard = shard
        self._clock = clock

    async def note(self, entry_id: str, entry: dict[str, Json]) -> None:
        with suppress(StoreDown):
            audit.note(self._shard, entry_id, self._clock.wall_ms(), entry)
            await self._shard.synced()

    async def audited(self, plants: list[str] | None, limit: int) -> list[Json]:
        return audit.latest(self._shard, plants, limit)

    async def node_alerts(self) -> list[Json]:
        return list(self.alerts.values())

    async def dismiss_alerts(self, kind: str | None) -> list[Json]:
        return list(alerts.dismiss(self.alerts, kind))

    def announce(self, alert: dict[str, Json], pager: Pager) -> None:
        """A plant's alert is stored already. One of the node's is folded here, and with no message it is cleared."""
        if alert["plant_id"]:
            pager.announce(alert)
        elif alert["message"] is None:
            alerts.clear(self.alerts, alert)
        else:
            alerts.fold(self.alerts, alert | {"case_id": None}, self._clock.wall_ms(), pager.announce)
