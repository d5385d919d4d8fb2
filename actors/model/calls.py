"""What a port is asked, and what it answers."""

import hashlib
from collections.abc import Mapping
from typing import Literal

from attrs import define, field

from .values import Json, decode

Kind = Literal["ok", "retryable", "non_retryable", "timeout"]

TOO_MANY_REQUESTS = 429
PORT_DOWN = "port_down"
BREAKER_OPEN = "breaker_open"
PAUSED = "plant_paused"
OVER_BUDGET = "over_budget"


@define
class Call:
    """One attempt at one port. Each attempt gets its own, so a port may change `body` freely."""

    plant_id: str
    case_id: str
    correlation_id: str
    trace_id: str
    attempt: int
    deadline_ms: int
    idempotency_key: str
    side_effect: bool
    payload: bytes = field(repr=False)
    """The body as JSON text. For a side effect, the bytes that were committed."""
    params_json: bytes = field(default=b"{}", repr=False)
    tracestate: str = field(default="", repr=False)
    """The submission's header, to be passed on with `traceparent`."""
    shadowed: bool = False
    """The case sends no side effect, so a port that keeps state should keep this call out of it."""
    accepted: bool = field(default=False, init=False)
    """Set by a port in the worker once its side effect has happened. The deadline then only loses its reply."""
    _parsed: list[Json] | None = field(default=None, init=False, repr=False, eq=False)

    @property
    def body(self) -> Json:
        if self._parsed is None:
            self._parsed = [decode(self.payload)]
        return self._parsed[0]

    def forget_body(self) -> None:
        """Once the port has answered. Memory that is freed at once is reused while it is still in the CPU's cache."""
        self._parsed = None

    @property
    def params(self) -> Json:
        """The values of the step's `with`: what the route, not the case's data, tells the port."""
        return decode(self.params_json)

    @property
    def traceparent(self) -> str:
        return f"00-{self.trace_id}-{span_id(self.idempotency_key, self.attempt)}-01"


def span_id(key: str, attempt: int) -> str:
    return hashlib.blake2s(f"{key}#{attempt}".encode(), digest_size=8).hexdigest()


@define
class Result:
    """Made with `ok`, `retryable` or `non_retryable`. The runtime makes `timeout`."""

    kind: Kind
    body: Json = None
    code: str = ""
    message: str = ""
    status: int | None = None
    retry_after_ms: float | None = None
    maybe_done: bool = False
    usage: Mapping[str, int] | None = None
    parks: bool | None = None
    """Whether a refusal waits for an operator. With None, a side effect's does if its status points to the set-up."""


def ok(body: Json = None, *, usage: Mapping[str, int] | None = None) -> Result:
    """The call worked, and `body` is the route's new body. `usage` counts what it cost, such as tokens."""
    return Result("ok", body, usage=usage)


def retryable(
    code: str,
    message: str = "",
    *,
    status: int | None = None,
    body: Json = None,
    retry_after_ms: float | None = None,
    maybe_done: bool = True,
    usage: Mapping[str, int] | None = None,
) -> Result:
    """The call may work later. Pass `maybe_done=False` when the service certainly did nothing."""
    return Result("retryable", body, code, message, status, retry_after_ms, maybe_done, usage)


def non_retryable(
    code: str,
    message: str = "",
    *,
    status: int | None = None,
    body: Json = None,
    maybe_done: bool = False,
    usage: Mapping[str, int] | None = None,
) -> Result:
    """The service refused this call, and would refuse it again. With `maybe_done`, a side effect parks."""
    return Result("non_retryable", body, code, message, status, maybe_done=maybe_done, usage=usage)


def reply_lost(code: str, message: str) -> Result:
    """A side effect has happened, and its reply cannot be kept. It is the only `ok` that has a code."""
    return Result("ok", None, code, message)


def timed_out(deadline_ms: int) -> Result:
    return Result("timeout", None, "timeout", f"no answer within {deadline_ms} ms", maybe_done=True)


def crashed(why: str) -> Result:
    return retryable("port_crashed", why)
