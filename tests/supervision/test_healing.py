"""Supervision at each level, with real processes."""

import asyncio
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from tests.harness.node import is_alive, until

OWN_PORTS = """
    import asyncio, ctypes, os, signal, time
    from pathlib import Path
    from recloser import PortActor, ok

    HERE = Path(__file__).parent

    class Risky(PortActor):
        async def handle(self, call):
            if call.body == "poison":
                await asyncio.sleep(0.01)
                os.kill(os.getpid(), signal.SIGKILL)
            if call.body == "sly poison":
                asyncio.get_running_loop().call_soon(os._exit, 1)
            while not (HERE / "go").exists() or call.body == "sly poison":
                await asyncio.sleep(0.02)
            return ok(call.body)

    class Native(PortActor):
        def handle(self, call):
            return ctypes.string_at(0) if call.body == "segfault" else time.sleep(600)

    class Unborn(PortActor):
        def __init__(self):
            if not (HERE / "go").exists():
                raise RuntimeError("not yet")

        async def handle(self, call):
            return ok(1)
"""
TWO_WORKERS = ["plant_1", "plant_4"]  # their shards differ in parity


@pytest.fixture
def gate(service):
    """`/held` answers once this is set."""
    opened = threading.Event()

    async def held(got):
        while not opened.is_set():
            await asyncio.sleep(0.01)
        return {"n": got.json}

    service.on("/held", held)
    return opened


def own(conf, kind, plants=("acme",), **registry):
    ports = {"own": {"type": f"own_ports:{kind}", "deadline_ms": 600_000}}
    return conf(
        ports, {"r": [{"to": "own"}], "plain": [{"set_body": "body"}]}, plants, {"own_ports.py": OWN_PORTS}, **registry
    )


def held(conf, service, plants=("acme",), **registry):
    ports = {"held": service.entry("/held", deadline_ms=600_000), "sink": service.entry("/sink", side_effect=True)}
    return conf(ports, {"r": [{"to": "held"}, {"to": "sink"}], "plain": [{"set_body": "body"}]}, plants, **registry)


def alerts(node):
    return {(alert["kind"], alert["subject"]) for alert in node.get("/v1/alerts") if alert["active"]}


def running(node, path, other_than=None):
    """The process at `path`, once it runs and is not `other_than`."""

    def found():
        with suppress(OSError, AssertionError, StopIteration, psutil.NoSuchProcess):
            row = node.actor(path)
            if row["state"] == "running" and row["pid"] != (other_than and other_than.pid):
                return psutil.Process(row["pid"])
        return None

    return until(found, 60)


def replace(node, path, with_signal=signal.SIGKILL):
    (process := running(node, path)).send_signal(with_signal)
    return running(node, path, other_than=process)


def states(node, cases):
    return [node.case(case, wait=60)["state"] for case in cases]


def test_a_frozen_worker_is_replaced_while_the_other_goes_on(conf, service, gate, start_node):
    node = start_node(held(conf, service, TWO_WORKERS, supervision={"heartbeat_timeout_ms": 1500}), workers=2)
    frozen, other = (psutil.Process(node.actor(plant)["pid"]) for plant in TWO_WORKERS)
    assert frozen != other
    case = node.submit("r", 1, TWO_WORKERS[0])
    until(lambda: service.at("/held"))
    frozen.suspend()
    gate.set()
    assert node.submit("plain", 2, TWO_WORKERS[1], wait=30)["state"] == "terminal"
    assert states(node, [case]) == ["terminal"]
    assert not is_alive(frozen)
    assert len(service.at("/sink")) == 1


@pytest.mark.parametrize("poison", ["poison", "sly poison"])
def test_a_case_that_kills_its_worker_is_set_aside_and_its_neighbours_finish(conf, start_node, poison):
    node = start_node(own(conf, "Risky", supervision={"within_ms": 1}))
    if poison == "sly poison":  # no witness sees it, so it is found by running suspects alone, which must end
        (node.conf / "go").touch()
    node.post("/v1/plants/acme/pause")
    good, bad = [node.submit("r", n) for n in range(20)], node.submit("r", poison)
    node.request("POST", "/v1/plants/acme/resume")
    assert node.case(bad, wait=60)["reason"] == "poison"
    (node.conf / "go").touch()
    assert states(node, good) == ["terminal"] * 20
    assert ("case_failed", "r poison") in alerts(node)


def test_kills_from_outside_and_restarts_of_the_runner_condemn_no_case(conf, service, gate, start_node):
    node = start_node(held(conf, service, supervision={"within_ms": 1}))
    cases = [node.submit("r", n) for n in range(5)]
    for turn in range(1, 18):
        until(lambda: len(service.at("/held")) == 5 * turn)  # noqa: B023
        if turn <= 5:
            replace(node, "worker-0")
        else:
            node.post("/v1/restart", {"path": "node/worker-0/acme/runner"})
    gate.set()
    assert states(node, cases) == ["terminal"] * 5


def test_a_port_that_segfaults_or_blocks_harms_no_other_plant(conf, start_node):
    node = start_node(own(conf, "Native", ["acme", "other"], defaults={"max_attempts": 1}))
    assert node.submit("r", "segfault", wait=60)["reason"] == "port_crashed"
    node.post("/v1/plants/acme/routes/r?batch=true", ["block"] * 100)
    assert node.submit("plain", 1, "other", wait=30)["state"] == "terminal"
    assert node.actor("worker-0")["restarts"] == 0


def test_an_actor_over_its_budget_is_held_down_and_tried_again(conf, start_node):
    node = start_node(own(conf, "Unborn", supervision={"max_restarts": 2, "hold_ms": 300}))
    until(lambda: ("held_down", "port/own") in alerts(node) and node.actor("port/own")["state"] == "held_down")
    assert node.submit("plain", 1, wait=30)["state"] == "terminal"
    (node.conf / "go").touch()
    until(lambda: not alerts(node) and node.actor("port/own")["state"] == "running")
    assert node.submit("r", 1, wait=30)["state"] == "terminal"


def test_only_deaths_count_against_a_budget(conf, service, start_node):
    node = start_node(held(conf, service, supervision={"max_restarts": 1, "within_ms": 600_000, "hold_ms": 600_000}))
    for path in ["node/worker-0/acme", "node/worker-0", "node/gateway"] * 2:
        before = running(node, path)
        node.post("/v1/restart", {"path": path})
        running(node, path, other_than=None if path.endswith("acme") else before)
    replace(node, "worker-0").kill()
    until(lambda: ("held_down", "worker-0") in alerts(node))
    assert node.request("POST", "/v1/plants/acme/routes/plain", 1).status == 503
    node.post("/v1/restart", {"path": "node/worker-0"})
    until(lambda: not alerts(node))
    assert node.submit("plain", 1, wait=30)["state"] == "terminal"


def test_the_launcher_rebuilds_the_node_with_the_conf_of_the_last_reload(conf, service, gate, start_node):
    settings = {"supervision": {"heartbeat_timeout_ms": 1000, "within_ms": 1500}}
    node = start_node(held(conf, service, **settings))
    case = node.submit("r", 1)
    (node.conf / "routes/plain.yaml").write_text("steps: [{set_body: \"'reloaded'\"}]")
    node.post("/v1/reload")
    (node.conf / "routes/plain.yaml").write_text("steps: [{set_body: \"'half edited'\"}]")
    for harm in (psutil.Process.kill, psutil.Process.suspend):
        supervisor, family = running(node, "node"), node.processes()[1:]
        harm(supervisor)
        running(node, "node", other_than=supervisor)
        assert not any(map(is_alive, family))
    assert node.events("alert: the node supervisor died")
    gate.set()
    assert states(node, [case]) == ["terminal"]
    assert node.submit("plain", 1, wait=30)["body"] == "reloaded"
    until(lambda: not alerts(node))


def test_a_node_over_its_budget_is_held_down_and_can_still_be_stopped(conf, service, start_node):
    node = start_node(held(conf, service, supervision={"max_restarts": 1, "within_ms": 600_000, "hold_ms": 600_000}))
    replace(node, "node").kill()
    assert until(lambda: node.events("the node keeps dying"))[0]["delay_ms"] == 600_000
    assert len(node.processes()) == 1
    assert node.stop() == 0


@pytest.mark.parametrize("nth", range(1, 4) if os.environ.get("RECLOSER_LONG_TESTS") else [2])
def test_a_kill_of_each_process_as_it_is_born_is_survived(conf, service, start_node, nth):
    """The second is the node supervisor. A kill of Thespian's admin before it takes Thespian 5 s to notice."""
    node = start_node(held(conf, service, supervision={"within_ms": 1, "heartbeat_timeout_ms": 1000}))
    known = set(node.processes())
    running(node, "node").kill()
    seen = set()  # the admin lives only for a moment
    while len(born := sorted(seen, key=lambda p: p.pid)) < nth:
        seen |= set(filter(is_alive, set(node.processes()) - known))
    with suppress(psutil.NoSuchProcess):
        born[nth - 1].kill()

    def serves():
        with suppress(OSError):
            return node.request("POST", "/v1/plants/acme/routes/plain?wait=30", 1).status == 200

    until(serves, 60)


def test_a_reload_answers_once_every_worker_has_the_conf(conf, service, start_node):
    node = start_node(held(conf, service, supervision={"heartbeat_timeout_ms": 60_000}))
    held(conf, service, ["acme", "new"], supervision={"heartbeat_timeout_ms": 60_000})
    (worker := running(node, "worker-0")).suspend()
    with ThreadPoolExecutor() as pool:
        reloading = pool.submit(node.post, "/v1/reload")
        with pytest.raises(TimeoutError):
            reloading.result(0.3)
        worker.resume()
        reloading.result()
    assert node.submit("plain", 1, "new", wait=30)["state"] == "terminal"


def test_a_drain_cancels_nothing_and_a_kill_during_recovery_loses_nothing(conf, service, gate, start_node):
    node = start_node(held(conf, service, supervision={"drain_ms": 100}))
    cases = [node.submit("r", n) for n in range(5)]
    until(lambda: len(service.at("/held")) == 5)
    assert node.stop() == 0
    node.start().kill()
    gate.set()
    assert states(node.start(), cases) == ["terminal"] * 5
    assert sorted(got.json["n"] for got in service.at("/sink")) == list(range(5))


def test_a_drain_lets_running_cases_finish(conf, service, gate, start_node):
    node = start_node(held(conf, service, supervision={"drain_ms": 30_000}))
    node.submit("r", 1)
    until(lambda: service.at("/held"))
    node.launcher.send_signal(signal.SIGINT)
    until(lambda: node.request("GET", "/readyz").status == 503)
    gate.set()
    assert (node.launcher.wait(40), len(service.at("/sink"))) == (0, 1)


def test_one_item_sent_thirty_times_during_start_up_is_one_case(conf, service, gate, start_node):
    gate.set()
    node = start_node(held(conf, service))
    (worker := running(node, "worker-0")).suspend()
    with ThreadPoolExecutor(30) as pool:
        replies = [pool.submit(node.submit, "r", 1, wait=60, key="once") for _ in range(30)]
        worker.kill()
        cases = [reply.result() for reply in replies]
    assert len({case["case_id"] for case in cases}) == 1
    assert sum(not case["duplicate"] for case in cases) == 1
    assert [got.path for got in service.received] == ["/held", "/sink"]
