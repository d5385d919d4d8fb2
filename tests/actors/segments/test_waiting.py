"""`sleep`, `wait`, `case.now`, `case.index` and `state_add`."""

import pytest

from recloser import retryable
from recloser.actors.settings.conf_errors import ConfError
from recloser.testing import Refusal
from tests.harness.routes import bodies, do_try, echo, ending, redrive, refuse, split, to

DAY_MS = 86_400_000


def wait(name="go", **keys):
    return {"wait": {"signal": name, **keys}}


@pytest.mark.parametrize(
    ("sleep", "body", "ms"),
    [
        ("3d", 0, 3 * DAY_MS),
        ("1h 30m", 0, 5_400_000),
        ("1.5S", 0, 1500),
        ("body", "500ms", 500),
        ("body", 250, 250),
        ({"until": "body"}, "2027-01-16T13:30:00+05:30", DAY_MS),
        ({"until": "2027-01-16T08:00:00Z"}, 0, DAY_MS),
        ({"until": "body"}, "1999-01-01T00:00:00Z", 0),
    ],
)
def test_a_sleep_ends_on_time(play, sleep, body, ms):
    _, [call] = play([{"sleep": sleep}, *to("sink")], {"sink": echo}, body)
    assert ms <= call.at_ms <= ms + 5


def test_a_sleep_holds_no_slot_uses_no_time_limit_and_outlasts_a_crash(stage):
    plants = {"acme": {"max_concurrent_cases": 1, "case_timeout_ms": 1000}}
    rehearsal = stage([{"sleep": "1d"}, *to("look")], {"look": echo}, plants=plants, limits={"queued_cases": 2})
    cases = [rehearsal.case(rehearsal.submit("main", n)) for n in range(5)]
    assert [case.state for case in cases] == ["waiting"] * 5
    rehearsal.advance("12h")
    rehearsal.crash()
    assert [rehearsal.wait(case).outcome for case in cases] == ["completed"] * 5
    assert all(DAY_MS <= call.at_ms < DAY_MS + 100 for call in rehearsal.calls)


def test_a_redrive_does_not_sleep_or_take_a_signal_again(stage):
    rehearsal = stage([{"sleep": "1d"}, wait(), *to("look")], {"look": [refuse("no"), echo]})
    case = rehearsal.submit("main", 0)
    for number in (1, 2):
        rehearsal.signal(case, "go", number)
    assert rehearsal.wait(case).reason == "no"
    assert (redrive(rehearsal, case).body, rehearsal.calls[-1].at_ms < 2 * DAY_MS) == (1, True)


@pytest.mark.parametrize(
    ("step", "says"),
    [
        ({"sleep": 5}, "needs its unit"),
        ({"sleep": "5"}, "needs its unit"),
        ({"sleep": "3 weeks"}, "not a duration"),
        ({"sleep": "2M"}, "not a duration"),
        ({"sleep": "PT5S"}, "not a duration"),
        ({"sleep": {"until": "2030-01-01T09:00"}}, "no offset"),
        (wait(within=48), "needs its unit"),
        ({"wait": "5s"}, "write `sleep: 5s`"),
        (wait("a/b"), "a signal's name"),
        ({"set_body": "case.index"}, "only inside a split or a loop"),
        ({"set_body": 1, "undo": []}, "outside a saga"),
        ({"saga": {"steps": [{"undo": []}]}}, "beside the step"),
        ({"cache": {"key": 1, "ttl_ms": 1, "on_miss": [wait()]}}, "cannot be used in `on_miss`"),
    ],
)
def test_a_mistake_is_refused_at_load(stage, step, says):
    with pytest.raises(ConfError, match=says):
        stage([step])


@pytest.mark.parametrize(
    ("sleep", "body", "code"),
    [
        ("body", "5", "bad_duration"),
        ("body", None, "bad_duration"),
        ("body", -1, "bad_duration"),
        ({"until": "body"}, "Monday", "bad_time"),
    ],
)
def test_a_bad_time_in_the_data_fails_the_step(play, sleep, body, code):
    assert ending(play([{"sleep": sleep}], body=body).case) == ("failed", code)


def test_signals_are_kept_and_taken_once_in_order(stage):
    rehearsal = stage([{"sleep": "1s"}, split([wait()])])
    case = rehearsal.submit("main", [0, 0, 0])
    for body, key in [("a", "1"), ("a", "1"), ("b", None)]:
        rehearsal.signal(case, "go", body, key=key)
    rehearsal.signal(case, "other", "x")
    with pytest.raises(Refusal, match="another body"):
        rehearsal.signal(case, "go", "z", key="1")
    assert rehearsal.wait(case).state == "waiting"
    rehearsal.crash()
    rehearsal.signal(case, "go", "c", key="3")
    assert rehearsal.wait(case).body == ["a", "b", "c"]
    rehearsal.signal(case, "go", "c", key="3")
    with pytest.raises(Refusal, match="is terminal"):
        rehearsal.signal(case, "go")


def test_a_signal_that_comes_too_late_is_not_taken_though_the_case_has_not_run(stage):
    rehearsal = stage([do_try([wait(within="1h")], catch=[{"set_body": "error.code"}])])
    case = rehearsal.case(rehearsal.submit("main", 0))
    rehearsal.ask("pause", paused=True)
    rehearsal.advance("2h")
    rehearsal.signal(case, "go", "late")
    rehearsal.ask("pause", paused=False)
    assert rehearsal.wait(case).body == "signal_timeout"


def test_signals_have_limits(stage):
    rehearsal = stage([wait()], limits={"unread_signals": 2, "signal_bytes": 20})
    case = rehearsal.submit("main", 0)
    with pytest.raises(Refusal, match="signal_bytes"):
        rehearsal.signal(case, "go", "x" * 30)
    with pytest.raises(Refusal, match="unread_signals"):
        for _ in range(3):
            rehearsal.signal(case, "other")


def test_a_signal_taken_in_shadow_mode_serves_the_live_run(stage, tmp_path):
    rehearsal = stage([wait(), *to("sink")], {"sink": echo}, plants={"acme": {"mode": "shadow"}})
    case = rehearsal.submit("main", 0)
    rehearsal.signal(case, "go", "approved")
    assert rehearsal.wait(case).shadowed
    (tmp_path / "conf0/plants/acme.yaml").write_text("")
    rehearsal.reload(tmp_path / "conf0")
    redrive(rehearsal, case)
    assert bodies(rehearsal, "sink") == ["approved"]


def test_now_is_the_same_on_a_resume_and_moves_on_between_steps(stage):
    steps = [{"to": {"port": "sink", "body": "case.now"}}, {"sleep": "1d"}, {"set_body": ["body", "case.now"]}]
    rehearsal = stage(steps, {"sink": [retryable("http_503"), echo]})
    case = rehearsal.case(rehearsal.submit("main", 0))
    rehearsal.crash()
    first, second = rehearsal.wait(case).body
    assert (set(bodies(rehearsal, "sink")), second[:13]) == ({first}, "2027-01-16T08")


def test_index_belongs_to_the_innermost_split(play):
    steps = [split([split([{"set_body": "case.index"}]), {"set_body": ["case.index", "body"]}], parallel=True)]
    assert play(steps, body=[["a", "b"], ["c"]]).case.body == [[0, [0, 1]], [1, [0]]]


def test_state_add_counts_every_case_once_and_exactly(stage):
    rehearsal = stage([{"state_add": {"key": "'n'", "by": "body"}}, *to("look")], {"look": refuse("no")})
    cases = [rehearsal.submit("main", 0.1) for _ in range(30)]
    rehearsal.wait(cases[-1])
    rehearsal.ports["look"] = echo
    assert redrive(rehearsal, cases[2]).body == 0.3
    assert rehearsal.run("main", 0).case.body == 3
    assert ending(rehearsal.run("main", "5").case) == ("failed", "not_a_number")
