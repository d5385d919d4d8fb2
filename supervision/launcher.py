"""The launcher: holds the data folder's lock, builds the node, and rebuilds it if its supervisor dies or hangs."""

import ctypes
import fcntl
import gc
import json
import logging
import os
import resource
import secrets
import select
import signal
import socket
import ssl
import struct
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from attrs import evolve

from recloser.actors.files import write_durably
from recloser.actors.mistakes import ConfError
from recloser.ports.base import STOP_HOOK_S
from recloser.ports.store.folder import DataFolder
from recloser.supervision import logs, thespian_seams
from recloser.supervision.conf.loader import load
from recloser.supervision.conf.model import Conf
from recloser.supervision.node import NodeSupervisor
from recloser.supervision.process import Boot
from recloser.supervision.restarts import Restarts

log = logging.getLogger("recloser")

START_S = 60
_PR_SET_CHILD_SUBREAPER = 36
_F_GETOWN_EX = 16


class LaunchError(Exception):
    """The node cannot start. The message says why."""


class _Lifeline:
    """A pipe that only the launcher can write to. When it closes, the kernel kills the node's whole process group.

    This needs no thread and no cooperation, so it also ends a process that is frozen or stuck in a loop.
    """

    def __init__(self) -> None:
        self._read, self._write = os.pipe()
        self._session = os.getsid(0)
        self._armed = False
        os.register_at_fork(after_in_child=self._in_child)

    def _in_child(self) -> None:
        if self._write >= 0:
            os.close(self._write)
            self._write = -1
        if not self._armed and os.getsid(0) != self._session:  # Thespian's admin has made the group
            self._armed = True
            fcntl.fcntl(self._read, fcntl.F_SETOWN, -os.getpgrp())
            fcntl.fcntl(self._read, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(self._read, fcntl.F_SETFL, os.O_ASYNC)
            if select.select([self._read], [], [], 0)[0]:
                os._exit(1)

    @property
    def group(self) -> int:
        return int(struct.unpack("ii", fcntl.fcntl(self._read, _F_GETOWN_EX, bytes(8)))[1])


class Launcher:
    """Use it from a process with no other thread and no open store, since it forks."""

    def __init__(
        self, conf: Conf, data: Path, listen: tuple[str, int], workers: int, tls: ssl.SSLContext | None = None
    ) -> None:
        folder, self._lock = DataFolder.claim(data)
        try:
            family = socket.AF_INET6 if ":" in listen[0] else socket.AF_INET
            listener = socket.create_server(listen, family=family, backlog=4096)
        except OSError as error:
            why = os.strerror(error.errno) if error.errno and error.errno > 0 else error
            raise LaunchError(
                f"cannot listen on {listen[0]}:{listen[1]}: {why}; choose another with --listen"
            ) from None
        self._boot = Boot(conf, folder, folder.clock(), min(workers, folder.shards), listener, os.getpid(), tls)
        self.folder, self.url = folder, _url_of(listener, tls)
        self._restarts = Restarts()
        self._lifeline = _Lifeline()
        self._group = 0

    def __enter__(self) -> Self:
        _prepare_process()
        logs.Formatter.scrubber = self._boot.conf.scrubber
        if not (self.folder.path / "admin.token").exists():
            write_durably(self.folder.path / "admin.token", f"rcl_{secrets.token_urlsafe(32)}\n".encode())
        os.ftruncate(self._lock, 0)
        with suppress(OSError):  # on a full disk, commands need --url
            os.pwrite(
                self._lock,
                json.dumps({"url": self.url, "pid": os.getpid(), "conf": self._boot.conf.sources.folder}).encode(),
                0,
            )
        try:
            self._build()
            deadline = time.monotonic() + START_S
            while not self._ready:
                if time.monotonic() > deadline or self._restarts.count > 2:
                    raise LaunchError("the node did not start; the log above says why")
                self.tend(0.1)
        except BaseException:
            self._demolish()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._demolish()
        self._boot.listener.close()
        os.close(self._lock)

    def tend(self, wait_s: float) -> None:
        """Listens for the node supervisor for up to `wait_s`. Call it at least every second or so."""
        self._listen(wait_s)
        hung = self._silent_s * 1000 > self._boot.conf.registry.supervision.heartbeat_timeout_ms * 2
        if self._reap() or hung:
            log.error("the node supervisor or Thespian's admin has %s; rebuilding the node", "hung" if hung else "died")
            self._demolish()
            self._restarts.count += 1
            policy = self._boot.conf.registry.supervision
            time.sleep(min(1000, self._restarts.delay_ms(policy, self._boot.clock.now_ms())) / 1000)
            with suppress(ConfError):  # it may have been reloaded since the start
                self._boot = evolve(self._boot, conf=load(Path(self._boot.conf.sources.folder)))
                logs.Formatter.scrubber = self._boot.conf.scrubber
            self._build()

    def drain(self, within_ms: int | None = None) -> None:
        """Lets running cases finish for a bounded time. What is left stays queued on disk."""
        within_ms = self._boot.conf.registry.supervision.drain_ms if within_ms is None else within_ms
        deadline = time.monotonic() + within_ms / 1000 + STOP_HOOK_S + 2
        with suppress(OSError):
            self._line.send(str(within_ms).encode())
        while time.monotonic() < deadline and not self._reap():
            self._listen(0.1)

    def _build(self) -> None:
        self._line, theirs = socket.socketpair(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._ready, self._silent_s, self._listened_s = False, 0.0, time.monotonic()
        self._node: int | None = None
        self._admin = 0
        NodeSupervisor.inherited = self._boot, theirs, self._restarts.count
        sys.stdout.flush()
        gc.collect()
        gc.freeze()  # or a child's collector would touch, and so copy, every inherited page
        try:
            system = thespian_seams.start_system(self.folder.path / "thespian.log")
            system.createActor(NodeSupervisor)
            thespian_seams.detach(system)
        except Exception:
            log.exception("the actor system did not start")
            self._silent_s = float("inf")
        finally:
            self._group = self._lifeline.group
            theirs.close()

    def _listen(self, wait_s: float) -> None:
        # A long gap means that the launcher itself was stalled, and is not held against the node.
        self._silent_s += min(0.5, (now_s := time.monotonic()) - self._listened_s)
        self._listened_s = now_s
        if select.select([self._line.fileno(), *([self._node] if self._node else [])], [], [], wait_s)[0]:
            with suppress(OSError):
                while report := self._line.recv(64).split():
                    self._silent_s, self._ready = 0, report[1] == b"1"
                    if self._node is None:
                        self._node = os.pidfd_open(int(report[0]))
                        self._admin = int(
                            Path(f"/proc/{int(report[0])}/stat").read_text().rpartition(")")[2].split()[1]
                        )

    def _reap(self) -> bool:
        """Collects the orphans that have fallen to the launcher. True if the node is broken."""
        broken = self._node is not None and bool(select.select([self._node], [], [], 0)[0])
        with suppress(ChildProcessError):
            while self._group and (pid := os.waitpid(-self._group, os.WNOHANG)[0]):
                broken |= pid != self._group and (
                    self._node is None or pid == self._admin or self._admin == os.getpid()
                )
        return broken

    def _demolish(self) -> None:
        """Returns once no process of the node is left, so none can write or send beside its successor."""
        if self._group:
            with suppress(ProcessLookupError):
                os.killpg(self._group, signal.SIGKILL)
            with suppress(ChildProcessError):
                while True:
                    os.waitpid(-self._group, 0)
        self._group = 0
        self._line.close()
        if self._node is not None:
            os.close(self._node)
            self._node = None


def _prepare_process() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # Thespian's admin daemonises, and falls to us
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _url_of(listener: socket.socket, tls: ssl.SSLContext | None) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
