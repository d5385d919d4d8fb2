"""How a port reaches its service: headers, certificates and proxy.

Every conf has such settings, for its alerts, so the client is loaded only once they are used.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar
from urllib.parse import urlsplit

from attrs import field, frozen

from recloser.actors.model.errors import Invalid
from recloser.actors.settings.loaded_files import as_loaded

from .requests import CALL_HEADERS, IN_HEADER, Template, is_header_value

if TYPE_CHECKING:
    from pyreqwest.client import Client

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_FRAMING_HEADERS = ("content-length", "transfer-encoding")

Pems = tuple[str | None, str | None]
"""The authority to trust, and our own certificate with its key."""


@frozen(kw_only=True)
class ConnectionSettings:
    """The settings of any port that speaks HTTP."""

    makes_calls: ClassVar[bool] = False
    """Whether each request has a call, whose identity and values go into its headers."""

    headers: dict[str, str] = field(factory=dict, repr=False)
    ca_file: Path | None = None
    client_cert: Path | None = None
    """A PEM file with the certificate, and with its key unless `client_key` has that."""
    client_key: Path | None = None
    proxy: str | None = field(default=None, repr=False)
    _pems: Pems = field(default=(None, None), init=False, repr=False)

    def check(self, key: str, url: str | None) -> None:
        """`url` is None if each call has its own."""
        for name, address in {key: url, "proxy": self.proxy}.items():
            if address is not None:
                check_fixed_host(name, address)
        for name, value in self.headers.items():
            try:
                self._check_header(name, value)
            except ValueError as error:
                raise Invalid(f"headers.{name}", str(error)) from None
        if self.ca_file or self.client_cert or self.client_key:
            self._read_certificates(url or "")

    def _check_header(self, name: str, value: str) -> None:
        if not _HEADER_NAME.fullmatch(name) or not is_header_value(value):
            raise ValueError("a header is one line of ASCII text")
        if self.makes_calls and name.lower() == "idempotency-key":
            raise ValueError("the port sets this header; to choose its value, give the step a `key` or `exact_key`")
        if name.lower() in _FRAMING_HEADERS or (self.makes_calls and name.lower() in CALL_HEADERS):
            raise ValueError("the port sets this header itself")
        if Template(value, IN_HEADER).expressions and not self.makes_calls:
            raise ValueError("only a port's headers take `{expression}`")

    def _read_certificates(self, url: str) -> None:
        from . import certificates

        ca_pem, identity_pem = as_loaded(certificates.read_pems, self.ca_file, self.client_cert, self.client_key)
        address = urlsplit(url)
        if ca_pem and address.scheme == "https":
            certificates.check_for_host(ca_pem, address.hostname or "")
        object.__setattr__(self, "_pems", (ca_pem, identity_pem))

    def headers_over(self, own: Mapping[str, str]) -> dict[str, str]:
        return {**own, **{name.lower(): value for name, value in self.headers.items()}}

    def client(self) -> "Client":
        from . import client

        ca_pem, identity_pem = self._pems
        return client.client(ca_pem, identity_pem, self.proxy)


def check_fixed_host(key: str, url: str) -> None:
    if not _has_fixed_host(url):
        raise Invalid(key, "expected http:// or https:// and a fixed host")


def _has_fixed_host(url: str) -> bool:
    """The client ends a host at a backslash and `urlsplit` does not, so the two would name different hosts."""
    from pyreqwest.http import Url

    try:
        parts = urlsplit(url)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return False
    return bool(sound) and not re.search(r"[{}\s\\]", parts.netloc) and Url.is_valid(f"https://{parts.netloc}")
