"""The node supervisor: the only creator of processes. It has no threads and no store, so it is safe to fork."""

import logging
import os
import signal
import socket
from collections import deque
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import ClassVar

import attrs
from attrs import Factory, define

from recloser.actors.envelopes import Refusal
from recloser.actors.mistakes import ConfError
from recloser.actors.values import Json, encode
from recloser.ports.base import STOP_HOOK_S
from recloser.supervision import logs
from recloser.supervision.conf.loader import load
from recloser.supervision.frames import (
    Announce,
    Dismiss,
    Drain,
    Gone,
    Heartbeat,
    NewConf,
    Request,
    Response,
    Roster,
    Spawn,
    Spawned,
)
from recloser.supervision.gateway.actor import Gateway
from recloser.supervision.port_host import PortHost
from recloser.supervision.process import Boot, ProcessActor
from recloser.supervision.restarts import Restarts
from recloser.supervision.thespian_seams import Endpoint, fork_actor
from recloser.supervision.worker import Worker

log = logging.getLogger("recloser")

TICK_MS = 250
START_MS = 30_000
"""How long a new process may take over its first heartbeat."""
GATEWAY = "gateway"


@define(eq=False)
class Child:
    name: str
    kind: str
    index: int = 0
    owner: "Child | None" = None
    """For an isolated port, its worker."""
    restarts: Restarts = Factory(Restarts)
    pid: int | None = None
    pidfd: int | None = None
    endpoint: Endpoint | None = None
    patience_ms: float = 0
    """Counted down in ticks, so that a node supervisor which was itself stalled blames nobody."""
    awaits_restart: bool = False
    outdated: bool = False
    """The conf was reloaded while it was starting."""

    def kill(self) -> None:
        if self.pidfd is not None:
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(self.pidfd, signal.SIGKILL)


class NodeSupervisor(ProcessActor):
    inherited: ClassVar[tuple[Boot, socket.socket, int]]
    """Set by the launcher before it forks: the boot values, the line to the launcher, and how often it has rebuilt."""

    def born(self) -> None:
        self._boot, self._launcher, self._rebuilds = self.inherited
        self._gateway = Child(GATEWAY, GATEWAY)
        self._workers = [Child(f"worker-{index}", "worker", index) for index in range(self._boot.workers)]
        self._ports: dict[str, Child] = {}
        self._alerts: deque[Announce] = deque(maxlen=1000)
        self._drain_ms: int | None = None
        self.watched.append(self._launcher.fileno())
        for child in (self._gateway, *self._workers):
            self._start(child)
        if self._rebuilds:
            self._alert("node_rebuilt", "node", "the node supervisor died or hung, and the launcher rebuilt the node")
        self.woken(None)

    @property
    def _children(self) -> list[Child]:
        return [self._gateway, *self._workers, *self._ports.values()]

    def woken(self, payload: object) -> None:
        if isinstance(payload, str):
            return self._restart(next(child for child in self._children if child.name == payload))
        for child in self._children:
            child.patience_ms -= TICK_MS
            if child.pid and child.patience_ms < 0:
                log.error("a process has stopped answering, and is killed", extra={"actor": child.name})
                child.kill()
        self._report()
        return self.wakeupAfter(timedelta(milliseconds=TICK_MS))

    def readable(self, descriptors: list[int]) -> None:
        if self._launcher.fileno() in descriptors:
            with suppress(BlockingIOError):
                self._drain(int(self._launcher.recv(32)))
        for child in self._children:
            # A descriptor's number may by now belong to a new child, so ask the kernel again.
            if child.pidfd in descriptors and _has_exited(child):
                self._exited(child)

    def received(self, envelope: object, peer: Endpoint) -> None:
        if isinstance(envelope, Heartbeat):
            if child := next((child for child in self._children if child.pid == envelope.pid), None):
                self._heard(child, peer)
        elif isinstance(envelope, Announce):
            self._alerts.append(envelope)
            self._pass_alerts()
        elif isinstance(envelope, Request):
            self._answer(envelope, peer)
        elif isinstance(envelope, Spawn):
            if owner := next((worker for worker in self._workers if worker.endpoint == peer), None):
                self._ports[envelope.name] = port = Child(envelope.name, "port", owner=owner)
                self._start(port, plant_id=envelope.plant_id, port=envelope.port)
        elif isinstance(envelope, Dismiss) and (child := self._ports.get(envelope.name)):
            child.patience_ms = STOP_HOOK_S * 1000
            self._tell(child, envelope) if envelope.gently and child.endpoint else child.kill()

    def _start(self, child: Child, **given: object) -> None:
        actor = {GATEWAY: Gateway, "worker": Worker, "port": PortHost}[child.kind]
        given |= {"boot": self._boot, "index": child.index, "after_crash": bool(child.restarts.count or self._rebuilds)}
        try:
            child.pid = fork_actor(self, actor, given)
        except OSError as error:
            log.error("a process could not be started: %s", error, extra={"actor": child.name})
            return self._exited(child)
        child.pidfd, child.outdated = os.pidfd_open(child.pid), False
        child.patience_ms = float("inf") if child.owner else START_MS
        return self.watched.append(child.pidfd)

    def _heard(self, child: Child, peer: Endpoint) -> None:
        is_new, child.endpoint = child.endpoint is None, peer
        if child.owner:
            return self._tell(child.owner, Spawned(child.name, child.pid or 0, list(peer)))
        child.patience_ms = self._boot.conf.registry.supervision.heartbeat_timeout_ms
        if is_new:
            if child.outdated:
                self._tell(child, NewConf(list(attrs.astuple(self._boot.conf.sources, recurse=False))))
            if self._drain_ms is not None and child is not self._gateway:
                self._tell(child, Drain(0))
            if child.restarts.held:
                self._alert("held_down", child.name, None)
            self._send_roster()
            self._pass_alerts()
            self._report()
        return None

    def _exited(self, child: Child) -> None:
        if child.pidfd is not None:
            self.watched.remove(child.pidfd)
            os.close(child.pidfd)
        if child.endpoint:
            self.forget(child.endpoint)
        child.pid = child.pidfd = child.endpoint = None
        if child.owner:
            del self._ports[child.name]
            self._tell(child.owner, Gone(child.name))
            child = child.owner
        else:
            child.awaits_restart = True
            self._send_roster()
        orphans = [port for port in self._ports.values() if port.owner is child and child.awaits_restart]
        for port in orphans:  # a lock fences a dead worker's writes, but only this fences its ports' sends
            port.kill()
        if child.awaits_restart and not orphans:
            child.awaits_restart = False
            self._after_death(child)

    def _after_death(self, child: Child) -> None:
        if self._drain_ms is not None:
            return self._go_on_draining()
        child.restarts.count += 1
        delay_ms = child.restarts.delay_ms(self._boot.conf.registry.supervision, self._boot.clock.now_ms())
        log.warning("a process exited, and will be restarted", extra={"actor": child.name, "delay_ms": delay_ms})
        if child.restarts.held:
            self._alert("held_down", child.name, f"{child.name} keeps dying, and is held down for {delay_ms} ms")
            self._send_roster()
        return self.wakeupAfter(timedelta(milliseconds=delay_ms), child.name) if delay_ms else self._restart(child)

    def _restart(self, child: Child) -> None:
        if child.pid is None and not child.awaits_restart and self._drain_ms is None:
            self._start(child)

    def _drain(self, within_ms: int) -> None:
        self._drain_ms = within_ms
        for child in (*self._workers, self._gateway):
            self._tell(child, Drain(within_ms))
        self._go_on_draining()

    def _go_on_draining(self) -> None:
        """The gateway goes last, by itself, once its roster is empty and it has answered those who wait."""
        if not any(worker.pid for worker in self._workers) and self._gateway.endpoint is None:
            self.die()

    def _tell(self, child: Child, envelope: object) -> None:
        if child.endpoint:
            self.post(child.endpoint, envelope)

    def _send_roster(self) -> None:
        self._tell(self._gateway, Roster([w.endpoint or w.restarts.state(False) for w in self._workers]))

    def _report(self) -> None:
        """The node supervisor's own heartbeat."""
        ready = all(child.endpoint for child in (self._gateway, *self._workers))
        with suppress(BlockingIOError):
            self._launcher.send(f"{os.getpid()} {int(ready)}".encode())

    def _alert(self, kind: str, subject: str, message: str | None) -> None:
        self._alerts.append(Announce({"plant_id": None, "kind": kind, "subject": subject, "message": message}))
        self._pass_alerts()

    def _pass_alerts(self) -> None:
        while self._alerts and self._gateway.endpoint:
            self._tell(self._gateway, self._alerts.popleft())

    def _answer(self, request: Request, peer: Endpoint) -> None:
        try:
            status, value = 200, getattr(self, f"_do_{request.operation}")(**request.arguments)
        except Refusal as refusal:
            status, value = refusal.status, refusal.problem
        self.post(peer, Response(request.id, status, encode(value)))

    def _do_tree(self) -> Json:
        def row(path: str, kind: str, pid: int | None, restarts: int, state: str) -> Json:
            return {"path": path, "kind": kind, "plant_id": None, "pid": pid, "restarts": restarts, "state": state}

        return [row("node", "node", os.getpid(), self._rebuilds, "running")] + [
            row(f"node/{c.name}", c.kind, c.pid, c.restarts.count, c.restarts.state(c.endpoint is not None))
            for c in (self._gateway, *self._workers)
        ]

    def _do_restart(self, name: str) -> Json:
        child = next((child for child in (self._gateway, *self._workers) if child.name == name), None)
        if child is None:
            raise Refusal(404, "unknown_path", f"the node has no process `{name}`; `tree` lists the paths")
        self._tell(child, Drain(0)) if child.endpoint and child is not self._gateway else child.kill()
        self._restart(child)
        return {}

    def _do_reload(self) -> Json:
        try:
            conf = load(Path(self._boot.conf.sources.folder))
        except ConfError as error:
            mistakes = [str(mistake) for mistake in error.mistakes]
            raise Refusal(422, "bad_conf", "the conf is refused, and nothing has changed", mistakes=mistakes) from None
        self._boot, logs.Formatter.scrubber = attrs.evolve(self._boot, conf=conf), conf.scrubber
        for child in (self._gateway, *self._workers):
            child.outdated = child.endpoint is None
            self._tell(child, NewConf(list(attrs.astuple(conf.sources, recurse=False))))
        return {"plants": len(conf.plants), "routes": len(conf.routes)}


def _has_exited(child: Child) -> bool:
    assert child.pidfd is not None
    try:
        return os.waitid(os.P_PIDFD, child.pidfd, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
    except ChildProcessError:  # Thespian has reaped it already
        return True
