"""The endpoints that take work in."""

import asyncio
import codecs
import hashlib
from collections.abc import AsyncIterator, Iterator

from aiohttp import web

from recloser.actors import streams
from recloser.actors.cases import FINAL, new_id
from recloser.actors.envelopes import Refusal, bad_input, store_down
from recloser.actors.mistakes import unknown
from recloser.actors.routes import Route
from recloser.actors.values import BadValue, Json, encode, over_limit
from recloser.supervision.gateway.backend import value_of
from recloser.supervision.gateway.routing import Visit, endpoint, json_reply, respond
from recloser.supervision.items import Piece, cut

CHUNK_ITEMS, CHUNK_BYTES = 256, 1 << 20
MAX_BATCH_ITEMS = 100_000
MAX_KEY_LENGTH = 1024

_KEPT_HEADERS = ("traceparent", "idempotency-key")
_PRIVATE_WORDS = ("auth", "token", "key", "secret", "cookie", "session", "csrf", "password", "jwt", "cert", "signature")


@endpoint("POST", "/v1/plants/{plant}/routes/{route}", "submit")
async def submit_to_route(visit: Visit) -> web.Response:
    """Submit one JSON body, or a file if the route reads a stream. With `batch=true`, an array or NDJSON of bodies."""
    route = _route(visit, visit.path["route"])
    if route.takes_stream:
        return await _upload(visit, route)
    if visit.request.query.get("batch") == "true":
        return await _any_shape(visit, route)
    data = await visit.body("item_bytes", visit.gateway.conf.registry.limits.item_bytes)
    return await _one(visit, route, data.removeprefix(codecs.BOM_UTF8))


@endpoint("POST", "/v1/plants/{plant}/{intake}", "submit")
async def submit_to_intake(visit: Visit) -> web.Response:
    """Submit one item, an array or NDJSON to the route that declares this path."""
    paths = {route.path: name for name, route in visit.gateway.conf.routes.items() if route.path}
    if (path := visit.path["intake"]) not in paths:
        raise Refusal(404, "not_found", unknown("path", path, paths))
    route = _route(visit, paths[path])
    return await (_upload if route.takes_stream else _any_shape)(visit, route)


def _route(visit: Visit, name: str) -> Route:
    conf = visit.gateway.conf
    if (plant_id := visit.path["plant"]) not in conf.plants:
        raise Refusal(404, "unknown_plant", f"unknown plant `{plant_id}`: the conf has no plants/{plant_id}.yaml")
    if name not in conf.routes:
        raise Refusal(404, "unknown_route", unknown("route", name, conf.routes))
    if visit.gateway.backend.closing:
        raise Refusal(503, "draining", "the node is shutting down")
    return conf.routes[name]


def _headers(visit: Visit) -> dict[str, str]:
    """What routes see as `headers`. They are stored with the case, so any that may hold a credential is left out."""
    kept = {}
    for name, value in visit.request.headers.items():
        name = name.lower()
        if name in _KEPT_HEADERS or (name.startswith("x-") and not any(word in name for word in _PRIVATE_WORDS)):
            kept[name] = value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if not 0 < len(kept.get("idempotency-key", "-")) <= MAX_KEY_LENGTH:
        raise Refusal(400, "bad_key", f"an Idempotency-Key has 1 to {MAX_KEY_LENGTH} characters")
    return kept


async def _one(
    visit: Visit, route: Route, data: bytes, case_id: str = "", content: bytes | None = None
) -> web.Response:
    headers = _headers(visit)
    item = case_id or new_id(), data, headers.get("idempotency-key"), content
    arguments = {"route": route.name, "items": [item], "headers": headers, "wait_s": visit.wait_s, "batch": False}
    return respond(*await visit.gateway.backend.ask(visit.path["plant"], "submit", arguments))


async def _any_shape(visit: Visit, route: Route) -> web.Response:
    wait_s, limits = visit.wait_s, visit.gateway.conf.registry.limits
    data = await visit.body("batch_bytes", limits.batch_bytes)
    is_batch, pieces = cut(data)
    if not is_batch:
        if isinstance(item := next(pieces).data, BadValue):
            raise item
        if len(item) > limits.item_bytes:
            raise over_limit("item_bytes", limits.item_bytes)
        return await _one(visit, route, item)
    results: list[Json] = []
    headers = _headers(visit)
    for chunk in await _chunks(pieces, limits.item_bytes):
        results += await _submit_chunk(visit, route, chunk, headers, len(results))
    if not any("case_id" in result for result in results):
        if not results and not data.lstrip(codecs.BOM_UTF8 + b" \t\r\n").startswith(b"["):
            raise BadValue("the request holds no item")
        if unavailable := next((r["error"] for r in results if r["error"]["status"] in (429, 503)), None):
            raise Refusal(**unavailable)
    final = bool(wait_s) and await _await_all(visit, results, wait_s)
    return json_reply({"results": results}, 200 if final else 202)


async def _chunks(pieces: Iterator[Piece], item_bytes: int) -> list[list[Piece]]:
    chunks: list[list[Piece]] = []
    size = CHUNK_BYTES
    for count, piece in enumerate(pieces):
        if count == MAX_BATCH_ITEMS:
            raise Refusal(413, "limit_batch_items", f"a batch holds at most {MAX_BATCH_ITEMS:,} items")
        if size >= CHUNK_BYTES or len(chunks[-1]) == CHUNK_ITEMS:
            chunks.append([])
            size = 0
            await asyncio.sleep(0)
        if isinstance(piece.data, bytes):
            size += len(piece.data)
            if len(piece.data) > item_bytes:
                piece = Piece(piece.line, over_limit("item_bytes", item_bytes))
        chunks[-1].append(piece)
    return chunks


async def _submit_chunk(
    visit: Visit, route: Route, chunk: list[Piece], headers: dict[str, str], first: int
) -> list[Json]:
    key = headers.get("idempotency-key")
    items = [
        (new_id(), data, key and f"{key}#{n}") for n, (_, data) in enumerate(chunk, first) if isinstance(data, bytes)
    ]
    try:
        replies = await visit.gateway.backend.value(
            visit.path["plant"], "submit", route=route.name, items=items, headers=headers, wait_s=0, batch=True
        )
    except Refusal as refusal:
        replies = [{"error": refusal.problem}] * len(items)
    answers, results = iter(replies), []
    for line, data in chunk:
        result = next(answers) if isinstance(data, bytes) else {"error": bad_input(data).problem}
        if "case_id" not in result:
            result = {"error": result["error"] | {"line": line + result["error"].get("line", 1) - 1}}
        results.append(result)
    return results


async def _await_all(visit: Visit, results: list[Json], wait_s: float) -> bool:
    loop, plant_id = visit.gateway.loop, visit.path["plant"]
    end_s = loop.time() + wait_s
    waiting = [result for result in results if "case_id" in result and result["state"] not in FINAL]
    for first in range(0, len(waiting), CHUNK_ITEMS):
        chunk = waiting[first : first + CHUNK_ITEMS]
        arguments = {"case_ids": [r["case_id"] for r in chunk], "wait_s": max(0, end_s - loop.time()), "batch": True}
        reply = await visit.gateway.backend.ask(plant_id, "await_cases", arguments)
        if reply[0] != 200:  # they are accepted all the same
            return False
        for result, case in zip(chunk, value_of(reply), strict=True):
            result.update(case)
    return all(result["state"] in FINAL for result in waiting)


async def _upload(visit: Visit, route: Route) -> web.Response:
    conf, request, case_id = visit.gateway.conf, visit.request, new_id()
    limit, digest = conf.registry.limits.stream_bytes, hashlib.sha256()
    if (request.content_length or 0) > limit:
        raise over_limit("stream_bytes", limit)

    async def chunks() -> AsyncIterator[bytes]:
        while chunk := await request.content.readany():
            digest.update(chunk)
            yield chunk

    folder = visit.gateway.boot.folder.path / "streams" / visit.path["plant"]
    try:
        body = await streams.save(chunks(), folder, case_id, limit, conf.scrubber)
    except ConnectionError:
        raise
    except OSError:
        raise store_down() from None
    reply = await _one(visit, route, encode(body), case_id, digest.digest()[:16])
    if reply.status != 503 and isinstance(reply.body, bytes) and case_id.encode() not in reply.body:
        (folder / body["$stream"]).unlink()  # refused, or a duplicate
    return reply
