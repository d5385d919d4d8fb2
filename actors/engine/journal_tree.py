"""A case's journal as a tree of its route's steps, with what each step has committed and what has failed in it.

An entry is *pinned* if something committed was computed from it, and *loose* if not. Only loose entries can be dropped
and made again. A commit pins the steps before it in each sequence around it, and nothing in a sibling branch.

A split may have millions of items, so they are not kept in the tree. Each is read, summed up and forgotten, and can be
read again when it is needed. The store gives entries in the order of their paths, so an item's lie together.
"""

from collections.abc import AsyncIterator, Iterator
from typing import Any, NamedTuple

from attrs import Factory, define

from ..model import entries as kinds
from ..model.cases import Case
from ..model.entries import Entry
from ..plant import Plant
from ..route import Role, StepTree

_READ_FROM_OUTSIDE = (
    kinds.CallResult,
    kinds.Processed,
    kinds.Picked,
    kinds.Cached,
    kinds.CachePeeked,
    kinds.Deadline,
    kinds.Stamp,
)
"""Made again, these may come out otherwise."""
_STANDING = (
    kinds.Timer,
    kinds.Signalled,
    kinds.ChildEnded,
    kinds.LoopAt,
    kinds.RoundBegan,
    kinds.UndoItem,
    kinds.UndoNoted,
)
"""These commit nothing outside the case. But they must not happen again, so they pin what came before them."""
_ROLE_ORDER = {"fallback": 1, "finally": 2}


class Outage(NamedTuple):
    since_ms: int
    retry_at_ms: int
    why: str


@define
class Facts:
    """What is true of a step and of all the steps within it."""

    has_entries: bool = False
    has_intent: bool = False
    """It has committed something, or the bytes of a side effect that was then refused."""
    commit: str = ""
    """The first thing that it has committed, for people."""
    may_change: bool = False
    """A loose entry may come out otherwise."""
    has_loose_failure: bool = False
    has_open_failure: bool = False
    """A loose failure that nothing has taken."""
    has_uncompensated_failure: bool = False
    """A loose failure in a branch where no fallback has committed anything."""
    is_undone: bool = False
    """A saga has been undone, and nothing took its failure."""
    has_conflict: bool = False
    """A `state_put` found that its key had changed, or a child has failed for good. Running it again cannot help."""
    has_loose_read: bool = False
    has_held_back: bool = False
    """Shadow mode has made up the result of a step. Nothing live was computed from that, so nothing pins it."""
    outages: dict[str, Outage] = Factory(dict)
    """The open failures that can be waited out, by port."""
    compensation: str = ""
    """What a fallback committed because of a failure that still stands."""
    substitute: str = ""
    """What a fallback committed in place of a failure that it took."""

    def add(self, other: "Facts") -> None:
        self.has_entries |= other.has_entries
        self.has_intent |= other.has_intent
        self.commit = self.commit or other.commit
        self.may_change |= other.may_change
        self.has_loose_failure |= other.has_loose_failure
        self.has_open_failure |= other.has_open_failure
        self.has_uncompensated_failure |= other.has_uncompensated_failure
        self.is_undone |= other.is_undone
        self.has_conflict |= other.has_conflict
        self.has_loose_read |= other.has_loose_read
        self.has_held_back |= other.has_held_back
        self.compensation = self.compensation or other.compensation
        self.substitute = self.substitute or other.substitute
        for port, outage in other.outages.items():
            self.outages[port] = max(outage, self.outages.get(port, outage))

    def take_failures(self) -> None:
        self.substitute = self.substitute or self.compensation
        self.has_open_failure = self.has_uncompensated_failure = self.has_conflict = self.is_undone = False
        self.outages = {}
        self.compensation = ""

    def pin(self) -> None:
        self.take_failures()
        self.may_change = self.has_loose_failure = self.has_loose_read = False
        self.substitute = ""


class Note(NamedTuple):
    """An entry without its data, which may be large."""

    path: str
    kind: type[Any]
    facts: Facts
    is_signal: bool
    """It holds the only copy of a signal, so it is kept even if it was received in shadow mode."""


@define
class StepNode:
    path: str
    role: Role
    step: StepTree
    notes: list[Note] = Factory(list)
    children: "dict[str, StepNode]" = Factory(dict)
    items: Facts | None = None
    """For a split, the sum of its items."""
    propagates: bool = True
    is_conditional: bool = False
    is_undone: bool = False
    """It is a saga whose undoing has begun. Nothing in it is loose."""
    facts: Facts = Factory(Facts)

    def holds(self, kind: type[Any]) -> bool:
        return any(note.kind is kind for note in self.notes)

    def in_order(self) -> "list[StepNode]":
        def place(part: str) -> tuple[int, int, str]:
            return _ROLE_ORDER.get(self.children[part].role, 0), len(part), part

        return [self.children[part] for part in sorted(self.children, key=place)]

    @property
    def acts_on_failure(self) -> bool:
        return self.role == "fallback" or self.is_conditional

    @property
    def pins(self) -> bool:
        """Whether it pins the siblings before it."""
        if self.acts_on_failure:  # one whose side effect was refused has changed nothing
            return bool(self.facts.commit)
        if self.role == "finally":
            return self.facts.has_intent and not self.holds(kinds.Unwound)
        return self.role == "next" and self.facts.has_intent


class JournalTree:
    """Builds the tree from the durable entries, and sums each step's `Facts` up from the steps within it."""

    def __init__(self, plant: Plant, case: Case) -> None:
        self._plant = plant
        self._case = case

    async def read(self, step: StepTree, path: str = "") -> StepNode:
        """The whole route, or the steps within the one at `path`."""
        entries = self._plant.store.journal.entries(self._case.id, path and f"{path}.")
        return await self._read(_Cursor(entries), StepNode(path, "next", step))

    async def items_of(self, split: StepNode) -> AsyncIterator[StepNode]:
        cursor = _Cursor(self._plant.store.journal.entries(self._case.id, f"{split.path}."))
        while cursor.entry:
            part = cursor.entry.step[len(split.path) + 1 :].partition(".")[0]
            yield await self._read(cursor, StepNode(f"{split.path}.{part}", *split.step.inner(part)))

    async def _read(self, cursor: "_Cursor", top: StepNode) -> StepNode:
        prefix = f"{top.path}." if top.path else ""
        while cursor.entry and cursor.entry.path.startswith(prefix):
            await self._plant.give_way()
            node = top
            for part in filter(None, cursor.entry.step[len(prefix) :].split(".")):
                child = node.children.get(part) or StepNode(f"{node.path}.{part}".lstrip("."), *node.step.inner(part))
                if child.role == "item":
                    node.items = node.items or Facts()
                    node.items.add((await self._read(cursor, child)).facts)
                    break
                node = node.children.setdefault(part, child)
            else:
                self._note(node, cursor.take())
        _sum_up(top)
        return top

    def _note(self, node: StepNode, entry: Entry) -> None:
        if isinstance(entry.data, kinds.Caught):
            node.propagates = entry.data.propagates
        elif isinstance(entry.data, kinds.Unwound):
            node.is_conditional = entry.data.is_conditional
        elif isinstance(entry.data, kinds.UndoBegan):
            node.is_undone = not entry.data.shadow
        if not isinstance(entry.data, kinds.StateSeen):
            is_signal = isinstance(entry.data, kinds.Signalled) and not entry.data.timed_out
            node.notes.append(Note(entry.path, type(entry.data), self._facts_of(entry), is_signal))

    def _facts_of(self, entry: Entry) -> Facts:
        data, step = entry.data, entry.step
        match data:
            case kinds.Intent(port=port):
                if step in self._case.unsettled:
                    return _committed(f"a side effect at port {port}", step)
                return Facts(has_entries=True, has_intent=True)
            case _ if getattr(data, "shadow", False) or type(data) is kinds.ShadowLoopAt:
                return Facts(has_entries=True, may_change=True, has_held_back=type(data) is not kinds.Signalled)
            case kinds.EffectResult(source="shadow"):
                return Facts(has_entries=True, may_change=True, has_held_back=True)
            case kinds.EffectResult(kind="ok", port=port):
                return _committed(f"a side effect at port {port}", step)
            case kinds.StateWritten(conflict=False):
                return _committed("a `state_put`", step)
            case kinds.Enqueued(refusal=[]):
                return _committed("an `enqueue`", step)
            case kinds.StateAdded(total=None) | kinds.Signalled(timed_out=True) | kinds.LoopExpired():
                return _failed()
            case kinds.StateAdded():
                return _committed("a `state_add`", step)
            case kinds.LoopAt(has_committed=True):
                return _committed("an earlier round of a loop", step)
            case kinds.ChildEnded(outcome=["failed", *_]):
                if data.may_be_redriven:
                    return _failed()
                return Facts(has_entries=True, has_open_failure=True, has_conflict=True, compensation=data.committed)
            case kinds.ChildEnded(may_be_redriven=True):
                return Facts(has_entries=True, may_change=True)
            case _ if isinstance(data, _STANDING):
                return Facts(has_entries=True, has_intent=True)
            case kinds.StateRead():
                return Facts(has_entries=True, may_change=True, has_loose_read=True)
            case kinds.StateWritten():
                return Facts(has_entries=True, has_open_failure=True, has_conflict=True)
            case kinds.EffectResult(code="key_conflict" | "key_undone"):  # only another input can end it
                return Facts(has_entries=True, has_open_failure=True)
            case kinds.EffectResult() | kinds.Enqueued() | kinds.Processed(outcome="failed"):
                return _failed()
            case kinds.CallResult() if data.kind != "ok":
                return _failed(data.port, data.outage_ms, data.retry_at_ms, data.code)
            case (
                kinds.Cached(outcome=["failed", _, error, *rest])
                | kinds.CacheShared(outcome=["failed", _, error, *rest])
            ):
                return _failed(error["port"], rest[0] if rest else 0, 0, error["code"])
        return Facts(has_entries=True, may_change=isinstance(data, _READ_FROM_OUTSIDE))


def _committed(what: str, step: str) -> Facts:
    return Facts(has_entries=True, has_intent=True, commit=f"{what} (step {step})")


def _failed(port: str = "", outage_ms: int = 0, retry_at_ms: int = 0, code: str = "") -> Facts:
    outages = {port: Outage(outage_ms, retry_at_ms, code)} if outage_ms else {}
    facts = Facts(has_entries=True, may_change=True, outages=outages)
    facts.has_loose_failure = facts.has_open_failure = facts.has_uncompensated_failure = True
    return facts


def _sum_up(node: StepNode) -> None:
    if node.is_undone:
        node.facts = _committed("an `undo`", node.path)
        node.facts.has_open_failure = node.facts.is_undone = True
        node.facts.compensation = node.facts.commit
        return
    facts = node.facts
    is_taken = node.holds(kinds.Taken)
    if node.items:
        facts.add(node.items)
    for child in node.in_order():
        _sum_up(child)
        if child.role == "finally" and is_taken:
            facts.take_failures()
            is_taken = False
        _follow(facts, child)
    if is_taken:
        facts.take_failures()
    for note in node.notes:
        if not (note.kind is kinds.LoopExpired and facts.compensation):  # that is the failure which was acted on
            facts.add(note.facts)
    if facts.has_intent and node.holds(kinds.Picked):  # the pick stands, so only its branch can change
        facts.may_change = any(child.facts.may_change for child in node.children.values())


def _follow(before: Facts, child: StepNode) -> None:
    """Adds a step's facts to those of its earlier siblings, as the step changes them."""
    if child.pins:
        before.pin()
        if child.role == "fallback" and child.facts.has_open_failure:
            before.substitute = child.facts.commit
        elif child.acts_on_failure:
            before.compensation = child.facts.commit
    elif child.role == "finally" and child.facts.has_intent:  # it has told the world that the steps are over
        before.outages = {}
    elif child.role == "next" and child.facts.has_entries:  # the route went on, so nothing before it is open
        before.take_failures()
    elif child.role == "fallback" and not child.propagates and not child.facts.outages:
        before.outages = {}  # the catch has made a failure of its own out of it
    before.add(child.facts)


class _Cursor:
    def __init__(self, entries: Iterator[Entry]) -> None:
        self._entries = entries
        self.entry = next(entries, None)

    def take(self) -> Entry:
        assert self.entry
        entry = self.entry
        self.entry = next(self._entries, None)
        return entry
