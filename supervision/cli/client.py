"""The commands' client of a running node."""

import fcntl
import http.client
import os
import ssl
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any, Self

import orjson

from ..client.api import REPLY_TIMEOUT_S
from ..client.blocking import Client, is_readable
from ..client.errors import BadSetup, NodeUnreachable, RequestRefused
from ..client.tls import client_context
from .options import BadInput, Failure
from .reading import Plants
from .tls import OWN_CERTIFICATE


class Unreachable(Failure):
    """No node answered."""


class Problem(Failure):
    """The node refused a request."""

    def __init__(self, problem: Mapping[str, Any]) -> None:
        super().__init__("\n".join([problem["detail"], *problem.get("mistakes", ())]))
        self.problem = problem
        self.exit_code = 2 if problem["status"] in (400, 401, 403, 404, 413, 422) else 1  # type: ignore[misc]


class NodeClient(Client):
    """The Python client, with the operator's requests added. It makes one try, and its errors are the commands' own."""

    def __init__(
        self, url: str, token: str, while_waiting: Callable[[], None] | None = None, pinned: Path | None = None
    ) -> None:
        self.url = url
        self._pinned = pinned
        self._on_wait = while_waiting
        try:
            super().__init__(url, token, retry_for=0)
        except BadSetup as error:
            raise BadInput(str(error)) from None

    def patient(self, timeout_s: float | None = None) -> Self:
        """Sets how long it waits for a reply: by default, for as long as the work takes."""
        self._timeout_s = timeout_s
        return self

    def status(self, plants: Plants = ()) -> Any:
        return self.get("status", plant=plants)

    def plants(self) -> Any:
        return self.get("plants")

    def tree(self, plants: Plants = ()) -> Any:
        return self.get("tree", plant=plants)

    def nodes(self) -> Any:
        return self.get("nodes")

    def breakers(self, plants: Plants = ()) -> Any:
        return self.get("breakers", plant=plants)

    def alerts(self, plants: Plants = ()) -> Any:
        return self.get("alerts", plant=plants)

    def audit(self, plants: Plants, limit: int) -> Any:
        return self.get("audit", plant=plants, limit=limit)

    def cases(self, plants: Plants = (), **filters: Any) -> Any:
        return self.get("cases", plant=plants, **filters)

    def case(self, case_id: str, plants: Plants = ()) -> Any:
        return self.get("cases", case_id, plant=plants)

    def bodies(self, plant_id: str, case_id: str) -> Any:
        return self.get("plants", plant_id, "cases", case_id, "bodies")

    def recording(self, plant_id: str, case_id: str) -> Any:
        return self.get("plants", plant_id, "cases", case_id, "recording")

    def view(self, plant_id: str, *path: str, **query: Any) -> Any:
        return self.get("plants", plant_id, *path, **query)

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
        try:
            return self.carry_out(self.api.request(method, path, query, body, headers))
        except RequestRefused as refused:
            raise Problem(refused.problem) from None
        except NodeUnreachable as error:
            raise Unreachable(str(error)) from None

    def _tls_context(self) -> ssl.SSLContext:
        return client_context(self._pinned)

    def _while_waiting(self, connection: http.client.HTTPConnection) -> None:
        if self._on_wait is None:
            return
        for _ in range(REPLY_TIMEOUT_S * 10):
            self._on_wait()
            if is_readable(connection, 100):
                break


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


def connect(data: Path, url: str | None, token: str | None) -> NodeClient:
    if url and token:
        return NodeClient(url, token)
    own = (running_node(data) or {}).get("url")
    if url and url.rstrip("/") != own:
        raise BadInput(f"no token for {url}: set $RECLOSER_TOKEN (admin.token is sent only to its own node)")
    if not own:
        raise Unreachable(f"no node is running on {data}; start one with `recloser serve`, or name another with --data")
    return NodeClient(own, token or admin_token(data), pinned=data / OWN_CERTIFICATE)
