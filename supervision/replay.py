"""Runs a case's route again over its journal, in a scratch store. No port is ever called."""

import asyncio
import tempfile
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any, cast

import attrs
from attrs import define, frozen

from recloser.actors.cases import Case, new_id, view
from recloser.actors.clock import Clock
from recloser.actors.execution import note_outcome
from recloser.actors.outcomes import Exchange, Origin, Outcome
from recloser.actors.plant import Host, Plant, PlantConf
from recloser.actors.routes import Route
from recloser.actors.run import Run, Scope, Switchboard
from recloser.actors.segments.balance import LoadBalance
from recloser.actors.segments.cache import MISSED, Cache, PeekStale
from recloser.actors.segments.state import Enqueue, StateGet, StatePut
from recloser.actors.segments.step import Step
from recloser.actors.segments.to import To
from recloser.actors.values import Json, copy, digest, encode
from recloser.ports.store.committer import InlineCommitter
from recloser.ports.store.plant import LmdbPlantStore
from recloser.ports.store.shard import Shard
from recloser.supervision.fake_time import FakeTimeLoop

COMPARED = "state", "outcome", "decision", "reason", "degraded", "body"
SHOWN_CHANGES = 5

_TAPPED = To, Cache, PeekStale, StateGet, StatePut, Enqueue, LoadBalance
"""The steps whose result depends on the world outside the route."""
_SHORTCUTS = {"fan_in", "ended"}
"""Entries that stand for a whole fan-out, or for the order in which its branches ended."""
_UNANSWERED = {"kind": "timeout", "code": "timeout", "message": "not in the journal", "status": None, "body": None}


@define(eq=False)
class _Reading:
    """What one step asked of the world, and what the journal says that it got."""

    path: str
    subject: str
    request: Json
    data: Json
    used: bool = False


def replay(recording: Json, pinned: Route, conf: PlantConf, data: Path) -> Json:
    """With the case's own route, the outcome should be the recorded one.

    If `conf` has another route or other settings, its steps are matched with the recorded ones by what they ask.
    """
    case, own_settings = recording["case"], recording["settings"]
    route, settings = conf.routes.get(case["route"], pinned), conf.settings if conf.routes else own_settings
    journal = {entry["path"]: entry for entry in recording["entries"]}
    runner = asyncio.Runner(loop_factory=lambda: FakeTimeLoop(lambda: False))
    with tempfile.TemporaryDirectory(prefix="recloser-") as folder, runner:
        host = Host(data, Clock(1, runner.get_loop().time))

        def run(player: _Player, route: Route, settings: Json, given: list[Json]) -> Json:
            plant = Plant(case["plant_id"], conf, LmdbPlantStore(shard, new_id(), host.clock), host)
            return runner.run(player.play(plant, route, recording, settings, given))

        with closing(Shard(Path(folder, "scratch"), InlineCommitter(), map_bytes=16 << 30, sync=False)) as shard:
            player = _Player(journal)
            if route.version == pinned.version and copy(settings) == own_settings:
                shortcuts = [e for e in journal.values() if e["kind"] in (*_SHORTCUTS, "cache")]
                replayed = run(player, pinned, own_settings, shortcuts)
            else:
                run(player, pinned, own_settings, [])
                player = _Matcher(player.readings)
                replayed = run(player, route, settings, [])
    recorded = {name: case[name] for name in COMPARED}
    return {
        "case_id": case["case_id"],
        "same": None if player.ran_out else replayed == recorded,
        "recorded": recorded,
        "replayed": None if player.ran_out else replayed,
        "differences": player.notes if player.ran_out else [*player.closing_notes(), *_changes(recorded, replayed)],
    }


class _Player:
    """Gives each step the entry at its own path."""

    def __init__(self, journal: dict[str, Json]) -> None:
        self._journal = journal
        self.readings: list[_Reading] = []
        self.notes: list[str] = []
        self.ran_out = False

    async def play(self, plant: Plant, route: Route, recording: Json, settings: Json, given: list[Json]) -> Json:
        case = Case(recording["case"]["case_id"], route.name)
        run = Run(plant, case, cast(Switchboard, None))  # every call is answered before it is dialled
        for entry in given:
            run.record(entry["path"], entry["kind"], entry["data"])
        origin = Origin(case.id, route.name, recording["headers"], settings)
        exchange = Exchange(copy(recording["input"]), {}, (), origin)
        outcome = await _tapped(route.steps, self._before).run(exchange, Scope(run), "")
        note_outcome(case, route, outcome, plant.conf.limits.body_bytes)
        return copy({name: value for name, value in view(case, plant.id).items() if name in COMPARED})

    def closing_notes(self) -> list[str]:
        return self.notes

    def _before(self, step: Step, exchange: Exchange, run: Run, path: str) -> None:
        data = self._answer(step, _Reading(path, *_question(step, exchange), None))
        if data is None and isinstance(step, To | Enqueue):
            self._note(f"step {path}: the journal has no reply from {_question(step, exchange)[0]}")
            self.ran_out = True
            data = _UNANSWERED if isinstance(step, To) else [None]
        if data is not None:
            run.record(path, "replayed", data)

    def _answer(self, step: Step, asked: _Reading) -> Json:
        missed = isinstance(step, Cache) and asked.path + MISSED in self._journal
        if not missed and not isinstance(step, StatePut):
            asked.data = self._journal.get(asked.path, {}).get("data")
        self.readings.append(asked)
        return asked.data

    def _note(self, text: str) -> None:
        if not self.ran_out:  # past that point, the run is a guess
            self.notes.append(text)


class _Matcher(_Player):
    """Gives each step the reply to the same question, wherever in the recorded run that was asked."""

    def __init__(self, recorded: list[_Reading]) -> None:
        super().__init__({})
        self._recorded = recorded
        self._written: set[bytes] = set()
        self._alike: dict[object, deque[_Reading]] = defaultdict(deque)
        for reading in recorded:
            self._alike[reading.subject].append(reading)
            self._alike[reading.subject, digest(reading.request)].append(reading)

    def closing_notes(self) -> list[str]:
        skipped = (r for r in self._recorded if not r.used and r.subject.startswith(("port ", "route ")))
        return self.notes + [f"step {r.path} of the recorded run: {r.subject} is no longer called" for r in skipped]

    def _answer(self, step: Step, asked: _Reading) -> Json:
        request = digest(asked.request)
        if isinstance(step, StatePut):
            self._written.add(request)
        if isinstance(step, StatePut | StateGet) and request in self._written:
            return None
        if same := self._take((asked.subject, request)):
            return same.data
        if isinstance(step, To | Enqueue) and (other := self._take(asked.subject)):
            changes = "; ".join(_changes(other.request, asked.request))
            self._note(f"step {asked.path}: {asked.subject} gets another request (its old reply is used): {changes}")
            return other.data
        if isinstance(step, To) and step.side_effect:
            self._note(f"step {asked.path}: {asked.subject} would get a new side effect, taken here as accepted")
            return {"kind": "ok", "body": asked.request["body"]}
        if isinstance(step, StateGet | PeekStale):
            self._note(f"step {asked.path}: the journal lacks this {asked.subject}, so it is taken as empty")
        return None

    def _take(self, key: object) -> _Reading | None:
        waiting = self._alike[key]
        while waiting:
            if not (reading := waiting.popleft()).used:
                reading.used = True
                return reading
        return None


def _question(step: Any, exchange: Exchange) -> tuple[str, Json]:
    if isinstance(step, LoadBalance):
        return "pick", len(step.branches)
    if isinstance(step, To | Enqueue):
        request = {"body": step.body(exchange) if step.body else exchange.body, "key": step.key and step.key(exchange)}
        if isinstance(step, Enqueue):
            return f"route {step.route}", request
        return f"port {step.port}", request | {"with": {name: value(exchange) for name, value in step.params.items()}}
    return {Cache: "cache entry", PeekStale: "stale entry"}.get(type(step), "state"), step.key(exchange)


@frozen
class _Tap(Step):
    step: Step
    before: Callable[[Step, Exchange, Run, str], None]

    async def run(self, exchange: Exchange, scope: Scope, path: str) -> Outcome:
        self.before(self.step, exchange, scope.run, path)
        return await self.step.run(exchange, scope, path)


def _tapped(part: Any, before: Callable[[Step, Exchange, Run, str], None]) -> Any:
    """A copy of a compiled route in which `before` sees each of the steps that read the outside world."""
    if type(part) in (list, tuple):
        return type(part)(_tapped(item, before) for item in part)
    if type(part) is dict:
        return {key: _tapped(item, before) for key, item in part.items()}
    if attrs.has(type(part)) and type(part).__module__.startswith("recloser.actors.segments."):
        part = attrs.evolve(part, **{f.name: _tapped(getattr(part, f.name), before) for f in attrs.fields(type(part))})
    return _Tap(part, before) if isinstance(part, _TAPPED) else part


def _changes(old: Json, new: Json) -> list[str]:
    return list(islice(_all_changes(old, new, ""), SHOWN_CHANGES))


def _all_changes(old: Json, new: Json, where: str) -> Iterator[str]:
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _all_changes(old.get(key), new.get(key), f"{where}.{key}" if where else key)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (before, after) in enumerate(zip(old, new, strict=True)):
            yield from _all_changes(before, after, f"{where}[{index}]")
    else:
        yield f"{where} was {_brief(old)}, and is now {_brief(new)}"


def _brief(value: Json) -> str:
    text = encode(value).decode()
    return text if len(text) <= 60 else f"{text[:59]}…"
