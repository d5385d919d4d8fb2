"""What the four fan-outs share: the way from their branches to one outcome."""

from collections.abc import Callable, Iterable
from typing import ClassVar

from attrs import define, frozen

from ..engine.context import StepContext
from ..expressions.expression import Expression
from ..model.entries import FannedIn, Taken
from ..model.outcomes import Completed, Exchange, Outcome, StepError, Stopped, flattened, restored
from ..model.values import Json, over_limit
from .branch_runner import Branch, Branches, BranchRunner
from .fan_in import FanIn, Rule
from .fan_options import FanOptions, number
from .step import Step

STREAM_WIDTH = 64


@frozen
class FanOut(Step):
    options: FanOptions
    sized_by_data: ClassVar[bool] = True
    """Whether a case, and not the route, decides how many branches there are."""

    def branches(self, exchange: Exchange, context: StepContext) -> Branches:
        raise NotImplementedError

    async def run(self, exchange: Exchange, context: StepContext, path: str) -> Outcome:
        context.enter_skippable(path)
        if known := context.journal.recall(FannedIn, path):
            return restored(known.outcome, exchange)
        options = self.options
        least = number(options.min_success, exchange, "min_success")
        limit = number(options.parallel_limit, exchange, "parallel_limit")
        timeout_ms = number(options.timeout_ms, exchange, "timeout_ms")
        branches = self.branches(exchange, context)
        for _ in branches.checking():
            await context.give_way()
        width = (limit or branches.count or STREAM_WIDTH) if options.parallel else 1
        body_bytes = context.limits.body_bytes if self.sized_by_data else 0
        fan_in = FanIn(Rule(options.aggregation, least, options.stop_on_exception, body_bytes), exchange)
        runner = BranchRunner(branches, fan_in, path, width, options)
        if timeout_ms:
            with context.timed(path, timeout_ms) as (timed, timeout):
                await runner.run(timed, timeout)
        else:
            await runner.run(context, None)
        outcome = fan_in.outcome()
        if not fan_in.flawless:
            _note_failures(context, path, fan_in, outcome)
        # Anything else comes out the same from the branches' own entries, and a stream is not worth reading twice.
        hangs_on_timing = not fan_in.flawless and (width > 1 or timeout_ms or context.is_timed)
        if (branches.count is None or hangs_on_timing) and context.may_skip_ahead:
            context.journal.record(path, FannedIn(flattened(outcome)))
        return outcome


def _note_failures(context: StepContext, path: str, fan_in: FanIn, outcome: Outcome) -> None:
    if isinstance(outcome, Completed):
        context.journal.remember(Taken, path, None, Taken)
    elif isinstance(outcome, Stopped) and (error := fan_in.error):
        port = f" at port {error.port}" if error.port else ""
        message = f"stopped ({outcome.reason}) though a branch of step {path} had failed{port}: {error.code}"
        context.alert(path, "stopped_after_failure", message)


@define
class ListedBranches:
    count: int | None
    branch: Callable[[int], Branch]

    def at(self, place: int | None) -> tuple[Branch, int] | None:
        index = place or 0
        return None if index == self.count else (self.branch(index), index + 1)

    def checking(self) -> Iterable[None]:
        return ()

    def close(self) -> None:
        pass


def as_list(value: Json, expression: Expression, context: StepContext) -> list[Json]:
    if not isinstance(value, list):
        found = "null" if value is None else type(value).__name__
        raise StepError("not_a_list", f"{expression.text} gave {found}, not a list")
    if len(value) > (limit := context.limits.split_items):
        error = over_limit("split_items", limit)
        raise StepError(error.code, f"{len(value):,} items are {error}")
    return value
