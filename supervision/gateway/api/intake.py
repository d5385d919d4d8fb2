"""The endpoints that take work in."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from functools import lru_cache

from aiohttp import web
from attrs import define

from recloser.actors.commands import Submit
from recloser.actors.model.cases import FINAL
from recloser.actors.model.errors import Refusal
from recloser.actors.model.headers import is_kept
from recloser.actors.model.refusals import bad_input, draining, store_down
from recloser.actors.model.values import BadValue, Json, encode, over_limit
from recloser.actors.plant import PlantConf
from recloser.actors.route import Route
from recloser.actors.settings.conf_errors import unknown
from recloser.actors.streams import saved_streams
from recloser.actors.streams.durable_files import remove

from ..backend import Reply, value_of
from ..items import Piece, is_array, is_one, scan, without_mark
from ..problems import with_status
from ..routing import ApiRequest, endpoint, json_reply, respond
from .cases import CHUNK_ITEMS, CaseBatch

CHUNK_BYTES = 1 << 20
PIECES_PER_PAUSE = 25
MAX_BATCH_ITEMS = 100_000
MAX_KEY_LENGTH = 1024
SMALL_BYTES = 64 << 10
"""A body up to this size is read, and taken if it is one item, without waiting for a turn among the plant's batches."""

_RECEIPTS = {200: "Receipts", 202: "Receipts"}
_TRY_AGAIN = ("overloaded", "unavailable")


@define
class Target:
    """What a submission's path, query and headers say. They are checked before its body is read."""

    request: ApiRequest
    plant: PlantConf
    route: Route
    headers: dict[str, str]
    wait_s: float

    async def submit(self, items: list[Json], wait_s: float, *, batch: bool) -> Reply:
        command = Submit(self.route.name, items, self.headers, wait_s, batch)
        gateway = self.request.gateway
        plant_id = self.request.path["plant"]
        try:
            if turn := gateway.admission.enter(plant_id, len(items), wait_s > 0):
                await turn
            return await gateway.backend.ask(plant_id, command)
        finally:
            gateway.admission.leave(plant_id, len(items), wait_s > 0)


@endpoint(
    "POST", "/v1/plants/{plant}/routes/{route}", "submit", query=("wait", "batch"), takes="Items", gives=_RECEIPTS
)
async def submit_to_route(request: ApiRequest) -> web.Response:
    """Submit one JSON body, or a file if the route reads a stream. With `batch=true`, an array or NDJSON of bodies."""
    target = _target(request, request.path["route"])
    if target.route.takes_stream:
        return await _upload(target)
    if (batch := request.http.query.get("batch", "false")) == "true":
        return await _any_shape(target)
    if batch != "false":
        raise Refusal("malformed", "bad_query", "`batch` must be true or false")
    return await _one(target, await request.body("item_bytes", target.plant.limits.item_bytes))


@endpoint("POST", "/v1/plants/{plant}/{intake}", "submit", query=("wait",), takes="Items", gives=_RECEIPTS)
async def submit_to_intake(request: ApiRequest) -> web.Response:
    """Submit one item, an array or NDJSON to the route that declares this path."""
    paths = {route.path: name for name, route in request.gateway.conf.routes.items() if route.path}
    if (path := request.path["intake"]) not in paths:
        raise Refusal("not_found", "not_found", unknown("path", path, paths))
    target = _target(request, paths[path])
    return await (_upload if target.route.takes_stream else _any_shape)(target)


def _target(request: ApiRequest, route: str) -> Target:
    conf = request.gateway.conf
    plant_id = request.path["plant"]
    plant = conf.plants.get(plant_id)
    if plant is None:
        why = f"unknown plant `{plant_id}`: the conf has no plants/{plant_id}.yaml, and `plants add` has not added it"
        raise Refusal("not_found", "unknown_plant", why)
    if route not in conf.routes or conf.routes[route].internal:
        offered = (name for name, known in conf.routes.items() if not known.internal)
        raise Refusal("not_found", "unknown_route", unknown("route", route[:80], offered))
    if request.gateway.backend.closing:
        raise draining()
    return Target(request, plant, conf.routes[route], kept_headers(request, plant), request.wait_s)


def kept_headers(request: ApiRequest, plant: PlantConf) -> dict[str, str]:
    """What routes see as `headers`. One that is repeated is a list with commas, as HTTP has it."""
    kept: dict[str, str] = {}
    headers = request.http.headers
    for name in _kept_names(*headers):
        for value in headers.getall(name):
            data = value.encode("utf-8", "backslashreplace")
            try:
                plant.scrubber.check(data)
            except BadValue as error:
                raise Refusal("invalid", error.code, f"the header `{name[:80]}` is {error}") from None
            text = data.decode()
            kept[name] = text if kept.get(name, text) == text else f"{kept[name]}, {text}"
    if not 0 < len(kept.get("idempotency-key", "-")) <= MAX_KEY_LENGTH:
        raise bad_key()
    return kept


def bad_key() -> Refusal:
    return Refusal("malformed", "bad_key", f"an Idempotency-Key has 1 to {MAX_KEY_LENGTH} characters")


@lru_cache(maxsize=16)
def _kept_names(*given: str) -> list[str]:
    """A client sends the same names with each request."""
    return [name for name in dict.fromkeys(map(str.lower, given)) if is_kept(name)]


async def _one(target: Target, data: bytes, case_id: str = "", *stream: Json) -> web.Response:
    """`stream` is an upload's digest and size."""
    case_id = case_id or target.request.caller.new_case_id()
    item = case_id, without_mark(data), target.headers.get("idempotency-key"), *stream
    return respond(*await target.submit([item], target.wait_s, batch=False))


async def _any_shape(target: Target) -> web.Response:
    request, limits = target.request, target.plant.limits
    request.check_length("batch_bytes", limits.batch_bytes)
    data = await request.read(SMALL_BYTES)
    in_lines = "ndjson" in request.http.headers.get("content-type", "")
    if len(data) <= SMALL_BYTES and not in_lines and is_one(data):
        return await _one(target, data)
    results: list[Json] = []
    batch = CaseBatch(request)
    async with request.gateway.batch_turns[request.path["plant"]]:
        data = without_mark(await request.body("batch_bytes", limits.batch_bytes, data))
        pieces = await _pieces(data, limits.item_bytes)
        item = None if in_lines and pieces else _lone_item(pieces, is_array(data))
        if item is None:
            for chunk in _chunks(pieces):
                results += map(batch.add, await _submit_chunk(target, chunk, len(results)))
    del data, pieces  # the wait may be long
    return await (_batch_reply(target, results, batch) if item is None else _one(target, item))


def _lone_item(pieces: list[Piece], in_array: bool) -> bytes | None:
    """None for a batch. An array that breaks in its first item is refused whole, as a malformed object is."""
    match pieces:
        case [] if not in_array:
            raise BadValue("the request holds no item")
        case [Piece(line, BadValue() as error)] if not in_array or error.code == "bad_json":
            raise BadValue(str(error), error.code, line + error.line - 1)
        case [Piece(line, bytes() as item)] if not in_array:
            return item
    return None


async def _pieces(data: bytes, item_bytes: int) -> list[Piece]:
    pieces: list[Piece] = []
    for piece in scan(data):
        if piece is None or len(pieces) % PIECES_PER_PAUSE == PIECES_PER_PAUSE - 1:
            await asyncio.sleep(0)
        if piece is not None:
            if len(pieces) == MAX_BATCH_ITEMS:
                raise Refusal("too_large", "limit_batch_items", f"a batch holds at most {MAX_BATCH_ITEMS:,} items")
            too_large = isinstance(piece.data, bytes) and len(piece.data) > item_bytes
            pieces.append(Piece(piece.line, over_limit("item_bytes", item_bytes)) if too_large else piece)
    return pieces


def _chunks(pieces: list[Piece]) -> Iterator[list[Piece]]:
    chunk = []
    size = 0
    for piece in pieces:
        chunk.append(piece)
        size += len(piece.data) if isinstance(piece.data, bytes) else 0
        if size >= CHUNK_BYTES or len(chunk) == CHUNK_ITEMS:
            yield chunk
            chunk = []
            size = 0
    if chunk:
        yield chunk


async def _submit_chunk(target: Target, chunk: list[Piece], first: int) -> list[Json]:
    key = target.headers.get("idempotency-key")
    new_id = target.request.caller.new_case_id
    items = [
        (new_id(), data, key and f"{key}#{n}") for n, (_, data) in enumerate(chunk, first) if isinstance(data, bytes)
    ]
    try:
        replies = value_of(await target.submit(items, 0, batch=True))
    except Refusal as refusal:
        replies = [{"error": refusal.problem}] * len(items)
    answers = iter(replies)
    results = []
    for line, data in chunk:
        result = next(answers) if isinstance(data, bytes) else {"error": bad_input(data).problem}
        if "case_id" not in result:
            result = {"error": result["error"] | {"line": line + result["error"].get("line", 1) - 1}}
        results.append(result)
    return results


async def _batch_reply(target: Target, results: list[Json], batch: CaseBatch) -> web.Response:
    cases = [result for result in results if "case_id" in result]
    if not cases:
        for result in results:
            if result["error"]["kind"] in _TRY_AGAIN:
                raise Refusal(**result["error"])
    if target.wait_s and (waiting := [case for case in cases if case["state"] not in FINAL]):
        with suppress(Refusal):  # they are accepted all the same
            latest = await batch.follow([case["case_id"] for case in waiting], target.wait_s)
            for case, news in zip(waiting, latest, strict=True):
                case.update(news)
    is_final = target.wait_s and all(case["state"] in FINAL for case in cases)
    shown = [result if "case_id" in result else {"error": with_status(result["error"])} for result in results]
    return json_reply({"results": shown}, 200 if is_final else 202)


async def _upload(target: Target) -> web.Response:
    request, limit = target.request, target.plant.limits.stream_bytes
    request.check_length("stream_bytes", limit)

    async def chunks() -> AsyncIterator[bytes]:
        while chunk := await request.piece():
            yield chunk

    folder = request.gateway.boot.folder.path / "streams" / request.path["plant"]
    case_id = request.caller.new_case_id()
    try:
        body = await saved_streams.save(chunks(), folder, case_id, limit, target.plant.scrubber)
    except ConnectionError:
        raise
    except OSError:
        raise store_down() from None
    reply = await _one(target, encode(body), case_id, bytes.fromhex(body["sha256"])[:16], body["bytes"])
    if reply.status != 503 and isinstance(reply.body, bytes) and case_id.encode() not in reply.body:
        await asyncio.to_thread(remove, folder / body["$stream"])  # refused, or a duplicate
    return reply
