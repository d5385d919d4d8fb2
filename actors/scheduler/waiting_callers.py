"""Answers to callers. None is given before it is durable, and some wait for cases to end."""

from collections.abc import Callable

from ..commands import Ask, ReplyKind, Submit
from ..host.crash_points import reach
from ..host.deadlines import Deadlines
from ..model.cases import Case
from ..model.errors import Refusal
from ..model.refusals import restarting, store_down
from ..model.values import Json
from ..plant import Plant
from ..views import queries

Render = Callable[[dict[str, Case]], Json]


class _Watch:
    def __init__(self, ask: Ask, cases: list[Case], render: Render, if_unfinished: ReplyKind) -> None:
        self.ask = ask
        self.render = render
        self.cases: dict[str, Case] = {}
        self.open: set[str] = set()
        for case in cases:
            self.cases[case.id] = case
            if not case.is_final:
                self.open.add(case.id)
        self.if_unfinished = if_unfinished


class WaitingCallers:
    def __init__(self, plant: Plant) -> None:
        self._plant = plant
        self._by_case: dict[str, list[_Watch]] = {}
        self._deadlines: Deadlines[_Watch] = Deadlines(lambda watch, _: self._give_up(watch))

    def answer(self, ask: Ask, value: Json, kind: ReplyKind = "done") -> None:
        def answer(durable: bool) -> None:
            if type(ask.command) is Submit:
                reach("intake.after_commit")
            if durable:
                ask.reply(kind, value)
            else:
                ask.refuse(store_down())

        self._plant.store.when_synced(answer)

    def watch(self, ask: Ask, cases: list[Case], render: Render, wait_s: float, if_unfinished: ReplyKind) -> None:
        """Answers once all the cases are final, or `wait_s` have passed."""
        watch = _Watch(ask, cases, render, if_unfinished)
        if not watch.open or not wait_s:
            self.answer(ask, render(watch.cases), "done" if wait_s else if_unfinished)
            return
        for case_id in watch.open:
            self._by_case.setdefault(case_id, []).append(watch)
        self._deadlines.start(watch, wait_s)

    def finished(self, case: Case) -> None:
        for watch in self._by_case.pop(case.id, ()):
            watch.cases[case.id] = case
            watch.open.remove(case.id)
            if not watch.open:
                self._forget(watch)
                watch.ask.reply("done", watch.render(watch.cases))

    def release(self) -> None:
        """At shutdown: whoever still waits is told where their cases stand."""
        for watch in self._all():
            self._give_up(watch)

    def close(self) -> None:
        self._deadlines.close()
        for watch in self._all():
            self._forget(watch)
            watch.ask.refuse(store_down() if self._plant.store.down else restarting())

    def _all(self) -> set[_Watch]:
        return {watch for callers in self._by_case.values() for watch in callers}

    def _give_up(self, watch: _Watch) -> None:
        self._forget(watch)
        try:
            cases = {case_id: queries.find(self._plant, case_id) for case_id in watch.open}
        except Refusal as refusal:
            watch.ask.refuse(refusal)
        else:
            self.answer(watch.ask, watch.render(watch.cases | cases), watch.if_unfinished)

    def _forget(self, watch: _Watch) -> None:
        self._deadlines.cancel(watch)
        for case_id in watch.open:
            self._by_case[case_id].remove(watch)
            if not self._by_case[case_id]:
                del self._by_case[case_id]
