"""The node as processes: what it is made of, what it listens on, and that it ends whole."""

import json
import os
import signal
import stat
from collections import Counter

import psutil
import pytest

from tests.harness.node import cli, is_alive, until

PORTS = """
    import os
    from recloser import PortActor, ok

    class Here(PortActor):
        async def handle(self, call):
            return ok(os.getpid())

    class Apart(PortActor):
        def handle(self, call):
            return ok(os.getpid())
"""


@pytest.fixture
def folder(conf):
    ports = {"here": {"type": "own:Here"}, "apart": {"type": "own:Apart"}}
    routes = {name: [{"to": name}] for name in ports}
    return conf(ports, routes, ["acme", "bolt"], {"own.py": PORTS})


def test_each_plant_has_a_runner_and_a_breaker_and_an_actor_for_each_port(folder, start_node):
    node = start_node(folder, workers=2)
    apart_pid = node.submit("apart", {}, wait=20)["body"]
    rows = json.loads(node.cli("tree", "--json").stdout)

    assert {tuple(row) for row in rows} == {("path", "kind", "plant_id", "pid", "restarts", "state")}
    kinds = {"node": 1, "gateway": 1, "worker": 2, "plant": 2, "runner": 2, "breaker": 4, "port": 4}
    assert Counter(row["kind"] for row in rows) == kinds
    pids = [row["pid"] for row in rows if row["kind"] in ("node", "gateway", "worker")]
    assert len({*pids, apart_pid, node.launcher.pid}) == 6
    assert node.actor("acme/port/apart")["pid"] == apart_pid
    assert node.actor("acme/port/here")["pid"] == node.submit("here", {}, wait=20)["body"] == node.actor("acme")["pid"]


def test_no_process_is_left_of_starting_the_actor_system(folder, start_node):
    node = start_node(folder)
    shown = {row["pid"] for row in node.get("/v1/tree") if row["pid"]}
    assert {process.pid for process in node.processes()} == {node.launcher.pid, *shown}


def test_a_node_whose_ports_speak_no_http_does_not_load_the_client(conf, start_node):
    port = """
        import sys
        from recloser import PortActor, ok

        class Modules(PortActor):
            async def handle(self, call):
                return ok(list(sys.modules))
    """
    node = start_node(conf({"modules": {"type": "own:Modules"}}, {"r": [{"to": "modules"}]}, files={"own.py": port}))
    assert {"lmdb", "pyreqwest", "prometheus_client"} & set(node.submit("r", {}, wait=20)["body"]) == {"lmdb"}


def test_every_listener_is_on_loopback_and_the_data_folder_is_private(folder, start_node):
    node = start_node(folder)
    node.submit("apart", {}, wait=20)
    sockets = [found for process in node.processes() for found in process.net_connections()]

    assert {found.laddr.ip for found in sockets if found.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    assert stat.S_IMODE(node.data.stat().st_mode) == 0o700
    assert stat.S_IMODE((node.data / "admin.token").stat().st_mode) == 0o600


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_nothing_outlives_the_launcher(folder, start_node, how):
    node = start_node(folder, workers=2)
    apart_pid = node.submit("apart", {}, wait=20)["body"]
    family = node.processes()
    assert {row["pid"] for row in node.get("/v1/tree") if row["pid"]} <= {process.pid for process in family}
    if how == signal.SIGKILL:
        os.kill(apart_pid, signal.SIGSTOP)

    node.launcher.send_signal(how)
    status = node.launcher.wait(30)

    until(lambda: not any(map(is_alive, family)))
    assert status == 0 or how not in (signal.SIGTERM, signal.SIGINT)


def test_two_nodes_run_side_by_side_and_a_second_on_one_folder_is_refused(folder, start_node):
    first, second = start_node(folder), start_node(folder)
    case = first.submit("here", {}, wait=20)

    refused = cli("serve", "--conf", folder, "--data", first.data, "--listen", "127.0.0.1:0")

    assert refused.returncode == 2
    assert f"another node is running on {first.data}" in refused.stderr
    assert second.submit("here", {}, wait=20)["body"] != case["body"]
    assert second.request("GET", f"/v1/plants/acme/cases/{case['case_id']}").status == 404
    assert second.request("GET", "/v1/tree", token=first.token).status == 401
    assert first.case(case)["state"] == "terminal"


def test_a_taken_address_is_refused_by_name(folder, start_node, tmp_path):
    address = start_node(folder).url.removeprefix("http://")
    refused = cli("serve", "--conf", folder, "--data", tmp_path / "other", "--listen", address)
    assert refused.returncode == 2
    assert f"cannot listen on {address}" in refused.stderr


def test_the_number_of_workers_can_change_between_runs(folder, start_node):
    node = start_node(folder, workers=3)
    cases = [node.submit("here", {}, plant, wait=20, key="once") for plant in ("acme", "bolt")]
    node.stop()

    node = start_node(folder, data=node.data, workers=1)

    again = [node.submit("here", {}, plant, key="once") for plant in ("acme", "bolt")]
    assert [(case["case_id"], case["body"], True) for case in cases] == [
        (case["case_id"], case["body"], case["duplicate"]) for case in again
    ]
