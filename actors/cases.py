"""A case: one run of one route, for one plant."""

import os
import time
from datetime import UTC, datetime
from typing import Literal, NamedTuple, get_args

from attrs import Factory, define, field

from recloser.actors.values import Json

State = Literal[
    "queued", "running", "retry_wait", "terminalizing", "terminal", "failed_infra", "timed_out", "cancelled"
]
STATES: tuple[State, ...] = get_args(State)
FINAL = frozenset(STATES[4:])

AGEING_MS = 60_000
"""One level of priority is worth this much waiting, so no case starves."""
PLANT_GONE = ""
"""What a case waits on, in place of a port's name, when its plant has left the conf."""


class Filed(NamedTuple):
    """What the store's indexes say of a case."""

    state: State
    rank: int
    parked: bool
    due_ms: int
    waits_on: tuple[str, ...]
    outage: tuple[str, ...]


@define
class Case:
    """The stored record. It is packed by position: add fields at the end, with a default, and never reorder."""

    id: str
    route: str
    route_version: str = ""
    settings_version: str = ""
    correlation_id: str = ""
    trace_id: str = ""
    label: str = ""
    """The start of its idempotency key, for people."""
    tier: str = ""
    priority: int = 0
    size: int = 0
    created_ms: int = 0
    finished_ms: int = 0
    state: State = "queued"
    run: int = 1

    serial: bytes = b""
    ticket: int = 0
    """Its place in the line of cases that share its serial key."""
    rank: int = 0
    """Its place in the queue. Zero while it waits for a time, a port or its turn."""
    due_ms: int = 0
    waits_on: list[str] = Factory(list)
    waiting: str = ""
    """Why it waits, for people."""
    parked: bool = False
    ran_ms: int = 0
    strikes: int = 0
    """The evidence that it kills its worker: see `suspects`."""

    has_effect: bool = False
    unsettled: list[str] = Factory(list)
    """The paths of side effects that are committed and have no result."""
    shadowed: bool = False
    outage: list[str] = Factory(list)
    self_redriven: bool = False
    conflicts: int = 0

    outcome: str | None = None
    decision: str | None = None
    reason: str | None = None
    summary: str | None = None
    degraded: list[str] = Factory(list)
    error: Json = None
    body: Json = None

    filed: Filed | None = field(default=None, init=False, eq=False, repr=False)
    """The store's own note of how it last indexed this copy. It is not stored."""


def view(case: Case, plant_id: str, *, running: bool = False, with_body: bool = True) -> dict[str, Json]:
    """The case as users see it. `running` is never stored, since a restart would make it untrue."""
    shown = {
        "case_id": case.id,
        "plant_id": plant_id,
        "route": case.route,
        "label": case.label,
        "state": "running" if running and case.state == "queued" else case.state,
        "outcome": case.outcome,
        "decision": case.decision,
        "reason": case.reason,
        "summary": case.summary,
        "degraded": case.degraded,
        "error": case.error,
        "waiting": case.waiting or None,
        "parked": case.parked,
        "shadowed": case.shadowed,
        "conflicts": case.conflicts,
        "run": case.run,
        "correlation_id": case.correlation_id,
        "created_at": moment(case.created_ms),
        "finished_at": moment(case.finished_ms),
    }
    if with_body:
        shown["body"] = case.body
    return shown


def moment(wall_ms: int) -> datetime | None:
    return datetime.fromtimestamp(wall_ms / 1000, UTC) if wall_ms else None


def new_id() -> str:
    """Time-ordered, so that the store appends, and 32 hex digits, so that it can serve as a trace id."""
    return f"{time.time_ns():016x}{os.urandom(8).hex()}"


def born_ms(case_id: str) -> int:
    return int(case_id[:16], 16) // 1_000_000
