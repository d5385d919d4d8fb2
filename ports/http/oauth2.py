"""OAuth2's client credentials grant (RFC 6749, section 4.4). A token lives in memory only."""

import asyncio
import base64
import math
from collections import deque
from typing import NamedTuple
from urllib.parse import quote, urlencode
from weakref import WeakValueDictionary

from attrs import Factory, field, frozen
from pyreqwest.client import Client
from pyreqwest.exceptions import PyreqwestError as ClientError

from recloser.actors.model.calls import Result, non_retryable, retryable
from recloser.actors.model.errors import Invalid
from recloser.actors.model.policy import Limits
from recloser.actors.model.secrets import Scrubber, Secret
from recloser.actors.model.values import Json

from . import client, replies
from .connection import check_fixed_host
from .requests import FORM, is_header_value

REFUSED = "oauth2_refused"
UNAVAILABLE = "oauth2_unavailable"

_FETCH_MS = 30_000
_EARLY_S = 60
"""A token is renewed this long before it expires, or with a quarter of its life left if that is later."""
_KEPT_TOKENS = 3
_LIMITS = Limits()


@frozen(kw_only=True)
class OAuth2Settings:
    token_url: str = field(repr=False)
    client_id: str
    client_secret: str = field(repr=False)
    scope: str | None = None
    params: dict[str, str] = Factory(dict)
    """Further fields of the token request, such as `audience`."""

    def __attrs_post_init__(self) -> None:
        check_fixed_host("token_url", self.token_url)
        if reserved := self.params.keys() & {"grant_type", "client_id", "client_secret", "scope"}:
            raise Invalid(f"params.{min(reserved)}", "the port sets this field itself")

    @property
    def form(self) -> dict[str, str]:
        scope = {"scope": self.scope} if self.scope else {}
        return {"grant_type": "client_credentials", **scope, **self.params}


class _Token(NamedTuple):
    value: str
    renew_s: float
    expiry_s: float


class Tokens:
    """The token of one set of credentials. Calls that need a new one all wait for the same fetch."""

    def __init__(self, settings: OAuth2Settings, through: Client) -> None:
        self._settings = settings
        self._client = through
        self._loop = asyncio.get_running_loop()
        self._token: _Token | None = None
        self._fetch: asyncio.Task[_Token | Result] | None = None
        self._sends_secret_in_form = False
        self._recent: deque[Secret] = deque(maxlen=_KEPT_TOKENS)
        self.scrubber = Scrubber()
        """Knows the latest tokens, so that a service which echoes one cannot get it stored."""

    async def get(self, until_s: float) -> str | Result:
        """The token, or else the result of a call that was not sent for want of one."""
        if self._token and self._loop.time() < self._token.renew_s:
            return self._token.value
        if self._fetch is None or self._fetch.done():
            self._fetch = self._loop.create_task(self._renew())
        fetch = self._fetch
        if self._token and self._loop.time() < self._token.expiry_s:
            return self._token.value
        await asyncio.wait([fetch], timeout=max(0, until_s - self._loop.time()))
        if not fetch.done():
            return _unavailable("the token service did not answer in time")
        fetched = fetch.result()
        return fetched if isinstance(fetched, Result) else fetched.value

    def refused(self, value: str) -> None:
        """Many calls may be refused the same token, and only the first has it replaced."""
        if self._token and self._token.value == value:
            self._token = None

    async def _renew(self) -> _Token | Result:
        """Every server must take the secret in a header. Some take it only in the form, so that is tried next."""
        fetched = await self._request(self._sends_secret_in_form)
        if isinstance(fetched, Result) and fetched.code == REFUSED:
            second = await self._request(not self._sends_secret_in_form)
            if isinstance(second, _Token):
                self._sends_secret_in_form = not self._sends_secret_in_form
            if isinstance(second, _Token) or second.code != REFUSED:
                fetched = second
        if isinstance(fetched, _Token):
            self._token = fetched
            self._recent.append(Secret(fetched.value, "the port's `oauth2` token"))
            self.scrubber = Scrubber(self._recent)
        elif self._token:  # it is good for a little longer, so the next call need not ask again at once
            self._token = self._token._replace(renew_s=min(self._loop.time() + 1, self._token.expiry_s))
        return fetched

    async def _request(self, secret_in_form: bool) -> _Token | Result:
        settings = self._settings
        form = settings.form
        headers = {"content-type": FORM, "accept": "application/json"}
        if secret_in_form:
            form |= {"client_id": settings.client_id, "client_secret": settings.client_secret}
        else:
            pair = f"{quote(settings.client_id, safe='')}:{quote(settings.client_secret, safe='')}"
            headers["authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
        began_s = self._loop.time()
        body = urlencode(form).encode()
        try:
            async with client.request(
                self._client, "POST", settings.token_url, headers, body, deadline_ms=_FETCH_MS
            ) as reply:
                if not 200 <= reply.status < 300:
                    return _failure(await replies.refusal(reply, _LIMITS))
                return _token_in(await replies.json_or_text(reply, _LIMITS.reply_bytes, _LIMITS.nesting), began_s)
        except ClientError as error:
            return _unavailable(f"the token service cannot be reached: {client.cause_of(error)}")


_shared: WeakValueDictionary[tuple[object, ...], Tokens] = WeakValueDictionary()


def tokens_for(settings: OAuth2Settings, through: Client) -> Tokens:
    """A process's plants share a token if they share the credentials, since services limit how many they issue."""
    credentials = settings.token_url, settings.client_id, settings.client_secret, *settings.form.items()
    return _shared.setdefault((asyncio.get_running_loop(), id(through), credentials), Tokens(settings, through))


def _token_in(reply: Json, began_s: float) -> _Token | Result:
    fields = reply if isinstance(reply, dict) else {}
    value = fields.get("access_token")
    if not (isinstance(value, str) and value and is_header_value(value)):
        return non_retryable(REFUSED, f"the token service gave no `access_token`{_error_in(reply)}")
    life_s = replies.number_in(str(fields.get("expires_in"))) or math.inf
    return _Token(value, began_s + life_s - min(_EARLY_S, life_s / 4), began_s + life_s)


def _failure(refusal: Result) -> Result:
    why = f"the token service answered {refusal.status}{_error_in(refusal.body)}"
    return _unavailable(why, refusal.retry_after_ms) if refusal.kind == "retryable" else non_retryable(REFUSED, why)


def _error_in(reply: Json) -> str:
    """Only the short code. The rest of the reply may quote the credentials in a form that is not known as a secret."""
    error = reply.get("error") if isinstance(reply, dict) else None
    return f" ({error})" if isinstance(error, str) and error.isidentifier() and len(error) < 50 else ""


def _unavailable(why: str, retry_after_ms: float | None = None) -> Result:
    return retryable(UNAVAILABLE, why, retry_after_ms=retry_after_ms, maybe_done=False)
