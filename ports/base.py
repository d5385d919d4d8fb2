"""The class that every port extends. Its hooks, deadlines and crashes are handled here, once."""

import asyncio
import logging
from collections.abc import AsyncIterable, Awaitable, Mapping
from pathlib import Path
from typing import Any, ClassVar

from attrs import frozen
from thespian.actors import ActorAddress

from recloser.actors import streams
from recloser.actors.base import PlantActor
from recloser.actors.calls import Call, Result, ok, timed_out
from recloser.actors.envelopes import Abandon, Answer, Attempt, Retire
from recloser.actors.interrupts import interruptible
from recloser.actors.plant import Plant
from recloser.actors.values import Json, settle
from recloser.ports.results import failure, sealed

log = logging.getLogger("recloser")

START_HOOK_S = 120
STOP_HOOK_S = 5

stopping: "set[asyncio.Task[None]]" = set()
"""Stop hooks that are still running. A process waits for them before it ends."""


@frozen
class NoSettings:
    pass


class PlantView:
    """What a port may know of the one plant that it serves."""

    def __init__(self, plant: Plant) -> None:
        self._plant = plant
        self.id = plant.id
        self.data_dir: Path = plant.host.data
        """The node's data folder. Keep files under `<kind>/<plant id>/`, and backups take them along."""

    @property
    def conf_dir(self) -> Path:
        return self._plant.conf.folder

    @property
    def settings(self) -> Any:
        """The plant's file as it is now: the application's `plant_settings` class, or else a mapping."""
        conf = self._plant.conf
        return conf.settings if conf.typed_settings is None else conf.typed_settings

    def get(self, key: str) -> Json:
        """From the durable state that this plant's ports share, or None. For ports that run in the worker."""
        return self._plant.store.table("port_state").get(key)

    def put(self, key: str, value: Json) -> None:
        """On disk no later than the result of the call that wrote it."""
        self._plant.store.table("port_state").put(key, settle(value, self._plant.conf.limits.nesting)[0])


class PortActor(PlantActor):
    """Subclass it and write `handle`. There is one instance for each plant, or for each of a plant's processes."""

    Settings: ClassVar[type] = NoSettings
    """An attrs class of the keys that this port takes in the registry. A `Path` is taken from the conf folder."""
    defaults: ClassVar[Mapping[str, Json]] = {}
    """Keys of the registry's `defaults:` that this kind of port sets otherwise. A port's own entry overrides them."""

    settings: Any
    plant: PlantView
    _served_plant: Plant

    def handle(self, call: Call) -> Result | Awaitable[Result]:
        """Answers one attempt. An `async def` runs in the plant's worker; a plain `def` in a process of its own."""
        raise NotImplementedError

    def start(self) -> Awaitable[None] | None:
        """Runs before the first call, where `handle` runs, and again before the next call if it raises."""

    def stop(self) -> Awaitable[None] | None:
        """Runs after the last call, if `start` ran: at shutdown, or when the settings change. Not after a kill."""

    @classmethod
    def describe(cls, settings: Any) -> Mapping[str, Json]:
        """Facts that routes may read as `plant.ports.<name>`. A `provider` among them labels the port's breaker."""
        return {}

    async def save_stream(self, call: Call, chunks: AsyncIterable[bytes]) -> Json:
        """Writes a stream into the data folder, and returns the body that `streaming_split` reads it by."""
        conf = self._served_plant.conf
        return await streams.save(
            chunks, self._served_plant.streams, call.case_id, conf.limits.stream_bytes, conf.scrubber
        )

    @property
    def reply_bytes(self) -> int:
        """The most that a reply may hold."""
        return self._served_plant.conf.limits.reply_bytes

    def _starting(self) -> None:
        """A subclass may well reuse `_plant`, `_port` or `_loop`, so they are not read after this."""
        attach(self, self._plant, self._port)
        self.__name, self.__loop = self._port, self._loop
        self.__in_hand: dict[int, tuple[asyncio.Task[None] | None, asyncio.TimerHandle | None, ActorAddress]] = {}
        self.__start_hook: asyncio.Task[None] | None = None
        self.__start_error: asyncio.Future[BaseException | None] | None = None
        self.__started = self.__retiring = False
        self.__waits = False
        """Whether `handle` has been seen to wait. A plain task is then cheaper than a start in place."""

    def _receive_envelope(self, message: object, sender: ActorAddress) -> None:
        if type(message) is Attempt:
            self.__in_hand[message.id] = None, None, sender
            host, work, was_started = self._served_plant.host, self.__serve(message), self.__started
            if host.witness:
                task = host.starter.start(self.__loop, host.witness.watch(message.call.case_id, work))
            else:
                task = self.__loop.create_task(work) if self.__waits else host.starter.start(self.__loop, work)
            if task:
                self.__waits, deadline_s = was_started, message.call.deadline_ms / 1000
                timer = self.__loop.call_later(deadline_s, self.__overdue, message, self.__loop.time() + deadline_s)
                self.__in_hand[message.id] = task, timer, sender
        elif type(message) is Abandon:
            self.__drop(message.id)
        elif type(message) is Retire:
            self.__retiring = True
            self.__drop(-1)

    def _exiting(self) -> None:
        super()._exiting()
        self.__retiring = False
        for call_id in list(self.__in_hand):
            self.__drop(call_id)
        if self.__start_hook:
            self.__start_hook.cancel()
        if self.__started:
            stopping.add(task := self.__loop.create_task(self.__stop()))
            task.add_done_callback(stopping.discard)

    def __drop(self, call_id: int, answer: Answer | None = None, *, finished: bool = False) -> None:
        if held := self.__in_hand.pop(call_id, None):
            task, timer, caller = held
            if timer:
                timer.cancel()
            if answer:
                self._post(caller, answer)
            if task and not finished:
                task.cancel()
        if self.__retiring and not self.__in_hand:
            self._exit()

    def __overdue(self, attempt: Attempt, due_s: float) -> None:
        deadline_ms = attempt.call.deadline_ms
        starved = (self.__loop.time() - due_s) * 1000 > max(50, deadline_ms / 2)  # the worker was busy, not the service
        result = ok() if attempt.call.accepted else timed_out(deadline_ms)
        self.__drop(attempt.id, Answer(attempt.id, result, our_fault=starved))

    @interruptible
    async def __serve(self, attempt: Attempt) -> None:
        call = attempt.call
        try:
            if not self.__started:
                await self.__start()
            result = sealed(await self.handle(call), call, self._served_plant.conf)  # type: ignore[misc]
        except BaseException as error:
            if attempt.id not in self.__in_hand:
                return
            result = failure(error, call, self.__name, self._served_plant.conf)
        self.__drop(attempt.id, Answer(attempt.id, result), finished=True)

    async def __start(self) -> None:
        """A hook that waits gets a task of its own, so that one which outlasts a call's deadline still gets done."""
        if self.__start_error is None or self.__start_error.done():
            self.__start_error = self.__loop.create_future()
            self.__start_hook = self._served_plant.host.starter.start(
                self.__loop, self.__run_start_hook(self.__start_error)
            )
        if error := await asyncio.shield(self.__start_error):
            raise error

    @interruptible
    async def __run_start_hook(self, ending: "asyncio.Future[BaseException | None]") -> None:
        try:
            async with asyncio.timeout(START_HOOK_S):
                await settled(self.start())
        except BaseException as error:
            ending.set_result(error)
        else:
            self.__started = True
            ending.set_result(None)

    @interruptible
    async def __stop(self) -> None:
        try:
            async with asyncio.timeout(STOP_HOOK_S):
                await settled(self.stop())
        except BaseException:
            log.exception("a port's stop hook raised", extra={"plant_id": self._served_plant.id, "port": self.__name})


async def settled(value: Any) -> Any:
    return await value if hasattr(value, "__await__") else value


def attach(port: PortActor, plant: Plant, name: str) -> None:
    port._served_plant, port.plant, port.settings = plant, PlantView(plant), plant.conf.ports[name].settings
