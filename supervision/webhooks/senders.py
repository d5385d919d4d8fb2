"""What one address may ask of the webhook path, which needs no token."""

import ipaddress
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache

from recloser.actors.model.errors import Refusal

BAD_SIGNATURE_COST = 10
"""A request that is refused for its signature counts as this many."""
LARGE_BODIES_EACH = 32
LARGE_BODIES = 256


class Senders:
    def __init__(
        self, rate_per_s: Callable[[], float], now_s: Callable[[], float], paid_until_s: "memoryview[float]"
    ) -> None:
        """All of a node's gateways have the same `paid_until_s`. A sender's place in it comes from Python's hash,
        whose key is random and is the same in each of them, so nobody can choose to share another's place."""
        self._rate_per_s = rate_per_s
        self._now_s = now_s
        self._paid_until_s = paid_until_s
        self._reading: Counter[str] = Counter()

    def admit(self, sender: str) -> None:
        """A sender may use a second's requests at once."""
        if self._paid_until_s[self._place_of(sender)] >= self._now_s() + 1:
            raise Refusal("overloaded", "limit_webhooks_per_s", "this address is over `gateway.webhooks_per_s`")
        self.charge(sender, 1)

    def charge(self, sender: str, requests: int) -> None:
        place = self._place_of(sender)
        self._paid_until_s[place] = max(self._now_s(), self._paid_until_s[place]) + requests / self._rate_per_s()

    def _place_of(self, sender: str) -> int:
        return hash(sender) % len(self._paid_until_s)

    @contextmanager
    def reading_large_body(self, sender: str) -> Iterator[None]:
        """Bounds the memory that unverified bodies hold in this gateway."""
        if self._reading[sender] >= LARGE_BODIES_EACH or self._reading.total() >= LARGE_BODIES:
            raise Refusal("overloaded", "limit_webhook_bodies", "too many large webhooks are being read at once")
        self._reading[sender] += 1
        try:
            yield
        finally:
            self._reading[sender] -= 1
            if not self._reading[sender]:
                del self._reading[sender]


def sender_of(peer: str, forwarded_for: str) -> str:
    """A peer on a private network may be a proxy. It adds the address that it saw to the end of `X-Forwarded-For`."""
    sender, is_private = _network_of(peer)
    if is_private and forwarded_for:
        return _network_of(forwarded_for.rpartition(",")[2].strip()[:60])[0] or sender
    return sender


@lru_cache(maxsize=1024)
def _network_of(text: str) -> tuple[str, bool]:
    """With whether it is private. One IPv6 customer has a whole /64."""
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return "", False
    if isinstance(address, ipaddress.IPv6Address):
        if address.ipv4_mapped is None:
            return address.packed[:8].hex(), address.is_private
        address = address.ipv4_mapped
    return str(address), address.is_private
