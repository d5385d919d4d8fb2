"""A case's journal as a timeline, for the terminal, the console and traces."""

from collections.abc import Iterator
from itertools import islice

from attrs import frozen

from recloser.actors.cases import FINAL, Case
from recloser.actors.effects import INTENT
from recloser.actors.plant import Plant
from recloser.actors.retries import RETRIES
from recloser.actors.store import Entry
from recloser.actors.values import Json

_STEPS = {
    "cache": "cache",
    "cache_miss": "cache miss",
    "cache_peek": "cache_peek_stale",
    "cache_invalidate": "cache_invalidate",
    "enqueue": "enqueue",
    "fan_in": "fan-in",
    "pick": "load_balance",
    "state_get": "state_get",
    "state_put": "state_put",
}


@frozen
class Event:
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

    def shown(self, case: Case) -> dict[str, Json]:
        times = {"start_ms": max(0, self.began_ms - case.created_ms), "took_ms": max(0, self.ended_ms - self.began_ms)}
        names = "kind", "path", "what", "result", "detail", "port", "attempt", "breaker", "usage"
        return times | {name: getattr(self, name) for name in names}


def of(plant: Plant, case: Case, limit: int) -> tuple[list[Event], bool]:
    """The events of all the case's runs in order, and whether `limit` cut the journal short."""
    journal = plant.store.journal
    earlier = [entry for _, entry in islice(journal.archived(case.id), limit)]
    present = list(islice(journal.entries(case.id), limit))
    entries = sorted(earlier + present, key=lambda entry: (entry.wall_ms, entry.order))
    keys = {entry.path.removesuffix(INTENT): entry.data[1] for entry in entries if entry.kind == "effect"}
    keys |= {entry.path: entry.data["key"] for entry in entries if entry.kind == "call" and "key" in entry.data}
    # A last failure is in the journal twice: among the retries, and as the result.
    found = {(e.path, e.began_ms, e.what): e for entry in entries for e in _events(case, entry, keys)}
    events = list(_with_waits(sorted(found.values(), key=lambda event: event.began_ms)))
    events.insert(0, Event("case", "", case.created_ms, case.created_ms, "accepted"))
    if case.state in FINAL:
        events.append(Event("case", "", case.finished_ms, case.finished_ms, "ended", case.state, case.reason or ""))
    return events, limit in (len(earlier), len(present))


def _events(case: Case, entry: Entry, keys: dict[str, str]) -> Iterator[Event]:
    path, at_ms, data = entry.path, entry.wall_ms, entry.data
    if entry.kind in ("retries", "effect_retries"):
        yield from (_attempt(case, path.removesuffix(RETRIES), at_ms, failure, keys) for failure in data["failures"])
    elif entry.kind == "effect_result" and path not in keys:
        yield Event("step", path, at_ms, at_ms, data["port"], "ok", "another case has sent this key")
    elif entry.kind in ("call", "effect_result"):
        yield _attempt(case, path, at_ms, data, keys)
    elif entry.kind == "effect":
        yield Event("step", path.removesuffix(INTENT), at_ms, at_ms, f"{data[0]} committed", "", f"key {data[1]}")
    elif entry.kind == "shadow":
        yield Event("step", path, at_ms, at_ms, data["port"], "shadowed", "recorded, and not sent")
    elif entry.kind == "ending":
        yield Event("redrive", "", at_ms, at_ms, "redriven from", data["state"], data["reason"] or "")
    elif entry.kind in _STEPS:
        result = data[0] if entry.kind in ("cache", "fan_in") else data[0][0] if entry.kind == "cache_peek" else ""
        detail = f"branch {data[0]}" if entry.kind == "pick" else ""
        yield Event("step", path.rstrip("?"), at_ms, at_ms, _STEPS[entry.kind], result, detail)


def _attempt(case: Case, path: str, noted_ms: int, data: Json, keys: dict[str, str]) -> Event:
    number = data.get("attempt", 1)
    return Event(
        "attempt",
        path,
        data.get("began_ms", noted_ms),
        data.get("ended_ms", noted_ms),
        f"{data['port']} #{number}",
        data["kind"],
        ": ".join(filter(None, (data.get("code"), data.get("message")))),
        data["port"],
        number,
        keys.get(path) or f"{case.id}:{path}",
        data.get("breaker"),
        data.get("usage"),
    )


def _with_waits(events: list[Event]) -> Iterator[Event]:
    following: dict[str, Event] = {}
    waits: dict[int, Event] = {}
    for index, event in reversed(list(enumerate(events))):
        if event.kind == "attempt":
            if (then := following.get(event.path)) and (then.attempt or 0) > (event.attempt or 0):
                waits[index] = Event("wait", event.path, event.ended_ms, then.began_ms, "wait")
            following[event.path] = event
    for index, event in enumerate(events):
        yield event
        if index in waits:
            yield waits[index]


def why(plant: Plant, case: Case) -> str:
    """Why the case is where it is, in a sentence."""
    if case.error:
        port = f" at port {case.error['port']}" if case.error["port"] else ""
        return f"It failed{port}: {case.error['code']}: {case.error['message']}".rstrip(": ")
    if case.outage:
        return f"It stopped ({case.reason}) because of an outage of {', '.join(case.outage)}"
    if case.state == "terminal":
        ending = f"Its route stopped on purpose: {case.reason}" if case.reason else "Its route ran to the end"
        return ending + (", in shadow mode, so nothing was sent" if case.shadowed else "")
    if case.state in FINAL:
        return "An operator cancelled it" if case.state == "cancelled" else f"It is set aside: {case.summary}"
    if case.parked:
        return f"It is parked: {case.waiting}"
    if case.waiting:
        left_s = (case.due_ms - plant.host.clock.now_ms()) / 1000
        return f"It waits: {case.waiting}" + (f"; it tries again in {left_s:.0f} s" if left_s > 0 else "")
    if run := plant.runs.get(case.id):
        return next((f"It waits: {wait.why}" for wait in run.waits), "It is running")
    return "It is queued, and its plant is paused" if plant.paused else "It is queued for a free slot"
