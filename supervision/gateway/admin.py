"""The endpoints that show and steer the node, its plants and their breakers."""

import asyncio
import os
import signal
from itertools import islice

from aiohttp import web

from recloser.actors.envelopes import Refusal
from recloser.supervision.gateway import control
from recloser.supervision.gateway.routing import Visit, endpoint, json_reply


@endpoint("GET", "/healthz", "public")
async def health(visit: Visit) -> web.Response:
    """200 while the gateway answers."""
    return json_reply({"status": "ok"})


@endpoint("GET", "/readyz", "public")
async def readiness(visit: Visit) -> web.Response:
    """200 while every worker answers and every shard can be written."""
    backend = visit.gateway.backend
    if backend.closing:
        raise Refusal(503, "draining", "the node is shutting down")
    for index, health in enumerate(await backend.ask_workers("health", patience_s=1)):
        if health is None:
            raise Refusal(503, "worker_down", f"worker-{index} does not answer")
        if health["shards_down"]:
            raise Refusal(503, "store_down", f"cannot write to {', '.join(health['shards_down'])}")
    return json_reply({"status": "ready"})


@endpoint("GET", "/v1/routes", "submit")
async def list_routes(visit: Visit) -> web.Response:
    """The routes, with what each takes."""
    routes = visit.gateway.conf.routes.values()
    return json_reply(
        [{"name": route.name, "path": route.path, "takes_stream": route.takes_stream} for route in routes]
    )


@endpoint("GET", "/v1/plants", "read")
async def list_plants(visit: Visit) -> web.Response:
    """Each plant, with its cases counted by state."""
    return json_reply(list((await visit.gateway.backend.ask_plants("summary", visit.plants)).values()))


@endpoint("POST", "/v1/plants/{plant}/pause", "operate")
async def pause_plant(visit: Visit) -> web.Response:
    """Stop new leases and side effects. Intake goes on."""
    return await _change(visit, "plants pause", visit.path["plant"], "pause", paused=True)


@endpoint("POST", "/v1/plants/{plant}/resume", "operate")
async def resume_plant(visit: Visit) -> web.Response:
    """Undo a pause."""
    return await _change(visit, "plants resume", visit.path["plant"], "pause", paused=False)


@endpoint("GET", "/v1/breakers", "read")
async def list_breakers(visit: Visit) -> web.Response:
    """Every breaker's state."""
    found = await visit.gateway.backend.ask_plants("breakers", visit.plants)
    return json_reply([breaker for breakers in found.values() for breaker in breakers])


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


@endpoint("GET", "/v1/alerts", "read")
async def list_alerts(visit: Visit) -> web.Response:
    """Alerts, folded by plant and cause, the latest first."""
    found = [a for alerts in (await visit.gateway.backend.ask_plants("alerts", visit.plants)).values() for a in alerts]
    if visit.plants is None:
        found += visit.gateway.control.alerts.values()
    return json_reply([control.shown(alert) for alert in sorted(found, key=lambda alert: -alert["last_ms"])])


@endpoint("GET", "/v1/audit", "operate")
async def list_audit(visit: Visit) -> web.Response:
    """Operators' changes, the latest first."""
    plants = visit.plants
    entries = (entry for entry in visit.gateway.control.audited() if plants is None or entry["plant_id"] in plants)
    return json_reply(list(islice(entries, int(visit.number("limit", 100, 10_000)))))


@endpoint("GET", "/v1/tree", "read")
async def tree(visit: Visit) -> web.Response:
    """The supervision tree, parents first."""
    backend = visit.gateway.backend
    processes, workers = await asyncio.gather(
        backend.ask_node("tree"), backend.ask_workers("tree", plants=visit.plants)
    )
    rows = processes[:2]
    for worker, plants in zip(processes[2:], workers, strict=True):
        rows.append(worker)
        for plant_id, actors in sorted((plants or {}).items()):
            rows += [row | {"path": f"{worker['path']}/{plant_id}/{row['path']}".rstrip("/")} for row in actors]
    return json_reply(rows)


@endpoint("POST", "/v1/restart", "admin")
async def restart(visit: Visit) -> web.Response:
    """Restart the actor at `{"path": ...}`, as `tree` names it."""
    order, backend = await visit.order(), visit.gateway.backend
    match str(order.get("path")).strip("/").split("/"):
        case ["node", "gateway"]:
            visit.gateway.loop.call_later(0.05, visit.gateway.die)
        case ["node", name]:
            await backend.ask_node("restart", name=name)
        case ["node", _, plant_id, *child] if plant_id:
            await backend.value(plant_id, "restart", child="/".join(child[:2]))
        case _:
            raise Refusal(404, "unknown_path", "expected a path below `node`; `tree` lists them")
    await visit.audit("restart", order["path"], order)
    return json_reply({"path": order["path"]})


@endpoint("POST", "/v1/reload", "admin")
async def reload(visit: Visit) -> web.Response:
    """Read the conf folder again. A conf with a mistake changes nothing."""
    order, backend = await visit.order(), visit.gateway.backend
    loaded = await backend.ask_node("reload")
    await visit.audit("reload", "conf", order)
    return json_reply(loaded)


@endpoint("POST", "/v1/stop", "admin")
async def stop(visit: Visit) -> web.Response:
    """Drain and stop the node, as SIGTERM does."""
    await visit.audit("stop", "node", await visit.order())
    os.kill(visit.gateway.boot.launcher_pid, signal.SIGTERM)
    return json_reply({"status": "stopping"}, 202)
