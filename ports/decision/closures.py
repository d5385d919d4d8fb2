"""Closures: what became of a card, kept as a learning fact."""

from collections.abc import Mapping

from recloser import Exchange, Outcome, completed
from recloser.ports.decision import history, replies
from recloser.ports.decision.shapes import NAME, Json, Shape, record
from recloser.ports.decision.verdicts import withhold

_CLOSURE = Shape(
    record(
        {
            "closure_id": NAME,
            "fact_schema_version": {"type": ["string", "integer"], "minLength": 1, "maxLength": 40},
            "finding_id": NAME,
            "outcome": {"type": "string", "pattern": "^[A-Za-z][A-Za-z0-9_ -]{0,63}$"},
        },
        note={"type": ["string", "null"], "maxLength": 2000},
    )
)


def validate(body: Json, headers: Mapping[str, str]) -> Json:
    _CLOSURE.check(body)
    version = body["fact_schema_version"]
    text = version if isinstance(version, str) else str(int(version))
    return body | {"fact_schema_version": text, "outcome": body["outcome"].strip().lower()}


def learn(exchange: Exchange) -> Outcome:
    """Closes the finding's record, and makes the fact the body."""
    closure, known = exchange.body, history.as_seen_by(exchange.vars["record"], exchange.case["id"])
    card = known["card"] or {"assets": []}
    fact = {key: closure.get(key) for key in ("closure_id", "fact_schema_version", "finding_id", "outcome", "note")}
    fact |= {key: card.get(key) for key in ("card_id", "category", "assets", "action", "owner")}
    closed = known | {"closed_by": known["closed_by"] or closure["closure_id"]}
    summary = f"{fact['card_id'] or 'A finding with no card'} is closed: {fact['outcome']}"
    return completed(exchange.with_body(fact).with_vars(record=closed, summary=summary))


def confirm(exchange: Exchange) -> Outcome:
    if replies.is_stored(exchange.vars["receipt"]):
        return completed(exchange)
    return withhold(exchange, "memory_down", "The finding is closed, but memory has not stored the fact.", "memory")
