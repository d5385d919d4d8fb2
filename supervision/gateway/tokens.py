"""The endpoints that make, list and revoke tokens."""

from typing import Literal

from aiohttp import web
from attrs import field, frozen

from recloser.actors.envelopes import Refusal
from recloser.actors.mistakes import ConfError, unknown
from recloser.actors.policy import DAY_MS, between
from recloser.actors.settings import structure
from recloser.supervision.gateway.routing import Visit, endpoint, json_reply

EVERY_PLANT = "*"
_NAME_LENGTH = 100


@frozen
class TokenOrder:
    plants: frozenset[str]
    scopes: frozenset[Literal["submit", "read", "operate"]]
    name: str | None = None
    expires_in_ms: int | None = field(default=None, validator=between(1, 36_500 * DAY_MS))
    user: str | None = None
    why: str | None = None


@endpoint("POST", "/v1/tokens", "admin", takes="TokenOrder", gives={201: "Token"})
async def create_token(visit: Visit) -> web.Response:
    """Make a token for some plants, or for `*`. This reply is the only one that holds it."""
    order, conf = await visit.order(), visit.gateway.conf
    try:
        wanted = structure(order, TokenOrder, ("the request",))
    except ConfError as error:
        raise Refusal(400, "invalid", str(error)) from None
    if not wanted.plants or not wanted.scopes:
        raise Refusal(400, "invalid", "a token needs at least one plant and one scope")
    for plant_id in sorted(wanted.plants - {EVERY_PLANT, *conf.plants}):
        raise Refusal(404, "unknown_plant", unknown("plant", plant_id[:80], conf.plants))
    plants = None if EVERY_PLANT in wanted.plants else wanted.plants
    name = wanted.name and conf.scrubber.text(wanted.name)[:_NAME_LENGTH]
    made = await visit.gateway.access.create(name, plants, wanted.scopes, wanted.expires_in_ms)
    await visit.audit("tokens create", made["id"], order)
    return json_reply(made, 201)


@endpoint("GET", "/v1/tokens", "admin", gives={200: "Tokens"})
async def list_tokens(visit: Visit) -> web.Response:
    """Every token but the admin's, newest first."""
    return json_reply(visit.gateway.access.listed())


@endpoint("POST", "/v1/tokens/{token_id}/revoke", "admin", gives={200: "Token"})
async def revoke_token(visit: Visit) -> web.Response:
    """Refuse this token from now on."""
    order = await visit.order()
    token = await visit.gateway.access.revoke(visit.path["token_id"])
    await visit.audit("tokens revoke", token["id"], order, token.pop("before"))
    return json_reply(token)
