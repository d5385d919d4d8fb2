"""`load_balance`: one branch of several."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import Literal

from attrs import frozen

from recloser.actors.outcomes import Exchange, Failed, Outcome
from recloser.actors.plant import Plant
from recloser.actors.run import Scope
from recloser.actors.segments.step import Step, outcome_of

Strategy = Literal["round_robin", "random", "weighted", "failover"]


@frozen
class LoadBalance(Step):
    strategy: Strategy
    branches: Sequence[Step]
    weights: Sequence[int]

    async def run(self, exchange: Exchange, scope: Scope, path: str) -> Outcome:
        if self.strategy == "failover":
            order: Sequence[int] = range(len(self.branches))
        else:
            order = [scope.run.remember(path, "pick", lambda: self._pick(scope.run.plant))]
        for index in order:
            outcome = await outcome_of(self.branches[index], exchange, scope, f"{path}.{index}")
            if not isinstance(outcome, Failed):
                break
            exchange = exchange.with_marks(*outcome.degraded)
        return outcome

    def _pick(self, plant: Plant) -> int:
        if self.strategy == "random":
            return plant.host.random.randrange(len(self.branches))
        turn = plant.turns[id(self)]
        plant.turns[id(self)] += 1
        return bisect_right(list(accumulate(self.weights)), turn % sum(self.weights))
