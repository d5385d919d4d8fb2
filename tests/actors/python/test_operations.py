"""Each operation of the context, and the keys of the decorator."""

import asyncio

import pytest

from recloser import ok
from recloser.actors.settings.conf_errors import ConfError
from recloser.testing import Refusal, run_route
from tests.harness.confs import write_conf
from tests.harness.routes import after, bodies, ending, ports_of, refuse, to


def returning(expression):
    return f"""
        async def twice(ctx, n):
            return await ctx.call("look", await ctx.call("look", n) * 2)

        @route
        async def r(ctx, body):
            return {expression}
    """


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ('await ctx.gather(ctx.call("look", 1), twice(ctx, 2))', ("completed", [1, 4])),
        ("await ctx.gather()", ("completed", [])),
        ('await ctx.gather(ctx.call("look", 1), ctx.call("bad"))', ("failed", "no")),
        ('await ctx.gather(ctx.call("look", 1), ctx.call("bad"), min_success=1)', ("completed", [1])),
        ('await ctx.gather(ctx.call("look", 1), min_success="2")', ("failed", "route_crashed")),
        ('await ctx.gather(ctx.call("look", 1), aggregation="collect")', ("failed", "route_crashed")),
        ('await ctx.streaming_split("1", lambda n: twice(ctx, n), format="CSV")', ("failed", "route_crashed")),
        ('await ctx.load_balance(ctx.call("look", 1), strategy="rand")', ("failed", "route_crashed")),
        ('await ctx.gather(ctx.sleep("1h"), timeout_ms=500)', ("failed", "timeout")),
        ("await ctx.split([1, 2], lambda n: twice(ctx, n + ctx.index), parallel=True)", ("completed", [2, 6])),
        ('await ctx.recipient_list(["bad", "look"], 5)', ("completed", [5])),
        ('await ctx.failover(ctx.call("bad"), twice(ctx, 3))', ("completed", 6)),
        ('await ctx.loop(lambda n: twice(ctx, n), 1, until=lambda n: n > 50, every="1m")', ("completed", 64)),
        ("await ctx.loop(lambda n: twice(ctx, n), 1, until=lambda n: False, max=3)", ("failed", "loop_limit")),
        ('[await ctx.state_add("n", 0.1), await ctx.state_add("n", 0.2)]', ("completed", [0.1, 0.3])),
        ('[await ctx.state_put("k", [1]), await ctx.state_get("k")]', ("completed", [None, [1]])),
        ('await ctx.route("doubled", 4)', ("completed", [4, 4])),
        ('await ctx.enqueue("doubled", 4, wait=True)', ("completed", [4, 4])),
        ("await ctx.step(divmod, 7, 2)", ("completed", [3, 1])),
        ("await ctx.step(divmod, 7, 0)", ("failed", "process_crashed")),
        ('await ctx.wait("go", within=timedelta(days=2))', ("failed", "signal_timeout")),
        ('[ctx.now().day, await ctx.sleep("2d"), (await ctx.now()).day]', ("completed", [15, None, 17])),
        ('[await ctx.call("model"), ctx.usage, await ctx.sleep("1s")]', ("completed", ["hi", {"tokens": 3}, None])),
        ('ctx.stop("enough")', ("stopped", "enough")),
        ('await ctx.cache("k", ctx.call("sink"), ttl="1m")', ("failed", "in_on_miss")),
        ('await ctx.call("sink", key=None)', ("failed", "null_key")),
        ('await ctx.call("sink", undo=lambda _: ctx.call("sink_undo"))', ("failed", "undo_outside_saga")),
        ("{1, 2}", ("failed", "bad_outcome")),
    ],
)
def test_an_operation(coded, expression, expected):
    rehearsal = coded(
        returning(expression),
        {"bad": refuse("no"), "model": ok("hi", usage={"tokens": 3})},
        routes={"doubled": [{"set_body": ["body", "body"]}]},
    )
    assert ending(rehearsal.run("r", 0).case) == expected


def test_cases_share_the_cache_and_take_turns_in_a_load_balance(coded):
    expression = 'await ctx.cache("k", twice(ctx, 1), ttl="1m"), await ctx.load_balance(ctx.call("a"), ctx.call("b"))'
    rehearsal = coded(returning(expression), {"a": "a", "b": "b"})
    assert [rehearsal.run("r", 0).case.body for _ in range(3)] == [[2, "a"], [2, "b"], [2, "a"]]
    assert bodies(rehearsal, "look") == [1, 2]


def test_a_body_is_sent_as_it_was_when_the_operation_was_made(coded):
    rehearsal = coded("""
        @route
        async def r(ctx, order):
            calls = []
            for order["n"] in (1, 2):
                calls.append(ctx.call("sink", order))
            await ctx.gather(*calls)
    """)
    rehearsal.run("r", {})
    assert bodies(rehearsal, "sink") == [{"n": 1}, {"n": 2}]


def test_what_ended_branches_did_to_a_variable_is_there_after_a_wait(coded):
    rehearsal = coded("""
        @route
        async def r(ctx, days):
            seen = []

            async def one(day):
                await ctx.sleep(timedelta(days=day))
                seen.append(day)

            await ctx.split(days, one, parallel=True)
            return sorted(seen)
    """)
    assert rehearsal.run("r", [1, 2, 3]).case.body == [1, 2, 3]


def test_a_yaml_saga_undoes_a_python_route_that_it_calls(coded):
    source = """
        @route
        async def book(ctx, body):
            return await ctx.call("sink", body, undo=lambda booking: ctx.route("give_back", booking))
    """
    routes = {"r": [{"saga": {"steps": [{"route": "book"}, {"fail": "no"}]}}], "give_back": to("look", "sink_undo")}
    case, calls = coded(source, routes=routes).run("r", 7)
    assert (case.reason, ports_of(calls), calls[-1].body) == ("no", ["sink", "look", "sink_undo"], 7)


def test_an_undo_that_cannot_be_made_parks_the_saga(coded):
    rehearsal = coded("""
        @route
        async def r(ctx, body):
            async def steps():
                await ctx.call("sink", {}, undo=lambda charge: ctx.call("sink_undo", charge["id"]))
                ctx.fail("no")

            await ctx.saga(steps())
    """)
    case = rehearsal.run("r", 0).case
    assert case.reason == "undo_failed" and "KeyError: 'id'" in case.waiting


@pytest.mark.parametrize("kind", ["from dataclasses import dataclass as record", "from attrs import define as record"])
def test_an_annotated_body_is_checked_at_intake(coded, kind):
    rehearsal = coded(f"""
        {kind}

        @record
        class Order:
            id: str
            amount: int
            tags: list[str]

        @route(key=lambda order: order.id, summary=lambda result: result["id"])
        async def r(ctx, order: Order):
            return await ctx.call("sink", order)
    """)
    good = {"id": "A-1", "amount": 5, "tags": ["x"]}
    case = rehearsal.run("r", good | {"more": 1}).case
    assert (case.body, case.label, case.summary) == (good, "A-1", "A-1")
    for field, value in [("amount", "5"), ("amount", 1.5), ("id", 1), ("tags", "xy"), ("tags", None), ("id", ...)]:
        with pytest.raises(Refusal) as refused:
            rehearsal.submit("r", {key: item for key, item in (good | {field: value}).items() if item is not ...})
        assert (refused.value.status, refused.value.problem["field"]) == (422, field)


@pytest.mark.parametrize(
    ("source", "says"),
    [
        (
            '@route\nasync def r(ctx, body):\n    await ctx.call("lok")',
            "code.py:6: unknown port `lok`; did you mean `look`",
        ),
        ("@route\nasync def r(ctx, body):\n    await ctx.slep(1)", "code.py:6: .*did you mean `sleep`"),
        ("@route\ndef r(ctx, body): ...", "code.py:4: .*`async def`"),
        ("@route\nasync def r(body): ...", "code.py:4: .*a context and a body"),
        ('@route(on_outag="fail")\nasync def r(ctx, body): ...', "code.py:4: .*did you mean `on_outage`"),
        ("@route\nasync def main(ctx, body): ...", "already defines the route `main`"),
        ("\n#\nasync def r(:", "code.py:5: SyntaxError"),
    ],
)
def test_a_mistake_is_refused_at_load_with_its_line(coded, source, says):
    with pytest.raises(ConfError, match=says):
        coded(source)


def test_a_rehearsal_works_in_an_async_test_and_needs_no_secret_for_a_faked_port(tmp_path):
    ports = {"pay": {"type": "http", "url": "${PAY_URL}/pay", "headers": {"Authorization": "Bearer ${PAY_TOKEN}"}}}
    conf = write_conf(tmp_path, ports, {"r": to("pay")})

    async def test():
        return run_route(conf, "r", 1, {"pay": after(10, ok("paid"))})

    assert asyncio.run(test()).case.body == "paid"
    with pytest.raises(ConfError, match="PAY_URL"):
        run_route(conf, "r", 1)


@pytest.mark.parametrize("fan_out", ['ctx.split(["a", "b"], halt)', 'ctx.gather(halt("a"))'])
def test_a_stop_in_a_branch_gives_the_routes_input_as_its_body(coded, fan_out):
    rehearsal = coded(
        f"""
        @route
        async def r(ctx, body):
            async def halt(item):
                ctx.stop("enough")

            await {fan_out}
        """
    )
    case = rehearsal.run("r", {"id": 7}).case
    assert (case.reason, case.body) == ("enough", {"id": 7})
