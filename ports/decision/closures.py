"""Closures: what became of a card, kept as a learning fact."""

from collections.abc import Mapping

from recloser import Exchange, Invalid, Outcome, completed

from . import envelopes, history, replies, wording, workflow_events
from .shapes import NAME, Json, Shape, record
from .verdicts import withhold

_CLOSURE = Shape(
    record(
        {
            "closure_id": NAME,
            "fact_schema_version": {"type": ["string", "integer"], "minLength": 1, "maxLength": 40},
            "outcome": {"type": "string", "pattern": "^[A-Za-z][A-Za-z0-9_ -]{0,63}$"},
        },
        finding_id=NAME,
        card_id=NAME,
        note={"type": ["string", "null"], "maxLength": 2000},
        workflow_version={"type": "integer"},
    )
)


def validate(body: Json, headers: Mapping[str, str]) -> Json:
    body = envelopes.opened(body, "workflow_event")
    if workflow_events.is_event(body):
        return workflow_events.as_closure(body)
    _CLOSURE.check(body)
    if "finding_id" not in body and "card_id" not in body:
        raise Invalid("finding_id", "missing; a closure names a `finding_id` or a `card_id`")
    version = body["fact_schema_version"]
    text = version if isinstance(version, str) else str(int(version))
    return body | {"fact_schema_version": text, "outcome": body["outcome"].strip().lower()}


def follow_book(exchange: Exchange) -> Outcome:
    """Makes the fact the body, unless the card book refused the closure."""
    booked = exchange.vars["booked"]
    if not booked["card"]:
        return withhold(exchange, "unknown_card", f"There is no card {wording.label(exchange.body['card_id'])}.")
    if "reason" in booked:
        return withhold(exchange, booked["reason"], booked["detail"])
    return completed(_with_fact(exchange, booked["card"]))


def learn(exchange: Exchange) -> Outcome:
    """For a finding that the card book does not hold: notes the outcome in its record, and makes the fact the body."""
    closure = exchange.body
    known = history.as_seen_by(exchange.vars["record"], exchange.case["id"])
    stays_open = closure["outcome"] in ("accepted", "reopened")
    after = known | {"closed_by": None if stays_open else known["closed_by"] or closure["closure_id"]}
    if known["card"]:
        after["card"] = known["card"] | {"accepted": closure["outcome"] == "accepted"}
    return completed(_with_fact(exchange, known["card"] or {"assets": []}).with_vars(record=after))


def _with_fact(exchange: Exchange, card: Json) -> Exchange:
    closure = exchange.body
    fact = {key: closure.get(key) for key in ("closure_id", "fact_schema_version", "outcome", "note")}
    fact |= {key: card.get(key) for key in ("card_id", "category", "assets", "action", "owner")}
    fact["finding_id"] = closure.get("finding_id") or card["finding_id"]
    return exchange.with_body(fact).with_vars(
        summary=f"{fact['card_id'] or 'A finding with no card'}: {fact['outcome']}"
    )


def confirm(exchange: Exchange) -> Outcome:
    if replies.if_fit(replies.stored, exchange.vars["receipt"]):
        return completed(exchange)
    return withhold(exchange, "memory_down", "The closure is recorded, but memory has not stored the fact.", "memory")
