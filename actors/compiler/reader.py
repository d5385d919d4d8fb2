"""Reads the parts that steps are written with, and gathers every mistake with its place."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, TypeVar, overload

from attrs import Factory, define, evolve, field

from ..expressions.expression import ROOTS, Expression
from ..model.durations import EXAMPLES, duration_ms
from ..model.exact_numbers import is_number
from ..model.values import Json, encode
from ..route import GivenBody, Outline
from ..segments.step import Step
from ..settings import plugins
from ..settings.conf_errors import ConfError, Mistake, Mistakes, Where, mistake, unknown
from ..settings.typed import structure
from .variables import Variables

T = TypeVar("T")
Built = tuple[Step, Outline]


@define
class CompileState:
    """What compiling one route has found so far."""

    documents: Mapping[str, Json]
    side_effects: Mapping[str, bool]
    variables: Variables
    build_step: "Callable[[Node], Built]"
    """Builds a step of any kind, for the builders of those that hold others."""
    lenient: bool = False
    """The route was stored by release 0.1.0, which checked less."""
    mistakes: Mistakes = Factory(Mistakes)
    routes: set[str] = Factory(set)
    children: set[str] = Factory(set)
    ports: dict[str, bool] = Factory(dict)
    plant_keys: set[str] = Factory(set)
    bodies: list[GivenBody] = Factory(list)
    steps: int = 0
    processes: int = 0
    choices: int = 0
    index_reads: int = 0
    time_reads: int = 0
    """Those of `case.now` that no step has taken as its own. In the end, those of the route's other keys."""
    unwinds: bool = False
    steps_of: Callable[[str], Step] = field(init=False)
    """Compiles another route, for Python code that runs it."""
    vars_read: list[str] = Factory(list)


@define
class Node:
    """A value in a route file, with where it stands and what encloses it."""

    value: Json
    where: Where
    found: CompileState
    callers: tuple[str, ...] = ()
    depth: int = 0
    in_catch: bool = False
    in_miss: bool = False
    in_split: bool = False
    in_saga: bool = False
    has_index: bool = False
    is_last: bool = True
    """No step of the route runs after it."""

    def child(self, key: str | int, value: Json) -> "Node":
        return evolve(self, value=value, where=(*self.where, key))

    def refuse(self, message: str) -> ConfError:
        return mistake(self.where, message)

    @overload
    def typed(self, shape: type[T]) -> T: ...
    @overload
    def typed(self, shape: object) -> Any: ...
    def typed(self, shape: Any) -> Any:
        return structure(self.value, shape, self.where)

    def mapping(self) -> "dict[str, Node]":
        return {key: self.child(key, value) for key, value in self.typed(dict[str, Any]).items()}

    def keys(self, required: str, optional: str = "") -> "dict[str, Node]":
        """The mapping's parts. `required` and `optional` are names with spaces between them."""
        parts = self.mapping()
        known = (required + " " + optional).split()
        unknown_keys = [Mistake(parts[key].where, unknown("key", key, known)) for key in parts if key not in known]
        if unknown_keys:
            raise ConfError(*unknown_keys)
        if missing := [Mistake(self.where, f"missing key `{key}`") for key in required.split() if key not in parts]:
            raise ConfError(*missing)
        return parts

    def short_or_keys(self, required: str, optional: str = "") -> "dict[str, Node]":
        """As `keys`, where plain text stands for the one required key."""
        return self.keys(required, optional) if isinstance(self.value, dict) else {required: self}

    def items(self) -> "list[Node]":
        return [self.child(index, item) for index, item in enumerate(self.typed(list[Any]))]

    def text(self) -> str:
        if not (text := self.typed(str)):
            raise self.refuse("expected a name, found nothing")
        return text

    def expression(self) -> Expression:
        """Text is JMESPath. A YAML number, boolean or null is that value, and a list or mapping holds expressions."""
        try:
            roots = (*ROOTS, "error") if self.in_catch else ROOTS
            expression = _compiled(_as_jmespath(self.value), roots, lenient=self.found.lenient)
            for root, name in sorted(expression.reads):
                if root == "vars":
                    self.found.vars_read.append(name)
                if root == "vars" and name and not self.found.lenient:
                    self.found.variables.check(name, in_sub_route=len(self.callers) > 1)
        except (ValueError, RecursionError) as error:
            if isinstance(self.value, list | dict):  # so that the mistake gets its own line
                for part in self.items() if isinstance(self.value, list) else self.mapping().values():
                    part.expression()
            raise self.refuse(str(error)) from None
        if expression.reads_of_case("index"):
            if not self.has_index and not self.found.variables.is_sub_route():
                raise self.refuse("`case.index` is known only inside a split or a loop")
            self.found.index_reads += 1
        self.found.time_reads += expression.reads_of_case("now")
        self.found.plant_keys |= expression.plant_keys()
        return expression

    def number(self, least: int = 1) -> int | Expression:
        if isinstance(self.value, str) and not self.value.isdecimal():
            return self.expression()
        if (number := self.typed(int)) < least:
            raise self.refuse(f"must be at least {least}")
        return number

    def duration(self) -> int | Expression:
        """Milliseconds, from text with a unit. Text that does not start with a digit is an expression."""
        if is_number(self.value) or re.fullmatch(r"\s*[0-9.]+\s*", str(self.value)):
            raise self.refuse(f"a duration needs its unit, as in {EXAMPLES}")
        if isinstance(self.value, str) and not re.match(r"\s*[-0-9]|P[0-9T]", self.value):
            return self.expression()
        try:
            return duration_ms(self.value)
        except ValueError as error:
            raise self.refuse(str(error)) from None

    def port(self) -> str:
        name = self.text()
        flags = self.found.side_effects
        if name not in flags:
            raise self.refuse(unknown("port", name, flags))
        return name

    def route(self) -> str:
        if (name := self.text()) not in self.found.documents:
            raise self.refuse(unknown("route", name, self.found.documents))
        return name

    def function(self) -> Any:
        if callable(self.value):
            return self.value
        try:
            function = plugins.find(self.text())
        except ValueError as error:
            raise error if isinstance(error, ConfError) else self.refuse(str(error)) from None
        if not callable(function):
            raise self.refuse(f"`{self.value}` is not a function")
        return function


def flag(parts: Mapping[str, Node], key: str) -> bool:
    return key in parts and parts[key].typed(bool)


def optional_expression(parts: Mapping[str, Node], key: str) -> Expression | None:
    return parts[key].expression() if key in parts else None


def optional_number(parts: Mapping[str, Node], key: str) -> int | Expression | None:
    return parts[key].number() if key in parts else None


_compiled = lru_cache(maxsize=4096)(Expression)
"""An expression never changes, and routes and their versions share many."""


def _as_jmespath(value: Json) -> str:
    if isinstance(value, str):
        return value
    if value and isinstance(value, list):
        return f"[{', '.join(map(_as_part, value))}]"
    if value and isinstance(value, dict):
        return "{" + ", ".join(f"{encode(key).decode()}: {_as_part(item)}" for key, item in value.items()) + "}"
    return f"`{encode(value).decode()}`"


def _as_part(value: Json) -> str:
    """In parentheses if it could run into its neighbours. People read this text, in drawings and errors."""
    text = _as_jmespath(value)
    return text if not isinstance(value, str) or re.fullmatch(r"[a-z][\w.]*|'[\w .-]*'", text) else f"({text})"
