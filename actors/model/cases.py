"""A case: one run of one route, for one plant."""

import hashlib
import os
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal, NamedTuple, get_args

from attrs import asdict, define, field

from .outcomes import Error
from .values import Json
from .waits import PLANNED, Wait

State = Literal[
    "queued", "running", "waiting", "retry_wait", "terminalizing", "terminal", "failed_infra", "timed_out", "cancelled"
]
"""What users see."""
STATES: tuple[State, ...] = get_args(State)
FINAL: frozenset[State] = frozenset({"terminal", "failed_infra", "timed_out", "cancelled"})

Phase = Literal["new", "in_line", "ready", "waiting", "parked", "final"]
"""Where the case is. Only `case_rules` changes it. A case that is running is `ready`, so a crash needs no repair."""
Abort = Literal["", "cancel", "timeout"]
Rewind = Literal["", "plain", "forced"]
RedriveOutlook = Literal["", "possible", "compensated", "partly_compensated", "undone", "futile"]
"""What a redrive would meet. Empty where that has not been worked out."""


class Ending(NamedTuple):
    """How a run of a case ended. It is stored by position, so a new field goes last, with a default."""

    state: State
    outcome: str | None = None
    reason: str | None = None
    body: Json = None
    degraded: Sequence[str] = ()
    decision: str | None = None
    summary: str | None = None
    error: Json = None
    outage: Sequence[str] = ()
    """The ports whose failure made the route stop."""
    outlook: RedriveOutlook = ""
    committed: str = ""
    """With the outlook `compensated`, what the catch committed."""


CANCELLED = Ending("cancelled", reason="cancelled")


def failure(error: Error, degraded: Sequence[str] = (), state: State = "failed_infra") -> Ending:
    return Ending(state, "failed", error.code, None, degraded, error=asdict(error, recurse=False))


@define
class Filed:
    """What the store's indexes say of a case."""

    state: State
    parked: bool
    met_outage: bool
    indexes: list[bytes]
    """Those beside its state's, as the store names them."""


@define
class Case:
    """The stored record of a case: what it is, where it stands, and what it has yet to settle. Its steps' results are
    in its journal."""

    id: str
    route: str
    route_version: str = ""
    settings_version: str = ""
    correlation_id: str = ""
    trace_id: str = ""
    label: str = ""
    """Its intake key, for people."""
    intake_key: bytes = b""
    """Its row in the intake ledger."""
    derived_stem: str = ""
    """See `key_stem`."""
    parent: str = ""
    tier: str = ""
    priority: int = 0
    size: int = 0
    created_ms: int = 0
    serial: bytes = b""

    phase: Phase = "new"
    run: int = 1
    ticket: int = 0
    """Its place in the line of cases that share its serial key."""
    rank: int = 0
    """Its place in the queue, while it is `ready`."""
    waits: tuple[Wait, ...] = ()
    abort: Abort = ""
    """Set while a case that was cancelled or timed out runs its `finally` steps."""
    rewind: Rewind = ""
    """Set from a redrive until the journal has been rewound."""
    ending: Ending | None = None
    finished_ms: int = 0

    unsettled: tuple[str, ...] = ()
    """The paths of side effects that are committed and have no result."""
    has_effect: bool = False
    ran_ms: int = 0
    strikes: int = 0
    """The evidence that it kills its worker: see `host.poison`."""
    shadowed: bool = False
    shadow_parent: bool = False
    """A shadowed case queued it, so only that case's redrive makes it live."""
    met_outage: bool = False
    self_redriven: bool = False
    conflicts: int = 0
    waiters: Sequence[Sequence[str]] = ()
    """The id and the step of each case that waits, or has waited, for this one to end."""
    was_forced: bool = False
    """Its last redrive was, so those of its children are too."""
    cancel_pending: bool = False
    """Its parent has cancelled it, which takes effect once its side effects are settled."""

    filed: Filed | None = field(default=None, init=False, eq=False, repr=False)
    """The store's own note of how it last indexed this copy. It is not stored."""

    @property
    def key_stem(self) -> str:
        """What its calls' keys start with. An intake key fixes it, so an input sent again after a restore keeps it."""
        return self.derived_stem or self.id

    @property
    def state(self) -> State:
        if self.ending:
            return self.ending.state
        if self.unsettled:
            return "terminalizing"
        if not self.waits:
            return "queued"
        return "waiting" if all(wait.kind in PLANNED for wait in self.waits) else "retry_wait"

    @property
    def is_final(self) -> bool:
        return self.phase == "final"

    @property
    def parked(self) -> bool:
        return self.phase == "parked"

    @property
    def due_ms(self) -> int:
        return min((wait.due_ms for wait in self.waits if wait.due_ms), default=0)

    @property
    def chief_wait(self) -> Wait | None:
        """The one to tell people of."""
        return max(self.waits, key=_importance) if self.waits else None

    @property
    def waiting(self) -> str | None:
        if self.phase == "in_line":
            return "an earlier case with the same serial key is not finished"
        if wait := self.chief_wait:
            return wait.why
        if self.abort:
            return f"its `undo` or `finally` steps have yet to end, after a {self.abort}"
        return None

    @property
    def reason(self) -> str | None:
        if self.ending:
            return self.ending.reason
        return wait.reason if (wait := self.chief_wait) else None

    @property
    def awaited_ports(self) -> Sequence[str]:
        """The ports whose next answer redrives it."""
        if not self.ending or self.self_redriven or self.ending.outlook not in ("", "possible"):
            return ()
        return self.ending.outage


def _importance(wait: Wait) -> tuple[bool, bool]:
    return wait.kind == "operator", wait.kind not in PLANNED


def unreadable(case_id: str, route: str, why: str) -> Case:
    """Stands for a case whose record cannot be read, where it is only to be shown."""
    return Case(case_id, route, phase="final", ending=Ending("failed_infra", reason="damaged_record", summary=why))


def moment(wall_ms: int) -> datetime | None:
    return datetime.fromtimestamp(wall_ms / 1000, UTC) if wall_ms else None


def new_id() -> str:
    """Time-ordered, so that the store appends, and 32 hex digits, so that it can serve as a trace id."""
    return f"{time.time_ns():016x}{os.urandom(8).hex()}"


def child_id(parent: Case, path: str, request_digest: bytes) -> str:
    """The same each time that the parent runs this step, as it may again after a restore."""
    return parent.id[:16] + hashlib.sha256(f"{parent.id}:{path}".encode() + request_digest).hexdigest()[:16]


def born_ms(case_id: str) -> int:
    """For a child, when its first ancestor was."""
    return int(case_id[:16], 16) // 1_000_000
