"""Who owns a plant. These rules are pure, and need no consensus: only a plant's owner ever gives it away.

A node's custody of a plant is stored with the plant's data, and alone decides whether the node runs it. The directory
is what the nodes tell each other of that. The claim with the highest epoch stands.
"""

from typing import Literal, NamedTuple

State = Literal["none", "unclaimed", "owned", "leaving", "left", "gone", "arriving", "arrived", "ousted"]
"""A move takes the giver through `leaving`, `left` and, once its copy is deleted, `gone`, and the taker through
`arriving` and `arrived`. `unclaimed` is data from before the node joined a fleet. `ousted` is a copy that another
node's claim outranks."""

AFRESH, WITH_DATA = 1, 2
"""The first epoch of a plant. A node that brings its data outranks one that started it empty."""


class Claim(NamedTuple):
    epoch: int
    node: str


class Custody(NamedTuple):
    state: State = "none"
    epoch: int = 0
    to: str = ""
    """While `leaving`, and once `left`, the receiving node."""
    offered: int = 0
    """The epoch of the latest move, even if it broke off. None is offered twice, so a stale copy is never adopted."""

    def leaving_for(self, node: str) -> "Custody":
        return Custody("leaving", self.epoch, node, max(self.epoch, self.offered) + 1)

    def left(self) -> "Custody":
        return Custody("left", self.offered, self.to)


def claim_of(custody: Custody, me: str) -> Claim | None:
    """What this custody entitles the node to tell the others."""
    if custody.state == "owned":
        return Claim(custody.epoch, me)
    return Claim(custody.epoch, custody.to) if custody.state in ("left", "gone") else None


def next_custody(custody: Custody, claim: Claim | None, me: str, *, may_start: bool) -> Custody:
    """For a plant that is not being moved just now. `may_start`: its file names this node, which knows the fleet."""
    match custody.state:
        case "none" if claim is None and may_start:
            return Custody("owned", AFRESH)
        case "unclaimed":
            return next_custody(Custody("owned", WITH_DATA), claim, me, may_start=may_start)
        case "leaving":  # the move broke off, or this is a backup from the midst of one that went on to its end
            return next_custody(custody._replace(state="owned", to=""), claim, me, may_start=may_start)
        case "owned" if claim and claim > (custody.epoch, me):
            # A claim in our own name is from a later life of this folder: it was restored from a backup.
            return custody._replace(epoch=claim.epoch) if claim.node == me else Custody("ousted", custody.epoch)
        case "arrived" if claim == (custody.epoch, me):
            return Custody("owned", custody.epoch)
    return custody


def is_lost(custody: Custody, claim: Claim | None, me: str) -> bool:
    """Whether the fleet holds this node to be the owner, though its folder does not have the plant."""
    return custody.state != "owned" and claim is not None and claim.node == me and claim.epoch > custody.epoch


def trouble(custody: Custody, claim: Claim | None, me: str, named: str | None) -> str | None:
    """What an operator must be told of, if anything."""
    if custody.state == "ousted" and claim:
        return f"node {me} holds data of this plant, but node {claim.node} owns it; the copy here is kept, and not run"
    if is_lost(custody, claim, me):
        way_out = "restore the node's backup, or if there is none, use `plants start-afresh`"
        return f"node {me} owns this plant, but its data folder does not hold it; {way_out}"
    if custody.state == "none" and claim and named == me:
        return f"its file names node {me}, but its data is on node {claim.node}; `plants move` brings it here"
    return None
