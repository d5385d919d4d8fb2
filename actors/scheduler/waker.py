"""Puts cases back into the queue when their time comes, or what they wait for has happened."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from ..engine import lifecycle, redrive
from ..engine.alerts import clear_alert, clear_spent_alerts
from ..engine.run import Run
from ..host.crash_points import reach
from ..model import waits
from ..model.calls import BREAKER_OPEN
from ..model.case_rules import Suspended, Woken
from ..model.cases import Case
from ..model.store import StoreDown
from ..plant import Plant

CHUNK = 128
"""How many cases are woken in one commit."""


class Waker:
    """A waiting case is on disk alone, in an index by due time and one by topic. One timer serves the soonest."""

    def __init__(
        self,
        plant: Plant,
        runs: Mapping[str, Run],
        offer: Callable[[Case], None],
        spawn: Callable[[Coroutine[Any, Any, None]], None],
    ) -> None:
        self._plant = plant
        self._runs = runs
        self._offer = offer
        self._spawn = spawn
        self._timer: asyncio.TimerHandle | None = None
        self._timer_ms = 0
        self._closed = False
        self._comparing = asyncio.Lock()
        self._missed_ports: set[str] = set()
        """Those whose outage some case waits out, or was stopped by."""
        self.reconfigured()

    def look(self) -> None:
        """Takes up the waits that are on disk."""
        queue = self._plant.store.queue
        for port in self._plant.conf.ports:
            if next(queue.stopped_by(port, ""), None) or next(queue.waiting_on(waits.topic("outage", port), ""), None):
                self._missed_ports.add(port)
        if soonest := next(queue.timers(), None):
            self._arm(soonest[0])

    def close(self) -> None:
        self._closed = True
        if self._timer:
            self._timer.cancel()

    def suspended(self, case: Case) -> None:
        reach("suspend.after_commit")
        self._missed_ports.update(wait.subject for wait in case.waits if wait.kind == "outage")
        if case.due_ms and not self._closed:
            self._arm(case.due_ms)

    def finished(self, case: Case) -> None:
        self._missed_ports.update(case.awaited_ports)

    def wake(self, topic: str) -> None:
        self._wake_runs(topic)
        self._start(self._wake_stored(topic))

    def wake_case(self, case: Case, topic: str) -> None:
        """`case` is the live copy."""
        if run := self._runs.get(case.id):
            run.wake(topic)
            return
        wait = next((wait for wait in case.waits if wait.topic == topic), None)
        if wait is None:
            return
        due_ms = self._plant.host.clock.now_ms() + wait.slack_ms
        if not wait.slack_ms or case.parked:
            self._make_ready(case)
        elif not 0 < case.due_ms <= due_ms:
            sooner = [other._replace(due_ms=due_ms) if other is wait else other for other in case.waits]
            lifecycle.apply(self._plant, case, Suspended(sooner))
            self._plant.store.when_synced(lambda durable: self.suspended(case) if durable else None)

    def port_worked(self, port: str) -> None:
        if port in self._missed_ports:
            self._missed_ports.discard(port)
            spec = self._plant.conf.ports.get(port)
            if not (spec and spec.endpoint_of):  # one endpoint's answer says nothing about another's outage
                self.wake(waits.topic("outage", port))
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
            plant = self._plant
            notes = self._plant.store.table("plant")
            if plant.conf.held:
                return
            before = notes.get("fingerprints") or {}
            now = dict.fromkeys(before, "") | {name: spec.fingerprint for name, spec in plant.conf.ports.items()}
            changed = [port for port in plant.conf.ports if before and now[port] != before.get(port)]
            topics = [waits.topic(kind, port) for port in changed for kind in ("port", "outage", "operator")]
            topics.append(waits.topic("operator", waits.CONF))
            if not plant.paused:
                topics.append(waits.topic("pause"))
            for topic in () if plant.conf.gone else topics:
                self._wake_runs(topic)
                await self._wake_stored(topic)
            for port in changed:
                if (circuit := plant.circuits.get(port)) and circuit.phase == "closed":
                    clear_alert(plant, BREAKER_OPEN, port)
            if now != before:
                notes.put("fingerprints", now)

    def _wake_runs(self, topic: str) -> None:
        for run in self._runs.values():
            run.wake(topic)

    async def _wake_stored(self, topic: str) -> None:
        def wake(case: Case) -> None:
            if any(wait.topic == topic for wait in case.waits):
                self._make_ready(case)

        await self._each(lambda after: self._plant.store.queue.waiting_on(topic, after), wake)

    async def _each(self, index: Callable[[str], Iterator[str]], act: Callable[[Case], None]) -> None:
        after = ""
        while True:
            await self._plant.store.synced()
            case_ids = list(islice(index(after), CHUNK))
            if not case_ids:
                return
            for case_id in case_ids:
                await self._plant.give_way()
                if case := self._idle_case(case_id):
                    act(case)
            after = case_ids[-1]

    def _idle_case(self, case_id: str) -> Case | None:
        return None if case_id in self._runs else self._plant.store.cases.recover(case_id)

    def _make_ready(self, case: Case) -> None:
        was_parked = case.parked
        lifecycle.apply(self._plant, case, Woken())
        if was_parked and not self._plant.store.cases.counts()["parked"]:
            clear_spent_alerts(self._plant)
        self._offer(case)

    def _redrive(self, case: Case) -> None:
        plant = self._plant
        if not case.awaited_ports:
            return
        clear_alert(plant, "outage", ",".join(case.awaited_ports))
        case.self_redriven = True
        if plant.host.clock.wall_ms() - case.finished_ms < plant.conf.options.redrive_within_ms:
            redrive.requeue(plant, case, "plain", may_go_live=False)
            self._offer(case)
        else:
            plant.store.cases.save(case)

    def _arm(self, due_ms: int) -> None:
        if self._timer is None or due_ms < self._timer_ms:
            if self._timer:
                self._timer.cancel()
            delay_s = max(0.001, (due_ms - self._plant.host.clock.now_ms()) / 1000)
            self._timer_ms = due_ms
            self._timer = asyncio.get_running_loop().call_later(delay_s, lambda: self._start(self._wake_due()))

    async def _wake_due(self) -> None:
        self._timer = None
        store = self._plant.store
        while timers := list(islice(store.queue.timers(), CHUNK)):
            for due_ms, case_id in timers:
                await self._plant.give_way()
                if due_ms > self._plant.host.clock.now_ms():
                    return self._arm(due_ms)
                case = self._idle_case(case_id)
                if case and case.due_ms == due_ms:
                    self._make_ready(case)
                else:
                    store.queue.drop_timer(due_ms, case_id)
            await store.synced()
        return None
