"""The runner's desk: what callers and operators ask of a plant. Nothing is answered before it is durable."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from recloser.actors import intake, queries
from recloser.actors.breaker import PAUSED
from recloser.actors.cases import FINAL, Case
from recloser.actors.envelopes import Ask, Refusal, damaged, restarting, store_down
from recloser.actors.faults import reach
from recloser.actors.plant import Plant
from recloser.actors.redrive import can_redrive, redrive
from recloser.actors.store import Damaged, StoreDown
from recloser.actors.values import Json

if TYPE_CHECKING:
    from recloser.actors.runner import CaseRunner


class _Watch:
    """An answer that waits for some cases to end."""

    def __init__(self, ask: Ask, cases: list[Case], render: Callable[[dict[str, Case]], Json]) -> None:
        self.ask, self.render = ask, render
        self.cases = {case.id: case for case in cases}
        self.open = {case.id for case in cases if case.state not in FINAL}
        self.unfinished_status = 200
        self.timer: asyncio.TimerHandle | None = None


class Desk:
    def __init__(self, plant: Plant, runner: "CaseRunner") -> None:
        self._plant, self._runner = plant, runner
        self._watches: dict[str, list[_Watch]] = {}

    def take(self, ask: Ask) -> None:
        try:
            if query := queries.QUERIES.get(ask.operation):
                self._answer(ask, 200, query(self._plant, **ask.arguments))
            else:
                getattr(self, f"_do_{ask.operation}")(ask, **ask.arguments)
        except Refusal as refusal:
            ask.refuse(refusal)
        except StoreDown:
            ask.refuse(store_down())
        except Damaged as error:
            ask.refuse(damaged(error))
        except Exception:
            ask.refuse(Refusal(500, "internal_error", "the plant's runner crashed; see the log"))
            raise

    def finished(self, case: Case) -> None:
        for watch in self._watches.pop(case.id, ()):
            watch.cases[case.id] = case
            watch.open.remove(case.id)
            if not watch.open:
                self._forget(watch)
                watch.ask.reply(200, watch.render(watch.cases))

    def close(self) -> None:
        for watch in self._all_watches():
            self._forget(watch)
            watch.ask.refuse(store_down() if self._plant.store.down else restarting())

    def _all_watches(self) -> set[_Watch]:
        return {watch for watches in self._watches.values() for watch in watches}

    def _answer(self, ask: Ask, status: int, value: Json) -> None:
        def answer(durable: bool) -> None:
            if ask.operation == "submit":
                reach("intake.after_commit")
            ask.reply(status, value) if durable else ask.refuse(store_down())

        self._plant.store.when_synced(answer)

    def _watch(self, watch: _Watch, wait_s: float, unfinished: int) -> None:
        if not watch.open or not wait_s:
            status = 200 if wait_s else unfinished
            return self._answer(watch.ask, status, watch.render(watch.cases))
        for case_id in watch.open:
            self._watches.setdefault(case_id, []).append(watch)
        watch.timer = asyncio.get_running_loop().call_later(wait_s, self._give_up, watch)
        watch.unfinished_status = unfinished
        return None

    def _give_up(self, watch: _Watch) -> None:
        self._forget(watch)
        cases = {case_id: queries.find(self._plant, case_id) for case_id in watch.open}
        self._answer(watch.ask, watch.unfinished_status, watch.render(watch.cases | cases))

    def _forget(self, watch: _Watch) -> None:
        if watch.timer:
            watch.timer.cancel()
        for case_id in watch.open:
            self._watches[case_id].remove(watch)
            if not self._watches[case_id]:
                del self._watches[case_id]

    def _do_submit(
        self, ask: Ask, route: str, items: Json, headers: dict[str, str], wait_s: float, batch: bool
    ) -> None:
        if batch:
            self._submit_batch(ask, route, items, headers, wait_s)
            return
        case, duplicate, conflict, start = intake.accept(self._plant, route, intake.Item(*items[0]), headers)
        reach("intake.before_commit")
        self._watch(_Watch(ask, [case], partial(self._receipt, case.id, duplicate, conflict)), wait_s, 202)
        if start:
            self._runner.admit(case, start)
        elif not duplicate:
            self._runner.offer(case)

    def _submit_batch(self, ask: Ask, route: str, items: Json, headers: dict[str, str], wait_s: float) -> None:
        """None of it starts at once, since a later item may have a higher priority."""
        cases: list[Case] = []
        new: list[Case] = []
        results: list[Callable[[dict[str, Case]], Json] | Refusal] = []
        for item in items:
            try:
                case, duplicate, conflict, start = intake.accept(self._plant, route, intake.Item(*item), headers)
            except (Refusal, Damaged) as error:
                results.append(error if isinstance(error, Refusal) else damaged(error))
                continue
            cases.append(case)
            results.append(partial(self._receipt, case.id, duplicate, conflict))
            if start:
                new.append(case)
            elif not duplicate:
                self._runner.offer(case)
        self._runner.offer_new(new)
        reach("intake.before_commit")

        def render(latest: dict[str, Case]) -> Json:
            return [{"error": one.problem} if isinstance(one, Refusal) else one(latest) for one in results]

        self._watch(_Watch(ask, cases, render), wait_s, 202)

    def _receipt(self, case_id: str, duplicate: bool, conflict: bool, cases: dict[str, Case]) -> Json:
        shown = queries.shown(self._plant, cases[case_id])
        shown["duplicate"], shown["conflict"] = duplicate, conflict
        return shown

    def _do_await_cases(self, ask: Ask, case_ids: list[str], wait_s: float, batch: bool) -> None:
        def render(cases: dict[str, Case]) -> Json:
            shown = [queries.shown(self._plant, cases[case_id]) for case_id in case_ids]
            return shown if batch else shown[0]

        self._watch(_Watch(ask, [queries.find(self._plant, case_id) for case_id in case_ids], render), wait_s, 200)

    def _do_cancel(self, ask: Ask, case_id: str, force: bool = False) -> None:
        self._plant.store.cases.recover(case_id)
        case = queries.find(self._plant, case_id)
        before = queries.shown(self._plant, case)["state"]
        if case.state in FINAL:
            raise Refusal(409, "already_final", f"the case is {case.state}")
        if case.unsettled and not force:
            raise Refusal(
                409, "terminalizing", "its side effect may have been received; force the cancel to count it as sent"
            )
        watch = _Watch(ask, [case], lambda cases: queries.shown(self._plant, cases[case_id]) | {"before": before})
        self._watch(watch, 30, 202)
        if run := self._plant.runs.get(case_id):
            run.interrupt("cancel")
        else:
            case.state, case.reason = "cancelled", "cancelled"
            self._runner.finish(case)

    def _do_redrive(self, ask: Ask, case_id: str) -> None:
        def once_durable(durable: bool) -> None:
            self.take(Ask("redrive_now", ask.arguments, ask.reply)) if durable else ask.refuse(store_down())

        self._plant.store.when_synced(once_durable)

    def _do_redrive_now(self, ask: Ask, case_id: str) -> None:
        self._plant.store.cases.recover(case_id)
        case = queries.find(self._plant, case_id)
        before = queries.shown(self._plant, case)["state"]
        if not can_redrive(case) or case_id in self._plant.runs:
            kinds = "failed, timed-out, parked, shadowed or stopped by an outage"
            raise Refusal(409, "not_redrivable", f"the case is {before}; a redrive is for one that is {kinds}")
        redrive(self._plant, case)
        self._runner.offer(case)
        self._answer(ask, 200, queries.shown(self._plant, case) | {"before": before})

    def _do_pause(self, ask: Ask, paused: bool) -> None:
        plant, before = self._plant, self._plant.paused
        plant.store.table("plant").put("paused", paused)
        plant.paused = paused
        if not paused:
            self._runner.waker.wake(PAUSED, parked_too=False)
            self._runner.pump()
        self._answer(ask, 200, queries.summary(plant) | {"before": "paused" if before else "running"})

    def _do_release(self, ask: Ask) -> None:
        """At shutdown: whoever still waits is told where their cases stand."""
        for watch in self._all_watches():
            self._give_up(watch)
        self._answer(ask, 200, None)
