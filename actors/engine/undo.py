"""A saga's stack of steps to undo, and the undoing of them.

The stack is in the journal and not in memory, since a resume skips the branches and the rounds that have ended. Nested
sagas share the outermost one's stack, so that a later failure undoes an inner saga that had completed.
"""

from bisect import bisect_left
from collections.abc import Awaitable, Callable, Iterator, Sequence

from ..model import waits
from ..model.cases import Case
from ..model.entries import UndoFailed, UndoItem, UndoNoted, path_of
from ..model.outcomes import Completed, Error, Exchange, Failed, Outcome, at_index, difference, with_difference
from ..plant import Plant
from ..route import StepTree
from .alerts import raise_alert
from .journal_tree import JournalTree, StepNode
from .outages import outage_waits
from .rewind import Rewinder
from .run import Aborted, Run, Scope

UNDO_FAILED = "undo_failed"

RunUndo = Callable[[StepTree, Exchange, str], Awaitable[Outcome]]


class UndoStack:
    def __init__(self, run: Run, path: str, start: Exchange, step_at: Callable[[str], StepTree]) -> None:
        """`step_at` gives the `undo` that has a path."""
        self._run = run
        self._path = path
        self._start = start
        self._step_at = step_at
        self.size = self._stored_size()

    def _stored_size(self) -> int:
        beyond = 1
        while self._item(beyond - 1):
            beyond *= 2
        return bisect_left(range(beyond), True, key=lambda number: self._item(number) is None)

    def _item(self, number: int) -> UndoItem | None:
        return self._run.journal.recall(UndoItem, f"{self._path}[{number}")

    def push(self, note_path: str, undo_path: str, exchange: Exchange, keys: Sequence[str]) -> None:
        """Once, however often the case is resumed. It works in an aborted case too, whose step did complete."""
        journal = self._run.journal
        if journal.recall(UndoNoted, note_path) is None:
            is_shadowed = self._run.is_shadowed()
            item = UndoItem(undo_path, difference(self._start, exchange), exchange.origin.index, is_shadowed)
            journal.record(f"{self._path}[{self.size}", item._replace(keys=keys))
            journal.record(note_path, UndoNoted(is_shadowed))
            self.size += 1

    def pending(self, saga_path: str, first: int) -> Iterator[tuple[int, UndoItem]]:
        """What that saga has yet to undo, last first."""
        for number in reversed(range(first, self.size)):
            item = self._item(number)
            if item and item.step.startswith(f"{saga_path}.") and not self._is_done(item):
                yield number, item

    def _is_done(self, item: UndoItem) -> bool:
        case = self._run.case
        if item.shadow:
            return bool(item.done) or not case.shadowed
        return item.done == "live" or (item.done == "shadow" and case.shadowed and case.abort != "cancel")

    async def _go_live(self) -> None:
        """A cancelled case is never redriven, so what it did before it met shadow mode must be undone for real now."""
        run = self._run
        while run.plant.conf.options.mode == "shadow":
            why = "it is cancelled, and what it sent earlier cannot be undone while the plant is in shadow mode"
            raise_alert(run.plant, "parked", "shadow", f"a case is parked: {why}", run.case.id, redrivable=False)
            await Scope(run, unwinding=True).wait(waits.for_operator(waits.CONF, why))
        run.case.shadowed = False
        run.plant.store.cases.save(run.case)

    async def undo_all(self, saga_path: str, first: int, run_undo: RunUndo) -> None:
        """Returns only once they are all done."""
        run = self._run
        run.undoing += 1
        try:
            for number, item in self.pending(saga_path, first):
                if run.case.abort == "cancel" and not item.shadow and run.is_shadowed():
                    await self._go_live()
                for key in () if run.is_shadowed() else item.keys:
                    run.plant.store.table("undone").put(key, True)
                exchange = at_index(with_difference(self._start, item.exchange), item.case_index)
                await self._undo(item.step, exchange, run_undo)
                done = item._replace(done="shadow" if run.case.shadowed else "live")
                run.journal.record(f"{self._path}[{number}", done)
                await run.plant.give_way()
        finally:
            run.undoing -= 1

    async def _undo(self, path: str, exchange: Exchange, run_undo: RunUndo) -> None:
        """It waits out an outage, and parks at any other failure. A redrive then tries it again."""
        run = self._run
        scope = Scope(run, unwinding=True)
        step = self._step_at(path)
        while True:
            failed = run.journal.recall(UndoFailed, path)
            if failed and failed.resolved:
                return
            if failed and failed.run == run.case.run:
                raise_alert(
                    run.plant, "parked", UNDO_FAILED, f"a case is parked: {failed.why}", run.case.id, redrivable=True
                )
                await scope.wait(waits.for_operator(path, failed.why, UNDO_FAILED))
                continue
            if failed:
                await self._rewinder().for_undo(await self._read(step, path))
            try:
                outcome = await run_undo(step, exchange, path)
            except Aborted:  # a forced cancel gave its side effect up, with an alert
                return
            if isinstance(outcome, Completed):
                return
            error = outcome.error if isinstance(outcome, Failed) else Error("stopped", outcome.reason)
            await self._after_failure(scope, step, path, error)

    async def _after_failure(self, scope: Scope, step: StepTree, path: str, error: Error) -> None:
        run = self._run
        node = await self._read(step, path)
        if on := outage_waits(run, node.facts):
            await self._rewinder().for_outage(node)
            await scope.wait(min(on, key=lambda wait: wait.due_ms))
        else:
            port = f" at port {error.port}" if error.port else ""
            why = f"the `undo` at step {path} failed{port}: {error.code}: {error.message}".rstrip(": ")
            run.journal.record(path, UndoFailed(run.case.run, why))

    async def _read(self, step: StepTree, path: str) -> StepNode:
        await self._run.plant.store.synced()
        return await JournalTree(self._run.plant, self._run.case).read(step, path)

    def _rewinder(self) -> Rewinder:
        plant, case = self._run.plant, self._run.case
        return Rewinder(plant, case, JournalTree(plant, case))


def failed_undos(case: Case) -> tuple[str, ...]:
    return tuple(wait.subject for wait in case.waits if wait.reason == UNDO_FAILED)


def resolve(plant: Plant, case: Case, path: str) -> None:
    """An operator has dealt with a failed `undo`, so the saga goes on to the next."""
    plant.store.journal.write(case.id, path_of(UndoFailed, path), UndoFailed(case.run, "", resolved=True), b"")
