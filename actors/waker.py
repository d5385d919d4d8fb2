"""Puts cases into the queue when their time comes, or their port changes or recovers."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from recloser.actors import lines
from recloser.actors.alerts import clear_alert, clear_spent_alerts
from recloser.actors.breaker import BREAKER_OPEN, PAUSED
from recloser.actors.cases import PLANT_GONE, Case
from recloser.actors.faults import reach
from recloser.actors.plant import Plant
from recloser.actors.redrive import redrive
from recloser.actors.run import Switchboard
from recloser.actors.store import StoreDown

CHUNK = 256


class Waker:
    def __init__(self, plant: Plant, runner: Switchboard, spawn: Callable[[Coroutine[Any, Any, None]], None]) -> None:
        self._plant, self._runner, self._spawn = plant, runner, spawn
        self._timer: asyncio.TimerHandle | None = None
        self._timer_ms = 0
        self._closed = False
        self._comparing = asyncio.Lock()
        self.outages: set[str] = set()
        """The ports whose outage has stopped some case."""
        self.reconfigured()

    def look(self) -> None:
        """Takes up the waits that are on disk."""
        queue = self._plant.store.queue
        self.outages.update(port for port in self._plant.conf.ports if next(queue.stopped_by(port, ""), None))
        if soonest := next(queue.timers(), None):
            self._arm(soonest[0])

    def close(self) -> None:
        self._closed = True
        if self._timer:
            self._timer.cancel()

    def suspended(self, case: Case) -> None:
        reach("suspend.after_commit")
        if case.due_ms and not self._closed:
            self._arm(case.due_ms)

    def wake(self, port: str, *, parked_too: bool) -> None:
        self._start(self._wake(port, parked_too))

    def port_answered(self, port: str) -> None:
        self.outages.discard(port)
        self._start(self._each(lambda after: self._plant.store.queue.stopped_by(port, after), self._redrive))

    def reconfigured(self) -> None:
        self._start(self._wake_for_changes())

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        async def unless_store_fails() -> None:
            with suppress(StoreDown):  # the next runner starts from what is on disk
                await work

        self._spawn(unless_store_fails())

    async def _wake_for_changes(self) -> None:
        async with self._comparing:
            plant, notes = self._plant, self._plant.store.table("plant")
            before = notes.get("fingerprints") or {}
            now = dict.fromkeys(before, "") | {name: spec.fingerprint for name, spec in plant.conf.ports.items()}
            changed = [port for port in plant.conf.ports if before and now[port] != before.get(port)]
            if not plant.conf.gone:
                for port in [*changed, PLANT_GONE, *(() if plant.paused else (PAUSED,))]:
                    await self._wake(port, parked_too=True)
            for port in changed:
                if (circuit := plant.circuits.get(port)) and circuit.phase == "closed":
                    clear_alert(plant, BREAKER_OPEN, port)
            if now != before:
                notes.put("fingerprints", now)

    async def _wake(self, port: str, parked_too: bool) -> None:
        def ready(case: Case) -> None:
            if port in case.waits_on and (parked_too or not case.parked):
                self._make_ready(case)

        for run in self._plant.runs.values():
            run.wake(port, parked_too=parked_too)
        await self._each(lambda after: self._plant.store.queue.waiting_on(port, after), ready)

    async def _each(self, index: Callable[[str], Iterator[str]], act: Callable[[Case], None]) -> None:
        after = ""
        while True:
            await self._plant.store.synced()
            if not (case_ids := list(islice(index(after), CHUNK))):
                return
            for after in case_ids:
                if case := self._idle_case(after):
                    act(case)

    def _idle_case(self, case_id: str) -> Case | None:
        return None if case_id in self._plant.runs else self._plant.store.cases.recover(case_id)

    def _make_ready(self, case: Case) -> None:
        was_parked = case.parked
        lines.make_ready(self._plant, case)
        self._plant.store.cases.save(case)
        if was_parked and not self._plant.store.cases.counts()["parked"]:
            clear_spent_alerts(self._plant)
        self._runner.offer(case)

    def _redrive(self, case: Case) -> None:
        plant = self._plant
        if case.self_redriven or not case.outage:
            return
        clear_alert(plant, "outage", ",".join(case.outage))
        case.self_redriven = True
        if plant.host.clock.wall_ms() - case.finished_ms < plant.conf.options.redrive_within_ms:
            redrive(plant, case)
            self._runner.offer(case)
        else:
            plant.store.cases.save(case)

    def _arm(self, due_ms: int) -> None:
        if self._timer is None or due_ms < self._timer_ms:
            if self._timer:
                self._timer.cancel()
            delay_s = max(0.001, (due_ms - self._plant.host.clock.now_ms()) / 1000)
            self._timer_ms = due_ms
            self._timer = asyncio.get_running_loop().call_later(delay_s, lambda: self._start(self._ring()))

    async def _ring(self) -> None:
        self._timer = None
        store = self._plant.store
        while timers := list(islice(store.queue.timers(), CHUNK)):
            for due_ms, case_id in timers:
                if due_ms > self._plant.host.clock.now_ms():
                    return self._arm(due_ms)
                if (case := self._idle_case(case_id)) and case.due_ms == due_ms:
                    self._make_ready(case)
                else:
                    store.queue.drop_timer(due_ms, case_id)
            await store.synced()
        return None
