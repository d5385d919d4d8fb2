from collections import Counter

import pytest

from tests.harness.routes import after, echo, ending, ports_of, refuse, to


def balance(strategy, steps, **keys):
    return {"load_balance": {"strategy": strategy, "steps": steps, **keys}}


def picks(play, count, strategy, **keys):
    steps = [{"split": {"expression": "body", "steps": [balance(strategy, to(*"abc"), **keys)]}}]
    return "".join(ports_of(play(steps, dict.fromkeys("abc", 1), [0] * count).calls))


def test_round_robin_takes_turns_across_cases_and_apart_for_each_plant(stage):
    rehearsal = stage([balance("round_robin", to(*"abc"))], {name: name for name in "abc"}, plants=["one", "two"])
    assert [rehearsal.run("main", 0, plant=plant).case.body for plant in ["one", "two"] * 4] == list("aabbccaa")


def test_random_reaches_every_branch_in_no_fixed_order(play):
    picked = picks(play, 300, "random")
    assert min(Counter(picked)[name] for name in "abc") > 60
    assert "aa" in picked


def test_weighted_keeps_its_shares_and_spreads_them(play):
    picked = picks(play, 100, "weighted", weights=[80, 0, 20])
    assert Counter(picked) == {"a": 80, "c": 20}
    assert "a" * 10 not in picked


@pytest.mark.parametrize("strategy", ["round_robin", "random"])
def test_a_picked_branch_that_fails_fails_the_segment(play, strategy):
    case, calls = play([balance(strategy, to(*"ab"))], dict.fromkeys("ab", refuse("no")))
    assert (ending(case), len(calls)) == (("failed", "no"), 1)


@pytest.mark.parametrize(
    ("second", "expected", "called"),
    [
        ({"to": "good"}, ("completed", "in"), ["a", "good"]),
        ({"to": "b"}, ("failed", "c_down"), ["a", "b", "c"]),
        ({"stop": "enough"}, ("stopped", "enough"), ["a"]),
    ],
)
def test_failover_tries_each_once_from_the_original_input(play, second, expected, called):
    first = {"steps": [{"set_body": "'changed'"}, *to("a")]}
    ports = {name: refuse(f"{name}_down") for name in "abc"} | {"good": echo}
    case, calls = play([balance("failover", [first, second, *to("c")])], ports)
    assert (ending(case), ports_of(calls), case.degraded) == (expected, called, [])


def test_a_resume_keeps_its_pick(stage):
    rehearsal = stage([balance("round_robin", to(*"ab"))], {"a": echo, "b": after(500)})
    rehearsal.run("main", 0)
    case = rehearsal.submit("main", 0)
    rehearsal.advance(100)
    rehearsal.crash()
    rehearsal.wait(case)
    assert ports_of(rehearsal.calls) == ["a", "b", "b"]
