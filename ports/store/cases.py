"""Case records, and the indexes that are written in the same commit: the queue above all."""

from collections.abc import Iterator
from contextlib import suppress

from attrs import evolve

from recloser.actors.model.cases import FINAL, STATES, Case, Ending, Filed, State, born_ms, unreadable
from recloser.actors.model.entries import Intent, path_of
from recloser.actors.model.store import Damaged
from recloser.actors.model.values import Json, decode
from recloser.actors.model.waits import PLANNED, Wait

from . import case_records, keys
from .keys import NOTHING
from .packing import pack, unpack
from .shard import Shard
from .table import LmdbTable


class LmdbCases:
    def __init__(self, shard: Shard, plant: bytes) -> None:
        self._shard = shard
        self._plant = plant
        self._cases = plant + keys.CASE
        self._counts = plant + keys.COUNTS

    def load(self, case_id: str) -> Case | None:
        prefix = self._cases + case_id.encode()
        data = self._shard.get(prefix + keys.RECORD)
        if data is None:
            if self._shard.get(prefix + keys.INPUT) is not None:
                raise Damaged(f"the record of case {case_id} is missing")
            return None
        case = case_records.unpacked(case_id, data)
        case.filed = filing(case)
        return case

    def save_input(self, case_id: str, body: bytes, headers: dict[str, str]) -> None:
        self._shard.put(self._cases + case_id.encode() + keys.INPUT, pack([body, headers]))

    def save(self, case: Case) -> None:
        self._shard.put(self._cases + case.id.encode() + keys.RECORD, case_records.packed(case))
        self._refile(case, filing(case))

    def delete_journal(self, case_id: str, most: int) -> bool:
        """Deletes up to `most` entries. True if none is left."""
        prefix = self._cases + case_id.encode()
        for count, (key, _) in enumerate(self._shard.scan(prefix, keys.JOURNAL)):
            if count == most:
                return False
            self._shard.put(prefix + key, None)
        return True

    def delete(self, case: Case) -> None:
        """Delete its journal first."""
        prefix = self._cases + case.id.encode()
        self._shard.put(prefix + keys.RECORD, None)
        self._shard.put(prefix + keys.INPUT, None)
        self._refile(case, None)

    def recover(self, case_id: str) -> Case | None:
        try:
            return self.load(case_id)
        except Damaged:
            prefix = self._cases + case_id.encode()
            self._shard.put(prefix + keys.SALVAGED, pack(self._shard.unchecked(prefix + keys.RECORD)))
            case = self._stand_in(case_id)
            self.save(case)
            return case

    def _stand_in(self, case_id: str) -> Case:
        """As much of a case as its indexes and its journal tell."""
        name = case_id.encode()
        case = Case(case_id, "", phase="ready", created_ms=born_ms(case_id))
        state = next((state for state in STATES if self._shard.get(self._by_state(state) + name)), None)
        if state is None:
            return unreadable(case_id, "", "its record cannot be read")
        with suppress(Damaged, TypeError, ValueError):
            _from_outline(case, state, self._shard.get(self._by_state(state) + name) or NOTHING)
        if state in FINAL:
            case.ending = (case.ending or Ending(state))._replace(reason="damaged_record")
            case.phase = "final"
            case.finished_ms = case.created_ms
        case.filed = evolve(filing(case), state=state)
        case.self_redriven = True
        case.unsettled = self._unsettled(name) if state == "terminalizing" else ()
        return case

    def _unsettled(self, name: bytes) -> tuple[str, ...]:
        journal = self._cases + name + keys.JOURNAL
        suffix = path_of(Intent, "").encode()
        paths = (path.removesuffix(suffix) for path, _ in self._shard.scan(journal) if path.endswith(suffix))
        return tuple(path.decode() for path in paths if not self._shard.get(journal + path))

    def input(self, case_id: str) -> tuple[Json, dict[str, str]]:
        match unpack(self._shard.get(self._cases + case_id.encode() + keys.INPUT) or NOTHING):
            case [bytes(body), dict(headers)]:
                with suppress(ValueError):
                    return decode(body), headers
        raise Damaged(f"the input of case {case_id} is missing or has the wrong shape")

    def ids(self, state: str | None, before: str | None) -> Iterator[str]:
        start = (before or "").encode()
        if state:
            for key, _ in self._shard.scan(self._by_state(state), start, backwards=True):
                yield key.decode(errors="replace")
            return
        while found := next(self._shard.scan(self._cases, start, backwards=True), None):
            start = found[0][: keys.ID_LENGTH]
            yield start.decode(errors="replace")

    def oldest(self, state: str) -> Iterator[str]:
        return (key.decode(errors="replace") for key, _ in self._shard.scan(self._by_state(state)))

    def exists(self, case_id: str) -> bool:
        return self._shard.get(self._cases + case_id.encode() + keys.RECORD) is not None

    def mailbox(self, case_id: str) -> LmdbTable:
        return LmdbTable(self._shard, self._cases + case_id.encode() + keys.MAILBOX)

    def counts(self) -> dict[str, int]:
        return self._shard.counters(self._counts)

    def _by_state(self, state: str) -> bytes:
        return self._plant + keys.state_tag(state)

    def _refile(self, case: Case, new: Filed | None) -> None:
        old = case.filed
        case.filed = new
        if old == new:
            return
        put = self._shard.put
        counts = self._shard.counters(self._counts, changing=True)
        name = case.id.encode()
        if old:
            count(counts, old, case.size, -1)
            put(self._plant + keys.state_tag(old.state) + name, None)
        if new:
            count(counts, new, case.size, 1)
            put(self._plant + keys.state_tag(new.state) + name, _state_value(new, case))
        before = old.indexes if old else []
        after = new.indexes if new else []
        if before != after:
            for index in before:
                if index not in after:
                    put(self._plant + index + name, None)
            for index in after:
                if index not in before:
                    put(self._plant + index + name, NOTHING)


def filing(case: Case) -> Filed:
    """An index is named by the part of its key between the plant and the case's id."""
    indexes = [keys.READY + case.rank.to_bytes(8)] if case.rank else []
    is_parked = False
    if case.waits:
        is_parked = case.parked
        if is_parked:
            indexes.append(keys.state_tag("parked"))
        if due_ms := case.due_ms:
            indexes.append(keys.TIMER + due_ms.to_bytes(8))
        indexes += (keys.WAITING + keys.short(wait.topic) for wait in case.waits if wait.kind not in PLANNED)
    elif case.ending and case.ending.outage:
        indexes += (keys.OUTAGE + keys.short(port) for port in case.awaited_ports)
    return Filed(case.state, is_parked, case.met_outage, indexes)


def index_keys(plant: bytes, filed: Filed, case_id: str) -> list[bytes]:
    return [plant + index + case_id.encode() for index in (keys.state_tag(filed.state), *filed.indexes)]


def index_entries(plant: bytes, filed: Filed, case: Case) -> Iterator[tuple[bytes, bytes]]:
    by_state, *others = index_keys(plant, filed, case.id)
    yield by_state, _state_value(filed, case)
    for key in others:
        yield key, NOTHING


def _state_value(filed: Filed, case: Case) -> bytes:
    return _outline(case) if filed.indexes or case.phase != "final" else NOTHING


def _outline(case: Case) -> bytes:
    """Enough to take the case out of its indexes and its line, should its record be damaged."""
    outage = case.ending.outage if case.ending else []
    waits = [*case.waits]
    return pack(
        [case.route, case.size, case.serial, case.ticket, case.phase, case.rank, waits, case.met_outage, outage]
    )


def _from_outline(case: Case, state: State, data: bytes) -> None:
    values = unpack(data)
    case.route, case.size, case.serial, case.ticket, case.phase, case.rank, waits, case.met_outage, outage = values
    case.waits = tuple(Wait(*wait) for wait in waits)
    case.ending = Ending(state, outage=outage) if outage else None


def count(counts: dict[str, int], filed: Filed, size: int, step: int) -> None:
    counts[filed.state] = counts.get(filed.state, 0) + step
    if filed.state not in FINAL:
        counts["open"] = counts.get("open", 0) + step
        counts["open_bytes"] = counts.get("open_bytes", 0) + step * size
    if filed.parked:
        counts["parked"] = counts.get("parked", 0) + step
    if filed.met_outage:
        counts["in_outage"] = counts.get("in_outage", 0) + step


class LmdbQueue:
    def __init__(self, shard: Shard, plant: bytes) -> None:
        self._shard = shard
        self._plant = plant

    def ready(self, start: tuple[int, str]) -> Iterator[tuple[int, str]]:
        return self._numbered(keys.READY, start[0].to_bytes(8) + start[1].encode())

    def timers(self) -> Iterator[tuple[int, str]]:
        return self._numbered(keys.TIMER, b"")

    def drop_timer(self, due_ms: int, case_id: str) -> None:
        self._shard.put(self._plant + keys.TIMER + due_ms.to_bytes(8) + case_id.encode(), None)

    def waiting_on(self, topic: str, after: str) -> Iterator[str]:
        return self._named(keys.WAITING, topic, after)

    def stopped_by(self, port: str, after: str) -> Iterator[str]:
        return self._named(keys.OUTAGE, port, after)

    def _numbered(self, tag: bytes, start: bytes) -> Iterator[tuple[int, str]]:
        found = self._shard.scan(self._plant + tag, start)
        return ((int.from_bytes(key[:8]), key[8:].decode()) for key, _ in found if key[8:].isascii())

    def _named(self, tag: bytes, name: str, after: str) -> Iterator[str]:
        found = self._shard.scan(self._plant + tag + keys.short(name), after.encode() + b"\0")
        return (key.decode() for key, _ in found if key.isascii())
