"""What the node's processes tell each other. Envelopes cross in batches, packed with msgpack."""

import os
from collections.abc import Callable
from operator import attrgetter
from typing import Any, TypeVar

import attrs
import msgpack
from attrs import define, field, frozen

from recloser.actors.commands import ReplyKind
from recloser.actors.model.values import Json

T = TypeVar("T", bound=type)

PIECE_BYTES = 512 << 10

_KINDS: list[type] = []
_PACKERS: dict[type, tuple[int, Callable[[Any], Any]]] = {}


def _envelope(kind: T) -> T:
    """Lets a class cross between processes, as its number and its fields."""
    names = [attribute.name for attribute in attrs.fields(kind)]
    _PACKERS[kind] = (
        len(_KINDS),
        attrgetter(*names) if len(names) > 1 else lambda self: [getattr(self, n) for n in names],
    )
    _KINDS.append(kind)
    return kind


@_envelope
@define
class Request:
    """A command, by its name and its fields. It and its response are not frozen, which would double their cost."""

    id: int
    plant_id: str
    """Empty for a request to the process itself."""
    operation: str
    arguments: dict[str, Json] = field(repr=False)


@_envelope
@define
class Response:
    id: int
    kind: ReplyKind
    body: bytes = field(repr=False)
    """JSON, which the gateway passes on as it is."""


@_envelope
@frozen
class Heartbeat:
    """To the node supervisor. The first one says that the process is ready."""

    pid: int
    reloads: int = 0
    """Which conf it runs by."""


@_envelope
@frozen
class Roster:
    """To the gateways: each process's endpoint, or else `restarting` or `held_down`."""

    workers: list[Json]
    gateways: list[Json]


@_envelope
@frozen
class Announce:
    """To the node supervisor, which passes it to the first gateway."""

    alert: dict[str, Json]


@_envelope
@frozen
class NewConf:
    reloads: int
    sources: list[Json] = field(repr=False)


@_envelope
@frozen
class Drain:
    within_ms: int


@_envelope
@frozen
class Spawn:
    """From a worker: start a process for this isolated port."""

    name: str
    plant_id: str
    port: str


@_envelope
@frozen
class Spawned:
    name: str
    pid: int
    endpoint: list[Json]


@_envelope
@frozen
class PortCall:
    """To an isolated port's process: the fields of a `Call`."""

    fields: dict[str, Json] = field(repr=False)


@_envelope
@frozen
class PortReply:
    result: bytes = field(repr=False)
    """The fields of a `Result`, as JSON."""


@_envelope
@frozen
class Dismiss:
    """End an isolated port's process: at once, or after its stop hook. To a gateway, it is the order to restart."""

    name: str
    gently: bool


@_envelope
@frozen
class Gone:
    name: str


@frozen
class Frame:
    """The one message that Thespian carries, and prints."""

    link: int
    number: int
    first: bool
    last: bool
    data: bytes = field(repr=False)


class Outbox:
    """What waits to go to one peer. One frame is unacknowledged at a time, and the rest batch up behind it."""

    def __init__(self) -> None:
        self.envelopes: list[object] = []
        self.busy = False
        self.overdue = False
        """More is to go as soon as the frame in flight is acknowledged."""
        self._link = int.from_bytes(os.urandom(8))
        self._number = 0
        self._unsent = memoryview(b"")

    def next_frame(self) -> Frame | None:
        first = not self._unsent
        if first and self.envelopes:
            rows = []
            for envelope in self.envelopes:
                tag, fields_of = _PACKERS[type(envelope)]
                rows.append((tag, fields_of(envelope)))
            self._unsent = memoryview(msgpack.packb(rows, unicode_errors="replace"))
            self.envelopes = []
        if not self._unsent:
            return None
        piece = self._unsent[:PIECE_BYTES]
        self._unsent = self._unsent[PIECE_BYTES:]
        self._number += 1
        return Frame(self._link, self._number, first, not self._unsent, bytes(piece))


class Inbox:
    """Puts one peer's frames together. Thespian may deliver a frame twice."""

    def __init__(self) -> None:
        self._link = self._number = 0
        self._pieces: list[bytes] = []

    def take(self, frame: Frame) -> list[object]:
        if frame.link != self._link and frame.first:
            self._link = frame.link
            self._number = frame.number - 1
            self._pieces = []
        if (frame.link, frame.number) != (self._link, self._number + 1):
            return []
        self._number += 1
        self._pieces.append(frame.data)
        if not frame.last:
            return []
        data = b"".join(self._pieces)
        self._pieces = []
        return [_KINDS[tag](*fields) for tag, fields in msgpack.unpackb(data)]
