"""Records how a run ends: its case waits, goes back to the queue, or is final."""

import logging

from ..compiler.stored_routes import route_of
from ..engine import child_waits, lifecycle, redrive, undo, unsettled_effects
from ..engine.alerts import clear_retry_alerts, clear_spent_alerts, raise_alert
from ..engine.run import Run, Services
from ..engine.undo import UNDO_FAILED
from ..host.crash_points import reach
from ..model import case_rules, latency, waits
from ..model.case_rules import AbortBegun, Finished, Parked, Suspended
from ..model.cases import CANCELLED, Abort, Case, Ending, failure
from ..model.outcomes import Error
from ..model.store import Damaged
from ..plant import Plant
from ..settings.conf_errors import ConfError
from .execution import aborted
from .waiting_callers import WaitingCallers
from .waker import Waker

log = logging.getLogger("recloser")

RunResult = Finished | Suspended | Parked


class Endings:
    def __init__(self, plant: Plant, services: Services, waker: Waker, callers: WaitingCallers) -> None:
        self._plant = plant
        self._services = services
        self._waker = waker
        self._callers = callers

    def conclude(self, run: Run, result: RunResult | None) -> None:
        """`result` is None if the run was interrupted."""
        case = run.case
        case.ran_ms += run.clock.now_ms() - run.began_ms
        if case.strikes:
            self._plant.host.poison.clear_strikes(case)
        if run.interruption == "cancel":
            self.abort(case, "cancel", has_started=not run.skips_unwinding)
        elif isinstance(result, Finished):
            self.finish(case, result.ending)
        elif result or run.interruption == "suspend":
            self._suspend(case, result or case_rules.suspension(run.suspended_on))
        elif run.interruption == "timeout":
            self.abort(case, "timeout", has_started=True)
        else:
            self._plant.store.cases.save(case)

    def cancel(self, case: Case) -> None:
        if run := self._services.runs.get(case.id):
            run.interrupt("cancel")
            case.cancel_pending = bool(case.waiters)  # its parent asks only once, so a crash must not lose this
            self._plant.store.cases.save(case)
            return
        has_journal = next(self._plant.store.journal.paths(case.id), None) is not None
        self.abort(case, "cancel", has_started=case.phase != "in_line" and (bool(case.waits) or has_journal))

    def cancel_at_once(self, case: Case) -> None:
        if run := self._services.runs.get(case.id):
            run.skips_unwinding = True
            run.interrupt("cancel")
        else:
            self.abort(case, "cancel", has_started=False)

    def cannot_unwind(self, case: Case) -> bool:
        """Whether the case may have an `undo` or a `finally` to run, in a plant that runs nothing."""
        plant = self._plant
        return plant.conf.gone and next(plant.store.journal.paths(case.id), None) is not None and self._unwinds(case)

    def abort(self, case: Case, why: Abort, *, has_started: bool) -> None:
        """For a case that is not running. If it may have steps to unwind, it first goes through the queue."""
        plant = self._plant
        was_parked = case.parked
        if case.unsettled:
            unsettled_effects.abandon_all(plant, self._services, case)
        if case.abort or undo.failed_undos(case):  # a second cancel, of a case that is stuck as it unwinds
            self._give_up(case)
            self.finish(case, CANCELLED)
        elif has_started and self.cannot_unwind(case):
            self._give_up(case)
            self.finish(case, aborted(case, why))
        elif has_started and not plant.conf.gone and self._unwinds(case):
            lifecycle.apply(plant, case, AbortBegun(why))
            self._services.offer(case)
        else:
            self.finish(case, aborted(case, why))
        if was_parked or why == "cancel":
            clear_spent_alerts(plant)

    def _give_up(self, case: Case) -> None:
        message = f"a case of route {case.route} was cancelled before its `undo` and `finally` steps had all ended"
        raise_alert(self._plant, "undo_abandoned", case.route, message, case.id)

    def finish(self, case: Case, ending: Ending) -> None:
        """Tells those who wait once it is durable."""
        plant = self._plant
        plant.accepted.pop(case.id, None)
        had_alert = case.parked or case.met_outage
        lifecycle.apply(plant, case, Finished(ending))
        if case.waiters:
            child_waits.tell_parents(plant, self._services, case)
        if had_alert:
            clear_spent_alerts(plant)
        if following := lifecycle.leave_line(plant, case):
            self._services.offer(following)
        if ending.error or ending.outage:
            self._alert(case, ending)
        reach("finish.before_commit")
        plant.store.when_synced(lambda durable: self._finished(case) if durable else None)

    def _suspend(self, case: Case, event: Suspended | Parked) -> None:
        if case.abort and not case.unsettled and any(wait.reason not in (None, UNDO_FAILED) for wait in event.waits):
            self.finish(case, aborted(case, case.abort))  # its `finally` cannot be run
            clear_spent_alerts(self._plant)
            return
        lifecycle.apply(self._plant, case, event)
        if case.parked and case.unsettled:
            clear_retry_alerts(self._plant)
        reach("suspend.before_commit")
        self._plant.store.when_synced(lambda durable: self._waker.suspended(case) if durable else None)

    def _unwinds(self, case: Case) -> bool:
        try:
            return route_of(self._plant, case).unwinds
        except (ConfError, Damaged):
            return False

    def _alert(self, case: Case, ending: Ending) -> None:
        plant = self._plant
        redrivable = redrive.is_recommended(case)
        if ending.outage:
            message = f"a case of route {case.route} stopped ({ending.reason}) as {', '.join(ending.outage)} is down"
            raise_alert(plant, "outage", ",".join(ending.outage), message, case.id, redrivable=redrivable)
            return
        port = f" at port {ending.error['port']}" if ending.error["port"] else ""
        message = f"a case of route {case.route} failed{port}: {ending.reason}: {ending.error['message']}".rstrip(": ")
        raise_alert(
            plant, "case_failed", f"{case.route} {ending.reason}"[:100], message, case.id, redrivable=redrivable
        )
        about = {"plant_id": plant.id, "case_id": case.id, "correlation_id": case.correlation_id}
        log.warning("case failed", extra=about | {"code": ending.reason})

    def _finished(self, case: Case) -> None:
        reach("finish.after_commit")
        plant = self._plant
        plant.tally["finished", case.route, case.state] += 1
        took_ms = case.finished_ms - case.created_ms
        plant.tally["case_ms", case.route] += took_ms
        plant.tally["case_took", case.route, latency.bucket(took_ms)] += 1
        self._waker.finished(case)
        self._callers.finished(case)
        plant.host.finished(plant, case)


def set_aside(plant: Plant, case: Case, error: Error) -> Finished | Parked:
    """For a case that cannot be run. With an unsettled side effect it may not end, so it parks."""
    if case.unsettled:
        why = f"{error.code}: {error.message}"
        raise_alert(
            plant,
            "parked",
            error.code,
            f"a case is set aside: {why}",
            case.id,
            redrivable=error.code != "damaged_record",
        )
        return Parked([waits.for_operator("set aside", why, error.code)])
    if case.abort == "cancel":
        return Finished(CANCELLED)
    return Finished(failure(error)._replace(outlook="futile" if error.code == "damaged_record" else "possible"))
