"""What flows through a route, and the three ways in which a step ends."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

from attrs import asdict, evolve, field, frozen

from .durations import iso_time
from .errors import RecloserError
from .values import Encoded, Json

Marks: TypeAlias = tuple[str, ...]


@frozen
class Error:
    code: str
    message: str = ""
    kind: str = "non_retryable"
    port: str | None = None
    status: int | None = None
    body: Json = None


@frozen
class Origin:
    """What a step knows of its case, and cannot change."""

    case_id: str
    route: str
    headers: Mapping[str, str]
    plant: Mapping[str, Json]
    now_ms: int = 0
    """Set for a step that reads `case.now`."""
    index: int | None = None
    """Set within a loop, and within a split that may read `case.index`."""
    input: Encoded | None = field(default=None, eq=False, repr=False)
    """The case's input, for as long as the text that was stored is at hand."""


@frozen
class Exchange:
    """A step's input. The `with_` methods return a new exchange."""

    body: Json
    vars: Mapping[str, Json]
    degraded: Marks
    origin: Origin
    caught: Error | None = None

    @property
    def headers(self) -> Mapping[str, str]:
        return self.origin.headers

    @property
    def plant(self) -> Mapping[str, Json]:
        return self.origin.plant

    @property
    def case(self) -> Mapping[str, Json]:
        origin = self.origin
        case: dict[str, Json] = {"id": origin.case_id, "route": origin.route, "degraded": list(self.degraded)}
        if origin.now_ms:
            case["now"] = iso_time(origin.now_ms)
        if origin.index is not None:
            case["index"] = origin.index
        return case

    @property
    def error(self) -> Mapping[str, Json] | None:
        """Inside a catch, the error that it caught."""
        return asdict(self.caught, recurse=False) if self.caught else None

    def with_body(self, body: Json) -> "Exchange":
        return Exchange(body, self.vars, self.degraded, self.origin, self.caught)

    def with_vars(self, /, **values: Json) -> "Exchange":
        variables = self.vars.copy() if isinstance(self.vars, dict) else dict(self.vars)
        variables.update(values)
        return Exchange(self.body, variables, self.degraded, self.origin, self.caught)

    def with_origin(self, origin: Origin) -> "Exchange":
        return Exchange(self.body, self.vars, self.degraded, origin, self.caught)

    def with_marks(self, *marks: str) -> "Exchange":
        if not marks:
            return self
        return Exchange(self.body, self.vars, merged(self.degraded, marks), self.origin, self.caught)


@frozen
class Completed:
    exchange: Exchange
    usage: Mapping[str, int] | None = field(default=None, eq=False)
    """What the call used, in the outcome of a call itself. No segment passes it on."""

    @property
    def degraded(self) -> Marks:
        return self.exchange.degraded


@frozen
class Stopped:
    exchange: Exchange
    reason: str
    outage: tuple[str, ...] = ()

    @property
    def degraded(self) -> Marks:
        return self.exchange.degraded


@frozen
class Failed:
    error: Error
    degraded: Marks = ()
    outage_ms: int = 0
    """If a port's outage is the cause, when the call first met it."""


Outcome: TypeAlias = Completed | Stopped | Failed


class StepError(RecloserError):
    """Ends the step that raises it as `failed`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.error = Error(code, message)


def completed(exchange: Exchange) -> Outcome:
    """Go on to the next step."""
    return Completed(exchange)


def stopped(exchange: Exchange, reason: str, *, outage: Iterable[str] = ()) -> Outcome:
    """End the route on purpose. Name in `outage` any ports whose failure is why: their next answer redrives it."""
    return Stopped(exchange, reason, tuple(outage))


def failed(code: str, message: str = "") -> Outcome:
    """Fail the step."""
    return Failed(Error(code, message))


def merged(first: Marks, second: Marks) -> Marks:
    return first if second is first or not second else tuple(dict.fromkeys(first + second))


def marked(outcome: Outcome, marks: Marks) -> Outcome:
    """The outcome, bearing these marks ahead of its own. A mark is never lost."""
    if not marks:
        return outcome
    marks = merged(marks, outcome.degraded)
    if isinstance(outcome, Failed):
        return Failed(outcome.error, marks, outcome.outage_ms)
    old = outcome.exchange
    new = Exchange(old.body, old.vars, marks, old.origin, old.caught)
    return Completed(new) if isinstance(outcome, Completed) else Stopped(new, outcome.reason, outcome.outage)


def flattened(outcome: Outcome) -> list[Json]:
    """A segment's outcome as plain data, for the journal."""
    match outcome:
        case Completed(exchange):
            return ["completed", outcome.degraded, exchange.body]
        case Stopped(exchange, reason, outage):
            return ["stopped", outcome.degraded, exchange.body, exchange.vars, reason, outage]
        case Failed(error):
            return ["failed", outcome.degraded, asdict(error, recurse=False), outcome.outage_ms]


def restored(data: list[Json], start: Exchange) -> Outcome:
    """The inverse of `flattened`, for a segment that began with `start`."""
    kind, marks, body, *rest = data
    if kind == "failed":
        return Failed(Error(**body), tuple(marks), *rest)
    exchange = start.with_body(body).with_marks(*marks)
    if kind == "completed":
        return Completed(exchange)
    variables, reason, outage = rest
    return Stopped(exchange.with_vars(**variables), reason, tuple(outage))


def difference(start: Exchange, later: Exchange) -> list[Json]:
    """`later` as plain data, for the journal, without what it shares with `start`."""
    body = [] if later.body is start.body else [later.body]
    changed = {name: value for name, value in later.vars.items() if start.vars.get(name, start) is not value}
    return [body, changed, [name for name in start.vars if name not in later.vars], later.degraded]


def with_difference(start: Exchange, data: list[Json]) -> Exchange:
    """The inverse of `difference`."""
    body, changed, removed, marks = data
    variables = {name: value for name, value in start.vars.items() if name not in removed} | changed
    return Exchange(body[0] if body else start.body, variables, tuple(marks), start.origin, start.caught)


def at_time(exchange: Exchange, wall_ms: int) -> Exchange:
    return exchange.with_origin(evolve(exchange.origin, now_ms=wall_ms))


def at_index(exchange: Exchange, index: int | None) -> Exchange:
    return exchange.with_origin(evolve(exchange.origin, index=index))
