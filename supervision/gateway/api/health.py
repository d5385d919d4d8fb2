"""The endpoints that a load balancer probes."""

import asyncio

from aiohttp import web

from recloser.actors.commands import ShardsDown, Unleased
from recloser.actors.model.errors import Refusal
from recloser.actors.model.refusals import draining

from ..routing import ApiRequest, endpoint, json_reply

SECOND_LOOK_S = 0.25
"""A case is in the queue for a moment before its runner hears of it."""


@endpoint("GET", "/healthz", "public")
async def health(request: ApiRequest) -> web.Response:
    """200 while the gateway answers."""
    return json_reply({"status": "ok"})


@endpoint("GET", "/readyz", "public")
async def readiness(request: ApiRequest) -> web.Response:
    """200 while every worker answers, every shard can be written, and every queue is being consumed."""
    backend = request.gateway.backend
    if backend.closing:
        raise draining()
    backend.require_owners([])
    for index, down in enumerate(await backend.ask_workers(ShardsDown(), patience_s=1)):
        if down is None:
            raise Refusal("unavailable", "worker_down", f"worker-{index} does not answer")
        if down:
            raise Refusal("unavailable", "store_down", f"cannot write to {', '.join(down)}")
    if idle := await _unleased(request):
        await asyncio.sleep(SECOND_LOOK_S)
        if stuck := idle & await _unleased(request):
            raise Refusal(
                "unavailable", "not_consuming", f"{len(stuck)} plant(s) have free slots, and take no queued case"
            )
    return json_reply({"status": "ready"})


async def _unleased(request: ApiRequest) -> set[str]:
    return {case_id for found in await request.gateway.backend.ask_workers(Unleased()) for case_id in found or ()}
