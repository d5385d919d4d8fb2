"""A node with several gateways keeps each promise through any of them."""

import hmac
import http.client
import itertools
import json
import ssl
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import urlsplit

import psutil
import pytest
import trustme

from tests.harness.confs import write_conf
from tests.harness.node import Node, cli, is_alive, until

GATEWAYS = "gateway", "gateway-1", "gateway-2"
FIRST, SECOND, THIRD = GATEWAYS
ROUTES = {"echo": [{"set_body": "body"}]}
ECHO = "/v1/plants/acme/routes/echo?wait=30"
PATIENT = {"heartbeat_timeout_ms": 60_000}


def gateways(node):
    """Their processes, once all run."""

    def found():
        with suppress(OSError, http.client.HTTPException, psutil.NoSuchProcess):
            rows = [row for row in node.get("/v1/tree") if row["kind"] == "gateway"]
            if all(row["state"] == "running" for row in rows):
                return {row["path"].removeprefix("node/"): psutil.Process(row["pid"]) for row in rows}
        return None

    return until(found)


def replaced(node, name, process):
    return until(lambda: gateways(node)[name] != process)


@contextmanager
def frozen(*processes):
    for process in processes:
        process.suspend()
    try:
        until(lambda: all(process.status() == psutil.STATUS_STOPPED for process in processes))
        yield
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()


class Line:
    """A connection that one chosen gateway has accepted."""

    def __init__(self, node, name, processes=None, tls=None):
        self._token = node.token
        processes = processes or gateways(node)
        address = urlsplit(node.url).netloc
        kind, options = (http.client.HTTPSConnection, {"context": tls}) if tls else (http.client.HTTPConnection, {})
        self.connection = kind(address, timeout=40, **options)
        with frozen(*(process for other, process in processes.items() if other != name)):
            self.connection.connect()
            own = self.connection.sock.getsockname()
            until(lambda: any(found.raddr == own for found in processes[name].net_connections()))

    def send(self, method, path, body=None, token=None, **headers):
        headers["Authorization"] = f"Bearer {token or self._token}"
        self.connection.request(method, path, None if body is None else json.dumps(body), headers)

    def answer(self):
        reply = self.connection.getresponse()
        return reply.status, json.loads(reply.read())

    def ask(self, *request, **options):
        self.send(*request, **options)
        return self.answer()

    def status(self, *request, **options):
        return self.ask(*request, **options)[0]


@pytest.fixture
def line_to():
    with ExitStack() as stack:

        def opened(*arguments, **options):
            line = Line(*arguments, **options)
            stack.callback(line.connection.close)
            return line

        yield opened


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gateways")
    conf = write_conf(folder / "conf", None, ROUTES, supervision=PATIENT)
    with Node(conf, folder / "data", "--gateways", 3, workers=2) as node:
        yield node
        assert "Traceback" not in node.log


@pytest.fixture
def lines(node, line_to):
    return {name: line_to(node, name) for name in GATEWAYS}


def new_token(line):
    status, made = line.ask("POST", "/v1/tokens", {"plants": ["acme"], "scopes": ["submit"]})
    assert status == 201
    return made


@pytest.mark.parametrize("name", [FIRST, SECOND])
def test_a_token_works_at_every_gateway_once_it_is_made_and_at_none_once_it_is_revoked(lines, name):
    for _ in range(10):
        made = new_token(lines[name])
        assert [line.status("POST", ECHO, 1, made["token"]) for line in lines.values()] == [200] * 3
        assert lines[name].status("POST", f"/v1/tokens/{made['id']}/revoke") == 200
        assert [line.status("POST", ECHO, 1, made["token"]) for line in lines.values()] == [401] * 3
    assert lines[THIRD].ask("GET", "/v1/tokens") == lines[FIRST].ask("GET", "/v1/tokens")


@pytest.mark.parametrize("name", [FIRST, SECOND])
def test_a_plant_is_known_at_every_gateway_once_it_is_added_and_at_none_once_it_is_removed(lines, name):
    plant = f"/v1/plants/late-{name}"
    webhooks = {"pushes": {"route": "echo", "scheme": "github", "secret": "the-hooks-secret"}}
    signature = {"X-Hub-Signature-256": "sha256=" + hmac.digest(b"the-hooks-secret", b"{}", "sha256").hex()}

    def statuses(path):
        return [line.status("POST", f"{plant}/{path}", {}, **signature) for line in lines.values()]

    assert lines[name].status("PUT", plant, {}) == 201
    assert (statuses("routes/echo?wait=30"), statuses("webhooks/pushes")) == ([200] * 3, [401] * 3)
    assert lines[name].status("PUT", plant, {"webhooks": webhooks}) == 200
    assert statuses("webhooks/pushes") == [202] * 3
    assert lines[name].status("DELETE", plant) == 200
    assert statuses("routes/echo") == [404] * 3


def test_a_frozen_gateway_holds_up_no_revocation_and_does_not_miss_it(node, lines):
    made = new_token(lines[FIRST])
    assert lines[THIRD].status("POST", ECHO, 1, made["token"]) == 200
    with frozen(gateways(node)[THIRD]):
        assert lines[SECOND].status("POST", f"/v1/tokens/{made['id']}/revoke") == 200
        lines[THIRD].send("POST", ECHO, 1, made["token"])
    assert lines[THIRD].answer()[0] == 401


def test_a_revocation_holds_at_a_gateway_that_had_not_heard_of_it_when_the_first_died(node, lines):
    made = new_token(lines[FIRST])
    assert lines[THIRD].status("POST", ECHO, 1, made["token"]) == 200
    before = gateways(node)
    with frozen(before[THIRD]):
        assert lines[FIRST].status("POST", f"/v1/tokens/{made['id']}/revoke") == 200
        lines[THIRD].send("POST", ECHO, 1, made["token"])
        before[FIRST].kill()
    assert lines[THIRD].answer()[0] == 401
    replaced(node, FIRST, before[FIRST])


def test_a_gateway_that_has_missed_a_change_is_still_alive_to_a_probe(node, lines):
    processes = gateways(node)
    with frozen(processes[THIRD]):
        new_token(lines[FIRST])
        processes[FIRST].suspend()
    try:
        assert lines[THIRD].status("GET", "/healthz") == 200
    finally:
        processes[FIRST].resume()


def test_submissions_do_not_need_the_first_gateway(node, lines):
    assert lines[SECOND].status("POST", ECHO, 1) == 200
    with frozen(gateways(node)[FIRST]):
        assert lines[SECOND].ask("POST", ECHO, 7)[1]["body"] == 7
        assert lines[SECOND].status("GET", "/v1/status") == 200


def test_there_is_one_audit_log(lines):
    for name, line in lines.items():
        assert line.status("POST", "/v1/plants/acme/resume", {"why": f"through {name}"}) == 200
    for line in lines.values():
        whys = [entry["why"] for entry in line.ask("GET", "/v1/audit?limit=3")[1]]
        assert whys == [f"through {name}" for name in reversed(GATEWAYS)]


def test_a_reload_reaches_every_gateway_before_it_is_answered_and_keeps_added_plants(node, lines):
    assert lines[FIRST].status("PUT", "/v1/plants/kept", {}) == 201
    assert lines[THIRD].status("GET", "/healthz") == 200
    write_conf(node.conf, None, {"fresh": [{"set_body": "body"}]}, supervision=PATIENT)
    assert lines[SECOND].ask("POST", "/v1/reload")[1]["changed"] == ["route fresh"]
    assert [line.status("POST", "/v1/plants/kept/routes/fresh?wait=30", 1) for line in lines.values()] == [200] * 3


@pytest.mark.parametrize(("asked", "target"), [(FIRST, SECOND), (SECOND, FIRST), (SECOND, SECOND)])
def test_any_gateway_restarts_any_other_or_itself_and_audits_that_once(node, lines, asked, target):
    before = gateways(node)
    why = f"{asked} restarts {target}"
    assert lines[asked].status("POST", "/v1/restart", {"path": f"node/{target}", "why": why}) == 200
    replaced(node, target, before[target])
    assert [name for name, process in gateways(node).items() if process != before[name]] == [target]
    assert [entry["why"] for entry in node.get("/v1/audit")].count(why) == 1


def test_a_gateway_that_is_held_down_shows_in_status_and_alerts_through_the_others(conf, start_node, line_to):
    supervision = PATIENT | {"max_restarts": 1, "within_ms": 600_000, "hold_ms": 600_000}
    node = start_node(conf(routes=ROUTES, supervision=supervision), "--gateways", 3)
    line = line_to(node, SECOND)
    (first_life := gateways(node)[THIRD]).kill()
    replaced(node, THIRD, first_life)
    gateways(node)[THIRD].kill()

    until(lambda: [alert["subject"] for alert in line.ask("GET", "/v1/alerts")[1] if alert["active"]] == [THIRD])
    assert "node/gateway-2 is held_down" in node.cli("status").stdout
    assert line.ask("POST", "/v1/alerts/clear")[1] == {"cleared": 1}
    assert line.status("POST", "/v1/restart", {"path": "node/gateway-2"}) == 200
    assert line_to(node, THIRD).status("POST", ECHO, 1) == 200


def test_no_accepted_case_is_lost_or_doubled_when_each_gateway_is_killed_under_load(conf, service, start_node):
    ports = {"sink": service.entry("/sink", side_effect=True)}
    node = start_node(conf(ports, {"send": [{"to": "sink"}]}), "--gateways", 3, workers=2)
    token = node.new_token("submit")
    numbers, accepted, enough = itertools.count(), {}, threading.Event()

    def submit_until_enough():
        while not enough.is_set() and (number := next(numbers)) < 50_000:
            while number not in accepted and node.launcher.poll() is None:
                with suppress(OSError, http.client.HTTPException):
                    key = {"Idempotency-Key": str(number)}
                    reply = node.request("POST", "/v1/plants/acme/routes/send", {"n": number}, key, token)
                    assert reply.status in (200, 202), reply.data
                    accepted[number] = reply.json

    def let_more_in():
        target = len(accepted) + 100
        until(lambda: len(accepted) >= target)

    with ThreadPoolExecutor(8) as pool:
        senders = [pool.submit(submit_until_enough) for _ in range(8)]
        try:
            for names in ([SECOND], [FIRST], [THIRD], GATEWAYS):
                let_more_in()
                before = gateways(node)
                for name in names:
                    before[name].kill()
                for name in names:
                    replaced(node, name, before[name])
            let_more_in()
        finally:
            enough.set()
        for sender in senders:
            sender.result()

    assert {node.case(case, wait=30)["state"] for case in accepted.values()} == {"terminal"}
    assert Counter(got.json["n"] for got in service.at("/sink")) == dict.fromkeys(accepted, 1)


def test_a_drain_answers_those_who_wait_at_every_gateway(conf, start_node, line_to):
    node = start_node(conf(routes=ROUTES), "--gateways", 3)
    node.post("/v1/plants/acme/pause")
    lines = [line_to(node, name) for name in GATEWAYS]
    for line in lines:
        line.send("POST", ECHO, 1)
    until(lambda: len(node.get("/v1/plants/acme/cases")["cases"]) == 3)
    family = node.processes()

    assert line_to(node, SECOND).status("POST", "/v1/stop") == 202

    assert [line.answer()[1]["state"] for line in lines] == ["queued"] * 3
    assert node.launcher.wait(30) == 0
    assert not any(map(is_alive, family))


def test_a_webhook_senders_rate_holds_for_all_gateways_together(conf, start_node, line_to):
    node = start_node(conf(routes=ROUTES, gateway={"webhooks_per_s": 1}), "--gateways", 3)
    lines = [line_to(node, name) for name in GATEWAYS]
    assert [line.status("POST", "/v1/plants/acme/webhooks/none", {}) for line in lines] == [401, 429, 429]


def test_max_connections_holds_for_all_gateways_together(conf, start_node, line_to):
    node = start_node(conf(routes=ROUTES, gateway={"max_connections": 4}), "--gateways", 2)
    processes = gateways(node)
    lines = []
    for name in (FIRST, FIRST, FIRST, SECOND, SECOND):
        lines.append(line_to(node, name, processes))
        assert lines[-1].status("GET", "/v1/routes") == 200
    with pytest.raises(ConnectionError):
        lines.pop(3).ask("GET", "/v1/routes")
    assert [line.status("GET", "/v1/routes") for line in lines] == [200] * 4


def test_a_gateway_with_more_than_its_share_of_connections_asks_some_to_connect_again(conf, start_node, line_to):
    node = start_node(conf(routes=ROUTES, gateway={"stall_ms": 2000}), "--gateways", 2)
    processes = gateways(node)
    lines = []
    for _ in range(20):
        lines.append(line_to(node, FIRST, processes))
        assert lines[-1].status("GET", "/v1/routes") == 200

    def some_were_closed():
        assert {line.status("GET", "/v1/routes") for line in lines} == {200}
        return any(line.connection.sock is None for line in lines)

    until(some_were_closed)
    assert sum(line.connection.sock is not None for line in lines) >= 10


def test_every_gateway_serves_tls(conf, start_node, line_to, tmp_path):
    authority = trustme.CA()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "node.pem")
    node = start_node(conf(routes=ROUTES), "--gateways", 2, "--tls-cert", tmp_path / "node.pem")
    authority.configure_trust(context := ssl.create_default_context())
    rows = json.loads(node.cli("tree", "--json").stdout)
    processes = {row["path"]: psutil.Process(row["pid"]) for row in rows if row["kind"] == "gateway"}
    assert [line_to(node, path, processes, context).status("POST", ECHO, 1) for path in processes] == [200] * 2


@pytest.mark.parametrize(("workers", "gateway_count", "shards"), [(4, 1, 8), (6, 2, 12), (9, 3, 9)])
def test_gateways_and_a_new_folders_shards_grow_with_the_workers(conf, start_node, workers, gateway_count, shards):
    plants = [f"plant_{number}" for number in range(120)]
    node = start_node(conf(routes=ROUTES, plants=plants), workers=workers)
    rows = node.get("/v1/tree")
    kinds = Counter(row["kind"] for row in rows)
    assert (kinds["gateway"], kinds["worker"]) == (gateway_count, workers)
    assert len({row["pid"] for row in rows if row["kind"] == "plant"}) == workers
    assert json.loads((node.data / "format.json").read_text())["shards"] == shards
    assert {node.submit("echo", 1, plant, wait=30)["state"] for plant in plants} == {"terminal"}


def test_a_folder_keeps_its_shards_and_the_node_says_that_they_cap_its_workers(conf, start_node):
    node = start_node(conf(routes=ROUTES))
    case = node.submit("echo", 1, wait=30)
    node.stop()
    node = start_node(node.conf, data=node.data, workers=12)
    assert Counter(row["kind"] for row in node.get("/v1/tree"))["worker"] == 8
    assert node.events("the data folder has 8 shards")
    assert node.case(case)["state"] == "terminal"


def test_a_fleets_node_refuses_more_than_one_gateway(tmp_path):
    fleet = "--fleet", "postgresql://127.0.0.1:9/none", "--node", "a"
    refused = cli("serve", "--data", tmp_path / "data", *fleet, "--gateways", 2)
    assert (refused.returncode, "a fleet's node has one gateway" in refused.stderr) == (2, True)
