"""The OpenAPI document. Its paths come from the route table, and the parts that they share from `openapi.yaml`."""

import inspect
import re
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from aiohttp import web

from recloser.actors.model.values import Json
from recloser.actors.settings.documents import read_document

from ..routing import ENDPOINTS, ApiEndpoint, ApiRequest, endpoint, json_reply
from .application import endpoints_of

_NEEDS = {"public": "no token", "any": "any token", "admin": "the admin token", "node": "the nodes' own token"}


@endpoint("GET", "/openapi.json", "any")
async def get_openapi(request: ApiRequest) -> web.Response:
    """This document."""
    conf = request.gateway.conf
    intakes = [route.path for route in conf.routes.values() if route.path]
    return json_reply(document(intakes, endpoints_of(conf.application)))


def document(intakes: Iterable[str], added: Iterable[ApiEndpoint] = ()) -> Json:
    """`intakes` are the paths that the conf's routes declare, such as `orders`. `added` are its application's."""
    paths: dict[str, dict[str, Json]] = {}
    for known in (*ENDPOINTS, *added):
        names = {known.template: known.handler.__name__}
        if "{intake}" in known.template:
            names = {known.template.replace("{intake}", intake): f"submit_{intake}" for intake in intakes}
        for path, name in names.items():
            paths.setdefault(path, {}).setdefault(known.method.lower(), _operation(known, path, name))
    return _shared() | {"paths": dict(sorted(paths.items()))}


@cache
def _shared() -> Json:
    return read_document(Path(__file__).with_suffix(".yaml"), "openapi.yaml", {})


def _operation(known: ApiEndpoint, path: str, name: str) -> Json:
    summary, _, more = (inspect.getdoc(known.handler) or "").partition("\n\n")
    needs = _NEEDS.get(known.scope, f"a token with the scope `{known.scope}`")
    parameters = [*map(_in_path, re.findall(r"\{(\w+)\}", path)), *_in_query(known)]
    if known.takes in ("Items", "Signal"):
        parameters.append(_ref("parameters", "idempotency_key"))
    replies: dict[str, Json] = {"2XX": {"description": "Success."}}
    if known.gives:
        replies = {str(status): _reply(reply) for status, reply in known.gives.items()}
    operation = {
        "operationId": name,
        "summary": summary,
        "description": f"{more}\n\nNeeds {needs}.".strip(),
        "security": [] if known.scope == "public" else [{"token": []}],
        "parameters": parameters,
        "responses": replies | {"4XX": _ref("responses", "Problem"), "5XX": _ref("responses", "Problem")},
    }
    if known.method in ("POST", "PUT"):
        operation["requestBody"] = _ref("requestBodies", known.takes or "Order")
    return operation


def _in_query(known: ApiEndpoint) -> list[Json]:
    if isinstance(known.query, tuple):
        return [_ref("parameters", name) for name in known.query]
    return [{"name": name, "in": "query", "schema": schema} for name, schema in known.query.items()]


def _reply(name: str | Mapping[str, Json]) -> Json:
    """A shared reply's name, a media type, or a schema."""
    if not isinstance(name, str):
        return {"description": "Success.", "content": {"application/json": {"schema": name}}}
    return {"description": "Success.", "content": {name: {}}} if "/" in name else _ref("responses", name)


def _in_path(name: str) -> Json:
    return {"name": name, "in": "path", "required": True, "schema": {"type": "string", "minLength": 1}}


def _ref(kind: str, name: str) -> Json:
    return {"$ref": f"#/components/{kind}/{name}"}
