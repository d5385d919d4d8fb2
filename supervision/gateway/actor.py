"""The gateway: the process that serves the HTTP API."""

import asyncio
import logging
from urllib.parse import unquote

from aiohttp import web

from recloser.actors.envelopes import Refusal, bad_input
from recloser.actors.values import BadValue
from recloser.ports.store.committer import Committer
from recloser.ports.store.folder import CONTROL
from recloser.supervision import thespian_seams
from recloser.supervision.conf.sources import NAME
from recloser.supervision.frames import Announce, Drain, Response, Roster
from recloser.supervision.gateway import admin, cases, console, intake, metrics, storage
from recloser.supervision.gateway.access import NOBODY, Access
from recloser.supervision.gateway.backend import Backend
from recloser.supervision.gateway.control import Control
from recloser.supervision.gateway.routing import ENDPOINTS, Endpoint, Visit, json_reply
from recloser.supervision.process import LoopProcess

log = logging.getLogger("recloser")

HANDLERS = intake, cases, admin, storage, metrics, console
"""Importing these fills the route table."""
CONTROL_MAP_BYTES = 16 << 30


class Gateway(LoopProcess):
    async def start(self) -> None:
        boot = self.boot
        self.backend = Backend(self)
        self.control = Control(boot.folder.own(CONTROL, Committer(), CONTROL_MAP_BYTES), boot.clock)
        self.access = Access(boot.folder.path)
        self._server = web.Server(self._handle, access_log=None)
        await self.loop.create_server(self._server, sock=boot.listener, ssl=boot.tls, backlog=4096)

    def received(self, envelope: object, peer: thespian_seams.Endpoint) -> None:
        if type(envelope) is Response:
            self.backend.answered(envelope)
        elif isinstance(envelope, Roster):
            self.backend.set_roster(envelope.workers)
        elif isinstance(envelope, Announce):
            self.spawn(self.control.announce(envelope.alert, self.conf.registry.alerts))
        elif isinstance(envelope, Drain):
            self.spawn(self._drain())

    def unreachable(self, peer: thespian_seams.Endpoint) -> None:
        self.backend.lost(peer)

    async def _drain(self) -> None:
        self.backend.closing = True
        while not all(isinstance(worker, str) for worker in self.backend.workers):
            await asyncio.sleep(0.005)
        self._server.pre_shutdown()
        await self._server.shutdown(0.5)
        await self.leave()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            endpoint, visit = self._admit(request)
            if "expect" in request.headers:
                await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                request.writer.output_size = 0
            return await endpoint.handler(visit)
        except BadValue as error:
            problem = bad_input(error).problem
        except Refusal as refusal:
            problem = refusal.problem
        except ConnectionError:
            raise
        except Exception:
            log.exception("a request failed")
            problem = {"status": 500, "code": "internal_error", "detail": "the gateway failed; its log says why"}
        return json_reply(problem, problem["status"])

    def _admit(self, request: web.BaseRequest) -> tuple[Endpoint, Visit]:
        path, method = request.rel_url.raw_path, request.method
        for endpoint in ENDPOINTS:
            if endpoint.method == method and (match := endpoint.pattern.fullmatch(path)):
                break
        else:
            self.access.caller(request.headers.get("authorization", ""))
            if any(known.pattern.fullmatch(path) for known in ENDPOINTS):
                raise Refusal(405, "method_not_allowed", f"this path does not take {method}")
            raise Refusal(404, "not_found", "there is no such path")
        values = (
            {name: unquote(value) for name, value in match.groupdict().items()} if "%" in path else match.groupdict()
        )
        if endpoint.scope == "public":
            return endpoint, Visit(self, request, NOBODY, values)
        caller, plant_id = self.access.caller(request.headers.get("authorization", "")), values.get("plant")
        if not caller.may(endpoint.scope, plant_id):
            raise Refusal(403, "forbidden", f"this needs a token with the scope `{endpoint.scope}` for this plant")
        if plant_id and not NAME.fullmatch(plant_id):
            raise Refusal(404, "unknown_plant", f"unknown plant {plant_id[:80]!r}")
        return endpoint, Visit(self, request, caller, values)
