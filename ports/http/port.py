"""`type: http`."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from datetime import UTC, datetime
from types import SimpleNamespace
from urllib.parse import urlencode

from attrs import evolve
from pyreqwest.exceptions import PyreqwestError as ClientError
from pyreqwest.http import Url
from pyreqwest.response import Response
from standardwebhooks import Webhook

from recloser.actors.model.calls import Call, Result, non_retryable, ok
from recloser.actors.model.outcomes import StepError
from recloser.actors.model.secrets import Scrubber, StreamCheck
from recloser.actors.model.values import BadValue, Json, encode

from ..base import PortActor
from ..results import Parsed, unusable
from . import client, replies
from .allowed_hosts import AllowedHosts
from .links import links_in
from .oauth2 import REFUSED, Tokens, tokens_for
from .replies import NotJson
from .requests import Headers, Template
from .settings import HttpSettings

UNAUTHORIZED = 401
_USABLE_SHARE = 0.9
"""Of a call's deadline. The port then gives up by itself, since only it knows whether a retry is safe."""
_REQUEST_SHARE = 0.2
"""Of a call's deadline, what a wait for a token leaves for the request."""

_A_PAGE = "HTML, perhaps a proxy's login page; if the service itself answers so, set `decode: text`"


class HttpPort(PortActor):
    Settings = HttpSettings
    settings: HttpSettings
    run_time_keys = (
        "url", "method", "send_body", "query", "headers", "sign", "stream", "statuses", "ok_when", "encode", "decode",
        "reply", "oauth2", "allow_hosts",
    )  # fmt: skip
    usage_units = ()

    async def start(self) -> None:
        settings = self.settings
        self._client = settings.client()
        self._url = Template(settings.url.partition("#")[0])
        self._query = {name: Template(text) for name, text in settings.query.items()}
        self._fixed_url = None if self._query or self._url.expressions else Url(settings.url)
        self._allowed = AllowedHosts(settings.allow_hosts) if settings.allow_hosts else None
        self._signer = Webhook(settings.sign) if settings.sign else None
        self._tokens = tokens_for(settings.oauth2, self._client) if settings.oauth2 else None
        self._headers = Headers(settings.all_headers)
        self._write_body = settings.body_writer()
        self._meanings = {int(status): meaning for status, meaning in settings.statuses.items()}
        self._success_test = settings.success_test()

    async def handle(self, call: Call) -> Result:
        give_up_s = asyncio.get_running_loop().time() + call.deadline_ms / 1000 * _USABLE_SHARE
        try:
            url = self._fixed_url or self._address(call)
            body = self._write_body(call) if self._write_body else None
            headers = self._headers.of(call)
            if self._signer:
                headers |= _signature(self._signer, call.idempotency_key, body or b"")
            if self._tokens:
                return await self._exchange_with_token(self._tokens, call, url, headers, body, give_up_s)
            return await self._exchange(call, url, headers, body, give_up_s)
        except StepError as error:
            return non_retryable(error.error.code, str(error))
        except ClientError as error:
            return client.broken(error, call.deadline_ms)

    def _address(self, call: Call) -> Url | str:
        text = self._url.url(call)
        query = {name: value.query_value(call) for name, value in self._query.items()}
        if self._allowed:
            url = self._allowed.checked(text)
            present = url.query_dict_multi_value  # a next-page link has the first request's parameters already
            missing = {name: value for name, value in query.items() if name not in present}
            return url.extend_query(missing) if missing else url
        return f"{text}{'&' if '?' in text else '?'}{urlencode(query)}" if query else text

    async def _exchange_with_token(
        self, tokens: Tokens, call: Call, url: Url | str, headers: dict[str, str], body: bytes | None, give_up_s: float
    ) -> Result:
        """A 401 may mean that the token was revoked, so the request is made once more with a new one."""
        for _ in range(2):
            token = await tokens.get(give_up_s - call.deadline_ms / 1000 * _REQUEST_SHARE)
            if isinstance(token, Result):
                return evolve(token, parks=call.side_effect and token.code == REFUSED)
            result = await self._exchange(call, url, headers | {"authorization": f"Bearer {token}"}, body, give_up_s)
            if result.status != UNAUTHORIZED:
                break
            tokens.refused(token)
        return _without_secrets(result, tokens.scrubber, call)

    async def _exchange(
        self, call: Call, url: Url | str, headers: Mapping[str, str], body: bytes | None, give_up_s: float
    ) -> Result:
        settings = self.settings
        async with client.request(
            self._client,
            settings.method,
            url,
            headers,
            body,
            deadline_ms=call.deadline_ms,
            headers_first=call.side_effect or settings.stream,
        ) as reply:
            meaning = self._meanings.get(reply.status)
            if meaning != "ok" and (meaning or not 200 <= reply.status < 300):
                return await replies.refusal(reply, self.plant.limits, meaning=meaning)
            if call.side_effect:
                return await self._receipt(call, url, reply, give_up_s)
            return await (self._stream(call, reply, give_up_s) if settings.stream else self._answer(call, url, reply))

    async def _stream(self, call: Call, reply: Response, give_up_s: float) -> Result:
        """It gives up just before the deadline, since a timeout would be retried."""
        try:
            async with asyncio.timeout_at(give_up_s):
                return ok(await self.save_stream(call, self._chunks(reply)))
        except (ClientError, TimeoutError) as error:
            why = "broke off" if isinstance(error, ClientError) else "outlasted the port's `deadline_ms`"
            return non_retryable("stream_broken", f"the stream {why}, and a stream is read only once")

    def _chunks(self, reply: Response) -> AsyncIterator[bytes]:
        chunks = client.chunks(reply)
        return _checked_chunks(chunks, self._tokens.scrubber) if self._tokens else chunks

    async def _receipt(self, call: Call, url: Url | str, reply: Response, give_up_s: float) -> Result:
        """The side effect has arrived, so nothing that goes wrong with its reply is a reason to send it again."""
        is_in_doubt = self._is_tested(reply)
        call.accepted = not is_in_doubt
        try:
            async with asyncio.timeout_at(give_up_s):
                if self.settings.stream:
                    self._refuse_page(reply)
                    return ok(await self.save_stream(call, self._chunks(reply)))
                result = await self._answer(call, url, reply)
        except ClientError as error:
            result = unusable(BadValue(f"cut short: {client.cause_of(error)}"), call)
        except TimeoutError:
            result = unusable(BadValue("unfinished at the port's `deadline_ms`"), call)
        except OSError as error:
            result = unusable(BadValue(f"not saved: {error.strerror}"), call)
        except BadValue as error:
            result = unusable(error, call)
        if is_in_doubt and result.code not in ("", "not_ok"):
            why = f"`ok_when` cannot tell whether it was taken: {result.message}"
            return Result("non_retryable", None, result.code, why, reply.status, maybe_done=True, parks=True)
        return result

    async def _answer(self, call: Call, url: Url | str, reply: Response) -> Result:
        try:
            body = await self._body_of(call, reply)
        except NotJson as error:
            return unusable(error, call, reply.status, error.text)
        if self._is_tested(reply) and (failure := self._failed_test(reply, body)):
            return failure
        if self.settings.reply == "body":
            return Parsed("ok", body)
        headers = client.headers(reply)
        if headers.get("link") == client.UNREADABLE:  # with no links, it would look like the last page
            return unusable(BadValue("under a `Link` header that is not ASCII"), call, reply.status, body)
        base = Url(str(url)).with_username("").with_password(None)
        links = links_in(headers.get("link", ""), base)
        return Parsed("ok", {"status": reply.status, "headers": headers, "links": links, "body": body})

    async def _body_of(self, call: Call, reply: Response) -> Json:
        limits = self.plant.limits
        if self.settings.decode == "text":
            return await replies.text_of(reply, limits.reply_bytes)
        try:
            return await replies.body_of(reply, limits.reply_bytes, limits.nesting)
        except NotJson as error:
            if reply.status >= 300 and error.code == "bad_json" and replies.is_page(reply, error.text):
                return error.text  # JSON in one of its scripts does not make it a broken reply
            if not (error.is_plain_text and (call.side_effect or reply.status >= 300)):
                raise
            self._refuse_page(reply, error.text)
            return error.text

    def _refuse_page(self, reply: Response, text: str = "") -> None:
        """A web page is no receipt for a side effect. With another status that counts as `ok`, one is expected."""
        if reply.status < 300 and self.settings.decode != "text" and replies.is_page(reply, text):
            raise BadValue(_A_PAGE)

    def _is_tested(self, reply: Response) -> bool:
        return self._success_test is not None and reply.status < 300

    def _failed_test(self, reply: Response, body: Json) -> Result | None:
        test = self._success_test
        assert test
        try:
            if test.holds(SimpleNamespace(body=body, status=reply.status, headers=client.headers(reply))):
                return None
        except StepError as error:
            return non_retryable(error.error.code, str(error), status=reply.status, body=body)
        return non_retryable("not_ok", f"`{test.text}` is false for the reply", status=reply.status, body=body)


def _without_secrets(result: Result, scrubber: Scrubber, call: Call) -> Result:
    if result.kind != "ok":
        return evolve(result, body=scrubber.message(result.body), message=scrubber.text(result.message))
    try:
        scrubber.check(encode(result.body))
    except BadValue as error:
        return unusable(error, call)
    return result


async def _checked_chunks(chunks: AsyncIterator[bytes], scrubber: Scrubber) -> AsyncIterator[bytes]:
    check = StreamCheck(scrubber)
    async for chunk in chunks:
        yield check.passed(chunk)
    yield check.rest()


def _signature(signer: Webhook, key: str, body: bytes) -> Mapping[str, str]:
    """Standard Webhooks. Its id may hold no full stop, and a key holds no bare percent sign, so this is one to one."""
    message_id = key.replace(".", "%2E")
    now = datetime.now(UTC)
    signature = signer.sign(message_id, now, body)
    return {"webhook-id": message_id, "webhook-timestamp": str(int(now.timestamp())), "webhook-signature": signature}
