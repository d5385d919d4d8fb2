"""The few numbers that a node's gateways share."""

import mmap

SENDER_SLOTS = 1 << 18
_NUMBER_BYTES = 8


class Shared:
    """Processes share these if they are forked after this was made. There is no lock, so no gateway can hold another
    up: a number either has one writer, or feeds a limit that a lost update only loosens for a moment."""

    def __init__(self, gateways: int) -> None:
        self.changes = _zeros(1).cast("q")
        """Raised by the first gateway when a token or an added plant changes, before that request is answered."""
        self.connections = _zeros(gateways).cast("q")
        """How many each gateway holds."""
        self.last_heard = _zeros(3).cast("d")
        """See `Admission`."""
        self.paid_until_s = _zeros(SENDER_SLOTS).cast("d")
        """See `Senders`."""


def _zeros(count: int) -> memoryview:
    return memoryview(mmap.mmap(-1, count * _NUMBER_BYTES))
