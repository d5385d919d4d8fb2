"""The endpoints that show and steer the node."""

import os
import signal
from collections.abc import Iterator

from aiohttp import web

from recloser.actors.commands import AllActors, Minutes, Overview, Reload, RestartActor, RestartProcess
from recloser.actors.model.errors import Refusal
from recloser.actors.model.values import digest
from recloser.actors.settings import plugins
from recloser.actors.views import last_hour

from ...conf.model import Conf
from ...monitoring import diagnosis
from ..all_workers import known_plants, node_alerts, overview, workers_in
from ..routing import ApiRequest, endpoint, json_reply


@endpoint("GET", "/v1/status", "read", query=("plant",))
async def status(request: ApiRequest) -> web.Response:
    """What is wrong and the command that fixes it, then the processes and the plants."""
    reports = await request.gateway.backend.reports(Overview(plants=await known_plants(request)), with_processes=True)
    found = diagnosis.status(*overview(reports), await node_alerts(request))
    return json_reply(found | {"ports": list(request.gateway.conf.registry.ports)})


@endpoint("GET", "/v1/history", "read", query=("plant",))
async def history(request: ApiRequest) -> web.Response:
    """The last hour by the minute: cases that ended and failed, their latency, and the queue's depth.

    A worker's part of it starts again when that worker does.
    """
    gateway = request.gateway
    answers = await gateway.backend.ask_all(Minutes(plants=await known_plants(request)))
    minutes = last_hour.rows(filter(None, answers), gateway.boot.clock.wall_ms())
    return json_reply({"minutes": minutes, "partial": None in answers})


@endpoint("GET", "/v1/audit", "operate", query=("plant", "limit"))
async def list_audit(request: ApiRequest) -> web.Response:
    """Operators' changes, the latest first."""
    limit = int(request.number("limit", 100, 10_000))
    return json_reply(await request.gateway.control.audited(request.plants, limit))


@endpoint("GET", "/v1/tree", "read", query=("plant",))
async def tree(request: ApiRequest) -> web.Response:
    """The supervision tree, parents first."""
    rows = []
    for report in await request.gateway.backend.reports(AllActors(plants=request.plants), with_processes=True):
        rows += [row for row in report["processes"] if row["kind"] != "worker"]
        for worker, plants in zip(workers_in(report), report["answers"], strict=True):
            rows.append(worker)
            for plant_id, actors in sorted((plants or {}).items()):
                rows += [row | {"path": f"{worker['path']}/{plant_id}/{row['path']}".rstrip("/")} for row in actors]
    return json_reply(rows)


@endpoint("POST", "/v1/restart", "admin")
async def restart(request: ApiRequest) -> web.Response:
    """Restart the actor at `{"path": ...}`, as `tree` names it."""
    order = await request.order()
    backend = request.gateway.backend
    node, _, path = str(order.get("path")).strip("/").rpartition("@")
    match path.split("/"):
        case ["node", name]:
            await (backend.ask_gateway(node, RestartProcess(name)) if node else request.gateway.restart(name))
        case ["node", _, plant_id, *child] if plant_id:
            await backend.value(plant_id, RestartActor("/".join(child[:2])))
        case _:
            raise Refusal("not_found", "unknown_path", "expected a path below `node`; `tree` lists them")
    await request.audit("restart", order["path"], order)
    return json_reply({"path": order["path"]})


@endpoint("POST", "/v1/reload", "admin")
async def reload(request: ApiRequest) -> web.Response:
    """Read the conf folder again. A conf with a mistake changes nothing."""
    order = await request.order()
    gateway = request.gateway
    before = dict(_versions(gateway.conf))
    loaded = await gateway.backend.ask_node(Reload())
    after = dict(_versions(gateway.conf))
    changed = sorted(name for name in before | after if before.get(name) != after.get(name))
    await request.audit("reload", "conf", order, {name: before.get(name) for name in changed})
    return json_reply(loaded | {"changed": changed, "restart_for": plugins.edited()})


def _versions(conf: Conf) -> Iterator[tuple[str, str]]:
    """Digests, since the settings themselves may hold secrets."""
    parts = {"port": conf.registry.ports, "plant": conf.sources.plants, "route": conf.sources.routes}
    parts["registry"] = {key: value for key, value in conf.sources.registry.items() if key != "ports"}
    for kind, documents in parts.items():
        for name, document in documents.items():
            yield f"{kind} {name}", digest(document).hex()[:8]


@endpoint("POST", "/v1/stop", "admin")
async def stop(request: ApiRequest) -> web.Response:
    """Drain and stop the node, as SIGTERM does."""
    await request.audit("stop", "node", await request.order())
    os.kill(request.gateway.boot.launcher_pid, signal.SIGTERM)
    return json_reply({"status": "stopping"}, 202)
