"""The one rule by which every fan-out ends. It is where "no success is never `completed`" holds."""

from typing import Literal

from attrs import frozen

from recloser.actors.outcomes import Completed, Error, Exchange, Failed, Outcome, Stopped, marked
from recloser.actors.values import Json

Aggregation = Literal["last_wins", "collect_all", "original", "counts"]
PARTIAL = "partial"


@frozen
class Rule:
    aggregation: Aggregation
    min_success: int
    """Zero means all."""
    stop_on_exception: bool
    last_error_to_finish: bool
    """Which failure speaks for the segment: the last to finish, or else the one with the highest index."""


class FanIn:
    """Takes the branches' outcomes as they finish. It keeps bodies only for `collect_all`."""

    def __init__(self, rule: Rule, start: Exchange) -> None:
        self._rule, self._start = rule, start
        self._successes = self._failures = 0
        self._bodies: dict[int, Json] = {}
        self._stop: tuple[int, Stopped] | None = None
        self._error: tuple[int, Error] | None = None
        self._breakage: Error | None = None
        self._marks: dict[str, tuple[int, int]] = {}
        self.halted = False
        """No new branch may start."""

    def add(self, index: int, outcome: Outcome) -> None:
        for place, mark in enumerate(outcome.degraded):
            self._marks[mark] = min(self._marks.get(mark, (index, place)), (index, place))
        if isinstance(outcome, Completed):
            self._succeeded(index, outcome.exchange.body)
        elif isinstance(outcome, Stopped):
            self.halted = True
            if self._stop is None or index < self._stop[0]:
                self._stop = index, outcome
        else:
            self._failures += 1
            self.halted |= self._rule.stop_on_exception
            if self._error is None or self._rule.last_error_to_finish or index > self._error[0]:
                self._error = index, outcome.error

    def break_off(self, error: Error) -> None:
        """The source of the branches failed, so nobody knows how many there are."""
        self._breakage, self.halted = error, True

    @property
    def flawless(self) -> bool:
        return not (self._failures or self.halted)

    def outcome(self) -> Outcome:
        outcome = self._verdict()
        return marked(outcome, tuple(sorted(self._marks, key=self._marks.__getitem__))) if self._marks else outcome

    def _succeeded(self, index: int, body: Json) -> None:
        self._successes += 1
        if self._rule.aggregation == "collect_all":
            self._bodies[index] = body
        elif self._rule.aggregation == "last_wins" and index > next(iter(self._bodies), -1):
            self._bodies = {index: body}

    def _verdict(self) -> Outcome:
        rule, attempted = self._rule, self._successes + self._failures
        if self._stop:
            return self._stop[1]
        if self._breakage:
            return Failed(self._breakage)
        if not attempted:
            return Completed(self._start.with_body(self._aggregate()) if rule.aggregation == "counts" else self._start)
        if self._successes < (rule.min_success or attempted) or (self._failures and rule.stop_on_exception):
            shortfall = Error("min_success", f"{self._successes} succeeded, and {rule.min_success} must")
            return Failed(self._error[1] if self._error else shortfall)
        exchange = self._start.with_body(self._aggregate())
        return Completed(exchange.with_marks(PARTIAL) if self._failures else exchange)

    def _aggregate(self) -> Json:
        match self._rule.aggregation:
            case "collect_all":
                return [self._bodies[index] for index in sorted(self._bodies)]
            case "last_wins":
                return next(iter(self._bodies.values()))
            case "counts":
                return {"items": self._successes + self._failures, "failed": self._failures}
            case "original":
                return self._start.body
