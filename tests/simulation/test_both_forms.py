"""The random routes as Python: they keep every promise, and do what their YAML form does."""

import json
import logging
import zlib
from collections import Counter
from functools import partial
from random import Random

import pytest

from recloser import non_retryable, ok, retryable
from recloser.testing import Rehearsal
from tests.simulation import steps
from tests.simulation.history import try_seeds
from tests.simulation.node import conf_of
from tests.simulation.routes import EFFECTS, LOOKUPS, Generator
from tests.simulation.world import World, as_received

UNTIMED = ("timeout_ms", "stop_on_exception", '"random"', '"cache', '"state_', '"stop"', '"2s"')
"""With these, what happens hangs on which branch is first."""


@pytest.fixture(autouse=True)
def quiet(caplog):
    caplog.set_level(logging.ERROR, "recloser")


def test_every_promise_holds_for_python_routes():
    seen = try_seeds(range(10_000, 10_160), in_python=True)
    assert min(seen[kind] for kind in ("crash", "redrive", "cancel", "undos", "completed", "failed")) > 0


def answer(port, call):
    """It follows from the request alone."""
    dice = Random(zlib.crc32(json.dumps(call.body, sort_keys=True).encode()))
    if dice.random() < 0.15:
        return non_retryable("http_422", status=422)
    if call.side_effect:
        return ok({"receipt": as_received(call.body, port)})
    if dice.random() < 0.2 and call.attempt < 3:
        return retryable("http_503", status=503)
    return ok(
        {"asked": call.body, "data": dice.randrange(99), "items": dice.sample("pqrs", 2), "bad": dice.random() < 0.3}
    )


def what_happens(routes, in_python):
    ports = {port: partial(answer, port) for port in LOOKUPS + EFFECTS}
    with Rehearsal(conf_of(routes, in_python), ports) as rehearsal:
        case = rehearsal.run("main", "input").case
        rehearsal.advance("1m")
        calls = Counter(
            (call.port, json.dumps(call.body, sort_keys=True)) for call in rehearsal.calls if call.attempt == 1
        )
    return case.state, case.reason, calls


def test_both_forms_end_alike_and_make_the_same_calls(monkeypatch):
    def ignore(*_):
        pass

    onlooker = World(None, {}, Counter())
    onlooker.told_sent = onlooker.told_refused = ignore
    monkeypatch.setattr(steps, "world", onlooker)
    drawn = (Generator(Random(seed)).all_routes() for seed in range(300))
    endings = Counter()
    for routes in (routes for routes in drawn if not any(word in json.dumps(routes) for word in UNTIMED)):
        expected = what_happens(routes, in_python=False)
        assert what_happens(routes, in_python=True) == expected, json.dumps(routes)
        endings[expected[0]] += 1
    assert min(endings[state] for state in ("terminal", "failed_infra")) > 10
