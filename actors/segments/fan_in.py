"""The one rule by which every fan-out ends. It is where "no success is never `completed`" holds."""

from collections.abc import Iterable
from typing import Literal

from attrs import frozen

from ..model.outcomes import Completed, Error, Exchange, Failed, Outcome, Stopped, flattened, marked, restored
from ..model.values import Json, encode, over_limit

Aggregation = Literal["last_wins", "collect_all", "original", "counts"]
PARTIAL = "partial"


@frozen
class Rule:
    aggregation: Aggregation
    min_success: int
    """Zero means all."""
    stop_on_exception: bool
    body_bytes: int = 0
    """The most that `collect_all` may hold. With zero it is not measured."""


class FanIn:
    """Takes the branches' outcomes in any order. Only `collect_all` keeps more than one body."""

    def __init__(self, rule: Rule, start: Exchange) -> None:
        self._rule = rule
        self._start = start
        self._successes = self._failures = self._held_bytes = 0
        self._outage_ms = 0
        self._marks: dict[str, list[int]] = {}
        self._chosen: dict[str, tuple[list[int], Outcome]] = {}
        """The highest-ranking `stop`, `error` and `breakage` so far."""
        self.bodies: dict[int, Json] = {}
        self.halted = False
        """No new branch may start."""

    def add(self, index: int, outcome: Outcome, rank: list[int] | None = None) -> None:
        """Of several failures, the one with the highest `rank` speaks for the segment. By default that is its index."""
        for place, mark in enumerate(outcome.degraded):
            self._marks[mark] = min(self._marks.get(mark, [index, place]), [index, place])
        if isinstance(outcome, Completed):
            self._successes += 1
            self.keep([(index, outcome.exchange.body)])
        elif isinstance(outcome, Stopped):
            self.halted = True
            self._choose("stop", [-index], outcome)
        else:
            self._failures += 1
            self.halted |= self._rule.stop_on_exception
            self._outage_ms = max(self._outage_ms, outcome.outage_ms)
            self._choose("error", rank or [index], Failed(outcome.error))

    def keep(self, bodies: Iterable[tuple[int, Json]]) -> None:
        if self._rule.aggregation == "collect_all":
            for index, body in bodies:
                if self._has_room_for(body):
                    self.bodies[index] = body
        elif self._rule.aggregation == "last_wins":
            for index, body in bodies:
                if index > next(iter(self.bodies), -1):
                    self.bodies = {index: body}

    def _has_room_for(self, body: Json) -> bool:
        if limit := self._rule.body_bytes:
            self._held_bytes += len(encode(body)) + 1
            if self._held_bytes > limit:
                error = over_limit("body_bytes", limit)
                self.break_off(Error(error.code, f"what `collect_all` holds is {error}"))
                return False
        return True

    def break_off(self, error: Error) -> None:
        """The branches cannot be run to their end, so no count of successes is enough."""
        self.halted = True
        self._choose("breakage", [], Failed(error))

    @property
    def flawless(self) -> bool:
        return not (self._failures or self.halted)

    @property
    def stopped(self) -> bool:
        return "stop" in self._chosen

    @property
    def error(self) -> Error | None:
        """The one that would speak for the segment."""
        _, outcome = self._chosen.get("breakage") or self._chosen.get("error") or (None, None)
        return outcome.error if isinstance(outcome, Failed) else None

    @property
    def tolerates_failures(self) -> bool:
        return bool(self._rule.min_success) and not self._rule.stop_on_exception

    def outcome(self) -> Outcome:
        outcome = self._verdict()
        return marked(outcome, tuple(sorted(self._marks, key=self._marks.__getitem__))) if self._marks else outcome

    def saved(self) -> list[Json]:
        """All but the bodies, as plain data."""
        chosen = {role: [rank, flattened(outcome)] for role, (rank, outcome) in self._chosen.items()}
        return [self._successes, self._failures, self.halted, self._marks, chosen, self._outage_ms]

    def restore(self, saved: list[Json]) -> None:
        self._successes, self._failures, self.halted, self._marks, chosen, self._outage_ms = saved
        self._chosen = {role: (rank, restored(data, self._start)) for role, (rank, data) in chosen.items()}

    def _choose(self, role: str, rank: list[int], outcome: Outcome) -> None:
        if role not in self._chosen or rank > self._chosen[role][0]:
            self._chosen[role] = rank, outcome

    def _verdict(self) -> Outcome:
        rule = self._rule
        attempted = self._successes + self._failures
        if stop := self._chosen.get("stop"):
            return marked(stop[1], (PARTIAL,)) if self.error else stop[1]
        if breakage := self._chosen.get("breakage"):
            return breakage[1]
        if not attempted and rule.aggregation != "counts":
            return Completed(self._start)
        if attempted and not self._enough(attempted):
            shortfall = Error("min_success", f"{self._successes} succeeded, and {rule.min_success} must")
            return Failed(self.error or shortfall, (), self._outage_ms)
        exchange = self._start.with_body(self._aggregate())
        return Completed(exchange.with_marks(PARTIAL) if self._failures else exchange)

    def _enough(self, attempted: int) -> bool:
        rule = self._rule
        return self._successes >= (rule.min_success or attempted) and not (self._failures and rule.stop_on_exception)

    def _aggregate(self) -> Json:
        match self._rule.aggregation:
            case "collect_all":
                return [self.bodies[index] for index in sorted(self.bodies)]
            case "last_wins":
                return next(iter(self.bodies.values()), self._start.body)
            case "counts":
                return {"items": self._successes + self._failures, "failed": self._failures}
            case "original":
                return self._start.body
