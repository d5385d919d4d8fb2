"""Redrive: the same case again, with its journal kept up to its last committed side effect."""

from recloser.actors import lines
from recloser.actors.alerts import clear_alert, clear_spent_alerts
from recloser.actors.cases import FINAL, Case
from recloser.actors.plant import Plant
from recloser.actors.store import Entry


def can_redrive(case: Case) -> bool:
    if case.state == "terminal":
        return case.shadowed or bool(case.outage)
    return case.parked or (case.state in ("failed_infra", "timed_out") and bool(case.route_version))


def redrive(plant: Plant, case: Case) -> None:
    """Saves the case back into the queue. The journal must be durable, as it is for any case that is not running."""
    journal = plant.store.journal
    last_effect = max((entry.order for entry in journal.entries(case.id) if entry.kind == "effect"), default=0)
    for entry in journal.entries(case.id):
        if not _stands(entry, last_effect):
            journal.archive(case.id, case.run, entry)
    ending = {"state": case.state, "reason": case.reason or case.waiting, "error": case.error}
    journal.archive(case.id, case.run, Entry("=", 2**62, plant.host.clock.wall_ms(), "ending", ending))
    was_final = case.state in FINAL
    case.run += 1
    case.outcome = case.decision = case.reason = case.summary = case.error = case.body = None
    case.finished_ms = case.ran_ms = case.strikes = 0
    if case.outage:
        clear_alert(plant, "outage", ",".join(case.outage))
    case.degraded, case.outage = [], []
    case.shadowed = plant.conf.options.mode == "shadow"
    if was_final:
        lines.join(plant, case)
    else:
        lines.make_ready(plant, case)
    plant.store.cases.save(case)
    clear_spent_alerts(plant)


def _stands(entry: Entry, last_effect: int) -> bool:
    if entry.kind == "effect_retries" or (entry.kind == "effect_result" and entry.data["kind"] == "ok"):
        return True
    return entry.order <= last_effect
