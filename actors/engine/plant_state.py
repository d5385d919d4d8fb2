"""The plant's durable state. A write commits with its journal entry, so it happens once.

A case that writes a key which it has read must still find there what it read. Otherwise another write came between,
and this one would silently undo it.

A resume may skip a branch that has ended, so what branches see is also kept in the journal, as a `StateSeen`. Steps do
not always run in their order: after an outage, a failed branch runs again, and then its fallback is replayed. So a
`StateSeen` names its step, and vouches for a write only if that step lies between the read and the write.
"""

from contextlib import suppress

from attrs import Factory, define

from ..model.entries import StateAdded, StateRead, StateSeen, StateWritten, StepRequest
from ..model.exact_numbers import exact_sum, is_number
from ..model.outcomes import StepError
from ..model.values import Json, digest, encode
from .run import Run, Scope


@define
class Reads:
    """The digest of what one branch has seen under each key. A resume builds it again from the journal."""

    outer: "Reads | None"
    seen: dict[bytes, bytes] = Factory(dict)
    segments: list[str] = Factory(list)
    """On the outermost: the path of each fan-out, loop and cache that this run has come to."""

    def chain(self) -> "list[Reads]":
        return [self, *self.outer.chain()] if self.outer else [self]

    def enter(self, segment: str) -> None:
        if not self.outer:
            self.segments.append(segment)

    def step_of(self, path: str) -> str:
        """Branches have no order among themselves, so a step within one counts as its outermost segment."""
        return self.chain()[-1].segments[-1] if self.outer else path


def get(scope: Scope, reads: Reads, path: str, key: bytes) -> Json:
    run = scope.run
    request = StepRequest("state", key.hex())
    read = run.journal.recall(StateRead, path, request)
    if read is None:
        scope.check(timeouts=False)
        read = StateRead(_stored(run, key))
        run.journal.record(path, read, request)
        if reads.outer:
            _note_seen(scope, key, read.value, reads.step_of(path))
    elif (last := _last_seen(run, reads, key)) and _precedes(last.step, reads.step_of(path)):
        _note_seen(scope, key, read.value, reads.step_of(path))
    reads.seen[key] = digest(read.value)
    return read.value


def put(scope: Scope, reads: Reads, path: str, key: bytes, value: Json) -> None:
    run = scope.run
    request = StepRequest("state", key.hex(), lambda: encode(value))
    written = run.journal.recall(StateWritten, path, request)
    if written is None:
        scope.check()
        written = _write(scope, reads, reads.step_of(path), key, value)
        run.journal.record(path, written, request)
    if written.conflict:
        why = "another case changed the value after this one read it; use `state_add`, or a `serial_key`"
        raise StepError("state_conflict", why)
    if scope.commits:
        scope.commits.note()
    for branch in reads.chain():
        if key in branch.seen:
            branch.seen[key] = digest(value)


def add(scope: Scope, reads: Reads, path: str, key: bytes, amount: float) -> Json:
    """Nothing can come between its read and its write, so it is never in conflict."""
    run = scope.run
    request = StepRequest("sum", key.hex(), lambda: encode(amount))
    added = run.journal.recall(StateAdded, path, request)
    if added is None:
        scope.check()
        added = StateAdded(None, run.is_shadowed())
        before = _stored(run, key)
        with suppress(ValueError):
            if before is None or is_number(before):
                added = added._replace(total=exact_sum(before or 0, amount))
        if added.total is not None:
            table, value = ("shadow_state", [added.total]) if added.shadow else ("state", added.total)
            run.plant.store.table(table).put(key, value)
            if reads.outer:
                _note_seen(scope, key, added.total, reads.step_of(path))
        run.journal.record(path, added, request)
    if added.total is None:
        raise StepError("not_a_number", "`state_add` found no number under its key, or the sum is out of range")
    if scope.commits:
        scope.commits.note()
    reads.seen[key] = digest(added.total)
    return added.total


def _stored(run: Run, key: bytes) -> Json:
    store = run.plant.store
    shadow = store.table("shadow_state").get(key) if run.case.shadowed else None
    return shadow[0] if shadow else store.table("state").get(key)


def _write(scope: Scope, reads: Reads, step: str, key: bytes, value: Json) -> StateWritten:
    run = scope.run
    store = run.plant.store
    if run.is_shadowed():  # what a shadow run notes must not look as if it had been sent
        store.table("shadow_state").put(key, [value])
        return StateWritten(shadow=True)
    in_branches = _last_seen(run, reads, key)
    seen = {branch.seen[key] for branch in reads.chain() if key in branch.seen}
    if key in reads.seen and reads.outer:
        seen = {reads.seen[key]}  # a sibling's later read does not make this branch's own up to date
    elif in_branches and not (seen and _precedes(step, in_branches.step)):
        seen.add(in_branches.digest)
    if seen and digest(_stored(run, key)) not in seen:
        return StateWritten(conflict=True)
    if value is None:
        store.table("state").delete(key)
    else:
        store.table("state").put(key, value)
    if in_branches or (seen and reads.outer):
        _note_seen(scope, key, value, step)
    return StateWritten()


def _last_seen(run: Run, reads: Reads, key: bytes) -> StateSeen | None:
    """By the route's order, and so by a fallback that this run has come to, over the branch that ran again."""
    last = run.journal.recall(StateSeen, _path_of(key))
    if last is None:
        return None
    reached = [StateSeen(seen, step) for seen, step in last.later if step in reads.chain()[-1].segments]
    return reached[-1] if reached else last


def _note_seen(scope: Scope, key: bytes, value: Json, step: str) -> None:
    journal = scope.run.journal
    last = journal.recall(StateSeen, _path_of(key))
    later = []
    if last and not scope.unwinding:  # an `undo` follows all the steps, wherever it is written
        later = [(seen, other) for seen, other in [(last.digest, last.step), *last.later] if _precedes(step, other)]
    journal.record(_path_of(key), StateSeen(digest(value), step, later))


def _precedes(step: str, other: str) -> bool:
    return _place_of(step) < _place_of(other)


def _place_of(step: str) -> list[tuple[str, int]]:
    """Numbered steps come first, then a catch (`c`), then a `finally` (`f`)."""
    return [("", int(part)) if part.isdigit() else (part, 0) for part in step.split(".")]


def _path_of(key: bytes) -> str:
    return f"${key.hex()}"
