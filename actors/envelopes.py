"""The messages that a plant's actors send each other. A call goes runner, breaker, port, breaker, runner.

Nobody changes one. Those that each call makes are not frozen only because that makes them slower to build.
"""

from collections.abc import Mapping

from attrs import define, frozen
from thespian.actors import ActorAddress

from .model.calls import Call, Result
from .model.endpoints import Endpoint
from .model.outcomes import Completed, Error, Exchange, Failed


@define
class Attempt:
    id: int
    call: Call
    exchange: Exchange
    """The step's input, from which its outcome is made."""
    repeated: bool = False
    """An earlier attempt of this call failed."""
    suspect: bool = False
    """It failed while the port answered others, so another failure says nothing about the service."""
    endpoint: Endpoint | None = None


@define
class Answer:
    """From a port to its breaker."""

    id: int
    result: Result
    our_fault: bool = False
    """The result says nothing about the service, so the breaker does not count it."""


@define
class Settled:
    """From a breaker to the runner: how an attempt ended."""

    id: int
    outcome: Completed | Failed
    usage: Mapping[str, int] | None = None
    retry_after_ms: float | None = None
    maybe_done: bool = False
    turned_away: bool = False
    """The port was not called."""
    breaker: str | None = None
    """The breaker's state, after a failure."""
    reply_lost: bool = False
    """A side effect was accepted. The failure says why its reply cannot be kept."""
    parks: bool | None = None


def settled(attempt: Attempt, port: str, result: Result, breaker: str | None, *, turned_away: bool = False) -> Settled:
    if result.kind == "ok" and result.code:
        lost = Failed(Error(result.code, result.message, "non_retryable", port))
        return Settled(attempt.id, lost, result.usage, maybe_done=True, reply_lost=True)
    if result.kind == "ok":
        return Settled(attempt.id, Completed(attempt.exchange.with_body(result.body), result.usage), result.usage)
    failed = Failed(Error(result.code, result.message, result.kind, port, result.status, result.body))
    return Settled(
        attempt.id,
        failed,
        result.usage,
        result.retry_after_ms,
        result.maybe_done,
        turned_away,
        breaker,
        parks=result.parks,
    )


@frozen
class Abandon:
    """Nobody waits for this attempt any more."""

    id: int


@frozen
class Exited:
    """From the supervisor: this sibling died, and will answer none of the calls that it held."""

    name: str
    address: ActorAddress


@frozen
class Reconfigured:
    """The plant's conf has changed."""


@frozen
class Retire:
    """To a port whose settings are outdated: finish the calls in hand, then exit."""


@frozen
class Recovered:
    """A port's breaker has closed."""

    port: str
