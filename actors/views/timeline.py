"""A case's journal as a timeline, for the terminal, the console and traces."""

from collections.abc import Iterator
from itertools import islice

from attrs import evolve, frozen

from ..model.cases import Case, Ending
from ..model.entries import (
    ChildEnded,
    Enqueued,
    Entry,
    Intent,
    Picked,
    Processed,
    Reply,
    Retries,
    RoundBegan,
    RunEnded,
    SignalAwaited,
    Signalled,
    Summary,
    Timer,
    UndoFailed,
    UndoItem,
)
from ..model.values import Json
from ..plant import Plant
from .rows import TimelineRow

_STEPS = {
    "cache": "cache",
    "cache_miss": "cache miss",
    "cache_peek": "cache_peek_stale",
    "cache_invalidate": "cache_invalidate",
    "fan_in": "fan-in",
    "pick": "load_balance",
    "state_get": "state_get",
    "state_put": "state_put",
    "state_add": "state_add",
    "undo_began": "saga undoes",
    "loop_expired": "loop's time ran out",
}
_NOT_SENT = {"ledger": "another case has sent this key", "shadow": "recorded, and not sent"}


@frozen
class TimelineEvent:
    kind: str
    """`attempt`, `wait`, `step`, `redrive`, or `case` for its start and its end."""
    path: str
    began_ms: int
    ended_ms: int
    what: str
    result: str = ""
    detail: str = ""
    port: str | None = None
    attempt: int | None = None
    key: str | None = None
    breaker: str | None = None
    usage: Json = None
    child: str | None = None

    def row(self, case: Case, step: list[str]) -> TimelineRow:
        return {
            "start_ms": max(0, self.began_ms - case.created_ms),
            "took_ms": max(0, self.ended_ms - self.began_ms),
            "kind": self.kind,
            "path": self.path,
            "step": step,
            "what": self.what,
            "result": self.result,
            "detail": self.detail,
            "port": self.port,
            "attempt": self.attempt,
            "breaker": self.breaker,
            "usage": self.usage,
        }


def of(plant: Plant, case: Case, limit: int) -> tuple[list[TimelineEvent], bool]:
    """The events of all the case's runs in order, and whether `limit` cut the journal short."""
    journal = plant.store.journal
    earlier = [entry for _, entry in islice(journal.archived(case.id), limit)]
    present = list(islice(journal.entries(case.id), limit))
    entries = sorted(earlier + present, key=lambda entry: (entry.wall_ms, entry.order))
    keys = {
        entry.step: entry.data.key for entry in entries if isinstance(entry.data, Intent | Reply) and entry.data.key
    }
    now_ms = case.finished_ms or plant.host.clock.wall_ms()
    # A last failure is in the journal twice: among the retries, and as the result.
    found = {(e.path, e.began_ms, e.what): e for entry in entries for e in _events(case, entry, keys, now_ms)}
    events = list(_with_waits(sorted(found.values(), key=lambda event: event.began_ms)))
    events.insert(0, TimelineEvent("case", "", case.created_ms, case.created_ms, "accepted"))
    if case.is_final:
        events.append(
            TimelineEvent("case", "", case.finished_ms, case.finished_ms, "ended", case.state, case.reason or "")
        )
    return events, limit in (len(earlier), len(present))


def _events(case: Case, entry: Entry, keys: dict[str, str], now_ms: int) -> Iterator[TimelineEvent]:
    path = entry.step
    at_ms = entry.wall_ms
    data = entry.data
    key = keys.get(path) or f"{case.key_stem}:{path}"

    def step(what: str, result: str = "", detail: str = "") -> TimelineEvent:
        return TimelineEvent("step", path, at_ms, at_ms, what, result, detail)

    match data:
        case Retries():
            yield from (_attempt(path, at_ms, Reply(*failure), key) for failure in data.failures)
        case Reply(source=""):
            yield _attempt(path, at_ms, data, key)
        case Reply():
            detail = data.message or _NOT_SENT.get(data.source, "an operator resolved it as sent")
            yield step(data.port, "shadowed" if data.source == "shadow" else data.kind, detail)
        case Intent():
            yield step(f"{data.port} committed", detail=f"key {data.key}")
        case RunEnded():
            yield TimelineEvent("redrive", "", at_ms, at_ms, "redriven from", data.state, data.reason or "")
        case Timer():
            ended_ms = at_ms if data.is_over else max(at_ms, now_ms)
            yield TimelineEvent("wait", path, data.began_ms, ended_ms, "sleep", "ok" if data.is_over else "")
        case SignalAwaited():
            yield step(f"wait for {data.name}")
        case Signalled():
            yield step(f"signal {data.name}", "timeout" if data.timed_out else "ok")
        case Enqueued(receipt={"case_id": child}):
            yield evolve(step("enqueue", detail=f"case {child}"), child=child)
        case Enqueued():
            yield step("enqueue", detail=": ".join(data.refusal))
        case ChildEnded():
            yield step("child ended", data.outcome[0])
        case Processed():
            yield step(entry.kind, "" if data.outcome == "completed" else data.outcome, _error_of(data))
        case RoundBegan():
            yield step(f"round {path.rpartition('.')[2]}")
        case UndoItem() if data.done:
            yield evolve(step("undone"), path=data.step)
        case UndoFailed():
            yield step("undo", "resolved" if data.resolved else "failed", data.why)
        case _ if entry.kind in _STEPS:
            result = data.outcome[0] if isinstance(data, Summary) else ""
            yield step(_STEPS[entry.kind], result, f"branch {data.branch}" if isinstance(data, Picked) else "")


def _error_of(answer: Reply | Processed) -> str:
    return ": ".join(filter(None, (answer.code, answer.message)))


def _attempt(path: str, noted_ms: int, reply: Reply, key: str) -> TimelineEvent:
    return TimelineEvent(
        "attempt",
        path,
        reply.began_ms,
        reply.ended_ms or noted_ms,
        f"{reply.port} #{reply.attempt}",
        reply.kind,
        _error_of(reply),
        reply.port,
        reply.attempt,
        key,
        reply.breaker,
        reply.usage,
    )


def _with_waits(events: list[TimelineEvent]) -> Iterator[TimelineEvent]:
    following: dict[str, TimelineEvent] = {}
    waits: dict[int, TimelineEvent] = {}
    for index, event in reversed(list(enumerate(events))):
        if event.kind == "attempt":
            if (then := following.get(event.path)) and (then.attempt or 0) > (event.attempt or 0):
                waits[index] = TimelineEvent("wait", event.path, event.ended_ms, then.began_ms, "wait")
            following[event.path] = event
    for index, event in enumerate(events):
        yield event
        if index in waits:
            yield waits[index]


def why(plant: Plant, case: Case) -> str:
    """Why the case is where it is, in a sentence."""
    if case.ending:
        return _why_it_ended(case, case.ending)
    if case.parked:
        return f"It is parked: {case.waiting}"
    if case.state == "waiting":
        return f"It waits: {case.waiting}"
    if case.waiting:
        left_s = (case.due_ms - plant.host.clock.now_ms()) / 1000
        return f"It waits: {case.waiting}" + (f"; it tries again in {left_s:.0f} s" if left_s > 0 else "")
    if run := plant.runs.get(case.id):
        return next((f"It waits: {wait.why}" for wait in run.waits.values()), "It is running")
    if plant.conf.held:
        return "It is queued, and its plant is held until its file is corrected"
    return "It is queued, and its plant is paused" if plant.paused else "It is queued for a free slot"


def _why_it_ended(case: Case, ending: Ending) -> str:
    if error := ending.error:
        port = f" at port {error['port']}" if error["port"] else ""
        failure = f"It failed{port}: {error['code']}: {error['message']}".rstrip(": ")
        if ending.outlook == "undone":
            return f"{failure}, and its saga was undone"
        return f"{failure}, and a catch or failover then committed {ending.committed}" if ending.committed else failure
    if ending.outage:
        return f"It stopped ({ending.reason}) because of an outage of {', '.join(ending.outage)}"
    if ending.state == "terminal":
        how = f"Its route stopped on purpose: {ending.reason}" if ending.reason else "Its route ran to the end"
        return how + (", in shadow mode, so nothing was sent" if case.shadowed else "")
    return "An operator cancelled it" if ending.state == "cancelled" else f"It is set aside: {ending.summary}"
