"""`cache`, `cache_peek_stale` and `cache_invalidate`."""

from attrs import evolve, frozen

from ..engine.context import StepContext
from ..expressions.expression import Expression
from ..expressions.keys import shareable_key
from ..model.entries import Cached, CacheInvalidated, CacheMissed, CachePeeked, StepRequest
from ..model.outcomes import (
    Completed,
    Error,
    Exchange,
    Failed,
    Outcome,
    StepError,
    Stopped,
    flattened,
    marked,
    restored,
)
from ..route import Role
from .fan_in import PARTIAL
from .fan_options import Number, number
from .step import Step

STALE = "stale"


@frozen
class Cache(Step):
    key: Expression
    ttl_ms: Number
    on_miss: Step

    async def run(self, exchange: Exchange, context: StepContext, path: str) -> Outcome:
        context.enter_skippable(path)
        key = shareable_key(self.key, exchange)
        ttl_ms = number(self.ttl_ms, exchange, "ttl_ms")
        request = StepRequest("cache entry", key.hex())
        if known := context.journal.recall(Cached, path, request):
            return restored(known.outcome, exchange)
        missed = context.journal.recall(CacheMissed, path, request)
        outcome = None if missed else await _without_running(key, ttl_ms, exchange, context, path)
        if outcome is None:
            if missed is None:
                context.cache.count("miss")
                context.journal.record(path, CacheMissed(context.now_ms()), request)
            outcome = await self._lead(key, missed and missed.at_ms, exchange, context, path)
        context.journal.record(path, Cached(flattened(outcome)), request)
        return outcome

    def inner(self, part: str) -> tuple[Role, Step]:
        return self.on_miss.inner(part)

    async def _lead(
        self, key: bytes, missed_ms: int | None, start: Exchange, context: StepContext, path: str
    ) -> Outcome:
        # A hit carries no marks, so a body that earns one is not kept, nor one that may stem from old or partial data.
        # The case's other marks stay outside, where they cannot hide the same mark earned in here.
        inside = evolve(start, degraded=tuple(mark for mark in start.degraded if mark in (STALE, PARTIAL)))
        cache = context.cache
        with cache.leading(key, path, missed_ms) as miss:
            outcome = await self.on_miss.run(inside, context.in_miss(miss), path)
            if isinstance(outcome, Completed) and not outcome.degraded:
                cache.write_back(miss, outcome.exchange.body, missed_ms)
            cache.answer(miss, outcome)
        if isinstance(outcome, Completed):  # only the body and the marks come back, as from a hit
            return Completed(start.with_body(outcome.exchange.body).with_marks(*outcome.degraded))
        return marked(outcome, start.degraded)


async def _without_running(key: bytes, ttl_ms: int, start: Exchange, context: StepContext, path: str) -> Outcome | None:
    cache = context.cache
    shared = cache.shared_with(path)
    while not shared:
        try:
            found = cache.find(key)
        except StepError as error:
            return Failed(error.error)
        if found and 0 <= found.age_ms < ttl_ms:
            cache.count("hit")
            return Completed(start.with_body(found.body))
        if not cache.is_being_fetched(key):
            return None
        shared = await cache.follow(key, path)
    cache.count("shared")
    outcome = restored(shared, start)
    if isinstance(outcome, Stopped):  # the leader's body and vars are its own case's
        return evolve(outcome, exchange=start.with_marks(*outcome.degraded))
    return outcome


@frozen
class PeekStale(Step):
    key: Expression
    max_age_ms: Number | None

    async def run(self, exchange: Exchange, context: StepContext, path: str) -> Outcome:
        key = shareable_key(self.key, exchange)
        max_age_ms = number(self.max_age_ms, exchange, "max_age_ms")

        def peek() -> CachePeeked:
            return CachePeeked(flattened(_peek(key, max_age_ms, exchange, context)))

        return restored(
            context.remember(CachePeeked, path, StepRequest("stale entry", key.hex()), peek).outcome, exchange
        )


def _peek(key: bytes, max_age_ms: int, exchange: Exchange, context: StepContext) -> Outcome:
    try:
        found = context.cache.find(key)
    except StepError as error:
        return Failed(error.error)
    if found is None or (max_age_ms and found.age_ms > max_age_ms):
        return Failed(Error("cache_miss", "nothing is cached under this key, or it is too old"))
    context.cache.count("stale")
    return Completed(exchange.with_body(found.body).with_marks(STALE))


@frozen
class Invalidate(Step):
    key: Expression

    async def run(self, exchange: Exchange, context: StepContext, path: str) -> Outcome:
        key = shareable_key(self.key, exchange)

        def remove() -> CacheInvalidated:
            context.cache.invalidate(key)
            return CacheInvalidated()

        context.remember(CacheInvalidated, path, StepRequest("cache entry", key.hex()), remove)
        return Completed(exchange)
