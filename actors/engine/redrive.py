"""Redrive: the same case again, with all that it has committed, and without what is loose in its journal."""

from ..model.case_rules import Redriven
from ..model.cases import Case, Rewind
from ..model.entries import RunEnded, path_of
from ..model.errors import Refusal
from ..plant import Plant
from . import lifecycle
from .alerts import clear_alert, clear_spent_alerts

_WHY_FUTILE = {
    "damaged_record": "its journal is damaged; resolve its side effect if you can, or force a cancel",
    "port_gone": "its port has left the conf; put it back and reload, or cancel the case",
    "plant_gone": "its plant has left the conf; put its file back and reload, or cancel the case",
}


def refusal(case: Case, *, force: bool = False, rest: bool = False, by_parent: bool = False) -> Refusal | None:
    """Why the case cannot be redriven, if it cannot."""
    if not _is_of_a_kind_to_redrive(case):
        kinds = "failed, timed-out, parked, shadowed or stopped by an outage"
        return Refusal("conflict", "not_redrivable", f"the case is {case.state}; a redrive is for one that is {kinds}")
    if not case.route_version:
        return _futile("its record was damaged")
    if case.shadow_parent:
        return Refusal(
            "conflict", "not_redrivable", f"a case in shadow mode queued it; redrive that one: {case.parent}"
        )
    if case.ending is None:
        return _futile(_WHY_FUTILE[case.reason]) if case.reason in _WHY_FUTILE else None
    if case.ending.outlook == "undone":
        return Refusal("conflict", "not_redrivable", "its saga has been undone; submit a new case to try again")
    if case.waiters and case.ending.error and not (force or by_parent):
        why = f"case {case.waiters[0][0]} waited for it, and may have acted on its failure; redrive that one"
        return Refusal("conflict", "awaited", f"{why}, which redrives this one too, or force it")
    if case.ending.outlook == "futile":
        return _futile("the failure follows from its input, or from what it has already committed")
    why = f"because of the failure, a catch, failover or `finally` has committed {case.ending.committed}"
    if case.ending.outlook == "partly_compensated" and not (force or rest):
        ways = "redrive the `rest` to try only the other branches that failed, or force it to try them all"
        return Refusal("conflict", "compensated", f"{why}; {ways}")
    if case.ending.outlook == "compensated" and not force:
        return Refusal("conflict", "compensated", f"{why}; force the redrive to try the failed step again anyway")
    return None


def is_recommended(case: Case) -> bool:
    return refusal(case) is None


def requeue(plant: Plant, case: Case, rewind: Rewind, *, may_go_live: bool = True) -> None:
    """The case's next run rewinds its journal before anything else."""
    ending, journal = case.ending, plant.store.journal
    ended = RunEnded(case.state, case.reason or case.waiting, ending and ending.error)
    journal.write(case.id, path_of(RunEnded, ""), ended, b"")
    journal.archive(case.id, case.run, path_of(RunEnded, ""))
    if ending and ending.outage:
        clear_alert(plant, "outage", ",".join(ending.outage))
    stays_shadowed = case.shadowed and (case.shadow_parent or not may_go_live)
    lifecycle.apply(plant, case, Redriven(rewind, stays_shadowed or plant.conf.options.mode == "shadow"))
    if case.phase == "new":
        lifecycle.join_line(plant, case)
    clear_spent_alerts(plant)


def _is_of_a_kind_to_redrive(case: Case) -> bool:
    if case.ending and case.state == "terminal":
        return case.shadowed or bool(case.ending.outage)
    return case.parked or case.state in ("failed_infra", "timed_out")


def _futile(why: str) -> Refusal:
    return Refusal("conflict", "not_redrivable", f"a redrive could change nothing: {why}")
