"""An alert about cases stands for as long as the plant has any case of that sort."""

from recloser.actors.alerts import clear_alert
from recloser.actors.plant import Plant

_COUNTED_BY = {
    "parked": ("parked",),
    "effect_waiting": ("terminalizing",),
    "case_failed": ("failed_infra", "timed_out"),
}


def clear_spent_alerts(plant: Plant) -> None:
    """Call it when a case has been unparked, redriven, cancelled or pruned."""
    counts = plant.store.cases.counts()
    spent = {kind for kind, states in _COUNTED_BY.items() if not any(counts.get(state) for state in states)}
    if any(wait.parked for run in plant.runs.values() for wait in (*run.waits, *run.suspended_on)):
        spent.discard("parked")
    for alert in plant.store.table("alerts").values() if spent else ():
        if alert["kind"] in spent and alert["active"]:
            clear_alert(plant, alert["kind"], alert["subject"])
