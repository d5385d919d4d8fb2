"""Holds back a plant that floods the node, so that another's submissions do not queue behind all of its own."""

import asyncio
import math
from collections import defaultdict, deque

from attrs import Factory, define

from .shared import Shared

WINDOW_ITEMS = 24
"""What a flooding plant may have at its worker. Each gateway has a part of it, and the rest wait there in order."""
FLOOD_RATIO = 3
"""A plant floods when it has this many times the items in hand of all others together."""
ALONE_AFTER_S = 60
"""With no other plant heard from for this long, there is nobody to hold a plant back for."""
SETTLE_S = 0.02
"""By then a submission that waits for its case to end has been taken in, and no longer fills the window."""

_LAST_PLANT, _LAST_UNTIL_S, _OTHER_UNTIL_S = range(3)
"""In `Shared.last_heard`: the last plant's hash, and until when it, and the one before it, count as active."""


@define
class _Share:
    in_hand: int = 0
    sent: int = 0
    watching: int = 0
    settled: int = 0
    held: "deque[tuple[asyncio.Future[None], int, bool]]" = Factory(deque)
    timer: asyncio.TimerHandle | None = None


class Admission:
    """Each gateway judges a flood by its own items. Whether another plant is active, it learns from all of them."""

    def __init__(self, loop: asyncio.AbstractEventLoop, shared: Shared) -> None:
        self._loop = loop
        self._shares: defaultdict[str, _Share] = defaultdict(_Share)
        self._in_hand = 0
        self._window_items = math.ceil(WINDOW_ITEMS / len(shared.connections))
        self._heard = shared.last_heard

    def enter(self, plant_id: str, items: int, watches: bool) -> "asyncio.Future[None] | None":
        """What to await before sending the items, if anything. `leave` must follow."""
        heard = self._heard
        if (plant := float(hash(plant_id))) != heard[_LAST_PLANT]:
            heard[_LAST_PLANT] = plant
            heard[_OTHER_UNTIL_S] = heard[_LAST_UNTIL_S]
        heard[_LAST_UNTIL_S] = self._loop.time() + ALONE_AFTER_S
        share = self._shares[plant_id]
        share.in_hand += items
        self._in_hand += items
        if not share.held and self._has_room(share):
            share.sent += items
            share.watching += watches
            return None
        turn = self._loop.create_future()
        share.held.append((turn, items, watches))
        share.timer = share.timer or self._loop.call_later(SETTLE_S, self._settle, share)
        return turn

    def leave(self, plant_id: str, items: int, watches: bool) -> None:
        share = self._shares[plant_id]
        share.in_hand -= items
        share.sent -= items
        self._in_hand -= items
        if watches:
            share.watching -= 1
            share.settled = max(0, share.settled - 1)
        if share.held:
            self._release(share)

    def _has_room(self, share: _Share) -> bool:
        return (
            share.sent - share.settled < self._window_items
            or share.in_hand <= FLOOD_RATIO * (self._in_hand - share.in_hand)
            or self._loop.time() > self._heard[_OTHER_UNTIL_S]
        )

    def _release(self, share: _Share) -> None:
        while share.held and self._has_room(share):
            turn, items, watches = share.held.popleft()
            share.sent += items
            share.watching += watches
            if not turn.done():
                turn.set_result(None)

    def _settle(self, share: _Share) -> None:
        share.settled = share.watching
        self._release(share)
        share.timer = self._loop.call_later(SETTLE_S, self._settle, share) if share.held else None
