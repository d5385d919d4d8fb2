"""The endpoints that list and clear alerts."""

from aiohttp import web

from recloser.actors.commands import AllAlerts, DismissAlerts, DismissNodeAlerts, GetSummary
from recloser.actors.engine import alerts

from ..all_workers import known_plants, node_alerts
from ..routing import ApiRequest, endpoint, json_reply


@endpoint("GET", "/v1/alerts", "read", query=("plant",))
async def list_alerts(request: ApiRequest) -> web.Response:
    """Alerts, folded by plant and cause, the latest first. It answers while a worker is down, without that one's."""
    answers = await request.gateway.backend.ask_all(AllAlerts(plants=await known_plants(request)))
    found = [alert for answer in answers for alert in answer or ()]
    return json_reply(alerts.latest_first(found + await node_alerts(request)))


@endpoint("POST", "/v1/plants/{plant}/alerts/clear", "operate")
async def clear_plant_alerts(request: ApiRequest) -> web.Response:
    """Mark a plant's alerts, or those of `{"kind": ...}`, as dealt with. One that fires again is active again."""
    await request.gateway.backend.value(request.path["plant"], GetSummary())  # refuses an unknown plant
    return await _clear_alerts(request, [request.path["plant"]])


@endpoint("POST", "/v1/alerts/clear", "admin")
async def clear_all_alerts(request: ApiRequest) -> web.Response:
    """The same for every plant, and for the node."""
    return await _clear_alerts(request, None)


async def _clear_alerts(request: ApiRequest, plants: list[str] | None) -> web.Response:
    order = await request.order()
    kind = order.get("kind") and str(order["kind"])[:100]
    answers = await request.gateway.backend.ask_all(DismissAlerts(kind, plants=plants))
    cleared = [cause for answer in answers for cause in answer or ()]
    if plants is None:
        cleared += await request.gateway.control.dismiss_alerts(kind)
        for theirs in (await request.gateway.backend.ask_others(DismissNodeAlerts(kind))).values():
            cleared += theirs
    if cleared:
        await request.audit("alerts --clear", kind or "all", order, cleared)
    return json_reply({"cleared": len(cleared)})
