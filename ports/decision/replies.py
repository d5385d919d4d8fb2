"""Ports' replies, checked. Any port may be someone's service, so each function gives None for a reply that is unfit."""

from recloser.ports.decision import plans, predicates, times
from recloser.ports.decision.predicates import PREDICATE
from recloser.ports.decision.shapes import (
    AMOUNT,
    FLAG,
    NAME,
    NUMBER,
    SHARE,
    TEXT,
    Json,
    Shape,
    list_of,
    one_of,
    pair_of,
    record,
)

MOST_ITEMS = 10
VERIFY_METHOD = one_of("option_a", "option_b", "option_c", "option_d")
IMPACT = {"inr_monthly": AMOUNT, "kwh_monthly": AMOUNT, "tco2e_monthly": AMOUNT, "confidence_interval": pair_of(AMOUNT)}
_TEXT_OR_NULL = {"type": ["string", "null"]}
FACT = record({"closure_id": NAME, "outcome": NAME}, action=_TEXT_OR_NULL, category=_TEXT_OR_NULL, assets=list_of(NAME))

_READING = record({"asset": NAME, "metric": NAME, "value": NUMBER, "window": TEXT})
_STATE = Shape(
    record({"assets": list_of(NAME), "roles": list_of(NAME), "readings": list_of(_READING)}, as_of=_TEXT_OR_NULL)
)
_FACTS = Shape(record({"facts": list_of(FACT)}))
_ADVICE = Shape(record({"advice": list_of(record({"id": NAME, "text": TEXT}))}))
_DETAIL = record({}, name=NAME, location=NAME, monthly_kwh=AMOUNT, movable_kw=AMOUNT)
_DETAILS = Shape(record({"details": {"type": "object", "additionalProperties": _DETAIL}}))
_CONDITION = Shape(record({"holds": FLAG}, detail=TEXT))
_SIMULATION = Shape(record({"in_envelope": FLAG}, achievable_share=SHARE))
_MISSING = Shape(record({"missing": NAME}))
_PRICE = Shape(record({"reference": NAME, **IMPACT}, tariff=NAME, basis=NAME))
_PLAN = Shape(
    record(
        {
            "method": VERIFY_METHOD,
            "measurement_boundary": NAME,
            "predicate": PREDICATE,
            "stabilize_window": NAME,
            "verification_window": NAME,
        }
    )
)


def state(reply: Json) -> Json:
    if not _STATE.fits(reply):
        return None
    try:
        for reading in reply["readings"]:
            times.window(reading["window"])
        if reply.get("as_of") is not None:
            times.instant(reply["as_of"])
    except ValueError:
        return None
    return {key: reply.get(key) for key in ("as_of", "assets", "roles", "readings")}


def facts(reply: Json) -> Json:
    return reply["facts"][:MOST_ITEMS] if _FACTS.fits(reply) else None


def is_stored(reply: Json) -> bool:
    return isinstance(reply, dict) and reply.get("stored") is True


def advice(reply: Json) -> Json:
    return reply["advice"][:MOST_ITEMS] if _ADVICE.fits(reply) else None


def details(reply: Json, assets: list[str]) -> Json:
    return (
        {name: reply["details"][name] for name in assets if reply["details"].get(name)}
        if _DETAILS.fits(reply)
        else None
    )


def condition(reply: Json) -> Json:
    return reply if _CONDITION.fits(reply) else None


def simulation(reply: Json) -> Json:
    return reply if _SIMULATION.fits(reply) and (not reply["in_envelope"] or "achievable_share" in reply) else None


def price(reply: Json) -> Json:
    if _MISSING.fits(reply):
        return {"missing": reply["missing"]}
    if not _PRICE.fits(reply):
        return None
    low, high = reply["confidence_interval"]
    known = {key: reply[key] for key in ("reference", "tariff", "basis", *IMPACT) if key in reply}
    return known if low <= reply["inr_monthly"] <= high else None


def plan(reply: Json, finding: Json) -> Json:
    if not _PLAN.fits(reply) or not (predicate := predicates.resolved(reply["predicate"], finding["evidence"])):
        return None
    try:
        times.duration(reply["stabilize_window"])
        (times.window if "/" in reply["verification_window"] else times.duration)(reply["verification_window"])
    except ValueError:
        return None
    found = reply | {"predicate": predicate}
    return found if plans.narrows(found, finding) else None
