"""The launcher: holds the data folder's lock, builds the node, and rebuilds it if its supervisor dies or hangs."""

import gc
import json
import logging
import os
import resource
import secrets
import select
import socket
import ssl
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self

from attrs import evolve

from recloser.actors.model.errors import RecloserError
from recloser.actors.settings.conf_errors import ConfError
from recloser.actors.streams.durable_files import write_durably
from recloser.ports import linux
from recloser.ports.host import STOP_HOOK_S
from recloser.ports.store.folder import DataFolder
from recloser.ports.store.pruning import remove_drafts

from .conf.last_reload import LastReload
from .conf.loader import build
from .conf.model import Conf
from .lifeline import Lifeline
from .monitoring import logs
from .node_supervisor import NodeSupervisor
from .restarts import Restarts
from .transport import thespian_internals
from .transport.process import Boot

if TYPE_CHECKING:
    from .fleet.joining import Fleet

log = logging.getLogger("recloser")

START_S = 60
_MACOS_MOST_FILES = 10240


class LaunchError(RecloserError):
    """The node cannot start. The message says why."""


class Launcher:
    """Use it from a process with no other thread and no open store, since it forks."""

    def __init__(
        self,
        conf: Conf,
        data: Path,
        listen: tuple[str, int],
        workers: int,
        tls: ssl.SSLContext | None = None,
        fleet: "Fleet | None" = None,
        gateways: int = 1,
    ) -> None:
        folder, self._lock = DataFolder.claim(data, workers)
        folder.belong_to(fleet.node if fleet else None)
        try:
            family = socket.AF_INET6 if ":" in listen[0] else socket.AF_INET
            listener = socket.create_server(listen, family=family, backlog=4096)
        except OSError as error:
            why = os.strerror(error.errno) if error.errno and error.errno > 0 else error
            raise LaunchError(
                f"cannot listen on {listen[0]}:{listen[1]}: {why}; choose another with --listen"
            ) from None
        self.folder = folder
        self.url = _url_of(listener, tls)
        member = fleet.join(folder, conf, self.url) if fleet else None
        clock = member.clock.as_clock() if member else folder.clock()
        if workers > folder.shards:
            log.warning("the data folder has %d shards, so only that many workers run", folder.shards)
            workers = folder.shards
        self._boot = Boot(conf, folder, clock, workers, listener, os.getpid(), tls, member, gateways)
        self._restarts = Restarts()
        self._lifeline = Lifeline()
        self._last_reload = LastReload()
        self._ready = False
        self._build_at_s = 0.0
        self._socket: socket.socket | None = None
        self._exit_pipes: list[int] = []
        """The pipe that closes when the node supervisor dies, once it has sent it."""

    def __enter__(self) -> Self:
        _prepare_process()
        logs.Formatter.scrubber = self._boot.conf.scrubber
        if not (token_file := self.folder.path / "admin.token").exists():
            try:
                write_durably(token_file, f"rcl_{secrets.token_urlsafe(32)}\n".encode())
            except OSError as error:
                raise LaunchError(f"cannot write {token_file}: {error.strerror}") from None
        note = json.dumps({"url": self.url, "pid": os.getpid(), "conf": self._boot.conf.sources.folder}).encode()
        with suppress(OSError):  # over the last note, whose block is ours even on a full disk
            os.ftruncate(self._lock, os.pwrite(self._lock, note, 0))
        try:
            deadline = time.monotonic() + START_S
            while not self._ready:
                if time.monotonic() > deadline or self._restarts.count > 2:
                    raise LaunchError("the node did not start; the log above says why")
                self.tend(0.1)
        except BaseException:
            self._tear_down()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._tear_down()
        self._boot.listener.close()
        os.close(self._lock)

    def tend(self, wait_s: float) -> None:
        """Listens for the node supervisor for up to `wait_s`. Call it at least every second or so."""
        _reap_orphans()
        if self._socket is None:
            time.sleep(max(0, min(wait_s, self._build_at_s - time.monotonic())))
            if time.monotonic() >= self._build_at_s:
                self._build()
            return
        self._listen(wait_s)
        if self._broken or self._silent_s > self._patience_s:
            self._tear_down()
            self._restarts.count += 1
            delay_ms = self._restarts.delay_ms(self._boot.conf.registry.supervision, self._boot.clock.now_ms())
            self._build_at_s = time.monotonic() + delay_ms / 1000
            what = "keeps dying, and is held down" if self._restarts.held else "died" if self._broken else "hung"
            log.error("the node %s; it will be rebuilt", what, extra={"delay_ms": delay_ms})

    def drain(self, within_ms: int | None = None) -> None:
        """Lets running cases finish for a bounded time. What is left stays queued on disk."""
        within_ms = self._boot.conf.registry.supervision.drain_ms if within_ms is None else within_ms
        deadline = time.monotonic() + within_ms / 1000 + STOP_HOOK_S + 2
        if self._socket:
            with suppress(OSError):
                self._socket.send(str(within_ms).encode())
            while time.monotonic() < deadline and not self._broken:
                self._listen(0.1)

    @property
    def _patience_s(self) -> float:
        return self._boot.conf.registry.supervision.heartbeat_timeout_ms * 2 / 1000

    def _build(self) -> None:
        self._take_reloaded_conf()
        remove_drafts(self.folder.path / "streams", older_than_s=0)  # no process is left that could be writing one
        self._socket, theirs = socket.socketpair(type=socket.SOCK_DGRAM)
        self._socket.setblocking(False)
        theirs.setblocking(False)
        self._broken = False
        self._silent_s = 0.0
        NodeSupervisor.inherited = self._boot, theirs, self._last_reload, self._restarts.count
        sys.stdout.flush()
        gc.collect()
        gc.freeze()  # or a child's collector would touch, and so copy, every inherited page
        linux.release_free_memory()
        try:
            system = thespian_internals.start_system(self.folder.path / "thespian.log")
            try:
                thespian_internals.create_root(system, NodeSupervisor, self._patience_s)
            finally:
                thespian_internals.detach(system)
            self._lifeline.end_admin()
        except Exception:
            log.exception("the actor system did not start")
            self._broken = True
        finally:
            self._listened_s = time.monotonic()
            theirs.close()

    def _take_reloaded_conf(self) -> None:
        with suppress(ConfError):  # a file that the conf names has changed since, so the last good conf stands
            if sources := self._last_reload.take():
                self._boot = evolve(self._boot, conf=build(sources))
                logs.Formatter.scrubber = self._boot.conf.scrubber

    def _listen(self, wait_s: float) -> None:
        assert self._socket
        # A long gap means that the launcher itself was stalled, and is not held against the node.
        now_s = time.monotonic()
        self._silent_s += min(0.5, now_s - self._listened_s)
        self._listened_s = now_s
        readable = select.select([self._socket.fileno(), *self._exit_pipes], [], [], wait_s)[0]
        self._broken |= any(pipe in readable for pipe in self._exit_pipes)
        with suppress(BlockingIOError, ConnectionError):
            while True:
                report, pipes, _, _ = socket.recv_fds(self._socket, 1, 1)
                self._exit_pipes += pipes
                self._silent_s = 0
                self._ready = report == b"1"

    def _tear_down(self) -> None:
        self._lifeline.end_group()
        if self._socket:
            self._socket.close()
        while self._exit_pipes:
            os.close(self._exit_pipes.pop())
        self._socket = None
        self._ready = False


def _prepare_process() -> None:
    linux.adopt_orphans()  # Thespian's admin daemonises
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    for files in (most, _MACOS_MOST_FILES):  # macOS calls it unlimited, and may then refuse that
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (files, most))
            break


def _reap_orphans() -> None:
    """Among them are programs that a port started and that have left the node's group."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _url_of(listener: socket.socket, tls: ssl.SSLContext | None) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    if ":" in host:
        host = f"[{host}]"
    scheme = "https" if tls else "http"
    return f"{scheme}://{host}:{port}"
