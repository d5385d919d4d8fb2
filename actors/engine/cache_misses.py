"""Cases that miss the cache together share one run of `on_miss`, even across its long waits."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..model import waits
from ..model.entries import CacheShared, path_of
from ..model.outcomes import Outcome, flattened
from ..model.store import Damaged
from ..model.values import Json
from ..model.waits import Wait
from .miss import Miss
from .run import Run, Scope

GRACE_MS = 500
"""How long after its due time a suspended leader may take to come back, before another case leads in its place."""
_WHY = "another case is fetching the same cache key"


def is_current(miss: Miss, run: Run) -> bool:
    return run.services.misses.get(miss.key) is miss


def answer(miss: Miss, run: Run, outcome: Outcome) -> None:
    data = flattened(outcome)
    _release(miss, data)
    for case_id, path in miss.sleepers:
        if _is_open(case_id, run):
            if follower := run.services.runs.get(case_id):
                follower.journal.expect_other_writers()
            run.plant.store.journal.write(case_id, path_of(CacheShared, path), CacheShared(data), b"")


def leave(miss: Miss, run: Run) -> None:
    """Followers that have no answer look again: for a new leader, or at how long this one sleeps."""
    _release(miss, None)
    timed = [wait for wait in run.suspended_on if wait.due_ms] if run.interruption == "suspend" else []
    if timed:
        soonest = min(timed, key=lambda wait: wait.due_ms)
        miss.asleep = waits.for_port(soonest.subject, _WHY, soonest.due_ms + GRACE_MS)
        delay_s = (miss.asleep.due_ms - run.clock.now_ms()) / 1000
        run.loop.call_later(delay_s, _forget, miss, run.services.misses, miss.asleep)
    else:
        _forget(miss, run.services.misses, None)


def _forget(miss: Miss, misses: dict[bytes, Miss], unless_woken_from: Wait | None) -> None:
    if miss.asleep is unless_woken_from and misses.get(miss.key) is miss:
        del misses[miss.key]


def _release(miss: Miss, data: Json) -> None:
    for waiter in miss.waiters:
        if not waiter.done():
            waiter.set_result(data)


def to_follow(key: bytes, scope: Scope, within: object) -> Miss | None:
    """`within` is the miss in whose `on_miss` the step stands, if any."""
    misses = scope.run.services.misses
    miss = misses.get(key)
    if (
        miss
        and miss.asleep
        and (miss.asleep.due_ms <= scope.run.clock.now_ms() or not _is_open(miss.leader[0], scope.run))
    ):
        del misses[key]
        return None
    # Waiting for a miss that needs ours would be waiting for ourselves.
    return None if miss is None or miss.reaches(within) else miss


async def follow(miss: Miss, scope: Scope, within: object, path: str) -> Json:
    """The leader's flattened outcome, or None if there is none yet."""
    run = scope.run
    if asleep := miss.asleep:
        miss.sleepers.add((run.case.id, path))
        await scope.wait(asleep)
        return None
    waiter = run.loop.create_future()
    miss.waiters.add(waiter)
    try:
        with _needing(miss, within):
            return await (run.idle if miss.leader[0] == run.case.id else run.guard)(waiter, scope.timeouts)
    finally:
        miss.waiters.remove(waiter)


@contextmanager
def leading(key: bytes, scope: Scope, within: object, path: str, *, is_outdated: bool) -> Iterator[Miss]:
    """A miss from before an invalidation takes no followers, since its body may be what was invalidated."""
    misses = scope.run.services.misses
    leader = (scope.run.case.id, path)
    miss = misses.get(key) or Miss(key, leader)
    if miss.leader != leader:
        miss = Miss(key, leader)
    elif not is_outdated:
        misses[key] = miss
    miss.asleep = None
    try:
        with _needing(miss, within):
            yield miss
    finally:
        leave(miss, scope.run)


@contextmanager
def _needing(miss: Miss, within: object) -> Iterator[None]:
    outer = within.needs if isinstance(within, Miss) else []
    outer.append(miss)
    try:
        yield
    finally:
        outer.remove(miss)


def _is_open(case_id: str, run: Run) -> bool:
    try:
        case = run.plant.live_case(case_id)
    except Damaged:
        return False
    return case is not None and not case.is_final
