import pytest

from recloser import non_retryable, ok, retryable
from recloser.testing import Refusal
from tests.harness.routes import after, bodies, do_try, echo, hang, ports_of, redrive, refuse, split, to

DOWN = retryable("http_503", status=503)
PORTS = {"sink": echo, "sink_undo": echo, "look": refuse("no")}
DONE = {"to": "sink", "undo": to("sink_undo")}


def saga(*steps):
    return {"saga": {"steps": list(steps)}}


def done(number):
    return {"to": {"port": "sink", "body": number}, "undo": to("sink_undo")}


def test_a_failure_undoes_the_completed_steps_last_first_and_is_never_redriven(stage):
    rehearsal = stage([saga(done(1), saga(done(2), done(3)), {"to": "look", "undo": to("sink")})], PORTS)
    case = rehearsal.run("main", 0).case
    assert (case.reason, bodies(rehearsal, "sink"), bodies(rehearsal, "sink_undo")) == ("no", [1, 2, 3], [3, 2, 1])
    with pytest.raises(Refusal, match="has been undone"):
        redrive(rehearsal, case, force=True)


def test_a_stop_undoes_nothing_and_a_saga_with_nothing_to_undo_is_redriven(stage):
    rehearsal = stage([saga(*to("look"), DONE, {"stop": "enough"})], PORTS)
    case = rehearsal.run("main", 0).case
    rehearsal.ports["look"] = echo
    assert (redrive(rehearsal, case).reason, bodies(rehearsal, "sink_undo")) == ("enough", [])


def test_items_and_rounds_that_a_resume_skips_are_undone(stage):
    loop = {"loop": {"steps": [{"set_body": "case.index"}, DONE], "until": "body == `149`", "every": "1s"}}
    rehearsal = stage([saga(split([DONE, {"sleep": "1h"}]), loop, *to("look"))], PORTS)
    rehearsal.run("main", ["a", "b"])
    assert bodies(rehearsal, "sink_undo") == [*reversed(range(150)), "b", "a"]


def test_an_outage_is_waited_out_before_and_during_the_undoing(stage):
    steps = saga({"to": "sink", "undo": to("find", "sink_undo")}, *to("look"))
    rehearsal = stage([steps], PORTS | {"look": [DOWN] * 9 + [refuse("no")], "find": [DOWN] * 9 + [ok("it")]})
    case, calls = rehearsal.run("main", 0)
    assert (case.reason, ports_of(calls)) == ("no", ["sink", *["look"] * 10, *["find"] * 10, "sink_undo"])


@pytest.mark.parametrize("state", ["cancelled", "timed_out"])
def test_a_cancel_or_a_timeout_undoes_it_even_across_a_crash(stage, state):
    ports = PORTS | {"look": hang, "sink_undo": after(100)}
    rehearsal = stage([saga(done(1), done(2), *to("look"))], ports, plants={"acme": {"case_timeout_ms": 60_000}})
    case = rehearsal.submit("main", 0)
    rehearsal.advance(60_150 if state == "timed_out" else 1000)
    if state == "cancelled":
        rehearsal.ask("cancel", case_id=case.case_id)
    rehearsal.crash()
    assert rehearsal.wait(case).state == state
    assert list({call.idempotency_key: call.body for call in rehearsal.calls if call.port == "sink_undo"}.values()) == [
        2,
        1,
    ]


@pytest.mark.parametrize(("way", "undos"), [("redrive", [2, 2, 1]), ("resolve", [2, 1]), ("cancel", [2])])
def test_an_undo_that_fails_parks_the_case(stage, way, undos):
    rehearsal = stage([saga(done(1), done(2), *to("look"))], PORTS | {"sink_undo": [refuse("too_late"), ok(1)]})
    case = rehearsal.run("main", 0).case
    assert (case.parked, case.reason) == (True, "undo_failed")
    assert [alert["subject"] for alert in rehearsal.ask("alerts") if alert["active"]] == ["undo_failed"]
    with pytest.raises(Refusal, match="force"):
        rehearsal.ask("cancel", case_id=case.case_id)
    rehearsal.ask(way, case_id=case.case_id, **{"resolve": {"verdict": "sent"}, "cancel": {"force": True}}.get(way, {}))
    assert (rehearsal.wait(case).reason, bodies(rehearsal, "sink_undo")) == (
        "cancelled" if way == "cancel" else "no",
        undos,
    )


def test_a_side_effect_that_is_resolved_as_refused_undoes_the_steps_before_it(stage):
    rehearsal = stage([saga(DONE, *to("sink_ship"))], PORTS | {"sink_ship": non_retryable("http_403", status=403)})
    case = rehearsal.run("main", 7).case
    rehearsal.ask("resolve", case_id=case.case_id, verdict="refused")
    assert (rehearsal.wait(case).reason, bodies(rehearsal, "sink_undo")) == ("http_403", [7])


def test_a_redrive_of_a_later_failure_leaves_an_undone_saga_alone(stage):
    rehearsal = stage([do_try([saga(DONE, *to("look"))], catch=[]), *to("later")], PORTS | {"later": refuse("x")})
    case = rehearsal.run("main", 1).case
    rehearsal.ports |= {"look": echo, "later": echo}
    assert redrive(rehearsal, case).outcome == "completed"
    assert ports_of(rehearsal.calls) == ["sink", "look", "sink_undo", "later", "later"]


@pytest.mark.parametrize(
    "step", [{"to": {"port": "sink", "key": "body"}}, {"enqueue": {"route": "child", "key": "body"}}]
)
def test_a_key_is_undone_once_by_the_case_that_sent_it_and_is_then_spent(stage, step):
    steps = [saga(step | {"undo": to("sink_undo"), "into": "result"}, {"wait": "go", "into": "signal"}, *to("look"))]
    rehearsal = stage(steps, PORTS, routes={"child": to("sink")})
    first, second = (rehearsal.run("main", "A-1").case for _ in range(2))
    for case, undos in [(second, []), (first, ["A-1"])]:
        rehearsal.signal(case, "go")
        assert (rehearsal.wait(case).reason, bodies(rehearsal, "sink_undo")) == ("no", undos)
    assert (rehearsal.run("main", "A-1").case.reason, bodies(rehearsal, "sink")) == ("key_undone", ["A-1"])


def test_a_stop_in_an_undo_does_not_count_as_undone(play):
    case, _ = play([saga({"to": "sink", "undo": [{"stop": "later"}]}, *to("look"))], PORTS)
    assert (case.parked, case.reason) == (True, "undo_failed")


def test_a_cancel_can_skip_the_undo(stage):
    rehearsal = stage([saga(DONE, {"wait": "go"})], PORTS)
    case = rehearsal.run("main", 1).case
    assert rehearsal.ask("cancel", case_id=case.case_id, skip_undo=True)["state"] == "cancelled"
    assert bodies(rehearsal, "sink_undo") == []


def test_a_cancel_in_a_removed_plant_skips_no_undo_in_silence(stage, tmp_path):
    rehearsal = stage([saga({"to": "sink", "undo": to("sink_undo")}, {"wait": "go"})], PORTS)
    kept, forced = (rehearsal.run("main", number).case for number in (1, 2))
    conf = tmp_path / "conf0"
    (conf / "plants/acme.yaml").rename(conf / "plants/other.yaml")
    rehearsal.reload(conf)
    with pytest.raises(Refusal, match="its plant has left the conf"):
        rehearsal.ask("cancel", "acme", case_id=kept.case_id)
    assert rehearsal.ask("cancel", "acme", case_id=forced.case_id, force=True)["state"] == "cancelled"
    (conf / "plants/other.yaml").rename(conf / "plants/acme.yaml")
    rehearsal.reload(conf)
    assert rehearsal.ask("cancel", case_id=kept.case_id)["state"] == "cancelled"
    assert bodies(rehearsal, "sink_undo") == [1]
    assert "undo_abandoned" in [alert["kind"] for alert in rehearsal.ask("alerts")]


def test_a_cancel_in_shadow_mode_undoes_what_was_sent_live_once_the_plant_is_live(stage, tmp_path):
    def set_mode(mode):
        (tmp_path / "conf0/plants/acme.yaml").write_text(f"mode: {mode}")
        rehearsal.reload(tmp_path / "conf0")

    rehearsal = stage([saga(done(1), {"wait": "go"}, done(2), {"wait": "go"})], PORTS)
    case = rehearsal.run("main", 0).case
    set_mode("shadow")
    rehearsal.signal(case, "go")
    rehearsal.wait(case)
    assert rehearsal.ask("cancel", case_id=case.case_id)["parked"] and bodies(rehearsal, "sink_undo") == []
    set_mode("live")
    rehearsal.advance(100)
    assert (rehearsal.wait(case).state, bodies(rehearsal, "sink_undo")) == ("cancelled", [1])


def test_a_failed_branch_is_told_of_while_its_sibling_waits(stage):
    rehearsal = stage([saga(DONE, {"multicast": {"parallel": True, "steps": [{"wait": "go"}, *to("look")]}})], PORTS)
    assert rehearsal.run("main", 0).case.state == "waiting"
    assert [alert["kind"] for alert in rehearsal.ask("alerts")] == ["branch_failed"]
