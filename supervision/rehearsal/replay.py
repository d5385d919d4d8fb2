"""Runs a case's route again over its journal, in a scratch store.

It is the engine itself, behind a journal that answers every request, so no port is ever called. Only `process` steps
run afresh: a replay is there to show what today's code would do.
"""

import asyncio
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NoReturn

from recloser.actors.engine.context import StepContext
from recloser.actors.engine.port_client import PortClient
from recloser.actors.engine.run import Run, Scope, Services, Timeout
from recloser.actors.model.cases import Case, new_id
from recloser.actors.model.clock import Clock
from recloser.actors.model.entries import CallResult, EffectResult, StepRequest
from recloser.actors.model.outcomes import Exchange, Origin
from recloser.actors.model.values import Json, copy
from recloser.actors.model.waits import Wait
from recloser.actors.plant import Host, Plant, PlantConf
from recloser.actors.route import Route
from recloser.actors.scheduler.execution import ending_of
from recloser.actors.views.rows import view
from recloser.ports.store.committer import InlineCommitter
from recloser.ports.store.plant import LmdbPlantStore
from recloser.ports.store.shard import Shard

from .differences import differences
from .fake_time import FakeTimeLoop
from .replay_journals import JournalByPath, JournalByRequest, JournalEnds, RequestCollector

COMPARED = "state", "outcome", "decision", "reason", "degraded", "body"


def replay(recording: Json, pinned: Route, conf: PlantConf, data: Path) -> Json:
    """With the case's own route, the outcome should be the recorded one.

    If `conf` has another route or other settings, its steps are matched with the recorded ones by what they ask.
    """
    case = recording["case"]
    own_settings = recording["settings"]
    route = conf.routes.get(case["route"], pinned)
    settings = conf.settings if conf.routes else own_settings
    recorded_entries = {entry["path"]: entry for entry in recording["entries"]}
    with _scratch_runner(recording, conf, data) as play:
        if route.version == pinned.version and copy(settings) == own_settings:
            journal = JournalByPath(recorded_entries, as_recorded=False)
            replayed = play(journal, pinned, own_settings)
        else:
            first = JournalByPath(recorded_entries, as_recorded=True)
            play(first, pinned, own_settings)
            journal = JournalByRequest(recorded_entries, first.questions)
            replayed = play(journal, route, settings)
    recorded = {name: case[name] for name in COMPARED}
    same = None
    notes = journal.notes
    if not journal.ran_out:
        same = replayed == recorded and not journal.has_diverged
        notes = [*journal.closing_notes(), *differences(recorded, replayed)]
    return {
        "case_id": case["case_id"],
        "same": same,
        "recorded": recorded,
        "replayed": None if journal.ran_out else replayed,
        "differences": notes,
    }


def requests_of(recording: Json, pinned: Route, conf: PlantConf, data: Path, paths: set[str]) -> dict[str, StepRequest]:
    """What the recorded run's calls asked, by their steps' paths, up to the last of `paths`."""
    journal = RequestCollector({entry["path"]: entry for entry in recording["entries"]}, paths)
    with _scratch_runner(recording, conf, data) as play:
        play(journal, pinned, recording["settings"])
    return {
        question.path: question.request for question in journal.questions if question.kind in (CallResult, EffectResult)
    }


@contextmanager
def _scratch_runner(
    recording: Json, conf: PlantConf, data: Path
) -> Iterator[Callable[[JournalByPath, Route, Json], Json]]:
    """Gives a function that runs a route, with a plant's settings, in a scratch store."""
    runner = asyncio.Runner(loop_factory=lambda: FakeTimeLoop(lambda: False))
    with tempfile.TemporaryDirectory(prefix="recloser-") as folder, runner:
        host = Host(data, Clock(1, runner.get_loop().time))

        def play(journal: JournalByPath, route: Route, settings: Json) -> Json:
            plant = Plant(recording["case"]["plant_id"], conf, LmdbPlantStore(shard, new_id(), host.clock), host)
            return runner.run(_play(journal, plant, route, recording, settings))

        with closing(Shard(Path(folder, "scratch"), InlineCommitter(), sync=False)) as shard:
            yield play


async def _play(journal: JournalByPath, plant: Plant, route: Route, recording: Json, settings: Json) -> Json:
    case = Case(recording["case"]["case_id"], route.name, shadowed=True)  # so that a write is never in conflict
    services = Services(PortClient(_never, plant.host.clock), {}, _never, _never, _never, _never, _never)
    run = _ReplayRun(plant, case, services)
    journal.scratch = run.journal
    run.journal = journal
    origin = Origin(case.id, route.name, recording["headers"], settings)
    try:
        outcome = await route.steps.run(Exchange(copy(recording["input"]), {}, (), origin), StepContext(Scope(run)), "")
    except JournalEnds as wait:
        was_cancelled = recording["case"]["state"] == "cancelled"
        journal.note(
            "the case was cancelled during a wait" if was_cancelled else f"the journal goes no further: {wait}"
        )
        journal.ran_out = True
        return None
    case.ending = ending_of(route, outcome, plant.conf.limits.body_bytes)
    return copy({name: value for name, value in view(case, plant.id).items() if name in COMPARED})


class _ReplayRun(Run):
    async def wait(self, wait: Wait, timeouts: Sequence[Timeout] = (), step: str = "") -> None:
        raise JournalEnds(wait.why)


def _never(*_: object) -> NoReturn:
    raise AssertionError("a replay's journal answers every request")
