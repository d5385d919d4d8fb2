"""Questions put to many plants at once. They bypass the plants' actors, so they are answered while those are down."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from ..commands import (
    AllAlerts,
    AllBreakers,
    DismissAlerts,
    FindCase,
    ListCases,
    NewestCases,
    Overview,
    Summaries,
    Unleased,
    WorkerQuery,
)
from ..engine import alerts
from ..model.errors import Refusal
from ..model.store import Damaged
from ..model.values import Json
from ..plant import Plant
from . import queries
from .breakers import breaker_row
from .rows import BreakerRow, CaseDetail, PlantRow


def summaries(plants: Sequence[Plant]) -> list[PlantRow]:
    return list(_each(plants, queries.summary))


def all_breakers(plants: Sequence[Plant]) -> list[BreakerRow]:
    return [row for rows in _each(plants, queries.breakers) for row in rows]


def all_alerts(plants: Sequence[Plant]) -> Json:
    return [row for rows in _each(plants, queries.alerts) for row in rows]


def dismiss_alerts(plants: Sequence[Plant], kind: str | None) -> Json:
    writable = [plant for plant in plants if not plant.store.down]
    found = _each(writable, lambda plant: alerts.dismiss(plant.store.table("alerts"), kind))
    return [cause for causes in found for cause in causes]


def find_case(plants: Sequence[Plant], text: str) -> list[CaseDetail]:
    """The case with this id, if any of the plants has it. A short form may stand for several."""

    def look(plant: Plant) -> list[CaseDetail]:
        return [queries.case_detail(plant, case_id) for case_id in queries.full_ids(plant, text)]

    return [detail for details in _each(plants, look) for detail in details]


def overview(plants: Sequence[Plant], with_tally: bool = False) -> Json:
    """Each plant's summary, with its breakers that are not closed and its alerts that are active."""

    def look(plant: Plant) -> Json:
        tripped = [port for port, circuit in plant.circuits.items() if circuit.phase != "closed"]
        found = {
            **queries.summary(plant),
            "breakers": [breaker_row(plant, plant.conf.ports[port]) for port in tripped if port in plant.conf.ports],
            "alerts": [alerts.shown(alert) for alert in queries.alerts(plant) if alert["active"]],
            "queue_age_ms": _queue_age_ms(plant),
        }
        return found | {"tally": queries.tally(plant), "ports": list(plant.conf.ports)} if with_tally else found

    return list(_each(plants, look))


def unleased(plants: Sequence[Plant]) -> Json:
    """The next case of each plant that could be running it, and is not."""
    running = [plant for plant in plants if not (plant.paused or plant.conf.held)]
    free = [plant for plant in running if len(plant.runs) < plant.conf.options.max_concurrent_cases]
    return [case_id for case_id in _each(free, _next_case) if case_id]


def _next_case(plant: Plant) -> str | None:
    if plant.store.cases.counts().get("open", 0) <= len(plant.runs):
        return None
    return next((case_id for _, case_id in plant.store.queue.ready((0, "")) if case_id not in plant.runs), None)


def _queue_age_ms(plant: Plant) -> int:
    case_id = _next_case(plant)
    created_ms = queries.find(plant, case_id).created_ms if case_id else 0
    return max(0, plant.host.clock.wall_ms() - created_ms) if created_ms else 0


def _each(plants: Sequence[Plant], look: Callable[[Plant], Json]) -> Iterator[Json]:
    """One plant's damaged record must not hide the others. `verify` reports it."""
    for plant in plants:
        with suppress(Damaged, Refusal):
            yield look(plant)


def answer(plants: Sequence[Plant], query: WorkerQuery) -> Json:
    match query:
        case NewestCases(filters):
            return queries.newest_cases(plants, ListCases(**filters))
        case Summaries():
            return summaries(plants)
        case AllBreakers():
            return all_breakers(plants)
        case AllAlerts():
            return all_alerts(plants)
        case DismissAlerts(kind):
            return dismiss_alerts(plants, kind)
        case FindCase(case_id):
            return find_case(plants, case_id)
        case Overview(with_tally):
            return overview(plants, with_tally)
        case Unleased():
            return unleased(plants)
    raise TypeError(query)
