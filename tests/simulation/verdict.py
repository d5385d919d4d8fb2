"""The end of a history: what the node says of its cases, against what the receivers saw and the operator did."""

from collections import Counter
from datetime import datetime
from itertools import pairwise

from attrs import Factory, define

from recloser.actors.model.values import digest
from recloser.ports.store.verify import Report, check_shard
from tests.simulation.routes import SIGNALS, STATE_KEYS, TICK_S
from tests.simulation.world import identity


@define
class CaseRecord:
    """All that the verdict needs of a case. It is taken before a prune, too."""

    row: dict
    input: str
    claims: list
    """What a completed case believes that it has done."""
    used_signals: list
    unread_signals: list
    additions: int


@define
class Record:
    """What the operator has done and been told."""

    inputs: dict = Factory(dict)
    """The id of each input's case."""
    cancels: Counter = Factory(Counter)
    gave_up: set = Factory(set)
    not_unwound: set = Factory(set)
    """The cases that were cancelled in a way that runs no `finally`."""
    ended_at_once: dict = Factory(dict)
    """When each case was cancelled with `skip_undo`."""
    signals: Counter = Factory(Counter)
    """How often the node has taken each case's each signal."""
    pruned: dict = Factory(dict)
    """The last `CaseRecord` of each case that a prune has deleted."""
    schedule_ended_s: float = 0
    met_shadow: bool = False
    was_restored: bool = False


def case_records(node):
    return {row["case_id"]: _case_record(node, row) for row in node.cases()}


def _case_record(node, row):
    store, case_id = node.plant.store, row["case_id"]
    is_done = row["outcome"] == "completed" and not row["shadowed"]
    claims = list(_claims(node.ask("await_cases", case_ids=[case_id])["body"])) if is_done else []
    entries = list(store.journal.entries(case_id))
    used = [entry.data.body for entry in entries if entry.kind == "signal" and not entry.data.timed_out]
    mailbox = store.cases.mailbox(case_id)
    unread = [
        mailbox.get(f"signal {name} {number}")[1]
        for name in SIGNALS
        for number in range(*(mailbox.get(f"queue {name}") or (0, 0)))
    ]
    additions = sum(entry.kind == "state_add" and not entry.data.shadow for entry in entries)
    return CaseRecord(row, node.input_of(row), claims, used, unread, additions)


def _claims(trace):
    if isinstance(trace, dict):
        yield trace["claim"]
    else:
        for part in trace:
            yield from _claims(part)


class Verdict:
    def __init__(self, node, world, generator, record, seen):
        self._node = node
        self._world = world
        self._generator = generator
        self._record = record
        self._seen = seen
        self._kept = case_records(node)
        self._cases = record.pruned | self._kept
        self._state = node.plant.store.table("state")

    def check(self):
        assert not self._world.broken, self._world.broken[0]
        assert self._cases.keys() >= set(self._record.inputs.values()), "accepted work is lost"
        for key in STATE_KEYS:
            entries = self._entries_under(key)
            assert len(entries) == len(set(entries)), f"a state write happened twice: {entries}"
        for case in self._kept.values():
            _check_ending(case.row)
        for case_id, case in self._cases.items():
            self._seen[case.row["outcome"] or case.row["state"]] += 1
            self._check_claims(case.claims)
            if case.row["state"] == "cancelled":
                self._check_finallies(case_id)
        if not self._record.was_restored:
            self._check_signals_and_sums()
            self._check_undos()
            self._check_skipped_undos()
            self._check_schedule()
        report = Report()
        check_shard(self._node.shard, report)
        assert not report.listed, report.listed

    def _entries_under(self, key):
        return self._state.get(digest(key)) or []

    def _check_claims(self, claims):
        world = self._world
        for claim in claims:
            match claim:
                case ["sent", request]:
                    assert world.was_accepted(request), f"completed, and never sent: {request}"
                    assert identity(request) not in world.undone, f"completed, and undone: {request}"
                case ["signal" | "added", _]:
                    assert claims.count(claim) == 1, f"used twice: {claim}"
                case ["counted", key, entry]:
                    assert entry in self._entries_under(key), f"completed, and its state write is lost: {entry}"
                case ["queued", child]:
                    assert child in self._cases, "completed, and its child is lost"
                case ["all", step, at, items]:
                    done = [c[2][-1] for c in claims if c[:2] == ["item", step] and c[2][:-1] == at]
                    assert done == items, f"completed, with the items {done} for {items}"
                case ["streamed", step, at, items, counts]:
                    arrived = [item for item in items if world.has_accepted((step, (*at, item)))]
                    is_right = counts["items"] == len(items) and len(arrived) >= len(items) - counts["failed"]
                    assert is_right, f"a stream of {items} counted {counts}, and {arrived} arrived"
                    self._seen["streamed items"] += len(arrived)

    def _check_signals_and_sums(self):
        found, sent = Counter(), self._record.signals
        for case_id, case in self._cases.items():
            found.update((case_id, number) for number in case.used_signals + case.unread_signals)
            self._seen["signals used"] += len(case.used_signals)
        assert found == sent, f"a signal is lost or doubled: {found - sent} {sent - found}"
        additions = sum(case.additions for case in self._cases.values())
        assert (self._state.get(digest("total")) or 0) == additions, "a `state_add` is lost or doubled"

    def _check_undos(self):
        world = self._world
        for name, effect in world.effects.items():
            if not (effect.request.get("undoable") and effect.accepted_at) or effect.cases & self._record.gave_up:
                continue
            sagas = [int(label.split()[1]) for label in effect.request["within"] if label.startswith("saga")]
            ended = all((n, tuple(effect.request["at"][: world.depths[n]])) in world.sagas_ended for n in sagas)
            is_excused = ended or self._generator.stops or self._record.met_shadow
            assert name in world.undone or is_excused, f"an undo was skipped: {effect.request}"
            self._seen["undos"] += name in world.undone

    def _check_skipped_undos(self):
        for case_id, ended_s in self._record.ended_at_once.items():
            called_s = self._world.last_called_s.get(case_id, 0)
            assert called_s <= ended_s, f"cancelled with `skip_undo` at {ended_s}, and called a port at {called_s}"

    def _check_finallies(self, case_id):
        """A side effect that was seen proves that the steps around it had begun."""
        record, world = self._record, self._world
        if record.cancels[case_id] > 1 or case_id in record.not_unwound or record.was_restored:
            return
        if self._generator.stops or self._generator.timeouts:
            return
        for effect in world.effects.values():
            labels = effect.request.get("within", ()) if case_id in effect.cases else ()
            for number in (int(label.split()[1]) for label in labels if label.startswith("finally")):
                at = tuple(effect.request["at"][: world.depths[number]])
                is_excused = at[0] in world.redriven
                assert (number, at) in world.finallies or is_excused, f"cancelled, and finally {number} did not run"
                self._seen["finallies after a cancel"] += 1

    def _check_schedule(self):
        ticks = [case.input for case in self._cases.values() if case.row["route"] == "tick"]
        times_s = sorted(datetime.fromisoformat(tick).timestamp() for tick in ticks)
        assert len(set(ticks)) == len(ticks), f"a tick ran twice: {sorted(ticks)}"
        self._seen["ticks"] += len(ticks)
        if self._generator.runs_every_tick:
            gaps_s = [later - earlier for earlier, later in pairwise([*times_s, self._record.schedule_ended_s])]
            assert ticks, "a tick was missed: none ran"
            assert max(gaps_s) < 2 * TICK_S, f"a tick was missed: {sorted(ticks)}"


def _check_ending(case):
    is_mendable = case["error"] and case["redrivable"] and case["reason"].startswith(("http_", "breaker"))
    assert not is_mendable, f"two redrives did not mend it, though every port is up: {case}"
