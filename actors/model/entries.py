"""Every kind of journal entry, and the request that an entry answers.

An entry is stored under its step's path plus the suffix of its kind, so one step can hold several. Each kind is stored
by position: a new field goes last, with a default. Paths are part of idempotency keys, so their spelling never changes.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from xxhash import xxh3_64_digest

from .calls import Kind
from .values import Json

KEPT_PAYLOAD_BYTES = 4096


class StepRequest:
    """What a step asks. Its digest is stored with the answer, so that no answer is ever paired with another request.

    A large payload is not kept, but built again each time that it is needed: thousands of branches may be waiting.
    """

    __slots__ = ("_build", "_payload", "digest", "is_large", "key", "needs_digest", "params", "size", "subject")

    def __init__(self, subject: str, key: str = "", build: Callable[[], bytes] = bytes, params: bytes = b"") -> None:
        self.subject = subject
        """A port, a route, a function or a kind of look-up."""
        self.key = key
        """The route's own key, if it gave one."""
        self.params = params
        self.needs_digest = False
        """An answer that was stored with no digest may be another request's, so this one is asked again."""
        payload = build()
        self.size = len(payload)
        self.is_large = self.size > KEPT_PAYLOAD_BYTES
        self.digest = xxh3_64_digest(b"\0".join((f"{subject}\0{key}".encode(), params, payload)))
        self._build = build
        self._payload = None if self.is_large else payload

    @property
    def payload(self) -> bytes:
        return self._build() if self._payload is None else self._payload

    def matches(self, digest: bytes) -> bool:
        """Format 1 kept no digests. Its side effects are known by their bytes, or by their key where they had one."""
        return digest == self.digest or not digest or digest == StepRequest(self.subject, self.key).digest


class Reply(NamedTuple):
    """How one attempt at a port ended."""

    port: str
    attempt: int
    began_ms: int
    kind: Kind
    body: Json = None
    usage: Mapping[str, int] | None = None
    key: str | None = None
    """Set where it is not the usual one, which the step's path gives."""
    source: Literal["", "ledger", "operator", "shadow"] = ""
    """Who answered, if the port did not."""
    code: str = ""
    message: str = ""
    status: int | None = None
    ended_ms: int = 0
    breaker: str | None = None
    outage_ms: int = 0
    """If the failure is an outage, when the call first met it."""
    retry_at_ms: int = 0


class CallResult(Reply):
    """A call's last attempt."""


class EffectResult(Reply):
    """How a side effect was settled."""


class Retries(NamedTuple):
    """How far a call has come. It survives a restart."""

    port: str
    run: int
    since_ms: int
    attempts: int = 0
    tries: int = 0
    """Attempts since the case last waited out an outage."""
    timeouts: int = 0
    due_ms: int = 0
    fingerprint: str = ""
    """The port's settings at the last attempt. New settings end a wait."""
    failures: Sequence[Sequence[Json]] = ()
    """The last few, each a `Reply`."""
    failed_ms: int = 0
    lone_failures: int = 0
    """Failures that came after the port had answered another call."""
    sending: bool = False
    unsure: bool = False
    """Some attempt may have taken effect."""
    reached: bool = False
    """The receiver may have seen the key."""
    parked: str = ""


class CallRetries(Retries):
    pass


class EffectRetries(Retries):
    pass


class Intent(NamedTuple):
    """A side effect as it goes on the wire. It is on disk before the first send."""

    port: str
    key: str
    payload: bytes
    params: bytes
    ledger_key: str = ""
    """Set if the route chose the key, so that another case may use it too."""


class Processed(NamedTuple):
    """What a `process` function returned. Only what it changed is kept."""

    outcome: Literal["completed", "stopped", "failed"]
    body: Sequence[Json] = ()
    """The new body, or nothing."""
    vars: Mapping[str, Json] = {}
    removed: Sequence[str] = ()
    marks: Sequence[str] = ()
    code: str = ""
    """A stop's reason or a failure's code."""
    message: str = ""
    outage: Sequence[str] = ()


class StepResult(Processed):
    """What a function that a Python route gave to `ctx.step` returned. A replay does not run it again."""


class StateRead(NamedTuple):
    value: Json


class StateSeen(NamedTuple):
    """What a branch last saw under a state key, for the steps that follow its fan-out. Its path is the key."""

    digest: bytes
    step: str
    """The step that saw it, or the outermost fan-out, loop or cache around that."""
    later: Sequence[tuple[bytes, str]] = ()
    """The same of steps that come after this one in the route, and ran before it."""


class StateWritten(NamedTuple):
    shadow: bool = False
    conflict: bool = False


class Enqueued(NamedTuple):
    receipt: Json
    shadow: bool = False
    refusal: Sequence[str] = ()
    """A code and a message."""
    run: int = 1


class Picked(NamedTuple):
    branch: int


class Summary(NamedTuple):
    """A whole segment's outcome, as `outcomes.flattened` gives it."""

    outcome: list[Json]


class FannedIn(Summary):
    pass


class Cached(Summary):
    pass


class CacheShared(Summary):
    """From the case that ran `on_miss`, to one that was suspended meanwhile."""


class CachePeeked(Summary):
    pass


class CacheMissed(NamedTuple):
    at_ms: int


class CacheInvalidated(NamedTuple):
    pass


class Started(NamedTuple):
    branches: int


class Deadline(NamedTuple):
    due_ms: int


class BranchEnded(NamedTuple):
    rank: list[int]


class Bookmark(NamedTuple):
    """Where a fan-out stood when its case was suspended."""

    next_index: int
    position: Json
    pages: int
    unfinished: Sequence[tuple[int, Json]]
    fan_in: list[Json]


class BookmarkPage(NamedTuple):
    """Bodies that a fan-out has collected. Its path ends in the page's number."""

    bodies: Sequence[tuple[int, Json]]


class Caught(NamedTuple):
    """What a catch began with."""

    error: Json
    marks: Sequence[str]
    propagates: bool


class Unwound(NamedTuple):
    """A `finally` began after a failure or an abort, so it was not given the result of the steps before it.

    It also marks a Python `except` that raised its failure again. Both start afresh when an outage is waited out.
    """

    marks: Sequence[str]
    is_conditional: bool = False
    """What it does may hang on how those steps ended, so what it commits is committed because of the failure."""


class Taken(NamedTuple):
    """A catch, a failover or `min_success` took the failures within this step, and the route went on."""


class StateAdded(NamedTuple):
    total: Json
    shadow: bool = False


class Stamp(NamedTuple):
    """What `case.now` was at a step."""

    wall_ms: int


class Timer(NamedTuple):
    began_ms: int
    """On the wall clock, for the timeline."""
    due_ms: int
    is_wall_time: bool
    is_over: bool = False
    shadow: bool = False


class SignalAwaited(NamedTuple):
    name: str
    due_ms: int
    """Zero if it waits for ever."""


class Signalled(NamedTuple):
    name: str
    body: Json = None
    timed_out: bool = False
    shadow: bool = False


class ChildEnded(NamedTuple):
    outcome: list[Json]
    """As `outcomes.flattened` gives it."""
    may_be_redriven: bool = False
    shadow: bool = False
    committed: str = ""
    """What a catch of the child has committed because of its failure."""


class ChildRedriven(NamedTuple):
    run: int
    """The parent's."""


class ChildCutShort(NamedTuple):
    """The parent stopped waiting and cancelled the child, so the child's failure is not the step's."""


class LoopStarted(NamedTuple):
    """What `within` and `max` count from. A redrive drops it, so both start again."""

    first_round: int
    due_ms: int


class LoopAt(NamedTuple):
    """Where a resume takes a loop up."""

    round: int
    kept_from: int = 0
    """The entries of the rounds before this one have been deleted."""
    has_committed: bool = False
    """In one of the deleted rounds."""


class ShadowLoopAt(LoopAt):
    """Kept apart, so that a redrive goes back to the last round that was live."""


class RoundBegan(NamedTuple):
    exchange: list[Json]
    """As its difference from the one that the loop began with."""
    shadow: bool = False


class LoopExpired(NamedTuple):
    pass


class UndoItem(NamedTuple):
    """A completed step that has an `undo`. Its path is the outermost saga's, with its number in the order of ending."""

    step: str
    exchange: list[Json]
    """As its difference from the one that the saga began with."""
    case_index: int | None
    shadow: bool = False
    done: Literal["", "live", "shadow"] = ""
    keys: Sequence[str] = ()
    """Those of its side effects and children that another case may ask for too."""


class UndoNoted(NamedTuple):
    """The step before it has its `UndoItem`."""

    shadow: bool = False


class SagaNested(NamedTuple):
    first_item: int


class UndoBegan(NamedTuple):
    failure: list[Json] | None
    """As `outcomes.flattened` gives it. None if the saga was cancelled, or its time ran out."""
    shadow: bool = False


class UndoFailed(NamedTuple):
    run: int
    why: str
    resolved: bool = False
    """An operator has dealt with it."""


class Alerted(NamedTuple):
    pass


class RunEnded(NamedTuple):
    """How a run stood when it was redriven."""

    state: str
    reason: str | None
    error: Json


KINDS: dict[type[Any], tuple[str, str]] = {  # the stored name, and the suffix
    CallResult: ("call", ""),
    CallRetries: ("retries", "~"),
    Intent: ("effect", "!"),
    EffectResult: ("effect_result", ""),
    EffectRetries: ("effect_retries", "~"),
    Processed: ("process", ""),
    StepResult: ("step", ""),
    StateRead: ("state_get", ""),
    StateSeen: ("state_seen", "$"),
    StateWritten: ("state_put", ""),
    Enqueued: ("enqueue", ""),
    Picked: ("pick", ""),
    FannedIn: ("fan_in", ""),
    Cached: ("cache", ""),
    CacheShared: ("cache_shared", "&"),
    CachePeeked: ("cache_peek", ""),
    CacheMissed: ("cache_miss", "?"),
    CacheInvalidated: ("cache_invalidate", ""),
    Started: ("started", "+"),
    Deadline: ("deadline", "@"),
    BranchEnded: ("ended", "#"),
    Bookmark: ("bookmark", "^"),
    BookmarkPage: ("bookmark_page", ""),
    Caught: ("caught", "<"),
    Unwound: ("unwound", "<"),
    Taken: ("taken", "%"),
    StateAdded: ("state_add", ""),
    Stamp: ("now", ":"),
    Timer: ("sleep", ""),
    SignalAwaited: ("signal_awaited", "@"),
    Signalled: ("signal", ""),
    ChildEnded: ("child_ended", ">"),
    ChildRedriven: ("child_redriven", "+"),
    ChildCutShort: ("child_cut_short", "?"),
    LoopStarted: ("loop_started", "@"),
    LoopAt: ("loop_at", "^"),
    ShadowLoopAt: ("shadow_loop_at", "&"),
    RoundBegan: ("round", "+"),
    LoopExpired: ("loop_expired", ""),
    UndoItem: ("undo_item", ""),
    UndoNoted: ("undo_noted", ""),
    SagaNested: ("saga_nested", "+"),
    UndoBegan: ("undo_began", "<"),
    UndoFailed: ("undo_failed", "~"),
    Alerted: ("alerted", "*"),
    RunEnded: ("ending", "="),
}
TYPES = {name: kind for kind, (name, _) in KINDS.items()}

_STEP = re.compile(r"[\w.]*")


class Entry(NamedTuple):
    """A line of a case's journal."""

    path: str
    order: int
    wall_ms: int
    request: bytes
    """The digest of what was asked, or nothing."""
    data: Any
    """Of one of the `KINDS`."""

    @property
    def kind(self) -> str:
        return KINDS[type(self.data)][0]

    @property
    def step(self) -> str:
        """Its path without the suffix."""
        match = _STEP.match(self.path)
        return match[0] if match else ""


def path_of(kind: type[Any], step: str) -> str:
    return step + KINDS[kind][1]
