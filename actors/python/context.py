"""What a Python route is given. Each method makes the step that the YAML key of its name would."""

import inspect
import sys
from collections.abc import Awaitable, Callable, Generator, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, Literal, NoReturn, TypedDict, TypeVar, Unpack, get_args

from attrs import evolve

from ..engine import signals
from ..engine.run import Expired
from ..expressions.expression import Computed, constant
from ..model.durations import EXAMPLES, duration_ms, moment_ms
from ..model.entries import StepResult
from ..model.lazy_copy import LazyCopy
from ..model.outcomes import Completed, Exchange
from ..model.values import BadValue, Json, encode, settle, snapshot
from ..segments.balance import LoadBalance, Strategy
from ..segments.cache import Cache, PeekStale
from ..segments.fan_in import Aggregation
from ..segments.fan_options import FanOptions
from ..segments.loop import DEFAULT_MAX, Loop
from ..segments.multicast import Multicast
from ..segments.process import OWN_NESTING, Process
from ..segments.recipient_list import RecipientList
from ..segments.saga import Saga, Undoable
from ..segments.split import Split, StreamingSplit
from ..segments.state import StateGet
from ..segments.step import Step
from ..segments.to import To
from ..segments.waiting import AwaitSignal, Sleep, SleepUntil
from ..settings.conf_errors import unknown
from ..streams.csv_rows import CsvOptions
from ..streams.items import Format
from . import recipes
from .adapters import Copied, InTree, OutsideOnMiss, WithUndo
from .declaration import StepFailed
from .driver import Code, Driver, Operation, Script, Stopping, running
from .recipes import Links

T = TypeVar("T")
Length = timedelta | str
"""A `timedelta`, or text such as `48h`."""
Undo = Callable[[Any], Awaitable[Any]]
"""Takes a step's result, and gives the operation that undoes it, without awaiting that."""


class FanKeys(TypedDict, total=False):
    parallel: bool
    parallel_limit: int
    stop_on_exception: bool
    timeout_ms: int
    min_success: int | Literal["all"]
    aggregation: Literal["collect_all", "last_wins"]


class Moment(datetime):
    """`ctx.now()` waits for nothing, but every other operation is awaited, so it may be too."""

    def __await__(self) -> Generator[Any, Any, datetime]:
        yield from ()
        return self


class Context:
    def __init__(self, script: Script, links: Links) -> None:
        self._script = script
        self._links = links

    # The case.

    @property
    def case_id(self) -> str:
        return _driver().exchange.origin.case_id

    @property
    def headers(self) -> Mapping[str, str]:
        return dict(_driver().exchange.headers)

    @property
    def plant(self) -> Mapping[str, Any]:
        """The plant's settings, as they were when the case began."""
        return LazyCopy(_driver().exchange.plant, 1)

    @property
    def index(self) -> int | None:
        """Within a split or a loop, the item or the round."""
        return _driver().exchange.origin.index

    @property
    def usage(self) -> Mapping[str, int]:
        """What the call that was just awaited used, such as a model's tokens."""
        return dict(_driver().usage or {})

    def now(self) -> Moment:
        """In UTC, and the same on a resume."""
        block = _driver().block
        path = block.next_path()
        block.context.journal.expect(path, "now")
        try:
            return Moment.fromtimestamp(block.context.time_at(f"{path}.now") / 1000, UTC)
        except Expired as expired:
            raise _driver().cut_short(expired) from None

    def stop(self, reason: str, *, outage: Iterable[str] = ()) -> NoReturn:
        raise Stopping(str(reason), tuple(map(self._port, outage)))

    def fail(self, code: str, message: str = "") -> NoReturn:
        raise StepFailed(code, message)

    def degrade(self, mark: str) -> None:
        driver = _driver()
        driver.exchange = driver.exchange.with_marks(str(mark))

    # Single steps.

    def call(
        self,
        port: str,
        body: Any = None,
        *,
        key: Any = ...,
        exact_key: Any = ...,
        params: Mapping[str, Any] | None = None,
        undo: Undo | None = None,
    ) -> Awaitable[Any]:
        """The port's reply. It is a side effect if the registry says so. `params` are a YAML step's `with`."""
        if key is not ... and exact_key is not ...:
            raise TypeError("a call has `key` or `exact_key`, not both")
        keys = {
            "port": self._port(port),
            "key": _key(key if exact_key is ... else exact_key),
            "is_exact": exact_key is not ...,
            "params": _plain(params) if params else {},
        }
        return self._from_recipe("call", keys, snapshot(body, OWN_NESTING), undo)

    def route(self, name: str | Callable[..., Any], body: Any = None, *, undo: Undo | None = None) -> Awaitable[Any]:
        """Runs that route, YAML or Python, as a part of this case."""
        name = name if isinstance(name, str) else name.__name__
        if name not in self._links.routes:
            raise ValueError(f"{unknown('route', name, self._links.routes)} (its name must be written in this file)")
        return self._from_recipe("route", {"name": name}, _plain(body), undo)

    def enqueue(
        self,
        name: str | Callable[..., Any],
        body: Any = None,
        *,
        key: Any = ...,
        wait: bool = False,
        undo: Undo | None = None,
    ) -> Awaitable[Any]:
        """Queues a case of that route. It gives `{case_id, duplicate}`, or with `wait` the child's result."""
        keys = {"name": name if isinstance(name, str) else name.__name__, "key": _key(key), "wait": wait}
        return self._from_recipe("enqueue", keys, snapshot(body, OWN_NESTING), undo)

    def step(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Awaitable[T]:
        """Runs a plain function and journals its result, which comes back as JSON would."""
        name = getattr(function, "__qualname__", type(function).__name__)
        if inspect.iscoroutinefunction(function):
            raise TypeError(f"`{name}` is `async`, and a step is a plain function; work that waits belongs in a port")
        asked = b""
        with suppress(BadValue):  # other arguments cannot be compared on a resume
            asked = encode([args, kwargs])

        def run(start: Exchange) -> Completed:
            before = asked and encode([args, kwargs])
            result = function(*args, **kwargs)
            if before and encode([args, kwargs]) != before:
                why = f"`{name}` changed its arguments, which a resume would not do again; return a new value"
                raise StepFailed("changed_arguments", why)
            return Completed(start.with_body(result))

        return self._operation("step", Process(name, run, StepResult, asked))

    def sleep(self, length: Length | None = None, *, until: datetime | str | None = None) -> Awaitable[None]:
        if (length is None) == (until is None):
            raise TypeError("`ctx.sleep` takes a length of time, or else `until`")
        return self._operation("sleep", Sleep(_ms(length)) if until is None else SleepUntil(moment_ms(until)))

    def wait(self, signal: str, *, within: Length | None = None) -> Awaitable[Any]:
        """The signal's body. Past `within` it fails with `signal_timeout`."""
        if not signals.NAME.fullmatch(signal):
            raise ValueError(signals.NAME_RULE)
        return self._operation("wait", OutsideOnMiss(AwaitSignal(signal, None if within is None else _ms(within))))

    def state_get(self, key: Any) -> Awaitable[Any]:
        return self._operation("state_get", StateGet(constant(_plain(key))))

    def state_put(self, key: Any, value: Any, *, undo: Undo | None = None) -> Awaitable[None]:
        return self._from_recipe("state_put", {"key": _plain(key), "value": _plain(value)}, None, undo)

    def state_add(self, key: Any, by: float | Decimal = 1, *, undo: Undo | None = None) -> Awaitable[Any]:
        """The new total."""
        return self._from_recipe("state_add", {"key": _plain(key), "by": _plain(by)}, None, undo)

    def cache_peek_stale(self, key: Any, *, max_age: Length | None = None) -> Awaitable[Any]:
        step = PeekStale(constant(_plain(key)), None if max_age is None else _ms(max_age))
        return self._operation("cache_peek_stale", step)

    def cache_invalidate(self, key: Any) -> Awaitable[None]:
        return self._from_recipe("cache_invalidate", {"key": _plain(key)}, None, None)

    # Segments. What they take to run is an operation that has not been awaited, or a coroutine that awaits some.

    def gather(self, *branches: Awaitable[Any], **keys: Unpack[FanKeys]) -> Awaitable[Any]:
        """`multicast`, side by side by default. It gives the list of the results."""
        steps = [self._as_step(branch) for branch in branches]
        has_code = any(isinstance(step, Code) for step in steps)
        options = _fan_options({"parallel": True, **keys}, skips_ended=not has_code)
        return self._operation(f"gather{len(steps)}", Multicast(options, steps), [])

    def recipient_list(self, ports: Iterable[str], body: Any = None, **keys: Unpack[FanKeys]) -> Awaitable[Any]:
        """Calls each port. One success is enough by default."""
        names = [self._port(port) for port in ports]
        effects = self._links.side_effects
        calls = {name: OutsideOnMiss(To(name, True)) if effects[name] else To(name, False) for name in names}
        options = evolve(_fan_options({"min_success": 1, **keys}), last_error_to_finish=True)
        step = RecipientList(options, constant(names), calls)
        return self._operation(f"recipient_list{len(names)}", step, _plain(body) if names else [])

    def split(
        self, items: Iterable[Any], each: Callable[[Any], Awaitable[Any]], **keys: Unpack[FanKeys]
    ) -> Awaitable[Any]:
        """Runs `each` for every item, in order by default. It gives the list of the results."""
        listed = sorted(items, key=repr) if isinstance(items, set | frozenset) else list(items)
        options = _fan_options(keys, skips_ended=False)
        step = Split(options, constant(list(range(len(listed)))), Code(self._script, lambda index: each(listed[index])))
        return self._operation(f"split{len(listed)}", step, [])

    def streaming_split(
        self, stream: Any, each: Callable[[Any], Awaitable[Any]], *, format: Format, **keys: Unpack[FanKeys]
    ) -> Awaitable[Any]:
        """The same for a saved stream. It gives `{items, failed}`, and a resume skips the items that have ended."""
        _check_word("format", format, get_args(Format))
        options = evolve(_fan_options(keys), aggregation="counts", gives_index=True)
        step = StreamingSplit(options, format, CsvOptions(), Code(self._script, each))
        return self._operation("streaming_split", step, _plain(stream))

    def failover(self, *branches: Awaitable[T]) -> Awaitable[T]:
        """Tries each in turn, until one does not fail."""
        return self._balanced("failover", "failover", branches, None)

    def load_balance(
        self,
        *branches: Awaitable[T],
        strategy: Literal["round_robin", "random"] = "round_robin",
        weights: Sequence[int] | None = None,
    ) -> Awaitable[T]:
        _check_word("strategy", strategy, get_args(Strategy))
        return self._balanced("load_balance", "weighted" if weights else strategy, branches, weights)

    def cache(self, key: Any, on_miss: Awaitable[T], *, ttl: Length) -> Awaitable[T]:
        step = Cache(constant(_plain(key)), _ms(ttl), self._as_step(on_miss))
        return self._operation("cache", Copied(step))

    def loop(
        self,
        each: Callable[[Any], Awaitable[T]],
        start: Any = None,
        *,
        until: Callable[[T], object],
        every: Length | None = None,
        within: Length | None = None,
        max: int = DEFAULT_MAX,
    ) -> Awaitable[T]:
        """Gives each round's result to the next. Unlike a `while`, it is resumed at its last round."""

        async def one_round(last: Any) -> Json:
            result = await each(last[0])
            return [result, bool(until(result))]

        every_ms, within_ms = (None if length is None else _ms(length) for length in (every, within))
        is_done = Computed("until", lambda exchange: exchange.body[1])
        step = Loop(Code(self._script, one_round), is_done, False, every_ms, within_ms, max)
        return self._operation("loop", Copied(step, lambda last: last[0]), [_plain(start)])

    def saga(self, steps: Awaitable[T]) -> Awaitable[T]:
        """If `steps` fail, or the case is cancelled, the `undo` of each completed operation runs, last first."""
        return self._operation("saga", OutsideOnMiss(Saga(InTree(self._links, self._as_step(steps)))))

    def _operation(self, part: str, step: Step, body: Json = None, recipe: Json = None) -> Operation[Any]:
        return Operation(self._script, part, step, body, recipe)

    def _from_recipe(self, kind: str, keys: dict[str, Json], body: Json, undo: Undo | None) -> Operation[Any]:
        part, step = recipes.build(self._links, kind, keys)
        if recipes.commits(part):
            step = OutsideOnMiss(step)
        elif kind == "route":  # it may give a constant of its file, or the plant's settings
            step = Copied(step)
        operation = self._operation(part, step, body, [kind, keys, body])
        if undo is None:
            return operation
        return self._operation("undoable", Undoable(WithUndo(operation.take(), undo), Step()))

    def _balanced(
        self, part: str, strategy: Strategy, branches: Sequence[Awaitable[T]], weights: Sequence[int] | None
    ) -> Awaitable[T]:
        steps = [self._as_step(branch) for branch in branches]
        weights = weights or [1] * len(steps)
        if len(weights) != len(steps) or not any(weights) or min(weights) < 0:
            raise ValueError(f"`ctx.{part}` needs at least one branch, and any weights are one for each, not all zero")
        caller = sys._getframe(2)
        step = LoadBalance(strategy, steps, weights, identity=hash((caller.f_code, caller.f_lasti)))
        return self._operation(f"{part}{len(steps)}", step)

    def _as_step(self, work: Awaitable[Any]) -> Step:
        if isinstance(work, Operation):
            return work.take()
        if not inspect.iscoroutine(work):
            raise TypeError(
                f"expected an operation of `ctx`, or a coroutine, not yet awaited; found {type(work).__name__}"
            )
        self._script.hand_over(work)
        return Code(self._script, lambda _: work)

    def _port(self, name: str) -> str:
        if name not in self._links.side_effects:
            raise ValueError(unknown("port", name, self._links.side_effects))
        return name


def _driver() -> Driver:
    driver = running()
    if driver is None:
        raise RuntimeError("the context is for the route's own code, and not for a step, an `undo` or a task")
    return driver


def _plain(value: Any) -> Json:
    return settle(value, OWN_NESTING)[0]


def _key(given: Any) -> Json:
    """A key that was given as None is a missing field, and must not pass for no key."""
    if given is None:
        raise StepFailed("null_key", "the key is None")
    return None if given is ... else _plain(given)


def _ms(length: object) -> int:
    if not isinstance(length, timedelta | str):
        raise TypeError(f"a length of time is a `timedelta`, or text such as {EXAMPLES}; found {length!r}")
    return duration_ms(length)


def _check_word(option: str, given: object, words: Sequence[str]) -> None:
    if given not in words:
        raise ValueError(unknown(option, given, words))


def _fan_options(keys: FanKeys, *, skips_ended: bool = True) -> FanOptions:
    for name in keys:
        if name not in FanKeys.__annotations__:
            raise TypeError(unknown("option", name, FanKeys.__annotations__))
    _check_word("aggregation", keys.get("aggregation", "collect_all"), get_args(Aggregation))
    least = keys.get("min_success")
    if isinstance(least, str) and least != "all":
        raise ValueError(f'`min_success` is a number or "all"; found {least!r}')
    return FanOptions(
        keys.get("parallel", "parallel_limit" in keys),
        keys.get("parallel_limit"),
        keys.get("stop_on_exception", False),
        keys.get("timeout_ms"),
        keys.get("aggregation", "collect_all"),
        None if isinstance(least, str) else least,
        gives_index=not skips_ended,
        skips_ended=skips_ended,
    )
