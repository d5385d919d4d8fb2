"""The endpoints that send a case a signal."""

from aiohttp import web

from recloser.actors.commands import Signal
from recloser.actors.model.cases import new_id
from recloser.actors.model.errors import Refusal

from ..items import without_mark
from ..routing import ApiRequest, endpoint, json_reply
from .cases import full_id
from .intake import MAX_KEY_LENGTH, bad_key

_RECEIPT = {202: "SignalReceipt"}


@endpoint(
    "POST",
    "/v1/plants/{plant}/cases/{case_id}/signals/{name}",
    "signal",
    query=("why",),
    takes="Signal",
    gives=_RECEIPT,
)
async def signal_case(request: ApiRequest) -> web.Response:
    """Send a case a signal. It is kept until the case waits for it. With no body, it is null.

    One that is sent with `why` is audited.
    """
    return await _send(request, case_id=await full_id(request))


@endpoint(
    "POST",
    "/v1/plants/{plant}/routes/{route}/signals/{name}",
    "signal",
    query=("key", "why"),
    takes="Signal",
    gives=_RECEIPT,
)
async def signal_by_key(request: ApiRequest) -> web.Response:
    """The same, for the route's case that has this intake key."""
    key = request.http.query.get("key")
    if not key:
        raise Refusal("malformed", "bad_query", "name the case by its intake key, as `?key=...`")
    return await _send(request, route=request.path["route"], intake_key=key)


async def _send(request: ApiRequest, **case: str) -> web.Response:
    gateway = request.gateway
    plant_id = request.path["plant"]
    plant = gateway.conf.plants.get(plant_id)
    key = request.http.headers.get("idempotency-key", new_id())  # with a key, the gateway can safely ask again
    if not 0 < len(key) <= MAX_KEY_LENGTH:
        raise bad_key()
    limits = plant.limits if plant else gateway.conf.registry.limits
    data = without_mark(await request.body("signal_bytes", limits.signal_bytes))
    key = key.encode(errors="backslashreplace").decode()
    name = request.path["name"]
    receipt = await gateway.backend.value(plant_id, Signal(name, data.strip() or b"null", key, **case))
    why = request.http.query.get("why")
    if why and not receipt["duplicate"]:
        await request.audit(f"cases signal {name}", receipt["case_id"], {"why": why})
    return json_reply(receipt, 202)
