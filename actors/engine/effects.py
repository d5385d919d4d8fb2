"""Side effects. Key and bytes are on disk before the first send, and the call is never given up, only parked."""

import asyncio
from functools import partial

from ..host.crash_points import reach
from ..model import waits
from ..model.calls import PAUSED, Kind
from ..model.entries import EffectResult, EffectRetries, Intent, StepRequest
from ..model.outcomes import Completed, Error, Exchange, Failed, Outcome
from ..model.store import Damaged
from ..model.values import decode
from ..model.waits import Wait
from ..plant import PortSpec
from . import attempts, commits
from .alerts import clear_alert, raise_alert
from .attempts import Message, Tried
from .effect_ledger import EffectRow, KeyClaim
from .run import LONG_WAIT_MS, Aborted, Run, Scope
from .unsettled_effects import ABANDONED

SETUP_STATUSES = frozenset({*range(300, 400), 401, 403, 404, 405, 407})
REPLY_LOST = "reply_lost"
HOLDER_CHECK_MS = 60_000
"""A case that waits for a key looks this often whether its holder is still there."""


async def send(
    scope: Scope, path: str, exchange: Exchange, request: StepRequest, key: str, needs_reply: bool
) -> Outcome:
    """With `needs_reply`, the route does not go on without the reply: it may have said that a charge was declined."""
    result = scope.run.journal.recall(EffectResult, path, request)
    if result is None:
        result = await _Delivery(scope, path, exchange, request, key, needs_reply).settle()
    if result.source == "operator" and result.code == ABANDONED:
        scope.run.abandoned_in_finally |= scope.unwinding
        raise Aborted
    if scope.commits and result.kind == "ok":
        scope.commits.note(commits.effect_key(request.subject, request.key), is_own=result.source != "ledger")
    if result.kind == "ok" and result.code:
        if needs_reply:
            why = f"an earlier case sent this key, and {result.message}"
            return Failed(Error(result.code, why, port=result.port))
        exchange = exchange.with_marks(REPLY_LOST)
    return attempts.outcome_of(result, exchange)


async def send_unsettled(run: Run, exchange: Exchange) -> None:
    """A redriven route may end without passing a side effect that is committed. That is delivered all the same."""
    for path in run.case.unsettled:
        await _Delivery(Scope(run, unwinding=True), path, exchange, _committed_request(run, path), "").settle()


def _committed_request(run: Run, path: str) -> StepRequest:
    intent = _committed_intent(run, path)
    return StepRequest(intent.port, intent.ledger_key, lambda: _committed_intent(run, path).payload, intent.params)


def _committed_intent(run: Run, path: str) -> Intent:
    intent = run.journal.recall(Intent, path)
    if intent is None:
        raise Damaged(f"the side effect at step {path} is not in the journal")
    return intent


class _Delivery:
    """One side effect, until the receiver accepts it or clearly refuses it."""

    def __init__(
        self, scope: Scope, path: str, exchange: Exchange, request: StepRequest, key: str, needs_reply: bool = False
    ) -> None:
        run = self._run = scope.run
        self._step_scope = scope
        self._scope = Scope(run, (), scope.unwinding)  # once committed, it is outside every fan-out's timeout
        self._path = path
        self._exchange = exchange
        self._request = request
        self._key = key
        self._needs_reply = needs_reply
        self._claim: KeyClaim | None = None
        self._is_committed = run.journal.recall(Intent, path, request) is not None
        self._is_pending = path in run.case.unsettled
        if self._is_pending and not self._is_committed:
            raise Damaged(f"the side effect at step {path} is not in the journal")
        self._is_saved = self._is_committed
        """Whether the attempts are in the journal. Until they are, the intent alone stands for the first."""
        self._retries = self._recalled_retries()

    def _recalled_retries(self) -> EffectRetries:
        run = self._run
        fresh = EffectRetries(self._request.subject, run.case.run, run.clock.now_ms())
        if not self._is_committed:
            return fresh
        retries = run.journal.recall(EffectRetries, self._path) or fresh._replace(attempts=1, sending=True)
        if retries.sending:
            retries = retries._replace(sending=False, unsure=True, reached=True)
        return retries if retries.run == run.case.run else self._started_over(retries)

    def _started_over(self, retries: EffectRetries) -> EffectRetries:
        """After a redrive or new settings. Whether an earlier attempt may have landed is never forgotten."""
        run = self._run
        return retries._replace(
            run=run.case.run, since_ms=run.clock.now_ms(), tries=0, due_ms=0, fingerprint="", parked=""
        )

    async def settle(self) -> EffectResult:
        self._run.delivering.add(self._path)
        try:
            return await self._until_settled()
        finally:
            self._run.delivering.discard(self._path)

    async def _until_settled(self) -> EffectResult:
        run, port = self._run, self._request.subject
        while True:
            if self._is_pending and self._path not in run.case.unsettled:  # an operator has resolved it
                resolved = run.journal.recall(EffectResult, self._path)
                assert resolved
                return resolved
            scope = self._scope if self._is_pending else self._step_scope
            scope.check()
            if not self._is_pending and run.is_shadowed():
                return self._shadowed()
            spec = run.plant.conf.ports.get(port)
            if spec is None:
                await attempts.park_for_port(scope, port)
            elif self._retries.fingerprint not in ("", spec.fingerprint):
                self._retries = self._started_over(self._retries)
            elif self._retries.parked:
                await scope.wait(waits.for_operator(port, self._retries.parked))
            elif not await attempts.wait_out_backoff(scope, spec, self._retries):
                attempt = partial(self._try, spec)
                then = await (attempts.after_turn(scope, spec, attempt) if self._request.is_large else attempt())
                if isinstance(then, EffectResult):
                    return self._settled(then)
                if then:
                    await self._scope.wait(then)

    async def _try(self, spec: PortSpec) -> EffectResult | Wait | None:
        """Gives the result, or else what to wait for before the next try."""
        run = self._run
        if self._is_pending and self._path not in run.case.unsettled:
            return None
        intent = _committed_intent(run, self._path) if self._is_committed else self._new_intent()
        if not intent.ledger_key:
            self._commit(intent)
            return await self._send(spec, intent)
        self._claim = self._claim or KeyClaim(run.plant.store, run.case.id, self._path, intent)
        row = self._claim.row()
        if self._claim.conflicts(row):
            why = f"the key {intent.ledger_key} was used at port {intent.port} with another body"
            return self._own_result("non_retryable")._replace(source="ledger", code="key_conflict", message=why)
        if row.success and commits.is_undone(run.plant, commits.effect_key(intent.port, intent.ledger_key)):
            why = (
                f"what was sent to port {intent.port} under the key {intent.ledger_key} has been undone; use a new key"
            )
            return self._own_result("non_retryable")._replace(source="ledger", code="key_undone", message=why)
        if row.success:
            return EffectResult(*row.success)._replace(source="ledger")
        if not self._is_committed:
            intent = intent._replace(key=row.wire_key or intent.ledger_key)
        self._commit(intent)
        row = self._taken_from_later_step(row)
        if self._is_held_by_another(row):
            return self._wait_for_holder(row)
        self._claim.take(row)
        if row.abandoned or (row.holder and not self._claim.is_mine(row)):
            self._retries = self._retries._replace(unsure=True, reached=True, fingerprint=spec.fingerprint)
            return self._park(f"port {spec.name}: a case was cancelled after this key may have been received")
        return await self._send(spec, intent)

    def _new_intent(self) -> Intent:
        request = self._request
        return Intent(request.subject, self._key, request.payload, request.params, request.key)

    def _commit(self, intent: Intent) -> None:
        run, case = self._run, self._run.case
        if not self._is_committed:
            run.journal.record(self._path, intent, self._request)
            self._is_committed = True
        if not self._is_pending:
            self._is_pending = case.has_effect = True
            case.unsettled = (*case.unsettled, self._path)
            run.plant.store.cases.save(case)

    def _taken_from_later_step(self, row: EffectRow) -> EffectRow:
        """After a redrive, the key may be held by a step that the case cannot reach until this one has ended."""
        run = self._run
        if not row.holder or row.holder[0] != run.case.id:
            return row
        path = row.holder[1]
        if path in run.delivering or path not in run.case.unsettled:
            return row
        theirs = run.journal.recall(EffectRetries, path)
        if theirs is None or theirs.unsure or theirs.sending:
            self._retries = self._retries._replace(unsure=True, reached=True)
            self._save()
        return row._replace(holder=())

    def _is_held_by_another(self, row: EffectRow) -> bool:
        assert self._claim
        if not row.holder or self._claim.is_mine(row):
            return False
        try:
            holder = self._run.plant.live_case(row.holder[0])
        except Damaged:
            return False
        return holder is not None and row.holder[1] in holder.unsettled

    def _wait_for_holder(self, row: EffectRow) -> Wait:
        assert self._claim
        run = self._run
        self._claim.await_turn(row)
        self._save()
        due_ms = 0 if row.holder[0] == run.case.id else run.clock.now_ms() + HOLDER_CHECK_MS
        return waits.for_key(self._claim.name, f"case {row.holder[0]} is sending the same key", due_ms)

    async def _send(self, spec: PortSpec, intent: Intent) -> EffectResult | Wait | None:
        run, before = self._run, self._retries
        number = before.attempts + 1
        if self._is_saved:
            run.journal.record(self._path, before._replace(attempts=number, sending=True))
        run.sending.add(self._path)
        try:
            await self._until_durable()
            message = Message(intent.key, intent.payload, intent.params, True)
            tried = await attempts.attempt(self._scope, spec, message, self._exchange, number, before)
        finally:
            run.sending.remove(self._path)
        reach("effect.after_reply")
        outcome = tried.settled.outcome
        may_go_on = tried.settled.reply_lost and not self._needs_reply
        if not isinstance(outcome, Completed) and not may_go_on:
            return self._failed(tried, outcome.error)
        if self._is_saved:
            self._retries = before._replace(attempts=number)
            self._save()
            self._clear_alerts()
        result = tried.reply(EffectResult, run)
        return result._replace(kind="ok") if may_go_on else result

    async def _until_durable(self) -> None:
        run = self._run
        try:
            reach("effect.before_commit")
            await run.plant.store.synced()
            reach("effect.after_commit")
            self._scope.check()
        except asyncio.CancelledError:
            if run.interruption not in ("", "exit"):
                self._save()  # which says that this attempt never left
            raise

    def _failed(self, tried: Tried, error: Error) -> EffectResult | Wait | None:
        run = self._run
        spec = tried.spec
        now_ms = self._run.clock.now_ms()
        turned_away = tried.settled.turned_away
        for_budget = attempts.budget_wait(tried, run)
        if for_budget or (turned_away and error.code == PAUSED):
            self._retries = self._retries._replace(since_ms=0)  # neither wait uses up `retry_for_ms`
            self._save()
            return for_budget or waits.for_resume(0 if run.plant.paused else now_ms + 1)
        retries = self._retries if turned_away else attempts.with_failure(self._retries, tried, run)
        self._retries = retries = retries._replace(since_ms=retries.since_ms or now_ms, fingerprint=spec.fingerprint)
        left_ms = retries.since_ms + spec.policy.retry_for_ms - now_ms
        what = f"port {spec.name}: {error.code}: {error.message}".rstrip(": ")
        if tried.settled.reply_lost:
            return self._park(f"{what}; it was accepted, and later steps need its reply")
        if why := _reason_to_park(error, tried.settled.parks, retries.unsure, left_ms):
            return self._park(f"{what}; {why}")
        if error.kind == "non_retryable":
            self._save()
            return tried.reply(EffectResult, run)
        raise_alert(run.plant, "effect_waiting", spec.name, f"a side effect waits on {what}", run.case.id)
        if turned_away:
            self._save()
            delay_ms = round(tried.settled.retry_after_ms or LONG_WAIT_MS) + attempts.spread_ms(run, "terminalizing")
            return waits.for_port(spec.name, what, now_ms + min(left_ms, delay_ms))
        self._retries = retries._replace(due_ms=now_ms + min(left_ms, attempts.backoff_ms(retries, tried, run)))
        self._save()
        return None

    def _park(self, why: str) -> Wait:
        run, port = self._run, self._request.subject
        self._retries = self._retries._replace(parked=why)
        self._save()
        raise_alert(run.plant, "parked", port, f"a side effect is parked at {why}", run.case.id, redrivable=True)
        return waits.for_operator(port, why)

    def _settled(self, result: EffectResult) -> EffectResult:
        """The case's record is not saved for this. After a crash, `unsettled_effects.unsettled` reads the journal."""
        run = self._run
        run.journal.record(self._path, result, self._request)
        run.case.unsettled = tuple(path for path in run.case.unsettled if path != self._path)
        if self._claim and self._claim.release(result, reached=True):
            run.services.wake(waits.topic("key", self._claim.name))
        return result

    def _shadowed(self) -> EffectResult:
        result = self._own_result("ok")._replace(source="shadow", key=self._key, body=decode(self._request.payload))
        self._run.journal.record(self._path, result, self._request)
        return result

    def _own_result(self, kind: Kind) -> EffectResult:
        return EffectResult(self._request.subject, 0, self._run.clock.wall_ms(), kind)

    def _save(self) -> None:
        self._is_saved = True
        self._run.journal.record(self._path, self._retries)

    def _clear_alerts(self) -> None:
        plant, port = self._run.plant, self._request.subject
        clear_alert(plant, "effect_waiting", port)
        if not plant.store.cases.counts().get("parked"):
            clear_alert(plant, "parked", port)


def _reason_to_park(error: Error, parks: bool | None, unsure: bool, left_ms: int) -> str:
    if error.kind != "non_retryable":
        return "it was retried for all of `retry_for_ms`" if left_ms <= 0 else ""
    if parks:
        return "it waits for an operator"
    if parks is None and error.status == 403:
        return "the service forbids it, and its reply may say whether for this request alone or for the port's account"
    if parks is None and error.status in SETUP_STATUSES:
        return "check the port's URL and credentials"
    return "it was refused after an attempt that may have been received" if unsure else ""
