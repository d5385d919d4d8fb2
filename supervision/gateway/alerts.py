"""The endpoints that list and clear alerts."""

from aiohttp import web

from recloser.actors import alerts
from recloser.supervision.gateway.routing import Visit, endpoint, json_reply
from recloser.supervision.gateway.surveys import known_plants, node_alerts


@endpoint("GET", "/v1/alerts", "read", query=("plant",))
async def list_alerts(visit: Visit) -> web.Response:
    """Alerts, folded by plant and cause, the latest first. It answers while a worker is down, without that one's."""
    answers = await visit.gateway.backend.ask_all("all_alerts", plants=await known_plants(visit))
    found = [alert for answer in answers for alert in answer or ()]
    return json_reply(alerts.latest_first(found + await node_alerts(visit)))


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
        for theirs in (await visit.gateway.backend.ask_others("dismiss", kind=kind)).values():
            cleared += theirs
    if cleared:
        await visit.audit("alerts --clear", kind or "all", order, cleared)
    return json_reply({"cleared": len(cleared)})
