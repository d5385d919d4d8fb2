"""The Prescription card, schema 1.0.0, written from what a case has gathered."""

import re
from collections.abc import Mapping, Sequence
from datetime import tzinfo
from urllib.parse import quote

from . import drafts, times, wording
from .finding import DEDUPE_KEY, WASTE_CATEGORY
from .replies import IMPACT, VERIFY_METHOD
from .shapes import NAME, TEXT, Json, Shape, fingerprint, list_of, record

CARD_ID = re.compile(r"rx-[0-9a-f]{24}")
MOST_TAGS = 20
MOST_SPARED = 12
NO_IMPACT = {"inr_monthly": 0, "kwh_monthly": 0, "tco2e_monthly": 0, "confidence_interval": [0, 0]}

_PRIORITY = {"high": 2, "medium": 3, "low": 4}
_WHEN = {
    "now": "Start in this shift",
    "next_shift": "Start in the next shift",
    "this_week": "Within a week",
    "next_shutdown": "At the next planned shutdown",
}
_CAVEATS = {
    "one_family": "a second, independent draft",
    "condition_untested": "a test that the fault is still there",
    "memory_unknown": "the outcomes of earlier cards",
    "no_oe_advisory": "the guidance library",
    "stale": "up-to-date plant records",
    "state_unknown": "the plant's records",
    "no_zoom": "equipment details",
    "no_simulation": "a simulation",
    "no_verify_builder": "a review of the verification plan",
}
_WORDS = {"type": "string", "minLength": 1}
_PLAN = record({"method": VERIFY_METHOD, "baseline_id": _WORDS, "verification_window": NAME}, measurement_boundary=NAME)
CARD = Shape(
    record(
        dict.fromkeys(("id", "org_id", "plant_id", "what", "why", "who", "effort", "when"), _WORDS)
        | {"waste_category": WASTE_CATEGORY, "mv_plan": _PLAN, "dedupe_key": DEDUPE_KEY}
        | {"finding_refs": list_of(NAME, 1), "evidence_refs": list_of(TEXT, 1), "impact": record(IMPACT)}
    )
)


def write(finding: Json, facts: Mapping[str, Json], plant: Mapping[str, Json], marks: Sequence[str]) -> Json:
    """`facts` holds the case's `entry`, `draft`, `action`, `price`, `plan` and what its advisory ports said."""
    draft, action, plan, price = facts["draft"], facts["action"], facts["plan"], facts["price"]
    identity = fingerprint([finding["plant_id"], finding["finding_id"], finding["finding_version"]])
    place = wording.listed([_asset(name, facts["details"]) for name in dict.fromkeys(finding["assets"])])
    baseline_id = finding["evidence"].get("baseline_id") or f"evidence-of-{finding['finding_id']}"
    return {
        "schema_version": "1.0.0",
        "id": f"rx-{identity[:24]}",
        "org_id": finding["org_id"],
        "plant_id": finding["plant_id"],
        "status": "open",
        "priority": _PRIORITY[finding["urgency"]] - (finding["urgency"] == "high" and finding["confidence"] >= 0.9),
        "what": _what(finding, facts, place, marks),
        "why": _why(finding, facts, place, times.zone_of(plant.get("time_zone")), marks),
        "who": draft["owner"],
        "effort": action["effort"],
        "when": _WHEN[draft["timing"]],
        "template_id": f"{finding['category']}.{action['id']}",
        "impact": {key: (price or NO_IMPACT)[key] for key in IMPACT},
        "waste_category": int(finding["waste_category"]),
        "finding_refs": [finding["finding_id"]],
        "evidence_refs": _references(finding, facts, baseline_id),
        "mv_plan": {"baseline_id": baseline_id}
        | {key: plan[key] for key in ("method", "measurement_boundary", "verification_window")},
        "provenance": _provenance(finding, facts, plant["ports"]),
        "first_recommended_at": facts["at"],
        "dedupe_key": f"sha256:{identity}",
    }


def with_sum(card: Json, steps: Sequence[str]) -> Json:
    """The schema has no field for the sum, so it ends the card's `why`."""
    return card | {"why": f"{card['why']} The sum: {'. '.join(steps)}."} if steps else card


def headline(card: Json, title: str) -> str:
    inr = card["impact"]["inr_monthly"]
    return f"INR {inr:,.0f} a month: {title}" if inr else title


def proposal_of(card: Json, finding: Json) -> str:
    """A hash of what the card asks and promises. Wording, timing and citations may change without changing it."""
    asked = [card["template_id"], card["who"], card["priority"], sorted(set(finding["assets"]))]
    amounts = [float(card["impact"][key]) for key in ("inr_monthly", "kwh_monthly")]
    return fingerprint([asked, float(finding["evidence"]["baseline_value"]), amounts])[:32]


def _asset(name: str, details: Json) -> str:
    known = details.get(name, {})
    notes = [name] if "name" in known else []
    if "location" in known:
        notes.append(known["location"])
    called = wording.label(known.get("name", name))
    return f"{called} ({', '.join(map(wording.label, notes))})" if notes else called


def _what(finding: Json, facts: Mapping[str, Json], place: str, marks: Sequence[str]) -> str:
    action = facts["action"]
    evidence = finding["evidence"]
    predicate = facts["plan"]["predicate"]
    target = (facts["price"] or {}).get("target")
    aim = wording.quantity(evidence["baseline_value"] if target is None else target, evidence["metric"])
    sentences = [f"{action['title']}.", action["steps"].replace("{target}", aim).replace("{assets}", place)]
    if action.get("stops", True) and facts["never_stop"]:
        sentences.append(f"Never stop {wording.listed(list(map(wording.label, facts['never_stop'])), MOST_SPARED)}.")
    elif action.get("stops", True) and "state_unknown" in marks:
        sentences.append("The list of equipment that must never stop could not be read, so check it before you start.")
    if target is not None and predicate["metric"] == evidence["metric"]:
        predicate = {"metric": evidence["metric"], "comparator": "lte", "threshold": target}
        sentences.append(f"Going below {aim} saves nothing more, since the tariff bills that much anyway.")
    return " ".join([*sentences, _done_when(predicate, facts["plan"], facts["details"])])


def _done_when(predicate: Json, plan: Json, details: Json) -> str:
    boundary = plan["measurement_boundary"]
    where = wording.label(details.get(boundary, {}).get("name", boundary))
    hold = wording.length_of(times.duration(plan["stabilize_window"]))
    return (
        f"Done when {wording.metric_name(predicate['metric'])} at {where} stays {wording.limit(predicate)} for {hold}."
    )


def _why(finding: Json, facts: Mapping[str, Json], place: str, zone: tzinfo, marks: Sequence[str]) -> str:
    evidence, price = finding["evidence"], facts["price"]
    actual, baseline = (
        wording.quantity(evidence[key], evidence["metric"]) for key in ("actual_value", "baseline_value")
    )
    sentences = [
        f"At {place}, {wording.metric_name(evidence['metric'])} was {actual} against a baseline of {baseline}"
        f" ({wording.period(evidence['window'], zone)}).",
        facts["entry"]["cause"],
    ]
    if explanation := facts["draft"]["explanation"]:
        sentences.append(f'A model adds: "{explanation}"')
    if (simulation := facts["simulation"]) and simulation["achievable_share"] < 1:
        sentences.append(f"Only about {simulation['achievable_share']:.0%} of the excess can be moved this way.")
    if not price:
        is_safety = facts["entry"].get("safety")
        sentences.append("This is a safety card, and claims no saving." if is_safety else "This card claims no saving.")
    elif "basis" in price:
        tariff = f" on tariff {price['tariff']}" if "tariff" in price else ""
        sentences.append(f"The saving{tariff} is {price['basis']}.")
    if price:
        sentences += price.get("notes", ())
    if lacking := [_CAVEATS[mark] for mark in marks if mark in _CAVEATS]:
        sentences.append(f"This card was made without {wording.listed(lacking, len(_CAVEATS))}.")
    return " ".join(sentences)


def _references(finding: Json, facts: Mapping[str, Json], baseline_id: str) -> list[str]:
    evidence, price = finding["evidence"], facts["price"]
    tags = evidence.get("supporting_tags") or [f"{asset}/{evidence['metric']}" for asset in finding["assets"]]
    return [
        *(f"tag:{quote(tag)}?window={evidence['window']}" for tag in tags[:MOST_TAGS]),
        f"baseline:{quote(baseline_id)}",
        *([f"calculator:{price['reference']}"] if price else ()),
        *([f"tariff:{price['tariff']}"] if price and "tariff" in price else ()),
        *([f"simulation:{facts['action']['simulation']}"] if facts["simulation"] else ()),
        *(f"zoom:{quote(asset)}" for asset in list(facts["details"])[:MOST_TAGS]),
        *(f"memory:{quote(closure_id)}" for closure_id in facts["cited"]["memory"]),
        *(f"guidance:{quote(name, safe='/#')}" for name in facts["cited"]["advice"]),
    ]


def _provenance(finding: Json, facts: Mapping[str, Json], ports: Mapping[str, Json]) -> Json:
    names = facts["draft"]["drafted_by"]
    models = [_model(name, ports[name]) for name in names if ports[name].get("drafter") != drafts.BY_RULE]
    rules = [finding["rule_or_model_ref"], f"playbook:{facts['entry']['version']}"]
    if len(models) < len(names):
        rules.append(f"drafter:{drafts.BY_RULE}")
    provenance = {"agent_version": "recloser-decision-1", "rule_versions": rules}
    if models:
        return provenance | {"prompt_version": drafts.PROMPT_VERSION, "model_versions": models}
    return provenance | {"lane": "template_fast_path"}


def _model(name: str, port: Json) -> str:
    return f"{port['type']}:{port.get('model') or name}"
