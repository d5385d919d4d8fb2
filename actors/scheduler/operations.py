"""What callers and operators ask of a plant's runner."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from typing import Any

from ..commands import Ask, AwaitCases, Cancel, Pause, PlantQuery, Redrive, ReleaseCallers, Resolve, Signal, Submit
from ..compiler.stored_routes import route_of
from ..engine import intake, lifecycle, redrive, signals, undo, unsettled_effects
from ..engine.alerts import clear_spent_alerts
from ..engine.run import Services
from ..host.crash_points import reach
from ..model import waits
from ..model.case_rules import Woken
from ..model.cases import Case
from ..model.errors import Refusal
from ..model.refusals import damaged, restarting, store_down
from ..model.store import Damaged, StoreDown
from ..model.values import Json
from ..plant import Plant
from ..settings.conf_errors import ConfError
from ..views import queries
from .endings import Endings
from .execution import with_outlook
from .waiting_callers import Render, WaitingCallers

CANCEL_WAIT_S = 10
RESOLVE_WAIT_S = 20
"""How long a resolve waits for an attempt that is on the wire."""
EVERY_STEP = "all"
_LOOK_AGAIN_S = 0.005
_LISTED_STEPS = 10


class Operations:
    def __init__(
        self,
        plant: Plant,
        services: Services,
        endings: Endings,
        callers: WaitingCallers,
        pump: Callable[[], None],
        spawn: Callable[[Coroutine[Any, Any, None]], None],
    ) -> None:
        self._plant = plant
        self._services = services
        self._endings = endings
        self._callers = callers
        self._pump = pump
        self._spawn = spawn

    def take(self, ask: Ask) -> None:
        try:
            match command := ask.command:
                case Submit():
                    self._submit(ask, command)
                case AwaitCases():
                    self._await_cases(ask, command)
                case Signal():
                    self._signal(ask, command)
                case Cancel(case_id, force, skip_undo):
                    self._cancel(ask, case_id, force, skip_undo)
                case Redrive():
                    self._redrive(ask, command)
                case Resolve(case_id, verdict, step):
                    self._later(ask, self._resolve(ask, case_id, verdict, step))
                case Pause(paused):
                    self._pause(ask, paused)
                case ReleaseCallers():
                    self._callers.release()
                    self._callers.answer(ask, None)
                case PlantQuery():
                    self._callers.answer(ask, queries.answer(self._plant, command))
                case _:
                    raise TypeError(command)
        except Exception as error:
            _refuse(ask, error)

    def _later(self, ask: Ask, work: Coroutine[Any, Any, None]) -> None:
        async def refusing() -> None:
            try:
                await work
            except (Exception, asyncio.CancelledError) as error:
                _refuse(ask, error)

        self._spawn(refusing())

    def _submit(self, ask: Ask, submit: Submit) -> None:
        if not submit.batch:
            case, receipt = self._accept(submit, submit.items[0])
            reach("intake.before_commit")
            self._callers.watch(ask, [case], receipt, submit.wait_s, "pending")
            return
        cases: list[Case] = []
        results: list[Render | Refusal] = []
        for item in submit.items:
            try:
                case, receipt = self._accept(submit, item)
            except (Refusal, Damaged) as error:
                results.append(error if isinstance(error, Refusal) else damaged(error))
            else:
                cases.append(case)
                results.append(receipt)
        reach("intake.before_commit")

        def render(latest: dict[str, Case]) -> Json:
            return [{"error": one.problem} if isinstance(one, Refusal) else one(latest) for one in results]

        self._callers.watch(ask, cases, render, submit.wait_s, "pending")

    def _accept(self, submit: Submit, item: Sequence[Json]) -> tuple[Case, Render]:
        receipt = self._services.submit(submit.route, intake.Item(*item), submit.headers, None)
        return receipt.case, partial(self._receipt, receipt.case.id, receipt.duplicate, receipt.conflict)

    def _receipt(self, case_id: str, duplicate: bool, conflict: bool, cases: dict[str, Case]) -> Json:
        return {**queries.case_row(self._plant, cases[case_id]), "duplicate": duplicate, "conflict": conflict}

    def _await_cases(self, ask: Ask, wanted: AwaitCases) -> None:
        def render(cases: dict[str, Case]) -> Json:
            rows = [queries.case_row(self._plant, cases[case_id]) for case_id in wanted.case_ids]
            return rows if wanted.batch else rows[0]

        cases = [queries.find(self._plant, case_id) for case_id in wanted.case_ids]
        self._callers.watch(ask, cases, render, wanted.wait_s, "done")

    def _signal(self, ask: Ask, signal: Signal) -> None:
        plant = self._plant
        case = (
            self._to_change(signal.case_id)
            if signal.case_id
            else queries.find_by_key(plant, signal.route, signal.intake_key)
        )
        is_new = signals.deliver(plant, self._services, case, signal.name, signal.data, signal.key)
        self._callers.answer(ask, {"case_id": case.id, "signal": signal.name, "duplicate": not is_new}, "pending")

    def _to_change(self, case_id: str) -> Case:
        self._plant.store.cases.recover(case_id)
        return queries.find(self._plant, case_id)

    def _cancel(self, ask: Ask, case_id: str, force: bool, skip_undo: bool) -> None:
        plant = self._plant
        case = self._to_change(case_id)
        before = queries.case_row(plant, case)["state"]
        if case.is_final:
            raise Refusal("conflict", "already_final", f"the case is {case.state}")
        unsettled = unsettled_effects.unsettled(plant, case)
        if unsettled and not force:
            why = "its side effect may have been received; resolve that, or force the cancel to give it up"
            raise Refusal("conflict", "terminalizing", why)
        if undo.failed_undos(case) and not (force or skip_undo):
            why = "an `undo` has failed; redrive or resolve the case, or force the cancel to leave the rest not undone"
            raise Refusal("conflict", "undoing", why)
        if self._endings.cannot_unwind(case) and not (force or skip_undo):
            why = "its plant has left the conf, so no `undo` or `finally` can run; put that back, or force the cancel"
            raise Refusal("conflict", "undoing", why)
        if skip_undo:
            self._endings.cancel_at_once(case)
        elif force or case.parked or not case.abort:  # or else it is unwinding already
            self._endings.cancel(case)

        def render(cases: dict[str, Case]) -> Json:
            return {**queries.case_row(plant, cases[case_id]), "before": before}

        self._callers.watch(ask, [case], render, 1 if plant.paused else CANCEL_WAIT_S, "pending")

    def _redrive(self, ask: Ask, order: Redrive) -> None:
        plant = self._plant
        case = self._to_change(order.case_id)
        before = queries.case_row(plant, case)["state"]
        if refusal := redrive.refusal(case, force=order.force, rest=order.rest):
            raise refusal
        if case.ending and not case.ending.outlook and (case.ending.error or case.ending.outage):
            self._later(ask, self._find_outlook_and_redrive(ask, case, order))
            return
        redrive.requeue(plant, case, "forced" if order.force and case.is_final else "plain")
        self._services.offer(case)
        self._callers.answer(ask, {**queries.case_row(plant, case), "before": before})

    async def _find_outlook_and_redrive(self, ask: Ask, case: Case, order: Redrive) -> None:
        """For a case that ended without its journal having been read through."""
        plant = self._plant
        assert case.ending
        try:
            ending = await with_outlook(plant, case, route_of(plant, case), case.ending)
        except ConfError as error:
            raise Refusal("conflict", "not_redrivable", f"the case's route cannot be loaded: {error}") from None
        latest = self._to_change(case.id)
        if latest.run == case.run and latest.filed:
            latest.ending = ending
            plant.store.cases.save(latest)
        self._redrive(ask, order)

    async def _resolve(self, ask: Ask, case_id: str, verdict: unsettled_effects.Verdict, step: str | None) -> None:
        plant = self._plant
        case = self._to_change(case_id)
        if failed := undo.failed_undos(case):
            self._resolve_undos(ask, case, _chosen(failed, step))
            return
        give_up_ms = plant.host.clock.now_ms() + RESOLVE_WAIT_S * 1000
        paths = _chosen(unsettled_effects.unsettled(plant, case), step)
        while (run := self._services.runs.get(case_id)) and (run.interruption or run.sending.intersection(paths)):
            if plant.host.clock.now_ms() > give_up_ms:
                raise Refusal("conflict", "being_sent", "an attempt is on the wire; resolve it once that has ended")
            await asyncio.sleep(_LOOK_AGAIN_S)
        case = self._to_change(case_id)
        before = case.waiting or queries.case_row(plant, case)["state"]
        if not set(paths).issubset(unsettled_effects.unsettled(plant, case)):
            raise Refusal("conflict", "not_resolvable", "the side effect has settled meanwhile; look at the case again")
        for path in paths:
            unsettled_effects.resolve(plant, self._services, case, path, verdict)
        if run:
            run.journal.expect_other_writers()
            run.wake(None)
        if case.waits:
            lifecycle.apply(plant, case, Woken())
            self._services.offer(case)
        else:
            plant.store.cases.save(case)
        clear_spent_alerts(plant)
        self._callers.answer(ask, {**queries.case_row(plant, case), "before": before, "steps": paths})

    def _resolve_undos(self, ask: Ask, case: Case, paths: list[str]) -> None:
        plant = self._plant
        before = case.waiting
        for path in paths:
            undo.resolve(plant, case, path)
        self._services.wake_case(case, waits.topic("operator", paths[0]))
        self._callers.answer(ask, {**queries.case_row(plant, case), "before": before, "steps": paths})

    def _pause(self, ask: Ask, paused: bool) -> None:
        plant, before = self._plant, self._plant.paused
        plant.store.table("plant").put("paused", paused)
        plant.paused = paused
        if not paused:
            self._services.wake(waits.topic("pause"))
            self._pump()
        self._callers.answer(ask, {**queries.summary(plant), "before": "paused" if before else "running"})


def _chosen(unsettled: tuple[str, ...], step: str | None) -> list[str]:
    if not unsettled:
        raise Refusal("conflict", "not_resolvable", "the case has no side effect that is parked or waiting")
    if step == EVERY_STEP or (step is None and len(unsettled) == 1):
        return list(unsettled)
    if step in unsettled:
        return [step]
    listed = ", ".join(unsettled[:_LISTED_STEPS]) + ", ..." * (len(unsettled) > _LISTED_STEPS)
    raise Refusal(
        "conflict", "which_step", f"its unsettled side effects are at the steps {listed}; name one, or `{EVERY_STEP}`"
    )


def _refuse(ask: Ask, error: BaseException) -> None:
    """Whatever goes wrong, the caller is answered. What the runner does not expect is raised again."""
    if isinstance(error, Refusal):
        ask.refuse(error)
    elif isinstance(error, StoreDown):
        ask.refuse(store_down())
    elif isinstance(error, Damaged):
        ask.refuse(damaged(error))
    elif isinstance(error, asyncio.CancelledError):
        ask.refuse(restarting())
        raise error
    else:
        ask.refuse(Refusal("internal", "internal_error", "the plant's runner crashed; see the log"))
        raise error
