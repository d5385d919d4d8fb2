"""Drops loose entries from a journal, so that the next run makes them again. `journal_tree` says which are loose.

The work is done in slices, over many commits. Each order below is such that a crash half way leaves a sound journal.
"""

from ..model import entries as kinds
from ..model.cases import Case, RedriveOutlook
from ..plant import Plant
from .journal_tree import Facts, JournalTree, Note, StepNode

_SUMMARIES = kinds.FannedIn, kinds.Bookmark, kinds.BookmarkPage, kinds.Deadline, kinds.BranchEnded
_CHOICES = kinds.Picked, kinds.Caught, kinds.Unwound, kinds.Started, kinds.Stamp, kinds.SagaNested
"""What lies within the step was computed from these."""


def outlook_of(facts: Facts) -> tuple[RedriveOutlook, str]:
    """What a redrive of a final case would meet, and what a catch has committed."""
    if facts.is_undone and not facts.has_uncompensated_failure:
        return "undone", facts.compensation
    if facts.compensation:
        return "partly_compensated" if facts.has_uncompensated_failure else "compensated", facts.compensation
    if facts.substitute and not facts.has_loose_failure:
        return "compensated", facts.substitute
    is_stuck = facts.has_conflict and not (facts.has_loose_read or facts.has_loose_failure)
    return "possible" if facts.may_change and not is_stuck else "futile", ""


class Rewinder:
    def __init__(self, plant: Plant, case: Case, tree: JournalTree) -> None:
        self._plant = plant
        self._case = case
        self._tree = tree
        self._journal = plant.store.journal
        self._overrides_substitutes = False

    async def for_redrive(self, root: StepNode, *, forced: bool) -> None:
        """Moves every loose entry to the record of the run before. With force, a fallback pins nothing before it."""
        forced = forced and outlook_of(root.facts)[0] in ("compensated", "partly_compensated")
        self._overrides_substitutes = forced and not root.facts.compensation
        await self._drop_loose(root, archive=True, forced=forced)

    async def for_undo(self, node: StepNode) -> None:
        """For one `undo` that failed. A redrive leaves its saga as it is, so it is rewound by itself."""
        await self._drop_loose(node, archive=True)
        self._journal.archive(self._case.id, self._case.run - 1, kinds.path_of(kinds.UndoFailed, node.path))

    async def for_outage(self, node: StepNode) -> None:
        """Deletes the failures that are being waited out, and nothing that succeeded beside them."""
        if node.holds(kinds.CacheMissed) or node.holds(kinds.Cached) or node.holds(kinds.CacheShared):
            return await self._drop_loose(node, archive=False)  # another case may have filled the cache by then
        for note in node.notes:
            if issubclass(note.kind, _SUMMARIES) or note.facts.outages:
                self._journal.delete(self._case.id, note.path)
        for child in _unpinned(node):
            is_repeated = child.role == "finally" or not (child.facts.outages or _was_taken(node, child))
            if child.holds(kinds.Unwound) and is_repeated and not child.facts.has_intent:
                await self._drop_loose(child, archive=False)
            elif child.facts.outages and not _was_taken(node, child):
                await self.for_outage(child)
        if node.items and node.items.outages:
            async for item in self._tree.items_of(node):
                if item.facts.outages:
                    await self.for_outage(item)
        return None

    async def _drop_loose(self, node: StepNode, *, archive: bool, forced: bool = False) -> None:
        if node.is_undone:
            return
        forced = forced and (self._overrides_substitutes or bool(node.facts.compensation))
        for child in _unpinned(node, forced=forced):
            is_open = self._overrides_substitutes or not _was_taken(node, child)
            await self._drop_loose(child, archive=archive, forced=forced and is_open)
        if node.items:
            async for item in self._tree.items_of(node):
                await self._drop_loose(item, archive=archive, forced=forced)
        for note in node.notes:
            if _stands(note, node):
                continue
            if archive:
                self._journal.archive(self._case.id, self._case.run - 1, note.path)
            elif note.kind is not kinds.CallRetries:  # which says since when the call has waited
                self._journal.delete(self._case.id, note.path)


def _unpinned(node: StepNode, *, forced: bool = False) -> list[StepNode]:
    """Steps that a forced redrive has run again in shadow mode are as loose as that force made them."""
    children = node.in_order()
    first = 0
    for index, child in enumerate(children):
        if child.pins and not (forced and child.acts_on_failure):
            first = index
        forced = forced or child.facts.has_held_back
    return children[first:]


def _stands(note: Note, node: StepNode) -> bool:
    if note.facts.has_intent or note.kind is kinds.EffectRetries or note.is_signal:
        return True
    return issubclass(note.kind, _CHOICES) and node.facts.has_intent


def _was_taken(node: StepNode, child: StepNode) -> bool:
    """Whether the route went on past the child, and so computed something from its failure."""
    if child.role == "finally":
        return False
    if child.role == "next":
        steps = [sibling for sibling in node.in_order() if sibling.role == "next"]
        if child is not steps[-1]:
            return True
    return node.holds(kinds.Taken)
