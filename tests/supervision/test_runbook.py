"""Each story of the runbook, told with the commands that the page gives, in the order that it gives them."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.commands import ask, follow, recloser
from tests.harness.manual import page
from tests.harness.node import until

ROOT = Path(__file__).parents[2]
FAST = {"max_attempts": 2, "backoff": {"initial_ms": 1}, "breaker": {"consecutive_failures": 2, "open_ms": 600_000}}
RISKY = """
    import os, signal
    from pathlib import Path
    from recloser import PortActor, ok

    class Risky(PortActor):
        async def handle(self, call):
            if call.body == "poison" and not Path(__file__).with_name("mended").exists():
                os.kill(os.getpid(), signal.SIGKILL)
            return ok(call.body)
"""


class Story:
    def __init__(self, title, node, guide="runbook"):
        self.left, self.node = re.findall(r"^recloser (.*)$", page(f"how-to/{guide}", title), re.M), node

    def next(self, start, **words):
        command = self.left.pop(0)
        assert command.startswith(start)
        words |= {"PLANT": "acme", "CONF": self.node.conf}
        return recloser(self.node, *(words.get(word, word) for word in shlex.split(command))).stdout

    def ends_well(self):
        assert not self.left
        until(lambda: not ask(self.node, "status")["problems"])


def states(node, cases):
    return {node.case(case, wait=60)["state"] for case in cases}


@pytest.mark.parametrize("guide", ["runbook", "status"])
def test_a_provider_outage(conf, service, start_node, guide):
    service.on("/lookup", 503)
    node = start_node(conf({"lookup": service.entry("/lookup")}, {"r": [{"to": "lookup"}]}, defaults=FAST))
    cases, story = [node.submit("r", n) for n in range(4)], Story("A provider outage", node)
    until(lambda: all(node.case(case)["state"] == "retry_wait" for case in cases))
    advice = story.next("status")
    assert "acme: the breaker of port lookup is open (http_503" in advice
    assert re.search("acme +lookup +open", story.next("breakers list"))
    assert "It waits: port lookup is down" in story.next("cases show", ID=cases[0]["case_id"])
    service.on("/lookup", {"found": True})
    if guide == "status":
        follow(node, advice)
        story.left.clear()
    else:
        story.next("breakers reset", PORT="lookup")
    assert states(node, cases) == {"terminal"}
    story.ends_well()


def test_a_wrong_sink_url(conf, service, start_node):
    service.on("/wrong", 404)
    service.on("/right", 200)
    routes = {"r": [{"to": "sink"}]}
    node = start_node(conf({"sink": service.entry("/wrong", side_effect=True)}, routes))
    cases, story = [node.submit("r", n) for n in range(3)], Story("A wrong URL or credential", node)
    until(lambda: all(node.case(case)["parked"] for case in cases))
    assert re.search(r"parked at port sink: http_404.*check the port's URL.*\(3 case", story.next("status"))
    assert story.next("cases list").count("parked") == 3
    conf({"sink": service.entry("/right", side_effect=True)}, routes)
    story.next("check")
    story.next("reload")
    assert states(node, cases) == {"terminal"}
    wrong, right = (
        sorted((got.headers["Idempotency-Key"], got.data) for got in service.at(p)) for p in ("/wrong", "/right")
    )
    assert wrong == right
    story.ends_well()


def test_a_full_disk(conf, start_node):
    node = start_node(conf(routes={"r": [{"set_body": "length(body)"}]}, store={"map_bytes": 4 << 20}))
    story = Story("A full disk", node)

    def offer():
        return node.request("POST", "/v1/plants/acme/routes/r?wait=30", "x" * 2500 * 40).status

    until(lambda: offer() == 503)
    assert node.request("GET", "/readyz").json["code"] == "store_down"
    assert "the store cannot be written" in story.next("status")
    assert not story.next("prune", AGE="0").startswith("Pruned 0")
    until(lambda: offer() == 200)
    assert "no problem" in story.next("verify")
    assert node.request("GET", "/readyz").status == 200
    story.ends_well()


def test_a_poison_case(conf, start_node):
    def write(**port):
        ports = {"risky": {"type": "risky:Risky", **port}}
        return conf(ports, {"r": [{"to": "risky"}]}, files={"risky.py": RISKY}, supervision={"within_ms": 1})

    node = start_node(write())
    good, bad, story = node.submit("r", 1), node.submit("r", "poison"), Story("A poison case", node)
    assert node.case(bad, wait=60)["reason"] == "poison" and states(node, [good]) == {"terminal"}
    assert "cases redrive --route r --reason poison" in story.next("status")
    assert re.search(r"node/worker-0 +worker +\d+ +running +[1-9]", story.next("tree"))
    assert bad["case_id"] in story.next("cases list")
    assert "poison" in story.next("cases show", ID=bad["case_id"])
    write(isolation="process")
    (node.conf / "mended").touch()
    story.next("reload")
    story.next("cases redrive", ID=bad["case_id"])
    assert node.case(bad, wait=60)["body"] == "poison"
    story.ends_well()


def test_an_upgrade(conf, service, start_node, tmp_path):
    service.on("/sink", 200)
    ports = {"sink": service.entry("/sink", side_effect=True, backoff={"initial_ms": 10, "max_ms": 50})}
    node = start_node(conf(ports, {"r": [{"to": "sink"}, {"set_body": "'old'"}]}, supervision={"drain_ms": 0}))
    done, story = node.submit("r", 0, wait=30), Story("Upgrade Recloser", node, "deploy")
    ask(node, "breakers", "open", "acme", "sink")
    waiting = [node.submit("r", n) for n in range(1, 4)]
    conf(ports, {"r": [{"to": "sink"}, {"set_body": "'new'"}]})
    story.next("check")
    assert 'body was "old", and is now "new"' in story.next("cases replay", ID=done["case_id"])
    story.next("backup", DIR=tmp_path / "backup")
    story.next("stop")
    assert node.launcher.wait(30) == 0 and story.left.pop(0) == "serve --conf CONF"
    node.start()
    follow(node, story.next("status"))
    assert [node.case(case, wait=30)["body"] for case in waiting] == ["old"] * 3
    assert node.submit("r", 4, wait=30)["body"] == "new"
    assert sorted(got.json for got in service.received) == [0, 1, 2, 3, 4]
    story.ends_well()


def test_the_examples_of_finding_cases_run(conf, service, start_node):
    service.on("/api", 422)
    node = start_node(conf({"api": service.entry("/api")}, {"r": [{"to": "api"}]}))
    node.submit("r", 1, wait=30)
    commands = re.findall(r"^recloser (.*)$", page("reference/cli", "Finding cases"), re.M)
    listed, redriven, _ = (json.loads(recloser(node, *shlex.split(c), "--json").stdout) for c in commands)
    assert len(listed) == len(redriven) == 1


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_unit(tmp_path):
    unit = (ROOT / "deploy/recloser.service").read_text()
    (tmp_path / "recloser.service").write_text(unit.replace("/opt/recloser/bin", str(Path(sys.executable).parent)))
    checked = subprocess.run(
        ["systemd-analyze", "verify", tmp_path / "recloser.service"], capture_output=True, text=True
    )
    assert checked.returncode == 0 and "recloser.service" not in checked.stderr, checked.stderr
    assert "\nKillMode=mixed\n" in unit
