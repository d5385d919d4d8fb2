"""The case runner: leases a plant's cases from its queue, and runs each as a task.

It is the one actor that writes the plant's cases. `Endings` records how a run ends, `Waker` puts waiting cases back in
the queue, and `Operations` answers callers and operators.
"""

import asyncio
import logging
from contextlib import suppress

from thespian.actors import ActorAddress

from .base import PlantActor
from .commands import Ask
from .engine import intake
from .engine.port_client import PortClient
from .engine.run import Run, Services
from .envelopes import Exited, Reconfigured, Recovered, Settled
from .model import waits
from .model.cases import Case
from .model.outcomes import Error
from .model.store import Damaged, StoreDown
from .plant import Accepted
from .scheduler.endings import Endings, RunResult, set_aside
from .scheduler.execution import execute
from .scheduler.operations import Operations
from .scheduler.queue_front import ReadyCases
from .scheduler.schedules import Schedules
from .scheduler.waiting_callers import WaitingCallers
from .scheduler.waker import Waker

log = logging.getLogger("recloser")

LEASES_PER_TURN = 32
"""A plant whose cases end at once, as behind an open breaker, would otherwise fill each turn of the worker's loop."""
BACKLOG_WEIGHT = 8
"""A case that has waited on disk counts as this many, since there may be very many more, and none is in a hurry."""
KEPT_CASES = 512
"""So many new cases stay in memory until they are leased. The first few keep their parsed input, if that is small."""
KEPT_INPUTS = 64
KEPT_INPUT_BYTES = 16 << 10


class CaseRunner(PlantActor):
    """The queue is on disk, and only its front is in memory. A case is run only once its place there is durable.

    A lease is not stored: a running case stays in the queue, so a runner that starts after a crash finds it there.
    """

    def _starting(self) -> None:
        plant = self._plant
        plant.pinned = set()
        plant.paused = bool(plant.store.table("plant").get("paused"))
        self._runs: dict[str, Run] = {}
        plant.runs = self._runs
        self._accepted: dict[str, Accepted] = {}
        plant.accepted = self._accepted
        self._leased = 0
        self._ready = ReadyCases(plant.store.queue)
        self._time_limit: asyncio.TimerHandle | None = None
        self._waker = Waker(plant, self._runs, self._offer, self._background)
        ports = PortClient(self._tell, plant.host.clock)
        self._services = Services(
            ports, self._runs, self._submit, self._offer, self._waker.wake, self._waker.wake_case, self._cancel
        )
        self._callers = WaitingCallers(plant)
        self._endings = Endings(plant, self._services, self._waker, self._callers)
        self._operations = Operations(plant, self._services, self._endings, self._callers, self._pump, self._background)
        self._schedules = Schedules(plant, self._services)
        plant.store.when_synced(self._catch_up)

    def _catch_up(self, durable: bool) -> None:
        """The queue's indexes show only what is committed, and the last runner may have left writes that were not."""
        if durable and self._actor_alive:
            self._ready = ReadyCases(self._plant.store.queue)
            self._waker.look()
            self._pump()

    def _receive_envelope(self, message: object, sender: ActorAddress) -> None:
        if type(message) is Settled:
            if port := self._services.ports.received(message):
                self._waker.port_worked(port)
        elif type(message) is Ask:
            self._operations.take(message)
        elif type(message) is Recovered:
            self._waker.wake(waits.topic("port", message.port))
            self._waker.wake(waits.topic("outage", message.port))
        elif type(message) is Exited:
            self._services.ports.exited(message.name)
        elif type(message) is Reconfigured:
            self._waker.reconfigured()
            self._schedules.reconfigured()
            self._watch_time()
            self._pump()

    def _exiting(self) -> None:
        super()._exiting()
        if hasattr(self, "_schedules"):
            for run in self._runs.values():
                run.interrupt("exit")
            self._runs.clear()
            self._accepted.clear()
            self._callers.close()
            self._waker.close()
            self._schedules.close()

    def _submit(self, route: str, item: intake.Item, headers: dict[str, str], parent: Case | None) -> intake.Receipt:
        receipt = intake.accept(self._plant, route, item, headers, parent)
        case = receipt.case
        if receipt.start:
            if case.rank and len(self._accepted) < KEPT_CASES:
                keeps_input = len(self._accepted) < KEPT_INPUTS and case.size <= KEPT_INPUT_BYTES
                self._accepted[case.id] = Accepted(case, receipt.start if keeps_input else None)
            self._offer(case)
        return receipt

    def _cancel(self, case: Case) -> None:
        self._endings.cancel(case)

    def _offer(self, case: Case) -> None:
        """Runs a case that was just saved with a place in the queue, once that is durable."""
        place = case.rank, case.id

        def queued(durable: bool) -> None:
            if durable:
                self._ready.push(place)
                self._pump_soon()

        if case.rank:
            self._plant.store.when_synced(queued)

    def _pump_soon(self) -> None:
        """Once all that a commit has queued is in order, so that the highest priority goes first."""
        if not self._leased:
            self._loop.call_soon(self._next_turn)
        self._leased = LEASES_PER_TURN

    def _pump(self) -> None:
        while not self._ready.is_empty and self._may_lease() and (place := self._ready.pop()):
            rank, case_id = place
            if case_id in self._runs:
                continue
            accepted = self._accepted.pop(case_id, None)
            case = accepted.case if accepted else self._plant.store.cases.recover(case_id)
            if case and case.rank == rank:
                self._lease(case, accepted)

    def _may_lease(self) -> bool:
        plant = self._plant
        if self._leased >= LEASES_PER_TURN or len(self._runs) >= plant.conf.options.max_concurrent_cases:
            return False
        return self._actor_alive and not (plant.paused or plant.conf.held or plant.host.draining or plant.store.down)

    def _lease(self, case: Case, accepted: Accepted | None) -> None:
        if not self._leased:
            self._loop.call_soon(self._next_turn)
        self._leased += 1 if accepted else BACKLOG_WEIGHT
        run = self._runs[case.id] = Run(self._plant, case, self._services, is_new=accepted is not None)
        run.start = accepted.start if accepted else None
        run.task = self._loop.create_task(self._drive(run))
        if self._time_limit is None:
            self._watch_time()

    def _next_turn(self) -> None:
        self._leased = 0
        with suppress(StoreDown):  # the supervisor restarts this runner from disk
            self._pump()

    def _watch_time(self) -> None:
        """One timer, for whichever running case has least time left."""
        if self._time_limit:
            self._time_limit.cancel()
        self._time_limit = None
        if not self._actor_alive or not self._runs:
            return
        soonest_ms = 1000
        for run in self._runs.values():
            if run.has_time_limit:
                left_ms = run.time_left_ms()
                if left_ms <= 0 and not run.case.rewind:
                    run.interrupt("timeout")
                soonest_ms = min(max(left_ms, 10), soonest_ms)
        self._time_limit = self._loop.call_later(soonest_ms / 1000, self._watch_time)

    async def _drive(self, run: Run) -> None:
        try:
            run.started = True
            try:
                result = None if run.interruption else await self._run(run)
            except asyncio.CancelledError:
                if not run.interruption:
                    raise
                result = None
            if run.interruption != "exit":
                del self._runs[run.case.id]
                self._endings.conclude(run, result)
                self._pump()
        except StoreDown:
            pass  # the supervisor restarts this runner from disk
        except Exception as error:
            self._crash(error)

    async def _run(self, run: Run) -> RunResult:
        case, plant = run.case, self._plant
        try:
            if case.strikes or plant.host.crash_marker:
                return await self._run_with_strike(run)
            return await execute(run)
        except StoreDown:
            raise
        except Damaged as error:
            return set_aside(plant, case, Error("damaged_record", str(error)))
        except Exception as error:
            about = {"plant_id": plant.id, "case_id": case.id, "correlation_id": case.correlation_id}
            log.exception("a case raised", extra=about)
            return set_aside(plant, case, Error("internal_error", plant.conf.scrubber.text(repr(error))[:500]))

    async def _run_with_strike(self, run: Run) -> RunResult:
        """Commits a strike against the case first, which stays if it kills the worker."""
        case = run.case
        plant = self._plant
        poison = plant.host.poison
        if poison.is_poison(case):
            return set_aside(plant, case, Error("poison", "its worker died again and again while running it"))
        async with poison.turn(case):
            run.began_ms = run.clock.now_ms()
            poison.lease(case)
            plant.store.cases.save(case)
            await plant.store.synced()
            return await execute(run)
