"""The random routes in their Python form: a route file that follows a YAML route's steps with the context's operations.

Its text becomes `routes/main.py`, with the steps in `STEPS`. A state is a body and its vars.
"""

import sys
from datetime import datetime
from functools import cache
from importlib import import_module
from types import SimpleNamespace

from recloser import Exchange, StepFailed
from recloser.actors.compiler.reader import _as_jmespath
from recloser.actors.expressions.expression import ROOTS, Expression
from recloser.actors.model.outcomes import Error, Failed, Origin

MAIN = """
STEPS = {steps!r}
from recloser import route

@route(**{keys!r})
async def main(ctx, body):
    return (await follow(ctx, STEPS, [body, {{}}]))[0]
"""


@cache
def compiled(text):
    return Expression(text, ROOTS)


def value(ctx, written, state):
    text = _as_jmespath(written)
    case = {"now": ctx.now().isoformat()} if "case.now" in text else {"index": ctx.index}
    return compiled(text)(SimpleNamespace(body=state[0], vars=state[1], case=case))


async def follow(ctx, steps, state, error=None):
    for step in steps:
        kind = next(iter(step))
        after = await take(ctx, kind, step[kind], state, step.get("undo"), error)
        state = [state[0], after[1] | {step["into"]: after[0]}] if "into" in step else after
    return state


async def take(ctx, kind, keys, state, undo, error):
    body, variables = state

    def given(written):
        return value(ctx, written, state)

    async def body_of(steps, start):
        return (await follow(ctx, steps, [start, variables], error))[0]

    match kind:
        case "steps":
            return await follow(ctx, keys, state, error)
        case "set_var":
            return [body, variables | {name: given(written) for name, written in keys.items()}]
        case "set_body":
            body = given(keys)
        case "to":
            key = {"key": given(keys["key"])} if "key" in keys else {}
            body = await ctx.call(keys["port"], given(keys["body"]), undo=undo and undoing(ctx, undo, state), **key)
        case "process":
            return await ctx.step(process, keys, state, ctx.case_id, error, given("case.now") if "woke" in keys else "")
        case "choice":
            return await follow(ctx, keys[0]["steps"], state, error) if given(keys[0]["when"]) else state
        case "stop":
            ctx.stop(**keys) if isinstance(keys, dict) else ctx.stop(keys)
        case "fail":
            ctx.fail(keys)
        case "state_get":
            body = await ctx.state_get(given(keys))
        case "state_put":
            await ctx.state_put(given(keys["key"]), given(keys["value"]))
        case "state_add":
            body = await ctx.state_add(given(keys["key"]), keys["by"])
        case "enqueue":
            body = await ctx.enqueue(keys["route"], given(keys["body"]), wait=keys.get("wait", False))
        case "sleep":
            await ctx.sleep(keys)
        case "wait":
            body = await ctx.wait(keys["signal"], within=keys.get("within"))
        case "split":
            options = {name: option for name, option in keys.items() if name not in ("expression", "steps")}
            body = await ctx.split(given(keys["expression"]), lambda item: body_of(keys["steps"], item), **options)
        case "streaming_split":
            options = {name: option for name, option in keys.items() if name != "steps"}
            body = await ctx.streaming_split(body, lambda item: body_of(keys["steps"], item), **options)
        case "recipient_list":
            options = {name: option for name, option in keys.items() if name not in ("expression", "allow")}
            body = await ctx.recipient_list(given(keys["expression"]), body, **options)
        case "multicast":
            options = {name: option for name, option in keys.items() if name != "steps"}
            body = await ctx.gather(*(body_of([branch], body) for branch in keys["steps"]), **options)
        case "load_balance":
            branches = (follow(ctx, [branch], state, error) for branch in keys["steps"])
            is_failover = keys["strategy"] == "failover"
            return await (ctx.failover(*branches) if is_failover else ctx.load_balance(*branches, strategy="random"))
        case "cache":
            body = await ctx.cache(given(keys["key"]), body_of(keys["on_miss"], body), ttl=f"{keys['ttl_ms']}ms")
        case "cache_peek_stale":
            body = await ctx.cache_peek_stale(given(keys["key"]), max_age=f"{keys['max_age_ms']}ms")
        case "cache_invalidate":
            await ctx.cache_invalidate(given(keys))
        case "saga":
            return await ctx.saga(follow(ctx, keys["steps"], state, error))
        case "loop":
            return await loop(ctx, keys, state, error)
        case "do_try":
            return await do_try(ctx, keys, state, error)
    return [body, variables]


def undoing(ctx, steps, state):
    asked = value(ctx, steps[0]["set_var"]["asked"], state)
    return lambda _: ctx.call(steps[1]["to"]["port"], asked)


def process(name, state, case_id, error, now):
    module, _, function = name.partition(":")
    now_ms = now and round(datetime.fromisoformat(now).timestamp() * 1000)
    exchange = Exchange(*state, (), Origin(case_id, "main", {}, {}, now_ms), error and Error(**error))
    outcome = getattr(import_module(module), function)(exchange)
    if isinstance(outcome, Failed):
        raise StepFailed(outcome.error.code)
    return [outcome.exchange.body, outcome.exchange.vars]


async def loop(ctx, keys, state, error):
    limits = {name: keys[name] for name in ("every", "within", "max") if name in keys}
    return await ctx.loop(
        lambda last: follow(ctx, keys["steps"], last, error),
        state,
        until=lambda last: value(ctx, keys["until"], last),
        **limits,
    )


async def do_try(ctx, keys, state, error):
    result = None
    if "finally" not in keys:
        return await catching(ctx, keys, state, error)
    try:
        result = await catching(ctx, keys, state, error)
    finally:
        if result:
            result = [result[0], (await follow(ctx, keys["finally"], result, error))[1]]
        elif not is_stopping():
            try:
                await follow(ctx, keys["finally"], state, error)
            except StepFailed:
                ctx.degrade("finally_failed")  # as in YAML, it does not hide the first error
    return result


def is_stopping():
    return type(sys.exception()).__name__ == "Stopping"


async def catching(ctx, keys, state, error):
    if "catch" not in keys:
        return await follow(ctx, keys["steps"], state, error)
    [catch] = keys["catch"]
    try:
        return await follow(ctx, keys["steps"], state, error)
    except StepFailed as failed:
        if failed.code not in catch.get("codes", [failed.code]):
            raise
        result = await follow(ctx, catch["steps"], state, {"code": "", "port": None, "body": None})
        if catch["propagate"]:
            raise
        return result
