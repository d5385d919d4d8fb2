import pytest

from recloser import non_retryable
from tests.harness.routes import echo, ending, ports_of, refuse, to

PORTS = {"good": "tried", "bad": refuse("first"), "worse": refuse("second"), "rescue": "rescued", "last": "cleaned"}
STOP = [{"stop": "enough"}]
RESCUE = {"steps": to("rescue")}


@pytest.mark.parametrize(
    ("steps", "catch", "last", "expected", "called"),
    [
        (to("good"), [RESCUE], to("last"), ("completed", "tried"), "good last"),
        (to("bad", "good"), [RESCUE], to("last"), ("completed", "rescued"), "bad rescue last"),
        (to("bad"), [{"codes": ["other"], **RESCUE}], to("last"), ("failed", "first"), "bad last"),
        (to("bad"), [{"propagate": True, **RESCUE}], to("last"), ("failed", "first"), "bad rescue last"),
        (to("bad"), [{"steps": to("worse")}, RESCUE], to("last"), ("failed", "second"), "bad worse last"),
        (to("bad"), [{"codes": ["first"], "when": False}, RESCUE], [], ("completed", "rescued"), "bad rescue"),
        (STOP, [RESCUE], to("last"), ("stopped", "enough"), ""),
        (to("bad"), [{"steps": STOP, "propagate": True}], to("last"), ("stopped", "enough"), "bad"),
        (to("good"), [RESCUE], to("worse"), ("failed", "second"), "good worse"),
        (to("good"), [], STOP, ("stopped", "enough"), "good"),
        (to("bad"), [], to("worse"), ("failed", "first"), "bad worse"),
        (to("bad"), [], STOP, ("failed", "first"), "bad"),
    ],
)
def test_try_catch_and_finally(play, steps, catch, last, expected, called):
    case, calls = play([{"do_try": {"steps": steps, "catch": catch, "finally": last}}], PORTS)
    assert (ending(case), ports_of(calls)) == (expected, called.split())


def test_a_catch_starts_from_the_trys_input_and_sees_the_error(play):
    tried = [{"set_body": "'changed'"}, {"set_var": {"x": 1}}, *to("a")]
    catch = {"when": "error.status == `403`", "steps": [{"set_body": ["body", "vars", "error"]}]}
    ports = {"a": non_retryable("http_403", "no", status=403, body={"why": "expired"})}
    case, _ = play([{"do_try": {"steps": tried, "catch": [catch]}}], ports)
    error = {"code": "http_403", "message": "no", "kind": "non_retryable", "port": "a", "status": 403}
    assert case.body == ["in", {}, error | {"body": {"why": "expired"}}]


def test_after_an_inner_catch_error_is_the_outer_one_again(play):
    inner = {"do_try": {"steps": [{"fail": "inner"}], "catch": [{"steps": [{"set_body": "error.code"}]}]}}
    outer = {"steps": [{"fail": "outer"}], "catch": [{"steps": [inner, {"set_body": ["body", "error.code"]}]}]}
    assert play([{"do_try": outer}]).case.body == ["inner", "outer"]


def test_a_side_effect_that_keeps_failing_never_reaches_a_catch(stage):
    steps = [{"do_try": {"steps": to("sink"), "catch": [{"steps": to("sink2")}]}}]
    ports = {"sink": non_retryable("http_401", status=401), "sink2": echo}
    case, calls = stage(steps, ports).run("main", 1)
    assert (case.parked, ports_of(calls)) == (True, ["sink"])
