"""The keys of `type: http`."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Literal

from attrs import Factory, field, frozen
from standardwebhooks import Webhook

from recloser.actors.expressions.expression import SuccessTest
from recloser.actors.model.calls import Call
from recloser.actors.model.endpoints import Endpoint
from recloser.actors.model.errors import Invalid
from recloser.actors.model.outcomes import StepError

from .allowed_hosts import AllowedHosts
from .connection import ConnectionSettings
from .endpoints import endpoint_of
from .oauth2 import OAuth2Settings
from .replies import Meaning
from .requests import ENCODINGS, IN_HEADER, IN_URL, Template, body_writer, takes_host_from_data

_REPLY_ROOTS = ("body", "status", "headers")


@frozen(kw_only=True)
class HttpSettings(ConnectionSettings):
    makes_calls = True

    url: str = field(repr=False)
    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"] = "POST"
    send_body: bool | None = None
    query: dict[str, str] = Factory(dict)
    sign: str | None = field(default=None, repr=False)
    stream: bool = False
    statuses: dict[str, Meaning] = Factory(dict)
    ok_when: str | None = None
    encode: Literal["json", "form", "text"] | None = None
    decode: Literal["json", "text"] = "json"
    reply: Literal["body", "full"] = "body"
    oauth2: OAuth2Settings | None = None
    allow_hosts: list[str] = Factory(list)

    def __attrs_post_init__(self) -> None:
        for key, text in {"url": self.url, **{f"query.{name}": text for name, text in self.query.items()}}.items():
            with _about(key):
                Template(text)
        self._check_address()
        self._check_request()
        self._check_reply()

    def _check_address(self) -> None:
        with _about("allow_hosts"):
            allowed = AllowedHosts(self.allow_hosts)
        if not takes_host_from_data(self.url):
            self.check("url", self.url)
            with _about("url"):
                if self.allow_hosts:
                    allowed.checked(IN_URL.sub("x", self.url))
        elif self.allow_hosts:
            self.check("url", None)
        else:
            raise Invalid("url", "expected a fixed host; one that comes from data needs `allow_hosts`")

    def _check_request(self) -> None:
        if self.encode and not self.has_body:
            raise Invalid("encode", f"a {self.method} has no body to encode; use `query`, or `send_body: true`")
        with _about("headers"):
            self.body_writer()
        if self.oauth2 and "authorization" in self.headers_over({}):
            raise Invalid("oauth2", "it sets the header `Authorization`, which `headers` has too")
        if self.allow_hosts and IN_HEADER.search(self.headers_over({}).get("host", "")):
            raise Invalid("headers", "a `Host` that comes from data could lead past `allow_hosts`")
        try:
            if self.sign is not None:
                Webhook(self.sign)
        except Exception:
            raise Invalid("sign", "expected a Standard Webhooks secret: `whsec_` and then base64") from None

    def _check_reply(self) -> None:
        for status in self.statuses:
            if not re.fullmatch("[2-5][0-9][0-9]", status):
                raise Invalid(f"statuses.{status}", "expected a status from 200 to 599")
        with _about("ok_when"):
            self.success_test()
        if self.stream and (self.ok_when or self.reply == "full"):
            raise Invalid("stream", "a stream is saved unread, so it goes with neither `ok_when` nor `reply: full`")

    @property
    def has_body(self) -> bool:
        return self.method not in ("GET", "DELETE") if self.send_body is None else self.send_body

    @property
    def all_headers(self) -> dict[str, str]:
        return self.headers_over({"content-type": ENCODINGS[self.encode or "json"]} if self.has_body else {})

    def endpoint_finder(self) -> Callable[[Call], Endpoint] | None:
        return partial(endpoint_of, self.url) if takes_host_from_data(self.url) else None

    def body_writer(self) -> Callable[[Call], bytes] | None:
        if not self.has_body:
            return None
        return body_writer(ENCODINGS[self.encode] if self.encode else self.all_headers["content-type"])

    def success_test(self) -> SuccessTest | None:
        return None if self.ok_when is None else SuccessTest(self.ok_when, _REPLY_ROOTS)

    def would_drop(self, fields: Collection[str] | None) -> bool:
        """Whether part of a step's `body` would go nowhere, unasked. `fields` are its keys, where they are known."""
        if self.has_body or self.send_body is not None:
            return False
        templates = [Template(text) for text in (self.url, *self.query.values())]
        templates += [Template(text, IN_HEADER) for text in self.headers.values()]
        reads = {read for template in templates for expression in template.expressions for read in expression.reads}
        used = {name for root, name in reads if root != "params"}
        return not used if fields is None else "" not in used and not used.issuperset(fields)


@contextmanager
def _about(key: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, StepError) as error:
        raise Invalid(key, str(error)) from None
