"""The actor of a port that runs in the worker. It keeps each call's deadline, and turns crashes into results."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

from attrs import define
from thespian.actors import ActorAddress

from recloser.actors.base import PlantActor
from recloser.actors.envelopes import Abandon, Answer, Attempt, Retire
from recloser.actors.host.deadlines import Deadlines
from recloser.actors.host.watchdog import interruptible
from recloser.actors.model.calls import Call, Result, reply_lost, timed_out

from .base import new_port
from .host import START_HOOK_S, STOP_HOOK_S, PortHost
from .results import checked_result, failure

log = logging.getLogger("recloser")

stopping: "set[asyncio.Task[None]]" = set()
"""Stop hooks that are still running. A process waits for them before it ends."""


@define
class _InHand:
    attempt: Attempt
    caller: ActorAddress
    task: "asyncio.Task[None] | None" = None
    """None while it waits for the start hook."""


class LocalPort(PlantActor):
    def _starting(self) -> None:
        self._in_hand: dict[int, _InHand] = {}
        self._deadlines = Deadlines(self._overdue)
        self._start_hook: asyncio.Task[None] | None = None
        self._retiring = False
        self._host = PortHost(new_port(self._plant, self._plant.conf.ports[self._port]))

    def _receive_envelope(self, message: object, sender: ActorAddress) -> None:
        if type(message) is Attempt:
            self._take(message, sender)
        elif type(message) is Abandon:
            self._drop(message.id)
        elif type(message) is Retire:
            self._retiring = True
            self._exit_if_idle()

    def _take(self, attempt: Attempt, caller: ActorAddress) -> None:
        if self._host.never_waits and not self._plant.host.crash_marker:  # so it needs no task, and no deadline
            self.send(caller, Answer(attempt.id, self._result_at_once(attempt.call)))
            return
        self._deadlines.start(attempt.id, attempt.call.deadline_ms / 1000)
        held = self._in_hand[attempt.id] = _InHand(attempt, caller)
        if self._host.is_started:
            held.task = self._as_task(self._serve(attempt), attempt)
        elif self._start_hook is None:  # a task of its own, so that one which outlasts a call's deadline gets done
            self._start_hook = self._as_task(self._start(), attempt)

    def _as_task(self, work: Coroutine[Any, Any, None], attempt: Attempt) -> "asyncio.Task[None]":
        crash_marker = self._plant.host.crash_marker
        return self._loop.create_task(crash_marker.watch(attempt.call.case_id, work) if crash_marker else work)

    def _exiting(self) -> None:
        super()._exiting()
        self._retiring = False
        self._deadlines.close()
        for call_id in list(self._in_hand):
            self._drop(call_id)
        if self._start_hook:
            self._start_hook.cancel()
        if hasattr(self, "_host") and self._host.is_started:  # the port's constructor may have raised
            task = self._loop.create_task(self._stop())
            stopping.add(task)
            task.add_done_callback(stopping.discard)

    def _drop(self, call_id: int, answer: Answer | None = None, *, finished: bool = False) -> None:
        if held := self._in_hand.pop(call_id, None):
            self._deadlines.cancel(call_id)
            if answer:
                self.send(held.caller, answer)
            if held.task and not finished:
                held.task.cancel()
        if self._retiring:
            self._exit_if_idle()

    def _exit_if_idle(self) -> None:
        if not self._in_hand:
            self._exit()

    def _overdue(self, call_id: int, late_s: float) -> None:
        attempt = self._in_hand[call_id].attempt
        deadline_ms = attempt.call.deadline_ms
        starved = late_s * 1000 > max(50, deadline_ms / 2)  # the worker was busy, not the service
        result = timed_out(deadline_ms)
        if attempt.call.accepted:
            result = reply_lost("bad_reply", "the reply is unfinished at the port's `deadline_ms`")
        self._drop(attempt.id, Answer(attempt.id, result, our_fault=starved))

    @interruptible
    def _result_at_once(self, call: Call) -> Result:
        try:
            return checked_result(self._host.handle_at_once(call), call, self._plant.conf)
        except BaseException as error:
            return failure(error, call, self._port, self._plant.conf)

    @interruptible
    async def _serve(self, attempt: Attempt) -> None:
        call = attempt.call
        try:
            result = checked_result(await self._host.handle(call), call, self._plant.conf)
        except BaseException as error:
            if attempt.id not in self._in_hand:
                return
            result = failure(error, call, self._port, self._plant.conf)
        self._drop(attempt.id, Answer(attempt.id, result), finished=True)

    @interruptible
    async def _start(self) -> None:
        try:
            async with asyncio.timeout(START_HOOK_S):
                await self._host.start()
        except BaseException as error:
            for call_id, held in list(self._in_hand.items()):
                self._drop(call_id, Answer(call_id, failure(error, held.attempt.call, self._port, self._plant.conf)))
        else:
            for held in self._in_hand.values():
                held.task = self._as_task(self._serve(held.attempt), held.attempt)
        self._start_hook = None

    @interruptible
    async def _stop(self) -> None:
        try:
            async with asyncio.timeout(STOP_HOOK_S):
                await self._host.stop()
        except BaseException:
            log.exception("a port's stop hook raised", extra={"plant_id": self._plant.id, "port": self._port})
