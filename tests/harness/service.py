"""An HTTP service on loopback that records what it receives."""

import asyncio
import inspect
import json
import socket
import threading
import time

from aiohttp import web
from attrs import frozen


@frozen
class Received:
    method: str
    path: str
    raw_path: str
    headers: object
    data: bytes
    at: float

    @property
    def json(self):
        return json.loads(self.data)


class Service:
    """A path with no handler echoes its body.

    A handler takes a `Received` (and the aiohttp request, if it has two parameters), may be async, and returns a JSON
    value, an int for a bare status, or an aiohttp response.
    """

    def __init__(self, tls=None):
        self.received = []
        self._handlers = {}
        self._tls = tls
        self._held = socket.socket()  # keeps the port ours while the service refuses connections
        self._held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self._held.bind(("127.0.0.1", 0))
        self.port = self._held.getsockname()[1]
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._runner = None

    def __enter__(self):
        self._thread.start()
        self.up()
        return self

    def __exit__(self, *_):
        self.down()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._held.close()

    def url(self, path):
        return f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}{path}"

    def entry(self, path, **options):
        """A registry entry for a port that calls `path`."""
        return {"type": "http", "url": self.url(path), **options}

    def on(self, path, handler):
        self._handlers[path] = handler if callable(handler) else lambda _: handler

    def at(self, path):
        return [request for request in self.received if request.path == path]

    def up(self):
        asyncio.run_coroutine_threadsafe(self._up(), self._loop).result()

    def down(self):
        """Drops every connection, and refuses new ones."""
        if self._runner:
            asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
            self._runner = None

    async def _up(self):
        server = web.Server(self._handle, access_log=None, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(
            self._runner, "127.0.0.1", self.port, reuse_port=True, ssl_context=self._tls, backlog=4096
        ).start()

    async def _handle(self, request):
        data = await request.content.read()
        got = Received(request.method, request.path, request.raw_path, request.headers, data, time.monotonic())
        self.received.append(got)
        handler = self._handlers.get(request.path, lambda got: got.json if got.data else None)
        reply = handler(*(got, request)[: len(inspect.signature(handler).parameters)])
        reply = await reply if inspect.isawaitable(reply) else reply
        if isinstance(reply, web.StreamResponse):
            return reply
        return web.Response(status=reply) if type(reply) is int else web.json_response(reply)


async def hang(_):
    await asyncio.Event().wait()
