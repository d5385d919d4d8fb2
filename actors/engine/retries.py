"""A call that is no side effect, with durable retries."""

from collections.abc import Awaitable
from functools import partial

from ..host.crash_points import reach
from ..model import waits
from ..model.calls import BREAKER_OPEN
from ..model.entries import CallResult, CallRetries, StepRequest
from ..model.outcomes import Completed, Error, Exchange, Outcome
from ..plant import PortSpec
from . import attempts
from .alerts import raise_alert
from .attempts import Message, Tried
from .run import Run, Scope

LONE_FAILURES = 2
"""A call that fails this often while its port answers others is itself at fault, so waiting would not help."""


async def call(scope: Scope, path: str, exchange: Exchange, request: StepRequest, key: str) -> Outcome:
    run, port = scope.run, request.subject
    journal = run.journal
    if known := journal.recall(CallResult, path, request):
        return attempts.outcome_of(known, exchange)
    retries = journal.recall(CallRetries, path)
    own_key = key if request.key else None
    while True:
        scope.check()
        spec = run.plant.conf.ports.get(port)
        if spec is None:
            await attempts.park_for_port(scope, port)
            continue
        if retries and await attempts.wait_out_backoff(scope, spec, retries):
            continue
        arguments = scope, spec, exchange, request, key, retries
        if request.is_large:
            tried = await attempts.after_turn(scope, spec, partial(_send, *arguments))
        else:
            tried = await _send(*arguments)
        reach("call.after_reply")
        outcome = tried.settled.outcome
        if isinstance(outcome, Completed) or (outcome.error.kind == "non_retryable" and not tried.settled.parks):
            journal.record(path, tried.reply(CallResult, run, own_key), request)
            return outcome
        if wait := attempts.budget_wait(tried, run):
            if retries:
                retries = retries._replace(since_ms=0)
                journal.record(path, retries)
            await scope.wait(wait)
            continue
        if tried.settled.parks:
            retries = await _park(scope, path, tried, retries)
            continue
        before = retries or CallRetries(port, run.case.run, 0)
        before = before._replace(since_ms=before.since_ms or run.clock.now_ms())
        retries = attempts.with_failure(before, tried, run)
        if not _has_next(run, tried, outcome.error, retries):
            result = _given_up(run, path, request, tried, before if tried.settled.turned_away else retries)
            result = result._replace(key=own_key)
            journal.record(path, result, request)
            return attempts.outcome_of(result, exchange)
        retries = retries._replace(due_ms=run.clock.now_ms() + attempts.backoff_ms(retries, tried, run))
        journal.record(path, retries, request)
        reach("retry.before_commit")
        await run.plant.store.synced()
        reach("retry.after_commit")


def _send(
    scope: Scope, spec: PortSpec, exchange: Exchange, request: StepRequest, key: str, retries: CallRetries | None
) -> Awaitable[Tried]:
    reach("call.before_send")
    message = Message(key, request.payload, request.params, False)
    return attempts.attempt(scope, spec, message, exchange, retries.attempts + 1 if retries else 1, retries)


async def _park(scope: Scope, path: str, tried: Tried, before: CallRetries | None) -> CallRetries:
    """Until a redrive or new settings. The call is then made afresh, and only the record of its attempts stays."""
    run, port = scope.run, tried.spec.name
    retries = attempts.with_failure(before or CallRetries(port, run.case.run, 0), tried, run)
    retries = retries._replace(since_ms=0, tries=0, timeouts=0, failed_ms=0, lone_failures=0)
    run.journal.record(path, retries)
    reply = tried.reply(CallResult, run)
    why = f"port {port}: {reply.code}: {reply.message}"
    raise_alert(run.plant, "parked", port, f"a call is parked at {why}", run.case.id, redrivable=True)
    await scope.wait(waits.for_operator(port, why))
    return retries


def _has_next(run: Run, tried: Tried, error: Error, retries: CallRetries) -> bool:
    policy, retry_after_ms = tried.spec.policy, tried.settled.retry_after_ms
    return (
        error.code != BREAKER_OPEN
        and retries.tries < policy.max_attempts
        and retries.timeouts < (policy.max_timeouts or policy.max_attempts)
        and (not retry_after_ms or retry_after_ms < run.time_left_ms())
    )


def _given_up(run: Run, path: str, request: StepRequest, tried: Tried, retries: CallRetries) -> CallResult:
    """The last failure. If it is an outage the case may come back, so the count starts again and is saved."""
    result = tried.reply(CallResult, run)
    now_ms = run.clock.now_ms()
    if tried.settled.turned_away:  # which is no attempt, and the breaker may close at any time
        retry_at_ms = now_ms + round(tried.settled.retry_after_ms or 0)
        due_ms = 0
        if retries.failures and now_ms >= retries.since_ms + tried.spec.policy.retry_for_ms > retries.since_ms:
            result = CallResult(*retries.failures[-1])  # it ends here, and the port's own answer says more
    elif result.code == "port_crashed" or retries.lone_failures >= LONE_FAILURES:
        return result
    else:
        retry_at_ms = due_ms = now_ms + round(tried.settled.retry_after_ms or 0)
    run.journal.record(path, retries._replace(tries=0, timeouts=0, due_ms=due_ms), request)
    return result._replace(outage_ms=retries.since_ms, retry_at_ms=retry_at_ms)
