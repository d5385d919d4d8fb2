"""A resume goes the way that the case went before, or else parks."""

import asyncio
import copy
import json
import pickle
from datetime import timedelta
from itertools import pairwise

import pytest

from recloser import completed, ok, retryable
from recloser.actors.model.cases import new_id
from recloser.actors.model.lazy_copy import LazyCopy
from recloser.supervision.retention import Retention
from recloser.testing import Refusal
from tests.harness.confs import write_conf
from tests.harness.fakes import active_alerts, status
from tests.harness.routes import after, bodies, do_try, echo, ending, redrive, refuse, split, to

HERE = "tests.actors.engine.test_journal"
NAMES = [f"name{n}" for n in range(20)]
order = sorted


def arrange(exchange):
    return completed(exchange.with_body(order(exchange.body)))


@pytest.fixture
def deploy(monkeypatch):
    return lambda: monkeypatch.setattr(f"{HERE}.order", lambda names: sorted(names, reverse=True))


def forget(rehearsal, case, path):
    async def delete():
        rehearsal.supervisor.plants["acme"].store.journal.delete(case.case_id, path)
        await rehearsal.shard.synced()

    rehearsal.loop.run_until_complete(delete())


@pytest.mark.parametrize("keys", [{}, {"parallel": True, "parallel_limit": 4}], ids=str)
def test_each_name_is_sent_once_though_the_code_changes_half_way(stage, deploy, keys):
    rehearsal = stage([{"process": f"{HERE}:arrange"}, split(to("sink"), **keys)], {"sink": after(100)})
    case = rehearsal.submit("main", NAMES)
    rehearsal.advance(350)
    deploy()
    rehearsal.crash()
    assert rehearsal.wait(case).body == sorted(NAMES)
    assert len({(call.idempotency_key, call.body) for call in rehearsal.calls}) == len(NAMES)


def test_a_resume_that_asks_for_something_else_parks_and_sends_nothing(stage, deploy, monkeypatch):
    rehearsal = stage(
        [{"process": f"{HERE}:arrange"}, split(to("sink"), parallel=True, parallel_limit=4)], {"sink": after(100)}
    )
    case = rehearsal.submit("main", NAMES)
    rehearsal.advance(250)
    forget(rehearsal, case, "0")
    deploy()
    sent = len(rehearsal.calls)
    rehearsal.crash()
    parked = rehearsal.wait(case)
    assert (parked.parked, parked.reason, len(rehearsal.calls)) == (True, "diverged", sent)
    assert "step 1.0.0 " in parked.waiting and ("parked", "diverged") in active_alerts(rehearsal)
    monkeypatch.undo()
    rehearsal.crash()
    rehearsal.advance(10)
    assert rehearsal.wait(case).body == sorted(NAMES)


def test_a_look_up_from_store_format_1_is_not_paired_with_an_item_that_has_moved(stage, deploy, monkeypatch):
    monkeypatch.setattr("recloser.actors.compiler.routes.LANGUAGE", 1)
    steps = [{"process": f"{HERE}:arrange"}, split(to("look", "sink"))]
    rehearsal = stage(steps, {"look": echo, "sink": after(100)})
    case = rehearsal.submit("main", NAMES)
    rehearsal.advance(350)

    async def drop_digests():
        journal = rehearsal.supervisor.plants["acme"].store.journal
        for entry in list(journal.entries(case.case_id)):
            if entry.kind == "call":
                journal.write(case.case_id, entry.path, entry.data, b"")

    rehearsal.loop.run_until_complete(drop_digests())
    forget(rehearsal, case, "0")
    deploy()
    rehearsal.crash()
    assert (rehearsal.wait(case).reason, bodies(rehearsal, "sink")) == ("diverged", sorted(NAMES)[:4])


def test_an_enqueue_that_was_refused_stays_refused_on_a_resume(stage):
    steps = [do_try([{"enqueue": "child"}], to("sink_spare")), *to("slow")]
    ports = {"slow": after(1000), "sink": echo, "sink_spare": echo}
    rehearsal = stage(steps, ports, routes={"child": to("sink")}, limits={"queued_cases": 1})
    case = rehearsal.submit("main", 1)
    rehearsal.advance(100)
    rehearsal.reload(write_conf(rehearsal.conf.sources.folder, **rehearsal.conf.sources.registry | {"limits": {}}))
    rehearsal.crash()
    assert rehearsal.wait(case).outcome == "completed"
    assert (bodies(rehearsal, "sink_spare"), bodies(rehearsal, "sink")) == ([1], [])


COUNT = [
    {"state_get": "'n'", "into": "n"},
    *to("look"),
    {"state_put": {"key": "'n'", "value": "sum([vars.n || `0`, `1`])"}},
]
READ = {"read": [{"state_get": "'n'"}]}


def test_no_update_of_state_is_lost_in_silence(stage):
    rehearsal = stage(COUNT, {"look": after(5)}, routes=READ)
    items = [(new_id(), b"1") for _ in range(500)]
    cases = rehearsal.ask("submit", route="main", items=items, headers={}, wait_s=60, batch=True)
    failed = [case for case in cases if case["outcome"] != "completed"]
    assert {case["reason"] for case in failed} == {"state_conflict"}
    assert rehearsal.run("read", 0).case.body == 500 - len(failed)
    assert {redrive(rehearsal, case).outcome for case in failed} == {"completed"}
    assert rehearsal.run("read", 0).case.body == 500


@pytest.mark.parametrize(("keys", "total", "outcome"), [({}, 5, "completed"), ({"parallel": True}, 1, "failed")])
def test_the_items_of_one_case_do_not_undo_each_others_updates(stage, keys, total, outcome):
    rehearsal = stage([split(COUNT, **keys)], {"look": after(5)}, routes=READ)
    assert (rehearsal.run("main", [0] * 5).case.outcome, rehearsal.run("read", 0).case.body) == (outcome, total)


def test_a_read_in_a_branch_that_a_resume_skips_still_guards_the_write(stage):
    gather = {"multicast": {"aggregation": "collect_all", "steps": [{"state_get": "'n'"}, *to("busy")]}}
    steps = [gather, {"state_put": {"key": "'n'", "value": "sum([body[0] || `0`, `1`])"}}]
    ports = {"busy": [retryable("busy", retry_after_ms=5000), ok(1)], "look": echo}
    rehearsal = stage(steps, ports, routes={"count": COUNT})
    case = rehearsal.submit("main", 0)
    rehearsal.advance(100)
    rehearsal.run("count", 0)
    assert rehearsal.wait(case).reason == "state_conflict"


def failover(*branches):
    return {"load_balance": {"strategy": "failover", "steps": [{"steps": steps} for steps in branches]}}


def down_until(seconds):
    def fake(call):
        return ok(call.body) if asyncio.get_running_loop().time() >= seconds else retryable("http_503", status=503)

    return fake


READ_IN_A_BRANCH = {"multicast": {"steps": [{"state_get": "'n'"}]}, "into": "n"}
STREAMED_READ = {"streaming_split": {"format": "lines", "aggregation": "last_wins", "steps": [{"state_get": "'n'"}]}}
SKIPPED_READ = {"steps": [{"set_body": "'one line'"}, STREAMED_READ], "into": "n"}


@pytest.mark.parametrize("crashes", [False, True])
@pytest.mark.parametrize("read", [COUNT[0], READ_IN_A_BRANCH, SKIPPED_READ])
def test_a_replayed_read_does_not_undo_what_an_earlier_branch_has_since_written(stage, read, crashes):
    """After an outage the split runs again, writes, and fails. Its fallback had read the key before that."""
    first = [split([*to("gate"), COUNT[0], COUNT[2], *to("slow")])]
    ports = {"gate": down_until(20), "look": down_until(20), "slow": after(5000, refuse("no"))}
    rehearsal = stage([failover(first, [read, *COUNT[1:]])], ports, routes=READ)
    case = rehearsal.submit("main", [0])
    while not bodies(rehearsal, "slow"):
        rehearsal.advance(1000)
    assert rehearsal.run("read", 0).case.body == 1
    if crashes:
        rehearsal.crash()
    assert rehearsal.wait(case).reason == "state_conflict"


@pytest.mark.parametrize(
    ("reply", "expected"), [(echo, ("completed", [0])), (refuse("no"), ("failed", "state_conflict"))]
)
def test_a_fallbacks_read_guards_a_write_after_it_only_if_the_case_still_goes_that_way(stage, reply, expected):
    first = [split([*to("gate"), COUNT[0], COUNT[2], {"set_body": 0}, *to("last")])]
    ports = {"gate": down_until(20), "look": down_until(20), "last": reply}
    rehearsal = stage([failover(first, [SKIPPED_READ, *to("look")]), COUNT[2]], ports)
    assert ending(rehearsal.run("main", [0]).case) == expected


def test_an_undo_that_writes_a_key_bars_no_later_write(stage):
    def put(value):
        return {"state_put": {"key": "'n'", "value": value}}

    saga = {"saga": {"steps": [put(1) | {"undo": [put(2)]}, READ_IN_A_BRANCH, {"fail": "no"}]}}
    rehearsal = stage([do_try([saga], [put(3), {"state_get": "'n'"}])], {})
    assert ending(rehearsal.run("main", 0).case) == ("completed", 3)


def test_what_a_later_branch_has_read_does_not_excuse_an_earlier_write(stage):
    ports = {"look": down_until(20), "gate": down_until(20), "slow": after(1000)}
    set_to_seven = [{"state_put": {"key": "'n'", "value": 7}}]
    fallback = [*to("slow"), READ_IN_A_BRANCH, *to("gate")]
    rehearsal = stage([failover(COUNT, fallback)], ports, routes={"set": set_to_seven, **READ})
    case = rehearsal.submit("main", 0)
    rehearsal.advance(100)
    rehearsal.run("set", 0)
    rehearsal.wait(case)
    assert rehearsal.run("read", 0).case.body == 7


def test_a_resume_puts_no_order_on_what_parallel_branches_saw(stage):
    adds_late = {"steps": [{"sleep": "1s"}, {"state_add": "'n'"}]}
    both = {"multicast": {"parallel": True, "steps": [adds_late, {"state_get": "'n'"}]}}
    rehearsal = stage([both, {"sleep": "5s"}, {"state_put": {"key": "'n'", "value": 0}}], {})
    assert rehearsal.run("main", 0).case.outcome == "completed"


def test_a_write_with_no_read_before_it_is_never_in_conflict(stage):
    rehearsal = stage(
        [split([*to("look"), {"state_put": {"key": "'n'", "value": "body"}}], parallel=True)], {"look": after(5)}
    )
    cases = [rehearsal.submit("main", [1, 2, 3]) for _ in range(3)]
    assert {rehearsal.wait(case).outcome for case in cases} == {"completed"}


def test_a_stop_does_not_hide_the_failures_beside_it(play, stage):
    item = [{"choice": [{"when": "body == `4`", "steps": [{"stop": "enough"}]}]}, *to("sink")]
    rehearsal = stage([split(item)], {"sink": status(400)})
    case = rehearsal.run("main", [1, 2, 3, 4]).case
    assert (ending(case), case.degraded) == (("stopped", "enough"), ["partial"])
    assert active_alerts(rehearsal) == {("stopped_after_failure", "main"): 1}


def switch(rehearsal, mode):
    folder = rehearsal.conf.sources.folder
    rehearsal.reload(write_conf(folder, plants={"acme": {"mode": mode}}, **rehearsal.conf.sources.registry))


def test_the_child_of_a_shadowed_case_goes_live_only_with_its_parent_and_then_once(stage):
    ports = {"sink_charge": ok("a real receipt"), "slow": after(1000), "sink": echo}
    steps = [*to("sink_charge", "slow"), {"enqueue": "child"}]
    rehearsal = stage(steps, ports, routes={"child": to("sink")}, plants={"acme": {"mode": "shadow"}})
    parent = rehearsal.submit("main", "order")
    rehearsal.advance(100)
    switch(rehearsal, "live")
    child = rehearsal.wait({"plant_id": "acme", **rehearsal.wait(parent).body})
    assert (child.shadowed, child.state, bodies(rehearsal, "sink")) == (True, "terminal", [])
    with pytest.raises(Refusal, match=parent.case_id):
        redrive(rehearsal, child)
    assert redrive(rehearsal, parent).body["case_id"] == child.case_id
    assert (rehearsal.wait(child).shadowed, bodies(rehearsal, "sink")) == (False, ["a real receipt"])


def test_a_shadowed_case_may_ask_again_for_a_child_that_has_been_pruned(stage):
    ports = {"look": [ok(1), ok(2), ok(3)], "sink": echo}
    steps = [*to("look"), {"enqueue": "child"}, {"sleep": "1m"}]
    rehearsal = stage(steps, ports, routes={"child": to("sink")}, plants={"acme": {"mode": "shadow"}})
    parent = rehearsal.run("main", 0).case
    pruned = rehearsal.loop.run_until_complete(Retention(rehearsal.supervisor.plants).prune("acme", 30_000))
    assert (pruned["cases"], redrive(rehearsal, parent).outcome) == (1, "completed")
    switch(rehearsal, "live")
    assert (redrive(rehearsal, parent).outcome, bodies(rehearsal, "sink")) == ("completed", [3])


def test_the_runtimes_own_redrive_lets_nothing_out_of_shadow_mode(stage):
    steps = [do_try(to("look"), [{"stop": {"reason": "down", "outage": ["look"]}}]), *to("sink")]
    ports = {"look": [status(400), ok(1)], "sink": echo}
    rehearsal = stage(steps, ports, routes={"other": to("look")}, plants={"acme": {"mode": "shadow"}})
    case = rehearsal.run("main", 1).case
    switch(rehearsal, "live")
    rehearsal.run("other", 0)
    rehearsal.advance(10)
    assert (rehearsal.wait(case).outcome, rehearsal.wait(case).shadowed, bodies(rehearsal, "sink")) == (
        "completed",
        True,
        [],
    )


def test_a_miss_that_resumes_after_an_invalidation_serves_no_later_case(stage):
    cached = {"cache": {"key": "'k'", "ttl_ms": 600_000, "on_miss": [*to("price"), {"to": "busy", "into": "unused"}]}}
    ports = {"price": ok("old"), "busy": [retryable("busy", retry_after_ms=5000), after(1000)]}
    rehearsal = stage([cached], ports, routes={"drop": [{"cache_invalidate": "'k'"}]})
    early = rehearsal.submit("main", 1)
    rehearsal.advance(100)
    rehearsal.ports["price"] = ok("new")
    rehearsal.run("drop", 0)
    rehearsal.advance(5400)
    assert (rehearsal.run("main", 2).case.body, rehearsal.wait(early).body) == ("new", "old")


def every_minute(settings, after):
    return after.replace(second=0, microsecond=0) + timedelta(minutes=1), "tick"


def test_a_schedule_goes_on_after_a_run_that_the_queue_refused(stage):
    routes = {"timed": {"schedule": f"{HERE}:every_minute", "steps": to("tick")}}
    rehearsal = stage(to("slow"), {"slow": after(90_000), "tick": echo}, routes=routes, limits={"queued_cases": 1})
    rehearsal.submit("main", 1)
    rehearsal.advance(70_000)
    assert (bodies(rehearsal, "tick"), list(active_alerts(rehearsal))) == ([], [("schedule", "timed")])
    rehearsal.advance(120_000)
    assert (bodies(rehearsal, "tick"), active_alerts(rehearsal)) == (["tick", "tick"], {})


MEDDLINGS = [
    lambda v: v["order"]["lines"].append(3),
    lambda v: v.get("order").get("to").update(city="x"),
    lambda v: dict(v)["order"]["lines"].clear(),
    lambda v: {**v["order"]}["lines"].clear(),
    lambda v: (v | {})["order"]["lines"].clear(),
    lambda v: ({} | v["order"])["lines"].clear(),
    lambda v: next(iter(v.values()))["lines"].clear(),
    lambda v: next(iter(v["order"].items()))[1].clear(),
    lambda v: v.pop("order")["lines"].clear(),
    lambda v: v["order"].popitem()[1].clear(),
    lambda v: v.setdefault("order")["lines"].clear(),
    lambda v: v.copy()["order"]["lines"].clear(),
    lambda v: copy.copy(v["order"])["lines"].clear(),
    lambda v: pickle.loads(pickle.dumps(v))["order"]["lines"].clear(),
]


@pytest.mark.parametrize("meddle", MEDDLINGS, ids=range(len(MEDDLINGS)))
def test_nothing_that_a_process_step_does_to_its_vars_reaches_the_original(meddle):
    original = {"order": {"lines": [1, 2], "to": {"city": "Pune"}}}
    before, lazy = json.dumps(original), LazyCopy(original, 1)
    assert lazy == original and json.dumps(lazy) == before
    meddle(LazyCopy(original, 1))
    assert json.dumps(original) == before


def change_in_place(exchange):
    exchange.vars["order"]["paid"] = True
    del exchange.vars["gone"]
    return completed(exchange.with_vars(flag=True))


def test_what_a_process_step_changes_in_place_is_kept_across_a_crash(stage):
    start = {"set_var": {"order": {"paid": 1, "n": 2}, "gone": 0, "flag": 1, "same": [1]}}
    rehearsal = stage(
        [start, {"process": f"{HERE}:change_in_place"}, *to("slow"), {"set_body": "to_string(vars)"}],
        {"slow": after(500)},
    )
    case = rehearsal.submit("main", 1)
    rehearsal.advance(100)
    rehearsal.crash()
    assert rehearsal.wait(case).body == '{"order":{"paid":true,"n":2},"flag":true,"same":[1]}'


def read_the_currency(exchange):
    return completed(exchange.with_body([exchange.vars["order"]["currency"], exchange.body]))


def test_a_split_copies_and_journals_no_large_var_for_each_item_and_leaves_the_loop_free(stage, monkeypatch):
    copied = []
    monkeypatch.setattr("recloser.actors.model.lazy_copy.copy", copied.append)
    steps = [
        {"set_var": {"order": "body"}},
        {"split": {"expression": "body.lines", "steps": [{"process": f"{HERE}:read_the_currency"}]}},
    ]
    rehearsal, progress = stage(steps), []
    cases = [rehearsal.submit("main", {"currency": "INR", "lines": list(range(2000))}) for _ in range(4)]

    async def watch():
        while rehearsal.supervisor.plants["acme"].store.cases.counts()["open"]:
            progress.append(rehearsal.supervisor.plants["acme"].store.cases.counts().get("journaled", 0))
            await asyncio.sleep(0)

    rehearsal.loop.run_until_complete(watch())
    assert [rehearsal.wait(case).body for case in cases] == [["INR", 1999]] * 4
    assert not copied and max(later - earlier for earlier, later in pairwise(progress)) < 150
