"""What calls and side effects share: one attempt at a port, and the record of the attempts so far."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from typing import TypeVar

from attrs import define

from ..envelopes import Attempt, Settled
from ..model import waits
from ..model.calls import OVER_BUDGET, TOO_MANY_REQUESTS, Call
from ..model.entries import Reply, Retries
from ..model.headers import trace_state
from ..model.outcomes import Completed, Error, Exchange, Failed, Outcome
from ..model.values import Json
from ..model.waits import Wait
from ..plant import PortSpec
from .alerts import raise_alert
from .run import Run, Scope

T = TypeVar("T")
R = TypeVar("R", bound=Reply)
P = TypeVar("P", bound=Retries)

KEPT_FAILURES = 10
SPREAD_MS = 10
"""Cases that wait on a port look at it again about this far apart, however many they are."""

_attempt_ids = itertools.count()


@define
class Message:
    """What goes to a port."""

    key: str
    payload: bytes
    params: bytes
    side_effect: bool


@define
class Tried:
    """An attempt that has ended."""

    spec: PortSpec
    number: int
    began_ms: int
    settled: Settled
    alone: bool
    """The port, or this call's endpoint, had answered another call since this one last failed."""

    def reply(self, kind: type[R], run: Run, key: str | None = None) -> R:
        """As the journal keeps it."""
        settled, port = self.settled, self.spec.name
        if isinstance(settled.outcome, Completed):
            return kind(port, self.number, self.began_ms, "ok", settled.outcome.exchange.body, settled.usage, key)
        error = settled.outcome.error
        error_kind: Json = error.kind
        return kind(
            port,
            self.number,
            self.began_ms,
            error_kind,
            error.body,
            settled.usage,
            key,
            code=error.code,
            message=error.message,
            status=error.status,
            ended_ms=run.clock.wall_ms(),
            breaker=settled.breaker,
        )


async def attempt(
    scope: Scope, spec: PortSpec, message: Message, exchange: Exchange, number: int, retries: Retries | None
) -> Tried:
    run, case = scope.run, scope.run.case
    ports = run.services.ports
    call = Call(
        run.plant.id,
        case.id,
        case.correlation_id,
        case.trace_id,
        number,
        spec.policy.deadline_for(case.tier),
        message.key,
        message.side_effect,
        message.payload,
        message.params,
        trace_state(exchange.origin.headers),
        not message.side_effect and run.is_shadowed(),
    )
    endpoint = spec.endpoint_of(call) if spec.endpoint_of else None
    repeated = alone = suspect = False
    if retries and retries.failed_ms:
        repeated = True
        alone = ports.last_answered_ms(spec.name, endpoint) > retries.failed_ms
        suspect = alone or retries.lone_failures > 0
    began_ms = run.clock.wall_ms()
    pending = ports.send(spec.name, Attempt(next(_attempt_ids), call, exchange, repeated, suspect, endpoint))
    try:
        settled = await (run.guard(pending.settled, scope.timeouts) if scope.timeouts else pending.settled)
    except BaseException:
        ports.abandon(pending)
        raise
    return Tried(spec, number, began_ms, settled, alone)


async def after_turn(scope: Scope, spec: PortSpec, work: Callable[[], Awaitable[T]]) -> T:
    """For work that holds a large request's payload in memory. It first waits until the port has room for that."""
    run = scope.run
    turns = run.services.ports.large_request_turns(spec)
    acquiring = run.loop.create_task(turns.acquire())
    try:
        await run.guard(asyncio.shield(acquiring), scope.timeouts)
        await run.plant.give_way()
        scope.check()
        return await work()
    finally:
        if not acquiring.cancel() and not acquiring.cancelled():
            turns.release()


def with_failure(retries: P, tried: Tried, run: Run) -> P:
    assert isinstance(tried.settled.outcome, Failed)
    error = tried.settled.outcome.error
    retries = retries._replace(
        attempts=tried.number,
        tries=retries.tries + 1,
        timeouts=retries.timeouts + (error.kind == "timeout"),
        fingerprint=tried.spec.fingerprint,
        failures=[*retries.failures[1 - KEPT_FAILURES :], tried.reply(Reply, run)],
        unsure=retries.unsure or tried.settled.maybe_done,
        reached=retries.reached or tried.settled.maybe_done or error.kind == "non_retryable" or bool(error.status),
    )
    if tried.settled.turned_away:
        return retries
    is_lone = tried.alone and error.status != TOO_MANY_REQUESTS
    return retries._replace(failed_ms=run.clock.now_ms(), lone_failures=retries.lone_failures + is_lone)


def backoff_ms(retries: Retries, tried: Tried, run: Run) -> int:
    delay_ms = tried.spec.policy.backoff.delay_ms(max(1, retries.tries), run.plant.host.random)
    return max(delay_ms, round(tried.settled.retry_after_ms or 0))


def spread_ms(run: Run, count_name: str) -> int:
    """A random delay that grows with the number of cases that wait alike."""
    crowd = run.plant.store.cases.counts().get(count_name, 0)
    return round(run.plant.host.random.uniform(1, max(1, crowd * SPREAD_MS)))


async def wait_out_backoff(scope: Scope, spec: PortSpec, retries: Retries) -> bool:
    """False if none of it is left."""
    if retries.due_ms <= scope.run.clock.now_ms() or retries.fingerprint != spec.fingerprint:
        return False
    why = f"attempt {retries.attempts} at port {spec.name} ended in {Reply(*retries.failures[-1]).code}"
    await scope.wait(waits.for_port(spec.name, why, retries.due_ms))
    return True


def budget_wait(tried: Tried, run: Run) -> Wait | None:
    """For a call that was over its port's budget. That is no failure, so no catch and no `retry_for_ms` sees it."""
    outcome = tried.settled.outcome
    if not (tried.settled.turned_away and isinstance(outcome, Failed) and outcome.error.code == OVER_BUDGET):
        return None
    due_ms = run.clock.now_ms() + round(tried.settled.retry_after_ms or 0) + 1
    return waits.for_port(tried.spec.name, f"port {tried.spec.name}: {outcome.error.message}", due_ms)


async def park_for_port(scope: Scope, port: str) -> None:
    """For a port that has left the conf."""
    scope.check()
    why = f"port {port} is no longer in the conf"
    raise_alert(scope.run.plant, "parked", port, f"cases are parked: {why}", scope.run.case.id, redrivable=False)
    await scope.wait(waits.for_operator(port, why, "port_gone"))


def outcome_of(reply: Reply, exchange: Exchange) -> Outcome:
    if reply.kind == "ok":
        return Completed(exchange.with_body(reply.body), None if reply.source else reply.usage)
    return Failed(
        Error(reply.code, reply.message, reply.kind, reply.port, reply.status, reply.body), (), reply.outage_ms
    )
