"""What the four fan-outs share: their keys, and the way from their branches to one outcome."""

from typing import ClassVar

from attrs import frozen

from recloser.actors.expressions import Expression
from recloser.actors.outcomes import Exchange, Outcome, StepError, flattened, restored
from recloser.actors.run import Scope
from recloser.actors.segments.fan_in import Aggregation, FanIn, Rule
from recloser.actors.segments.lanes import Branches, Lanes
from recloser.actors.segments.step import Step

Number = int | Expression

STREAM_LANES = 64


def number(value: Number | None, exchange: Exchange, name: str) -> int:
    """Zero for a key that is left out."""
    if value is None:
        return 0
    found = value(exchange) if isinstance(value, Expression) else value
    if isinstance(found, bool) or not isinstance(found, int | float) or not 1 <= found < 2**53:
        raise StepError("bad_number", f"`{name}` must be a number of at least 1, not {str(found)[:50]}")
    return -int(-found // 1)


@frozen
class FanOptions:
    parallel: bool
    parallel_limit: Number | None
    stop_on_exception: bool
    timeout_ms: Number | None
    aggregation: Aggregation
    min_success: Number | None
    last_error_to_finish: bool = False


@frozen
class FanOut(Step):
    options: FanOptions
    sized_by_data: ClassVar[bool] = True
    """Whether a case, and not the route, decides how many branches there are."""

    def branches(self, exchange: Exchange, scope: Scope) -> Branches:
        raise NotImplementedError

    async def run(self, exchange: Exchange, scope: Scope, path: str) -> Outcome:
        if known := scope.run.recall(path):
            return restored(known, exchange)
        options = self.options
        least = number(options.min_success, exchange, "min_success")
        limit = number(options.parallel_limit, exchange, "parallel_limit")
        timeout_ms = number(options.timeout_ms, exchange, "timeout_ms")
        branches = self.branches(exchange, scope)
        width = (limit or branches.count or STREAM_LANES) if options.parallel else 1
        body_bytes = scope.run.plant.conf.limits.body_bytes if self.sized_by_data else 0
        fan_in = FanIn(Rule(options.aggregation, least, options.stop_on_exception, body_bytes), exchange)
        await Lanes(branches, fan_in, scope, path, width, options.last_error_to_finish).run(timeout_ms)
        outcome = fan_in.outcome()
        # Anything else comes out the same from the branches' own entries, and a stream is not worth reading twice.
        if branches.count is None or (not fan_in.flawless and (width > 1 or timeout_ms or scope.timeouts)):
            scope.run.record(path, "fan_in", flattened(outcome))
        return outcome
