"""What can be read from a plant. A stopped node's data folder answers these too."""

import heapq
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice, repeat, takewhile
from operator import itemgetter

from attrs import asdict

from ..commands import (
    GetBodies,
    GetFullId,
    GetJournal,
    GetRecording,
    GetSummary,
    ListAlerts,
    ListBreakers,
    ListCases,
    PlantQuery,
    ReadApplication,
)
from ..engine import intake, undo, unsettled_effects
from ..engine.redrive import is_recommended
from ..model.cases import Case, moment, unreadable
from ..model.entries import Entry, Intent, Reply, Retries, StateSeen
from ..model.errors import Refusal
from ..model.id_forms import short_id
from ..model.store import Damaged
from ..model.values import Json
from ..plant import Plant
from . import application_queries, bodies, case_ids, step_names, timeline
from .breakers import breaker_row
from .rows import BreakerRow, CaseDetail, CaseJournal, CasePage, CaseRow, EntryRow, ListedCase, PlantRow, WaitRow, view

SCAN_LIMIT = 1000
"""A filtered list looks at this many cases a page, so that it never holds up the worker."""
JOURNAL_LIMIT = 2000
REPLAY_LIMIT = 50_000
SHOWN_CHILDREN = 100
SHOWN_WAITS = 20
SHOWN_MATCHES = 5


def find(plant: Plant, case_id: str) -> Case:
    try:
        case = plant.live_case(case_id)
    except Damaged as error:
        return unreadable(case_id, "", str(error))
    if case is None:
        raise Refusal("not_found", "unknown_case", f"plant {plant.id} has no case {case_id}")
    return case


def full_ids(plant: Plant, text: str) -> list[str]:
    return list(islice(case_ids.named_by(plant.store.cases, text), SHOWN_MATCHES))


def find_by_key(plant: Plant, route: str, key: str) -> Case:
    case = intake.case_with_key(plant, route, key)
    if case is None:
        raise Refusal("not_found", "unknown_case", f"route {route[:80]} has no case with the key {key[:80]!r}")
    return case


def case_row(plant: Plant, case: Case, *, with_body: bool = True) -> CaseRow:
    return view(case, plant.id, running=case.id in plant.runs, with_body=with_body)


def newest_cases(plants: Sequence[Plant], wanted: ListCases) -> CasePage:
    """Newest first. `next` is the cursor of the following page; a page may be short, or empty, and still have one."""
    cursor = wanted.cursor
    first = case_ids.first_at(wanted.since) if wanted.since else ""
    before = min(filter(None, (cursor, wanted.until and case_ids.first_at(wanted.until))), default=None)
    if wanted.key is not None:
        rows = (row for row in _with_key(plants, wanted, wanted.key) if row["case_id"] >= first)
        return _page_of([row for row in rows if not before or row["case_id"] < before], wanted.limit)
    each = [zip(_ids(plant, wanted.state, before), repeat(plant)) for plant in plants]
    newest_first = heapq.merge(*each, key=itemgetter(0), reverse=True)
    page: list[ListedCase] = []
    for looked, (case_id, plant) in enumerate(takewhile(lambda found: found[0] >= first, newest_first)):
        if len(page) == wanted.limit or looked == SCAN_LIMIT:
            return {"cases": page, "next": cursor}
        cursor = case_id
        try:
            case = find(plant, case_id)
        except Refusal:  # an index names it, and its record is lost
            case = unreadable(case_id, "", "its record is missing")
        page += _listed(plant, case, wanted)
    return {"cases": page, "next": None}


def _page_of(rows: list[ListedCase], limit: int) -> CasePage:
    return {"cases": rows[:limit], "next": rows[limit - 1]["case_id"] if len(rows) > limit else None}


def _with_key(plants: Sequence[Plant], wanted: ListCases, key: str) -> list[ListedCase]:
    rows: list[ListedCase] = []
    for plant in plants:
        for route in [wanted.route] if wanted.route else plant.conf.routes or _stored_routes(plant):
            if case := intake.case_with_key(plant, route, key):
                rows += _listed(plant, case, wanted)
    return sorted(rows, key=itemgetter("case_id"), reverse=True)


def _stored_routes(plant: Plant) -> set[str]:
    """For a plant that is read without its conf."""
    return {source["name"] for source in plant.store.table("versions").values() if "documents" in source}


def _listed(plant: Plant, case: Case, wanted: ListCases) -> list[ListedCase]:
    """Its row, if it passes the filters."""
    if not _matches(case, wanted):
        return []
    row = _listed_row(plant, case)
    if wanted.state not in (None, row["state"]) and not (wanted.state == "parked" and case.parked):
        return []
    return [row]


def _listed_row(plant: Plant, case: Case, *, with_body: bool = False) -> ListedCase:
    row = case_row(plant, case, with_body=with_body)
    return {**row, "short_id": short_id(case.id), "redrivable": is_recommended(case)}


def _matches(case: Case, wanted: ListCases) -> bool:
    if wanted.outage and not (case.ending and case.ending.outage):
        return False
    return wanted.reason in (None, case.reason) and wanted.route in (None, case.route)


def _ids(plant: Plant, state: str | None, before: str | None) -> Iterable[str]:
    if state == "running":
        return sorted((case_id for case_id in plant.runs if not before or case_id < before), reverse=True)
    return plant.store.cases.ids(state, before)


def journal(plant: Plant, case_id: str) -> CaseJournal:
    """The case with its input and what each of its runs recorded, in order."""
    case = find(plant, case_id)
    stored = plant.store.journal
    earlier = list(islice(stored.archived(case_id), JOURNAL_LIMIT))
    present = [(case.run, entry) for entry in islice(stored.entries(case_id), JOURNAL_LIMIT)]
    entries = sorted(earlier + present, key=lambda pair: (pair[0], pair[1].order))
    return {
        "case": case_row(plant, case),
        "input": plant.store.cases.input(case_id)[0],
        "entries": [_entry(run, entry) for run, entry in entries],
        "truncated": JOURNAL_LIMIT in (len(earlier), len(present)),
    }


def _entry(run: int, entry: Entry) -> EntryRow:
    data = entry.data._asdict()
    if isinstance(entry.data, Intent):
        data = {"port": entry.data.port, "key": entry.data.key, "payload": entry.data.payload.decode()}
    elif isinstance(entry.data, Retries):
        data["failures"] = [Reply(*failure)._asdict() for failure in entry.data.failures]
    elif isinstance(entry.data, StateSeen):
        data = {}
    return {"run": run, "path": entry.path, "at": moment(entry.wall_ms), "kind": entry.kind, "data": data}


def case_detail(plant: Plant, case_id: str) -> CaseDetail:
    """The case with its timeline, and why it is where it is."""
    case = find(plant, case_id)
    try:
        events, truncated = timeline.of(plant, case, JOURNAL_LIMIT)
    except Damaged:
        events = []
        truncated = True
    outline = step_names.outline_of(plant, case)
    child_ids = list(dict.fromkeys(event.child for event in events if event.child))
    return {
        **_listed_row(plant, case, with_body=True),
        "why": timeline.why(plant, case),
        "waits": _waits(plant, case),
        "parent": next(iter(_relatives(plant, [case.parent] if case.parent else [])), None),
        "children": _relatives(plant, child_ids[:SHOWN_CHILDREN]),
        "child_count": len(child_ids),
        "timeline": [event.row(case, step_names.names(outline, event.path)) for event in events],
        "unsettled": undo.failed_undos(case) or unsettled_effects.unsettled(plant, case),
        "truncated": truncated,
    }


def _relatives(plant: Plant, ids: list[str]) -> list[ListedCase]:
    """Those that have been pruned are left out."""
    rows = []
    for case_id in ids:
        with suppress(Refusal):
            rows.append(_listed_row(plant, find(plant, case_id)))
    return rows


def _waits(plant: Plant, case: Case) -> list[WaitRow]:
    run = plant.runs.get(case.id)
    to_wall_ms = plant.host.clock.wall_ms() - plant.host.clock.now_ms()
    return [
        WaitRow(
            kind=wait.kind, subject=wait.subject, why=wait.why, due_at=moment(wait.due_ms and wait.due_ms + to_wall_ms)
        )
        for wait in islice(run.waits.values() if run else case.waits, SHOWN_WAITS)
    ]


def recording(plant: Plant, case_id: str) -> Json:
    """All that a replay needs."""
    case = find(plant, case_id)
    versions = plant.store.table("versions")
    entries = list(islice(plant.store.journal.entries(case_id), REPLAY_LIMIT + 1))
    if len(entries) > REPLAY_LIMIT:
        raise Refusal("conflict", "journal_too_long", f"a replay takes a journal of at most {REPLAY_LIMIT:,} entries")
    body, headers = plant.store.cases.input(case_id)
    return {
        "case": case_row(plant, case),
        "input": body,
        "headers": headers,
        "route": versions.get(case.route_version),
        "settings": versions.get(case.settings_version),
        "limits": asdict(plant.conf.limits),
        "entries": [_recorded(entry) for entry in sorted(entries, key=lambda entry: entry.order)],
    }


def _recorded(entry: Entry) -> Json:
    """A side effect's bytes are left out: a replay builds them again."""
    is_answer = not isinstance(entry.data, Intent | StateSeen)
    data = list(entry.data) if is_answer else []
    return {"path": entry.path, "kind": entry.kind, "request": entry.request.hex(), "data": data}


def breakers(plant: Plant) -> list[BreakerRow]:
    return [breaker_row(plant, spec) for spec in plant.conf.ports.values()]


def alerts(plant: Plant) -> Json:
    return list(plant.store.table("alerts").values())


def summary(plant: Plant) -> PlantRow:
    counts = dict(plant.store.cases.counts())
    for case in (run.case for run in plant.runs.values()):
        if case.filed and case.state == "queued":
            counts[case.filed.state] -= 1
            counts["running"] = counts.get("running", 0) + 1
    return {
        "plant_id": plant.id,
        "mode": plant.conf.options.mode,
        "paused": plant.paused,
        "in_conf": not plant.conf.gone,
        "store_down": plant.store.down,
        "counts": counts,
    }


def tally(plant: Plant) -> Json:
    return [[*labels, count] for labels, count in plant.tally.items()]


def answer(plant: Plant, query: PlantQuery) -> Json:
    match query:
        case ListCases():
            return newest_cases([plant], query)
        case GetJournal(case_id):
            return journal(plant, case_id)
        case GetFullId(text):
            return case_ids.only(text, full_ids(plant, text))
        case GetBodies(case_id):
            return bodies.of(plant, find(plant, case_id))
        case GetRecording(case_id):
            return recording(plant, case_id)
        case ListBreakers():
            return breakers(plant)
        case ListAlerts():
            return alerts(plant)
        case GetSummary():
            return summary(plant)
        case ReadApplication(path, values):
            return application_queries.read(plant, path, values)
    raise TypeError(query)
