import pytest

from recloser.actors.engine import child_waits
from recloser.ports.store.pruning import Pruner
from recloser.testing import Refusal
from tests.harness.routes import after, bodies, do_try, echo, ending, redrive, refuse, split, to

CHILD = {"enqueue": {"route": "child", "wait": True}}


def child_of(rehearsal):
    [child] = rehearsal.ask("cases", route="child")["cases"]
    return child


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        ({"set_body": 5}, ("completed", 5)),
        ({"stop": "enough"}, ("stopped", "enough")),
        ({"fail": "no"}, ("failed", "no")),
    ],
)
def test_the_parent_ends_as_its_child_does_and_needs_no_slot_meanwhile(play, last, expected):
    routes = {"child": [{"sleep": "1d"}, {"degrade": "late"}, last]}
    case, _ = play([CHILD], routes=routes, plants={"acme": {"max_concurrent_cases": 1}})
    assert (ending(case), case.degraded) == (expected, ["late"])


def test_many_children_run_side_by_side(play):
    case, _ = play([split([CHILD], parallel=True)], body=list(range(300)), routes={"child": [{"sleep": "body"}]})
    assert case.body == list(range(300))


def test_a_child_that_ends_wakes_only_its_own_branch(play, monkeypatch):
    looks = []
    look = child_waits._look
    monkeypatch.setattr(child_waits, "_look", lambda *given: looks.append(1) or look(*given))
    case, _ = play([split([CHILD], parallel=True)], body=list(range(1000)), routes={"child": [{"set_body": "body"}]})
    assert case.body == list(range(1000))
    assert len(looks) < 3000


def test_a_redrive_of_the_parent_is_the_way_to_redrive_its_child(stage):
    rehearsal = stage([CHILD], {"look": refuse("no"), "sink": echo}, routes={"child": to("sink", "look")})
    case = rehearsal.run("main", 1).case
    rehearsal.ports["look"] = echo
    with pytest.raises(Refusal, match=case.case_id):
        redrive(rehearsal, child_of(rehearsal))
    assert (redrive(rehearsal, case).body, bodies(rehearsal, "sink")) == (1, [1])


def test_a_cancel_reaches_the_child_and_its_saga(stage):
    child = [{"saga": {"steps": [{"to": "sink", "undo": to("sink_undo")}, {"wait": "go"}]}}]
    rehearsal = stage([CHILD], {"sink": echo, "sink_undo": echo}, routes={"child": child})
    case = rehearsal.run("main", 1).case
    assert rehearsal.ask("cancel", case_id=case.case_id)["state"] == "cancelled"
    assert (child_of(rehearsal)["state"], bodies(rehearsal, "sink_undo")) == ("cancelled", [1])


def test_a_child_that_completes_in_spite_of_a_cancel_is_undone(stage):
    steps = [{"saga": {"steps": [CHILD | {"undo": to("sink_undo")}, {"wait": "go"}]}}]
    rehearsal = stage(steps, {"sink": after(3000), "sink_undo": echo}, routes={"child": to("sink")})
    case = rehearsal.submit("main", 1)
    rehearsal.advance(1000)
    assert rehearsal.ask("cancel", case_id=case.case_id)["state"] == "cancelled"
    assert (child_of(rehearsal)["outcome"], bodies(rehearsal, "sink_undo")) == ("completed", [1])


def test_a_cancelled_child_fails_its_parent(stage):
    rehearsal = stage([CHILD], routes={"child": [{"wait": "go"}]})
    case = rehearsal.run("main", 1).case
    rehearsal.ask("cancel", case_id=child_of(rehearsal)["case_id"])
    assert ending(rehearsal.wait(case)) == ("failed", "child_cancelled")


@pytest.mark.parametrize(
    ("step", "code"),
    [
        (split([CHILD], timeout_ms=5000), "timeout"),
        (split([do_try([CHILD], catch=[{"set_body": 0}])], timeout_ms=5000, parallel=True), "timeout"),
        ({"loop": {"steps": [do_try([CHILD], catch=[])], "until": "`true`", "within": "5s"}}, "loop_limit"),
    ],
)
def test_a_timeout_that_cancels_a_child_passes_every_catch_also_on_a_resume(stage, step, code):
    child = [do_try([{"wait": "go"}], final=to("look"))]
    rehearsal = stage([step], {"look": after(100)}, routes={"child": child})
    case = rehearsal.submit("main", [1])
    rehearsal.advance("1m")
    assert (ending(rehearsal.wait(case)), child_of(rehearsal)["state"]) == (("failed", code), "cancelled")


def test_waits_that_could_never_end_fail(stage):
    in_line = {"serial_key": "body", "steps": []}
    again = [{"enqueue": {"route": "again", "wait": True}}]
    rehearsal = stage(in_line | {"steps": [CHILD]}, routes={"child": in_line, "again": again})
    assert (rehearsal.run("main", 1).case.reason, child_of(rehearsal)["state"]) == ("deadlock", "cancelled")
    assert rehearsal.run("again", 1).case.reason == "limit_child_depth"


def test_two_parents_that_would_wait_for_each_others_line_do_not_both_wait(stage):
    main = {"serial_key": "body[0]", "steps": [{"sleep": "1s"}, CHILD]}
    rehearsal = stage(main, routes={"child": {"serial_key": "body[1]", "steps": []}})
    cases = [rehearsal.submit("main", keys) for keys in (["x", "y"], ["y", "x"])]
    assert {rehearsal.wait(case).reason for case in cases} == {None, "deadlock"}


def test_what_the_childs_catch_committed_bars_a_plain_redrive_of_the_parent(stage):
    child = [do_try(to("look"), catch=to("sink"), propagate=True)]
    rehearsal = stage([CHILD], {"look": refuse("no"), "sink": echo}, routes={"child": child})
    case = rehearsal.run("main", 1).case
    rehearsal.ports["look"] = echo
    with pytest.raises(Refusal, match="in the child case"):
        redrive(rehearsal, case)
    assert redrive(rehearsal, case, force=True).outcome == "completed"


def test_a_failed_child_is_not_pruned_while_its_parent_lives(stage):
    rehearsal = stage([do_try([CHILD], catch=[]), {"wait": "go"}], routes={"child": [{"fail": "no"}]})
    rehearsal.run("main", 1)
    rehearsal.advance("1d")
    assert rehearsal.loop.run_until_complete(Pruner(rehearsal.supervisor.plants["acme"]).prune(0, 10))["cases"] == 0


def test_a_child_that_was_queued_in_shadow_mode_is_sent_when_its_parent_is_redriven(stage, tmp_path):
    rehearsal = stage([CHILD], {"sink": echo}, routes={"child": to("sink")}, plants={"acme": {"mode": "shadow"}})
    case = rehearsal.run("main", 1).case
    (tmp_path / "conf0/plants/acme.yaml").write_text("")
    rehearsal.reload(tmp_path / "conf0")
    assert (redrive(rehearsal, case).shadowed, bodies(rehearsal, "sink")) == (False, [1])
