"""Where a case stands: in the queue, or in line behind the cases that share its serial key."""

from recloser.actors.cases import AGEING_MS, FINAL, Case
from recloser.actors.plant import Plant


def make_ready(plant: Plant, case: Case) -> None:
    """Gives the case a place in the queue. A case that has waited keeps its age."""
    case.rank = max(1, min(case.created_ms, plant.host.clock.wall_ms()) - case.priority * AGEING_MS)
    case.state = "terminalizing" if case.unsettled else "queued"
    case.due_ms, case.waits_on, case.waiting, case.parked = 0, [], "", False


def join(plant: Plant, case: Case) -> None:
    """Queues a case that is new or redriven. The caller saves it."""
    make_ready(plant, case)
    if not case.serial:
        return
    lines = plant.store.table("lines")
    head, case.ticket = lines.get(case.serial) or (0, 0)
    lines.put(case.serial, [head, case.ticket + 1])
    if case.ticket != head:
        lines.put(_place(case.serial, case.ticket), case.id)
        case.rank, case.waiting = 0, "an earlier case with the same serial key is not finished"


def leave(plant: Plant, case: Case) -> Case | None:
    """Takes a finished case out of its line. Returns the case whose turn that makes it, ready to be saved."""
    lines = plant.store.table("lines")
    if not case.serial or not (line := lines.get(case.serial)):
        return None
    head, tail = line
    if case.ticket != head:
        lines.delete(_place(case.serial, case.ticket))
        return None
    for ticket in range(head + 1, tail):
        if following := _take(plant, _place(case.serial, ticket)):
            lines.put(case.serial, [ticket, tail])
            make_ready(plant, following)
            return following
    lines.delete(case.serial)
    return None


def _take(plant: Plant, place: bytes) -> Case | None:
    lines = plant.store.table("lines")
    case_id = lines.get(place)
    lines.delete(place)
    case = plant.store.cases.recover(case_id) if case_id else None
    return case if case and case.state not in FINAL else None


def _place(serial: bytes, ticket: int) -> bytes:
    return serial + ticket.to_bytes(8)
