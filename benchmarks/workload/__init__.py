"""The reference workload: a 1.5 KB finding through context, two models side by side, a calculator and a sink."""

STEPS = ("context", "model_a", "model_b", "calculator", "sink")
EXPECTED = "sink<calculator<model_a<context<>>+model_b<context<>>>>"

_FINDING = {
    "schema_version": "1.2.0",
    "org_id": "org_sample",
    "category": "idle_load",
    "value_domain": "energy_efficiency",
    "waste_category": 3,
    "assets": ["press_line_4", "hydraulic_pack_4"],
    "evidence": {
        "metric": "energy_kwh",
        "baseline_value": 212.5,
        "actual_value": 498.25,
        "window": "2026-11-08T00:00:00+05:30/2026-11-09T00:00:00+05:30",
        "baseline_id": "press-line-4-sundays-2026-q3",
        "baseline_band": [180.0, 240.0],
        "supporting_tags": ["press_line_4/energy_kwh", "hydraulic_pack_4/running"],
        "rule_version": "2.3.0",
    },
    "confidence": 0.86,
    "estimated_monthly_kwh": 1240,
    "estimated_monthly_inr": 9900,
    "inr_decomposition": {"bill_line": "energy_charge", "rate_ref": "sample"},
    "urgency": "medium",
    "engine": "rules.idle_load",
    "engine_version": "2.3.0",
    "rule_or_model_ref": "rulepack://presses/2.3.0#idle_load",
    "suppressions_checked": ["planned_overtime", "maintenance_window"],
    "ops_clearance": {
        "measurement_boundary": "press_line_4",
        "related_tag_ids": ["press_line_4/energy_kwh"],
        "clearance_predicate": {"metric": "energy_kwh", "comparator": "in_band", "band_ref": [180.0, 240.0]},
        "expected_post_fix_signal": "The line's Sunday consumption is back within its band for a whole day",
        "stabilize_window": "P1D",
        "reopen_if_regresses": {
            "enabled": True,
            "predicate": {"metric": "energy_kwh", "comparator": "gt", "threshold": 320.0, "relative_to": "absolute"},
            "grace_window": "PT6H",
        },
    },
    "alarm_hint": {"severity": "warning", "category_code": "energy.idle"},
    "dedupe_key": "sha256:" + "5e" * 32,
}


def finding(finding_id, plant_id):
    return {**_FINDING, "finding_id": finding_id, "plant_id": plant_id}


def work(step, inputs):
    """A step's reply, of about 300 bytes. Its `path` shows which replies went into it."""
    path = f"{step}<{'+'.join(given['path'] for given in inputs if 'path' in given)}>"
    return {"finding_id": inputs[0]["finding_id"], "path": path, "filler": "." * (240 - len(path))}


def verify(finding_id, result):
    if result["finding_id"] != finding_id or result["path"] != EXPECTED:
        raise RuntimeError(f"wrong result for {finding_id}: {result}")
