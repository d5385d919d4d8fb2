"""A fleet in good health, as its clients and its operator see it."""

import shutil
import subprocess
import sys

import pytest
import trustme

from tests.harness.commands import ask, recloser
from tests.harness.node import cli, until


def test_any_node_reaches_every_plant_and_a_plant_can_be_moved(fleet, service):
    a, b = fleet["a"], fleet["b"]
    filed = a.submit("file", 1, "beta", wait=20)
    assert filed["body"] == "b"
    assert a.submit("rows", b"one\ntwo\n", "beta", wait=20)["outcome"] == "completed"
    assert a.get(f"/v1/cases/{filed['case_id']}")["plant_id"] == "beta"
    assert [plant["plant_id"] for plant in a.get("/v1/plants")] == ["alpha", "beta"]
    assert a.request("POST", "/v1/plants/nobody/pause").status == 404
    a.post("/v1/restart", {"path": "b@node/worker-0"})
    until(lambda: a.request("GET", "/v1/plants/beta/cases").status == 200 and b.actor("node/worker-0")["restarts"])

    made = a.post("/v1/tokens", {"plants": ["beta"], "scopes": ["read"]})
    until(lambda: b.request("GET", "/v1/plants/beta/cases", token=made["token"]).status == 200)
    b.post(f"/v1/tokens/{made['id']}/revoke")
    until(lambda: a.request("GET", "/v1/plants/beta/cases", token=made["token"]).status == 401)
    assert a.request("POST", "/v1/nodes/a/commands", b"").status == 403
    assert b.request("GET", "/v1/plants", token=a.token).status == 401

    assert "unknown node" in recloser(a, "plants", "move", "beta", "c", expect=2).output
    assert a.request("POST", "/v1/plants/beta/start-afresh").json["code"] == "not_lost"
    recloser(b, "plants", "move", "beta", "a")
    assert {row["node"]: row["plants"] for row in ask(a, "nodes")} == {"a": ["alpha", "beta"], "b": []}
    assert (a.data / "receipts/beta/plain").read_text() == "1"
    assert b.case(filed)["body"] == "b"

    assert a.stop() == 0
    assert b.submit("file", 2, "beta", wait=20)["body"] == "b"
    until(lambda: [row["state"] for row in ask(b, "nodes")] == ["stopped", "up"])  # it reads them once a beat


def test_a_new_node_takes_a_share_and_says_that_its_conf_differs(new_fleet, fleet_conf, tmp_path):
    fleet = new_fleet(fleet_conf(["p1", "p2", "p3", "p4"]))
    a = fleet.start("a")
    other = shutil.copytree(fleet.conf, tmp_path / "other")
    (other / "routes/extra.yaml").write_text("steps: []")
    b = fleet.start("b", conf=other)
    until(lambda: sorted(fleet.owners().values()) == ["a", "a", "b", "b"])

    def differences():
        return [problem["what"] for problem in a.get("/v1/status")["problems"] if problem["kind"] == "conf_differs"]

    until(lambda: "the conf of node b differs from that of node a" in differences())
    until(lambda: a.post("/v1/alerts/clear", {"kind": "conf_differs"})["cleared"] and not differences())
    (other / "routes/extra.yaml").unlink()
    b.post("/v1/reload")
    until(lambda: len({row["conf"] for row in a.get("/v1/nodes")}) == 1)

    twin = cli(
        "serve",
        "--conf",
        other,
        "--data",
        tmp_path / "twin",
        "--listen",
        "127.0.0.1:0",
        "--fleet",
        fleet.url,
        "--node",
        "a",
    )
    assert twin.returncode == 2
    assert "has a running node named a" in twin.stderr


def test_the_log_stays_short_and_a_backup_restores_into_a_new_fleet(new_fleet, fleet_conf, tmp_path):
    fleet = new_fleet(fleet_conf(["alpha"], store={"log_bytes": 20_000}))
    a = fleet.start("a")
    token = a.new_token("read", plants=["alpha"])
    upload = a.submit("rows", b"one\n", "alpha", wait=20)
    for _ in range(30):
        a.submit("echo", "x" * 20_000, "alpha", wait=20)
        a.post("/v1/plants/alpha/prune", {"older_than_ms": 0})
    until(lambda: fleet.sql("SELECT coalesce(sum(length(batch)), 0) < 400000 FROM recloser.log") == [(True,)])
    until(lambda: fleet.sql("SELECT count(DISTINCT version) FROM recloser.chunks") == [(1,)])
    assert a.request("GET", f"/v1/cases/{upload['case_id']}").status == 404
    filed = a.submit("file", 1, "alpha", wait=20, key="one")
    assert "--fleet" in recloser(a, "backup", tmp_path / "backup", expect=2).output
    assert "--fleet" in recloser(a, "verify", expect=2).output
    recloser(None, "backup", tmp_path / "backup", "--fleet", fleet.url)
    assert ask(None, "verify", tmp_path / "backup") == {"ok": True, "cases": 1, "problem_count": 0, "problems": []}
    fleet.destroy("a")

    recloser(None, "restore", tmp_path / "backup", "--data", tmp_path / "b")
    restored = new_fleet(fleet.conf)
    b = restored.start("b")
    assert b.submit("file", 1, "alpha", key="one")["case_id"] == filed["case_id"]
    assert [plant["paused"] for plant in b.get("/v1/plants")] == [True]
    assert b.request("GET", "/v1/plants", token=token).status == 401
    assert [record["state"] for record in b.get("/v1/tokens")] == ["revoked"]
    assert (b.data / "receipts/alpha/durable").read_text() == "1"
    assert b.get("/v1/audit")[-1]["action"] == "tokens create"


def test_nodes_forward_over_tls(postgres, fleet_conf, start_node, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "node.pem")
    options = "--fleet", postgres.url(postgres.new_database()), "--tls-cert", tmp_path / "node.pem"
    conf = fleet_conf()
    start_node(conf, *options, "--node", "a", data=tmp_path / "a")
    b = start_node(conf, *options, "--node", "b", env={"RECLOSER_CA_FILE": str(tmp_path / "ca.pem")})
    assert [row["url"][:6] for row in ask(b, "nodes")] == ["https:", "https:"]
    assert ask(b, "plants", "pause", "alpha")["paused"] is True


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--node a", "needs both --fleet and --node"),
        ("--fleet db:5432 --node a", "takes a PostgreSQL URL"),
        ("--fleet postgresql://db/x --node a/b", "a node's name is"),
        ("--fleet postgresql://db/x --node a --advertise pune", "--advertise takes a URL"),
        ("--fleet postgresql://db/x --node a --advertise http://pune.example", "in the clear"),
        ("--fleet postgresql://db/x --node a --listen 0.0.0.0:0 --behind-proxy", "give --advertise"),
    ],
)
def test_bad_options_are_refused_by_name(tmp_path, arguments, message):
    assert message in recloser(None, "serve", "--data", tmp_path / "data", *arguments.split(), expect=2).output


def test_a_single_node_loads_nothing_of_the_fleet():
    code = "import sys, recloser.supervision.cli.serve, recloser.supervision.launcher; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "recloser.supervision.worker" in loaded
    assert not [name for name in loaded if name.startswith(("psycopg", "recloser.supervision.fleet"))]
