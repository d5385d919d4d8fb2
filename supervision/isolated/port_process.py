"""A process that runs one plant's isolated port, one call at a time."""

import asyncio
import inspect
import logging
import os
import signal
from typing import Any, cast

import attrs

from recloser.actors.model.calls import Call, Result
from recloser.actors.model.store import PlantStore
from recloser.actors.model.values import encode
from recloser.actors.plant import Host, Plant
from recloser.ports.base import new_port
from recloser.ports.host import PortHost, without_loop
from recloser.ports.results import checked_result, failure

from ..conf.added_plants import AddedPlants
from ..transport.frames import Dismiss, Heartbeat, PortCall, PortReply
from ..transport.process import Boot, ProcessActor
from ..transport.thespian_internals import Endpoint

log = logging.getLogger("recloser")


class IsolatedPort(ProcessActor):
    """No event loop runs here, so that a plain `def` may start its own. An `async` hook gets one while it runs."""

    def born(self) -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        boot: Boot = self.given["boot"]
        plant_id = self.given["plant_id"]
        self._name = self.given["port"]
        if not boot.conf.has_file_of(plant_id):
            added = AddedPlants(boot.clock)
            added.read_file(boot.file_of(plant_id), plant_id)
            added.add_to(boot.conf)
        host = Host(boot.folder.path, boot.clock)
        self._plant = Plant(plant_id, boot.conf.plants[plant_id], cast(PlantStore, None), host)
        self._runner = asyncio.Runner()
        self._host: PortHost | None = None
        self._start_failure: BaseException | None = None
        try:
            without_loop(self._port_host().start())
        except BaseException as error:
            self._start_failure = error
        self.post(self.parent, Heartbeat(os.getpid()))

    def received(self, envelope: object, peer: Endpoint) -> None:
        if isinstance(envelope, PortCall):
            result = self._answer(Call(**envelope.fields))
            self.post(peer, PortReply(encode(attrs.astuple(result, recurse=False))))
        elif isinstance(envelope, Dismiss):
            if self._host:
                without_loop(self._host.stop())
            self.die()

    def _answer(self, call: Call) -> Result:
        try:
            earlier = self._start_failure
            self._start_failure = None
            if earlier:
                raise earlier
            return checked_result(without_loop(self._port_host().handle(call)), call, self._plant.conf)
        except BaseException as error:
            return failure(error, call, self._name, self._plant.conf)

    def _port_host(self) -> PortHost:
        if self._host is None:
            self._host = PortHost(new_port(self._plant, self._plant.conf.ports[self._name]), self._finish)
        return self._host

    async def _finish(self, value: Any) -> Any:
        return self._runner.run(value) if inspect.iscoroutine(value) else value
