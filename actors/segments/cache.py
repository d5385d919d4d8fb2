"""`cache`, `cache_peek_stale` and `cache_invalidate`."""

from attrs import evolve, frozen

from recloser.actors.expressions import Expression
from recloser.actors.outcomes import Completed, Error, Exchange, Failed, Outcome, Stopped, flattened, marked, restored
from recloser.actors.run import Run, Scope
from recloser.actors.segments import misses
from recloser.actors.segments.fan_in import PARTIAL
from recloser.actors.segments.fan_out import Number, number
from recloser.actors.segments.keys import hashed_key
from recloser.actors.segments.step import Step
from recloser.actors.store import Damaged
from recloser.actors.values import Json

STALE = "stale"
MISSED = "?"
_INVALIDATED = "cache invalidated"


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
        outcome = None if missed_ms else await self._without_running(key, ttl_ms, exchange, scope, path)
        if outcome is None:
            outcome = await self._lead(key, missed_ms, exchange, scope, path)
        run.record(path, "cache", flattened(outcome))
        return outcome

    async def _without_running(
        self, key: bytes, ttl_ms: int, start: Exchange, scope: Scope, path: str
    ) -> Outcome | None:
        run, shared = scope.run, None
        while not (shared := shared or run.recall(path + misses.SHARED)):
            if isinstance(entry := _entry(run, key), Failed):
                return entry
            if entry and 0 <= run.clock.now_ms() - entry[1] < ttl_ms:
                run.plant.tally["cache", "hit"] += 1
                return Completed(start.with_body(entry[0]))
            if (miss := misses.to_follow(key, scope)) is None:
                return None
            shared = await misses.follow(miss, scope, path)
        run.plant.tally["cache", "shared"] += 1
        if isinstance(outcome := restored(shared, start), Stopped):  # the leader's body and vars are its own case's
            return evolve(outcome, exchange=start.with_marks(*outcome.degraded))
        return outcome

    async def _lead(self, key: bytes, missed_ms: int | None, start: Exchange, scope: Scope, path: str) -> Outcome:
        run = scope.run
        if not missed_ms:
            run.plant.tally["cache", "miss"] += 1
            run.record(path + MISSED, "cache_miss", run.clock.now_ms())
        # A hit carries no marks, so a body that earns one is not kept, nor one that may stem from old or partial data.
        # The case's other marks stay outside, where they cannot hide the same mark earned in here.
        inside = evolve(start, degraded=tuple(mark for mark in start.degraded if mark in (STALE, PARTIAL)))
        with misses.leading(key, scope, path) as miss:
            outcome = await self.on_miss.run(inside, Scope(run, scope.timeouts, miss), path)
            if isinstance(outcome, Completed) and not outcome.degraded and miss.is_current(run):
                _write_back(run, key, outcome.exchange.body, missed_ms)
            miss.answer(run, outcome)
        if isinstance(outcome, Completed):  # only the body and the marks come back, as from a hit
            return Completed(start.with_body(outcome.exchange.body).with_marks(*outcome.degraded))
        return marked(outcome, start.degraded)


@frozen
class PeekStale(Step):
    key: Expression
    max_age_ms: Number | None

    async def run(self, exchange: Exchange, scope: Scope, path: str) -> Outcome:
        found = scope.run.remember(path, "cache_peek", lambda: flattened(self._peek(exchange, scope.run)))
        return restored(found, exchange)

    def _peek(self, exchange: Exchange, run: Run) -> Outcome:
        max_age_ms = number(self.max_age_ms, exchange, "max_age_ms")
        if isinstance(entry := _entry(run, hashed_key(self.key, exchange)), Failed):
            return entry
        if entry is None or (max_age_ms and run.clock.now_ms() - entry[1] > max_age_ms):
            return Failed(Error("cache_miss", "nothing is cached under this key, or it is too old"))
        run.plant.tally["cache", "stale"] += 1
        return Completed(exchange.with_body(entry[0]).with_marks(STALE))


@frozen
class Invalidate(Step):
    key: Expression

    async def run(self, exchange: Exchange, scope: Scope, path: str) -> Outcome:
        scope.run.remember(path, "cache_invalidate", lambda: self._remove(exchange, scope.run))
        return Completed(exchange)

    def _remove(self, exchange: Exchange, run: Run) -> None:
        """A run of `on_miss` that began earlier must not write back, whether it is running now or resumes later."""
        key = hashed_key(self.key, exchange)
        run.plant.store.cache.delete(key)
        run.plant.misses.pop(key, None)
        run.plant.store.table("plant").put(_INVALIDATED, run.clock.now_ms())


def _entry(run: Run, key: bytes) -> tuple[Json, int] | Failed | None:
    try:
        return run.plant.store.cache.get(key)
    except Damaged as error:
        return Failed(Error("store_error", f"the cache entry cannot be read: {error}"))


def _write_back(run: Run, key: bytes, body: Json, missed_ms: int | None) -> None:
    """After a resume the body may come from the journal, so it is dated from the miss, and yields to later changes."""
    store, limits = run.plant.store, run.plant.conf.limits
    if missed_ms:
        entry = _entry(run, key)
        written_ms = entry[1] if isinstance(entry, tuple) else 0
        if written_ms > missed_ms or (store.table("plant").get(_INVALIDATED) or 0) >= missed_ms:
            return
    store.cache.put(key, body, missed_ms or run.clock.now_ms(), limits.cache_entries, limits.cache_bytes)
