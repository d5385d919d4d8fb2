"""A conf's plants in this process, on a fake clock and a scratch store: the runtime without the node."""

import asyncio
import itertools
import shutil
import tempfile
from collections.abc import Awaitable, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial
from pathlib import Path
from random import Random
from typing import NamedTuple, Self, TypeVar

from attrs import evolve

from recloser.actors import commands
from recloser.actors.commands import NodeCommand, WorkerCommand, WorkerQuery
from recloser.actors.host.time_slices import SLICE_S, TimeSlices
from recloser.actors.model.cases import FINAL, new_id
from recloser.actors.model.clock import Clock
from recloser.actors.model.durations import duration_ms
from recloser.actors.model.values import Json, copy, encode
from recloser.actors.plant import Host, PlantConf
from recloser.actors.settings.conf_errors import unknown
from recloser.ports.store.committer import InlineCommitter
from recloser.ports.store.plant import LmdbPlantStore
from recloser.ports.store.shard import Shard

from ..conf.loader import absent_plant, load
from ..conf.model import Conf
from ..gateway.problems import ApiRefusal
from ..worker_supervisor import WorkerSupervisor
from .fake_ports import CallMade, Fake, StandIns
from .fake_time import FakeTimeLoop

T = TypeVar("T")

START_S = 1_800_000_000
PARTS_PER_SLICE = 64
PATIENCE_S = 3 * 86_400
LONGEST_SLEEP_S = 400 * 86_400


class CaseResult(dict[str, Json]):
    """A case as the API shows it. Its keys are attributes too."""

    def __getattr__(self, name: str) -> Json:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


class RouteRun(NamedTuple):
    case: CaseResult
    calls: list[CallMade]

    def calls_to(self, port: str) -> list[CallMade]:
        return [call for call in self.calls if call.port == port]


def run_route(
    conf: str | Path | Conf,
    route: str,
    body: Json,
    ports: Mapping[str, Fake] | None = None,
    *,
    plant: str | None = None,
    headers: Mapping[str, str] | None = None,
) -> RouteRun:
    """Runs one case until it is final or parked. Ports that are not in `ports` are the conf's own, and run for real."""
    with Rehearsal(conf, ports) as rehearsal:
        return rehearsal.run(route, body, plant=plant, headers=headers)


class Rehearsal:
    """For tests of several cases that share a store, a cache and breakers. `ports` may be changed between them."""

    def __init__(self, conf: str | Path | Conf, ports: Mapping[str, Fake] | None = None, *, seed: int = 0) -> None:
        self.ports = dict(ports or {})
        self.calls: list[CallMade] = []
        self._stand_ins = StandIns(lambda: self.ports, self.calls)
        self._random = Random(seed)
        self._load(conf)
        self.data = Path(tempfile.mkdtemp(prefix="recloser-"))
        self._start(0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._complete(self.supervisor.drain(0))
        self.shard.close()
        self._close_loop()
        shutil.rmtree(self.data)

    def run(
        self,
        route: str,
        body: Json,
        *,
        plant: str | None = None,
        headers: Mapping[str, str] | None = None,
        key: str | None = None,
    ) -> RouteRun:
        """Submits a case and waits for it. Raises `Refusal` if the intake refuses it."""
        first = len(self.calls)
        receipt = self.submit(route, body, plant=plant, headers=headers, key=key)
        return RouteRun(CaseResult(receipt | self.wait(receipt)), self.calls[first:])

    def submit(
        self,
        route: str,
        body: Json,
        *,
        plant: str | None = None,
        headers: Mapping[str, str] | None = None,
        key: str | None = None,
    ) -> CaseResult:
        named = body.get("plant_id") if isinstance(body, dict) else None
        item = (new_id(), encode(body), key)
        lowered = {name.lower(): value for name, value in (headers or {}).items()}
        return CaseResult(
            self.ask("submit", plant or named, route=route, items=[item], headers=lowered, wait_s=0, batch=False)
        )

    def wait(self, case: Mapping[str, Json], within_s: float | None = None) -> CaseResult:
        """The case once it is final or parked, or once `within_s` have passed on the fake clock.

        With no `within_s` it skips through sleeps, and stops at a wait for a signal that has no end.
        """
        if within_s is not None:
            return self._wait(case, within_s)
        return self.wait_through_sleeps(case, PATIENCE_S)

    def wait_through_sleeps(self, case: Mapping[str, Json], patience_s: float) -> CaseResult:
        """`patience_s` bounds the time in which the case is not `waiting`."""
        end_s = self.loop.time() + LONGEST_SLEEP_S
        queue = self.supervisor.plants[case["plant_id"]].store.queue
        while True:
            now = self._wait(case, patience_s, until_waiting=True)
            if now.state != "waiting":
                return now
            timer = next(queue.timers(), None)
            if timer and self.loop.time() < end_s:
                self._await(case, max(0, timer[0] - self.clock.now_ms()) / 1000 + 0.01)
            elif not timer and self._is_busy(case["plant_id"]):
                self._await(case, 0.5)
            else:
                return now

    def _is_busy(self, plant_id: str) -> bool:
        plant = self.supervisor.plants[plant_id]
        has_queue = next(plant.store.queue.ready((0, "")), None) is not None
        return bool(plant.runs) or (has_queue and not plant.paused)

    def _wait(self, case: Mapping[str, Json], within_s: float, *, until_waiting: bool = False) -> CaseResult:
        end_s = self.loop.time() + within_s
        step_s = 0.001 if until_waiting else 0.5
        while True:
            wait_s = max(0, min(step_s, end_s - self.loop.time()))
            now = self._await(case, wait_s)
            if now.state in FINAL or now.parked or wait_s < step_s or (until_waiting and now.state == "waiting"):
                return now
            step_s = max(0.5, step_s * 2)

    def _await(self, case: Mapping[str, Json], wait_s: float) -> CaseResult:
        return CaseResult(self.ask("await_cases", case["plant_id"], case_ids=[case["case_id"]], wait_s=wait_s))

    def case(self, case: Mapping[str, Json]) -> CaseResult:
        """The case as it is once all that is due now has happened."""
        return self._wait(case, 0.001)

    def signal(self, case: Mapping[str, Json], name: str, body: Json = None, *, key: str | None = None) -> None:
        self.ask("signal", case["plant_id"], case_id=case["case_id"], name=name, data=encode(body), key=key)

    def advance(self, ms: float | str | timedelta) -> None:
        """Lets time pass, and whatever is due in it happen. It takes milliseconds, or a duration such as `3d`."""
        length_ms = ms if isinstance(ms, int | float) else duration_ms(ms)
        self._complete(asyncio.sleep(length_ms / 1000))

    def ask(self, operation: str, plant: str | None = None, **arguments: Json) -> Json:
        """A command behind the API, such as `breakers`, `alerts`, `cases`, or `redrive` with a `case_id`."""
        command = commands.unpack(operation, arguments)
        if isinstance(command, WorkerCommand | WorkerQuery | NodeCommand):
            raise ValueError(f"`{operation}` is for a node's processes, and a rehearsal has none")
        kind, value = self._complete(self.supervisor.ask(plant or next(iter(self._plants)), command))
        if kind not in ("done", "pending"):
            raise ApiRefusal(value)
        return copy(value)

    def reload(self, conf: str | Path | Conf) -> None:
        self._load(conf, self.conf)
        self._complete(self._run_plants())

    def crash(self) -> None:
        """As a kill and a restart: whatever was not committed is lost."""
        self.shard.close()
        now_s = self.loop.time()
        self.supervisor.abandon()
        self._close_loop()
        self._start(now_s)

    def _start(self, now_s: float) -> None:
        self.loop = self._new_loop(now_s)
        self.clock = Clock(START_S, self.loop.time, lambda: START_S + self.loop.time())
        self._complete(self._boot())

    def _complete(self, work: Awaitable[T]) -> T:
        """In an `async` test this thread has a loop running already, so ours runs in another while this one waits."""
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            with ThreadPoolExecutor(1) as thread:
                return thread.submit(self.loop.run_until_complete, work).result()
        return self.loop.run_until_complete(work)

    def _new_loop(self, now_s: float) -> FakeTimeLoop:
        return FakeTimeLoop(self._stand_ins.is_really_working, now_s)

    def _new_shard(self, file: Path) -> Shard:
        return Shard(file, InlineCommitter(), sync=False)

    def _close_loop(self) -> None:
        self._complete(asyncio.sleep(0))
        if left := asyncio.all_tasks(self.loop):
            for task in left:
                task.cancel()
            self._complete(asyncio.wait(left))
        self._complete(self.loop.shutdown_default_executor())
        self.loop.close()

    def _load(self, conf: str | Path | Conf, earlier: Conf | None = None) -> None:
        self.conf = conf if isinstance(conf, Conf) else load(Path(conf), earlier, faked=self.ports)
        if not self.conf.plants:
            raise ValueError("the conf has no plant; add an empty file such as plants/acme.yaml")
        for name in self.ports:
            if name not in self.conf.registry.ports:
                raise ValueError(unknown("port", name, self.conf.registry.ports))
        self._plants = {plant_id: self._rehearsed(plant) for plant_id, plant in self.conf.plants.items()}

    async def _boot(self) -> None:
        self.shard = self._new_shard(self.data / "store.mdb")
        ticks = itertools.count()
        slices = TimeSlices(lambda: next(ticks) * SLICE_S / PARTS_PER_SLICE)  # so that a rehearsal can be repeated
        self.supervisor = WorkerSupervisor(
            Host(self.data, self.clock, self._random, slices=slices), self.conf.registry.supervision
        )
        await self._run_plants()

    async def _run_plants(self) -> None:
        for plant_id in [*self._plants, *(self.supervisor.plants.keys() - self._plants.keys())]:
            conf = self._plants.get(plant_id) or absent_plant(self.conf)
            self.supervisor.run(plant_id, conf, partial(LmdbPlantStore, self.shard, plant_id, self.clock))
        await asyncio.sleep(0)

    def _rehearsed(self, plant: PlantConf) -> PlantConf:
        return evolve(plant, ports={name: self._stand_ins.spec(spec) for name, spec in plant.ports.items()})
