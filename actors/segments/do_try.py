"""`do_try`, with catch and finally."""

from collections.abc import Sequence

from attrs import evolve, frozen

from recloser.actors.expressions import Expression
from recloser.actors.outcomes import Completed, Exchange, Failed, Outcome, StepError, Stopped, marked
from recloser.actors.run import Scope
from recloser.actors.segments.step import Step


@frozen
class Catch:
    codes: frozenset[str] | None
    when: Expression | None
    steps: Step
    propagate: bool

    def matches(self, exchange: Exchange, code: str) -> bool:
        return (self.codes is None or code in self.codes) and (self.when is None or self.when.holds(exchange))


@frozen
class DoTry(Step):
    steps: Step
    catches: Sequence[Catch]
    final: Step | None

    async def run(self, exchange: Exchange, scope: Scope, path: str) -> Outcome:
        outcome = await self.steps.run(exchange, scope, path)
        if isinstance(outcome, Failed):
            outcome = await self._catch(outcome, exchange, scope, path)
        if isinstance(outcome, Stopped) or self.final is None:
            return outcome
        if isinstance(outcome, Completed):
            after = await self.final.run(outcome.exchange, scope, f"{path}.f")
            return Completed(after.exchange.with_body(outcome.exchange.body)) if isinstance(after, Completed) else after
        after = await self.final.run(exchange.with_marks(*outcome.degraded), scope, f"{path}.f")
        return marked(outcome, after.degraded)

    async def _catch(self, failure: Failed, start: Exchange, scope: Scope, path: str) -> Outcome:
        exchange = evolve(start.with_marks(*failure.degraded), caught=failure.error)
        for index, catch in enumerate(self.catches):
            try:
                if not catch.matches(exchange, failure.error.code):
                    continue
            except StepError as error:
                return Failed(error.error, failure.degraded)
            outcome = await catch.steps.run(exchange, scope, f"{path}.c{index}")
            if not isinstance(outcome, Completed):
                return outcome
            if catch.propagate:
                return marked(failure, outcome.degraded)
            return Completed(evolve(outcome.exchange, caught=start.caught))
        return failure
