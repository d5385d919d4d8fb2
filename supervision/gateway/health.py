"""The endpoints that a load balancer probes."""

import asyncio

from aiohttp import web

from recloser.actors.envelopes import Refusal
from recloser.supervision.gateway.routing import Visit, endpoint, json_reply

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
