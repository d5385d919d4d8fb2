"""Each row of the table in docs/energy/ports.md, with the port behind a real HTTP service."""

import json

import pytest

from recloser import non_retryable, retryable
from tests.decision.plant import REPLIES, card, documented_ports, finding, unproven, verdict
from tests.harness.manual import page
from tests.harness.node import until
from tests.harness.service import hang

ROWS = [
    ("model_a", finding, {}, ("withhold", "model_family_down", [])),
    ("model_b", finding, {}, ("withhold", "model_family_down", [])),
    ("model_a", finding, {"one_family_mode": True}, ("emit", None, ["one_family"])),
    ("model_b", finding, {"one_family_mode": True}, ("emit", None, ["one_family"])),
    ("model_a model_b", finding, {"one_family_mode": True}, (None, "models_down", [])),
    ("calculator", finding, {"one_family_mode": True}, ("withhold", "calculator_down", [])),
    ("condition_test", finding, {}, ("emit", None, ["condition_untested"])),
    ("condition_test", unproven, {}, ("withhold", "condition_test_down", [])),
    ("condition_test", lambda name: finding(name, discovered_by="rule"), {}, ("withhold", "condition_test_down", [])),
    ("memory", finding, {}, ("emit", None, ["memory_unknown"])),
    ("oe_corpus", finding, {}, ("emit", None, ["no_oe_advisory"])),
    ("builder_read", finding, {}, ("emit", None, ["state_unknown"])),
    ("builder_read", unproven, {}, ("withhold", "staleness_hard_limit", [])),
    ("agent_zoom", finding, {}, ("emit", None, ["no_zoom"])),
    ("simulator", finding, {}, ("emit", None, ["no_simulation"])),
    ("verify_builder", finding, {}, ("emit", None, ["no_verify_builder"])),
    ("verify_builder", unproven, {}, ("withhold", "proof_floor", ["no_verify_builder"])),
]
each_row = pytest.mark.parametrize(("down", "make", "settings", "expected"), ROWS)


def served(service, names, **options):
    return {name: service.entry(f"/{name}", **options) for name in names}


def answer(service, names):
    for name in names:
        service.on(f"/{name}", REPLIES[name])


@each_row
def test_a_port_that_refuses_then_hangs_then_recovers(rehearse, configure, service, down, make, settings, expected):
    names = down.split()
    service.down()
    plant = rehearse(ports=served(service, names, deadline_ms=50, max_attempts=1), **settings)
    refused = plant.run("decision", make("refused")).case
    for name in names:
        service.on(f"/{name}", hang)
    service.up()
    hung = plant.run("decision", make("hung")).case
    assert verdict(refused) == verdict(hung) == expected
    assert bool(plant.ask("alerts")) is (expected[0] != "emit")
    assert all(word in page("energy/ports", "When a port is down") for word in [expected[1] or "", *expected[2]])

    answer(service, names)
    plant.reload(configure(served(service, names), **settings))
    assert verdict(plant.run("decision", make("recovered")).case) == ("emit", None, [])
    plant.advance(100)
    after = [plant.wait(case) for case in (refused, hung)]
    redriven = expected[0] == "withhold"
    assert [(verdict(case), case.run) for case in after] == [(("emit", None, []), 2) if redriven else (expected, 1)] * 2


@each_row
def test_a_reply_of_the_wrong_shape_counts_as_down(rehearse, down, make, settings, expected):
    plant = rehearse(dict.fromkeys(down.split()), **settings)
    for number, junk in enumerate(
        [None, "<html>", [1], {}, {"error": "x"}, dict.fromkeys(REPLIES[down.split()[0]], -1)]
    ):
        plant.ports |= dict.fromkeys(down.split(), junk)
        assert verdict(plant.run("decision", make(f"f{number}")).case) == expected, junk


@pytest.mark.parametrize(
    ("port", "reply", "field"),
    [
        ("condition_test", {"holds": "yes"}, "holds"),
        ("simulator", {"in_envelope": True}, "achievable_share"),
        ("verify_builder", REPLIES["verify_builder"] | {"method": "guess"}, "method"),
        ("verify_builder", REPLIES["verify_builder"] | {"stabilize_window": "PT1M"}, "stabilize_window"),
        ("calculator", REPLIES["calculator"] | {"inr_monthly": 1}, "confidence_interval"),
        ("builder_read", REPLIES["builder_read"] | {"billing": [{"month": "March"}]}, "billing.0.month"),
        ("agent_zoom", {"details": {"incomer": {"movable_kw": "10"}}}, "details.incomer.movable_kw"),
        ("memory", {"facts": [{}]}, "facts.0.closure_id"),
        ("oe_corpus", {}, "advice"),
    ],
)
def test_a_reply_of_the_wrong_shape_is_journaled_as_such_and_alerts_with_its_field(rehearse, port, reply, field):
    plant = rehearse({port: reply})
    case = plant.run("decision", finding()).case
    [alert] = [alert for alert in plant.ask("alerts") if alert["kind"] == "bad_reply"]
    assert (alert["subject"], alert["case_id"]) == (port, case.case_id)
    assert f"shape: {field}: " in alert["message"]
    journal = json.dumps(plant.ask("journal", case_id=case.case_id))
    assert '"code": "bad_reply"' in journal and f'"message": "{field}: ' in journal


@pytest.mark.parametrize("port", ["playbook", "card_book"])
def test_a_case_waits_for_a_port_that_it_cannot_do_without(rehearse, port):
    plant = rehearse({port: retryable("gone")})
    case = plant.submit("decision", finding())
    assert plant.wait(case, 5).state == "retry_wait"
    plant.ports.clear()
    assert verdict(plant.wait(case)) == ("emit", None, [])


def test_cached_state_serves_until_the_hard_limit(rehearse, configure, service):
    answer(service, ["builder_read"])
    plant = rehearse(ports=served(service, ["builder_read"]), state_ttl_ms=600_000)
    for name in "ab":
        assert plant.run("decision", unproven(name)).case.degraded == []
    assert len(service.received) == 1
    plant.reload(configure(served(service, ["builder_read"], deadline_ms=50, max_attempts=1)))
    plant.advance(2000)
    for number, failure in enumerate(
        [lambda: service.on("/builder_read", {}), lambda: service.on("/builder_read", hang), service.down]
    ):
        failure()
        assert verdict(plant.run("decision", unproven(f"f{number}")).case) == ("emit", None, ["stale"])
    assert plant.run("decision", finding("g", assets=["other"])).case.reason == "unknown_asset"
    plant.advance(86_400_000)
    assert verdict(plant.run("decision", unproven("h")).case) == ("withhold", "staleness_hard_limit", [])


def test_a_sink_that_refuses_then_hangs_gets_one_key_and_one_body(rehearse, configure, service):
    service.down()
    plant = rehearse(ports=served(service, ["card_sink"], deadline_ms=50))
    case = plant.submit("decision", finding())
    until(lambda: plant.advance(100) or plant.ask("alerts"))
    service.on("/card_sink", hang)
    service.up()
    until(lambda: plant.advance(500) or service.received)
    newer = plant.submit("decision", finding(finding_version=2))
    assert (plant.wait(case, 0).state, plant.wait(newer, 0).state) == ("terminalizing", "queued")
    service.on("/card_sink", 204)
    plant.reload(configure(served(service, ["card_sink"])))
    assert (plant.wait(case).decision, plant.wait(newer).reason) == ("emit", "same_proposal")
    assert len(service.received) > 1
    assert len({(got.headers["Idempotency-Key"], got.data) for got in service.received}) == 1


def test_no_redrive_when_the_plant_turns_it_off(rehearse):
    plant = rehearse({"calculator": non_retryable("gone")}, redrive_within_ms=0)
    case = plant.run("decision", finding()).case
    plant.ports.clear()
    plant.run("decision", finding("g"))
    plant.advance(100)
    assert plant.wait(case).reason == "calculator_down"


def test_every_port_is_replaced_by_a_service_written_from_the_docs(rehearse, service):
    answer(service, REPLIES)
    case = rehearse(ports=served(service, REPLIES)).run("decision", finding()).case
    assert verdict(case) == ("emit", None, [])
    for name, (fields, _) in documented_ports().items():
        assert [set(got.json) for got in service.at(f"/{name}")] == [fields], name
    made = service.at("/card_sink")[0].json["prescription"]
    assert made == card(case) and made["impact"]["inr_monthly"] == 52_000
    cited = {
        "calculator:quote-4711",
        "memory:c-17",
        "guidance:electrical.md#1",
        "zoom:incomer",
        "simulation:peak_stagger",
    }
    assert cited <= set(made["evidence_refs"])
    assert "the main incomer stays at or below 1,300 kVA" in made["what"]
    assert made["provenance"]["model_versions"] == ["http:model_a", "http:model_b"]
