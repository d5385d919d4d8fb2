import pytest

from recloser import ok, retryable
from tests.harness.routes import after, echo, ending, hang, ports_of, refuse, to

KINDS = ["recipient_list", "multicast", "split", "streaming_split"]
STOP = {"stop": "enough"}
CODE = """
from recloser import completed, failed

def scribble(exchange):
    exchange.body["deep"]["value"] = "changed"
    exchange.vars["kept"]["value"] = "changed"
    return completed(exchange)

def scribble_and_fail(exchange):
    scribble(exchange)
    return failed("no")

def explode(exchange):
    raise KeyError("boom")
"""


def fan(kind, ports, **keys):
    """Steps that call each port in a branch of its own, by any of the four fan-outs."""
    by_name = [{"choice": [{"when": f"body == '{port}'", "steps": to(port)} for port in ports]}]
    if kind == "streaming_split":
        return [{"set_body": "'{}'".format("\n".join(ports))}, {kind: {"format": "lines", "steps": by_name, **keys}}]
    own = {
        "recipient_list": {"expression": f"'{', '.join(ports)}'", "allow": list(ports)},
        "multicast": {"steps": to(*ports)},
        "split": {"expression": [f"'{port}'" for port in ports], "steps": by_name},
    }
    return [{kind: own[kind] | keys}]


def failing_after(**delays_ms):
    return {port: after(delay_ms, refuse(f"{port}_down")) for port, delay_ms in delays_ms.items()}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("keys", [{}, {"min_success": 1}, {"aggregation": "original"}, {"parallel": True}], ids=str)
def test_zero_successes_is_failed_whatever_the_options(play, kind, keys):
    case, calls = play(fan(kind, "ab", **keys), failing_after(a=1, b=2))
    assert (case.state, case.outcome, case.body, len(calls)) == ("failed_infra", "failed", None, 2)


@pytest.mark.parametrize("kind", KINDS)
def test_in_order_the_last_error_speaks(play, kind):
    case, _ = play(fan(kind, "abc"), failing_after(a=30, b=20, c=10))
    assert (case.error["code"], case.error["port"]) == ("c_down", "c")


@pytest.mark.parametrize("kind", KINDS)
def test_in_parallel_the_highest_index_speaks_but_for_a_recipient_list_the_last_to_finish(play, kind):
    case, _ = play(fan(kind, "abc", parallel=True), failing_after(a=20, b=30, c=10))
    assert case.reason == ("b_down" if kind == "recipient_list" else "c_down")


def test_the_last_to_finish_is_still_known_after_a_crash(stage):
    ports = failing_after(a=30, b=10) | {"c": after(500)}
    rehearsal = stage(fan("recipient_list", "abc", parallel=True, min_success="all"), ports)
    case = rehearsal.submit("main", 1)
    rehearsal.advance(100)
    rehearsal.crash()
    assert rehearsal.wait(case).reason == "a_down"


@pytest.mark.parametrize("kind", KINDS)
def test_one_failure_fails_all_but_a_recipient_list_which_is_partial(play, kind):
    case, _ = play(fan(kind, "abc"), {"a": 1, "b": refuse("no"), "c": 3})
    expected = (("completed", 3), ["partial"]) if kind == "recipient_list" else (("failed", "no"), [])
    assert (ending(case), case.degraded) == expected


@pytest.mark.parametrize("kind", KINDS[:3])
@pytest.mark.parametrize(("aggregation", "body"), [("last_wins", "B"), ("collect_all", ["A", "B"]), ("original", "in")])
def test_successes_are_aggregated_by_index_not_by_finish(play, kind, aggregation, body):
    ports = {"a": after(20, ok("A")), "b": after(10, ok("B")), "c": refuse("no")}
    case, _ = play(fan(kind, "abc", parallel=True, min_success=2, aggregation=aggregation), ports)
    assert (case.body, case.degraded) == (body, ["partial"])


def test_too_few_branches_for_min_success_fail_by_that_name(play):
    assert play(fan("split", "a", min_success=2), {"a": 1}).case.reason == "min_success"


@pytest.mark.parametrize("kind", KINDS)
def test_stop_on_exception_starts_nothing_more_and_fails(play, kind):
    case, calls = play(fan(kind, "abc", stop_on_exception=True, min_success=1), {"a": 1, "b": refuse("no"), "c": 3})
    assert (ending(case), ports_of(calls)) == (("failed", "no"), ["a", "b"])


@pytest.mark.parametrize(
    "step",
    [
        {"recipient_list": {"expression": "body.none", "allow": ["a"]}},
        {"recipient_list": {"expression": "' '", "allow": ["a"]}},
        {"multicast": {"steps": [], "aggregation": "collect_all"}},
        {"split": {"expression": "body.none", "steps": to("a"), "parallel": True, "min_success": 3}},
    ],
)
def test_attempting_nothing_completes_with_the_input(play, step):
    case, calls = play([step], {"a": 1}, {"none": []})
    assert (ending(case), calls) == (("completed", {"none": []}), [])


@pytest.mark.parametrize("value", [None, "a,b", {"a": 1}, 3])
def test_a_split_of_what_is_not_a_list_fails(play, value):
    assert play([{"split": {"expression": "body", "steps": []}}], body=value).case.reason == "not_a_list"


def test_a_split_over_the_limit_is_refused_by_name_before_any_item_runs(play):
    case, calls = play([{"split": {"expression": "body", "steps": to("a")}}], {"a": 1}, [0] * 10_001)
    assert ("limits.split_items" in case.error["message"], calls) == (True, [])


@pytest.mark.parametrize("names", [["a", "sink"], "a, sink", ["a", ["a"]], ["a", None], ["a", "A"]])
def test_a_recipient_outside_allow_fails_the_list_before_any_call(play, names):
    case, calls = play([{"recipient_list": {"expression": "body", "allow": ["a"]}}], {"a": 1, "sink": 1}, names)
    assert (case.reason, calls) == ("recipient_not_allowed", [])


def test_the_lowest_stop_wins_over_failures_and_later_stops_with_its_own_body(play):
    branches = [*to("bad"), {"steps": [*to("slow"), {"stop": "first"}]}, {"stop": "second"}]
    steps = [{"multicast": {"steps": branches, "parallel": True, "aggregation": "collect_all"}}, *to("slow")]
    case, calls = play(steps, {"bad": refuse("no"), "slow": after(50, ok("at the halt"))})
    assert (case.state, case.reason, case.body, len(calls)) == ("terminal", "first", "at the halt", 2)


@pytest.mark.parametrize(("keys", "started"), [({}, 3), ({"parallel": True, "parallel_limit": 2}, 4)])
def test_after_a_stop_no_new_branch_starts(play, keys, started):
    item = [*to("a"), {"choice": [{"when": "body == `2`", "steps": [STOP]}]}]
    ports = {"a": after(lambda call: 10 + call.body)}
    case, calls = play([{"split": {"expression": "body", "steps": item, **keys}}], ports, list(range(9)))
    assert (ending(case), len(calls)) == (("stopped", "enough"), started)


def test_parallel_limit_may_be_an_expression_and_bounds_the_calls_at_once(play):
    split = {"expression": "body.items", "parallel": True, "parallel_limit": "body.limit", "steps": to("a")}
    _, calls = play([{"split": split}], {"a": after(100)}, {"items": [0] * 7, "limit": 3})
    assert [round(call.at_ms - calls[0].at_ms, -2) for call in calls] == [0, 0, 0, 100, 100, 100, 200]


@pytest.mark.parametrize("value", [0, -1, 0.5, None, "3", True])
def test_an_expression_cannot_turn_min_success_off(play, value):
    case, _ = play(fan("multicast", "a", min_success="body"), {"a": refuse("no")}, value)
    assert ending(case) == ("failed", "bad_number")


def test_only_bodies_and_marks_come_back(play):
    branch = {"steps": [{"set_var": {"x": 2}}, {"degrade": "guessed"}]}
    steps = [{"set_var": {"x": 1}}, {"multicast": {"steps": [branch, {"set_body": "vars.x"}]}, "into": "got"}]
    case, _ = play([*steps, {"set_body": ["body", "vars"]}])
    assert (case.body, case.degraded) == (["in", {"x": 1, "got": 1}], ["guessed"])


@pytest.mark.parametrize(
    ("kind", "keys", "function"),
    [
        ("multicast", {}, "scribble"),
        ("multicast", {"parallel": True}, "scribble"),
        ("load_balance", {"strategy": "failover"}, "scribble_and_fail"),
    ],
)
def test_a_change_to_a_nested_value_reaches_no_sibling_and_no_next_try(play, kind, keys, function):
    branches = [{"process": f"own:{function}"}, {"set_body": ["body.deep.value", "vars.kept.value"]}]
    steps = [{"set_var": {"kept": "body.deep"}}, {kind: {"steps": branches, **keys}}]
    case, _ = play(steps, body={"deep": {"value": "original"}}, files={"own.py": CODE})
    assert case.body == ["original", "original"]


def test_a_branch_that_raises_is_a_failed_branch(play):
    steps = [{"multicast": {"steps": [*to("a"), {"process": "own:explode"}], "min_success": 1}}]
    case, _ = play(steps, {"a": 1}, files={"own.py": CODE})
    assert (ending(case), case.degraded) == (("completed", 1), ["partial"])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("other_ms", [199, 200, 201])
def test_with_one_branch_hung_and_one_ending_at_the_timeout_the_segment_ends_once_on_time(stage, kind, other_ms):
    steps = [*fan(kind, "abc", parallel=True, timeout_ms=200, min_success=1), *to("next")]
    rehearsal = stage(steps, {"a": hang, "b": after(other_ms), "c": echo, "next": echo})
    case, calls = rehearsal.run("main", 1)
    rehearsal.advance(5000)
    assert (case.outcome, case.degraded) == ("completed", ["partial"])
    assert ports_of(rehearsal.calls) == ["a", "b", "c", "next"]
    assert calls[3].at_ms - calls[0].at_ms == pytest.approx(200, abs=2)


def test_a_timeout_fails_the_branches_that_never_started_and_passes_their_catches(play):
    guarded = {"do_try": {"steps": to("a"), "catch": [{"steps": to("b")}], "finally": to("b")}}
    case, calls = play([{"multicast": {"timeout_ms": 50, "steps": [guarded, *to("b")]}}], {"a": hang, "b": 1})
    assert (case.reason, case.error["kind"], ports_of(calls)) == ("timeout", "timeout", ["a"])


def test_a_timeout_ends_a_long_wait_though_the_case_was_suspended(stage):
    steps = [*fan("multicast", "ab", parallel=True, timeout_ms=10_000, min_success=1), *to("b")]
    rehearsal = stage(steps, {"a": retryable("busy", retry_after_ms=60_000), "b": echo})
    case = rehearsal.submit("main", 1)
    assert rehearsal.wait(case, 5).state == "retry_wait"
    assert rehearsal.wait(case).degraded == ["partial"]
    assert [(call.port, round(call.at_ms, -2)) for call in rehearsal.calls] == [("a", 0), ("b", 0), ("b", 10_000)]


def test_a_stop_is_not_lost_to_an_enclosing_timeout(play):
    inner = {"multicast": {"parallel": True, "steps": [*to("a"), STOP]}}
    outer = {"multicast": {"parallel": True, "timeout_ms": 50, "min_success": 1, "steps": [inner, *to("b")]}}
    assert ending(play([outer], {"a": hang, "b": 1}).case) == ("stopped", "enough")


def test_a_timeout_waits_for_a_side_effect_and_starts_no_other(stage):
    rehearsal = stage(fan("multicast", ["sink", "sink2"], timeout_ms=100), {"sink": retryable("down"), "sink2": 1})
    case = rehearsal.submit("main", 1)
    assert rehearsal.wait(case, 60).state == "terminalizing"
    rehearsal.ports["sink"] = "stored"
    assert ending(rehearsal.wait(case)) == ("failed", "timeout")
    assert len({(call.port, call.idempotency_key, call.payload) for call in rehearsal.calls}) == 1


def test_a_side_effect_that_outlasts_the_timeout_counts_as_the_success_that_it_was(play):
    steps = [{"do_try": {"steps": fan("multicast", ["sink"], timeout_ms=100), "catch": [{"steps": to("sink2")}]}}]
    case, calls = play(steps, {"sink": after(500, ok("stored")), "sink2": 1})
    assert (ending(case), ports_of(calls)) == (("completed", "stored"), ["sink"])


def test_a_stop_beside_a_side_effect_waits_for_it_to_settle(stage):
    rehearsal = stage([{"multicast": {"parallel": True, "steps": [*to("sink"), STOP]}}], {"sink": retryable("down")})
    case = rehearsal.submit("main", 1)
    assert rehearsal.wait(case, 60).state == "terminalizing"
    rehearsal.crash()
    rehearsal.ports["sink"] = "stored"
    sent = len(rehearsal.calls)
    assert (ending(rehearsal.wait(case)), len(rehearsal.calls)) == (("stopped", "enough"), sent + 1)


def test_each_item_has_a_key_of_its_own_even_when_items_are_alike(play):
    inner = {"split": {"expression": "body", "steps": to("sink"), "parallel": True}}
    _, calls = play([{"split": {"expression": "body", "steps": [inner]}}], {"sink": 1}, [[0, 0], [0, 0]])
    assert len({call.idempotency_key for call in calls}) == 4


def test_nested_splits_that_never_wait_let_another_plant_run(stage):
    nest = {"set_body": "body"}
    for _ in range(3):
        nest = {"split": {"expression": [0] * 30, "steps": [nest]}}
    routes = {"quick": to("a")}
    rehearsal = stage([nest, *to("a")], {"a": echo}, routes=routes, plants=["acme", "other"])
    slow = rehearsal.submit("main", "slow")
    rehearsal.run("quick", "quick", plant="other")
    rehearsal.wait(slow)
    assert [call.plant_id for call in rehearsal.calls] == ["other", "acme"]


@pytest.mark.parametrize("options", [{}, {"parallel": True, "parallel_limit": 2}, {"min_success": 1}])
def test_collecting_fails_as_soon_as_it_holds_more_than_a_body_may(play, options):
    split = {"expression": "body", "aggregation": "collect_all", "steps": to("big"), **options}
    steps, ports = [{"split": split}, {"set_body": "length(body)"}], {"big": "x" * 300}
    case, calls = play(steps, ports, list(range(100)), limits={"body_bytes": 1000})
    assert ending(case) == ("failed", "limit_body_bytes")
    assert len(calls) <= 5
    assert ending(play(steps, ports, [1, 2, 3], limits={"body_bytes": 1000}).case) == ("completed", 3)


def test_what_was_collected_before_a_long_wait_counts_too(play):
    def slow(call):
        return ok("x" * 300) if call.attempt > 1 else retryable("busy", retry_after_ms=2000)

    split = {"expression": "body", "aggregation": "collect_all", "steps": to("slow")}
    case = play([{"split": split}, {"set_body": "'small'"}], {"slow": slow}, [1] * 5, limits={"body_bytes": 1000}).case
    assert ending(case) == ("failed", "limit_body_bytes")
