"""Shift sweeps: when they fall due, and which watch rules the plant's readings break."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta, tzinfo

from recloser import Exchange, Outcome, completed

from . import freshness, times
from .plans import DEFAULT_HOLD
from .predicates import is_met
from .shapes import NAME, Json, Shape, fingerprint, record

SCHEDULED_KIND = "shift_start"

_REQUEST = Shape(record({"shift_id": NAME, "sweep_kind": NAME}))


def validate(body: Json, headers: Mapping[str, str]) -> Json:
    _REQUEST.check(body)
    return body


def next_shift(plant: Mapping[str, Json], after: datetime) -> tuple[datetime, Json] | None:
    if not (plant.get("shifts") and plant.get("watch_rules")):
        return None
    zone = times.zone_of(plant["time_zone"])
    days = [after.astimezone(zone).date() + timedelta(days=ahead) for ahead in range(3)]
    starts = (
        (datetime.combine(day, times.time_of_day(start), zone).astimezone(UTC), f"{day}-{name}")
        for day in days
        for name, start in plant["shifts"].items()
    )
    due, shift_id = min(start for start in starts if start[0] > after)
    return due, {"shift_id": shift_id, "sweep_kind": SCHEDULED_KIND}


def discover(exchange: Exchange) -> Outcome:
    """Puts in `vars.discoveries` a finding for each rule that its newest reading breaks."""
    rules = exchange.plant.get("watch_rules") or []
    zone = times.zone_of(exchange.plant.get("time_zone"))
    state = freshness.usable_state(exchange)
    if state is None and rules:
        return freshness.withhold_for_state(exchange)
    readings = sorted(state["readings"] if state else (), key=lambda one: times.window(one["window"], zone).end)
    newest = {(reading["asset"], reading["metric"]): reading for reading in readings}
    found, unread = [], []
    for rule in rules:
        if (reading := newest.get((str(rule["asset"]), rule["metric"]))) is None:
            unread.append(rule["id"])
        elif not is_met(_limit(rule), reading["value"]):
            found.append(_discovery(exchange, rule, reading, zone))
    summary = f"{len(found)} of {len(rules)} watch rule(s) hit"
    if unread:
        summary += f"; {len(unread)} had no reading"
        exchange = exchange.with_marks("readings_missing")
    return completed(exchange.with_vars(state=None, discoveries=found, unread=unread, summary=summary))


def _limit(rule: Json) -> Json:
    comparator, side = ("gte", "below") if rule.get("above") is None else ("lte", "above")
    return {"metric": rule["metric"], "comparator": comparator, "threshold": float(rule[side])}


def _discovery(exchange: Exchange, rule: Json, reading: Json, zone: tzinfo) -> Json:
    """A rule has one finding a month, and each later reading is a version of it. So a standing fault has one card."""
    plant, limit, asset = exchange.plant, _limit(rule), reading["asset"]
    window = times.window(reading["window"], zone)
    entry = exchange.vars["playbook"]["entries"].get(rule["category"])
    finding_id = f"watch-{rule['id']}-{window.start.astimezone(zone):%Y-%m}"
    return {
        "schema_version": "1.1.0",
        "finding_id": finding_id,
        "finding_version": max(1, int(window.end.timestamp())),
        "discovered_by": str(rule["id"]),
        "org_id": str(plant.get("org_id") or plant["id"]),
        "plant_id": plant["id"],
        "category": rule["category"],
        "waste_category": entry["waste_category"] if entry else 1,  # with no entry it abstains, and this is never read
        "assets": [asset],
        "evidence": {
            "metric": rule["metric"],
            "baseline_value": limit["threshold"],
            "actual_value": reading["value"],
            "window": reading["window"],
        },
        "confidence": 1,
        "estimated_monthly_kwh": 0,
        "estimated_monthly_inr": 0,
        "urgency": rule.get("urgency", "medium"),
        "engine": "recloser.sweep",
        "engine_version": "1",
        "rule_or_model_ref": f"watch_rule:{rule['id']}",
        "ops_clearance": {
            "measurement_boundary": asset,
            "related_tag_ids": [f"{asset}/{rule['metric']}"],
            "clearance_predicate": limit,
            "expected_post_fix_signal": "The watch rule no longer hits.",
            "stabilize_window": DEFAULT_HOLD,
            "reopen_if_regresses": {"enabled": False},
        },
        "dedupe_key": f"sha256:{fingerprint([plant['id'], finding_id])}",
    }
