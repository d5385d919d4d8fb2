"""The gateway: the process that serves the HTTP API."""

import asyncio
import logging
from collections import defaultdict
from contextlib import suppress
from typing import cast

from aiohttp import web
from aiohttp.http import HttpProcessingError

from recloser.actors.commands import AllAlerts, Command, RestartProcess, StorePlant
from recloser.actors.model.errors import Refusal
from recloser.actors.model.refusals import bad_input
from recloser.actors.model.store import StoreDown
from recloser.actors.model.values import BadValue, Json
from recloser.ports.store.committer import Committer
from recloser.ports.store.folder import CONTROL
from recloser.ports.store.shard import Shard

from ..conf.added_plants import AddedPlants
from ..conf.sources import NAME, NAME_RULE
from ..transport import thespian_internals
from ..transport.frames import Announce, Drain, Response, Roster
from ..transport.process import LoopProcess
from ..webhooks.senders import Senders
from .access import NOBODY, Access
from .admission import Admission
from .api import (
    added_plants,
    admin,
    alerts,
    cases,
    console,
    fleet,
    health,
    intake,
    metrics,
    openapi,
    plants,
    signals,
    storage,
    tokens,
    webhooks,
)
from .api.application import endpoints_of
from .backend import PATIENCE_S, Backend, Reply, alone
from .connections import Connection, Server
from .control import Control
from .pager import Pager
from .routing import ApiEndpoint, ApiRequest, find, no_endpoint, problem_reply

log = logging.getLogger("recloser")

HANDLERS = (
    intake, webhooks, cases, signals, health, admin, plants, added_plants, alerts, fleet, tokens, storage, metrics,
    console, openapi,
)  # fmt: skip
"""Importing these fills the route table."""
CONTROL_MAP_BYTES = 16 << 30
BATCHES_AT_ONCE = 4
"""For one plant. The rest wait unread, so that a flood of batches fills neither memory nor a worker's time."""


class Gateway(LoopProcess):
    async def start(self) -> None:
        boot = self.boot
        self.added_plants = AddedPlants(boot.clock)
        self.open(boot.folder.own(CONTROL, Committer(), CONTROL_MAP_BYTES, boot.clock))
        self.pager = Pager(self.control.store, boot.clock, lambda: self.conf.registry.alerts, self.spawn)
        self._added_endpoints = endpoints_of(self.conf.application)
        self.replay_turn = asyncio.Lock()
        self.admission = Admission(self.loop)
        self.batch_turns: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(BATCHES_AT_ONCE))
        self.senders = Senders(lambda: self.conf.registry.gateway.webhooks_per_s, self.loop.time)
        self.plant_changes: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        await self.before_serving()
        self._server = Server(self._handle, lambda: self.conf.registry.gateway)
        self.spawn(self._server.sweep())
        handshake_s = self.conf.registry.gateway.stall_ms / 1000 if boot.tls else None
        await self.loop.create_server(
            self._server, sock=boot.listener, backlog=4096, ssl=boot.tls, ssl_handshake_timeout=handshake_s
        )

    def open(self, shard: Shard) -> None:
        """Makes the parts that a fleet's gateway has its own kind of."""
        self.control = Control(shard, self.boot.clock)
        self.backend = Backend(self)
        self.access = Access(self.boot.folder.path, self.control.store, self.boot.clock)
        self.added_plants.read_files(self.boot.folder)
        self.added_plants.add_to(self.conf)

    def reconfigure(self) -> None:
        self._added_endpoints = endpoints_of(self.conf.application)
        self.added_plants.add_to(self.conf)

    async def before_serving(self) -> None:
        """Runs before the first request is read."""

    async def after_draining(self) -> None:
        """Runs once the workers have stopped and the last request is answered."""

    async def store_plant(self, plant_id: str, settings: bytes | None) -> None:
        await self.backend.value(plant_id, StorePlant(settings))
        self.added_plants.change(self.conf, plant_id, settings)

    async def restart(self, name: str) -> None:
        await self.backend.ask_node(RestartProcess(name))
        if name == "gateway":
            self.spawn(self._leave_once_answered())

    async def _leave_once_answered(self) -> None:
        await asyncio.sleep(0)
        with suppress(StoreDown):  # the caller is answered once its order is in the audit log
            await self.control.store.synced()
        await asyncio.sleep(0.05)
        await self.leave()

    async def answer_node(self, node: str, plant_id: str, command: Command) -> Reply:
        raise alone()

    def nodes(self) -> list[dict[str, Json]]:
        return []

    async def move(self, plant_id: str, to: str) -> dict[str, Json]:
        raise alone()

    async def start_afresh(self, plant_id: str) -> None:
        raise alone()

    def received(self, envelope: object, peer: thespian_internals.Endpoint) -> None:
        if type(envelope) is Response:
            self.backend.answered(envelope)
        elif isinstance(envelope, Roster):
            self.backend.set_roster(envelope.workers)
            self.spawn(self._catch_up_on_alerts())
        elif isinstance(envelope, Announce):
            self.control.announce(envelope.alert, self.pager)
        elif isinstance(envelope, Drain):
            self.spawn(self._drain())

    def unreachable(self, peer: thespian_internals.Endpoint) -> None:
        self.backend.lost(peer)

    async def _catch_up_on_alerts(self) -> None:
        """An announcement is lost if the worker that made it, or the gateway, died just then."""
        for answer in await self.backend.ask_workers(AllAlerts(), patience_s=PATIENCE_S):
            for alert in answer or ():
                self.pager.announce(alert)

    async def _drain(self) -> None:
        self.backend.closing = True
        while not all(isinstance(worker, str) for worker in self.backend.workers):
            await asyncio.sleep(0.005)
        self._server.pre_shutdown()
        await self._server.shutdown(0.5)
        await self.after_draining()
        await self.leave()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        connection = cast(Connection, request.protocol)
        connection.busy = True
        try:
            endpoint, admitted = self._admit(request, connection)
            return await endpoint.handler(admitted)
        except BadValue as error:
            problem = bad_input(error).problem
        except Refusal as refusal:
            problem = self.problem_of(refusal)
        except (ConnectionError, HttpProcessingError, web.RequestPayloadError):
            problem = Refusal(
                "malformed", "bad_request", "the request's body broke off, or is not valid HTTP/1.1"
            ).problem
        except Exception:
            log.exception("a request failed")
            problem = Refusal("internal", "internal_error", "the gateway failed; its log says why").problem
        finally:
            connection.busy = False
            connection.replies += 1
        reply = problem_reply(problem)
        if request.content.exception():
            request.content.feed_eof()  # or aiohttp would read on, and meet the same error
            reply.force_close()
        return reply

    def problem_of(self, refusal: Refusal) -> dict[str, Json]:
        """What the caller is told."""
        return refusal.problem

    def _admit(self, request: web.BaseRequest, connection: Connection) -> tuple[ApiEndpoint, ApiRequest]:
        path, headers = request.rel_url.raw_path, request.headers
        endpoint, values = find(request.method, path, self._added_endpoints)
        if endpoint and endpoint.scope == "public":
            return endpoint, ApiRequest(self, connection, request, NOBODY, values)
        caller = self.access.caller(headers.get("authorization", ""))
        if connection.holder is not caller.name:
            self._server.assign(connection, caller.name)
        if endpoint is None:
            raise no_endpoint(path, self._added_endpoints)
        caller.require(endpoint.scope, plant_id := values.get("plant"))
        if plant_id and not NAME.fullmatch(plant_id):
            raise Refusal("not_found", "unknown_plant", f"unknown plant {plant_id[:80]!r}: an id is {NAME_RULE}")
        admitted = ApiRequest(self, connection, request, caller, values)
        admitted.check_encoding()
        if endpoint.method == "GET":
            admitted.check_query(endpoint.query)
        return endpoint, admitted
