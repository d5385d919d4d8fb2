"""How a port reaches its service: headers, certificates and proxy."""

import re
import ssl
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from attrs import field, frozen

from recloser.actors.application import Invalid
from recloser.actors.loading import as_loaded
from recloser.ports import http_client
from recloser.ports.http_client import Client

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)

Pems = tuple[str | None, str | None]
"""The authority to trust, and our own certificate with its key."""


@frozen(kw_only=True)
class Connection:
    """The settings of any port that speaks HTTP."""

    headers: dict[str, str] = field(factory=dict, repr=False)
    ca_file: Path | None = None
    client_cert: Path | None = None
    """A PEM file with the certificate, and with its key unless `client_key` has that."""
    client_key: Path | None = None
    proxy: str | None = field(default=None, repr=False)
    _pems: Pems = field(default=(None, None), init=False, repr=False)

    def check(self, key: str, url: str) -> None:
        for name, address in {key: url, "proxy": self.proxy}.items():
            if address is not None and not _has_fixed_host(address):
                raise Invalid(name, "expected http:// or https:// and a fixed host")
        for name, value in self.headers.items():
            if not _HEADER_NAME.fullmatch(name) or not is_header_value(value):
                raise Invalid(f"headers.{name}", "a header is one line of ASCII text")
        object.__setattr__(self, "_pems", as_loaded(_read_pems, self.ca_file, self.client_cert, self.client_key))

    def headers_over(self, own: Mapping[str, str]) -> dict[str, str]:
        return {**own, **{name.lower(): value for name, value in self.headers.items()}}

    def client(self) -> Client:
        ca_pem, identity_pem = self._pems
        return http_client.client(ca_pem, identity_pem, self.proxy)


def _has_fixed_host(url: str) -> bool:
    try:
        parts = urlsplit(url)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return False
    return bool(sound) and not re.search(r"[{}\s]", parts.netloc)


def is_header_value(text: str) -> bool:
    return text.isascii() and text.isprintable()


def _read_pems(ca_file: Path | None, client_cert: Path | None, client_key: Path | None) -> Pems:
    ca, certificate, key = _pem("ca_file", ca_file), _pem("client_cert", client_cert), _pem("client_key", client_key)
    if certificate and "PRIVATE KEY" not in certificate + key:
        raise Invalid("client_cert", "holds no private key; add the key to the file, or set `client_key`")
    if key and not certificate:
        raise Invalid("client_key", "needs `client_cert`")
    _check_certificates(ca_file, client_cert, client_key)
    return ca or None, f"{certificate}\n{key}" if certificate else None


def _pem(key: str, path: Path | None) -> str:
    try:
        text = path.read_text("utf-8-sig", errors="replace") if path else ""
    except OSError as error:
        raise Invalid(key, f"cannot read {path}: {error.strerror}") from None
    if path and "-----BEGIN" not in text:
        raise Invalid(key, f"{path} is not a PEM file")
    return text


def _check_certificates(ca_file: Path | None, client_cert: Path | None, client_key: Path | None) -> None:
    """With the standard library, since a process that will fork may not start the client's threads."""
    try:
        if ca_file:
            ssl.create_default_context(cafile=ca_file)
    except ssl.SSLError:
        raise Invalid("ca_file", f"{ca_file} holds no sound certificate") from None
    try:
        if client_cert:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(client_cert, client_key, password="")
    except ssl.SSLError:
        raise Invalid("client_cert", "expected a certificate and its own key, with no passphrase") from None
