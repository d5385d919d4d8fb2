import re
import shlex
import shutil
from pathlib import Path

import pytest

from recloser import non_retryable
from recloser.testing import Rehearsal
from tests.harness.node import cli, until
from tests.harness.routes import ports_of

ROOT = Path(__file__).parents[2]
CONF = ROOT / "examples/orders/conf"
SMALL, LARGE = {"id": "A-1", "amount": 40}, {"id": "A-2", "amount": 2500}
PORTS = ("reserve", "release", "charge", "refund", "ship", "remind")


@pytest.fixture
def shop():
    with Rehearsal(CONF, {name: {"of": name} for name in PORTS}) as rehearsal:
        yield rehearsal


def test_a_small_order_ships_at_once_and_is_followed_up_after_three_days(shop):
    case = shop.submit("order", SMALL)
    shop.advance("71h")
    assert (shop.case(case).state, ports_of(shop.calls)) == ("waiting", ["reserve", "charge", "ship"])
    shop.advance("61m")
    assert (shop.case(case).body, ports_of(shop.calls)[3:]) == ({"of": "ship"}, ["remind"])


@pytest.mark.parametrize(("approval", "reason"), [(None, "signal_timeout"), ({"approved": False}, "not_approved")])
def test_a_large_order_that_is_not_approved_is_released(shop, approval, reason):
    case = shop.submit("order", LARGE)
    if approval:
        shop.signal(case, "approval", approval)
    assert (shop.wait(case).reason, ports_of(shop.calls)) == (reason, ["reserve", "release"])


def test_an_order_that_cannot_be_shipped_is_refunded_and_released(shop):
    shop.ports["ship"] = non_retryable("http_422", status=422)
    case, calls = shop.run("order", SMALL)
    assert (case.state, case.reason) == ("failed_infra", "http_422")
    assert [(call.port, call.body) for call in calls[3:]] == [
        ("refund", {"of": "charge"}),
        ("release", {"of": "reserve"}),
    ]


@pytest.mark.parametrize("example", ["orders", "nightly"])
def test_the_commands_in_the_readme_work(example, monkeypatch):
    monkeypatch.chdir(ROOT)
    for line in re.findall(r"^recloser (.*)", (ROOT / "examples" / example / "README.md").read_text(), re.MULTILINE):
        done = cli(*shlex.split(line))
        assert (done.returncode, done.stderr) == (0, ""), done.stdout


def test_an_order_is_approved_over_http_across_a_kill(service, start_node, tmp_path):
    registry = shutil.copytree(CONF, tmp_path / "conf") / "registry.yaml"
    registry.write_text(registry.read_text().replace("http://127.0.0.1:8500", service.url("")))
    for name in PORTS:
        service.on(f"/{name}", lambda got: {"got": got.json})
    node = start_node(registry.parent)
    case = node.submit("order", LARGE, "shop")
    until(lambda: node.case(case)["state"] == "waiting")
    assert (
        node.request("POST", "/v1/plants/shop/routes/order/signals/approval?key=A-2", {"approved": True}).status == 202
    )
    node.kill()
    node.start()
    until(lambda: "sleeps until" in (node.case(case)["waiting"] or ""))
    assert len({got.headers["Idempotency-Key"] for got in service.at("/charge")}) == 1
    shown = node.cli("cases", "show", case["case_id"]).stdout
    assert "signal approval" in shown and "It waits: it sleeps until" in shown


@pytest.mark.parametrize("refusing", [None, *PORTS])
@pytest.mark.parametrize(("order", "approved"), [(SMALL, None), (LARGE, None), (LARGE, False), (LARGE, True)])
def test_the_python_route_sends_the_same_calls(shop, order, approved, refusing):
    def seen(route):
        first, began_ms = len(shop.calls), shop.loop.time() * 1000
        case = shop.submit(route, order)
        if approved is not None:
            shop.signal(case, "approval", {"approved": approved})
        case = shop.wait(case)
        calls = [(call.port, call.body, round((call.at_ms - began_ms) / 60_000)) for call in shop.calls[first:]]
        return case.state, case.reason, case.body, calls

    if refusing:
        shop.ports[refusing] = non_retryable("http_422", status=422)
    assert seen("order_in_python") == seen("order")
