"""The endpoints that show and steer the node, its plants and their breakers."""

import asyncio
import os
import signal
from collections.abc import Iterator

from aiohttp import web

from recloser.actors import alerts
from recloser.actors.cases import STATES
from recloser.actors.envelopes import Refusal
from recloser.actors.mistakes import unknown
from recloser.actors.values import Json, digest
from recloser.supervision import diagnosis
from recloser.supervision.conf.model import Conf
from recloser.supervision.gateway.backend import PATIENCE_S, Report
from recloser.supervision.gateway.cases import MAX_PAGE, checked_id
from recloser.supervision.gateway.routing import Visit, endpoint, json_reply, respond

SECOND_LOOK_S = 0.25
"""A case is in the queue for a moment before its runner hears of it."""


@endpoint("GET", "/healthz", "public")
async def health(visit: Visit) -> web.Response:
    """200 while the gateway answers."""
    return json_reply({"status": "ok"})


@endpoint("GET", "/readyz", "public")
async def readiness(visit: Visit) -> web.Response:
    """200 while every worker answers, every shard can be written, and every queue is being consumed."""
    backend = visit.gateway.backend
    if backend.closing:
        raise Refusal(503, "draining", "the node is shutting down")
    for index, health in enumerate(await backend.ask_workers("health", patience_s=1)):
        if health is None:
            raise Refusal(503, "worker_down", f"worker-{index} does not answer")
        if health["shards_down"]:
            raise Refusal(503, "store_down", f"cannot write to {', '.join(health['shards_down'])}")
    if idle := await _unleased(visit):
        await asyncio.sleep(SECOND_LOOK_S)
        if stuck := idle & await _unleased(visit):
            raise Refusal(503, "not_consuming", f"{len(stuck)} plant(s) have free slots, and take no queued case")
    return json_reply({"status": "ready"})


async def _unleased(visit: Visit) -> set[str]:
    return {case_id for found in await visit.gateway.backend.ask_workers("unleased") for case_id in found or ()}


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
    here = None if plants is None else [plant_id for plant_id in plants if not gateway.backend.is_elsewhere(plant_id)]
    needed = range(gateway.boot.workers) if here is None else {*map(gateway.boot.worker_of, here)}
    give_up_s = gateway.loop.time() + PATIENCE_S
    while True:
        own, *others = await gateway.backend.reports(operation, plants=plants, **arguments)
        answers = [own["answers"][index] for index in needed]
        answers += [
            answer for report in (others if plants is None or here != plants else ()) for answer in report["answers"]
        ]
        if None not in answers:
            return answers
        if gateway.loop.time() > give_up_s or gateway.backend.closing:
            raise Refusal(503, "worker_down", "a worker does not answer; `recloser status` says more")
        await asyncio.sleep(0.05)


async def _rows(visit: Visit, operation: str, **arguments: Json) -> list[Json]:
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


async def _node_alerts(visit: Visit) -> list[Json]:
    others = await visit.gateway.backend.ask_others("alerts") if visit.plants is None else {}
    named = [alert | {"message": f"on {node}: {alert['message']}"} for node in others for alert in others[node]]
    return own_alerts(visit) + named


@endpoint("GET", "/v1/status", "read", query=("plant",))
async def status(visit: Visit) -> web.Response:
    """What is wrong and the command that mends it, then the processes and the plants."""
    reports = await visit.gateway.backend.reports("overview", with_processes=True, plants=await known_plants(visit))
    found = diagnosis.status(*overview(reports), await _node_alerts(visit))
    return json_reply(found | {"ports": list(visit.gateway.conf.registry.ports)})


@endpoint("GET", "/v1/cases", "read", query=("plant", "state", "reason", "route", "outage", "cursor", "limit"))
async def list_all_cases(visit: Visit) -> web.Response:
    """A page of every plant's cases, newest first. Filter by `plant`, `state`, `reason`, `route` or `outage`."""
    filters = {name: visit.request.query.get(name) or None for name in ("state", "reason", "route", "cursor")}
    if filters["state"] and filters["state"] not in (states := (*STATES, "parked")):
        raise Refusal(400, "bad_query", unknown("state", filters["state"], states))
    if filters["cursor"]:
        checked_id(filters["cursor"])
    limit = max(1, int(visit.number("limit", 100, MAX_PAGE)))
    outage = visit.request.query.get("outage", "").lower() == "true"
    pages = await survey(visit, "newest_cases", limit=limit, outage=outage, **filters)
    floor = max((page["next"] or "" for page in pages), default="")  # below it, some worker has not looked yet
    cases = [case for page in pages for case in page["cases"] if case["case_id"] >= floor]
    cases.sort(key=lambda case: case["case_id"], reverse=True)
    following = cases[limit - 1]["case_id"] if len(cases) > limit else floor
    return json_reply({"cases": cases[:limit], "next": following or None})


@endpoint("GET", "/v1/cases/{case_id}", "read", query=("plant",))
async def show_case(visit: Visit) -> web.Response:
    """A case of any plant, with its `timeline` and `why` it is where it is."""
    case_id = checked_id(visit.path["case_id"])
    answers = await visit.gateway.backend.ask_all("stories", plants=visit.plants, case_id=case_id)
    if None in answers and not any(answers):
        answers = await survey(visit, "stories", case_id=case_id)
    if not any(answers):
        raise Refusal(404, "unknown_case", f"there is no case {case_id}")
    return json_reply(next(filter(None, answers))[0])


@endpoint("GET", "/v1/plants/{plant}/cases/{case_id}/recording", "read")
async def get_recording(visit: Visit) -> web.Response:
    """What `cases replay` needs: the case's input, its journal, and the route and settings that it ran with."""
    arguments = {"case_id": checked_id(visit.path["case_id"])}
    return respond(*await visit.gateway.backend.ask(visit.path["plant"], "recording", arguments))


@endpoint("GET", "/v1/routes", "any")
async def list_routes(visit: Visit) -> web.Response:
    """The routes, with what each takes."""
    routes = visit.gateway.conf.routes.values()
    return json_reply(
        [{"name": route.name, "path": route.path, "takes_stream": route.takes_stream} for route in routes]
    )


@endpoint("GET", "/v1/plants", "read", query=("plant",))
async def list_plants(visit: Visit) -> web.Response:
    """Each plant, with its cases counted by state."""
    return json_reply(await _rows(visit, "summaries"))


@endpoint("POST", "/v1/plants/{plant}/pause", "operate")
async def pause_plant(visit: Visit) -> web.Response:
    """Stop new leases and side effects. Intake goes on."""
    return await _change(visit, "plants pause", visit.path["plant"], "pause", paused=True)


@endpoint("POST", "/v1/plants/{plant}/resume", "operate")
async def resume_plant(visit: Visit) -> web.Response:
    """Undo a pause."""
    return await _change(visit, "plants resume", visit.path["plant"], "pause", paused=False)


@endpoint("GET", "/v1/breakers", "read", query=("plant",))
async def list_breakers(visit: Visit) -> web.Response:
    """Every breaker's state."""
    return json_reply(await _rows(visit, "all_breakers"))


@endpoint("POST", "/v1/plants/{plant}/breakers/{port}/reset", "operate")
async def reset_breaker(visit: Visit) -> web.Response:
    """Close a breaker, and wake the cases that wait on it."""
    return await _change(visit, "breakers reset", visit.path["port"], "breaker_reset", port=visit.path["port"])


@endpoint("POST", "/v1/plants/{plant}/breakers/{port}/open", "operate")
async def open_breaker(visit: Visit) -> web.Response:
    """Hold a breaker open until it is reset."""
    return await _change(visit, "breakers open", visit.path["port"], "breaker_open", port=visit.path["port"])


async def _change(visit: Visit, action: str, target: str, operation: str, **arguments: object) -> web.Response:
    order = await visit.order()
    after = await visit.gateway.backend.value(visit.path["plant"], operation, **arguments)
    await visit.audit(action, target, order, after.pop("before"))
    return json_reply(after)


@endpoint("GET", "/v1/alerts", "read", query=("plant",))
async def list_alerts(visit: Visit) -> web.Response:
    """Alerts, folded by plant and cause, the latest first. It answers while a worker is down, without that one's."""
    answers = await visit.gateway.backend.ask_all("all_alerts", plants=await known_plants(visit))
    found = [alert for answer in answers for alert in answer or ()]
    return json_reply(alerts.latest_first(found + await _node_alerts(visit)))


@endpoint("POST", "/v1/plants/{plant}/alerts/clear", "operate")
async def clear_plant_alerts(visit: Visit) -> web.Response:
    """Mark a plant's alerts, or those of `{"kind": ...}`, as dealt with. One that fires again is active again."""
    await visit.gateway.backend.value(visit.path["plant"], "summary")  # refuses an unknown plant
    return await _clear_alerts(visit, [visit.path["plant"]])


@endpoint("POST", "/v1/alerts/clear", "admin")
async def clear_all_alerts(visit: Visit) -> web.Response:
    """The same for every plant, and for the node."""
    return await _clear_alerts(visit, None)


async def _clear_alerts(visit: Visit, plants: list[str] | None) -> web.Response:
    order = await visit.order()
    kind = order.get("kind") and str(order["kind"])[:100]
    answers = await visit.gateway.backend.ask_all("dismiss_alerts", plants=plants, kind=kind)
    cleared = [cause for answer in answers for cause in answer or ()]
    if plants is None:
        cleared += alerts.dismiss(visit.gateway.control.alerts, kind)
    if cleared:
        await visit.audit("alerts --clear", kind or "all", order, cleared)
    return json_reply({"cleared": len(cleared)})


@endpoint("GET", "/v1/audit", "operate", query=("plant", "limit"))
async def list_audit(visit: Visit) -> web.Response:
    """Operators' changes, the latest first."""
    gateway, limit = visit.gateway, int(visit.number("limit", 100, 10_000))
    others = await gateway.backend.ask_others("audit", plants=visit.plants, limit=limit)
    entries = gateway.control.audited(visit.plants, limit) + [entry for found in others.values() for entry in found]
    return json_reply(sorted(entries, key=lambda entry: entry["id"], reverse=True)[:limit])


@endpoint("GET", "/v1/tree", "read", query=("plant",))
async def tree(visit: Visit) -> web.Response:
    """The supervision tree, parents first."""
    rows = []
    for report in await visit.gateway.backend.reports("tree", with_processes=True, plants=visit.plants):
        rows += report["processes"][:2]
        for worker, plants in zip(report["processes"][2:], report["answers"], strict=True):
            rows.append(worker)
            for plant_id, actors in sorted((plants or {}).items()):
                rows += [row | {"path": f"{worker['path']}/{plant_id}/{row['path']}".rstrip("/")} for row in actors]
    return json_reply(rows)


@endpoint("POST", "/v1/restart", "admin")
async def restart(visit: Visit) -> web.Response:
    """Restart the actor at `{"path": ...}`, as `tree` names it."""
    order, backend = await visit.order(), visit.gateway.backend
    node, _, path = str(order.get("path")).strip("/").rpartition("@")
    match path.split("/"):
        case ["node", name]:
            await (backend.ask_gateway(node, "restart", name=name) if node else visit.gateway.restart(name))
        case ["node", _, plant_id, *child] if plant_id:
            await backend.value(plant_id, "restart", child="/".join(child[:2]))
        case _:
            raise Refusal(404, "unknown_path", "expected a path below `node`; `tree` lists them")
    await visit.audit("restart", order["path"], order)
    return json_reply({"path": order["path"]})


@endpoint("POST", "/v1/reload", "admin")
async def reload(visit: Visit) -> web.Response:
    """Read the conf folder again. A conf with a mistake changes nothing."""
    order, gateway = await visit.order(), visit.gateway
    before = dict(_versions(gateway.conf))
    loaded = await gateway.backend.ask_node("reload")
    after = dict(_versions(gateway.conf))
    changed = sorted(name for name in before | after if before.get(name) != after.get(name))
    await visit.audit("reload", "conf", order, {name: before.get(name) for name in changed})
    return json_reply(loaded | {"changed": changed})


def _versions(conf: Conf) -> Iterator[tuple[str, str]]:
    """Digests, since the settings themselves may hold secrets."""
    parts = {"port": conf.registry.ports, "plant": conf.sources.plants, "route": conf.sources.routes}
    parts["registry"] = {key: value for key, value in conf.sources.registry.items() if key != "ports"}
    for kind, documents in parts.items():
        for name, document in documents.items():
            yield f"{kind} {name}", digest(document).hex()[:8]


@endpoint("POST", "/v1/stop", "admin")
async def stop(visit: Visit) -> web.Response:
    """Drain and stop the node, as SIGTERM does."""
    await visit.audit("stop", "node", await visit.order())
    os.kill(visit.gateway.boot.launcher_pid, signal.SIGTERM)
    return json_reply({"status": "stopping"}, 202)
