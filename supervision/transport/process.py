"""The base of the node's process actors."""

import asyncio
import gc
import logging
import os
import signal
import socket
import sys
from collections import defaultdict
from collections.abc import Coroutine
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import uvloop
from attrs import field, frozen
from thespian.actors import ActorAddress, ThespianWatch, WakeupMessage, WatchMessage

from recloser.actors.host.shared_rates import SharedRates
from recloser.actors.model.clock import Clock
from recloser.ports import linux
from recloser.ports.store.folder import DataFolder

from ..conf.loader import build
from ..conf.model import Conf
from ..conf.sources import Sources
from ..gateway.shared import Shared
from ..monitoring import logs
from . import thespian_internals
from .batching import linger_s
from .frames import Frame, Heartbeat, Inbox, NewConf, Outbox
from .thespian_internals import Born, Endpoint, NewbornActor

if TYPE_CHECKING:
    from ..fleet.membership import Membership

log = logging.getLogger("recloser")

HEARTBEATS_PER_TIMEOUT = 8


@frozen
class Boot:
    """What every process of the node inherits."""

    conf: Conf
    folder: DataFolder
    clock: Clock
    workers: int
    listener: socket.socket
    launcher_pid: int
    tls: Any = None
    fleet: "Membership | None" = None
    gateways: int = 1
    reloads: int = 0
    rates: SharedRates = field()
    shared: Shared = field()

    @shared.default
    def _new_shared(self) -> Shared:
        return Shared(self.gateways)

    @rates.default
    def _new_rates(self) -> SharedRates:
        return SharedRates(self.folder.path / "store" / "rates.lock")

    def file_of(self, plant_id: str) -> Path:
        """The LMDB file that holds the plant on this node."""
        folder = self.folder
        return self.fleet.file_of(folder.path, plant_id) if self.fleet else folder.file_of(folder.shard_of(plant_id))

    def worker_of(self, plant_id: str) -> int:
        return self.folder.shard_of(plant_id) % self.workers


class ProcessActor(NewbornActor):
    """An exception ends the process, for its supervisor to restart. Thespian would run the handler a second time."""

    def __init__(self, requirements: dict[str, Any] | None = None) -> None:
        self.given = requirements or {}
        self.watched: list[int] = []
        self._outboxes: dict[Endpoint, tuple[ActorAddress, Outbox]] = {}
        self._inboxes: defaultdict[Endpoint, Inbox] = defaultdict(Inbox)

    def receiveMessage(self, message: object, sender: ActorAddress) -> ThespianWatch:
        try:
            if isinstance(message, Frame):
                peer = thespian_internals.endpoint_of(sender)
                self.arrived(self._inboxes[peer].take(message), peer)
            elif isinstance(message, WatchMessage):
                self.readable(message.ready)
            elif isinstance(message, WakeupMessage):
                self.woken(message.payload)
            elif isinstance(message, Born):
                self.parent = thespian_internals.endpoint_of(sender)
                self._restore_signals_and_logging()
                self.born()
            self.handled()
        except BaseException as error:
            self.die(error)
        return ThespianWatch(list(self.watched))

    def born(self) -> None:
        raise NotImplementedError

    def received(self, envelope: object, peer: Endpoint) -> None:
        raise NotImplementedError

    def arrived(self, envelopes: list[object], peer: Endpoint) -> None:
        for envelope in envelopes:
            self.received(envelope, peer)

    def readable(self, descriptors: list[int]) -> None:
        """Some of `watched` can be read."""

    def woken(self, payload: object) -> None:
        """A `wakeupAfter` is due."""

    def handled(self) -> None:
        """Runs after each message."""
        self.flush()

    def flush(self) -> None:
        for peer in list(self._outboxes):
            self._send_next(peer)

    def delivered(self) -> None:
        """A peer has acknowledged a frame."""

    def unreachable(self, peer: Endpoint) -> None:
        """What was posted to this peer and not yet acknowledged is lost."""

    def post(self, peer: Endpoint, envelope: object) -> None:
        if (known := self._outboxes.get(peer)) is None:
            known = self._outboxes[peer] = thespian_internals.address_of(peer), Outbox()
        known[1].envelopes.append(envelope)

    def forget(self, peer: Endpoint) -> None:
        self._outboxes.pop(peer, None)
        self._inboxes.pop(peer, None)

    @property
    def all_sent(self) -> bool:
        return not any(outbox.busy or outbox.envelopes for _, outbox in self._outboxes.values())

    def die(self, error: BaseException | None = None) -> NoReturn:
        if error:
            log.critical("process crashed", exc_info=error, extra={"actor": type(self).__name__})
        try:
            sys.stdout.flush()
        finally:
            os._exit(1 if error else 0)

    def _send_next(self, peer: Endpoint) -> None:
        address, outbox = self._outboxes[peer]
        outbox.overdue = outbox.busy
        if not outbox.busy and (frame := outbox.next_frame()):
            outbox.overdue = not frame.last or bool(outbox.envelopes)
            outbox.busy = True
            thespian_internals.transmit(self, address, frame, partial(self._sent, peer, outbox))

    def _sent(self, peer: Endpoint, outbox: Outbox, acknowledged: bool) -> None:
        outbox.busy = False
        if peer in self._outboxes and self._outboxes[peer][1] is outbox:
            if acknowledged:
                if outbox.overdue:
                    self._send_next(peer)
                self.delivered()
            else:
                del self._outboxes[peer]
                self.unreachable(peer)

    def _restore_signals_and_logging(self) -> None:
        """Thespian catches nearly every signal, so a segfault would spin for ever and SIGTERM would wait its turn."""
        thespian_internals.restore_logging()
        signal.set_wakeup_fd(-1)  # it was the parent's
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD}:
            signal.signal(number, signal.SIG_IGN if number in (signal.SIGPIPE, signal.SIGXFSZ) else signal.SIG_DFL)


class LoopProcess(ProcessActor):
    """A process whose work runs on an asyncio loop. Its heartbeat comes from that loop, so a stuck loop shows."""

    in_hand = 0
    """Requests that are not yet answered."""

    def born(self) -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self.boot: Boot = self.given["boot"]
        self.conf: Conf = self.boot.conf
        self._reloads = self.boot.reloads
        self.loop = uvloop.new_event_loop()
        asyncio.set_event_loop(self.loop)
        thespian_internals.share_thread(self.loop)
        self._posted = 0
        self._last_batch = 0
        self._tasks: set[asyncio.Task[None]] = set()
        gc.set_threshold(50_000, 20, 100)  # most objects here die young, with their case, and need no collector
        sys.setswitchinterval(0.0005)  # how long a finished commit may wait for the GIL while the loop is busy
        self.spawn(self._run())

    async def start(self) -> None:
        raise NotImplementedError

    def reconfigure(self) -> None:
        """`conf` has changed."""

    def beat(self) -> None:
        self.post(self.parent, Heartbeat(os.getpid(), self._reloads))

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """If `work` raises, the process ends."""

        def ended(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                self.die(error)

        task = self.loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(ended)

    async def leave(self) -> NoReturn:
        """Ends the process once what it has posted is on its way."""
        for _ in range(200):
            await asyncio.sleep(0.002)
            if self.all_sent:
                break
        self.die()

    def post(self, peer: Endpoint, envelope: object) -> None:
        super().post(peer, envelope)
        if not self._posted:
            self.loop.call_later(self.frame_linger_s(self._last_batch), self.flush)
        self._posted += 1

    def handled(self) -> None:
        """What is posted here goes out from the loop."""

    def flush(self) -> None:
        self._last_batch = self._posted
        self._posted = 0
        super().flush()

    def frame_linger_s(self, last_batch: int) -> float:
        return linger_s(self.in_hand, last_batch)

    def arrived(self, envelopes: list[object], peer: Endpoint) -> None:
        self.loop.call_soon(self._hand_over, envelopes, peer)

    def _hand_over(self, envelopes: list[object], peer: Endpoint) -> None:
        try:
            for envelope in envelopes:
                if type(envelope) is NewConf:
                    self.conf = build(Sources(*envelope.sources))
                    logs.Formatter.scrubber = self.conf.scrubber
                    self.reconfigure()
                    self._reloads = envelope.reloads
                    self.loop.call_soon(self.beat)  # after the plants have read their mail
                else:
                    self.received(envelope, peer)
        except Exception as error:
            self.die(error)

    async def _run(self) -> None:
        await self.start()
        gc.freeze()
        linux.release_free_memory()
        while True:
            self.beat()
            await asyncio.sleep(self.conf.registry.supervision.heartbeat_timeout_ms / 1000 / HEARTBEATS_PER_TIMEOUT)
