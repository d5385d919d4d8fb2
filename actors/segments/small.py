"""The small steps, which call nothing and so need no journal."""

import logging
from collections.abc import Callable, Mapping, Sequence

from attrs import evolve, frozen

from recloser.actors.expressions import Expression
from recloser.actors.interrupts import interruptible
from recloser.actors.outcomes import (
    Completed,
    Error,
    Exchange,
    Failed,
    Origin,
    Outcome,
    StepError,
    Stopped,
    marked,
)
from recloser.actors.run import Scope
from recloser.actors.segments.step import Step
from recloser.actors.values import BadValue, copy, settle

log = logging.getLogger("recloser")

OWN_NESTING = 200
"""Vars wrap bodies that may already be at the intake's nesting limit."""


@frozen
class SetBody(Step):
    value: Expression

    async def run(self, exchange: Exchange, scope: Scope, path: str) -> Outcome:
        return Completed(exchange.with_body(self.value(exchange)))


@frozen
class SetVar(Step):
    values: Mapping[str, Expression]

    async def run(self, exchange: Exchange, scope: Scope, path: str) -> Outcome:
        return Completed(exchange.with_vars(**{name: value(exchange) for name, value in self.values.items()}))


@frozen
class Choice(Step):
    options: Sequence[tuple[Expression | None, Step]]

    async def run(self, exchange: Exchange, scope: Scope, path: str) -> Outcome:
        for index, (when, steps) in enumerate(self.options):
            if when is None or when.holds(exchange):
                return await steps.run(exchange, scope, f"{path}.{index}")
        return Completed(exchange)


@frozen
class Stop(Step):
    reason: str
    outage: tuple[str, ...] = ()

    async def run(self, exchange: Exchange, scope: Scope, path: str) -> Outcome:
        return Stopped(exchange, self.reason, self.outage)


@frozen
class Fail(Step):
    code: str

    async def run(self, exchange: Exchange, scope: Scope, path: str) -> Outcome:
        return Failed(Error(self.code, f"the route failed at step {path}"))


@frozen
class Degrade(Step):
    mark: str

    async def run(self, exchange: Exchange, scope: Scope, path: str) -> Outcome:
        return Completed(exchange.with_marks(self.mark))


@frozen
class Process(Step):
    """Users' code works on a copy, and what it returns is copied, so no other branch or case sees its changes."""

    name: str
    function: Callable[[Exchange], object]

    async def run(self, exchange: Exchange, scope: Scope, path: str) -> Outcome:
        witness, work = scope.run.plant.host.witness, self._run(exchange, scope)
        return await (witness.watch(scope.run.case.id, work) if witness else work)

    @interruptible
    async def _run(self, exchange: Exchange, scope: Scope) -> Outcome:
        origin = exchange.origin
        try:
            body, variables, headers, plant = copy([exchange.body, exchange.vars, origin.headers, origin.plant])
            own = Origin(origin.case_id, origin.route, headers, plant)
            caught = exchange.caught and evolve(exchange.caught, body=copy(exchange.caught.body))
            outcome = self.function(Exchange(body, variables, exchange.degraded, own, caught))
            return marked(self._checked(outcome, exchange), exchange.degraded)
        except BadValue as error:
            raise StepError("bad_outcome", f"{self.name} gave a value that is {error}") from None
        except StepError:
            raise
        except BaseException as error:
            log.exception("a process step raised", extra={"plant_id": scope.run.plant.id, "case_id": origin.case_id})
            why = scope.run.plant.conf.scrubber.text(f"{self.name} raised {error!r}")
            raise StepError("process_crashed", why[:1000]) from None

    def _checked(self, outcome: object, start: Exchange) -> Outcome:
        if isinstance(outcome, Failed):
            return Failed(Error(*copy([str(outcome.error.code), str(outcome.error.message)])))
        if not isinstance(outcome, Completed | Stopped):
            raise StepError("bad_outcome", f"{self.name} must return completed(...), stopped(...) or failed(...)")
        given = outcome.exchange
        (body, variables), _ = settle([given.body, given.vars], OWN_NESTING)
        exchange = Exchange(body, variables, tuple(map(str, given.degraded)), start.origin, start.caught)
        if isinstance(outcome, Completed):
            return Completed(exchange)
        return Stopped(exchange, str(outcome.reason), tuple(map(str, outcome.outage)))
