"""`/metrics`."""

import asyncio

from aiohttp import web

from recloser.actors.commands import Overview

from ..all_workers import known_plants, overview, own_alerts
from ..routing import ApiRequest, endpoint


@endpoint("GET", "/metrics", "read", query=("plant",), gives={200: "text/plain"})
async def metrics(request: ApiRequest) -> web.Response:
    """Prometheus text, for this node's plants of the caller's token."""
    from ..prometheus import text_of  # here, since a node that nobody scrapes need not load it

    backend = request.gateway.backend
    plants = await known_plants(request)
    report = await backend.own_report(Overview(with_tally=True, plants=plants), with_processes=True)
    alerts = await own_alerts(request)
    body = await asyncio.to_thread(text_of, *overview([report]), alerts)  # with many plants, it would hold up intake
    return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})
