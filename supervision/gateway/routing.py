"""The API's route table, and what a handler is given."""

import math
import re
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from http import HTTPStatus
from typing import TYPE_CHECKING
from urllib.parse import unquote

import orjson
from aiohttp import web
from attrs import define, frozen

from recloser.actors.commands import ReplyKind
from recloser.actors.model.errors import Refusal
from recloser.actors.model.values import BadValue, Json, encode, over_limit, parse
from recloser.actors.settings.conf_errors import unknown

from .access import Caller, TokenScope
from .path_patterns import pattern_of
from .problems import STATUSES, with_status

if TYPE_CHECKING:
    from .actor import Gateway
    from .connections import Connection

MAX_WAIT_S = 3600
_ORDER_BYTES = 64 << 10


@define
class ApiRequest:
    """One request, from a caller who is allowed to make it."""

    gateway: "Gateway"
    connection: "Connection"
    http: web.BaseRequest
    caller: Caller
    path: dict[str, str]
    _invited: bool = False

    def number(self, name: str, default: float, most: float) -> float:
        if (text := self.http.query.get(name)) is None:
            return default
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not 0 <= value <= most:
            raise Refusal("malformed", "bad_query", f"`{name}` must be a number from 0 to {most:g}")
        return value

    def check_query(self, known: Collection[str]) -> None:
        """A misspelt filter would otherwise list everything."""
        query = self.http.query
        for name in query:
            if name not in known:
                raise Refusal("malformed", "bad_query", unknown("parameter", name[:80], known))
            if name != "plant" and len(query.getall(name)) > 1:
                raise Refusal("malformed", "bad_query", f"`{name}` is given more than once")

    @property
    def wait_s(self) -> float:
        return self.number("wait", 0, MAX_WAIT_S)

    @property
    def plants(self) -> list[str] | None:
        """The plants that a list is about: those asked for with `plant`, within those that the caller may see."""
        asked = self.http.query.getall("plant", None)
        allowed = self.caller.plants
        if allowed is None:
            return asked
        return sorted(allowed if asked is None else allowed.intersection(asked))

    async def piece(self) -> bytes:
        """The next part of the request's body, or nothing at its end."""
        request = self.http
        if request.content.is_eof():
            return request.content.read_nowait()
        if not self._invited and request.headers.get("expect", "").lower() == "100-continue":
            self._invited = True
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            request.writer.output_size = 0
        self.connection.awaited = request.content
        try:
            return await request.content.readany()
        finally:
            self.connection.awaited = None

    async def read(self, most: int, head: bytes = b"") -> bytes:
        """`head` and the rest of the body, or as much as shows that they are longer than `most`."""
        content = self.http.content
        pieces = [head]
        size = len(head)
        while size <= most and not content.is_eof():
            piece = await self.piece()
            pieces.append(piece)
            size += len(piece)
        return b"".join(pieces) + content.read_nowait()

    def check_encoding(self) -> None:
        if self.http.headers.get("content-encoding", "identity") != "identity":
            raise Refusal("unsupported", "compressed_body", "send the body as it is, with no Content-Encoding")

    def check_length(self, limit_name: str, limit: int) -> None:
        """Refuses a body by its declared length, before any of it is asked for."""
        if (self.http.content_length or 0) > limit:
            raise over_limit(limit_name, limit)

    async def body(self, limit_name: str, limit: int, head: bytes = b"") -> bytes:
        self.check_length(limit_name, limit)
        if len(data := await self.read(limit, head)) > limit:
            raise over_limit(limit_name, limit)
        return data

    async def order(self) -> dict[str, Json]:
        """The JSON object of an operator's request. It may be left out."""
        if len(data := await self.read(_ORDER_BYTES)) > _ORDER_BYTES:
            raise Refusal("too_large", "limit_order_bytes", f"this request's body holds at most {_ORDER_BYTES:,} bytes")
        value = parse(data or b"{}", 8)
        if not isinstance(value, dict):
            raise BadValue("expected a JSON object")
        return value

    async def audit(self, action: str, target: str, order: dict[str, Json], before: Json = None) -> None:
        user, why = (
            self.gateway.conf.scrubber.text(str(order[key]))[:500] if order.get(key) else None
            for key in ("user", "why")
        )
        about = {"plant_id": self.path.get("plant"), "target": target, "before": before}
        await self.gateway.control.audit(who=self.caller.name, user=user, action=action, why=why, **about)


Handler = Callable[[ApiRequest], Awaitable[web.StreamResponse]]


@frozen
class ApiEndpoint:
    method: str
    template: str
    scope: TokenScope
    handler: Handler
    pattern: re.Pattern[str]
    query: tuple[str, ...] | Mapping[str, Json]
    """Names of the shared parameters, or else each parameter's schema."""
    takes: str | None
    gives: Mapping[int, str | Mapping[str, Json]] | None


ENDPOINTS: list[ApiEndpoint] = []
_BY_SHAPE: dict[tuple[str, int], list[ApiEndpoint]] = {}
"""By method, and by how many slashes the path has."""


def endpoint(
    method: str,
    template: str,
    scope: TokenScope,
    *,
    query: tuple[str, ...] = (),
    takes: str | None = None,
    gives: Mapping[int, str] | None = None,
) -> Callable[[Handler], Handler]:
    """Adds a handler to the table. `{plant}` in the path is checked against the token.

    The OpenAPI document takes its docstring, and the parameters and schemas of `openapi.yaml` that the keywords name.
    """

    def register(handler: Handler) -> Handler:
        added = ApiEndpoint(method, template, scope, handler, pattern_of(template), query, takes, gives)
        ENDPOINTS.append(added)
        alike = _BY_SHAPE.setdefault((method, template.count("/")), [])
        alike.append(added)
        alike.sort(key=lambda known: "{intake}" in known.template)  # it would match other paths' last word
        return handler

    return register


def find(method: str, path: str, added: Sequence[ApiEndpoint] = ()) -> tuple[ApiEndpoint | None, dict[str, str]]:
    """The endpoint, and the values in its path. `added` are the application's."""
    method = "GET" if method == "HEAD" else method
    for known in (*added, *_BY_SHAPE.get((method, path.count("/")), ())):
        if known.method == method and (match := known.pattern.fullmatch(path)):
            values = match.groupdict()
            return known, {name: unquote(value) for name, value in values.items()} if "%" in path else values
    return None, {}


def no_endpoint(path: str, added: Sequence[ApiEndpoint]) -> Refusal:
    if methods := sorted({known.method for known in (*ENDPOINTS, *added) if known.pattern.fullmatch(path)}):
        return Refusal("wrong_method", "method_not_allowed", f"this path takes {' or '.join(methods)}", allow=methods)
    return Refusal("not_found", "not_found", "there is no such path; /openapi.json lists them")


def respond(kind: ReplyKind, body: bytes) -> web.Response:
    status = STATUSES[kind]
    if status >= 400:
        return problem_reply(orjson.loads(body))
    return web.Response(status=status, body=body, content_type="application/json")


def problem_reply(problem: Mapping[str, Json]) -> web.Response:
    """RFC 9457. With no `type`, the title is the status's own phrase, and `code` tells problems apart."""
    problem = with_status(problem)
    status = problem["status"]
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "5"}, 503: {"Retry-After": "1"}}.get(status)
    detail = problem["detail"].encode(errors="replace").decode()
    body = encode({"title": HTTPStatus(status).phrase, **problem, "detail": detail})
    reply = web.Response(status=status, body=body, content_type="application/problem+json", headers=headers)
    if "allow" in problem:
        reply.headers["Allow"] = ", ".join(problem["allow"])
    return reply


def json_reply(value: Json, status: int = 200) -> web.Response:
    return web.Response(status=status, body=encode(value), content_type="application/json")
