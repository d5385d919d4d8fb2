"""Questions put to every worker, of this node and of the rest of its fleet."""

import asyncio

from recloser.actors.envelopes import Refusal
from recloser.actors.mistakes import unknown
from recloser.actors.values import Json
from recloser.supervision.gateway.backend import PATIENCE_S, Report
from recloser.supervision.gateway.routing import Visit


async def known_plants(visit: Visit) -> list[str] | None:
    """A misspelt plant would otherwise look like one with nothing wrong. A plant may have cases and no file."""
    known, allowed = visit.gateway.conf.plants, visit.caller.plants
    for plant_id in visit.request.query.getall("plant", ()):
        if allowed is not None and plant_id not in allowed:
            continue
        if plant_id not in known and not any(await visit.gateway.backend.ask_all("summaries", plants=[plant_id])):
            raise Refusal(404, "unknown_plant", unknown("plant", plant_id[:80], known if allowed is None else ()))
    return visit.plants


async def survey(visit: Visit, operation: str, **arguments: Json) -> list[Json]:
    """The answer of each worker that holds a plant in question. A list with plants missing would mislead."""
    gateway, plants = visit.gateway, await known_plants(visit)
    give_up_s = gateway.loop.time() + PATIENCE_S
    while True:
        own, *others = await gateway.backend.reports(operation, plants=plants, **arguments)
        if plants is not None:
            gateway.backend.require_owners(plants)
        here = None if plants is None else [name for name in plants if not gateway.backend.is_elsewhere(name)]
        needed = range(gateway.boot.workers) if here is None else {*map(gateway.boot.worker_of, here)}
        answers = [own["answers"][index] for index in needed]
        answers += [
            answer for report in (others if plants is None or here != plants else ()) for answer in report["answers"]
        ]
        if None not in answers:
            return answers
        if gateway.loop.time() > give_up_s or gateway.backend.closing:
            raise Refusal(503, "worker_down", "a worker does not answer; `recloser status` says more")
        await asyncio.sleep(0.05)


async def rows(visit: Visit, operation: str, **arguments: Json) -> list[Json]:
    rows = [row for answer in await survey(visit, operation, **arguments) for row in answer]
    return sorted(rows, key=lambda row: row["plant_id"])


def overview(reports: list[Report]) -> tuple[list[Json], list[Json]]:
    """The processes, and the plants of those workers that answer. Each plant is given its path in the tree."""
    plants = []
    for report in reports:
        for worker, answer in zip(report["processes"][2:], report["answers"], strict=True):
            plants += [plant | {"path": f"{worker['path']}/{plant['plant_id']}"} for plant in answer or ()]
            if answer is None and worker["state"] == "running":
                worker["state"] = "unresponsive"
    return [row for report in reports for row in report["processes"]], sorted(plants, key=lambda p: p["plant_id"])


def own_alerts(visit: Visit) -> list[Json]:
    return list(visit.gateway.control.alerts.values()) if visit.plants is None else []


async def node_alerts(visit: Visit) -> list[Json]:
    others = await visit.gateway.backend.ask_others("alerts") if visit.plants is None else {}
    named = [alert | {"message": f"on {node}: {alert['message']}"} for node in others for alert in others[node]]
    return own_alerts(visit) + named
