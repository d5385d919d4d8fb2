"""A port whose URL comes from data has a breaker for each endpoint."""

import pytest

from recloser.actors.model.endpoints import KEPT_ENDPOINTS, ByEndpoint, Endpoint
from recloser.testing import Rehearsal

ROUTES = {"send": [{"to": "out"}]}


@pytest.fixture(params=[True, False], ids=["side effect", "call"])
def rehearsal(request, conf, service):
    port = {"type": "http", "url": "{body.url}", "allow_hosts": ["127.0.0.1"], "side_effect": request.param}
    with Rehearsal(conf({"out": port}, ROUTES)) as rehearsal:
        yield rehearsal


@pytest.mark.parametrize("status", [500, 429])
def test_a_dead_endpoint_gets_a_rest_and_does_not_hold_up_the_others(rehearsal, service, status):
    service.on("/dead", status)
    held = [rehearsal.submit("send", {"url": service.url(f"/dead?n={n}")}) for n in range(10)]
    rehearsal.advance("3s")
    tried = len(service.at("/dead"))
    for _ in range(5):
        rehearsal.submit("send", {"url": service.url("/live")})
    rehearsal.advance(100)
    assert (len(service.at("/live")), len(service.at("/dead"))) == (5, tried)
    assert rehearsal.ask("breakers")[0]["state"] == "closed"
    service.on("/dead", "back")
    rehearsal.advance("60s")
    assert [rehearsal.wait(case).body for case in held] == ["back"] * 10


def test_an_operator_holds_and_resets_every_endpoint(rehearsal, service):
    service.on("/dead", 500)
    for _ in range(10):
        rehearsal.submit("send", {"url": service.url("/dead")})
    rehearsal.advance("3s")
    service.on("/dead", "back")
    service.received.clear()
    rehearsal.ask("breaker_open", port="out")
    rehearsal.submit("send", {"url": service.url("/live")})
    rehearsal.advance("1s")
    assert not service.received
    rehearsal.ask("breaker_reset", port="out")
    rehearsal.advance("1s")
    assert (len(service.at("/live")), len(service.at("/dead"))) == (1, 10)


def test_the_endpoints_called_longest_ago_are_forgotten():
    kept = ByEndpoint()
    for n in [*range(KEPT_ENDPOINTS), 0, -1]:
        kept[Endpoint("host", str(n))] = n
    assert set(kept.values()) == {-1, *range(KEPT_ENDPOINTS)} - {1}
