"""The gateway's connections. One sweep drops the slow and the idle, so that a request needs no timer of its own."""

import asyncio
import resource
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Any, cast

from aiohttp import StreamReader, web
from aiohttp.http_exceptions import LineTooLong

from recloser.actors.model.errors import Refusal

from ..conf.model import GatewaySettings
from .access import NOBODY
from .routing import problem_reply

PROGRESS_BYTES = 8 << 10
"""A request's body, or a reply, must move this far in each `stall_ms`."""
_SWEEPS_PER_STALL = 4
_SPARE_CONNECTIONS = 4
"""A gateway may hold so many more than an even share."""
_OPTIONS: dict[str, Any] = {"access_log": None, "auto_decompress": False, "keepalive_timeout": 10**9}


class Connection(web.RequestHandler):
    holder = NOBODY.name
    """The name of the last token that it showed."""
    replies = 0
    busy = False
    """A handler has its request."""
    awaited: StreamReader | None = None
    """The body that the handler is waiting for."""
    progress: tuple[object, ...] = ()
    progress_s = 0.0
    is_surplus = False
    """Its next reply closes it, so that its client connects again, perhaps to a gateway that has fewer."""

    def handle_error(
        self, request: web.BaseRequest, status: int = 500, exc: BaseException | None = None, message: str | None = None
    ) -> web.StreamResponse:
        """Only what is not HTTP comes here. The parser's message may quote a token, so it goes nowhere."""
        why = "a line of its head is too long" if isinstance(exc, LineTooLong) else "it is not valid HTTP/1.1"
        reply = problem_reply(
            Refusal(
                "malformed" if status < 500 else "internal", "bad_request", f"the request cannot be read: {why}"
            ).problem
        )
        reply.force_close()
        return reply


class Server(web.Server):
    def __init__(
        self,
        handler: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]],
        settings: Callable[[], GatewaySettings],
        counts: memoryview,
        index: int,
    ) -> None:
        """`counts` has each gateway's number of connections, and this one's is at `index`."""
        super().__init__(handler)
        self._settings = settings
        self._held: defaultdict[str, dict[Connection, asyncio.Transport]] = defaultdict(dict)
        self._counts = counts
        self._index = index
        counts[index] = 0
        self._most = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2  # the rest are for uploads and the workers

    def __call__(self) -> Connection:
        loop = asyncio.get_running_loop()
        return Connection(self, loop=loop, **_OPTIONS)

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        own = self._counts[self._index]
        if own and (own >= self._most or sum(self._counts) >= self._settings().max_connections):
            self._make_room()
        self._held[NOBODY.name][cast(Connection, handler)] = transport
        self._counts[self._index] += 1

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self._drop(cast(Connection, handler))

    def assign(self, connection: Connection, holder: str) -> None:
        if transport := self._held[connection.holder].pop(connection, None):
            self._held[holder][connection] = transport
        connection.holder = holder

    async def sweep(self) -> None:
        now_s = 0.0  # counted in sweeps, so that a gateway which was itself stalled blames nobody
        while True:
            settings = self._settings()
            await asyncio.sleep(pause_s := settings.stall_ms / 1000 / _SWEEPS_PER_STALL)
            now_s += pause_s
            most = sum(self._counts) / len(self._counts) + _SPARE_CONNECTIONS
            pairs = [pair for held in self._held.values() for pair in held.items()]
            for number, (connection, transport) in enumerate(pairs):
                connection.is_surplus = number >= most
                self._look_at(connection, transport.get_write_buffer_size(), now_s, settings)

    def _look_at(self, connection: Connection, unsent: int, now_s: float, settings: GatewaySettings) -> None:
        body = connection.awaited
        progress = connection.replies, -(-unsent // PROGRESS_BYTES), body and body.total_bytes // PROGRESS_BYTES
        if progress != connection.progress or (connection.busy and body is None and not unsent):
            connection.progress = progress
            connection.progress_s = now_s
        at_rest = connection.holder != NOBODY.name and body is None and not unsent
        if (now_s - connection.progress_s) * 1000 < (settings.idle_ms if at_rest else settings.stall_ms):
            return
        if body is None:
            self._drop(connection)
        else:
            why = f"less than {PROGRESS_BYTES:,} bytes of the body came within `gateway.stall_ms`"
            body.set_exception(Refusal("too_slow", "slow_client", why))

    def _make_room(self) -> None:
        """Whoever holds the most connections here loses one: an idle one if possible, and the oldest."""
        held = max(self._held.values(), key=len)
        self._drop(next((connection for connection in held if not connection.busy), next(iter(held))))

    def _drop(self, connection: Connection) -> None:
        if transport := self._held[connection.holder].pop(connection, None):
            self._counts[self._index] -= 1
            if transport.get_write_buffer_size() or not transport.is_closing():
                transport.abort()
