"""The endpoints that show and steer plants and their breakers."""

from aiohttp import web

from recloser.supervision.gateway.routing import Visit, endpoint, json_reply
from recloser.supervision.gateway.surveys import rows


@endpoint("GET", "/v1/routes", "any")
async def list_routes(visit: Visit) -> web.Response:
    """The routes, with what each takes."""
    routes = [route for route in visit.gateway.conf.routes.values() if not route.internal]
    return json_reply(
        [{"name": route.name, "path": route.path, "takes_stream": route.takes_stream} for route in routes]
    )


@endpoint("GET", "/v1/plants", "read", query=("plant",))
async def list_plants(visit: Visit) -> web.Response:
    """Each plant, with its cases counted by state."""
    return json_reply(await rows(visit, "summaries"))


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
    return json_reply(await rows(visit, "all_breakers"))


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
