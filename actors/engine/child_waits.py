"""`enqueue` with `wait`. The child lists who waits for it, and as it ends it writes its outcome in their journals.

So the outcome cannot be lost, even if the child is pruned before its parent next runs.
"""

from contextlib import suppress
from itertools import islice

from ..model import waits
from ..model.cases import Case
from ..model.entries import ChildCutShort, ChildEnded, ChildRedriven, Enqueued, path_of
from ..model.outcomes import Error, Exchange, Failed, Outcome, flattened, restored
from ..model.store import Damaged
from ..model.values import Json
from ..plant import Plant
from . import lifecycle, redrive, unsettled_effects
from .run import Expired, Run, Scope, Services

MAX_DEPTH = 100
"""How long a chain of cases may be, each waiting for the next."""
MOST_LOOKED_AT = 200
_TOPIC = waits.topic("child")


async def outcome(scope: Scope, path: str, exchange: Exchange, enqueued: Enqueued) -> Outcome:
    """If the parent is cut short, the child is cancelled and still waited for, since it may complete all the same."""
    try:
        ended = await _ending(scope, path, enqueued)
    except Expired:
        child = scope.run.plant.live_case(enqueued.receipt["case_id"])
        if child is None or not _is_own(child, scope.run.case):
            raise
        scope.run.journal.remember(ChildCutShort, path, None, ChildCutShort)
        _cancel(scope.run, child)
        ended = await _ending(Scope(scope.run, unwinding=True), path, enqueued._replace(run=scope.run.case.run))
        if ended.outcome[0] != "completed":
            raise
    if ended.outcome[0] != "completed" and scope.run.journal.recall(ChildCutShort, path) is not None:
        scope.check_time()  # on a resume the ending is in the journal, so nothing above has raised
    if ended.shadow:  # the child has held its work back, so nothing may be done on the strength of it
        scope.run.enter_shadow()
    return restored(ended.outcome, exchange)


def tell_parents(plant: Plant, services: Services, child: Case) -> None:
    """Call it in the commit that makes the child final."""
    for parent_id, path in child.waiters:
        with suppress(Damaged):
            parent = plant.live_case(parent_id)
            if parent and not parent.is_final and not plant.store.journal.read(parent_id, path_of(ChildEnded, path)):
                plant.store.journal.write(parent_id, path_of(ChildEnded, path), _ended(child), b"")
                if run := services.runs.get(parent_id):
                    run.journal.expect_other_writers()
                    run.wake(_TOPIC, path)
                else:
                    services.wake_case(parent, _TOPIC)


async def _ending(scope: Scope, path: str, enqueued: Enqueued) -> ChildEnded:
    run = scope.run
    while not (ended := run.journal.recall(ChildEnded, path)):
        scope.check()
        if ended := _look(run, path, enqueued):
            run.journal.record(path, ended)
            break
        await scope.wait(waits.for_child(enqueued.receipt["case_id"]), path)
    return ended


def _look(run: Run, path: str, enqueued: Enqueued) -> ChildEnded | None:
    """None if the child has yet to end. It then knows of this wait."""
    plant, parent = run.plant, run.case
    child = plant.live_case(enqueued.receipt["case_id"])
    if child is None:
        return _failed("child_pruned", "the child case has been pruned, so its result is not known")
    if child.is_final and enqueued.run < parent.run:
        _redrive_once(run, path, child)
    if not any(waiter[0] == parent.id and waiter[1] == path for waiter in child.waiters):
        if not child.is_final and (failed := _why_it_cannot_end(plant, parent, child)):
            if not enqueued.receipt["duplicate"]:
                _cancel(run, child)
            return failed
        child.waiters = [*child.waiters, [parent.id, path]]
        plant.store.cases.save(child)
    return _ended(child) if child.is_final else None


def _redrive_once(run: Run, path: str, child: Case) -> None:
    """A parent's redrive tries every failure again, and so its child's."""
    ended = _ended(child)
    is_wanted = ended.may_be_redriven or ended.committed or child.shadowed
    if is_wanted and run.journal.recall(ChildRedriven, path) != ChildRedriven(run.case.run):
        run.journal.record(path, ChildRedriven(run.case.run))
        force = run.case.was_forced
        if not redrive.refusal(child, force=force, rest=True, by_parent=True):
            redrive.requeue(run.plant, child, "forced" if force else "plain", may_go_live=not run.is_shadowed())
            run.services.offer(child)


def _why_it_cannot_end(plant: Plant, parent: Case, child: Case) -> ChildEnded | None:
    """A child cannot end if it is one of the cases that the parent holds up, or stands in line behind one."""
    held_up = [(parent, 1)]
    seen = {parent.id}
    for case, depth in islice(held_up, MOST_LOOKED_AT):
        holds_line = case.serial and case.phase != "in_line"
        if case.id == child.id or (holds_line and case.serial == child.serial):
            return _failed(
                "deadlock", f"the child has the key or the `serial_key` of case {case.id}, which waits for it"
            )
        if depth >= MAX_DEPTH:
            return _failed("limit_child_depth", f"at most {MAX_DEPTH} cases may wait for each other in a chain")
        behind = lifecycle.waiting_in_line(plant, case, MOST_LOOKED_AT) if holds_line else []
        for case_id in {*(waiter[0] for waiter in case.waiters), *behind} - seen:
            seen.add(case_id)
            if (other := plant.live_case(case_id)) and not other.is_final:
                held_up.append((other, depth + 1))
    return None


def _is_own(child: Case, parent: Case) -> bool:
    return child.parent == parent.id and all(waiter[0] == parent.id for waiter in child.waiters)


def _cancel(run: Run, child: Case) -> None:
    if child.is_final or child.abort:
        return
    if unsettled_effects.unsettled(run.plant, child):
        child.cancel_pending = True
        run.plant.store.cases.save(child)
    else:
        run.services.cancel(child)


def _ended(child: Case) -> ChildEnded:
    ending = child.ending
    assert ending
    if ending.outcome == "completed":
        return ChildEnded(["completed", ending.degraded, ending.body], shadow=child.shadowed)
    if ending.outcome == "stopped":
        stop: list[Json] = ["stopped", ending.degraded, ending.body, {}, ending.reason, ending.outage]
        return ChildEnded(stop, bool(ending.outage), child.shadowed)
    if not ending.error:
        return _failed(f"child_{ending.reason}", f"the child case {child.id} is {ending.state}")
    may_be_redriven = ending.outlook in ("", "possible", "partly_compensated")
    committed = f"{ending.committed}, in the child case {child.id}" if ending.outlook == "compensated" else ""
    return ChildEnded(["failed", ending.degraded, ending.error], may_be_redriven, child.shadowed, committed)


def _failed(code: str, message: str) -> ChildEnded:
    return ChildEnded(flattened(Failed(Error(code, message))))
