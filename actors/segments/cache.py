"""`cache`, `cache_peek_stale` and `cache_invalidate`."""

import asyncio

from attrs import Factory, define, evolve, frozen

from recloser.actors.expressions import Expression
from recloser.actors.outcomes import (
    Completed,
    Exchange,
    Outcome,
    StepError,
    Stopped,
    flattened,
    marked,
    restored,
)
from recloser.actors.run import Run, Scope
from recloser.actors.segments.fan_in import PARTIAL
from recloser.actors.segments.fan_out import Number, number
from recloser.actors.segments.keys import hashed_key
from recloser.actors.segments.step import Step
from recloser.actors.store import Damaged
from recloser.actors.values import Json

STALE = "stale"
MISSED = "?"


@define(eq=False)
class Miss:
    """One run of `on_miss`, which others with the same key wait for."""

    waiters: "list[asyncio.Future[Outcome | None]]" = Factory(list)
    needs: "list[Miss]" = Factory(list)
    """The misses that this one runs or waits for."""

    def reaches(self, other: object) -> bool:
        return self is other or any(needed.reaches(other) for needed in self.needs)


@frozen
class Cache(Step):
    key: Expression
    ttl_ms: Number
    on_miss: Step

    async def run(self, exchange: Exchange, scope: Scope, path: str) -> Outcome:
        run = scope.run
        if known := run.recall(path):
            return restored(known, exchange)
        key, ttl_ms = hashed_key(self.key, exchange), number(self.ttl_ms, exchange, "ttl_ms")
        missed_ms = run.recall(path + MISSED)
        outcome = None if missed_ms else await self._without_running(key, ttl_ms, exchange, scope)
        if outcome is None:
            outcome = await self._lead(key, missed_ms, exchange, scope, path)
        run.record(path, "cache", flattened(outcome))
        return outcome

    async def _without_running(self, key: bytes, ttl_ms: int, exchange: Exchange, scope: Scope) -> Outcome | None:
        plant = scope.run.plant
        while True:
            entry = _entry(scope.run, key)
            if entry and 0 <= scope.run.clock.now_ms() - entry[1] < ttl_ms:
                plant.tally["cache", "hit"] += 1
                return Completed(exchange.with_body(entry[0]))
            miss = plant.misses.get(key)
            if miss is None or miss.reaches(scope.miss):  # waiting for it would be waiting for ourselves
                return None
            if shared := await _share(miss, scope):
                plant.tally["cache", "shared"] += 1
                if isinstance(shared, Stopped):
                    return marked(Stopped(exchange, shared.reason, shared.outage), shared.degraded)
                return _returned(shared, exchange)

    async def _lead(self, key: bytes, missed_ms: int | None, exchange: Exchange, scope: Scope, path: str) -> Outcome:
        run, plant = scope.run, scope.run.plant
        plant.tally["cache", "miss"] += 1
        if not missed_ms:
            run.record(path + MISSED, "cache_miss", run.clock.now_ms())
        miss, outcome = Miss(), None
        plant.misses.setdefault(key, miss)
        outer = scope.miss.needs if isinstance(scope.miss, Miss) else []
        outer.append(miss)
        try:
            outcome = await self.on_miss.run(exchange, Scope(run, scope.timeouts, miss), path)
            if plant.misses.get(key) is miss and _is_sound(outcome, exchange):
                assert isinstance(outcome, Completed)
                _write_back(run, key, outcome.exchange.body, missed_ms)
            return _returned(outcome, exchange)
        finally:
            outer.remove(miss)
            if plant.misses.get(key) is miss:
                del plant.misses[key]
            for waiter in miss.waiters:
                if not waiter.done():
                    waiter.set_result(outcome and _for_others(outcome, exchange))


@frozen
class PeekStale(Step):
    key: Expression
    max_age_ms: Number | None

    async def run(self, exchange: Exchange, scope: Scope, path: str) -> Outcome:
        found = scope.run.remember(path, "cache_peek", lambda: self._peek(exchange, scope.run))
        if found is None:
            raise StepError("cache_miss", "nothing is cached under this key, or it is too old")
        return Completed(exchange.with_body(found[0]).with_marks(STALE))

    def _peek(self, exchange: Exchange, run: Run) -> list[Json] | None:
        entry = _entry(run, hashed_key(self.key, exchange))
        max_age_ms = number(self.max_age_ms, exchange, "max_age_ms")
        if entry is None or (max_age_ms and run.clock.now_ms() - entry[1] > max_age_ms):
            return None
        run.plant.tally["cache", "stale"] += 1
        return [entry[0]]


@frozen
class Invalidate(Step):
    key: Expression

    async def run(self, exchange: Exchange, scope: Scope, path: str) -> Outcome:
        scope.run.remember(path, "cache_invalidate", lambda: self._remove(exchange, scope.run))
        return Completed(exchange)

    def _remove(self, exchange: Exchange, run: Run) -> None:
        key = hashed_key(self.key, exchange)
        run.plant.store.cache.delete(key)
        run.plant.misses.pop(key, None)  # a run of `on_miss` that began earlier must not write back


def _entry(run: Run, key: bytes) -> tuple[Json, int] | None:
    try:
        return run.plant.store.cache.get(key)
    except Damaged as error:
        raise StepError("store_error", f"the cache entry cannot be read: {error}") from None


async def _share(miss: Miss, scope: Scope) -> Outcome | None:
    """The outcome of someone else's run, or None if that run was interrupted."""
    waiter = scope.run.loop.create_future()
    miss.waiters.append(waiter)
    outer = scope.miss.needs if isinstance(scope.miss, Miss) else []
    outer.append(miss)
    try:
        outcome: Outcome | None = await scope.guard(waiter)
        return outcome
    finally:
        outer.remove(miss)


def _is_sound(outcome: Outcome, start: Exchange) -> bool:
    """A hit carries no marks, so a body that earned one, or may stem from old or partial data, is not kept."""
    marks = set(outcome.degraded)
    return isinstance(outcome, Completed) and marks <= set(start.degraded) - {STALE, PARTIAL}


def _write_back(run: Run, key: bytes, body: Json, missed_ms: int | None) -> None:
    """After a resume the body may come from the journal, so it is dated from the miss, and yields to a newer one."""
    entry, limits = _entry(run, key), run.plant.conf.limits
    if not (missed_ms and entry and entry[1] > missed_ms):
        run.plant.store.cache.put(key, body, missed_ms or run.clock.now_ms(), limits.cache_entries, limits.cache_bytes)


def _returned(outcome: Outcome, start: Exchange) -> Outcome:
    """Only the body and the marks come back, as from a hit."""
    if isinstance(outcome, Completed):
        return Completed(start.with_body(outcome.exchange.body).with_marks(*outcome.degraded))
    return marked(outcome, start.degraded)


def _for_others(outcome: Outcome, start: Exchange) -> Outcome:
    """Without the marks that the leader's case had earned elsewhere."""
    marks = tuple(mark for mark in outcome.degraded if mark not in start.degraded or mark in (STALE, PARTIAL))
    if isinstance(outcome, Completed | Stopped):
        return evolve(outcome, exchange=evolve(outcome.exchange, degraded=marks))
    return evolve(outcome, degraded=marks)
