"""Alerts, folded by cause: a thousand cases that fail alike make one alert with a count."""

import logging
from collections.abc import Callable

from recloser.actors.plant import Plant
from recloser.actors.store import Table
from recloser.actors.values import Json

log = logging.getLogger("recloser")

REPEAT_MS = 300_000
"""How long an alert that keeps firing stays quiet between announcements."""


def raise_alert(plant: Plant, kind: str, subject: str, message: str, case_id: str | None = None) -> None:
    facts = {"plant_id": plant.id, "kind": kind, "subject": subject, "message": message, "case_id": case_id}
    fold(plant.store.table("alerts"), facts, plant.host.clock.wall_ms(), plant.host.announce)


def clear_alert(plant: Plant, kind: str, subject: str) -> None:
    clear(plant.store.table("alerts"), {"plant_id": plant.id, "kind": kind, "subject": subject})


def fold(table: Table, facts: dict[str, Json], wall_ms: int, announce: Callable[[dict[str, Json]], None]) -> None:
    known = table.get(_cause(facts)) or {"count": 0, "first_ms": wall_ms, "active": False}
    alert = known | facts | {"count": known["count"] + 1, "last_ms": wall_ms, "active": True}
    if not known["active"] or abs(wall_ms - known["announced_ms"]) >= REPEAT_MS:
        alert["announced_ms"] = wall_ms
        log.warning("alert: %s", facts["message"], extra={key: facts[key] for key in facts.keys() - {"message"}})
        announce(alert)
    table.put(_cause(facts), alert)


def clear(table: Table, facts: dict[str, Json]) -> None:
    if (known := table.get(_cause(facts))) and known["active"]:
        table.put(_cause(facts), known | {"active": False})


def _cause(facts: dict[str, Json]) -> str:
    return f"{facts['plant_id']} {facts['kind']} {facts['subject']}"
