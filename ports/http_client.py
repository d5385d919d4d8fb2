"""The one HTTP client. It follows no redirect, keeps no cookie, and retries nothing.

Other modules read a reply's `status`, and otherwise only hand the library's objects back to the functions here.
"""

import math
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from datetime import UTC, timedelta
from email.utils import parsedate_to_datetime
from functools import cache

from pyreqwest.client import Client, ClientBuilder
from pyreqwest.exceptions import BuilderError, ConnectError, DetailedPyreqwestError, RequestTimeoutError
from pyreqwest.exceptions import PyreqwestError as ClientError
from pyreqwest.http import Url
from pyreqwest.response import Response

from recloser.actors.calls import Result, non_retryable, retryable, timed_out
from recloser.actors.values import BadValue, Json, over_limit, parse

__all__ = ["Client", "ClientError", "Response", "Url"]

_TRY_LATER = frozenset({408, 425, 429})
_NOT_ACTED_ON = _TRY_LATER | {503}
_ERROR_BYTES = 64 << 10
_ERROR_NESTING = 32


@cache
def client(ca_pem: str | None = None, identity_pem: str | None = None, proxy: str | None = None) -> Client:
    """Shared by every plant of the process that has these settings."""
    builder = ClientBuilder().follow_redirects(False).http1_only().user_agent("recloser").no_proxy()
    builder = builder.pool_idle_timeout(timedelta(seconds=30))
    if ca_pem:
        builder = builder.add_root_certificate_pem(ca_pem.encode())
    if identity_pem:
        builder = builder.identity_pem(identity_pem.encode())
    if proxy:
        from pyreqwest.proxy import ProxyBuilder

        builder = builder.proxy(ProxyBuilder.all(proxy))
    return builder.build()


def request(
    through: Client,
    method: str,
    url: Url | str,
    headers: Mapping[str, str],
    body: bytes | None,
    *,
    deadline_ms: int = 60_000,
    headers_first: bool = False,
) -> AbstractAsyncContextManager[Response]:
    """With `headers_first`, the reply is handed over before any of its body is read. `body` is JSON text."""
    # The library goes on with a request whose task was cancelled. Only a timeout of its own closes the socket.
    builder = through.request(method, url).headers(headers).timeout(_just_after(deadline_ms))
    if body is not None:
        builder = builder.body_text(body.decode())  # its thread would need the GIL to let go of borrowed bytes
    return (builder.streamed_read_buffer_limit(0) if headers_first else builder).build_streamed()


@cache
def _just_after(deadline_ms: int) -> timedelta:
    return timedelta(milliseconds=deadline_ms + 50)


def headers_of(reply: Response) -> Callable[[str], str | None]:
    return reply.get_header


async def chunks(reply: Response) -> AsyncIterator[bytes]:
    reader = reply.body_reader
    while (chunk := await reader.read_chunk()) is not None:
        yield bytes(chunk)


async def read(reply: Response, limit: int) -> bytes:
    """Raises `BadValue` as soon as the body is past `limit`."""
    data = await reply.body_reader.read(limit + 1)
    if data and len(data) > limit:
        raise over_limit("reply_bytes", limit)
    return bytes(data or b"")


async def refusal(reply: Response) -> Result:
    """The result for a reply whose status is not 2xx."""
    status = reply.status
    try:
        body = json_or_text(bytes(await reply.body_reader.read(_ERROR_BYTES) or b""))
    except ClientError:
        body = None
    code, message = f"http_{status}", f"the service answered {status}"
    if status < 500 and status not in _TRY_LATER:
        return non_retryable(code, message, status=status, body=body)
    wait_ms = retry_after_ms(reply.get_header("retry-after"), time.time())
    return retryable(
        code, message, status=status, body=body, retry_after_ms=wait_ms, maybe_done=status not in _NOT_ACTED_ON
    )


def broken(error: ClientError, deadline_ms: int) -> Result:
    """The result for a call that got no whole reply. The library's own message would name the URL, query and all."""
    if isinstance(error, RequestTimeoutError):
        return timed_out(deadline_ms)
    causes = error.details.get("causes") if isinstance(error, DetailedPyreqwestError) else None
    why = causes[-1]["message"] if causes else type(error).__name__
    if isinstance(error, BuilderError):
        return non_retryable("bad_request", f"the request cannot be made: {why}")
    return retryable("connect", why, maybe_done=not isinstance(error, ConnectError))


def json_or_text(data: bytes) -> Json:
    try:
        return parse(data, _ERROR_NESTING)
    except BadValue:
        return data.decode(errors="replace") or None


def retry_after_ms(header: str | None, now_s: float) -> float | None:
    """Seconds or an HTTP date. Anything else, or a time that is past, counts as no header."""
    try:
        date = parsedate_to_datetime(header or "")
        seconds = positive_number(date.replace(tzinfo=date.tzinfo or UTC).timestamp() - now_s)
    except (ValueError, OverflowError):
        seconds = positive_number(header)
    return seconds and seconds * 1000


def positive_number(value: str | float | None) -> float | None:
    try:
        number = float(value or 0)
    except ValueError:
        return None
    return number if 0 < number < math.inf else None
