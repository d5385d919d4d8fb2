"""In the worker, stands for a port that runs in processes of its own."""

import asyncio
import itertools
import os
from collections.abc import Callable

import attrs
from attrs import define
from thespian.actors import ActorAddress

from recloser.actors.base import PlantActor
from recloser.actors.envelopes import Abandon, Answer, Attempt, Retire
from recloser.actors.model.calls import Call, Result, crashed, retryable, timed_out
from recloser.actors.model.values import decode
from recloser.ports.host import START_HOOK_S

from ..transport.frames import Dismiss, Gone, PortCall, PortReply, Spawn, Spawned
from ..transport.process import ProcessActor
from ..transport.thespian_internals import Endpoint

IDLE_S = 300

_CALL_FIELDS = [attribute.name for attribute in attrs.fields(Call) if attribute.init]


@define(eq=False)
class PortProcess:
    name: str
    key: tuple[str, str]
    notify: Callable[["PortProcess", object], None]
    settings_version: str = ""
    """The plant's file when the process was forked, which it goes on seeing."""
    pid: int | None = None
    endpoint: Endpoint | None = None
    attempt: Attempt | None = None
    caller: ActorAddress | None = None
    timer: asyncio.TimerHandle | None = None


class PortProcesses:
    """A worker's dealings with the node supervisor, which alone creates processes."""

    def __init__(self, worker: ProcessActor) -> None:
        self._worker = worker
        self._numbers = itertools.count()
        self._by_name: dict[str, PortProcess] = {}
        self._by_endpoint: dict[Endpoint, PortProcess] = {}

    @property
    def all_gone(self) -> bool:
        return not self._by_name

    def spawn(self, plant_id: str, port: str, notify: Callable[[PortProcess, object], None]) -> PortProcess:
        process = PortProcess(f"port-{os.getpid()}-{next(self._numbers)}", (plant_id, port), notify)
        self._by_name[process.name] = process
        self._worker.post(self._worker.parent, Spawn(process.name, plant_id, port))
        return process

    def call(self, process: PortProcess, attempt: Attempt) -> None:
        assert process.endpoint
        fields = {name: getattr(attempt.call, name) for name in _CALL_FIELDS}
        self._worker.post(process.endpoint, PortCall(fields))

    def dismiss(self, process: PortProcess, *, gently: bool) -> None:
        process.key = ("", "")
        process.notify = lambda *_: None
        self._worker.post(self._worker.parent, Dismiss(process.name, gently))

    def pids(self, plant_id: str, port: str) -> list[int]:
        return [process.pid for process in self._by_name.values() if process.pid and process.key == (plant_id, port)]

    def received(self, envelope: Spawned | Gone | PortReply, peer: Endpoint) -> None:
        process = self._by_endpoint.get(peer) if isinstance(envelope, PortReply) else self._by_name.get(envelope.name)
        if process is None:
            return
        if isinstance(envelope, Spawned):
            process.pid = envelope.pid
            process.endpoint = (envelope.endpoint[0], envelope.endpoint[1])
            self._by_endpoint[process.endpoint] = process
        elif isinstance(envelope, Gone):
            del self._by_name[process.name]
            if process.endpoint and self._by_endpoint.pop(process.endpoint, None):
                self._worker.forget(process.endpoint)
        process.notify(process, envelope)


class RemotePort(PlantActor):
    """Its breaker lets through no more calls at once than the port may have processes."""

    def _starting(self) -> None:
        assert isinstance(self._plant.host.port_processes, PortProcesses)
        self._pool = self._plant.host.port_processes
        self._processes: list[PortProcess] = []
        self._retiring = False

    def _receive_envelope(self, message: object, sender: ActorAddress) -> None:
        if isinstance(message, Attempt):
            process = self._free_process()
            process.attempt = message
            process.caller = sender
            self._dispatch(process)
        elif isinstance(message, Abandon):
            for process in [p for p in self._processes if p.attempt and p.attempt.id == message.id]:
                self._end(process, None)
        elif isinstance(message, Retire):
            self._retiring = True
            self._exit_if_done()

    def _exiting(self) -> None:
        super()._exiting()
        self._retiring = False
        for process in list(self._processes):
            self._end(process, None)

    def _free_process(self) -> PortProcess:
        version = self._plant.conf.settings_version
        for process in [process for process in self._processes if process.attempt is None]:
            if process.settings_version == version:
                return process
            self._end(process, None)
        process = self._pool.spawn(self._plant.id, self._port, self._heard)
        self._processes.append(process)
        process.settings_version = version
        return process

    def _dispatch(self, process: PortProcess) -> None:
        """A call's deadline runs from when its process is ready."""
        assert process.attempt
        if process.endpoint is None:
            late = retryable("port_crashed", f"its process did not start within {START_HOOK_S} s", maybe_done=False)
            return self._end_in(process, START_HOOK_S, late)
        self._pool.call(process, process.attempt)
        deadline_ms = process.attempt.call.deadline_ms
        return self._end_in(process, deadline_ms / 1000, timed_out(deadline_ms))

    def _heard(self, process: PortProcess, envelope: object) -> None:
        if isinstance(envelope, Spawned):
            self._dispatch(process)
        elif isinstance(envelope, PortReply):
            self._answer(process, Result(*decode(envelope.result)))
            self._end_in(process, IDLE_S, None)
            self._exit_if_done()
        else:
            self._end(process, crashed("its process died"))

    def _answer(self, process: PortProcess, result: Result) -> None:
        if process.attempt and process.caller:
            self.send(process.caller, Answer(process.attempt.id, result))
        process.attempt = None

    def _end_in(self, process: PortProcess, delay_s: float, result: Result | None) -> None:
        if process.timer:
            process.timer.cancel()
        process.timer = self._loop.call_later(delay_s, self._end, process, result)

    def _end(self, process: PortProcess, result: Result | None) -> None:
        if process.timer:
            process.timer.cancel()
        self._processes.remove(process)
        self._pool.dismiss(process, gently=process.attempt is None)
        if result:
            self._plant.tally["port_deaths", self._port] += 1
            self._answer(process, result)
        self._exit_if_done()

    def _exit_if_done(self) -> None:
        if self._retiring and not any(process.attempt for process in self._processes):
            self._exit()
