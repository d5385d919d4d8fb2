import threading

from tests.harness.commands import ask, recloser
from tests.harness.node import until


def test_reloads_under_load_lose_nothing_and_each_case_keeps_its_route(conf, service, start_node):
    def write(version):
        ports = {name: service.entry(f"/{name}/{version}", side_effect=name == "sink") for name in ("lookup", "sink")}
        mark = {"set_body": f"[body, `{version}`]"}
        plants = {"acme": {"max_concurrent_cases": 4 + version}, f"new_{version}": {}}
        return conf(ports, {"r": [mark, {"to": "lookup"}, mark, {"to": "sink"}]}, plants)

    def load():
        while not enough.is_set() and len(cases) < 5000:
            cases.append(node.submit("r", len(cases)))

    node, cases, enough = start_node(write(0), workers=2), [], threading.Event()
    (sender := threading.Thread(target=load)).start()
    try:
        for version in range(1, 6):
            seen = len(cases)
            until(lambda: len(cases) >= min(seen + 10, 5000))  # noqa: B023
            write(version)
            assert {"route r", "port sink", f"plant new_{version}"} <= set(ask(node, "reload")["changed"])
            assert node.submit("r", -version, f"new_{version}", wait=30)["body"] == [[-version, version], version]
    finally:
        enough.set()
        sender.join()
    bodies = [node.case(case, wait=30)["body"] for case in cases]
    assert [(n, second) for (n, _), second in bodies] == [(n, first) for n, ((_, first), _) in enumerate(bodies)]
    sent = [got.json[0][0] for got in service.received if got.path.startswith("/sink")]
    assert sorted(sent) == list(range(-5, len(cases)))


def test_a_bad_reload_changes_nothing_and_a_removed_plants_cases_wait_for_it(conf, start_node):
    node = start_node(conf(routes={"r": [{"set_body": "'old'"}]}, plants=["acme", "leaving"]))
    conf(routes={"r": [{"set_bodi": "'new'"}]})
    assert "did you mean `set_body`" in recloser(node, "reload", expect=2).stderr
    assert node.submit("r", 1, wait=30)["body"] == "old"

    ask(node, "plants", "pause", "leaving")
    case = node.submit("r", 1, "leaving")
    conf(routes={"r": [{"set_body": "'new'"}]})
    (node.conf / "plants/leaving.yaml").unlink()
    ask(node, "reload")
    assert ask(node, "audit")[0]["before"].keys() == {"plant leaving", "route r"}
    ask(node, "plants", "resume", "leaving")
    until(lambda: node.case(case)["parked"])
    assert "no longer in the conf" in ask(node, "status", "--plant", "leaving")["problems"][0]["what"]
    conf(plants=["leaving"])
    ask(node, "reload")
    assert node.case(case, wait=30)["body"] == "old"
