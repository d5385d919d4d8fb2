"""The case runner: leases a plant's cases from its queue, runs them, and records how each one ends."""

import asyncio
import itertools
import logging
from contextlib import suppress

from thespian.actors import ActorAddress

from recloser.actors import effects, lines
from recloser.actors.alerts import clear_spent_alerts, raise_alert
from recloser.actors.base import PlantActor
from recloser.actors.breaker import PORT_DOWN
from recloser.actors.calls import Call, Result, crashed, retryable
from recloser.actors.cases import FINAL, Case
from recloser.actors.envelopes import Abandon, Answer, Ask, Attempt, Exited, Reconfigured, Recovered
from recloser.actors.execution import execute, note_failure
from recloser.actors.faults import reach
from recloser.actors.operations import Desk
from recloser.actors.outcomes import Error, Exchange
from recloser.actors.ready import WINDOW, Place, ReadyCases
from recloser.actors.run import Run, Wait
from recloser.actors.schedules import Schedules
from recloser.actors.store import Damaged, StoreDown
from recloser.actors.waker import Waker

log = logging.getLogger("recloser")

LEASES_PER_TURN = 8
"""A plant whose cases end at once, as behind an open breaker, would otherwise fill each turn of the worker's loop."""

_call_ids = itertools.count()


class CaseRunner(PlantActor):
    def _starting(self) -> None:
        plant = self._plant
        plant.pinned = set()
        plant.paused = bool(plant.store.table("plant").get("paused"))
        self._never_run: set[str] = set()
        self._leased = 0
        self._offered = 0
        """How many cases will join `_ready` when their commit ends."""
        self._ready = ReadyCases(plant.store.queue)
        self._calls: dict[int, tuple[str, asyncio.Future[Result]]] = {}
        self._time_limit: asyncio.TimerHandle | None = None
        self.desk = Desk(plant, self)
        self.waker = Waker(plant, self, self._background)
        self._schedules = Schedules(plant, self)
        plant.store.when_synced(self._catch_up)

    def _catch_up(self, durable: bool) -> None:
        """The queue's indexes show only what is committed, and the last runner may have left writes that were not."""
        if durable and self._actor_alive:
            self._ready = ReadyCases(self._plant.store.queue)
            self.waker.look()
            self.pump()

    def _receive_envelope(self, message: object, sender: ActorAddress) -> None:
        if type(message) is Answer:
            if (call := self._calls.pop(message.id, None)) and not call[1].done():
                call[1].set_result(message.result)
                if call[0] in self.waker.outages and message.result.kind == "ok":
                    self.waker.port_answered(call[0])
        elif type(message) is Ask:
            self.desk.take(message)
        elif type(message) is Recovered:
            self.waker.wake(message.port, parked_too=False)
        elif type(message) is Exited:
            for call_id in [call_id for call_id, (port, _) in self._calls.items() if f"breaker/{port}" == message.name]:
                self._receive_envelope(Answer(call_id, crashed("the port's breaker exited")), sender)
        elif type(message) is Reconfigured:
            self.waker.reconfigured()
            self._schedules.reconfigured()
            self._watch_time()
            self.pump()

    def _exiting(self) -> None:
        super()._exiting()
        for run in self._plant.runs.values():
            run.interrupt("exit")
        self._plant.runs.clear()
        if hasattr(self, "_schedules"):
            self.desk.close()
            self.waker.close()
            self._schedules.close()

    # What a running case needs.

    def dial(self, port: str, call: Call) -> "tuple[int, asyncio.Future[Result]]":
        call_id, answer = next(_call_ids), self._loop.create_future()
        if self._tell(f"breaker/{port}", Attempt(call_id, call)):
            self._calls[call_id] = port, answer
            self._plant.host.deliver()
        else:
            answer.set_result(retryable(PORT_DOWN, "the port's breaker is waiting to be restarted", maybe_done=False))
        return call_id, answer

    def hang_up(self, port: str, call_id: int) -> None:
        if self._calls.pop(call_id, None):
            self._tell(f"breaker/{port}", Abandon(call_id))

    def admit(self, case: Case, start: Exchange) -> None:
        """A new case with nothing ahead of it need not wait for its commit: its receipt and its side effects do.

        A serial key says that the route's calls change what later cases see, so such a case waits until it is accepted.
        """
        if not case.serial and self._ready.is_empty and self._may_lease(slots_owed=self._offered):
            self._lease(Run(self._plant, case, self, is_new=True, start=start))
        else:
            self.offer_new([case])

    def offer_new(self, cases: list[Case]) -> None:
        """As `offer`, for cases that were just accepted."""
        self._never_run.update(case.id for case in cases[: WINDOW - len(self._never_run)])
        self.offer(*cases)

    def offer(self, *cases: Case) -> None:
        """Runs cases that were just saved with a place in the queue, once that is durable."""

        def queued(durable: bool) -> None:
            self._offered -= len(places)
            if durable:
                for place in places:
                    self._ready.push(place)
                self.pump()

        if places := [(case.rank, case.id) for case in cases if case.rank]:
            self._offered += len(places)
            self._plant.store.when_synced(queued)

    # Leases.

    def pump(self) -> None:
        while not self._ready.is_empty and self._may_lease() and (place := self._ready.pop()):
            if case := self._leasable(place):
                self._lease(Run(self._plant, case, self, is_new=case.id in self._never_run))
                self._never_run.discard(case.id)

    def _may_lease(self, slots_owed: int = 0) -> bool:
        plant = self._plant
        if self._leased >= LEASES_PER_TURN or len(plant.runs) + slots_owed >= plant.conf.options.max_concurrent_cases:
            return False
        return self._actor_alive and not (plant.paused or plant.host.draining or plant.store.down)

    def _lease(self, run: Run) -> None:
        if not self._leased:
            self._loop.call_soon(self._next_turn)
        self._leased += 1
        self._plant.runs[run.case.id] = run
        run.task = self._loop.create_task(self._drive(run))
        if self._time_limit is None:
            self._watch_time()

    def _next_turn(self) -> None:
        self._leased = 0
        self.pump()

    def _leasable(self, place: Place) -> Case | None:
        rank, case_id = place
        if case_id in self._plant.runs:
            return None
        case = self._plant.store.cases.recover(case_id)
        return case if case and case.rank == rank else None

    def _watch_time(self) -> None:
        """One timer, for whichever running case has least time left. A side effect stops its case's clock."""
        if self._time_limit:
            self._time_limit.cancel()
        self._time_limit, soonest_ms = None, None
        for run in self._plant.runs.values() if self._actor_alive else ():
            if not run.case.has_effect:
                if (left_ms := run.time_left_ms()) <= 0:
                    run.interrupt("timeout")
                soonest_ms = min(max(left_ms, 10), soonest_ms or 1000)
        if soonest_ms:
            self._time_limit = self._loop.call_later(soonest_ms / 1000, self._watch_time)

    async def _drive(self, run: Run) -> None:
        try:
            run.started = True
            try:
                await self._run(run)
            except asyncio.CancelledError:
                if not run.interruption:
                    raise
            if run.interruption != "exit":
                del self._plant.runs[run.case.id]
                self._conclude(run)
                self.pump()
        except StoreDown:
            pass  # the supervisor restarts this runner from disk
        except Exception as error:
            self._crash(error)

    async def _run(self, run: Run) -> None:
        case, plant = run.case, self._plant
        if run.interruption:
            return
        try:
            if case.strikes or plant.host.witness:
                await self._run_carefully(run)
            else:
                await execute(run)
        except StoreDown:
            raise
        except Damaged as error:
            self._set_aside(run, Error("damaged_record", str(error)))
        except Exception as error:
            log.exception("a case raised", extra=self._about(case))
            self._set_aside(run, Error("internal_error", plant.conf.scrubber.text(repr(error))[:500]))

    async def _run_carefully(self, run: Run) -> None:
        case, plant, suspects = run.case, self._plant, self._plant.host.suspects
        if suspects.convicts(case):
            return self._set_aside(run, Error("poison", "its worker died again and again while running it"))
        async with suspects.turn(case):
            run.began_ms = run.clock.now_ms()
            suspects.lease(case)
            plant.store.cases.save(case)
            await plant.store.synced()
            return await execute(run)

    def _set_aside(self, run: Run, error: Error) -> None:
        """A case with an unsettled side effect may not end, so it parks."""
        if run.case.unsettled:
            why = f"{error.code}: {error.message}"
            raise_alert(self._plant, "parked", error.code, f"a case is set aside: {why}", run.case.id)
            run.interruption, run.suspended_on = "suspend", [Wait(error.code, why, 0, parked=True)]
        else:
            run.interruption = ""
            note_failure(run.case, error)

    # Endings.

    def _conclude(self, run: Run) -> None:
        case = run.case
        case.ran_ms += run.clock.now_ms() - run.began_ms
        if case.strikes:
            self._plant.host.suspects.acquit(case)
        if run.interruption == "suspend":
            return self._suspend(case, run.suspended_on)
        if run.interruption == "drain":
            return self._plant.store.cases.save(case)
        if run.interruption == "timeout":
            note_failure(case, Error("case_timeout", f"it ran for {case.ran_ms:,} ms", "timeout"))
            case.state = "timed_out"
        elif run.interruption == "cancel":
            case.state, case.reason = "cancelled", "cancelled"
        return self.finish(case)

    def _suspend(self, case: Case, waits: list[Wait]) -> None:
        case.rank, case.state = 0, "terminalizing" if case.unsettled else "retry_wait"
        case.due_ms = min((wait.due_ms for wait in waits if wait.due_ms), default=0)
        case.waits_on = sorted({wait.port for wait in waits})
        case.parked = all(wait.parked for wait in waits)
        case.waiting = max(waits, key=lambda wait: wait.parked).why
        self._plant.store.cases.save(case)
        reach("suspend.before_commit")
        self._plant.store.when_synced(lambda durable: self.waker.suspended(case) if durable else None)

    def finish(self, case: Case) -> None:
        """Records a case that has reached a final state, and tells those who wait once that is durable."""
        plant = self._plant
        assert case.state in FINAL
        self._never_run.discard(case.id)
        was_waiting = case.parked or case.unsettled
        if case.unsettled:
            with suppress(Damaged):  # which may be why it is cancelled
                effects.count_as_sent(plant, case)
        case.rank, case.due_ms, case.waits_on, case.waiting, case.parked, case.unsettled = 0, 0, [], "", False, []
        case.finished_ms = plant.host.clock.wall_ms()
        plant.store.cases.save(case)
        if was_waiting:
            clear_spent_alerts(plant)
        if following := lines.leave(plant, case):
            plant.store.cases.save(following)
            self.offer(following)
        if case.error or case.outage:
            self._alert(case)
        reach("finish.before_commit")
        plant.store.when_synced(lambda durable: self._finished(case) if durable else None)

    def _alert(self, case: Case) -> None:
        if case.outage:
            message = f"a case of route {case.route} stopped ({case.reason}) as {', '.join(case.outage)} is down"
            raise_alert(self._plant, "outage", ",".join(case.outage), message, case.id)
        else:
            port = f" at port {case.error['port']}" if case.error["port"] else ""
            message = f"a case of route {case.route} failed{port}: {case.reason}: {case.error['message']}"
            raise_alert(self._plant, "case_failed", f"{case.route} {case.reason}"[:100], message, case.id)
            log.warning("case failed", extra=self._about(case) | {"code": case.reason})

    def _finished(self, case: Case) -> None:
        reach("finish.after_commit")
        plant = self._plant
        plant.tally["finished", case.route, case.state] += 1
        plant.tally["case_ms", case.route] += case.finished_ms - case.created_ms
        if case.outage and not case.self_redriven:
            self.waker.outages.update(case.outage)
        self.desk.finished(case)
        plant.host.finished(plant, case)

    def _about(self, case: Case) -> dict[str, str | None]:
        return {"plant_id": self._plant.id, "case_id": case.id, "correlation_id": case.correlation_id}
