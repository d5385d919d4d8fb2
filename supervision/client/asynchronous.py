"""`AsyncClient`, for asyncio. Its methods are those of `Client`."""

import asyncio
from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from . import tls
from .api import REPLY_TIMEOUT_S, Api, CaseGroup, CaseView, Conversation, HttpReply, HttpRequest, handles

if TYPE_CHECKING:
    import aiohttp

T = TypeVar("T")


class AsyncClient:
    def __init__(self, url: str, token: str, plant: str | None = None, *, retry_for: float = 60) -> None:
        """Close it when you are done, or use it in `async with`."""
        self.api = Api(url, token, plant, retry_for)
        self._tls = tls.client_context(None) if self.api.parts.scheme == "https" else None
        self._sessions: dict[asyncio.AbstractEventLoop, aiohttp.ClientSession] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        if session := self._sessions.pop(asyncio.get_running_loop(), None):
            await session.close()

    async def run(
        self,
        route: str,
        body: Any = None,
        *,
        key: str | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> Any:
        return await self.carry_out(self.api.run(route, body, key, headers, timeout))

    async def submit(
        self, route: str, body: Any = None, *, key: str | None = None, headers: Mapping[str, str] | None = None
    ) -> "AsyncCase":
        return AsyncCase(self, await self.carry_out(self.api.submit(route, body, key, headers)))

    async def submit_batch(self, route: str, bodies: Iterable[Any], *, key: str | None = None) -> "list[AsyncCase]":
        return handles(await self.carry_out(self.api.submit_batch(route, bodies, key)), partial(AsyncCase, self))

    def case(self, case_id: str) -> "AsyncCase":
        return AsyncCase(self, {"case_id": case_id})

    async def find(self, route: str, key: str) -> "AsyncCase | None":
        found = await self.carry_out(self.api.find(route, key))
        return AsyncCase(self, found) if found else None

    async def signal(self, route: str, case_key: str, name: str, body: Any = None, *, key: str | None = None) -> None:
        await self.carry_out(self.api.signal_by_key(route, case_key, name, body, key))

    async def carry_out(self, conversation: Conversation[T]) -> T:
        reply: HttpReply | Exception | None = None
        while True:
            try:
                wanted = conversation.send(reply)
            except StopIteration as end:
                return cast(T, end.value)
            if isinstance(wanted, HttpRequest):
                reply = await self._send(wanted)
            else:
                await asyncio.sleep(wanted)

    async def _send(self, request: HttpRequest) -> HttpReply | Exception:
        import aiohttp  # it is slow to import, so it waits for the first request
        from yarl import URL

        loop = asyncio.get_running_loop()
        if loop not in self._sessions:
            connector = aiohttp.TCPConnector(limit=0, ssl=self._tls or True)
            timeout = aiohttp.ClientTimeout(sock_connect=REPLY_TIMEOUT_S, sock_read=REPLY_TIMEOUT_S)
            self._sessions[loop] = aiohttp.ClientSession(connector=connector, timeout=timeout)
        parts = self.api.parts
        url = URL(f"{parts.scheme}://{parts.netloc}{request.target}", encoded=True)
        headers = {"Content-Type": "application/json", **request.headers}
        try:
            async with self._sessions[loop].request(
                request.method, url, data=request.body, headers=headers, allow_redirects=False
            ) as reply:
                return HttpReply(reply.status, reply.headers.get("retry-after"), await reply.read())
        except (aiohttp.ClientError, OSError) as error:
            return error


class AsyncCase:
    def __init__(self, client: AsyncClient, known: CaseView, group: CaseGroup | None = None) -> None:
        self._client = client
        self._group = group
        self.id: str = known["case_id"]
        self.duplicate: bool = known.get("duplicate", False)

    async def result(self, timeout: float | None = None) -> Any:
        return await self._client.carry_out(self._client.api.result(self.id, timeout, self._group))

    async def view(self) -> CaseView:
        return await self._client.carry_out(self._client.api.view(self.id))

    async def signal(self, name: str, body: Any = None, *, key: str | None = None) -> None:
        await self._client.carry_out(self._client.api.signal(self.id, name, body, key))

    async def cancel(self, *, force: bool = False, why: str | None = None) -> None:
        await self._client.carry_out(self._client.api.cancel(self.id, force, why))
