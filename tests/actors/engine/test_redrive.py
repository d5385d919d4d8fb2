"""The three rules of a redrive, from the receivers' side."""

import itertools

import pytest

from recloser import non_retryable, ok
from recloser.supervision.monitoring import diagnosis
from recloser.testing import Refusal
from tests.harness.fakes import status
from tests.harness.routes import bodies, do_try, echo, ending, ports_of, redrive, refuse, split, to

NO = refuse("no")
ADD_100 = [
    {"state_get": "'balance'", "into": "old"},
    {"state_put": {"key": "'balance'", "value": "sum([vars.old || `0`, `100`])"}},
]
BALANCE = {"balance": [{"state_get": "'balance'"}]}
STOP_FOR_OUTAGE = [{"stop": {"reason": "down", "outage": ["look"]}}]


def is_recommended(rehearsal, case):
    listed = next(row for row in rehearsal.ask("cases")["cases"] if row["case_id"] == case["case_id"])
    plant = rehearsal.ask("summary") | {"breakers": [], "queue_age_ms": 0}
    plant["alerts"] = [alert for alert in rehearsal.ask("alerts") if alert["active"]]
    advised = any("redrive" in problem["command"] for problem in diagnosis.status([], [plant], [])["problems"])
    assert advised == listed["redrivable"]
    return advised


def test_a_state_write_is_not_made_again(stage):
    rehearsal = stage([*ADD_100, *to("look")], {"look": [NO, ok(1)]}, routes=BALANCE)
    assert redrive(rehearsal, rehearsal.run("main", 1).case).outcome == "completed"
    assert rehearsal.run("balance", 0).case.body == 100


def test_the_runtimes_own_redrive_does_not_make_it_again_either(stage):
    steps = [*ADD_100, do_try(to("look"), STOP_FOR_OUTAGE)]
    rehearsal = stage(steps, {"look": [NO, ok(1)]}, routes=BALANCE | {"other": to("look")})
    case = rehearsal.run("main", 1).case
    rehearsal.run("other", 0)
    rehearsal.advance(10)
    assert (rehearsal.wait(case).outcome, rehearsal.run("balance", 0).case.body) == ("completed", 100)


def test_a_case_does_not_read_its_own_write(stage):
    skip_if_seen = {"choice": [{"when": "vars.seen", "steps": [{"stop": "seen"}]}]}
    steps = [{"state_get": "body", "into": "seen"}, skip_if_seen, {"state_put": {"key": "body", "value": True}}]
    rehearsal = stage([*steps, *to("look", "sink")], {"look": [NO, ok("parcel")], "sink": echo})
    redrive(rehearsal, rehearsal.run("main", 1).case)
    assert bodies(rehearsal, "sink") == ["parcel"]


def test_a_child_is_not_queued_again_with_what_is_looked_up_now(stage):
    steps = [*to("price"), {"enqueue": "child"}, *to("look")]
    ports = {"price": itertools.count(), "look": [NO, ok(1)], "sink": echo}
    rehearsal = stage(steps, ports, routes={"child": to("sink")})
    assert redrive(rehearsal, rehearsal.run("main", 1).case).outcome == "completed"
    assert bodies(rehearsal, "sink") == [0]


REFUNDS = {
    "an `enqueue`": [{"enqueue": "refund"}],
    "a side effect at port sink_refund": to("sink_refund"),
    "a `state_put`": [{"state_put": {"key": "'refunded'", "value": True}}],
}
WAYS = {
    "propagate": lambda steps, refund: do_try(steps, refund, propagate=True),
    "fail": lambda steps, refund: do_try(steps, [*refund, {"fail": "refunded"}]),
    "stop": lambda steps, refund: do_try(steps, [*refund, *STOP_FOR_OUTAGE]),
    "fail later": lambda steps, refund: {"steps": [do_try(steps, refund), {"fail": "refunded"}]},
    "failover": lambda steps, refund: {
        "load_balance": {
            "strategy": "failover",
            "steps": [{"steps": steps}, {"steps": [*refund, {"fail": "refunded"}]}],
        }
    },
    "in a split": lambda steps, refund: {
        "split": {"expression": "[body]", "steps": [do_try(steps, refund, propagate=True)]}
    },
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("what", REFUNDS)
def test_a_refunded_order_is_not_shipped_without_force(stage, way, what):
    steps = [*to("sink_charge"), WAYS[way](to("look", "sink_ship"), REFUNDS[what])]
    ports = dict.fromkeys(["sink_charge", "sink_ship", "sink_refund"], echo) | {"look": [NO, ok(1)]}
    rehearsal = stage(steps, ports, routes={"refund": to("sink_refund"), "other": to("look")})
    case = rehearsal.run("main", 1).case
    rehearsal.run("other", 0)
    rehearsal.advance(10)
    with pytest.raises(Refusal, match=f"has committed {what}"):
        redrive(rehearsal, case)
    assert not is_recommended(rehearsal, case) and bodies(rehearsal, "sink_ship") == []
    redrive(rehearsal, case, force=True)
    sent = [port for port in ports_of(rehearsal.calls) if port.startswith("sink")]
    assert sent == ["sink_charge", *["sink_refund"] * ("state" not in what), "sink_ship"]


def test_a_forced_redrive_that_fails_otherwise_does_not_refund_twice(stage):
    refund = [{"to": {"port": "sink", "body": "error.code"}}]
    rehearsal = stage([do_try(to("look"), refund, propagate=True)], {"look": [NO, refuse("still")], "sink": echo})
    case = redrive(rehearsal, rehearsal.run("main", 1).case, force=True)
    assert (ending(case), bodies(rehearsal, "sink")) == (("failed", "still"), ["no"])


def test_a_catch_that_failed_half_way_goes_on_and_the_step_it_stood_in_for_is_left(stage):
    steps = [do_try(to("sink_mail"), to("sink_text", "look"))]
    rehearsal = stage(steps, {"sink_mail": [status(422), ok(1)], "sink_text": echo, "look": [NO, ok("noted")]})
    assert redrive(rehearsal, rehearsal.run("main", 1).case).body == "noted"
    assert ports_of(rehearsal.calls) == ["sink_mail", "sink_text", "look", "look"]


def test_a_failure_that_a_fallback_took_stays_when_a_later_one_is_redriven(stage):
    steps = [do_try(to("sink_mail"), to("sink_text")), *to("look")]
    rehearsal = stage(steps, {"sink_mail": [status(422), ok(1)], "sink_text": echo, "look": [NO, ok("noted")]})
    assert redrive(rehearsal, rehearsal.run("main", 1).case, force=True).body == "noted"
    assert ports_of(rehearsal.calls) == ["sink_mail", "sink_text", "look", "look"]


def test_every_channel_of_a_failover_that_was_refused_is_tried_again_with_its_bytes(stage):
    steps = [*to("price"), {"load_balance": {"strategy": "failover", "steps": to("sink_mail", "sink_text")}}]
    ports = {"price": itertools.count(), "sink_mail": [status(422), ok("sent")], "sink_text": status(422)}
    rehearsal = stage(steps, ports)
    assert redrive(rehearsal, rehearsal.run("main", 1).case).body == "sent"
    assert (bodies(rehearsal, "sink_mail"), bodies(rehearsal, "sink_text")) == ([0, 0], [0])


def test_a_finally_that_has_sent_does_not_bar_a_redrive_or_send_again(stage):
    steps = [
        do_try(to("look", "sink_ship"), final=[*to("sink_log"), {"set_var": {"logged": True}}]),
        {"set_body": "[body, vars]"},
    ]
    rehearsal = stage(steps, {"look": [NO, ok("found")], "sink_ship": echo, "sink_log": echo})
    assert redrive(rehearsal, rehearsal.run("main", 1).case).body == ["found", {"logged": True}]
    assert (bodies(rehearsal, "sink_ship"), bodies(rehearsal, "sink_log")) == (["found"], [1])


def test_an_answer_from_the_ledger_keeps_the_list_that_it_was_computed_from(stage):
    pay = {"to": {"port": "sink", "key": "body"}}
    ports = {
        "list": [ok(["inv-1"]), ok(["inv-2", "inv-3"])],
        "sink": lambda call: f"paid {call.body}",
        "look": [NO, echo],
    }
    rehearsal = stage([*to("list"), split([pay]), *to("look")], ports, routes={"earlier": [pay]})
    rehearsal.run("earlier", "inv-1")
    assert redrive(rehearsal, rehearsal.run("main", 0).case).body == ["paid inv-1"]
    assert bodies(rehearsal, "sink") == ["inv-1"]


@pytest.mark.parametrize("keys", [{}, {"parallel": True}, {"parallel": True, "parallel_limit": 3}], ids=str)
@pytest.mark.parametrize("kind", ["split", "streaming_split"])
def test_the_failed_item_is_done_though_later_items_have_sent(stage, kind, keys):
    source = {"expression": "body"} if kind == "split" else {"format": "ndjson"}
    ports = {"look": lambda call: NO if call.body == 2 else echo(call), "sink": echo}
    rehearsal = stage([{kind: {"steps": to("look", "sink"), **source, **keys}}], ports)
    case = rehearsal.run("main", list(range(12)) if kind == "split" else "\n".join(map(str, range(12)))).case
    assert is_recommended(rehearsal, case)
    rehearsal.ports["look"] = echo
    assert redrive(rehearsal, case).outcome == "completed"
    assert sorted(bodies(rehearsal, "sink")) == list(range(12)) and bodies(rehearsal, "look")[12:] == [2]


def test_a_crash_in_the_middle_of_a_rewind_loses_no_commit(stage):
    ports = {"look": lambda call: NO if call.body % 2 else echo(call), "sink": echo}
    rehearsal = stage([split(to("look", "sink"), parallel=True, parallel_limit=8)], ports)
    case = rehearsal.run("main", list(range(3000))).case
    rehearsal.ports["look"] = echo
    rehearsal.ask("redrive", case_id=case.case_id)
    journal = rehearsal.supervisor.plants["acme"].store.journal
    while sum(1 for _ in journal.archived(case.case_id)) < 100:
        rehearsal.advance(0)
    assert rehearsal.supervisor.plants["acme"].live_case(case.case_id).rewind
    rehearsal.crash()
    assert rehearsal.wait(case).body == list(range(3000)) == sorted(bodies(rehearsal, "sink"))


@pytest.mark.parametrize(
    "steps",
    [[{"fail": "always"}], [*to("look", "sink"), {"choice": [{"when": "body", "steps": [{"fail": "declined"}]}]}]],
    ids=["from the input", "from a commit"],
)
def test_a_redrive_that_could_change_nothing_is_refused_and_not_recommended(stage, steps):
    rehearsal = stage(steps, {"look": echo, "sink": echo})
    case = rehearsal.run("main", 1).case
    with pytest.raises(Refusal, match="could change nothing"):
        redrive(rehearsal, case, force=True)
    assert not is_recommended(rehearsal, case)


def test_a_failure_that_hangs_on_the_plants_settings_can_be_redriven(stage):
    rehearsal = stage(
        [{"choice": [{"when": "plant.shut", "steps": [{"fail": "shut"}]}]}], plants={"acme": {"shut": True}}
    )
    assert is_recommended(rehearsal, rehearsal.run("main", 1).case)


def test_a_conflict_on_a_read_that_a_charge_was_computed_from_is_not_redrivable(stage):
    put = {"state_put": {"key": "'n'", "value": "body"}}
    rehearsal = stage(
        [{"state_get": "'n'", "into": "n"}, *to("sink", "look"), put], {"sink": echo, "look": refuse("no")}
    )
    first = rehearsal.run("main", 1).case
    rehearsal.ports["look"] = echo
    rehearsal.run("main", 2)
    assert redrive(rehearsal, first).reason == "state_conflict"
    with pytest.raises(Refusal, match="could change nothing"):
        redrive(rehearsal, first)


def test_a_live_enqueue_lets_out_a_case_that_took_its_key_in_shadow_mode(stage, tmp_path):
    routes = {"child": {"intake": {"key": "body"}, "steps": to("sink")}}
    rehearsal = stage([{"enqueue": "child"}], {"sink": echo}, routes=routes, plants={"acme": {"mode": "shadow"}})
    rehearsal.run("child", "A-1")
    (tmp_path / "conf0/plants/acme.yaml").write_text("mode: live")
    rehearsal.reload(tmp_path / "conf0")
    rehearsal.run("main", "A-1")
    rehearsal.advance(1000)
    assert bodies(rehearsal, "sink") == ["A-1"]


def test_what_a_forced_redrive_held_back_in_shadow_mode_is_sent_when_the_case_goes_live(stage, tmp_path):
    steps = [do_try(to("look", "sink_ship"), to("sink_refund"), propagate=True)]
    rehearsal = stage(steps, {"look": [NO, ok(1), ok(2)], "sink_ship": echo, "sink_refund": echo})
    case = rehearsal.run("main", 1).case
    for mode, order in (("shadow", {"force": True}), ("live", {})):
        assert bodies(rehearsal, "sink_ship") == []
        (tmp_path / "conf0/plants/acme.yaml").write_text(f"mode: {mode}")
        rehearsal.reload(tmp_path / "conf0")
        case = redrive(rehearsal, case, **order)
    assert (case.outcome, case.shadowed) == ("completed", False)
    assert (bodies(rehearsal, "sink_ship"), bodies(rehearsal, "sink_refund")) == ([2], [1])


def test_cases_that_each_wait_for_a_key_at_which_the_other_is_parked_can_be_redriven(stage):
    steps = [
        split([{"sleep": "body.ms"}, {"to": {"port": "sink", "key": "body.key", "body": "body.key"}}], parallel=True)
    ]
    rehearsal = stage(steps, {"sink": status(403)})
    orders = [[{"key": first, "ms": 1}, {"key": second, "ms": 500}] for first, second in ("ab", "ba")]
    cases = [rehearsal.submit("main", order) for order in orders]
    rehearsal.advance("5m")
    assert [rehearsal.wait(case, 0).parked for case in cases] == [True, True]
    rehearsal.ports["sink"] = echo
    for case in cases:
        rehearsal.ask("redrive", case_id=case.case_id)
    assert [rehearsal.wait(case).body for case in cases] == [["a", "b"], ["b", "a"]]


def test_a_step_does_not_wait_for_a_key_that_a_later_item_of_its_own_case_holds(stage):
    replies = [refuse("no"), non_retryable("http_403", status=403), ok("paid")]
    rehearsal = stage([split([{"to": {"port": "sink", "key": "body"}}])], {"sink": replies})
    case = rehearsal.run("main", ["A-1", "A-1"]).case
    assert (case.parked, redrive(rehearsal, case).body, len(rehearsal.calls)) == (True, ["paid", "paid"], 3)
