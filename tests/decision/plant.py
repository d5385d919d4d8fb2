"""A conf as `init` writes it, findings for it, and the examples in the docs."""

import json
import re
import shutil

import yaml

from recloser.supervision.cli.options import SAMPLE_CONF
from tests.harness import manual

SAMPLES = SAMPLE_CONF / "samples" / "findings.ndjson"
TEMPLATE = yaml.safe_load((SAMPLE_CONF / "plant.template.yaml").read_text())
HOUR, DAY = "2026-03-09T06:00:00+05:30/PT1H", "2026-03-08T00:00:00+05:30/P1D"
WATCH_PF = {"id": "pf", "category": "pf_slab_breach", "asset": "incomer", "metric": "power_factor", "below": 0.9}

_PEAK = json.loads(SAMPLES.read_text().splitlines()[0])


def write_conf(folder, ports=None, state=None, **settings):
    """The shipped conf with the one plant `acme`. A setting of None is left out of its file."""
    if not folder.exists():
        shutil.copytree(SAMPLE_CONF, folder, ignore=shutil.ignore_patterns("plants", "state", "samples", "__*"))
        (folder / "plants").mkdir()
        (folder / "state").mkdir()
    plant = {key: value for key, value in (TEMPLATE | settings).items() if value is not None}
    (folder / "plants/acme.yaml").write_text(json.dumps(plant))
    registry = yaml.safe_load((SAMPLE_CONF / "registry.yaml").read_text())
    registry["ports"] |= ports or {}
    (folder / "registry.yaml").write_text(json.dumps(registry))
    if state is not None:
        (folder / "state/acme.yaml").write_text(state if isinstance(state, str) else json.dumps(state))
    return folder


def tariff(**changes):
    return {key: value for key, value in (TEMPLATE["tariff"] | changes).items() if value is not None}


def finding(
    name="f", category="md_overlap", metric="apparent_power_kva", baseline=1320, actual=1540, window=HOUR, **more
):
    """Its clearance is a return to the baseline, and its condition is its own. A field of None is left out."""
    predicate = {"metric": metric, "comparator": "lte" if actual >= baseline else "gte", "threshold": baseline}
    body = _PEAK | {
        "finding_id": name,
        "condition_key": name,
        "plant_id": "acme",
        "category": category,
        "evidence": {"metric": metric, "baseline_value": baseline, "actual_value": actual, "window": window},
        "ops_clearance": _PEAK["ops_clearance"] | {"clearance_predicate": predicate},
    }
    return {key: value for key, value in (body | more).items() if value is not None}


def seen(day, actual=1540, category="md_overlap", metric="apparent_power_kva", baseline=1320, **more):
    """A day's finding, whose condition is its category, assets and metric. `day` is as 03-09, in 2026."""
    window = f"2026-{day}T00:00:00+05:30/P1D"
    name = more.pop("name", f"{category}-{day}")
    return finding(name, category, metric, baseline, actual, window, **{"condition_key": None} | more)


def low_pf(day, actual, **more):
    return seen(day, actual, "pf_slab_breach", "power_factor", **{"baseline": 0.9} | more)


def idle(day, actual, **more):
    return seen(day, actual, "idle_load", "energy_kwh", 400, **more)


def unproven(name="f", **more):
    return finding(name, schema_version="1.0.0", ops_clearance=None, **more)


def closure(name="c", finding_id="f", outcome="verified", **more):
    return {"closure_id": name, "fact_schema_version": 1, "finding_id": finding_id, "outcome": outcome} | more


def reading(value, metric="power_factor", window=DAY):
    return {"asset": "incomer", "metric": metric, "value": value, "window": window}


def card(case):
    return case["body"]["prescription"]


def inr(case):
    return card(case)["impact"]["inr_monthly"]


def redone(made):
    """The amount, as a reader gets it from the last multiplication that the card shows."""
    number = r"([\d,]+(?:\.\d+)?)"
    form = rf"(?:\({number} \w+ - )?{number} k\w+\)? x INR {number} a \w+ ="
    before, after, rate = (float(text.replace(",", "") or 0) for text in re.findall(form, made["why"])[-1])
    return (before - after if before else after) * rate


def ending(case):
    return case["reason"] or case["decision"]


def listed(plant, **values):
    return plant.ask("application", path="cards", values=values)["cards"]


def shown(plant, card_id, **values):
    return plant.ask("application", path="cards/{card_id}", values=values | {"card_id": card_id})


def verdict(case):
    return case["decision"], case["reason"], case["degraded"]


def cards_in(data):
    return [json.loads(file.read_text()) for file in sorted(data.glob("cards/*/*/prescription.json"))]


def blocks(page, language, heading=None):
    return manual.blocks(manual.page(f"energy/{page}", heading), language)


def documented_ports():
    """Each port's request fields and example reply."""
    sections = re.findall(
        r"## (\w+)\n\nRequest: ((?:`\w+`(?:, )?)+).*?```json\n(.*?)```", manual.page("energy/ports"), re.S
    )
    ports = {name: (set(re.findall(r"\w+", fields)), json.loads(reply)) for name, fields, reply in sections}
    return ports | {"model_b": ports["model_a"]}


REPLIES = {name: reply for name, (_, reply) in documented_ports().items()}
