import json
import re

import pytest

from recloser.actors.engine import effects, outages
from recloser.supervision.cli.options import SAMPLE_CONF
from tests.harness.commands import ask, recloser
from tests.harness.manual import page

GUESS = {"set_body": {"price": "`0`"}}


@pytest.fixture
def drill(conf, service, tmp_path):
    def run(steps, *more, expect=0, **ports):
        service.on("/price", {"price": 7})
        service.on("/spare", {"price": 8})
        ports = {
            name: service.entry(f"/{name}", side_effect=name == "sink") for name in ("price", "spare", "sink")
        } | ports
        (file := tmp_path / "inputs.json").write_text('[{"n": 1}, {"n": 2}]')
        return recloser(None, "drill", "r", file, "--conf", conf(ports, {"r": steps}), *more, expect=expect)

    return run


def guessing(*catch):
    return {"do_try": {"steps": [{"to": "price"}], "catch": [{"steps": list(catch)}]}}


def test_each_port_is_taken_down_in_turn_and_no_side_effect_leaves(drill, service):
    up, price, sink = json.loads(drill([{"to": "price"}, {"to": "sink"}], "--json").stdout)
    assert [scene["down"] for scene in (up, price, sink)] == [[], ["price"], ["sink"]]
    seen = [{(c["state"], c["sent"], c["after"]["state"]) for c in scene["cases"]} for scene in (up, price, sink)]
    assert seen == [
        {("terminal", 1, "terminal")},
        {("retry_wait", 0, "terminal")},
        {("terminalizing", 0, "terminal")},
    ]
    assert {got.path for got in service.received} == {"/price"}


def test_a_made_up_value_that_is_sent_unmarked_breaks_a_promise(drill):
    assert "Broken, with price down: nothing is invented" in drill([guessing(GUESS), {"to": "sink"}], expect=1).stdout


@pytest.mark.parametrize(
    "step",
    [
        guessing(GUESS, {"degrade": "guessed"}),
        guessing({"stop": "no_price"}),
        {"load_balance": {"strategy": "failover", "steps": [{"to": "price"}, {"to": "spare"}]}},
    ],
)
def test_a_marked_guess_a_stop_and_a_failover_keep_the_promises(drill, step):
    assert "Every promise held" in drill([step, {"to": "sink"}]).stdout


def test_an_unmarked_result_that_is_not_sent_is_a_warning(drill):
    assert "Warning, with price down" in drill([guessing(GUESS)]).stdout


def test_a_runtime_that_changed_a_side_effects_bytes_would_be_caught(drill, monkeypatch):
    committed = effects._committed_intent
    monkeypatch.setattr(effects, "_committed_intent", lambda *given: committed(*given)._replace(payload=b"{}"))
    assert "a side effect has one body" in drill([{"to": "sink"}], expect=1).stdout


def test_a_runtime_that_failed_in_silence_would_be_caught(drill, monkeypatch):
    monkeypatch.setattr(outages, "raise_alert", lambda *_: None)
    assert "with no alert" in drill([{"to": "price"}], expect=1).stdout


def test_a_drill_that_tests_nothing_fails_and_bad_input_is_named(drill, tmp_path):
    assert "nothing was tested" in drill([{"to": "price"}, {"fail": "always"}], expect=1).stderr
    assert "did you mean `price`" in drill([{"to": "price"}], "--down", "prize", expect=2).stderr
    assert "drill closure FILE" in recloser(None, "drill", "closure", expect=2).stderr
    (bad := tmp_path / "bad.ndjson").write_text('{"n": 1}\n{"n": oops}\n')
    assert "bad.ndjson:2" in recloser(None, "drill", "decision", bad, expect=2).stderr


def documented_modes():
    table = page("energy/ports", "When a port is down")
    for down, decision, reason, mark in re.findall(r"^\| (`.*?)\|(.*?)\|(.*?)\|(.*?)\|", table, re.M):
        ports = re.findall(r"`(\w+)`", down)
        reason = "connect" if "error's code" in reason else reason.strip(" `")
        result = "goes on" if "goes on" in decision else decision.split()[-1].strip("`")
        for each in [ports] if " and " in down else [[port] for port in ports]:
            yield "+".join(each), result, reason, mark.strip(" `")


def test_the_table_of_degraded_modes_is_what_the_drill_finds(tmp_path):
    """One finding with its own proof and one without, with cold and warm caches, and with one-family mode."""
    recloser(None, "init", tmp_path / "lenient", "--plant", "pune_forge")
    plant = tmp_path / "lenient/plants/pune_forge.yaml"
    plant.write_text(re.sub(r"(?m)^one_family_mode:.*$", "", plant.read_text()) + "\none_family_mode: true\n")
    proven = json.loads((SAMPLE_CONF / "samples/findings.ndjson").read_text().splitlines()[0])
    unproven = {key: value for key, value in proven.items() if key != "ops_clearance"} | {
        "finding_id": "bare",
        "condition_key": "bare",
        "schema_version": "1.1.0",
    }
    first = proven | {"finding_id": "first", "condition_key": "first"}
    (inputs := tmp_path / "findings.json").write_text(json.dumps([first, proven, unproven]))
    found = set()
    for more in (["--down", "model_a,model_b"], ["--warm"], ["--conf", tmp_path / "lenient"]):
        healthy, *scenes = ask(None, "drill", "decision", inputs, *more)
        for scene in scenes:
            for case, usual in zip(scene["cases"], healthy["cases"], strict=True):
                if usual["decision"] == "emit" and case["affected"]:
                    result = {"emit": "goes on", None: case["state"]}.get(case["decision"], case["decision"])
                    found.add(("+".join(scene["down"]), result, case["reason"] or "", "".join(case["degraded"])))
    assert found == set(documented_modes())
