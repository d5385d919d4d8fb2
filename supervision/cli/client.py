"""The commands' line to a running node."""

import fcntl
import http.client
import os
import select
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote, urlencode, urlsplit

import orjson

from recloser.supervision.cli.options import BadInput, Failure

TIMEOUT_S = 60


class Unreachable(Failure):
    """No node answered."""


class Problem(Failure):
    """The node refused a request."""

    def __init__(self, problem: Mapping[str, Any]) -> None:
        super().__init__("\n".join([problem["detail"], *problem.get("mistakes", ())]))
        self.problem = problem
        self.exit_code = 2 if problem["status"] in (400, 401, 403, 404, 413, 422) else 1  # type: ignore[misc]


class Client:
    def __init__(self, url: str, token: str, while_waiting: Callable[[], None] | None = None) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise BadInput(f"expected a URL such as http://127.0.0.1:8420, found {url}")
        kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
        self.url, self._base = url, parts.path.rstrip("/")
        self._connection = kind(parts.netloc, timeout=TIMEOUT_S, blocksize=1 << 16)
        self._authorization = {"Authorization": f"Bearer {token}"}
        self._while_waiting = while_waiting

    def get(self, *path: str, **query: object) -> Any:
        return self.request("GET", path, query)

    def post(self, *path: str, order: Mapping[str, object] | None = None, **query: object) -> Any:
        return self.request("POST", path, query, orjson.dumps(order or {}))

    def request(
        self,
        method: str,
        path: tuple[str, ...],
        query: Mapping[str, object],
        body: bytes | IO[bytes] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Any:
        target = f"{self._base}/v1/" + "/".join(quote(part, safe="", errors="replace") for part in path)
        given = urlencode({name: value for name, value in query.items() if value is not None}, doseq=True)
        try:
            reply = self._exchange(method, f"{target}?{given}", body, {**self._authorization, **(headers or {})})
            value = orjson.loads(reply.read())
        except (OSError, http.client.HTTPException, orjson.JSONDecodeError) as error:
            self._connection.close()
            raise Unreachable(f"no answer from a Recloser node at {self.url}: {error}") from None
        if reply.status >= 400:
            raise Problem(value)
        return value

    def _exchange(self, method: str, target: str, body: Any, headers: Mapping[str, str]) -> http.client.HTTPResponse:
        connection = self._connection
        if connection.sock and select.select([connection.sock], [], [], 0)[0]:  # closed while idle
            connection.close()
        connection.request(method, target, body, dict(headers))
        for _ in range(TIMEOUT_S * 10 if self._while_waiting else 0):
            assert self._while_waiting
            self._while_waiting()
            if select.select([connection.sock], [], [], 0.1)[0]:
                break
        return connection.getresponse()


def running_node(data: Path) -> dict[str, Any] | None:
    """What the node on this data folder says of itself, if one is running."""
    try:
        descriptor = os.open(data / "node.lock", os.O_RDONLY)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise BadInput(f"cannot read {data}: {error.strerror}") from None
    with open(descriptor, "rb") as lock:
        try:
            fcntl.lockf(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError:
            found: dict[str, Any] = orjson.loads(lock.read() or b"{}")
            return found
    return None


def admin_token(data: Path) -> str:
    try:
        return (data / "admin.token").read_text().strip()
    except OSError:
        raise BadInput(
            f"no token: set $RECLOSER_TOKEN, or give --data a folder with admin.token (tried {data})"
        ) from None


def connect(data: Path, url: str | None, token: str | None) -> Client:
    if url is None and not (url := (running_node(data) or {}).get("url")):
        raise Unreachable(f"no node is running on {data}; start one with `recloser serve`, or name another with --data")
    return Client(url, token or admin_token(data))
