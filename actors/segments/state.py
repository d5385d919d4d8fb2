"""Steps that write to the plant's store. Each write commits with its journal entry, so it happens once."""

from collections.abc import Mapping

from attrs import frozen

from recloser.actors import intake
from recloser.actors.cases import new_id
from recloser.actors.envelopes import Refusal
from recloser.actors.expressions import Expression
from recloser.actors.outcomes import Completed, Exchange, Outcome, StepError
from recloser.actors.run import Run, Scope
from recloser.actors.segments.keys import hashed_key
from recloser.actors.segments.step import Step
from recloser.actors.values import BadValue, Json, encode


@frozen
class StateGet(Step):
    key: Expression

    async def run(self, exchange: Exchange, scope: Scope, path: str) -> Outcome:
        return Completed(
            exchange.with_body(scope.run.remember(path, "state_get", lambda: self._get(exchange, scope.run)))
        )

    def _get(self, exchange: Exchange, run: Run) -> Json:
        key, store = hashed_key(self.key, exchange), run.plant.store
        shadow = store.table("shadow_state").get(key) if run.case.shadowed else None
        return shadow[0] if shadow else store.table("state").get(key)


@frozen
class StatePut(Step):
    key: Expression
    value: Expression

    async def run(self, exchange: Exchange, scope: Scope, path: str) -> Outcome:
        scope.run.remember(path, "state_put", lambda: self._put(exchange, scope))
        return Completed(exchange)

    def _put(self, exchange: Exchange, scope: Scope) -> None:
        scope.check()
        key, value, store = hashed_key(self.key, exchange), self.value(exchange), scope.run.plant.store
        if scope.run.is_shadowed():  # what a shadow run notes must not look as if it had been sent
            store.table("shadow_state").put(key, [value])
        elif value is None:
            store.table("state").delete(key)
        else:
            store.table("state").put(key, value)


@frozen
class Enqueue(Step):
    """Queues a case for another route of the same plant. The new body is `{case_id, duplicate}`."""

    route: str
    body: Expression | None
    key: Expression | None

    async def run(self, exchange: Exchange, scope: Scope, path: str) -> Outcome:
        receipt = scope.run.remember(path, "enqueue", lambda: self._enqueue(exchange, scope, path))
        return Completed(exchange.with_body(receipt))

    def _enqueue(self, exchange: Exchange, scope: Scope, path: str) -> Mapping[str, Json]:
        scope.check()
        run = scope.run
        key = hashed_key(self.key, exchange).hex() if self.key else f"{run.case.id}:{path}"
        headers = {"x-correlation-id": run.case.correlation_id}
        try:
            data = encode(self.body(exchange) if self.body else exchange.body)
            receipt = intake.accept(run.plant, self.route, intake.Item(new_id(), data, key), headers)
        except BadValue as error:
            raise StepError(error.code, str(error)) from None
        except Refusal as refusal:
            raise StepError(refusal.problem["code"], f"route {self.route} refused the case: {refusal}") from None
        if not receipt.duplicate:
            run.switchboard.offer(receipt.case)
        return {"case_id": receipt.case.id, "duplicate": receipt.duplicate}
