"""Metrics, readiness, alerts, logs and traces, each with the real program or protocol that reads it."""

import json
import os
import re
import shutil
import signal
import subprocess
import urllib.request
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from recloser.supervision.gateway.prometheus import FAMILIES, UNITS_PER_PORT
from tests.harness.commands import ask, recloser
from tests.harness.confs import write_conf
from tests.harness.node import Node, until
from tests.harness.service import Service, hang

ROOT = Path(__file__).parents[3]
CHATTY = """
    from recloser import PortActor, ok

    class Chatty(PortActor):
        async def handle(self, call):
            return ok(1, usage={f"unit_{call.body}": 5})
"""
WEDGE = """
    import recloser
    from recloser.actors.runner import CaseRunner

    def wedge(exchange):
        CaseRunner._may_lease = lambda self, **_: False
        return recloser.completed(exchange)
"""
needs_prometheus = pytest.mark.skipif(not shutil.which("prometheus"), reason="Prometheus is not installed")


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    """Plant acme has a parked case, two failed ones and an open breaker. Plant other has twenty finished ones."""
    folder = tmp_path_factory.mktemp("metrics")
    with Service() as service:
        service.on("/down", 503)
        service.on("/missing", 404)
        ports = {"chatty": {"type": "chatty:Chatty"}, "missing": service.entry("/missing", side_effect=True)}
        ports["down"] = service.entry("/down", max_attempts=1, breaker={"consecutive_failures": 1, "open_ms": 600_000})
        routes = {name: {"on_outage": "fail", "steps": [{"to": name}]} for name in ports}
        alerts = {"url": service.url("/pager"), "headers": {"Authorization": "Bearer pager-token"}}
        conf = write_conf(folder / "conf", ports, routes, ["acme", "other"], {"chatty.py": CHATTY}, alerts=alerts)
        with Node(conf, folder / "data") as node:
            for n in range(20):
                node.submit("chatty", n, "other", wait=30)
            for n in range(2):
                node.post("/v1/plants/acme/routes/down?wait=30", n, {"X-Correlation-Id": f"call-{n}"})
            parked = node.post("/v1/plants/acme/routes/missing", 1, {"X-Correlation-Id": "parks"})
            until(lambda: node.case(parked)["parked"])
            node.service = service
            yield node


def samples(node, token=None):
    families = text_string_to_metric_families(node.request("GET", "/metrics", token=token).data.decode())
    return {(s.name.removeprefix("recloser_"), *s.labels.values()): s.value for f in families for s in f.samples}


def test_metrics_count_what_happened_with_bounded_labels(busy):
    found = samples(busy)
    expected = {
        ("cases", "acme", "failed_infra"): 2,
        ("cases_parked", "acme"): 1,
        ("breaker_state", "acme", "down"): 2,
        ("breaker_state", "other", "down"): 0,
        ("port_calls_total", "acme", "down", "retryable"): 1,
        ("port_rejections_total", "breaker_open", "acme", "down"): 1,
        ("cases_finished_total", "other", "chatty", "terminal"): 20,
        ("process_up", "node/worker-0"): 1,
    }
    assert {key: found.get(key) for key in expected} == expected
    assert sum(key[0] == "port_usage_total" for key in found) == UNITS_PER_PORT


def test_metrics_need_a_token_and_show_its_plants_alone(busy):
    assert busy.request("GET", "/metrics", token="").status == 401
    labels = {label for key in samples(busy, busy.new_token("read", plants=["other"])) for label in key}
    assert "other" in labels and "acme" not in labels


def test_the_manual_and_the_rules_name_real_metrics():
    names = {f"recloser_{name}{'_total' * (family.type == 'counter')}" for name, family in FAMILIES.items()}
    assert set(re.findall(r"recloser_\w+", (ROOT / "docs/reference/monitoring.md").read_text())) == names
    assert set(re.findall(r"recloser_\w+", (ROOT / "deploy/alerts.yml").read_text())) <= names


@needs_prometheus
def test_promtool_accepts_the_metrics_and_the_rules(busy):
    subprocess.run(["promtool", "check", "metrics"], input=busy.request("GET", "/metrics").data, check=True)
    subprocess.run(["promtool", "check", "rules", ROOT / "deploy/alerts.yml"], check=True)


@needs_prometheus
def test_prometheus_scrapes_the_node_and_the_rules_fire(busy, tmp_path):
    settings = (ROOT / "deploy/prometheus.yml").read_text().replace("127.0.0.1:8420", urlsplit(busy.url).netloc)
    (tmp_path / "prometheus.yml").write_text(settings.replace("15s", "1s\n  evaluation_interval: 200ms"))
    shutil.copy(ROOT / "deploy/alerts.yml", tmp_path)
    create = re.search(r"recloser (tokens .*)", settings)[1].replace("'", "").split()
    (tmp_path / "recloser.token").write_text(recloser(busy, *create).stdout)
    command = [
        "prometheus",
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=db",
        "--web.listen-address=127.0.0.1:0",
    ]
    log = tmp_path / "log"

    def raised():
        address = re.search(r"Listening on.*address=(127\.0\.0\.1:[1-9]\d*)", log.read_text())
        with suppress(OSError, TypeError), urllib.request.urlopen(f"http://{address[1]}/api/v1/alerts") as reply:
            return {alert["labels"]["alertname"] for alert in json.load(reply)["data"]["alerts"]}

    with log.open("wb") as file, subprocess.Popen(command, cwd=tmp_path, stderr=file) as server:
        try:
            until(lambda: raised() == {"RecloserCasesParked", "RecloserBreakerOpen", "RecloserCasesFailed"}, 90)
        finally:
            server.kill()


def test_each_alert_is_pushed_once_and_logged_with_its_correlation_id(busy):
    stored = {(alert["kind"], alert["subject"]) for alert in ask(busy, "alerts")}
    pushed = until(lambda: len(busy.service.at("/pager")) >= len(stored) and busy.service.at("/pager"))
    assert sorted((got.json["kind"], got.json["subject"]) for got in pushed) == sorted(stored) and len(stored) == 4
    assert {got.headers["Authorization"] for got in pushed} == {"Bearer pager-token"}
    assert [line["correlation_id"] for line in busy.events("case failed")] == ["call-0", "call-1"]
    assert [line["correlation_id"] for line in busy.events("alert") if line.get("case_id")] == [
        "call-0",
        "call-1",
        "parks",
    ]


def test_a_push_that_fails_is_tried_again(conf, service, start_node):
    service.on("/pager", lambda _: 503 if len(service.received) == 1 else 200)
    node = start_node(conf(routes={"r": [{"fail": "nope"}]}, alerts={"url": service.url("/pager")}))
    node.submit("r", 1)
    first, second = until(lambda: len(service.received) == 2 and service.received)
    assert first.data == second.data


def test_readiness_fails_for_a_frozen_worker_and_for_a_queue_that_nobody_consumes(conf, service, start_node):
    service.on("/slow", hang)
    ports = {"slow": service.entry("/slow", deadline_ms=600_000)}
    routes = {"slow": [{"to": "slow"}], "wedge": [{"process": "faults:wedge"}]}
    plants, supervision = {"acme": {"max_concurrent_cases": 1}, "other": {}}, {"heartbeat_timeout_ms": 60_000}
    node = start_node(conf(ports, routes, plants, {"faults.py": WEDGE}, supervision=supervision))
    for n in range(2):
        node.submit("slow", n)
    until(lambda: service.received)
    assert node.request("GET", "/readyz").status == 200  # a queue behind a full slot is being consumed

    os.kill(pid := node.actor("worker-0")["pid"], signal.SIGSTOP)
    assert node.request("GET", "/readyz").json["code"] == "worker_down"
    assert [p["command"] for p in ask(node, "status")["problems"]] == ["recloser restart node/worker-0"]
    os.kill(pid, signal.SIGCONT)

    node.submit("wedge", 1, "other", wait=30)
    stuck = node.submit("wedge", 2, "other")
    until(lambda: node.request("GET", "/readyz").json.get("code") == "not_consuming")
    ask(node, "restart", "node/worker-0")
    until(lambda: node.case(stuck, wait=30)["state"] == "terminal")  # the old worker ends its waits as it leaves


def test_a_case_is_one_connected_trace_across_a_crash(conf, service, start_node):
    trace_id, caller = "ab" * 16, "cd" * 8
    service.on("/v1/traces", lambda _: web.Response())
    service.on("/lookup", lambda got: 503 if got.headers["X-Attempt"] == "1" else {"secret": "a body"})
    ports = {"lookup": service.entry("/lookup"), "sink": service.entry("/sink", side_effect=True)}
    route = [{"to": {"port": "lookup", "key": "'mine'"}}, {"to": "lookup"}, {"to": "sink"}]
    node = start_node(conf(ports, {"r": route}), env={"OTEL_EXPORTER_OTLP_ENDPOINT": service.url("")})
    ask(node, "breakers", "open", "acme", "sink")
    case = node.post("/v1/plants/acme/routes/r", 1, {"traceparent": f"00-{trace_id}-{caller}-01"})
    until(lambda: node.case(case)["waiting"])
    node.kill()
    node.start()
    ask(node, "breakers", "reset", "acme", "sink")
    assert node.case(case, wait=30)["state"] == "terminal"
    assert node.stop() == 0

    exports = [ExportTraceServiceRequest.FromString(got.data) for got in service.at("/v1/traces")]
    root, *calls = [span for e in exports for r in e.resource_spans for s in r.scope_spans for span in s.spans]
    assert (root.name, root.trace_id.hex(), root.parent_span_id.hex()) == ("case r", trace_id, caller)
    assert {span.parent_span_id for span in calls} == {root.span_id}
    sent = [got.headers["traceparent"] for got in service.received if got.path != "/v1/traces"]
    assert [f"00-{span.trace_id.hex()}-{span.span_id.hex()}-01" for span in calls] == sent
    assert [span.status.code for span in calls] == [2, 0, 2, 0, 0]
    assert all(root.start_time_unix_nano <= s.start_time_unix_nano <= root.end_time_unix_nano for s in calls)
    assert not any(b"a body" in got.data for got in service.at("/v1/traces"))


def test_with_no_collector_nothing_of_opentelemetry_is_loaded(conf, start_node):
    node = start_node(conf(routes={"r": [{"set_body": "body"}]}), env={"PYTHONPROFILEIMPORTTIME": "1"})
    node.submit("r", 1, wait=30)
    assert "recloser.supervision.monitoring.traces" in node.log and "opentelemetry" not in node.log
