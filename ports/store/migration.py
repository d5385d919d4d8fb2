"""Turns a store of format 1 into one of format 2. It reads the old files and writes new ones, and changes none."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import lmdb

from recloser.actors.engine.effect_ledger import EffectRow
from recloser.actors.host.crash_points import reach
from recloser.actors.model import entries, waits
from recloser.actors.model.cases import FINAL, Case, Ending, born_ms
from recloser.actors.model.entries import Intent, StepRequest
from recloser.actors.model.store import Damaged
from recloser.actors.model.values import Json
from recloser.actors.model.waits import Wait

from . import case_records, keys
from .cases import filing, index_entries
from .checksums import DAMAGED, with_checksum
from .file_check import check_file
from .journal import packed_entry
from .lmdb_file import Record
from .packing import pack, unpack

RECORDS_PER_COMMIT = 5000
_UNREADABLE = Damaged, TypeError, ValueError, LookupError, AttributeError
_OLD_CASE = b"c"

_CASE_FIELDS = (
    "id route route_version settings_version correlation_id trace_id label tier priority size created_ms finished_ms "
    "state run serial ticket rank due_ms waits_on waiting parked ran_ms strikes has_effect unsettled shadowed outage "
    "self_redriven conflicts outcome decision reason summary degraded error body"
)
_SAME_IN_BOTH = (
    "route_version settings_version correlation_id trace_id label tier priority size created_ms finished_ms run serial "
    "ticket rank ran_ms strikes has_effect shadowed self_redriven conflicts"
)
_SET_ASIDE = "poison", "damaged_record", "internal_error"


def migrate_file(old: Path, new: Path) -> None:
    """`new` is synced when this returns. Raises `Damaged` if `old` cannot be read at all."""
    check_file(old)
    map_bytes = 4 * old.stat().st_size + (64 << 20)
    with (
        lmdb.open(str(old), subdir=False, readonly=True, lock=False, readahead=True) as source,
        lmdb.open(str(new), subdir=False, lock=False, sync=False, mode=0o600, map_size=map_bytes) as target,
        source.begin() as reading,
    ):
        records = (
            record for key, value in reading.cursor() for record in _Converter(reading, bytes(key)).new(bytes(value))
        )
        while chunk := list(islice(records, RECORDS_PER_COMMIT)):
            with target.begin(write=True) as writing:
                for key, value in chunk:
                    writing.put(key, with_checksum(key, value))
            reach("migration.while_copying")
        _note_intake_keys(reading, target)
        target.sync(True)


def _note_intake_keys(reading: Any, target: lmdb.Environment) -> None:
    """A case now names its row in the intake ledger, so that pruning can note there how it ended."""
    rows = ((key, value) for key, value in reading.cursor() if key.partition(b"\0")[2][:1] == keys.TABLES["intake"])
    while chunk := list(islice(rows, RECORDS_PER_COMMIT)):
        with target.begin(write=True) as writing:
            for key, value in chunk:
                plant, _, rest = key.partition(b"\0")
                try:
                    case_id = unpack(value)[0]
                    record = plant + b"\0" + keys.CASE + case_id.encode() + keys.RECORD
                    stored: Any = writing.get(record)
                    case = case_records.unpacked(case_id, stored[4:])
                except _UNREADABLE:
                    continue
                case.intake_key = rest[1:]
                writing.put(record, with_checksum(record, case_records.packed(case)))


class _Converter:
    """For one key of the old file."""

    def __init__(self, reading: Any, key: bytes) -> None:
        self._reading = reading
        plant, _, rest = key.partition(b"\0")
        self._plant = plant + b"\0"
        self._tag = rest[:1] if plant else b""
        self._rest = rest[1:]
        self._key = self._plant + keys.CASE + self._rest if self._tag == _OLD_CASE else key
        """In the new file."""

    def new(self, value: bytes) -> Sequence[Record]:
        """A value that could not be read before stays damaged."""
        try:
            return list(self._converted(value))
        except _UNREADABLE:
            return [(self._key, DAMAGED)]

    def _converted(self, value: bytes) -> Iterator[Record]:
        tag, rest = self._tag, self._rest
        part = rest[keys.ID_LENGTH : keys.ID_LENGTH + 1]
        if tag == _OLD_CASE and part == keys.RECORD:
            yield self._key, case_records.packed(_case(_old_case(value)))
        elif tag == _OLD_CASE and part in (keys.JOURNAL, keys.ARCHIVE):
            yield from self._entry(value, is_archived=part == keys.ARCHIVE)
        elif tag == keys.STATE and not rest.startswith(b"parked\0"):
            case = self._indexed_case(value)
            yield from index_entries(self._plant, filing(case), case)
        elif tag == keys.TABLES["effects"]:
            yield self._key, pack(_effect_row(*unpack(value)))
        elif tag == keys.TABLES["intake"]:
            row = unpack(value)
            is_pruned = self._old(row[0], keys.RECORD) is None
            yield self._key, pack([*row, ["terminal", None, None, False]]) if is_pruned else value
        elif tag != keys.WAITING:  # that index is written afresh with each case's others
            yield self._key, value

    def _old(self, case_id: str, part: bytes) -> bytes | None:
        value: bytes | None = self._reading.get(self._plant + _OLD_CASE + case_id.encode() + part)
        return value

    def _indexed_case(self, note: bytes) -> Case:
        state, _, case_id = self._rest.decode().partition("\0")
        try:
            return _case(_old_case(self._old(case_id, keys.RECORD) or b""))
        except _UNREADABLE:  # the note in the index is then all that is known
            old = dict.fromkeys(_CASE_FIELDS.split()) | {"id": case_id, "state": state, "waiting": "", "route": ""}
            old |= {"created_ms": born_ms(case_id), "size": 0, "rank": 0, "outage": [], "waits_on": [], "unsettled": []}
            if known := unpack(note):
                old["route"], old["size"], old["serial"], old["ticket"], filed = known
                _, old["rank"], old["parked"], old["due_ms"], old["waits_on"], old["outage"] = filed
            return _case(old | {"unsettled": ["?"] * (state == "terminalizing")})

    def _entry(self, value: bytes, *, is_archived: bool) -> Iterator[Record]:
        order, wall_ms, kind, data = unpack(value)
        if kind in ("bookmark", "deadline") and (is_archived or kind == "bookmark"):
            return  # a bookmark only saves time, and without it a resume checks every side effect's bytes
        case_id = self._rest[: keys.ID_LENGTH].decode()
        step = self._rest[keys.ID_LENGTH + 1 :].decode(errors="replace").removesuffix("!")
        intent = None if is_archived else self._old(case_id, keys.JOURNAL + step.encode() + b"!")
        request = _request_digest(_intent(unpack(intent)[3])) if intent else b""
        if kind == "deadline" and data[0] != self._record_of(case_id)["run"]:
            return
        new = _entry_data(kind, data, wall_ms)
        if kind == "effect_result" and not intent and not is_archived:
            new = new._replace(source="ledger")
        if kind == "state_put" and self._was_shadowed(case_id, order):
            new = new._replace(shadow=True)
        yield self._key, packed_entry(order, wall_ms, request, new)

    def _record_of(self, case_id: str) -> dict[str, Json]:
        try:
            return _old_case(self._old(case_id, keys.RECORD) or b"")
        except _UNREADABLE:
            return {"run": 1, "shadowed": False, "has_effect": False}

    def _was_shadowed(self, case_id: str, order: int) -> bool:
        """A write was not marked. In a shadowed case it went to the copy, unless a real side effect came after it."""
        record = self._record_of(case_id)
        if not (record["shadowed"] and record["has_effect"]):
            return bool(record["shadowed"])
        prefix = self._plant + _OLD_CASE + case_id.encode() + keys.JOURNAL
        with self._reading.cursor() as cursor:
            for key, value in cursor if cursor.set_range(prefix) else ():
                if not key.startswith(prefix):
                    break
                if key.endswith(b"!") and unpack(value)[0] > order:
                    return False
        return True


def _old_case(value: bytes) -> dict[str, Json]:
    return dict(zip(_CASE_FIELDS.split(), unpack(value), strict=True))


def _case(old: dict[str, Json]) -> Case:
    case = Case(old["id"], old["route"], **{name: old[name] for name in _SAME_IN_BOTH.split() if old[name] is not None})
    case.unsettled = tuple(old["unsettled"])
    case.waits = tuple(_wait(old, subject) for subject in old["waits_on"])
    if old["state"] in FINAL:
        case.phase = "final"
        case.ending = Ending(old["state"], **{name: old[name] for name in Ending._fields[1:9]})
    elif case.rank:
        case.phase = "ready"
    elif case.waits:
        case.phase = "parked" if old["parked"] else "waiting"
    else:
        case.phase = "in_line"
    return case


def _wait(old: dict[str, Json], subject: str) -> Wait:
    why = old["waiting"]
    due_ms = old["due_ms"] or 0
    if subject == "plant_paused":
        return waits.for_resume(due_ms)
    if subject in _SET_ASIDE:
        return waits.for_operator("set aside", why, subject)
    if old["parked"] or not due_ms:
        return waits.for_operator(subject, why)._replace(due_ms=due_ms)
    return waits.for_port(subject, why, due_ms)


def _intent(data: Json) -> Intent:
    port, key, payload, params, is_shared = data
    return Intent(port, key, payload, params, key if is_shared else "")


def _request_digest(intent: Intent) -> bytes:
    if intent.ledger_key:
        return StepRequest(intent.port, intent.ledger_key).digest
    return StepRequest(intent.port, "", lambda: intent.payload, intent.params).digest


def _effect_row(seal: bytes, success: Json) -> EffectRow:
    """A forced cancel used to be noted as a success with no attempt. Nobody knew that."""
    if success and not success["attempt"]:
        return EffectRow(seal, reached=True, abandoned=True)
    return EffectRow(seal, success=success and entries.EffectResult(**success), reached=True)


def _entry_data(kind: str, data: Json, wall_ms: int) -> Any:
    match kind:
        case "call":
            return entries.CallResult(**data)
        case "effect_result":
            return entries.EffectResult(**data)
        case "shadow":
            return entries.EffectResult(attempt=0, began_ms=wall_ms, source="shadow", **data)
        case "effect":
            return _intent(data)
        case "retries" | "effect_retries":
            kept = {name: value for name, value in data.items() if name != "delay_ms"}
            kept["failures"] = [entries.Reply(**failure) for failure in data["failures"]]
            return entries.TYPES[kind](**kept, tries=data["attempts"], reached=bool(data["attempts"]))
        case "state_put" | "cache_invalidate":
            return entries.TYPES[kind]()
        case "state_get" | "enqueue" | "pick" | "cache_peek" | "ended":
            return entries.TYPES[kind](data[0])
        case "deadline":
            return entries.Deadline(data[1])
        case "ending":
            return entries.RunEnded(**data)
    return entries.TYPES[kind](data)
