"""`Client`, for code that may block. It can be shared between threads."""

import http.client
import select
import ssl
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Self, TypeVar, cast

from . import tls
from .api import REPLY_TIMEOUT_S, Api, CaseGroup, CaseView, Conversation, HttpReply, HttpRequest, handles

T = TypeVar("T")

_BLOCK_BYTES = 1 << 16


class Client:
    def __init__(self, url: str, token: str, plant: str | None = None, *, retry_for: float = 60) -> None:
        """A request is repeated, under one key, for `retry_for` seconds while the node is away or its queue is full."""
        self.api = Api(url, token, plant, retry_for)
        self._tls = self._tls_context() if self.api.parts.scheme == "https" else None
        self._timeout_s: float | None = REPLY_TIMEOUT_S
        self._idle: list[http.client.HTTPConnection] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def run(
        self,
        route: str,
        body: Any = None,
        *,
        key: str | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> Any:
        """The case's result. Raises `CaseFailed`, `CaseStopped`, or after `timeout` `CaseUnfinished`."""
        return self.carry_out(self.api.run(route, body, key, headers, timeout))

    def submit(
        self, route: str, body: Any = None, *, key: str | None = None, headers: Mapping[str, str] | None = None
    ) -> "CaseHandle":
        """The case is on the node's disk when this returns. With the same `key`, it is the same case."""
        return CaseHandle(self, self.carry_out(self.api.submit(route, body, key, headers)))

    def submit_batch(self, route: str, bodies: Iterable[Any], *, key: str | None = None) -> "list[CaseHandle]":
        """A case for each body. If any is refused, it raises `BatchRefused`, and the others stay accepted."""
        return handles(self.carry_out(self.api.submit_batch(route, bodies, key)), partial(CaseHandle, self))

    def case(self, case_id: str) -> "CaseHandle":
        return CaseHandle(self, {"case_id": case_id})

    def find(self, route: str, key: str) -> "CaseHandle | None":
        """The route's case with this intake key. It needs the scope `read`."""
        found = self.carry_out(self.api.find(route, key))
        return CaseHandle(self, found) if found else None

    def signal(self, route: str, case_key: str, name: str, body: Any = None, *, key: str | None = None) -> None:
        """To the route's case with this intake key. With the same `key`, a signal counts once."""
        self.carry_out(self.api.signal_by_key(route, case_key, name, body, key))

    def carry_out(self, conversation: Conversation[T]) -> T:
        reply: HttpReply | Exception | None = None
        while True:
            try:
                wanted = conversation.send(reply)
            except StopIteration as end:
                return cast(T, end.value)
            if isinstance(wanted, HttpRequest):
                reply = self._send(wanted)
            else:
                time.sleep(wanted)

    def _send(self, request: HttpRequest) -> HttpReply | Exception:
        connection = self._connection()
        try:
            headers = {name: value.encode() for name, value in request.headers.items()}
            connection.request(request.method, request.target, request.body, headers)
            self._while_waiting(connection)
            reply = connection.getresponse()
            return HttpReply(reply.status, reply.getheader("retry-after"), reply.read())
        except BaseException as error:
            connection.close()
            if isinstance(error, OSError | http.client.HTTPException):
                return error
            raise
        finally:
            self._idle.append(connection)

    def _connection(self) -> http.client.HTTPConnection:
        with suppress(IndexError):
            connection = self._idle.pop()
            if connection.sock and not is_readable(connection, 0):  # or else the node has closed it meanwhile
                connection.sock.settimeout(self._timeout_s)
                return connection
            connection.close()
        host = self.api.parts.netloc.rpartition("@")[2]
        if self._tls:
            return http.client.HTTPSConnection(host, timeout=self._timeout_s, blocksize=_BLOCK_BYTES, context=self._tls)
        return http.client.HTTPConnection(host, timeout=self._timeout_s, blocksize=_BLOCK_BYTES)

    def _tls_context(self) -> ssl.SSLContext:
        return tls.client_context(None)

    def _while_waiting(self, connection: http.client.HTTPConnection) -> None:
        """Runs between a request and its reply."""


class CaseHandle:
    def __init__(self, client: Client, known: CaseView, group: CaseGroup | None = None) -> None:
        self._client = client
        self._group = group
        self.id: str = known["case_id"]
        self.duplicate: bool = known.get("duplicate", False)

    def result(self, timeout: float | None = None) -> Any:
        return self._client.carry_out(self._client.api.result(self.id, timeout, self._group))

    def view(self) -> CaseView:
        return self._client.carry_out(self._client.api.view(self.id))

    def signal(self, name: str, body: Any = None, *, key: str | None = None) -> None:
        self._client.carry_out(self._client.api.signal(self.id, name, body, key))

    def cancel(self, *, force: bool = False, why: str | None = None) -> None:
        self._client.carry_out(self._client.api.cancel(self.id, force, why))


def is_readable(connection: http.client.HTTPConnection, within_ms: int) -> bool:
    poll = select.poll()
    poll.register(connection.sock, select.POLLIN)
    return bool(poll.poll(within_ms))
