"""The API's route table, and what a handler is given."""

import math
import re
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from aiohttp import web
from attrs import define, frozen

from recloser.actors.envelopes import Refusal
from recloser.actors.values import BadValue, Json, encode, over_limit, parse
from recloser.supervision.gateway.access import Caller, Scope

if TYPE_CHECKING:
    from recloser.supervision.gateway.actor import Gateway

MAX_WAIT_S = 3600
_ORDER_BYTES = 64 << 10
_PATTERNS = {"intake": "[a-z][a-z0-9_-]*"}


@define
class Visit:
    """One request, from a caller who is allowed to make it."""

    gateway: "Gateway"
    request: web.BaseRequest
    caller: Caller
    path: dict[str, str]

    def number(self, name: str, default: float, most: float) -> float:
        if (text := self.request.query.get(name)) is None:
            return default
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not 0 <= value <= most:
            raise Refusal(400, "bad_query", f"`{name}` must be a number from 0 to {most:g}")
        return value

    @property
    def wait_s(self) -> float:
        return self.number("wait", 0, MAX_WAIT_S)

    @property
    def plants(self) -> list[str] | None:
        """The plants that a list is about: those asked for with `plant`, within those that the caller may see."""
        asked, allowed = self.request.query.getall("plant", None), self.caller.plants
        if allowed is None:
            return asked
        return sorted(allowed if asked is None else allowed.intersection(asked))

    async def body(self, limit_name: str, limit: int) -> bytes:
        request = self.request
        if (request.content_length or 0) > limit:
            raise over_limit(limit_name, limit)
        pieces, size = [], 0
        while piece := await request.content.readany():
            pieces.append(piece)
            if (size := size + len(piece)) > limit:
                raise over_limit(limit_name, limit)
        return b"".join(pieces)

    async def order(self) -> dict[str, Json]:
        """The JSON object of an operator's request. It may be left out."""
        value = parse(await self.body("item_bytes", _ORDER_BYTES) or b"{}", 8)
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


Handler = Callable[[Visit], Awaitable[web.StreamResponse]]


@frozen
class Endpoint:
    method: str
    template: str
    scope: Scope
    handler: Handler
    pattern: re.Pattern[str]


ENDPOINTS: list[Endpoint] = []


def endpoint(method: str, template: str, scope: Scope) -> Callable[[Handler], Handler]:
    """Adds a handler to the table. Its docstring describes it. `{plant}` in the path is checked against the token."""

    def register(handler: Handler) -> Handler:
        pattern = re.sub(r"\{(\w+)\}", lambda name: f"(?P<{name[1]}>{_PATTERNS.get(name[1], '[^/]+')})", template)
        ENDPOINTS.append(Endpoint(method, template, scope, handler, re.compile(pattern)))
        ENDPOINTS.sort(key=lambda known: "{intake}" in known.template)  # it would match other paths' last word
        return handler

    return register


def respond(status: int, body: bytes) -> web.Response:
    if status < 400:
        return web.Response(status=status, body=body, content_type="application/json")
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "5"}, 503: {"Retry-After": "1"}}.get(status)
    return web.Response(status=status, body=body, content_type="application/problem+json", headers=headers)


def json_reply(value: Json, status: int = 200) -> web.Response:
    return respond(status, encode(value))
