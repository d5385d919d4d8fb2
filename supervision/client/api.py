"""Each thing that a client does, as a generator that yields requests and pauses, and is sent the replies."""

import math
import random
import ssl
import time
import uuid
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, urlencode, urlsplit

from recloser.actors.model.values import decode, encode, snapshot

from .errors import (
    BadSetup,
    BatchRefused,
    CaseFailed,
    CaseStopped,
    CaseUnfinished,
    ClientError,
    NodeUnreachable,
    RequestRefused,
)

T = TypeVar("T")

REPLY_TIMEOUT_S = 60
FIRST_WAIT_S = 1
"""A submission waits no longer than this, so that a conflict with a case that waits for days is told at once."""
LONGEST_WAIT_S = 25
"""Less than most proxies allow a request."""
BATCH_ITEMS = 1000
BATCH_BYTES = 8 << 20
GROUP_CASES = 250
"""How many cases of a batch have their results fetched together."""
_TRANSIENT = (429, 502, 503, 504)


class HttpRequest(NamedTuple):
    method: str
    target: str
    body: Any
    headers: Mapping[str, str]


class HttpReply(NamedTuple):
    status: int
    retry_after: str | None
    body: bytes


Conversation = Generator[HttpRequest | float, Any, T]
"""It is sent an `HttpReply` for a request, or the exception that came instead. A number is a pause in seconds."""
CaseView = dict[str, Any]
"""A case as the API shows it."""


class CaseGroup:
    """Cases that were submitted together. Whoever asks for one's result is likely to ask for the others'."""

    def __init__(self) -> None:
        self.unfetched: list[str] = []
        self.fetched: dict[str, CaseView] = {}
        """Only endings that nothing can change. Each is handed out once, so a caller may modify its result."""


class Api:
    def __init__(self, url: str, token: str, plant: str | None, retry_for_s: float) -> None:
        token = token.strip()
        if not token.isascii() or not token.isprintable():
            raise BadSetup("the token holds characters that no token has")
        try:
            self.parts = urlsplit(url)
            is_url = self.parts.scheme in ("http", "https") and self.parts.hostname and self.parts.port != 0
        except ValueError:
            is_url = False
        if not is_url:
            raise BadSetup(f"expected a URL such as http://127.0.0.1:8420, found {url}")
        self.url = url
        self._plant = plant
        self._retry_for_s = retry_for_s
        self._authorization = {"Authorization": f"Bearer {token}"}

    def request(
        self,
        method: str,
        path: Sequence[str],
        query: Mapping[str, object],
        body: Any = None,
        headers: Mapping[str, str] | None = None,
        *,
        retry: bool = True,
    ) -> Conversation[Any]:
        """The reply's JSON. It is sent again while the node is away or full, so it must be safe to repeat."""
        quoted = "/".join(quote(part, safe="", errors="replace") for part in path)
        target = f"{self.parts.path.rstrip('/')}/v1/{quoted}"
        given = urlencode({name: value for name, value in query.items() if value is not None}, doseq=True)
        request = HttpRequest(method, f"{target}?{given}", body, {**self._authorization, **(headers or {})})
        pauses = self._pauses()
        while True:
            reply = yield request
            value, error = self._read(reply)
            if error is None:
                return value
            pause_s = next(pauses, None) if retry and _is_transient(reply) else None
            if pause_s is None:
                raise error
            asked = reply.retry_after if isinstance(reply, HttpReply) else None
            yield max(pause_s, min(int(asked), 30)) if asked and asked.isdecimal() else pause_s

    def submit(
        self, route: str, body: Any, key: str | None, headers: Mapping[str, str] | None, wait_s: float = 0
    ) -> Conversation[CaseView]:
        query = {"wait": min(wait_s, FIRST_WAIT_S) or None}
        path = self._of_plant("routes", route)
        receipt: CaseView = yield from self.request("POST", path, query, _json(body), _with_key(key, headers))
        if receipt["conflict"]:
            raise _conflict(receipt)
        return receipt

    def submit_batch(
        self, route: str, bodies: Iterable[Any], key: str | None
    ) -> Conversation[list[CaseView | RequestRefused]]:
        results: list[CaseView | RequestRefused] = []
        key = key or uuid.uuid4().hex
        for items in _batches(map(_json, bodies)):
            found = yield from self._one_batch(route, items, f"{key}/{len(results)}")
            results += map(_case_or_refusal, found)
        return results

    def run(
        self, route: str, body: Any, key: str | None, headers: Mapping[str, str] | None, timeout_s: float | None
    ) -> Conversation[Any]:
        began_s = time.monotonic()
        case = yield from self.submit(route, body, key, headers, FIRST_WAIT_S if timeout_s is None else timeout_s)
        if case["finished_at"] or case["reason"] == "pruned":
            return _result_of(case)
        left_s = None if timeout_s is None else began_s + timeout_s - time.monotonic()
        return (yield from self.result(case["case_id"], left_s))

    def view(self, case_id: str, wait_s: float = 0) -> Conversation[CaseView]:
        """By the path that a token which may only submit can use too."""
        path = self._of_plant("cases", "lookup")
        found = yield from self.request("POST", path, {"wait": round(wait_s, 3)}, encode({"case_ids": [case_id]}))
        case: CaseView = found["cases"][0]
        return case

    def result(self, case_id: str, timeout_s: float | None, group: CaseGroup | None = None) -> Conversation[Any]:
        if group:
            if fetched := group.fetched.pop(case_id, None):
                return _result_of(fetched)
            with suppress(ValueError):
                group.unfetched.remove(case_id)
        end_s = math.inf if timeout_s is None else time.monotonic() + timeout_s
        while True:
            case = yield from self.view(case_id, max(0, min(end_s - time.monotonic(), LONGEST_WAIT_S)))
            if case["finished_at"]:
                if group:
                    yield from self._fetch_ahead(group)
                return _result_of(case)
            if time.monotonic() >= end_s:
                raise CaseUnfinished(case)

    def find(self, route: str, key: str) -> Conversation[CaseView | None]:
        page = yield from self.request("GET", self._of_plant("cases"), {"route": route, "key": key})
        return next(iter(page["cases"]), None)

    def signal(self, case_id: str, name: str, body: Any, key: str | None) -> Conversation[None]:
        yield from self.request(
            "POST", self._of_plant("cases", case_id, "signals", name), {}, _json(body), _with_key(key)
        )

    def signal_by_key(self, route: str, case_key: str, name: str, body: Any, key: str | None) -> Conversation[None]:
        path = self._of_plant("routes", route, "signals", name)
        yield from self.request("POST", path, {"key": case_key}, _json(body), _with_key(key))

    def cancel(self, case_id: str, force: bool, why: str | None) -> Conversation[None]:
        order = encode({"force": force, "why": why})
        try:
            yield from self.request("POST", self._of_plant("cases", case_id, "cancel"), {}, order)
        except RequestRefused as refused:  # an earlier try may have done it, and lost its reply
            if refused.code != "already_final" or (yield from self.view(case_id))["state"] != "cancelled":
                raise

    def _fetch_ahead(self, group: CaseGroup) -> Conversation[None]:
        """It waits for none of them. If it fails, each case is asked for by itself, and gets its own error."""
        case_ids, group.unfetched = group.unfetched, []
        if not case_ids:
            return
        path = self._of_plant("cases", "lookup")
        try:
            found = yield from self.request("POST", path, {}, encode({"case_ids": case_ids}), retry=False)
        except ClientError:
            return
        for case in found["cases"]:
            if not case["finished_at"]:
                group.unfetched.append(case["case_id"])
            elif _is_lasting(case):
                group.fetched[case["case_id"]] = case

    def _one_batch(self, route: str, items: list[bytes], key: str) -> Conversation[list[CaseView]]:
        """The whole is sent again if the queue was too full for some. The others are then duplicates."""
        path = self._of_plant("routes", route)
        body = b"[" + b",".join(items) + b"]"
        pauses = self._pauses()
        while True:
            reply = yield from self.request("POST", path, {"batch": "true"}, body, _with_key(key))
            results: list[CaseView] = reply["results"]
            is_short = any("case_id" not in one and one["error"]["status"] in _TRANSIENT for one in results)
            pause_s = next(pauses, None) if is_short else None
            if pause_s is None:
                return results
            yield pause_s

    def _of_plant(self, *path: str) -> tuple[str, ...]:
        if not self._plant:
            raise BadSetup("give the client a `plant`")
        return "plants", self._plant, *path

    def _pauses(self) -> Iterator[float]:
        """The time for retries runs from the first failure."""
        end_s = time.monotonic() + self._retry_for_s
        pause_s = 0.05
        while time.monotonic() < end_s:
            yield pause_s * random.uniform(0.5, 1)
            pause_s = min(2, pause_s * 2)

    def _read(self, reply: HttpReply | Exception) -> tuple[Any, ClientError | None]:
        away = f"no answer from a Recloser node at {self.url}"
        if isinstance(reply, Exception):
            return None, NodeUnreachable(f"{away}: {str(reply) or type(reply).__name__}{_hint(reply, self.url)}")
        with suppress(ValueError):
            value = decode(reply.body)
            if reply.status < 300:
                return value, None
            if isinstance(value, dict) and value.keys() >= {"status", "code", "detail"}:
                return None, RequestRefused(value)
        return None, NodeUnreachable(f"{away}: something else answered {reply.status}")


def _is_transient(reply: HttpReply | Exception) -> bool:
    if isinstance(reply, HttpReply):
        return reply.status in _TRANSIENT
    return not isinstance(reply, ssl.SSLCertVerificationError)


def _hint(error: Exception, url: str) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return "; name its authority's certificate in $RECLOSER_CA_FILE"
    if url.startswith("https") and isinstance(error, ssl.SSLError | ConnectionResetError | BrokenPipeError):
        return "; if it asks for a client certificate, name yours in $RECLOSER_CLIENT_CERT"
    return ""


def _json(body: Any) -> bytes:
    return encode(snapshot(body, 1000))


def _with_key(key: str | None, headers: Mapping[str, str] | None = None) -> dict[str, str]:
    key = uuid.uuid4().hex if key is None else str(key)
    if not key or key != key.strip() or not key.isprintable():
        raise ValueError("a key is text that is not empty, with no line break and no space at either end")
    return {**(headers or {}), "Idempotency-Key": key}


def _batches(items: Iterable[bytes]) -> Iterator[list[bytes]]:
    batch: list[bytes] = []
    size = 0
    for item in items:
        if len(batch) == BATCH_ITEMS or size > BATCH_BYTES:
            yield batch
            batch = []
            size = 0
        batch.append(item)
        size += len(item)
    if batch:
        yield batch


def _case_or_refusal(result: CaseView) -> CaseView | RequestRefused:
    if "case_id" not in result:
        return RequestRefused(result["error"])
    return _conflict(result) if result["conflict"] else result


def _conflict(case: CaseView) -> RequestRefused:
    why = f"case {case['case_id']} already has this key, with another body, so this one was not run"
    return RequestRefused({"status": 409, "code": "key_conflict", "detail": why, "case_id": case["case_id"]})


def _is_lasting(case: CaseView) -> bool:
    """Whether the view has the case's whole ending, and no redrive can give it another."""
    return case["outcome"] == "completed" and not case["shadowed"] and not case.get("body_omitted")


def _result_of(case: CaseView) -> Any:
    if case["state"] != "terminal":
        raise CaseFailed(case)
    if case["outcome"] == "stopped":
        raise CaseStopped(case)
    if case["reason"] == "pruned" or case.get("body_omitted"):
        why = f"case {case['case_id']} has ended, and its result is pruned or too large to send"
        raise RequestRefused({"status": 410, "code": "result_gone", "detail": why, "case_id": case["case_id"]})
    return case["body"]


def handles(results: Sequence[CaseView | RequestRefused], handle: Callable[[CaseView, CaseGroup], T]) -> list[T]:
    found: list[T | RequestRefused] = []
    group = CaseGroup()
    for result in results:
        if isinstance(result, RequestRefused):
            found.append(result)
            continue
        if len(group.unfetched) == GROUP_CASES:
            group = CaseGroup()
        group.unfetched.append(result["case_id"])
        found.append(handle(result, group))
    cases = [one for one in found if not isinstance(one, RequestRefused)]
    if len(cases) < len(found):
        raise BatchRefused(found)
    return cases
