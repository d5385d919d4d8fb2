"""Questions put to every worker, of this node and of the rest of its fleet."""

import asyncio

from attrs import evolve

from recloser.actors.commands import ListNodeAlerts, Summaries, WorkerQuery
from recloser.actors.model.errors import Refusal
from recloser.actors.model.values import Json
from recloser.actors.settings.conf_errors import unknown

from .backend import PATIENCE_S, Report
from .routing import ApiRequest


async def known_plants(request: ApiRequest) -> list[str] | None:
    """A misspelt plant would otherwise look like one with nothing wrong. A plant may have cases and no file."""
    known, allowed = request.gateway.conf.plants, request.caller.plants
    for plant_id in request.http.query.getall("plant", ()):
        if allowed is not None and plant_id not in allowed:
            continue
        if plant_id not in known and not any(await request.gateway.backend.ask_all(Summaries(plants=[plant_id]))):
            raise Refusal(
                "not_found", "unknown_plant", unknown("plant", plant_id[:80], known if allowed is None else ())
            )
    return request.plants


async def ask_every_worker(request: ApiRequest, query: WorkerQuery) -> list[Json]:
    """The answer of each worker that holds a plant in question. A list with plants missing would mislead."""
    gateway = request.gateway
    plants = await known_plants(request)
    give_up_s = gateway.loop.time() + PATIENCE_S
    while True:
        own, *others = await gateway.backend.reports(evolve(query, plants=plants))
        gateway.backend.require_owners(plants or [])
        here = None if plants is None else [name for name in plants if not gateway.backend.is_elsewhere(name)]
        needed = range(gateway.boot.workers) if here is None else {*map(gateway.boot.worker_of, here)}
        answers = [own["answers"][index] for index in needed]
        if plants is None or here != plants:
            answers += [answer for report in others for answer in report["answers"]]
        if None not in answers:
            return answers
        if gateway.loop.time() > give_up_s or gateway.backend.closing:
            raise Refusal("unavailable", "worker_down", "a worker does not answer; `recloser status` says more")
        await asyncio.sleep(0.05)


async def rows(request: ApiRequest, query: WorkerQuery) -> list[Json]:
    rows = [row for answer in await ask_every_worker(request, query) for row in answer]
    return sorted(rows, key=lambda row: row["plant_id"])


def workers_in(report: Report) -> list[Json]:
    return [row for row in report["processes"] if row["kind"] == "worker"]


def overview(reports: list[Report]) -> tuple[list[Json], list[Json]]:
    """The processes, and the plants of those workers that answer. Each plant is given its path in the tree."""
    plants = []
    for report in reports:
        for worker, answer in zip(workers_in(report), report["answers"], strict=True):
            plants += [plant | {"path": f"{worker['path']}/{plant['plant_id']}"} for plant in answer or ()]
            if answer is None and worker["state"] == "running":
                worker["state"] = "unresponsive"
    return [row for report in reports for row in report["processes"]], sorted(plants, key=lambda p: p["plant_id"])


async def own_alerts(request: ApiRequest) -> list[Json]:
    return await request.gateway.control.node_alerts() if request.plants is None else []


async def node_alerts(request: ApiRequest) -> list[Json]:
    others = await request.gateway.backend.ask_others(ListNodeAlerts()) if request.plants is None else {}
    named = [alert | {"message": f"on {node}: {alert['message']}"} for node in others for alert in others[node]]
    return await own_alerts(request) + named
