"""Every reach into the internals of Thespian 4.0.1. Each has a test that fails if it moves."""

import asyncio
import hmac
import itertools
import logging
import os
import pickle
import selectors
import socket
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from multiprocessing.process import BaseProcess
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from recloser.ports import linux

from ..monitoring import logs

# Read at import. Without the first, Thespian aims a socket at a public address to learn its own.
os.environ["THESPIAN_BASE_IPADDR"] = "127.0.0.1"
os.environ["THESPIAN_MAX_PENDING_TRANSMITS"] = "100000"

# At import it also looks up this machine's names, which stalls where DNS is slow.
_host_names = {name: getattr(socket, name) for name in ("gethostname", "getfqdn")}
vars(socket).update(dict.fromkeys(_host_names, lambda: "127.0.0.1"))
try:
    from thespian.actors import Actor, ActorAddress, ActorExitRequest, ActorSystem, ChildActorExited
    from thespian.system import multiprocCommon, simpleSystemBase, systemBase, utilis
    from thespian.system.transport import IPBase, ReceiveEnvelope, TCPTransport, TransmitIntent, streamBuffer
finally:
    vars(socket).update(_host_names)

LOOPBACK = "127.0.0.1"
MAX_FRAME_BYTES = 1 << 20
_SIGNATURE_BYTES = 32
_MAX_HEADER_BYTES = 12
_FIRST_READ_BYTES = 64 << 10
_LONGEST_WITHOUT_TURN_S = 0.02
_ACKS = {ack.encode(): ack for ack in (streamBuffer.ackPacket, streamBuffer.ackDataErrPacket)}

_tcp: Any = TCPTransport
_root_logger = logging.root, logging.Logger.manager
_send_data = _tcp.TCPTransport._next_XMIT_2
_finish_incoming = _tcp.TCPTransport._finishIncoming

Endpoint = tuple[str, int]


# The wire.


class SignedPickle:
    """Thespian unpickles whatever arrives. This refuses a frame first, unless it bears the node's signature."""

    def __init__(self, key: bytes) -> None:
        self._key = key

    def dumps(self, message: object) -> bytes:
        data = pickle.dumps(message)
        return hmac.digest(self._key, data, "sha256") + data

    def loads(self, frame: bytes) -> object:
        data = memoryview(frame)[_SIGNATURE_BYTES:]
        if not hmac.compare_digest(frame[:_SIGNATURE_BYTES], hmac.digest(self._key, data, "sha256")):
            raise ValueError("unsigned frame")
        return pickle.loads(data)


class _BoundedBuffer(streamBuffer.ReceiveBuffer):  # type: ignore[misc]
    """The stock buffer takes in any declared length before the signature can be checked."""

    def addMore(self, data: bytes) -> None:
        super().addMore(data)
        if len(self._buf) > _MAX_HEADER_BYTES if self._size is None else not 0 < self._size <= MAX_FRAME_BYTES:
            raise ValueError("oversized frame")
        if self._extra:
            raise ValueError("a frame came before the last was acknowledged")

    def remainingAmount(self) -> int:
        """Sockets are one-way and carry one frame at a time, so the first read need not stop at the header."""
        return _FIRST_READ_BYTES if self._size is None else int(self._size - len(self._buf))


def _keep_one_way(transport: Any, incoming: Any, sender: ActorAddress) -> None:
    """Thespian would send on a socket that its peer opened. Two large frames that cross on one socket deadlock."""
    incoming.fromAddress = ActorAddress(("incoming", incoming.socket.fileno()))
    _finish_incoming(transport, incoming, sender)


@contextmanager
def _open_log(path: str, mode: str) -> Iterator[SimpleNamespace]:
    """Thespian writes its log past `logging`, and prints whatever message it could not deliver."""
    with open(path, mode) as file:
        yield SimpleNamespace(
            write=lambda line: file.write(logs.printable(logs.Formatter.scrubber.text(line.rstrip())) + "\n")
        )


def keep_log(log_file: Path) -> None:
    utilis._thesplog_file = str(log_file)
    utilis._thesplog_old_file = f"{log_file}.old"
    utilis.open = _open_log


def _start_no_logger(_: object, transport: Any, admin: Any, *__: object) -> None:
    """Thespian would keep a process for its children's log records. Ours write their own, after `restore_logging`."""
    admin.h_LogRecord = lambda _: True  # or it would send each one on to itself
    admin.h_LoggerConnected(ReceiveEnvelope(transport.myAddress, None))
    restore_logging()


def start_system(log_file: Path) -> ActorSystem:
    """A process-based actor system that keeps to loopback, and is deaf to frames it cannot trust."""
    signed = SignedPickle(os.urandom(32))
    # An acknowledgement carries nothing, and is read only from a socket that this process opened.
    _tcp.serializer = SimpleNamespace(
        dumps=signed.dumps, loads=lambda frame: _ACKS[frame] if len(frame) < 16 else signed.loads(frame)
    )
    _tcp.ackMsg, _tcp.ackDataErrMsg = (streamBuffer.toSendBuffer(ack, bytes) for ack in _ACKS)
    _tcp.TCPTransport._next_XMIT_2 = _send_and_await_ack
    _tcp.ReceiveBuffer = _BoundedBuffer
    _tcp.TCPTransport._finishIncoming = _keep_one_way
    IPBase.IPActorAddress.bindArgs = property(lambda address: ((LOOPBACK, address.sockname[1]),))
    multiprocCommon._startLogger = _start_no_logger
    keep_log(log_file)
    with socket.socket() as reserved:  # bound but not listening, so that only the admin can take the port meanwhile
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind((LOOPBACK, 0))
        capabilities = {"Admin Port": reserved.getsockname()[1]}
        if not linux.SHARES_BOUND_PORT:
            reserved.close()
        quiet = {"version": 1, "disable_existing_loggers": False}
        return ActorSystem("multiprocTCPBase", capabilities, quiet, transientUnique=True)


def create_root(system: ActorSystem, actor: type[Actor], within_s: float) -> None:
    """Thespian would wait 50 s to hear from an actor that was killed as it started."""
    systemBase.MAX_CHILD_ACTOR_CREATE_DELAY = timedelta(seconds=within_s)
    system.createActor(actor)


def detach(system: ActorSystem) -> None:
    """Closes the launcher's own listener, which nothing would ever read again, and the copies that children inherit."""
    with suppress(OSError):  # macOS cannot shut a listener down
        system._systemBase.transport.socket.shutdown(socket.SHUT_RD)
    system._systemBase.transport.close()


def restore_logging() -> None:
    """Thespian gives each child a root logger that forwards to another process."""
    logging.root, logging.Logger.manager = _root_logger
    logging.Logger.root = logging.root


class Born:
    """A process actor's first message."""


class NewbornActor(Actor):
    """Gets `Born` at once. A greeting from its parent would be lost if its port was once a dead child's."""

    @property
    def _myRef(self) -> Any:
        return self.__manager

    @_myRef.setter
    def _myRef(self, manager: Any) -> None:
        self.__manager = manager
        manager.transport._incomingEnvelopes.append(ReceiveEnvelope(manager._parentAddr, Born()))


def fork_actor(parent: Actor, actor: type[Actor], requirements: dict[str, object]) -> BaseProcess:
    """Starts a child process. It inherits `requirements` as they are, with no pickling."""
    known = len(getattr(parent._myRef, "_child_procs", ()))
    parent.createActor(actor, requirements)
    if len(children := getattr(parent._myRef, "_child_procs", [])) == known:
        raise OSError("the process could not be started")
    process: BaseProcess = children[-1].childProc
    return process


def endpoint_of(address: ActorAddress) -> Endpoint:
    host, port = address.addressDetails.sockname
    return host, port


def address_of(endpoint: Endpoint) -> ActorAddress:
    address: ActorAddress = _tcp.TCPTransport.getAddressFromString(tuple(endpoint))
    return address


class _FrameIntent(TransmitIntent):  # type: ignore[misc]
    def identify(self) -> str:
        """Thespian describes each message for a debug line that it drops, which takes longer than sending it."""
        return "a frame"


def transmit(actor: Actor, target: ActorAddress, message: object, done: Callable[[bool], None]) -> None:
    """As `actor.send`, and then tells `done` whether the peer acknowledged the message. The shared loop may call it."""
    intent = _FrameIntent(target, message, lambda *_: done(True), lambda *_: done(False))
    transport = actor._myRef.transport
    transport.scheduleTransmit(None, intent)
    is_simple = getattr(intent, "stage", None) == transport._XMITStepWaitForAck
    if not is_simple and isinstance(selector := _tcp.selectors.DefaultSelector, _SharedSelector):
        selector.interrupt()  # so that Thespian watches the new socket


def _send_and_await_ack(transport: Any, intent: Any) -> Any:
    """Between a frame's last byte and the wait for its acknowledgement, Thespian takes a whole turn to do nothing."""
    goes_on = _send_data(transport, intent)
    return transport._next_XMIT_3(intent) if goes_on and intent.stage == transport._XMITStepShutdownWrite else goes_on


class _SharedSelector:
    """Stands for the selector that Thespian makes afresh for each wait, and runs an asyncio loop during the wait."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._selector = selectors.DefaultSelector()
        self._wanted: dict[int, int] = {}
        self._watched: dict[int, int] | None = None
        self._last_turn_s = 0.0
        self._running = False

    def __call__(self) -> "_SharedSelector":
        self._wanted = {}
        return self

    def register(self, descriptor: int, event: int) -> None:
        self._wanted[descriptor] = event

    def close(self) -> None:
        pass

    def forget(self) -> None:
        """A new socket may have the number of one that was closed."""
        self._watched = None

    def interrupt(self) -> None:
        """The loop polls once more before it stops, and a second `stop` would end its next run at once."""
        if self._running:
            self._running = False
            self._loop.stop()

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if self._wanted != self._watched:
            self._rebuild()
        ready = self._selector.select(0)
        if not (ready or timeout == 0) or time.monotonic() - self._last_turn_s > _LONGEST_WITHOUT_TURN_S:
            timer = None if timeout is None or timeout > 60 else self._loop.call_later(timeout, self.interrupt)
            self._running = True
            self._loop.run_forever()
            if timer:
                timer.cancel()
            self._last_turn_s = time.monotonic()
            ready = self._selector.select(0)
        return ready

    def _rebuild(self) -> None:
        self._loop.remove_reader(self._selector.fileno())
        self._selector.close()
        self._selector = selectors.DefaultSelector()
        self._watched = None
        for descriptor, event in self._wanted.items():
            self._selector.register(descriptor, event)
        self._watched = self._wanted
        self._loop.add_reader(self._selector.fileno(), self.interrupt)


def share_thread(loop: asyncio.AbstractEventLoop) -> None:
    """Runs `loop` whenever this process's Thespian transport would sleep.

    With a thread each, the two would wait for the GIL at each of a frame's system calls.
    """
    selector = _SharedSelector(loop)
    new_socket = _tcp.TCPTransport.new_socket

    def noting(transport: Any, *arguments: object) -> Any:
        selector.forget()
        return new_socket(transport, *arguments)

    _tcp.TCPTransport.new_socket = noting
    _tcp.selectors = SimpleNamespace(**vars(selectors) | {"DefaultSelector": selector})


# Actors inside a worker.


class _Address(ActorAddress):
    actor: Any


class _Ref(simpleSystemBase.ActorRef):  # type: ignore[misc]
    def __init__(self, base: "LoopBase", parent: "_Ref | None", address: _Address, actor: Actor) -> None:
        super().__init__(base.system, parent, address, actor)
        self._base = base
        self.actor_send = base.sender_for(address)
        self.children: list[_Address] = []

    def createActor(self, actor: type[Actor], *_: object, **__: object) -> ActorAddress:
        return self._base.create(actor, self)


class LoopBase(simpleSystemBase.ActorSystemBase):  # type: ignore[misc]
    """The in-process base, drained by the running asyncio loop. Unlike the stock one, it forgets dead actors."""

    def __init__(self, orphan_exited: Callable[[ActorAddress], None]) -> None:
        system = ActorSystem("simpleSystemBase", logDefs=False, transientUnique=True)
        super().__init__(system, logDefs=False)
        system._systemBase = self
        self._loop = asyncio.get_running_loop()
        self._mail: deque[tuple[Any, Any, object]] = deque()
        self._scheduled = False
        self._numbers = itertools.count()
        self._orphan_exited = orphan_exited

    def create(self, kind: type[Actor], parent: _Ref | None = None) -> ActorAddress:
        address = _Address(f"/A~{next(self._numbers)}")
        address.actor = kind()
        ref = self.actorRegistry[address.actorAddressString] = _Ref(self, parent, address, address.actor)
        address.actor._myRef = ref
        if parent:
            parent.children.append(address)
        return address

    def sender_for(self, sender: ActorAddress | None) -> Callable[[ActorAddress, object], None]:
        mail = self._mail

        def send(target: ActorAddress, message: object) -> None:
            mail.append((sender, target, message))
            if not self._scheduled:
                self._scheduled = True
                self._loop.call_soon(self._take_turn)

        return send

    def _take_turn(self) -> None:
        """Mail is delivered here alone, so no actor gets a message while any is in the middle of its work."""
        mail = self._mail
        try:
            while mail:
                sender, target, message = mail.popleft()
                target.actor.receiveMessage(message, sender)
                if type(message) is ActorExitRequest:
                    self._remove(target)
        finally:
            self._scheduled = False

    def _remove(self, address: _Address) -> None:
        if (ref := self.actorRegistry.pop(address.actorAddressString, None)) is None:
            return
        for child in reversed(ref.children):
            ref.actor_send(child, ActorExitRequest())
        if ref.parent is None:
            self._loop.call_soon(self._orphan_exited, address)
        else:
            ref.parent.children.remove(address)
            ref.actor_send(ref.parent.address, ChildActorExited(address))
