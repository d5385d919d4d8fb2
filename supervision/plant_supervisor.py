"""The plant supervisor: keeps one plant's runner, breakers and ports alive, one for one."""

import asyncio
import os

from attrs import Factory, define, frozen
from thespian.actors import ActorAddress, ActorExitRequest, ChildActorExited

from recloser.actors.base import PlantActor, Start
from recloser.actors.breaker import Breaker
from recloser.actors.commands import Ask, RestartActor
from recloser.actors.engine.alerts import clear_alert, raise_alert
from recloser.actors.envelopes import Exited, Reconfigured, Retire
from recloser.actors.model.errors import Refusal
from recloser.actors.plant import RUNNER, PlantConf
from recloser.actors.runner import CaseRunner
from recloser.actors.settings.conf_errors import unknown
from recloser.actors.views.rows import ActorRow
from recloser.ports.actor import LocalPort

from .isolated.remote_port import PortProcesses, RemotePort
from .restarts import RestartPolicy, Restarts


@frozen
class Supervise:
    """The conf to run by: the second message, and again at each reload."""

    conf: PlantConf
    policy: RestartPolicy


@frozen
class StoreChanged:
    """The store went down or came back. Either way, the runner starts again from what is on disk."""


@define
class _Child:
    kind: str
    port: str
    restarts: Restarts = Factory(Restarts)
    timer: asyncio.TimerHandle | None = None
    wanted_down: bool = False
    """Its exit was asked for, so it does not count against its budget."""


class PlantSupervisor(PlantActor):
    def _starting(self) -> None:
        self._children: dict[str, _Child] = {}
        self._plant.addresses.clear()

    def _receive_envelope(self, message: object, sender: ActorAddress) -> None:
        if isinstance(message, ChildActorExited):
            self._child_exited(message.childAddress)
        elif isinstance(message, Supervise):
            self._supervise(message)
        elif isinstance(message, StoreChanged):
            self._restart_now(RUNNER)
            self._update_held_alert()
        elif isinstance(message, Ask):
            self._operate(message)

    def _exiting(self) -> None:
        super()._exiting()
        self._plant.addresses.clear()
        for child in self._children.values():
            if child.timer:
                child.timer.cancel()

    def _supervise(self, order: Supervise) -> None:
        plant, before = self._plant, self._plant.conf.ports
        plant.conf = order.conf
        self._policy = order.policy
        for name, child in list(self._children.items()):
            if child.port and child.port not in plant.conf.ports:
                self._remove(name)
        for port, spec in plant.conf.ports.items():
            if f"port/{port}" not in self._children:
                self._add(f"port/{port}", _Child("port", port))
                self._add(f"breaker/{port}", _Child("breaker", port))
            elif spec.fingerprint != before[port].fingerprint:
                self._tell(f"port/{port}", Retire())
                self._start(f"port/{port}")
                self._tell(f"breaker/{port}", Reconfigured())
        if RUNNER in self._children:
            self._tell(RUNNER, Reconfigured())
        else:
            self._add(RUNNER, _Child("runner", ""))
        self._update_held_alert()

    def _update_held_alert(self) -> None:
        plant = self._plant
        if plant.store.down:
            return
        if plant.conf.held:
            raise_alert(plant, "plant_held", "", f"the plant is held, since its file has a mistake: {plant.conf.held}")
        else:
            clear_alert(plant, "plant_held", "")

    def _add(self, name: str, child: _Child) -> None:
        self._children[name] = child
        self._start(name)

    def _remove(self, name: str) -> None:
        if timer := self._children.pop(name).timer:
            timer.cancel()
        self._tell(name, ActorExitRequest())
        if not self._plant.store.down:
            clear_alert(self._plant, "held_down", name)

    def _start(self, name: str) -> None:
        plant = self._plant
        child = self._children[name]
        if child.timer:
            child.timer.cancel()
        child.timer = None
        child.wanted_down = False
        if not plant.store.down:  # an earlier worker may have raised it
            clear_alert(plant, "held_down", name)
        kind: type = CaseRunner if child.kind == "runner" else Breaker
        if child.kind == "port":
            spec = plant.conf.ports[child.port]
            kind = RemotePort if spec.isolated and plant.host.port_processes else LocalPort
        plant.addresses[name] = self.createActor(kind)
        self._tell(name, Start(plant, child.port))

    def _child_exited(self, address: ActorAddress) -> None:
        plant = self._plant
        name = next((name for name, known in plant.addresses.items() if known is address), "")
        plant.addresses.pop(name, None)
        for sibling in plant.addresses:
            if not sibling.startswith("port/"):
                self._tell(sibling, Exited(name, address))
        if child := self._children.get(name):
            if child.wanted_down:
                self._start(name)
            else:
                self._restart_later(name, "it keeps crashing; the log says why")

    def _restart_later(self, name: str, why: str) -> None:
        plant = self._plant
        child = self._children[name]
        child.restarts.count += 1
        delay_ms = child.restarts.delay_ms(self._policy, plant.host.clock.now_ms())
        child.timer = self._loop.call_later(delay_ms / 1000, self._start, name)
        if child.restarts.held and not plant.store.down:
            raise_alert(
                plant, "held_down", name, plant.conf.scrubber.text(f"{name} is held down for {delay_ms} ms: {why}")
            )

    def _restart_now(self, name: str) -> None:
        self._children[name].wanted_down = True
        if not self._tell(name, ActorExitRequest()):
            self._start(name)

    def _operate(self, ask: Ask) -> None:
        if not isinstance(ask.command, RestartActor):
            names = sorted(self._children, key=_listing_order)
            return ask.reply("done", [row for name in names for row in self._rows(name)])
        name = ask.command.child
        if name not in self._children:
            return ask.refuse(Refusal("not_found", "unknown_path", unknown("actor", name, self._children)))
        self._children[name].restarts.count += 1
        self._restart_now(name)
        return ask.reply("done", {})

    def _rows(self, name: str) -> list[ActorRow]:
        plant = self._plant
        child = self._children[name]
        state = child.restarts.state(name in plant.addresses)
        row = ActorRow(
            path=name, kind=child.kind, plant_id=plant.id, pid=os.getpid(), restarts=child.restarts.count, state=state
        )
        processes = plant.host.port_processes
        is_isolated = child.kind == "port" and plant.conf.ports[child.port].isolated
        if not is_isolated or not isinstance(processes, PortProcesses):
            return [row]
        row["restarts"] += plant.tally.get(("port_deaths", child.port), 0)
        pids = processes.pids(plant.id, child.port)
        if not pids:
            return [{**row, "pid": None, "state": "idle" if state == "running" else state}]
        return [{**row, "pid": pid, "path": f"{name}/{n}" if n else name} for n, pid in enumerate(pids)]


def _listing_order(name: str) -> tuple[str, str]:
    kind, _, port = name.partition("/")
    return port, kind
