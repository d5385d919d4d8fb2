"""The endpoint that takes signed webhooks. Until a signature holds, its replies are the same for every path."""

import hashlib
import re
from contextlib import nullcontext

from aiohttp import web
from standardwebhooks import Webhook

from recloser.actors.model.errors import Refusal
from recloser.actors.model.refusals import draining
from recloser.actors.model.values import Json, parse
from recloser.actors.plant import PlantConf, WebhookSpec

from ...webhooks.bodies import as_json_text
from ...webhooks.schemes import SCHEMES, Headers
from ...webhooks.senders import BAD_SIGNATURE_COST, sender_of
from ..backend import value_of
from ..routing import ApiRequest, endpoint, json_reply
from .intake import MAX_KEY_LENGTH, SMALL_BYTES, Target, kept_headers

_SLACKS_TLS_CHECK = re.compile(rb"(?:token=\w*&)?ssl_check=1(?:&token=\w*)?")
_DECOY_SECRET = "whsec_" + "A" * 32


@endpoint("POST", "/v1/plants/{plant}/webhooks/{webhook}", "public", takes="Delivery")
async def receive_webhook(request: ApiRequest) -> web.Response:
    """Take a delivery that GitHub, Stripe, Slack or a Standard Webhooks sender has signed."""
    gateway = request.gateway
    forwarded_for = request.http.headers.getall("x-forwarded-for", [""])[-1]
    sender = sender_of(request.http.remote or "", forwarded_for)
    gateway.senders.admit(sender)
    data = await _body(request, sender)
    headers = {name.lower(): value for name, value in request.http.headers.items()}
    plant = gateway.conf.plants.get(request.path["plant"])
    webhook = plant.webhooks.get(request.path["webhook"]) if plant else None
    if _is_signed(webhook, headers, data, gateway.boot.clock.wall()) and plant and webhook:
        return await _take(request, plant, webhook, headers, data)
    gateway.senders.charge(sender, BAD_SIGNATURE_COST - 1)
    if challenge := headers.get("webhook-challenge"):
        return _challenge_reply(request, webhook, challenge)
    if _SLACKS_TLS_CHECK.fullmatch(data):
        return web.Response()
    why = "the signature is missing, wrong or over five minutes old, or there is no such webhook"
    raise Refusal("unauthorized", "bad_signature", why)


async def _body(request: ApiRequest, sender: str) -> bytes:
    limit = request.gateway.conf.registry.limits.item_bytes
    request.check_encoding()
    request.check_length("item_bytes", limit)
    length = request.http.content_length
    is_small = length is not None and length <= SMALL_BYTES
    with nullcontext() if is_small else request.gateway.senders.reading_large_body(sender):
        return await request.body("item_bytes", limit)


def _is_signed(webhook: WebhookSpec | None, headers: Headers, data: bytes, now_s: float) -> bool:
    """Each scheme is tried, the others with a decoy, so that the time does not tell whether the webhook is there."""
    is_signed = False
    for name, scheme in SCHEMES.items():
        if webhook and webhook.scheme == name:
            is_signed = any(scheme.is_signed(secret, headers, data, now_s) for secret in webhook.secrets)
        else:
            scheme.is_signed(_DECOY_SECRET, headers, data, now_s)
    return is_signed


def _challenge_reply(request: ApiRequest, webhook: WebhookSpec | None, challenge: str) -> web.Response:
    """Standard Webhooks' test of an endpoint is not signed. A path with no such webhook answers under a made-up key."""
    made_up = request.gateway.access.decoy_key(f"{request.path['plant']}\0{request.path['webhook']}")
    signer = Webhook(webhook.secrets[0] if webhook and webhook.scheme == "standard" else made_up)
    answer = signer.endpoint_verification_response(_as_text(challenge))
    return web.Response(status=204, headers={"webhook-challenge-response": answer})


async def _take(
    request: ApiRequest, plant: PlantConf, webhook: WebhookSpec, headers: Headers, data: bytes
) -> web.Response:
    scheme = SCHEMES[webhook.scheme]
    text = as_json_text(data, headers.get("content-type", ""))
    body = parse(text, plant.limits.nesting)
    fields = body if isinstance(body, dict) else {}
    answer = scheme.handshake(headers, fields)
    if answer is not None:
        return json_reply(answer)
    if request.gateway.backend.closing:
        raise draining()
    key = scheme.delivery_id(headers, fields)
    if not (isinstance(key, str) and 0 < len(key) <= MAX_KEY_LENGTH):
        key = hashlib.sha256(data).hexdigest()
    senders = sum((other.route, other.scheme) == (webhook.route, webhook.scheme) for other in plant.webhooks.values())
    if senders > 1 and not scheme.has_one_issuer:
        key = f"{request.path['webhook']}:{key}"
    target = Target(request, plant, plant.routes[webhook.route], kept_headers(request, plant), 0)
    receipt = await _submit(target, text, _as_text(key))
    return web.Response() if scheme.wants_empty_reply else json_reply(receipt, 202)


async def _submit(target: Target, text: bytes, key: str) -> Json:
    """A sender is told nothing of the case's result."""
    try:
        case = value_of(await target.submit([(target.request.caller.new_case_id(), text, key)], 0, batch=False))
    except Refusal as refusal:
        if refusal.code != "key_conflict":  # an event's body may differ when it is sent again, as Stripe's does
            raise
        return {"case_id": refusal.problem["case_id"], "duplicate": True}
    return {"case_id": case["case_id"], "duplicate": case["duplicate"]}


def _as_text(header: str) -> str:
    return header.encode(errors="backslashreplace").decode()
