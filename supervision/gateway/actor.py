"""A gateway: a process that serves the HTTP API. See `first` and `extra` for its two kinds."""

import asyncio
import logging
from collections import defaultdict
from typing import cast

from aiohttp import web
from aiohttp.http import HttpProcessingError

from recloser.actors.commands import Command, RestartProcess
from recloser.actors.model.errors import Refusal
from recloser.actors.model.refusals import bad_input
from recloser.actors.model.values import BadValue, Json

from ..conf.added_plants import AddedPlants
from ..conf.sources import NAME, NAME_RULE
from ..transport import thespian_internals
from ..transport.frames import Dismiss, Drain, Response, Roster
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
from .backend import Backend, Reply, alone
from .connections import Connection, Server
from .control import Control
from .routing import ApiEndpoint, ApiRequest, find, no_endpoint, problem_reply

log = logging.getLogger("recloser")

HANDLERS = (
    intake, webhooks, cases, signals, health, admin, plants, added_plants, alerts, fleet, tokens, storage, metrics,
    console, openapi,
)  # fmt: skip
"""Importing these fills the route table."""
BATCHES_AT_ONCE = 4
"""For one plant at one gateway. The rest wait unread, so that a flood fills neither memory nor a worker's time."""


class Gateway(LoopProcess):
    access: Access
    backend: Backend
    control: Control
    changes_known = -1
    """The value of `Shared.changes` as of which it knows the tokens and the added plants."""

    async def start(self) -> None:
        boot = self.boot
        shared = boot.shared
        self._changes = shared.changes
        self.added_plants = AddedPlants(boot.clock)
        self._added_endpoints = endpoints_of(self.conf.application)
        self.replay_turn = asyncio.Lock()
        self.admission = Admission(self.loop, shared)
        self.batch_turns: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(BATCHES_AT_ONCE))
        self.senders = Senders(lambda: self.conf.registry.gateway.webhooks_per_s, self.loop.time, shared.paid_until_s)
        await self.before_serving()
        self._server = Server(self._handle, lambda: self.conf.registry.gateway, shared.connections, self.given["index"])
        self.spawn(self._server.sweep())
        handshake_s = self.conf.registry.gateway.stall_ms / 1000 if boot.tls else None
        await self.loop.create_server(
            self._server, sock=boot.listener, backlog=4096, ssl=boot.tls, ssl_handshake_timeout=handshake_s
        )

    def reconfigure(self) -> None:
        self._added_endpoints = endpoints_of(self.conf.application)
        self.added_plants.add_to(self.conf)

    async def before_serving(self) -> None:
        """Makes `access`, `backend` and `control`."""
        raise NotImplementedError

    async def catch_up(self) -> None:
        """Learns of the changes up to `Shared.changes`, or refuses."""

    async def after_draining(self) -> None:
        """Runs once the workers have stopped and the last request is answered."""

    async def change_plant(self, plant_id: str, settings: bytes | None) -> bytes | None:
        """Adds a plant, or with None removes it. Returns its settings before."""
        raise NotImplementedError

    async def restart(self, name: str) -> None:
        await self.backend.ask_node(RestartProcess(name))

    async def _leave_once_answered(self) -> None:
        """It may itself have taken the order to restart, whose caller is answered once that is in the audit log."""
        await asyncio.sleep(0.05)
        while self.control.noting:
            await asyncio.sleep(0.005)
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
            self.backend.set_roster(envelope)
        elif isinstance(envelope, Dismiss):
            self.spawn(self._leave_once_answered())
        elif isinstance(envelope, Drain):
            self.spawn(self._drain())

    def unreachable(self, peer: thespian_internals.Endpoint) -> None:
        self.backend.lost(peer)

    def outlasts(self) -> list[thespian_internals.Endpoint | str]:
        """The processes that must have stopped before it does."""
        return self.backend.workers

    async def _drain(self) -> None:
        self.backend.closing = True
        while not all(isinstance(process, str) for process in self.outlasts()):
            await asyncio.sleep(0.005)
        self._server.pre_shutdown()
        await self._server.shutdown(0.5)
        await self.after_draining()
        await self.leave()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        connection = cast(Connection, request.protocol)
        connection.busy = True
        try:
            if self.changes_known != self._changes[0] and request.path != "/healthz":
                await self.catch_up()
            endpoint, admitted = self._admit(request, connection)
            reply = await endpoint.handler(admitted)
        except Exception as error:
            reply = problem_reply(self.problem_of(error))
            if request.content.exception():
                request.content.feed_eof()  # or aiohttp would read on, and meet the same error
                reply.force_close()
        finally:
            connection.busy = False
            connection.replies += 1
        if connection.is_surplus:
            reply.force_close()
        return reply

    def problem_of(self, error: Exception) -> dict[str, Json]:
        """What the caller is told."""
        if isinstance(error, BadValue):
            return bad_input(error).problem
        if isinstance(error, Refusal):
            return error.problem
        if isinstance(error, ConnectionError | HttpProcessingError | web.RequestPayloadError):
            return Refusal("malformed", "bad_request", "the request's body broke off, or is not valid HTTP/1.1").problem
        log.error("a request failed", exc_info=error)
        return Refusal("internal", "internal_error", "the gateway failed; its log says why").problem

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
        plant_id = values.get("plant")
        caller.require(endpoint.scope, plant_id)
        if plant_id and not NAME.fullmatch(plant_id):
            raise Refusal("not_found", "unknown_plant", f"unknown plant {plant_id[:80]!r}: an id is {NAME_RULE}")
        admitted = ApiRequest(self, connection, request, caller, values)
        admitted.check_encoding()
        if endpoint.method == "GET":
            admitted.check_query(endpoint.query)
        return endpoint, admitted
