"""What goes wrong around a real node: its files, its clock, a plant's file and the pager."""

import os
import shutil

import lmdb
import psutil
import pytest
from aiohttp import web

from recloser.ports.store import keys
from recloser.ports.store.folder import DataFolder
from recloser.testing import run_route
from tests.harness.commands import ask, recloser
from tests.harness.node import cli, until

ECHO = [{"set_body": "body"}]
SINK = [{"to": "sink"}]
PORTS = """
    from recloser import PortActor, ok

    class LongKey(PortActor):
        async def handle(self, call):
            self.plant.put(b"k" * 600, 1)
            return ok(1)

    class OwnNames(PortActor):
        _plant = _port = _loop = _myRef = myAddress = _actor_alive = _served_plant = "mine"

        async def _post(self, body):
            return ok(body)

        send = receiveMessage = _starting = _exit = _post

        async def handle(self, call):
            return await self._post(call.body)

    class Blocking(PortActor):
        def handle(self, call):
            self.plant.put("k", 1)
            return ok(1)

    class Slow(PortActor):
        async def handle(self, call):
            await __import__("asyncio").sleep(0.005)
            return ok(len(call.payload))
"""


def shard_of(node, plant="acme"):
    data = DataFolder(node.data)
    return data.file_of(data.shard_of(plant))


def busy_for(seconds):
    return lambda _: web.Response(status=503, headers={"Retry-After": str(seconds)})


def is_steady(node):
    return not any(row["restarts"] for row in node.get("/v1/tree"))


def test_a_changed_bit_in_a_waiting_side_effect_is_never_sent(conf, service, start_node):
    service.on("/sink", busy_for(1))
    node = start_node(
        conf({"sink": service.entry("/sink", side_effect=True)}, {"r": [{"set_body": "{cents: `125000`}"}, *SINK]})
    )
    case = node.submit("r", 0)
    until(lambda: node.case(case)["waiting"])
    node.stop()
    file = shard_of(node)
    file.write_bytes(file.read_bytes().replace(b'{"cents":125000}', b'{"cents":925000}'))
    assert f"case {case['case_id']}: its journal entry at step 1! fails" in recloser(node, "verify", expect=1).stdout
    node.start()
    until(lambda: node.case(case)["reason"] == "damaged_record")
    assert {got.data for got in service.received} == {b'{"cents":125000}'}


@pytest.mark.parametrize("size", [0, 100, 8192, 40_960])
def test_a_shard_that_is_cut_short_takes_down_its_own_plants_alone(conf, start_node, size):
    node = start_node(conf(routes={"r": ECHO}, plants=["acme", "other"]))
    node.post("/v1/plants/acme/routes/r?batch=true&wait=30", ["x" * 1000] * 200)
    node.kill()
    os.truncate(file := shard_of(node), size)
    node.start()
    assert node.submit("r", 1, "other", wait=30)["state"] == "terminal"
    assert node.request("POST", "/v1/plants/acme/routes/r", 1).json["code"] == "shard_damaged"
    until(lambda: str(file) in recloser(node, "status").stdout)
    assert is_steady(node) and node.request("GET", "/readyz").status == 503 and file.stat().st_size == size


def test_a_clean_stop_leaves_no_log_and_a_kill_leaves_one_that_other_workers_take_in(conf, start_node):
    plants = [f"p{n}" for n in range(6)]
    node = start_node(conf(routes={"r": ECHO}, plants=plants), workers=2)
    cases = [node.submit("r", n, plant, wait=30) for n in range(3) for plant in plants]
    node.kill()
    assert len(list(node.data.glob("store/*.wal"))) == 2
    assert f"Checked {len(cases)} case(s): no problem" in recloser(node, "verify").stdout
    other = start_node(node.conf, data=node.data, workers=3)
    assert [other.case(case)["body"] for case in cases] == [case["body"] for case in cases]
    other.stop()
    for log in node.data.glob("store/*.wal"):
        assert "-of-2" in log.name
        log.unlink()
    assert f"Checked {len(cases)} case(s): no problem" in recloser(node, "verify").stdout


def test_a_log_that_was_deleted_after_a_kill_is_named(conf, start_node):
    node = start_node(conf(routes={"r": ECHO}))
    for n in range(2):
        node.submit("r", n, wait=30)
    node.kill()
    [log] = node.data.glob("store/*.wal")
    log.rename(node.data / "elsewhere")
    node.start()
    assert node.request("POST", "/v1/plants/acme/routes/r", 1).json["code"] == "shard_damaged"
    until(lambda: log.name in recloser(node, "status").stdout)
    node.stop()
    (node.data / "elsewhere").rename(log)
    node.start()
    assert len(node.get("/v1/cases")["cases"]) == 2


def test_a_deleted_log_is_not_made_afresh_by_a_shard_that_had_not_used_it(conf, start_node):
    node = start_node(conf(routes={"r": ECHO}))
    node.submit("r", 0, wait=30)
    node.kill()
    [log] = node.data.glob("store/*.wal")
    log.unlink()
    assert shard_of(node, "other") != shard_of(node, "acme")
    (node.conf / "plants/other.yaml").write_text("")
    node.start()
    assert node.submit("r", 1, "other", wait=30)["state"] == "terminal"
    node.stop()
    node.start()
    assert node.request("POST", "/v1/plants/acme/routes/r", 1).status == 503


def test_a_case_whose_record_is_lost_is_listed_as_damaged_and_the_queue_goes_on(conf, start_node):
    node = start_node(conf(routes={"r": ECHO}))
    done = node.submit("r", 0, wait=30, key="done")
    node.post("/v1/plants/acme/pause")
    queued, following = (node.submit("r", n) for n in (1, 2))
    node.stop()
    with lmdb.open(str(shard_of(node)), subdir=False) as env, env.begin(write=True) as writing:
        for case in (done, queued):
            assert writing.delete(b"acme\0" + keys.CASE + case["case_id"].encode() + keys.RECORD)
    node.start()
    assert [case["reason"] for case in node.get("/v1/cases")["cases"]] == [None, "damaged_record", "damaged_record"]
    assert node.submit("r", 0, key="done")["reason"] == "damaged_record"
    node.post("/v1/plants/acme/resume")
    assert node.case(following, wait=30)["state"] == "terminal"
    until(lambda: node.get("/v1/plants")[0]["counts"]["open"] == 0)
    assert is_steady(node)


def test_a_ports_own_names_and_mistakes_stay_its_own_on_a_node_as_in_a_test(conf, start_node):
    names = "LongKey", "OwnNames", "Blocking"
    ports = {name: {"type": f"own_ports:{name}", "max_attempts": 1} for name in names}
    folder = conf(ports, {name: [{"to": name}] for name in names}, files={"own_ports.py": PORTS})
    node = start_node(folder)
    on_the_node = [node.submit(name, 7, wait=30) for name in names]
    for cases in (on_the_node, [run_route(folder, name, 7).case for name in names]):
        assert [case["reason"] or case["body"] for case in cases] == ["port_crashed", 7, "port_crashed"]
    assert node.request("GET", "/readyz").status == 200


def test_memory_follows_max_in_flight_when_every_item_sends_a_large_body(conf, start_node):
    item = [{"to": {"port": "slow", "body": "vars.all"}}]
    steps = [
        {"set_var": {"all": "body.text"}},
        {"split": {"expression": "body.items", "parallel": True, "steps": item}},
    ]
    node = start_node(
        conf({"slow": {"type": "own_ports:Slow", "max_in_flight": 16}}, {"r": steps}, files={"own_ports.py": PORTS})
    )
    worker = psutil.Process(node.actor("worker-0")["pid"])
    before = worker.memory_info().rss
    case, most = node.submit("r", {"text": "x" * 900_000, "items": list(range(600))}), 0
    while not node.case(case, wait=0.01)["finished_at"]:
        most = max(most, worker.memory_info().rss)
    assert node.case(case)["body"] == 900_002 and most - before < 100 << 20


def test_a_wait_is_not_prolonged_by_a_reboot_with_the_clock_set_back(conf, service, start_node):
    service.on("/look", busy_for(2))
    folder = conf({"look": service.entry("/look")}, {"r": [{"to": "look"}]})
    node = start_node(folder)
    node.kill()
    boot, offset_s = (node.data / "clock").read_text().split()
    (node.data / "clock").write_text(f"{boot} {float(offset_s) + 3600}")
    case = node.start().submit("r", 1)
    until(lambda: node.case(case)["waiting"])
    node.stop()
    (node.data / "clock").write_text(f"an-earlier-boot {offset_s}")
    service.on("/look", "found")
    assert node.start().case(case, wait=20)["body"] == "found"


def test_a_child_and_an_input_that_is_sent_again_keep_their_keys_after_a_restore(conf, service, start_node, tmp_path):
    routes = {"parent": [*SINK, {"enqueue": {"route": "child", "body": "['child', body]"}}], "child": SINK}
    folder = conf({"sink": service.entry("/sink", side_effect=True)}, routes)

    def finish(node):
        node.post("/v1/plants/acme/resume")
        node.submit("parent", "after the backup", key="A-2")
        until(lambda: node.get("/v1/plants")[0]["counts"].get("terminal") == 4)
        sent = sorted((got.data, got.headers["Idempotency-Key"]) for got in service.received)
        service.received.clear()
        return sent, node.case(early)["body"]

    node = start_node(folder)
    node.post("/v1/plants/acme/pause")
    early = node.submit("parent", "before the backup")
    recloser(node, "backup", tmp_path / "backup")
    first = finish(node)
    assert cli("restore", tmp_path / "backup", "--data", tmp_path / "new").returncode == 0
    assert finish(start_node(folder, data=tmp_path / "new")) == first and len(set(first[0])) == 4


def test_the_key_of_a_pruned_case_says_how_it_ended(conf, start_node):
    routes = {
        "fails": [{"fail": "no"}],
        "stops": [{"stop": "enough"}],
        "long": [{"split": {"expression": "body", "steps": [{"state_get": "body"}]}}],
    }
    node = start_node(conf(routes=routes))
    for route in routes:
        node.submit(route, list(range(3000)), wait=30, key="once")
    assert ask(node, "prune", "--older-than", "0")["cases"] == 3
    again = [node.submit(route, list(range(3000)), key="once") for route in routes]
    ended = [("failed_infra", "failed"), ("terminal", "stopped"), ("terminal", "completed")]
    assert [(case["state"], case["outcome"]) for case in again] == ended
    assert (ask(node, "verify")["ok"], ask(node, "verify")["cases"]) == (True, 0)


@pytest.mark.parametrize("path", ["prune", "move", "start-afresh", "cases", "pause"])
def test_a_route_cannot_take_a_path_of_the_api(conf, path):
    folder = conf(routes={"r": {"intake": {"path": path}, "steps": ECHO}})
    assert "the API itself uses this path" in recloser(None, "check", "--conf", folder, expect=2).output


@pytest.mark.parametrize("mistake", ["max_concurent_cases: 3", "mode: [", "node: ${NOT_SET_ANYWHERE}"])
def test_a_plant_with_a_mistake_is_held_at_a_start_and_the_others_run(conf, start_node, mistake):
    node = start_node(conf(routes={"r": ECHO}, plants=["acme", "other"]))
    node.post("/v1/plants/acme/pause")
    waiting = node.submit("r", "waiting")
    (node.conf / "plants/acme.yaml").write_text(mistake)
    assert node.request("POST", "/v1/reload").status == 422
    node.stop()
    node.start().post("/v1/plants/acme/resume")
    assert node.submit("r", 1, "other", wait=30)["state"] == "terminal"
    assert node.request("POST", "/v1/plants/acme/routes/r", 1).json["code"] == "plant_held"
    assert "plants/acme.yaml:" in recloser(node, "status").stdout
    assert node.request("GET", "/readyz").status == 200
    shutil.copy(node.conf / "plants/other.yaml", node.conf / "plants/third.yaml")
    node.post("/v1/reload")
    assert (node.submit("r", 1, "third", wait=30)["state"], node.case(waiting)["state"]) == ("terminal", "queued")
    (node.conf / "plants/acme.yaml").write_text("")
    node.post("/v1/reload")
    assert node.case(waiting, wait=30)["body"] == "waiting" and not ask(node, "status")["problems"]


def test_an_alert_reaches_a_pager_that_was_down_across_a_restart_under_one_key(conf, service, start_node):
    service.on("/pager", 503)
    node = start_node(conf(routes={"r": [{"fail": "no"}]}, alerts={"url": service.url("/pager")}))
    node.submit("r", 1, wait=30)
    until(lambda: len(service.received) == 2)
    node.kill()
    service.on("/pager", 200)
    tries = len(service.received)
    node.start()
    until(lambda: len(service.received) > tries)
    assert len({(got.headers["Idempotency-Key"], got.data) for got in service.received}) == 1
    assert service.received[-1].json["kind"] == "case_failed"


def test_resolve_and_a_forced_redrive_work_from_the_command_line_and_are_audited(conf, service, start_node):
    service.on("/ship", 403)
    ports = {name: service.entry(f"/{name}", side_effect=True) for name in ("ship", "refund")}
    steps = [{"do_try": {"steps": [{"to": "ship"}], "catch": [{"steps": [{"to": "refund"}], "propagate": True}]}}]
    node = start_node(conf(ports, {"r": steps}))
    case_id = (case := node.submit("r", [1]))["case_id"]
    until(lambda: node.case(case)["parked"])
    assert f"cases resolve {case_id}" in recloser(node, "cases", "show", case_id).stdout
    assert node.request("POST", f"/v1/plants/acme/cases/{case_id}/resolve", {"as": "maybe"}).status == 400
    recloser(node, "cases", "resolve", case_id, "--as", "refused", "--why", "no such parcel")
    assert (node.case(case, wait=30)["reason"], len(service.at("/refund"))) == ("http_403", 1)
    assert "port refund (step 0.c0.0)" in recloser(node, "cases", "redrive", "--state", "failed_infra", expect=1).stderr
    service.on("/ship", "shipped")
    recloser(node, "cases", "redrive", case_id, "--force")
    assert node.case(case, wait=30)["body"] == "shipped"
    audited = [(row["action"], row["why"]) for row in ask(node, "audit")]
    assert audited == [("cases redrive --force", None), ("cases resolve --as refused", "no such parcel")]
