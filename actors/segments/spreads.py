"""The four fan-outs. They differ only in where their branches come from."""

from collections.abc import Mapping, Sequence

from attrs import frozen

from recloser.actors.expressions import Expression
from recloser.actors.outcomes import Error, Exchange, Failed, Outcome, StepError
from recloser.actors.run import Scope
from recloser.actors.segments.fan_out import Branches, FanOut
from recloser.actors.segments.step import Step
from recloser.actors.streams import Format, read_items
from recloser.actors.values import BadValue, Json, over_limit


@frozen
class Multicast(FanOut):
    steps: Sequence[Step]

    def branches(self, exchange: Exchange, scope: Scope) -> tuple[Branches, int]:
        return ((step, exchange) for step in self.steps), len(self.steps)


@frozen
class RecipientList(FanOut):
    expression: Expression
    allow: Mapping[str, Step]

    def branches(self, exchange: Exchange, scope: Scope) -> tuple[Branches, int]:
        names = self.expression(exchange)
        if isinstance(names, str):
            names = [name for part in names.split(",") if (name := part.strip())]
        for name in _listed(names, self.expression, scope):
            if not isinstance(name, str) or name not in self.allow:
                raise StepError("recipient_not_allowed", f"{str(name)[:100]!r} is not in `allow`")
        return ((self.allow[name], exchange) for name in names), len(names)


@frozen
class Split(FanOut):
    expression: Expression
    steps: Step

    def branches(self, exchange: Exchange, scope: Scope) -> tuple[Branches, int]:
        items = _listed(self.expression(exchange), self.expression, scope)
        return ((self.steps, exchange.with_body(item)) for item in items), len(items)


@frozen
class StreamingSplit(FanOut):
    format: Format
    steps: Step

    def branches(self, exchange: Exchange, scope: Scope) -> tuple[Branches, None]:
        plant = scope.run.plant
        items = read_items(exchange.body, self.format, plant.streams, plant.conf.limits)
        return (
            (_BadItem(item), exchange) if isinstance(item, BadValue) else (self.steps, exchange.with_body(item))
            for item in items
        ), None


@frozen
class _BadItem(Step):
    why: BadValue

    async def run(self, exchange: Exchange, scope: Scope, path: str) -> Outcome:
        return Failed(Error(self.why.code, f"line {self.why.line}: {self.why}"))


def _listed(value: Json, expression: Expression, scope: Scope) -> list[Json]:
    if not isinstance(value, list):
        found = "null" if value is None else type(value).__name__
        raise StepError("not_a_list", f"{expression.text} gave {found}, not a list")
    if len(value) > (limit := scope.run.plant.conf.limits.split_items):
        error = over_limit("split_items", limit)
        raise StepError(error.code, f"{len(value):,} items are {error}")
    return value
