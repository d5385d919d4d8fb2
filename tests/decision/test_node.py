"""The application on real nodes, as its users run it."""

import json
import os
import resource
import shlex
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import yaml

from recloser.testing import Rehearsal
from tests.decision.plant import REPLIES, SAMPLES, WATCH_PF, blocks, card, cards_in, closure, finding, reading
from tests.harness.node import RECLOSER, cli, is_alive, until
from tests.harness.service import hang


def lines(findings):
    return "".join(json.dumps(body) + "\n" for body in findings)


def test_the_samples_show_every_decision_and_running_again_adds_no_card(tmp_path):
    first = cli("run", "--data", tmp_path, "--json")
    cases = [json.loads(line) for line in first.stdout.splitlines()]
    assert first.returncode == 0, first.stderr
    results = Counter("duplicate" if case["duplicate"] else case["decision"] for case in cases)
    assert results == {"emit": 6, "supersede": 1, "duplicate": 1, "withhold": 2, "abstain": 2}
    assert not any(case["degraded"] for case in cases)
    cards = cards_in(tmp_path)
    assert len(cards) == 7
    assert "12 duplicate" in cli("run", "--data", tmp_path).stdout
    assert cards_in(tmp_path) == cards


def test_a_plant_is_onboarded_as_the_docs_say_and_a_bad_finding_sinks_no_other(tmp_path):
    good, bad = finding(plant_id="pune_1"), finding("g", plant_id="pune_1", confidence="high")
    (tmp_path / "findings.ndjson").write_text(lines([good, bad]))
    scripts = blocks("getting-started", "sh", "Add a plant")
    commands = [shlex.split(line)[1:] for block in scripts for line in block.strip().splitlines()]
    *setup, run = (cli(*command, cwd=tmp_path) for command in commands)
    assert [done.returncode for done in (*setup, run)] == [0, 0, 2]
    assert "findings.ndjson:2: refused: confidence: " in run.stderr
    assert [made["impact"]["inr_monthly"] for made in cards_in(tmp_path / "mydata")] == [220 * 350]


def test_init_adds_a_plant_and_overwrites_nothing(tmp_path):
    cli("init", tmp_path, "--plant", "a")
    (tmp_path / "plants/a.yaml").write_text("# mine")
    assert json.loads(cli("init", tmp_path, "--plant", "a", "--plant", "b", "--json").stdout)["written"] == [
        "plants/b.yaml"
    ]
    assert (tmp_path / "plants/a.yaml").read_text() == "# mine"
    assert cli("init", tmp_path, "--plant", "../x").returncode == 2


def test_a_run_that_is_killed_and_run_again_gives_one_card_each(configure, tmp_path):
    names, data, file = [f"f{number}" for number in range(300)], tmp_path / "data", tmp_path / "findings.ndjson"
    file.write_text(lines(map(finding, names)))
    arguments = "run", file, "--conf", configure(max_concurrent_cases=2), "--data", data, "--workers", 1, "--json"
    with subprocess.Popen([*RECLOSER, *map(str, arguments)], stdout=subprocess.DEVNULL) as launcher:
        try:
            until(lambda: next(data.glob("cards/*/*/prescription.json"), None), 60)
            family = psutil.Process(launcher.pid).children(recursive=True)
        finally:
            launcher.kill()
    until(lambda: not any(map(is_alive, family)))
    assert len(cards_in(data)) < len(names)
    again = cli(*arguments)
    assert [json.loads(line)["decision"] for line in again.stdout.splitlines()] == ["emit"] * len(names)
    assert sorted(made["finding_refs"][0] for made in cards_in(data)) == sorted(names)


def test_each_key_holds_under_concurrent_duplicates_and_across_a_restart(configure, service, start_node):
    service.on("/memory", {"facts": [], "stored": True})
    ports = {"card_sink": service.entry("/cards", side_effect=True), "memory": service.entry("/memory")}
    node = start_node(configure(ports, state={"readings": [reading(0.88)]}, watch_rules=[WATCH_PF], shifts=None))
    items = [("findings", finding()), ("sweeps", {"shift_id": "A", "sweep_kind": "k"}), ("closures", closure())]

    def flood(path, body):
        with ThreadPoolExecutor(12) as pool:
            return list(pool.map(lambda _: node.post(f"/v1/plants/acme/{path}?wait=50", body), range(12)))

    before = [flood(*item) for item in items]
    assert node.case(before[1][0]["body"]["discoveries"][0] | {"plant_id": "acme"}, wait=50)["decision"] == "emit"
    node.kill()
    node.start()
    for (path, body), early in zip(items, before, strict=True):
        cases = early + flood(path, body)
        assert len({case["case_id"] for case in cases}) == 1
        assert [case["duplicate"] for case in cases].count(False) == 1
        changed = node.post(f"/v1/plants/acme/{path}", body | {"note": "other"})
        assert (changed["case_id"], changed["conflict"]) == (cases[0]["case_id"], True)
    keys = [got.headers["Idempotency-Key"] for got in service.at("/cards")]
    assert len(keys) == len(set(keys)) == 2
    assert keys[0].startswith(f"{before[0][0]['case_id']}:emit:")
    assert [got.json["operation"] for got in service.at("/memory")].count("remember") == 1
    assert not node.post("/v1/plants/acme/closures", closure(fact_schema_version=2))["duplicate"]
    assert not node.post("/v1/plants/acme/sweeps", {"shift_id": "A", "sweep_kind": "other"})["duplicate"]
    assert not node.post("/v1/plants/acme/findings", finding(), {"X-Finding-Version": "2"})["duplicate"]


def test_a_card_whose_reply_is_lost_in_a_crash_is_resent_unchanged(configure, service, start_node):
    service.on("/cards", hang)
    node = start_node(configure({"card_sink": service.entry("/cards", side_effect=True)}))
    case = node.post("/v1/plants/acme/findings", finding())
    until(lambda: service.received)
    node.kill()
    service.on("/cards", 204)
    assert node.start().case(case, wait=50)["decision"] == "emit"
    assert len(service.received) > 1
    assert len({(got.headers["Idempotency-Key"], got.data) for got in service.received}) == 1


def test_the_plants_state_cannot_be_read_by_submitting_to_its_sub_route(configure, start_node):
    node = start_node(configure(state={"readings": [reading(0.88)]}))
    reply = node.request("POST", "/v1/plants/acme/routes/plant_state?wait=30", {}, token=node.new_token("submit"))
    assert (reply.status, reply.json["code"]) == (404, "unknown_route")
    assert "plant_state" not in [route["name"] for route in node.get("/v1/routes")]


def test_a_rebuilt_node_has_the_playbook_of_the_last_reload(configure, start_node):
    node = start_node(configure())
    playbook = node.conf / "playbook.yaml"
    playbook.write_text(playbook.read_text().replace("md_overlap:", "renamed:"))
    node.post("/v1/reload")
    playbook.write_text("half: [edited")
    assert node.request("POST", "/v1/reload").status == 422
    psutil.Process(node.actor("node")["pid"]).kill()
    until(lambda: node.events("alert: the node supervisor died"), 60)
    assert node.post("/v1/plants/acme/findings?wait=50", finding())["reason"] == "no_playbook_entry"


def test_no_card_goes_out_while_the_store_is_down_and_one_does_once_it_is_back(configure, service, start_node):
    ports = {"calculator": service.entry("/price"), "card_sink": service.entry("/cards", side_effect=True)}
    node = start_node(configure(ports))
    worker = psutil.Process(node.actor("worker-0")["pid"])
    limits = worker.rlimit(resource.RLIMIT_FSIZE)
    node.post("/v1/plants/acme/pause")
    case = node.post("/v1/plants/acme/findings", finding())
    service.on("/price", lambda _: worker.rlimit(resource.RLIMIT_FSIZE, (0, limits[1])) or REPLIES["calculator"])
    node.request("POST", "/v1/plants/acme/resume")
    until(lambda: "store_down" in [alert["kind"] for alert in node.request("GET", "/v1/alerts").json])
    refused = node.request("POST", "/v1/plants/acme/findings", finding("g"))
    assert (refused.status, refused.json["code"], service.at("/cards")) == (503, "store_down", [])
    service.on("/price", REPLIES["calculator"])
    worker.rlimit(resource.RLIMIT_FSIZE, limits)
    until(lambda: node.request("GET", "/readyz").status == 200)
    assert node.case(case, wait=50)["decision"] == "emit"
    assert (len(service.at("/cards")), node.actor("worker-0")["restarts"]) == (1, 0)


def test_models_are_connected_by_their_entries_alone(rehearse, service, monkeypatch):
    text = json.dumps(REPLIES["model_a"])
    service.on("/v1/chat/completions", {"choices": [{"message": {"content": text}, "finish_reason": "stop"}]})
    service.on("/v1/messages", {"content": [{"type": "text", "text": text}], "stop_reason": "end_turn"})
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-test-0123456789")
    entries = yaml.safe_load(blocks("ports", "yaml", "Connect real models")[0])
    ports = {name: entry | {"base_url": service.url("/v1")} for name, entry in entries.items()}
    made = card(rehearse(ports=ports).run("decision", finding()).case)
    assert made["provenance"]["model_versions"] == ["openai:small", "anthropic:your-model"]
    assert REPLIES["model_a"]["explanation"] in made["why"]


@pytest.mark.timeout(900)
@pytest.mark.skipif("RECLOSER_TEST_MODEL_URL" not in os.environ, reason="needs RECLOSER_TEST_MODEL_URL")
def test_a_real_model_as_one_family_gives_a_card_or_a_named_reason(configure):
    model = {"type": "openai", "base_url": os.environ["RECLOSER_TEST_MODEL_URL"], "model": "small"}
    with Rehearsal(configure({"model_a": model})) as plant:
        for line in SAMPLES.read_text().splitlines()[:4]:
            case = plant.run("decision", json.loads(line) | {"plant_id": "acme"}).case
            assert (case.reason or case.decision) in ("emit", "action_seam_disagreement"), case
