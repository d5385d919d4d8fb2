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

from recloser.actors import commands
from recloser.actors.commands import Command, ListProcesses, Reload, RestartProcess
from recloser.actors.host.crash_marker import CrashMarker
from recloser.actors.model.errors import Refusal
from recloser.actors.model.values import Json, encode
from recloser.actors.settings.conf_errors import ConfError
from recloser.actors.views.rows import ActorRow
from recloser.ports.host import STOP_HOOK_S

from .child_process import Child
from .conf.last_reload import LastReload
from .conf.loader import load
from .gateway.extra import ExtraGateway
from .gateway.first import FirstGateway
from .isolated.port_process import IsolatedPort
from .monitoring import logs
from .transport.frames import (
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
from .transport.process import Boot, ProcessActor
from .transport.thespian_internals import Endpoint, fork_actor
from .worker import Worker

log = logging.getLogger("recloser")

TICK_MS = 250
START_MS = 30_000
"""How long a new process may take over its first heartbeat."""
GATEWAY = "gateway"
_STEADY = "steady"


class NodeSupervisor(ProcessActor):
    """Starts the gateways, the workers and isolated ports, and restarts one that exits or whose heartbeat stops. It
    also tells the gateways where the others are, and passes a reloaded conf to all of them."""

    inherited: ClassVar[tuple[Boot, socket.socket, LastReload, int]]
    """From the launcher: the boot values, the socket to it, its copy of the conf, and how often it has rebuilt."""

    def born(self) -> None:
        self._boot, self._launcher, self._last_reload, self._rebuilds = self.inherited
        self._send_exit_pipe()
        self._signals = _pipe_of_signals()
        self._gateways = [
            Child(f"{GATEWAY}-{index}" if index else GATEWAY, GATEWAY, index) for index in range(self._boot.gateways)
        ]
        self._workers = [
            Child(f"worker-{index}", "worker", index, crashed=bool(self._rebuilds), crash_marker=CrashMarker())
            for index in range(self._boot.workers)
        ]
        self._permanent = [*self._gateways, *self._workers]
        self._reloading: list[tuple[Endpoint, Response]] = []
        self._ports: dict[str, Child] = {}
        self._alerts: deque[Announce] = deque(maxlen=1000)
        self._drain_ms: int | None = None
        self.watched += [self._launcher.fileno(), self._signals]
        for child in self._permanent:
            self._start(child)
        if self._rebuilds:
            self._alert("node_rebuilt", "node", "the node supervisor died or hung, and the launcher rebuilt the node")
        steady_ms = self._boot.conf.registry.supervision.within_ms if self._rebuilds else 0
        self.wakeupAfter(timedelta(milliseconds=steady_ms), _STEADY)
        self._tick()

    def _send_exit_pipe(self) -> None:
        """Hands the launcher a pipe whose other end only this process holds, so that it sees a death at once."""
        theirs, ours = os.pipe()
        socket.send_fds(self._launcher, [b"0"], [theirs])
        os.close(theirs)
        held = [ours]
        os.register_at_fork(after_in_child=lambda: os.close(held.pop()) if held else None)

    @property
    def _children(self) -> list[Child]:
        return [*self._permanent, *self._ports.values()]

    def woken(self, payload: object) -> None:
        if payload == _STEADY:
            self._alert("node_rebuilt", "node", None)
        elif isinstance(payload, str):
            self._restart(next(child for child in self._children if child.name == payload))
        else:
            self._tick()

    def _tick(self) -> None:
        for child in self._children:
            child.patience_ms -= TICK_MS
            if child.pid and child.patience_ms < 0:
                log.error("a process has stopped answering, and is killed", extra={"actor": child.name})
                child.kill()
        self._report()
        self.wakeupAfter(timedelta(milliseconds=TICK_MS))

    def readable(self, descriptors: list[int]) -> None:
        if self._launcher.fileno() in descriptors:
            with suppress(BlockingIOError):
                self._drain(int(self._launcher.recv(32)))
        if self._signals in descriptors:
            with suppress(BlockingIOError):
                os.read(self._signals, 4096)
            for child in self._children:
                if child.has_exited():
                    self._exited(child)

    def received(self, envelope: object, peer: Endpoint) -> None:
        if isinstance(envelope, Heartbeat):
            if child := next((child for child in self._children if child.pid == envelope.pid), None):
                child.reloads = envelope.reloads
                self._heard(child, peer)
                self._answer_reloads()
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
            if envelope.gently and child.endpoint:
                self._tell(child, envelope)
            else:
                child.kill()

    def delivered(self) -> None:
        self._report()

    def _start(self, child: Child, **given: object) -> None:
        given |= {
            "boot": self._boot,
            "index": child.index,
            "crash_marker": child.crash_marker if child.crashed else None,
        }
        try:
            child.process = fork_actor(self, self._actor_of(child), given)
        except OSError as error:
            log.error("a process could not be started: %s", error, extra={"actor": child.name})
            self._exited(child)
            return
        child.reloads = self._boot.reloads
        child.patience_ms = float("inf") if child.owner else START_MS

    def _actor_of(self, child: Child) -> type[ProcessActor]:
        fleet = self._boot.fleet
        if child.kind == "port":
            return IsolatedPort
        if child.kind == "worker":
            return fleet.worker if fleet else Worker
        if child.index:
            return ExtraGateway
        return fleet.gateway if fleet else FirstGateway

    def _heard(self, child: Child, peer: Endpoint) -> None:
        is_new = child.endpoint is None
        child.endpoint = peer
        if child.owner:
            self._tell(child.owner, Spawned(child.name, child.pid or 0, list(peer)))
            return
        child.patience_ms = self._boot.conf.registry.supervision.heartbeat_timeout_ms
        if is_new:
            self._send_conf(child)
            self._send_roster()
            if self._drain_ms is not None:
                self._tell(child, Drain(0))
            self._alert("held_down", child.name, None)

    def _exited(self, child: Child) -> None:
        if child.endpoint:
            self.forget(child.endpoint)
        child.process = child.endpoint = None
        if child.owner:
            del self._ports[child.name]
            self._tell(child.owner, Gone(child.name))
            child = child.owner
        else:
            child.awaits_restart = True
            if child.kind == GATEWAY:
                self._boot.shared.connections[child.index] = 0
            self._send_roster()
            self._answer_reloads()
        orphans = [port for port in self._ports.values() if port.owner is child and child.awaits_restart]
        for port in orphans:  # a lock fences a dead worker's writes, but only this fences its ports' sends
            port.kill()
        if child.awaits_restart and not orphans:
            child.awaits_restart = False
            self._after_death(child)

    def _after_death(self, child: Child) -> None:
        if self._drain_ms is not None:
            self._go_on_draining()
            return
        child.restarts.count += 1
        child.crashed = not child.restarts.wanted
        delay_ms = child.restarts.delay_ms(self._boot.conf.registry.supervision, self._boot.clock.now_ms())
        log.warning("a process exited, and will be restarted", extra={"actor": child.name, "delay_ms": delay_ms})
        if child.restarts.held:
            self._alert("held_down", child.name, f"{child.name} keeps dying, and is held down for {delay_ms} ms")
            self._send_roster()
        if delay_ms:
            self.wakeupAfter(timedelta(milliseconds=delay_ms), child.name)
        else:
            self._restart(child)

    def _restart(self, child: Child) -> None:
        if child.pid is None and not child.awaits_restart and self._drain_ms is None:
            self._start(child)

    def _drain(self, within_ms: int) -> None:
        self._drain_ms = within_ms
        for child in reversed(self._permanent):
            self._tell(child, Drain(within_ms))
        self._go_on_draining()

    def _go_on_draining(self) -> None:
        """The gateways go last, by themselves, once the workers are gone and they have answered those who wait."""
        if not any(worker.pid for worker in self._workers) and not any(gateway.endpoint for gateway in self._gateways):
            self.die()

    def _tell(self, child: Child, envelope: object) -> None:
        if child.endpoint:
            self.post(child.endpoint, envelope)

    def _send_roster(self) -> None:
        def listed(children: list[Child]) -> list[Json]:
            return [child.endpoint or child.restarts.state(False) for child in children]

        for gateway in self._gateways:
            self._tell(gateway, Roster(listed(self._workers), listed(self._gateways)))

    def _report(self) -> None:
        """The node supervisor's own heartbeat. The node is ready once every gateway has been told of every worker."""
        ready = self.all_sent and all(child.endpoint for child in self._permanent)
        with suppress(OSError):  # the launcher is behind with its reading
            self._launcher.send(b"1" if ready else b"0")

    def _alert(self, kind: str, subject: str, message: str | None) -> None:
        self._alerts.append(Announce({"plant_id": None, "kind": kind, "subject": subject, "message": message}))
        self._pass_alerts()

    def _pass_alerts(self) -> None:
        while self._alerts and self._gateways[0].endpoint:
            self._tell(self._gateways[0], self._alerts.popleft())

    def _answer(self, request: Request, peer: Endpoint) -> None:
        command = commands.unpack(request.operation, request.arguments)
        try:
            response = Response(request.id, "done", encode(self._carry_out(command)))
        except Refusal as refusal:
            response = Response(request.id, refusal.kind, encode(refusal.problem))
        if isinstance(command, Reload) and response.kind == "done":
            self._reloading.append((peer, response))
        else:
            self.post(peer, response)

    def _carry_out(self, command: Command) -> Json:
        match command:
            case ListProcesses():
                return self._processes()
            case RestartProcess(name):
                return self._restart_by_name(name)
            case Reload():
                return self._reload()
        raise TypeError(command)

    def _answer_reloads(self) -> None:
        """Once every process runs by the new conf. One that has died will start with it."""
        if all(child.reloads == self._boot.reloads for child in self._permanent if child.pid):
            while self._reloading:
                self.post(*self._reloading.pop(0))

    def _send_conf(self, child: Child) -> None:
        if child.reloads != self._boot.reloads:
            self._tell(child, NewConf(self._boot.reloads, list(attrs.astuple(self._boot.conf.sources, recurse=False))))

    def _processes(self) -> list[ActorRow]:
        def row(path: str, kind: str, pid: int | None, restarts: int, state: str) -> ActorRow:
            return {"path": path, "kind": kind, "plant_id": None, "pid": pid, "restarts": restarts, "state": state}

        return [row("node", "node", os.getpid(), self._rebuilds, "running")] + [
            row(f"node/{c.name}", c.kind, c.pid, c.restarts.count, c.restarts.state(c.endpoint is not None))
            for c in self._permanent
        ]

    def _restart_by_name(self, name: str) -> Json:
        child = next((child for child in self._permanent if child.name == name), None)
        if child is None:
            raise Refusal("not_found", "unknown_path", f"the node has no process `{name}`; `tree` lists the paths")
        child.restarts.wanted = child.pid is not None
        if child.endpoint:
            self._tell(child, Dismiss(name, gently=True) if child.kind == GATEWAY else Drain(0))
        else:
            child.kill()
        self._restart(child)
        return {}

    def _reload(self) -> Json:
        try:
            conf = load(Path(self._boot.conf.sources.folder), self._boot.conf)
        except ConfError as error:
            mistakes = [str(mistake) for mistake in error.mistakes]
            raise Refusal(
                "invalid", "bad_conf", "the conf is refused, and nothing has changed", mistakes=mistakes
            ) from None
        try:
            self._last_reload.keep(conf.sources)
        except OSError as error:
            log.error("the conf could not be noted, so a rebuilt node would run by an earlier one: %s", error)
        self._boot = attrs.evolve(self._boot, conf=conf, reloads=self._boot.reloads + 1)
        logs.Formatter.scrubber = conf.scrubber
        for child in self._permanent:
            self._send_conf(child)
        return {"plants": len(conf.plants), "routes": len(conf.routes)}


def _pipe_of_signals() -> int:
    """It can be read once a signal has been handled. The only one here is a child's, which Thespian handles."""
    read, write = os.pipe()
    os.set_blocking(read, False)
    os.set_blocking(write, False)
    signal.set_wakeup_fd(write, warn_on_full_buffer=False)
    return read
