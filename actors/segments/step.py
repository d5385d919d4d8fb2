"""What every step is, and how steps follow each other."""

from collections.abc import Sequence

from attrs import frozen

from ..engine.context import StepContext
from ..model.outcomes import Completed, Exchange, Failed, Outcome, StepError, marked
from ..route import Role


class Step:
    async def run(self, exchange: Exchange, context: StepContext, path: str) -> Outcome:
        """`path` is the step's place in the route, item indexes included. The journal is keyed by it."""
        raise NotImplementedError

    def inner(self, part: str) -> "tuple[Role, Step]":
        """The step whose path is this one's with `.<part>` added. A redrive learns from it what hangs on what."""
        return "next", Step()


async def outcome_of(step: Step, exchange: Exchange, context: StepContext, path: str) -> Outcome:
    try:
        outcome = await step.run(exchange, context, path)
    except StepError as error:
        outcome = Failed(error.error)
    return _with_marks_of(exchange, outcome)


def _with_marks_of(exchange: Exchange, outcome: Outcome) -> Outcome:
    """A failure has no exchange of its own to bear them."""
    return marked(outcome, exchange.degraded) if type(outcome) is Failed else outcome


@frozen
class Steps(Step):
    """Ends at the first step that is not `completed`."""

    steps: Sequence[Step]

    async def run(self, exchange: Exchange, context: StepContext, path: str) -> Outcome:
        outcome: Outcome | None = None
        for index, step in enumerate(self.steps):
            try:
                outcome = await step.run(exchange, context, f"{path}.{index}" if path else str(index))
            except StepError as error:
                outcome = Failed(error.error)
            if type(outcome) is not Completed:
                return _with_marks_of(exchange, outcome)
            exchange = outcome.exchange
        return outcome or Completed(exchange)

    def inner(self, part: str) -> tuple[Role, Step]:
        return "next", self.steps[int(part)]


@frozen
class Into(Step):
    """Puts a step's body in `vars`, and keeps the old body."""

    step: Step
    name: str

    async def run(self, exchange: Exchange, context: StepContext, path: str) -> Outcome:
        outcome = await self.step.run(exchange, context, path)
        if type(outcome) is not Completed:
            return outcome
        after = outcome.exchange
        variables = {**after.vars, self.name: after.body}
        return Completed(Exchange(exchange.body, variables, after.degraded, after.origin, after.caught))

    def inner(self, part: str) -> tuple[Role, Step]:
        return self.step.inner(part)
