"""Posts alerts to `alerts.url`. As with a side effect, each is saved, and sent under one key until it is taken."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import suppress
from random import Random
from typing import Any, NamedTuple

from recloser.actors.engine import alerts
from recloser.actors.model.clock import Clock
from recloser.actors.model.policy import DAY_MS, Backoff
from recloser.actors.model.store import Damaged, PlantStore, StoreDown
from recloser.actors.model.values import Json, digest, encode

from ..conf.model import AlertSettings

log = logging.getLogger("recloser")

RETRY_FOR_MS = DAY_MS
_BACKOFF = Backoff(1000, 10_000)
_DEADLINE_MS = 5000
_POSTS_AT_ONCE = 8


class _Post(NamedTuple):
    key: str
    since_ms: int
    body: bytes


class Pager:
    def __init__(
        self,
        store: PlantStore,
        clock: Clock,
        settings: Callable[[], AlertSettings],
        spawn: Callable[[Coroutine[Any, Any, None]], None],
    ) -> None:
        self._outbox = store.table("outbox")
        self._taken = store.table("plant")
        """For each cause, which announcement of it was last put in the outbox."""
        self._clock = clock
        self._settings = settings
        self._spawn = spawn
        self._turns = asyncio.Semaphore(_POSTS_AT_ONCE)
        self._random = Random()
        with suppress(Damaged):  # `verify` names it
            for saved in self._outbox.values():
                spawn(self._deliver(_Post(*saved)))

    def announce(self, alert: dict[str, Json]) -> None:
        """It may be told of one announcement more than once."""
        cause = alerts.cause_of(alert)
        due_ms = alert.get("due_ms")
        with suppress(Damaged):
            if not due_ms or self._taken.get(f"alert {cause}") == due_ms:
                return
        post = _Post(digest([cause, due_ms]).hex(), self._clock.now_ms(), encode(alerts.shown(alert)))
        with suppress(StoreDown):  # the alert may well be that the disk is full
            self._taken.put(f"alert {cause}", due_ms)
            if self._settings().url:
                self._outbox.put(post.key, post)
        if self._settings().url:
            self._spawn(self._deliver(post))

    async def _deliver(self, post: _Post) -> None:
        failures = 0
        while not await self._is_taken(post):
            if self._clock.now_ms() - post.since_ms > RETRY_FOR_MS:
                log.error("an alert could not be delivered to `alerts.url`")
                break
            failures += 1
            await asyncio.sleep(_BACKOFF.delay_ms(failures, self._random) / 1000)
        with suppress(StoreDown):
            self._outbox.delete(post.key)

    async def _is_taken(self, post: _Post) -> bool:
        settings = self._settings()
        if not settings.url:
            return True
        from pyreqwest.exceptions import PyreqwestError  # here, since a node that pages nobody need not load it

        from recloser.ports.http import client

        headers = {"content-type": "application/json", "idempotency-key": post.key, **settings.headers}
        with suppress(PyreqwestError, TimeoutError, ValueError):
            async with (
                self._turns,
                asyncio.timeout(_DEADLINE_MS / 1000),
                client.request(
                    settings.client(), "POST", settings.url, headers, post.body, deadline_ms=_DEADLINE_MS
                ) as reply,
            ):
                return reply.status < 300
        return False
