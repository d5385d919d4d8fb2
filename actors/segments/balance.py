"""`load_balance`: one branch of several. It ends as the last branch that it ran did, so it has nothing to fan in."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, count
from math import gcd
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
        if self.strategy == "round_robin":
            return turn % len(self.branches)
        total = sum(self.weights)
        # A stride near the golden ratio visits every share once a round, and spreads each branch's shares over it.
        stride = next(stride for stride in count(round(total * 0.618)) if gcd(stride, total) == 1)
        return bisect_right(list(accumulate(self.weights)), turn * stride % total)
