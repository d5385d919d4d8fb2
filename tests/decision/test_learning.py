"""Sweeps, closures, memory, the corpus and the state file."""

import asyncio
import json
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from recloser import non_retryable
from recloser.ports.decision.corpus import without_contacts
from recloser.ports.decision.sweeps import next_shift
from recloser.supervision.conf.loader import load
from tests.decision.plant import WATCH_PF, blocks, card, cards_in, closure, finding, reading, verdict

SWEEP, CLOSURE = map(json.loads, blocks("decisions", "json"))


def sweep(plant, shift_id):
    case = plant.run("sweep", SWEEP | {"shift_id": shift_id}).case
    return [(one["duplicate"], plant.wait(one | {"plant_id": "acme"})) for one in case.body["discoveries"]]


def test_a_standing_fault_has_one_live_card_however_many_sweeps_see_it(rehearse, configure):
    rules = [WATCH_PF, WATCH_PF | {"id": "fine", "below": 0.5}]
    plant = rehearse(watch_rules=rules, state={"readings": [reading(0.88), reading(0.6, window="2026-03-01/P1D")]})
    [(_, first)] = sweep(plant, "A")
    assert (first.decision, card(first)["impact"]["inr_monthly"]) == ("emit", round(45_000 / 31, 2))
    assert [duplicate for duplicate, _ in sweep(plant, "B")] == [True]
    configure(watch_rules=rules, state={"readings": [reading(0.86, window="2026-03-09/P1D")]})
    plant.advance(2000)
    [(_, second)] = sweep(plant, "C")
    assert card(second)["supersedes_rx_id"] == card(first)["id"]


def test_a_sweep_says_which_rules_had_no_reading(rehearse):
    case = rehearse(watch_rules=[WATCH_PF]).run("sweep", SWEEP).case
    assert (case.degraded, case.body) == (["readings_missing"], {"discoveries": [], "rules_with_no_reading": ["pf"]})


def test_a_sweep_with_no_state_is_withheld_and_redriven(rehearse):
    plant = rehearse(
        {"builder_read": non_retryable("gone")}, watch_rules=[WATCH_PF], state={"readings": [reading(0.8)]}
    )
    case = plant.run("sweep", SWEEP).case
    assert verdict(case) == ("withhold", "staleness_hard_limit", [])
    plant.ports.clear()
    plant.run("decision", finding())
    assert len(plant.wait(case).body["discoveries"]) == 1


def test_sweeps_run_by_themselves_at_each_shift(rehearse):
    plant = rehearse(watch_rules=[WATCH_PF], state={"readings": [reading(0.88)]})
    plant.advance(86_400_000)  # from 13:30 in the plant's zone
    labels = sorted(case["label"] for case in plant.ask("cases")["cases"] if case["route"] == "sweep")
    assert labels == [f"2027-01-{shift} shift_start" for shift in ("15-B", "15-C", "16-A")]
    assert len(cards_in(plant.data)) == 1


def test_shift_times_follow_the_plants_clock_across_a_change_to_summer_time():
    plant = {"time_zone": "Europe/Berlin", "shifts": {"early": "06:00"}, "watch_rules": [WATCH_PF]}
    due, body = next_shift(plant, datetime(2026, 3, 28, 5, tzinfo=UTC))
    assert (due, body["shift_id"]) == (datetime(2026, 3, 29, 4, tzinfo=UTC), "2026-03-29-early")
    assert next_shift(plant | {"watch_rules": []}, due) is None


def test_a_rejected_action_is_not_proposed_again_for_that_asset(rehearse):
    plant = rehearse()
    assert card(plant.run("decision", finding("morning-peak")).case)["template_id"] == "md_overlap.stagger_starts"
    plant.run("closure", CLOSURE)
    plant.crash()
    run = plant.run("decision", finding("again"))
    assert card(run.case)["template_id"] == "md_overlap.interlock_starts"
    assert "memory:c-17" in card(run.case)["evidence_refs"]
    assert run.calls_to("model_a")[0].body["memory"][0]["note"] == CLOSURE["note"]
    elsewhere = card(plant.run("decision", finding("elsewhere", assets=["other"])).case)
    assert elsewhere["template_id"] == "md_overlap.stagger_starts"


def test_a_closure_while_memory_is_down_closes_at_once_and_is_stored_later(rehearse):
    plant = rehearse({"memory": non_retryable("gone")})
    plant.run("decision", finding())
    case = plant.run("closure", closure()).case
    assert case.reason == "memory_down"
    assert plant.run("decision", finding(finding_version=2, actual=1600)).case.reason == "finding_closed"
    plant.ports.clear()
    plant.run("decision", finding("g"))
    assert plant.wait(case).outcome == "completed"
    assert "memory:c" in card(plant.run("decision", finding("h")).case)["evidence_refs"]


def test_guidance_is_ranked_and_holds_no_contacts(rehearse, configure):
    text = "# MD overlap in kVA\nFor apparent power overlap, ring +91 98765 43210 or write to desk@example.com.\n"
    (configure() / "guidance/site.md").write_text(text)
    advice = rehearse().run("decision", finding()).calls_to("model_a")[0].body["advice"]
    assert advice[0]["text"] == "For apparent power overlap, ring [removed] or write to [removed]."


@pytest.mark.parametrize("contact", ["9876543210", "(020) 2612-3456", "+1.415.555.0100", "555-0100", "a.b+c@x.co.in"])
def test_contacts_are_removed_and_measurements_are_kept(contact):
    kept = "Since 2026-03-01, keep 6.5 to 7.0 bar and 1,320 kVA: "
    assert without_contacts(kept + contact) == kept + "[removed]"


def test_zoom_reads_only_the_fields_on_its_allowlist(rehearse):
    state = blocks("getting-started", "yaml")[0].split("\n", 1)[1]
    run = rehearse(state=state).run("decision", finding(assets=["compressor_2"]))
    assert run.calls_to("model_a")[0].body["details"] == {"compressor_2": {"monthly_kwh": 38_000}}


@pytest.mark.parametrize(("state", "fault"), [("assets:\n  - {id: a, movable: 1}\n", "yaml:2"), ("", "yaml is empty")])
def test_a_broken_state_file_counts_as_down_and_its_fault_is_on_the_case(rehearse, state, fault):
    plant = rehearse(state=state)
    case = plant.run("decision", finding()).case
    assert case.degraded == ["state_unknown", "no_zoom"]
    assert fault in json.dumps(plant.ask("journal", case_id=case.case_id))


@pytest.mark.parametrize(("port", "request_body"), [("agent_zoom", {"assets": []}), ("oe_corpus", {"query": "md"})])
def test_calls_that_wait_for_one_read_of_a_file_all_go_on_together(configure, port, request_body):
    """If they went on one at a time, each would wait a turn of a busy worker's loop, and miss its deadline."""
    spec = load(configure(state={"assets": []})).plants["acme"].ports[port]
    reader = spec.actor()
    reader.settings = spec.settings
    reader.plant = SimpleNamespace(id="acme")

    async def turns_after_the_first_answer():
        reader.start()
        calls = [asyncio.ensure_future(reader.handle(SimpleNamespace(body=request_body))) for _ in range(50)]
        await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
        turns = 0
        while not all(call.done() for call in calls):
            await asyncio.sleep(0)
            turns += 1
        assert {call.result().kind for call in calls} == {"ok"}
        return turns

    assert asyncio.run(turns_after_the_first_answer()) < 3
