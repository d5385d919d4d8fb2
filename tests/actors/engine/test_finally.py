"""`finally` where it meets outages, redrives, stops and cancels."""

import pytest

from recloser import ok, retryable
from recloser.testing import Refusal
from tests.harness.routes import bodies, do_try, echo, ports_of, redrive, refuse, split, to

DOWN = retryable("http_503", status=503)
REFUND_UNLESS_SHIPPED = [{"choice": [{"when": "vars.shipped != `true`", "steps": to("sink_refund")}]}]
ORDER = do_try([*to("look", "sink_ship"), {"set_var": {"shipped": True}}], final=REFUND_UNLESS_SHIPPED)
SINKS = dict.fromkeys(["sink_ship", "sink_refund", "sink_release"], echo)


def sent(rehearsal):
    return [port for port in ports_of(rehearsal.calls) if port.startswith("sink")]


def answers(by_item):
    return lambda call: by_item.get(call.body) or ok(call.body)


def recover(rehearsal, case):
    rehearsal.advance(5000)
    rehearsal.ports["look"] = echo
    return rehearsal.wait(case)


def test_a_catch_for_another_code_does_not_make_finally_run_in_an_outage(stage):
    rehearsal = stage([do_try([ORDER], catch=[], codes=["http_422"])], SINKS | {"look": DOWN})
    assert recover(rehearsal, rehearsal.submit("main", 1)).outcome == "completed"
    assert sent(rehearsal) == ["sink_ship"]


def test_an_outage_is_not_waited_out_once_finally_has_sent(stage):
    inner = do_try(to("look", "sink_ship"), final=to("sink_release"))
    rehearsal = stage([do_try([inner], catch=[], propagate=True)], SINKS | {"look": DOWN})
    assert recover(rehearsal, rehearsal.submit("main", 1)).outcome == "failed"
    assert sent(rehearsal) == ["sink_release"]


def test_finally_waits_for_a_branch_in_an_outage_though_another_has_failed_for_good(stage):
    route = [do_try([split(to("look", "sink_ship"))], final=to("sink_release"))]
    rehearsal = stage(route, SINKS | {"look": answers({1: DOWN, 2: refuse("no")})})
    case = rehearsal.submit("main", [1, 2])
    rehearsal.advance(5000)
    rehearsal.ports["look"] = answers({2: refuse("no")})
    assert rehearsal.wait(case).reason == "no"
    assert sent(rehearsal) == ["sink_ship", "sink_release"]


def test_a_finally_that_refunded_because_of_the_failure_bars_a_plain_redrive(stage):
    rehearsal = stage([ORDER], SINKS | {"look": refuse("no")})
    case = rehearsal.run("main", 1).case
    rehearsal.ports["look"] = echo
    with pytest.raises(Refusal, match="has committed a side effect at port sink_refund"):
        redrive(rehearsal, case)
    assert redrive(rehearsal, case, force=True).outcome == "completed"
    assert sent(rehearsal) == ["sink_refund", "sink_ship"]


def test_a_forced_cancel_of_a_side_effect_within_a_finally_runs_the_finally_around_that_one(stage):
    inner = do_try(to("sink_ship"), final=to("sink_release"))
    rehearsal = stage([do_try(to("look"), final=[inner])], SINKS | {"look": echo, "sink_ship": DOWN})
    case = rehearsal.submit("main", 1)
    rehearsal.advance(100)
    assert rehearsal.ask("cancel", case_id=case.case_id, force=True)["state"] == "cancelled"
    assert bodies(rehearsal, "sink_release") == [1]


def test_a_cancel_in_an_outage_runs_the_finally_of_every_item(stage):
    rehearsal = stage([split([do_try(to("look"), final=to("sink_release"))])], SINKS | {"look": DOWN})
    case = rehearsal.submit("main", [1, 2, 3])
    rehearsal.advance(20_000)
    assert rehearsal.ask("cancel", case_id=case.case_id)["state"] == "cancelled"
    assert bodies(rehearsal, "sink_release") == [1, 2, 3]


def test_a_finally_that_fails_after_a_cancel_raises_an_alert(stage):
    rehearsal = stage([do_try(to("look"), final=to("sink"))], {"look": DOWN, "sink": refuse("no")})
    case = rehearsal.submit("main", 1)
    rehearsal.advance(20_000)
    rehearsal.ask("cancel", case_id=case.case_id)
    assert "finally_failed" in [alert["kind"] for alert in rehearsal.ask("alerts") if alert["active"]]


def test_a_stop_after_an_outage_does_not_hide_the_failures_of_later_items(stage):
    stop = {"choice": [{"when": "body == `1`", "steps": [{"stop": "enough"}]}]}
    rehearsal = stage([split([*to("look"), stop, *to("sink")])], {"look": answers({1: DOWN}), "sink": refuse("no")})
    case = recover(rehearsal, rehearsal.submit("main", [1, 2, 3]))
    assert (case.outcome, case.degraded) == ("stopped", ["partial"])


@pytest.mark.parametrize("second", [DOWN, refuse("other")])
def test_one_items_refund_does_not_strand_the_next(stage, second):
    item = do_try(to("look", "sink_ship"), catch=to("sink_refund"), codes=["no"], propagate=True)
    rehearsal = stage([split([item])], SINKS | {"look": answers({1: refuse("no"), 2: second})})
    case = recover(rehearsal, rehearsal.submit("main", [1, 2]))
    if second is not DOWN:
        with pytest.raises(Refusal, match="`rest`"):
            redrive(rehearsal, case)
        case = redrive(rehearsal, case, rest=True)
    assert (case.reason, bodies(rehearsal, "sink_refund"), bodies(rehearsal, "sink_ship")) == ("no", [1], [2])
