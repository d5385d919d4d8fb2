"""`allow_hosts`: where a URL that comes from data may lead.

A URL is judged by the client's own parser, and the parsed URL is what is sent. So no spelling of it can mean one host
here and another on the wire.
"""

import ipaddress
import re
from collections.abc import Iterable
from typing import NamedTuple

from pyreqwest.http import Url

from recloser.actors.model.outcomes import StepError

_ENTRY = re.compile(r"(?:(https?)://)?(\*\.)?([^\s/\\?#@:*%\[\]]+|\[[0-9A-Fa-f:.]+\])(?::([0-9]{1,5}))?")


class _Entry(NamedTuple):
    host: str
    below: bool
    """It stands for the names below `host`, and not for `host` itself."""
    port: int | None
    takes_http: bool

    def covers(self, url: Url) -> bool:
        host = url.host_str or ""
        is_named = host.endswith(f".{self.host}") if self.below else host == self.host
        return is_named and self.port in (None, url.port_or_known_default)


class AllowedHosts:
    def __init__(self, entries: Iterable[str]) -> None:
        """Raises a ValueError that names the entry which is wrong."""
        self._entries = [_entry(text) for text in entries]

    def checked(self, text: str) -> Url:
        """Raises a `StepError`, whose message leaves out the path and query: they may hold a credential."""
        try:
            url = Url(text)
        except ValueError as error:
            raise StepError("bad_url_value", f"the URL cannot be read: {error}") from None
        if url.scheme not in ("http", "https") or url.username or url.password is not None:
            raise StepError("bad_url_value", "the URL must start with https:// or http://, and hold no user name")
        entries = [entry for entry in self._entries if entry.covers(url)]
        if not entries:
            raise StepError("host_not_allowed", f"{url.origin_ascii[:300]} is not in the port's `allow_hosts`")
        if url.scheme == "http" and not any(entry.takes_http for entry in entries):
            why = f"{url.origin_ascii[:300]} is not encrypted, and its entry in `allow_hosts` has no http://"
            raise StepError("host_not_allowed", why)
        return url


def _entry(text: str) -> _Entry:
    match = _ENTRY.fullmatch(text)
    if not match or not Url.is_valid(f"https://{match[3]}") or not 0 < int(match[4] or 1) < 65536:
        raise ValueError(f"expected a host such as api.example.com, *.example.com or 10.0.0.7:8443, found `{text}`")
    scheme, star, name, port = match.groups()
    url = Url(f"https://{name}")
    host = url.host_str or ""
    if star and "." not in (url.domain or "").strip("."):
        raise ValueError(f"`{text}` is too wide; `*.` goes before a domain such as example.com")
    takes_http = scheme == "http" or (scheme is None and _is_loopback(host))
    return _Entry(host, bool(star), int(port) if port else None, takes_http)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"
