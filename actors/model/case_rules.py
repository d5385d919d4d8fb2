"""A case's life as a table. There is no I/O here, and an event that the table does not list is an error."""

import math
from collections.abc import Sequence

from attrs import frozen

from .cases import Abort, Case, Ending, Phase, Rewind
from .waits import Wait

AGEING_MS = 60_000
"""One level of priority is worth this much waiting, so no case starves."""


@frozen
class Queued:
    """It is new and has no case ahead of it, or its turn has come."""


@frozen
class HeldBack:
    """An earlier case with its serial key is not finished."""


@frozen
class Suspended:
    waits: Sequence[Wait]


@frozen
class Parked:
    waits: Sequence[Wait]


@frozen
class Woken:
    """What it waited for may have happened."""


@frozen
class AbortBegun:
    """It is cancelled or out of time, and has `finally` steps to run first."""

    why: Abort


@frozen
class Finished:
    ending: Ending


@frozen
class Redriven:
    rewind: Rewind
    shadowed: bool


Event = Queued | HeldBack | Suspended | Parked | Woken | AbortBegun | Finished | Redriven

TRANSITIONS: dict[tuple[Phase, type[Event]], Phase] = {
    ("new", Queued): "ready",
    ("new", HeldBack): "in_line",
    ("in_line", Queued): "ready",
    ("in_line", Finished): "final",
    ("ready", Suspended): "waiting",
    ("ready", Parked): "parked",
    ("ready", AbortBegun): "ready",
    ("ready", Finished): "final",
    ("waiting", Suspended): "waiting",
    ("waiting", Woken): "ready",
    ("waiting", AbortBegun): "ready",
    ("waiting", Finished): "final",
    ("parked", Woken): "ready",
    ("parked", Redriven): "ready",
    ("parked", AbortBegun): "ready",
    ("parked", Finished): "final",
    ("final", Redriven): "new",
}


def suspension(waits: Sequence[Wait]) -> Suspended | Parked:
    """A case is parked once it needs an operator, and no call of it will be tried again by itself.

    A wait for another case's key does not count as such a call, since that case may be waiting for this one's.
    """
    soonest_last = sorted(waits, key=lambda wait: wait.due_ms or math.inf, reverse=True)
    kept = list({wait.topic: wait for wait in soonest_last}.values())
    needs_operator = any(wait.kind == "operator" for wait in kept)
    goes_on = any(wait.kind == "pause" or (wait.due_ms and wait.kind in ("port", "outage")) for wait in kept)
    if goes_on or not needs_operator:
        return Suspended(kept)
    return Parked([wait._replace(due_ms=0) if wait.kind == "key" else wait for wait in kept])


def on(case: Case, event: Event, wall_ms: int) -> Case:
    """Changes `case` in place, since there is only ever one live copy of it."""
    case.phase = TRANSITIONS[case.phase, type(event)]
    case.waits = ()
    case.rank = _rank(case, wall_ms) if case.phase == "ready" else 0
    if isinstance(event, Finished):
        case.ending = event.ending
        case.finished_ms = wall_ms
        case.unsettled = ()
        case.abort = ""
        case.met_outage = case.cancel_pending = False
    elif isinstance(event, Suspended | Parked):
        case.waits = tuple(event.waits)
        if any(wait.kind == "outage" for wait in event.waits):
            case.met_outage = True
            case.ran_ms = 0  # or a port that hangs would time the case out, round by round
    elif isinstance(event, AbortBegun):
        case.abort = event.why
    elif isinstance(event, Redriven):
        case.run += 1
        case.rewind = event.rewind
        case.shadowed = event.shadowed
        case.ending = None
        case.finished_ms = case.ran_ms = case.strikes = 0
    return case


def _rank(case: Case, wall_ms: int) -> int:
    """A case that has waited keeps its age."""
    return max(1, min(case.created_ms, wall_ms) - case.priority * AGEING_MS)
