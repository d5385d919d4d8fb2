"""An application that knows nothing of energy extends the API and the command line, as the docs show."""

from recloser.testing import run_route
from tests.harness.commands import ask, recloser
from tests.harness.confs import faked
from tests.harness.manual import files_of, page

CODE = files_of(page("how-to/extend"))["tally.py"]
REGISTRY = 'application: "tally:APPLICATION"\nports: {tally: {type: "tally:Tally"}}\n'
BROKEN = '\nAPPLICATION.endpoints.append(View("broken", lambda state, values: 1 / 0))\n'


def test_its_view_its_action_and_its_command_work(conf, start_node):
    folder = conf(routes={"set": [{"to": "tally"}]}, files={"tally.py": CODE + BROKEN, "registry.yaml": REGISTRY})
    node = start_node(folder)
    node.submit("set", {"name": "a b", "value": 7}, wait=30)
    assert recloser(node, "tally", "acme", "a b", "--conf", folder).stdout == "7\n"
    assert node.request("POST", "/v1/plants/acme/tallies/other/clear").json["code"] == "unknown_tally"
    assert node.post("/v1/plants/acme/tallies/a%20b/clear", {"why": "New year"})["outcome"] == "completed"
    assert [(one["action"], one["before"], one["why"]) for one in ask(node, "audit")] == [
        ("tally clear", 7, "New year")
    ]
    assert node.request("GET", "/v1/plants/acme/broken").status == 500
    assert node.actor("worker-0")["restarts"] == 0 and "actor crashed" not in node.log
    assert "/v1/plants/{plant}/cards" not in node.get("/openapi.json")["paths"]
    node.stop()
    assert recloser(node, "tally", "acme", "a b", f"--conf={folder}").stdout == "0\n"


def test_a_port_is_told_that_its_case_is_shadowed(conf):
    folder = conf(faked("lookup"), {"r": [{"to": "lookup"}]}, {"acme": {}, "trial": {"mode": "shadow"}})
    fakes = {"lookup": lambda call: call.shadowed}
    assert [run_route(folder, "r", {}, fakes, plant=plant).case.body for plant in ("acme", "trial")] == [False, True]
