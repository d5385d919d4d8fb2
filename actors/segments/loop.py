"""`loop`. Round n has the path `<loop>.<n>`: its steps, then its test, then its sleep."""

from attrs import frozen

from ..engine.context import StepContext
from ..engine.rounds import Rounds
from ..engine.run import Expired
from ..expressions.expression import Expression
from ..model.durations import spelled
from ..model.entries import LoopExpired, LoopStarted
from ..model.outcomes import Completed, Error, Exchange, Failed, Outcome, StepError, at_index, at_time, marked
from ..route import Role
from .fan_options import Number, number
from .step import Step, Steps
from .waiting import Duration, duration

DEFAULT_MAX = 10_000


@frozen
class Loop(Step):
    steps: Step
    until: Expression
    until_reads_time: bool
    every: Duration | None
    within: Duration | None
    max_rounds: Number

    async def run(self, exchange: Exchange, context: StepContext, path: str) -> Outcome:
        context.enter_skippable(path)
        most = number(self.max_rounds, exchange, "max")
        within_ms = None if self.within is None else duration(self.within, exchange, "within")
        rounds = context.rounds(path, exchange)
        fresh = LoopStarted(rounds.last()[0], 0 if within_ms is None else context.now_ms() + within_ms)
        started = context.remember(LoopStarted, path, None, lambda: fresh)
        with context.long_segment():
            if within_ms is None:
                outcome = await self._run_rounds(rounds, started, most, context, path)
            else:
                outcome = await self._in_time(rounds, started, most, context, path) or _limit(spelled(within_ms))
        return Completed(outcome.exchange.with_origin(exchange.origin)) if type(outcome) is Completed else outcome

    def inner(self, part: str) -> tuple[Role, Step]:
        return "next", Steps([self.steps, Step(), Step()])

    async def _in_time(
        self, rounds: Rounds, started: LoopStarted, most: int, context: StepContext, path: str
    ) -> Outcome | None:
        """None if the time ran out."""
        if context.journal.recall(LoopExpired, path) is not None:
            return None
        with context.timed_until(started.due_ms, runs_finally=True) as (timed, timeout):
            try:
                return await self._run_rounds(rounds, started, most, timed, path)
            except Expired as expiry:
                if expiry.timeout is not timeout:
                    raise
        context.journal.record(path, LoopExpired())
        return None

    async def _run_rounds(
        self, rounds: Rounds, started: LoopStarted, most: int, context: StepContext, path: str
    ) -> Outcome:
        index, exchange = rounds.last()
        while True:
            outcome = await self.steps.run(at_index(exchange, index), context.branch(), f"{path}.{index}.0")
            if type(outcome) is not Completed:
                return outcome
            exchange = outcome.exchange
            try:
                if self._is_done(exchange, context, f"{path}.{index}.1"):
                    return outcome
                if index + 1 - started.first_round >= most:
                    return marked(_limit(f"{most:,} rounds"), exchange.degraded)
                if self.every is not None:
                    await context.sleep(f"{path}.{index}.2", duration(self.every, exchange, "every"))
            except StepError as error:
                return Failed(error.error, exchange.degraded)
            context.check()
            index += 1
            await rounds.begin(index, exchange)

    def _is_done(self, exchange: Exchange, context: StepContext, path: str) -> bool:
        return self.until.holds(at_time(exchange, context.time_at(path)) if self.until_reads_time else exchange)


def _limit(what: str) -> Outcome:
    return Failed(Error("loop_limit", f"the loop's `until` did not hold within {what}"))
