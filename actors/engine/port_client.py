"""The runner's side of its calls: it sends each attempt to a breaker, and hands the outcome to the step that waits."""

import asyncio
from collections import defaultdict
from collections.abc import Callable

from attrs import define

from ..envelopes import Abandon, Attempt, Settled, settled
from ..model.calls import PORT_DOWN, crashed, retryable
from ..model.clock import Clock
from ..model.endpoints import ByEndpoint, Endpoint
from ..model.outcomes import Completed
from ..plant import PortSpec


@define
class Pending:
    port: str
    attempt: Attempt
    sent_ms: int
    settled: "asyncio.Future[Settled]"


class PortClient:
    def __init__(self, tell: Callable[[str, object], bool], clock: Clock) -> None:
        """`tell` sends to one of the plant's actors by name, and returns False if that is down."""
        self._tell = tell
        self._clock = clock
        self._loop = asyncio.get_running_loop()
        self._pending: dict[int, Pending] = {}
        self._turns: dict[tuple[str, int], asyncio.Semaphore] = {}
        self.answered_ms: defaultdict[str, int] = defaultdict(int)
        """For each port, when the latest of the calls that it has answered was sent."""
        self._endpoints_answered_ms: defaultdict[str, ByEndpoint[int]] = defaultdict(ByEndpoint)

    def last_answered_ms(self, port: str, endpoint: Endpoint | None) -> int:
        return self._endpoints_answered_ms[port].get(endpoint, 0) if endpoint else self.answered_ms[port]

    def send(self, port: str, attempt: Attempt) -> Pending:
        pending = Pending(port, attempt, self._clock.now_ms(), self._loop.create_future())
        if self._tell(f"breaker/{port}", attempt):
            self._pending[attempt.id] = pending
        else:
            result = retryable(PORT_DOWN, "the port's breaker is waiting to be restarted", maybe_done=False)
            pending.settled.set_result(settled(attempt, port, result, None, turned_away=True))
        return pending

    def abandon(self, pending: Pending) -> None:
        if self._pending.pop(pending.attempt.id, None):
            self._tell(f"breaker/{pending.port}", Abandon(pending.attempt.id))

    def received(self, message: Settled) -> str | None:
        """Returns the port, if it has just worked."""
        pending = self._pending.pop(message.id, None)
        if pending is None or pending.settled.done():
            return None
        pending.settled.set_result(message)
        outcome = message.outcome
        is_answer = isinstance(outcome, Completed) or outcome.error.kind == "non_retryable"
        endpoint = pending.attempt.endpoint
        if is_answer and pending.sent_ms > self.last_answered_ms(pending.port, endpoint):
            if endpoint:
                self._endpoints_answered_ms[pending.port][endpoint] = pending.sent_ms
            else:
                self.answered_ms[pending.port] = pending.sent_ms
        return pending.port if type(outcome) is Completed else None

    def exited(self, actor: str) -> None:
        for pending in [pending for pending in self._pending.values() if f"breaker/{pending.port}" == actor]:
            self.received(settled(pending.attempt, pending.port, crashed("the port's breaker exited"), None))

    def large_request_turns(self, spec: PortSpec) -> asyncio.Semaphore:
        """A large request is built only once the port has room for it, so memory follows `max_in_flight`."""
        key = spec.name, spec.policy.max_in_flight
        if key not in self._turns:
            self._turns[key] = asyncio.Semaphore(spec.policy.max_in_flight)
        return self._turns[key]
