"""The endpoints of a fleet."""

from aiohttp import web

from recloser.actors.envelopes import Refusal
from recloser.supervision.gateway.routing import Visit, endpoint, json_reply


@endpoint("GET", "/v1/nodes", "admin")
async def list_nodes(visit: Visit) -> web.Response:
    """The fleet's nodes, as this one sees them, with their plants. A single node lists none."""
    return json_reply(visit.gateway.nodes())


@endpoint("POST", "/v1/plants/{plant}/move", "admin")
async def move_plant(visit: Visit) -> web.Response:
    """Move a plant, with its cases, ledgers and files, to `{"node": ...}`. It answers when the plant runs there."""
    order = await visit.order()
    if not isinstance(node := order.get("node"), str):
        raise Refusal(400, "invalid", "`node` must be a node's name", field="node")
    moved = await visit.gateway.move(visit.path["plant"], node)
    await visit.audit("plants move", node, order, moved.pop("before"))
    return json_reply(moved)


@endpoint("POST", "/v1/plants/{plant}/start-afresh", "admin")
async def start_plant_afresh(visit: Visit) -> web.Response:
    """Start a plant empty, on the node that owns it and has lost its data. It forgets which side effects it sent."""
    order, plant_id = await visit.order(), visit.path["plant"]
    await visit.gateway.start_afresh(plant_id)
    await visit.audit("plants start-afresh", plant_id, order)
    return json_reply({"plant_id": plant_id})
