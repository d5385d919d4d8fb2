"""The endpoints that make, list and revoke tokens."""

from typing import Literal

from aiohttp import web
from attrs import field, frozen

from recloser.actors.model.errors import Refusal
from recloser.actors.model.policy import DAY_MS, between
from recloser.actors.settings.conf_errors import ConfError, unknown
from recloser.actors.settings.typed import structure

from ..routing import ApiRequest, endpoint, json_reply

EVERY_PLANT = "*"
_NAME_LENGTH = 100


@frozen
class TokenOrder:
    plants: frozenset[str]
    scopes: frozenset[Literal["submit", "signal", "read", "operate"]]
    name: str | None = None
    expires_in_ms: int | None = field(default=None, validator=between(1, 36_500 * DAY_MS))
    user: str | None = None
    why: str | None = None


@endpoint("POST", "/v1/tokens", "admin", takes="TokenOrder", gives={201: "Token"})
async def create_token(request: ApiRequest) -> web.Response:
    """Make a token for some plants, or for `*`. This reply is the only one that holds it."""
    order = await request.order()
    conf = request.gateway.conf
    try:
        wanted = structure(order, TokenOrder, ("the request",))
    except ConfError as error:
        raise Refusal("malformed", "invalid", str(error)) from None
    if not wanted.plants or not wanted.scopes:
        raise Refusal("malformed", "invalid", "a token needs at least one plant and one scope")
    if missing := wanted.plants - {EVERY_PLANT, *conf.plants}:
        raise Refusal("not_found", "unknown_plant", unknown("plant", min(missing)[:80], conf.plants))
    plants = None if EVERY_PLANT in wanted.plants else wanted.plants
    name = wanted.name and conf.scrubber.text(wanted.name)[:_NAME_LENGTH]
    made = await request.gateway.access.create(name, plants, wanted.scopes, wanted.expires_in_ms)
    await request.audit("tokens create", made["id"], order)
    return json_reply(made, 201)


@endpoint("GET", "/v1/tokens", "admin", gives={200: "Tokens"})
async def list_tokens(request: ApiRequest) -> web.Response:
    """Every token but the admin's, newest first."""
    request.gateway.backend.require_owners([])
    return json_reply(request.gateway.access.listed())


@endpoint("POST", "/v1/tokens/{token_id}/revoke", "admin", gives={200: "Token"})
async def revoke_token(request: ApiRequest) -> web.Response:
    """Refuse this token from now on."""
    order = await request.order()
    token = await request.gateway.access.revoke(request.path["token_id"])
    await request.audit("tokens revoke", token["id"], order, token.pop("before"))
    return json_reply(token)
