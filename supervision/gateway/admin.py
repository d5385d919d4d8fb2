"""The endpoints that show and steer the node."""

import os
import signal
from collections.abc import Iterator

from aiohttp import web

from recloser.actors.envelopes import Refusal
from recloser.actors.values import digest
from recloser.supervision import diagnosis
from recloser.supervision.conf.model import Conf
from recloser.supervision.gateway.routing import Visit, endpoint, json_reply
from recloser.supervision.gateway.surveys import known_plants, node_alerts, overview


@endpoint("GET", "/v1/status", "read", query=("plant",))
async def status(visit: Visit) -> web.Response:
    """What is wrong and the command that mends it, then the processes and the plants."""
    reports = await visit.gateway.backend.reports("overview", with_processes=True, plants=await known_plants(visit))
    found = diagnosis.status(*overview(reports), await node_alerts(visit))
    return json_reply(found | {"ports": list(visit.gateway.conf.registry.ports)})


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
